//! Copies a key's state into a store on this host, and out of it, for failover.

use std::cmp::Reverse;

use super::arity::Single;
use super::evaluate::KeyState;
use super::local::{Change, locate, open_overflow, open_record, save_changes};
use super::operation::{Failure, KeySnapshot, LimitCheck};
use super::record::Record;
use super::table::{Entry, KeyTable, LockedKeys};
use crate::algorithm::RuleStatus;
use crate::metrics::Event;
use crate::rule::{AlgorithmSpec, Rule};
use crate::time::{Micros, Now};

pub(super) fn copy_snapshot(record: &Record, rule: &Rule) -> KeySnapshot {
    let states = rule.quotas().iter().map(|quota| record.get_state(quota));
    KeySnapshot {
        ban_end: record.get_ban_end(),
        states: states.collect(),
    }
}

/// The state in the key's own entry, or that of a new key.
pub(super) fn read_state(table: &impl KeyTable, check: &LimitCheck) -> Option<KeySnapshot> {
    let (_, locations, mut time) = locate::<Single, _>(table, std::slice::from_ref(check), Some(0));
    let mut locked = table.lock::<Single>(&locations, &mut time).ok()?;
    let record = locked.open(0, Entry::Own);
    let snapshot = record.map(|record| copy_snapshot(&record, check.rule));
    locked.commit().ok()?;
    Some(snapshot.unwrap_or_else(|| KeySnapshot::empty(check.rule)))
}

/// Raises the key's state to `snapshot` wherever that has more usage or a later ban.
///
/// `previous` is the key's state before `snapshot` was requested from the primary store. If the key
/// still has it, `snapshot` replaces it, so that a refund or reset on the primary shows here too.
///
/// A key that is neither exhausted nor banned gets a new entry only while the table is at most half
/// full.
pub(super) fn seed(
    table: &impl KeyTable,
    check: &LimitCheck,
    snapshot: &KeySnapshot,
    previous: Option<&KeySnapshot>,
    now_override: Option<Micros>,
) -> Result<(), Failure> {
    let (_, locations, mut time) =
        locate::<Single, _>(table, std::slice::from_ref(check), now_override);
    table.sweep_if_due(locations[0], time);
    let mut locked = table.lock::<Single>(&locations, &mut time)?;
    let (now, quotas) = (time.now, check.rule.quotas());
    let is_blocked = now.monotonic < snapshot.ban_end
        || quotas
            .iter()
            .zip(&snapshot.states)
            .any(|(quota, state)| state.retry_after(quota, now, 1) > 0);
    let has_capacity =
        || is_blocked || locked.get_usage(0).is_half_empty() && locked.is_below_max_keys(0, 2);
    let record = locked
        .open(0, Entry::Own)
        .or_else(|| open_record(&locked, 0, now).filter(|_| has_capacity()));
    let own = record.map(|record| (Entry::Own, record));
    let opened = own.or_else(|| is_blocked.then(|| open_overflow(&locked, 0, check)));
    let change = opened.map(|(entry, mut record)| {
        // An overflow slot also holds the usage of other keys.
        let previous = previous.filter(|_| entry == Entry::Own);
        merge_snapshot(&mut record, check.rule, snapshot, previous, now);
        Change::take(0, entry, &mut record)
    });
    match change {
        Some(change) => save_changes(&mut locked, &[change], Some(time))?,
        None => locked.count(0, check.key, Event::Eviction),
    }
    locked.commit()
}

fn merge_snapshot(
    record: &mut Record,
    rule: &Rule,
    snapshot: &KeySnapshot,
    previous: Option<&KeySnapshot>,
    now: Now,
) {
    let is_unchanged = previous.is_some_and(|it| *it == copy_snapshot(record, rule));
    for (quota, state) in rule.quotas().iter().zip(&snapshot.states) {
        // Of two logs from the primary, the one with the later hit is the later reply. The other's
        // usage may be higher, but expires first.
        let prefers_newest = previous.is_some() && matches!(quota.spec, AlgorithmSpec::Log(_));
        let rank = |status: RuleStatus| {
            let recency = prefers_newest.then_some(status.reset_after);
            (recency, Reverse(status.remaining), status.reset_after)
        };
        if is_unchanged || rank(state.peek(quota, now, 0)) > rank(record.peek(quota, now, 0)) {
            record.set_state(quota, state.clone(), now);
        }
    }
    let ban_ends = [snapshot.ban_end, record.get_ban_end()].map(|end| end.max(now.monotonic));
    if ban_ends[0] > ban_ends[1] || is_unchanged && ban_ends[0] < ban_ends[1] {
        record.set_ban_end(snapshot.ban_end);
    }
}
