//! Every live limit's counters in the Prometheus text format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Weak;

use parking_lot::Mutex;

use super::counters::Stats;
use super::denied::Denied;

pub(crate) trait Source: Send + Sync {
    fn get_name(&self) -> &str;
    fn get_stats(&self) -> Stats;
    fn list_denied_keys(&self) -> Vec<Denied>;
    /// Equal for the sources that read the same counters in shared memory.
    fn get_counters_id(&self) -> Option<u64>;
}

/// By address, which is unique for as long as the entry stands.
static SOURCES: Mutex<BTreeMap<usize, Weak<dyn Source>>> = Mutex::new(BTreeMap::new());

/// Keeps a source listed until it is dropped.
pub(crate) struct Registration(usize);

pub(crate) fn register(source: Weak<impl Source + 'static>) -> Registration {
    let address = source.as_ptr().addr();
    SOURCES.lock().insert(address, source);
    Registration(address)
}

impl Drop for Registration {
    fn drop(&mut self) {
        SOURCES.lock().remove(&self.0);
    }
}

type Family = (&'static str, &'static str, &'static str, fn(&Stats) -> u64);

const FAMILIES: [Family; 7] = [
    (
        "allowed_total",
        "counter",
        "Calls that were admitted.",
        |stats| stats.allowed,
    ),
    (
        "denied_total",
        "counter",
        "Hits that the limit denied.",
        |stats| stats.denied,
    ),
    (
        "would_deny_total",
        "counter",
        "Hits that a shadow limit would have denied.",
        |stats| stats.would_deny,
    ),
    ("keys", "gauge", "Keys held on this host.", |stats| {
        stats.keys
    }),
    (
        "evictions_total",
        "counter",
        "States left out of the fallback's cache.",
        |stats| stats.evictions,
    ),
    (
        "overflows_total",
        "counter",
        "Calls decided on a shared count, at max_keys or max_memory.",
        |stats| stats.overflows,
    ),
    (
        "store_errors_total",
        "counter",
        "Calls that on_store_error decided.",
        |stats| stats.store_errors,
    ),
];

/// The counters of every limit in this process, in the Prometheus text format.
///
/// The labels are `limit` (its name, or else its rule) and `store`. Keys are never labels.
pub fn metrics() -> String {
    let listed: Vec<_> = SOURCES.lock().values().cloned().collect();
    let mut series = BTreeMap::<String, Stats>::new();
    let mut counted = BTreeSet::new();
    for source in listed.iter().filter_map(Weak::upgrade) {
        let stats = source.get_stats();
        if source
            .get_counters_id()
            .is_some_and(|id| !counted.insert(id))
        {
            continue;
        }
        let name = source
            .get_name()
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n");
        let labels = format!("limit=\"{name}\",store=\"{}\"", stats.store);
        let add = |all: &mut Stats| *all = all.plus(stats);
        series.entry(labels).and_modify(add).or_insert(stats);
    }
    let mut text = String::new();
    for (family, kind, help, value) in FAMILIES {
        let _ = writeln!(
            text,
            "# HELP tidegate_{family} {help}\n# TYPE tidegate_{family} {kind}"
        );
        for (labels, stats) in &series {
            let _ = writeln!(text, "tidegate_{family}{{{labels}}} {}", value(stats));
        }
    }
    text
}
