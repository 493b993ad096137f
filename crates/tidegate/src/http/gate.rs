//! A gate, and the stages that it creates from lists of limits.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::address::{Client, Origin};
use super::application::Application;
use super::errors::conflicting_queues;
use super::limit::Limit;
use super::options::{GateOptions, LimitOptions};
use super::response::HeaderSets;
use super::scope::{Scope, ScopeKind};
use super::settings::GateSettings;
use super::stage::Stage;
use crate::error::Error;

/// Bounds the memory of a repeated declaration whose options differ from request to request.
const MAX_CACHED_VARIANTS: usize = 64;

/// A `limits` list in execution order. A stage with no limits is `None`.
#[derive(Clone, Debug)]
pub struct Stages {
    /// The limits that run before any of the application's code.
    pub early: Option<Stage>,
    /// The limits with request callbacks, which run after authentication.
    pub late: Option<Stage>,
}

/// The limits of one app, with their store and options. Clones are the same gate.
#[derive(Clone)]
pub struct Gate {
    settings: Arc<GateSettings>,
    declarations: Arc<Mutex<Declarations>>,
}

#[derive(Default)]
struct Declarations {
    limits: Vec<Arc<Limit>>,
    /// The lists of each [`ScopeKind::Repeated`] declaration, by scope name and call site.
    repeated: HashMap<(String, String), Vec<CachedStages>>,
}

type CachedStages = (Vec<LimitOptions>, Stages);

/// The methods for adapters, which are part of `binding::http`.
#[doc(hidden)]
impl Gate {
    /// Validates `options` and opens the store.
    pub fn new(options: GateOptions) -> Result<Self, Error> {
        GateSettings::new(&options, || Application::open(&options).map(Arc::new))
            .map(Self::from_settings)
    }

    /// Another gate of the same application, for frameworks where each middleware is separate.
    ///
    /// The two share named limits. The store and the application's name are this gate's, so
    /// `name`, `store`, `max_keys`, `max_memory`, `timeout`, `clock` and `around_wait` are ignored.
    pub fn sibling(&self, options: GateOptions) -> Result<Self, Error> {
        GateSettings::new(&options, || Ok(self.settings.application.clone()))
            .map(Self::from_settings)
    }

    /// Adds a `limits` list, split into an early and a late stage.
    pub fn stages<'a>(
        &self,
        scope: impl Into<Scope<'a>>,
        limits: Vec<LimitOptions>,
    ) -> Result<Stages, Error> {
        self.add_limits(scope.into(), limits, |limit| {
            limit.options().uses_functions()
        })
    }

    /// Adds `limits` as a single stage, as for a decorator.
    pub fn stage<'a>(
        &self,
        scope: impl Into<Scope<'a>>,
        limits: Vec<LimitOptions>,
    ) -> Result<Stage, Error> {
        let stage = self.add_limits(scope.into(), limits, |_| false)?.early;
        Ok(stage.unwrap_or_else(|| Stage::new(self.settings.clone(), Vec::new())))
    }

    /// Every limit that was added to this gate.
    pub fn limits(&self) -> Vec<Arc<Limit>> {
        self.declarations.lock().limits.clone()
    }

    /// The header sets that this gate sends.
    pub fn header_sets(&self) -> HeaderSets {
        self.settings.header_sets
    }

    /// Whether `trusted_proxies` is set, so that [`Origin::address`] must be the socket's peer.
    pub fn trusts_proxies(&self) -> bool {
        self.settings.addresses.trusts_proxies()
    }

    /// The header to read into [`Origin::client_header`], in lower case.
    pub fn client_address_header(&self) -> Option<&str> {
        self.settings.addresses.client_header()
    }

    /// Whether store calls cross a network, so that an event loop must use the async variants.
    pub fn is_remote(&self) -> bool {
        self.settings.application.store.is_remote()
    }

    /// Whether other processes may enforce the same limits. It makes `auto` choose its store.
    pub fn is_shared_between_processes(&self) -> bool {
        let store = &self.settings.application.store;
        store.is_shared_between_processes()
    }

    /// The client that a request from `origin` counts as.
    pub fn client(&self, origin: &Origin) -> Client {
        self.settings.addresses.client(origin)
    }
}

impl Gate {
    pub(super) fn settings(&self) -> &Arc<GateSettings> {
        &self.settings
    }

    fn from_settings(settings: GateSettings) -> Self {
        Self {
            settings: Arc::new(settings),
            declarations: Arc::default(),
        }
    }

    fn add_limits(
        &self,
        scope: Scope,
        mut list: Vec<LimitOptions>,
        is_late: fn(&Limit) -> bool,
    ) -> Result<Stages, Error> {
        for options in &mut list {
            options.on_store_error = options.on_store_error.or(self.settings.on_store_error);
        }
        let declarations = &mut *self.declarations.lock();
        let mut cache = match scope.kind {
            ScopeKind::Repeated { call_site } => {
                let key = (scope.name.to_owned(), call_site.to_owned());
                Some(declarations.repeated.entry(key).or_default())
            }
            _ => None,
        };
        let mut cached = cache.iter().flat_map(|variants| variants.iter());
        if let Some((_, stages)) = cached.find(|(cached_list, _)| *cached_list == list) {
            return Ok(stages.clone());
        }
        let is_retained = cache
            .take_if(|it| it.len() >= MAX_CACHED_VARIANTS)
            .is_none();
        let cache = cache.map(|variants| (variants, list.clone()));

        let create_limit =
            |(index, options)| Limit::new(&self.settings, scope, index, options).map(Arc::new);
        let limits: Vec<_> = list
            .into_iter()
            .enumerate()
            .map(create_limit)
            .collect::<Result<_, _>>()?;
        validate_queues(&limits, is_late)?;
        self.settings
            .application
            .register_limits(scope, &limits, is_retained)?;
        let is_listed = |limit: &&Arc<Limit>| {
            is_retained && (scope.kind != ScopeKind::Provisional || limit.name().is_some())
        };
        declarations
            .limits
            .extend(limits.iter().filter(is_listed).cloned());

        let (late, early): (Vec<_>, Vec<_>) = limits.into_iter().partition(|limit| is_late(limit));
        let create_stage = |limits: Vec<_>| {
            (!limits.is_empty()).then(|| Stage::new(self.settings.clone(), limits))
        };
        let stages = Stages {
            early: create_stage(early),
            late: create_stage(late),
        };
        if let Some((variants, list)) = cache {
            variants.push((list, stages.clone()));
        }
        Ok(stages)
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("limits", &self.limits())
            .finish_non_exhaustive()
    }
}

/// Rejects two queues that are certain to cover one request in one stage. A conflict that depends
/// on a callback is detected per request.
fn validate_queues(limits: &[Arc<Limit>], is_late: fn(&Limit) -> bool) -> Result<(), Error> {
    let queues: Vec<_> = limits
        .iter()
        .filter(|limit| !limit.is_shadow() && !limit.options().has_skip)
        .filter_map(|limit| Some((limit, limit.rule.as_ref().filter(|rule| rule.has_queue())?)))
        .collect();
    for (index, (limit, rule)) in queues.iter().enumerate() {
        for (other, other_rule) in &queues[..index] {
            let is_same_name = limit.name().is_some() && limit.name() == other.name();
            let joins = is_same_name && limit.key() == other.key() && rule == other_rule;
            if !joins && is_late(limit) == is_late(other) && limit.route.overlaps(&other.route) {
                return Err(conflicting_queues(other_rule, rule));
            }
        }
    }
    Ok(())
}
