//! A group of limits that are decided together.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::callback::{Callback, CallbackKind};
use super::key::Key;
use super::limit::Limit;
use super::request::{Request, RequiredFields};
use super::route::Target;
use super::settings::GateSettings;
use crate::rule::Rule;
use crate::store::Store;

/// Limits that are charged all or nothing, in one call to the store. Clones are the same stage.
#[derive(Clone)]
pub struct Stage(Arc<StageInner>);

struct StageInner {
    id: u64,
    settings: Arc<GateSettings>,
    limits: Vec<Arc<Limit>>,
    callbacks: Vec<Callback>,
}

impl Stage {
    pub(super) fn new(settings: Arc<GateSettings>, limits: Vec<Arc<Limit>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let callbacks = limits.iter().enumerate().flat_map(|(limit_index, limit)| {
            let kinds = CallbackKind::list_declared(limit.options());
            kinds.map(move |kind| Callback { limit_index, kind })
        });
        Self(Arc::new(StageInner {
            id: NEXT_ID.fetch_add(1, Relaxed),
            callbacks: callbacks.collect(),
            settings,
            limits,
        }))
    }

    /// A number that is unique in this process, by which a binding finds its own stage object.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The limits. A `limit_index` is an index into this list, and inputs are given in its order.
    pub fn limits(&self) -> &[Arc<Limit>] {
        &self.0.limits
    }

    /// The callbacks of all limits, in invocation order. An adapter that iterates over this list
    /// itself omits those of a limit that is not selected, or that an earlier result excluded.
    pub fn callbacks(&self) -> &[Callback] {
        &self.0.callbacks
    }

    /// The request fields that an adapter must read for this stage.
    pub fn required_fields(&self) -> RequiredFields {
        let any = |test: fn(&Limit) -> bool| self.limits().iter().any(|limit| test(limit));
        RequiredFields {
            method: any(|limit| !limit.route.methods().is_empty()),
            path: any(|limit| limit.route.has_paths()),
            route: any(|limit| limit.options().per_route),
            origin: any(|limit| *limit.key() != Key::Global)
                || self.settings().addresses.has_exemptions(),
        }
    }

    /// Whether a limit has a queue rule, or a `rule` callback that could return one.
    pub fn may_queue(&self) -> bool {
        let mut rules = self.limits().iter().map(|limit| limit.rule.as_ref());
        rules.any(|rule| rule.is_none_or(Rule::has_queue))
    }

    /// Whether store calls cross a network, so that an event loop must use the async variants.
    pub fn is_remote(&self) -> bool {
        self.store().is_remote()
    }

    /// The indexes of the limits whose paths and methods match `request`. There are none if the
    /// gate is disabled or the client is exempt.
    pub fn match_limits<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = usize> + 'a {
        let GateSettings {
            enabled, addresses, ..
        } = &**self.settings();
        let is_exempt =
            addresses.has_exemptions() && addresses.exempts(addresses.client(&request.origin));
        let limits = if *enabled && !is_exempt {
            self.limits()
        } else {
            &[]
        };
        let target = Target::new(request);
        (0..limits.len()).filter(move |&limit_index| limits[limit_index].route.covers(&target))
    }

    pub(super) fn settings(&self) -> &Arc<GateSettings> {
        &self.0.settings
    }

    pub(super) fn store(&self) -> &Store {
        &self.settings().application.store
    }
}

impl PartialEq for Stage {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stage").field(&self.limits()).finish()
    }
}
