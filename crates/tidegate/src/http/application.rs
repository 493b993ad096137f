//! What the gates of one application share: a store, and a registry of limits.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::errors::invalid_option;
use super::identity::{LimitIdRegistry, ScopeGroup, format_name_prefix};
use super::key::Key;
use super::limit::Limit;
use super::options::GateOptions;
use super::request::Request;
use super::route::{Route, Target};
use super::scope::{Scope, ScopeKind};
use super::warnings::AddressWarning;
use crate::error::{Error, quoted};
use crate::store::{AutoOptions, Store, StoreOptions, resolve_store_url};
use crate::store_kind::StoreKind;

pub(super) struct Application {
    pub(super) store: Store,
    pub(super) address_warning: AddressWarning,
    pub(super) name_prefix: String,
    /// The group in which limit ids are registered, if any, and the store's URL.
    scope_group: Option<(ScopeGroup, String)>,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    ids: LimitIdRegistry,
    limits_by_name: HashMap<String, Vec<Arc<Limit>>>,
    /// The routes of the enforced limits that count by address.
    address_routes: Vec<Route>,
}

impl Application {
    pub(super) fn open(options: &GateOptions) -> Result<Self, Error> {
        let url = resolve_store_url(options.store.as_deref().unwrap_or("auto"))?;
        let name_prefix = format_name_prefix(options.name.as_deref())?;
        // Two memory stores have no counts in common, whatever their limits are called.
        let is_private = StoreKind::named_by(&url)? == Some(StoreKind::Memory);
        let scope_group = match options.has_process_wide_scopes {
            true => Some(ScopeGroup::get_process_wide()),
            false => options.scope_group.clone(),
        };
        let scope_group = scope_group.filter(|_| !is_private).zip(Some(url.clone()));
        if options.name.is_none() && needs_name(options.store.as_deref())? {
            return Err(invalid_option(
                "a gate on Redis needs a name, which keeps its counts apart from other \
                 applications'; set name to something like \"shop\""
                    .into(),
            ));
        }
        let defaults = StoreOptions::default();
        let max_keys = options
            .max_keys
            .map(|keys| keys.try_into().unwrap_or(usize::MAX));
        let store = Store::open_for(
            options.name.is_some() || options.scopes_are_unique,
            StoreOptions {
                url,
                max_keys: max_keys.unwrap_or(defaults.max_keys),
                max_memory: options.max_memory,
                state_file: None,
                timeout: options.timeout.unwrap_or(defaults.timeout),
                clock: options.clock.clone(),
                around_wait: options.around_wait.unwrap_or(defaults.around_wait),
                auto: AutoOptions {
                    application_name: options.name.clone(),
                    has_injected_clock: options.has_injected_clock,
                    ..defaults.auto
                },
            },
        )?;
        Ok(Self {
            store,
            address_warning: AddressWarning::default(),
            name_prefix,
            scope_group,
            registry: Mutex::default(),
        })
    }

    /// Gives each of `limits` its stored name. An error changes nothing.
    ///
    /// Unless `is_retained`, no reference to them is kept, and [`find_limits`](Self::find_limits)
    /// does not return them.
    pub(super) fn register_limits(
        &self,
        scope: Scope,
        limits: &[Arc<Limit>],
        is_retained: bool,
    ) -> Result<(), Error> {
        let registry = &mut *self.registry.lock();
        validate_shadows(limits, &registry.limits_by_name)?;
        if scope.kind != ScopeKind::Provisional {
            let unnamed = limits.iter().filter(|limit| limit.name().is_none());
            let ids: Vec<_> = unnamed.map(|limit| &limit.id).collect();
            let register_ids = |id_registry: &mut LimitIdRegistry| {
                // Whether `auto` has several workers is known only at the first request.
                if self.store.is_remote() {
                    id_registry.validate_distinct(&ids)?;
                }
                ids.iter().for_each(|id| id_registry.register(id));
                Ok(())
            };
            match &self.scope_group {
                Some((group, url)) => group.with_registry(url, register_ids),
                None => register_ids(&mut registry.ids),
            }?;
        }
        for limit in limits.iter().filter(|_| is_retained) {
            if let Some(name) = limit.name() {
                let same_name = registry.limits_by_name.entry(name.to_owned());
                same_name.or_default().push(limit.clone());
            }
            if *limit.key() == Key::Address && !limit.is_shadow() {
                registry.address_routes.push(limit.route.clone());
            }
        }
        Ok(())
    }

    pub(super) fn find_limits(&self, name: &str) -> Vec<Arc<Limit>> {
        let limits = self.registry.lock().limits_by_name.get(name).cloned();
        limits.unwrap_or_default()
    }

    pub(super) fn has_limit(&self, name: &str) -> bool {
        self.registry.lock().limits_by_name.contains_key(name)
    }

    /// Whether an enforced limit by address covers `request`.
    pub(super) fn has_address_limit(&self, request: &Request) -> bool {
        let target = Target::new(request);
        let routes = &self.registry.lock().address_routes;
        routes.iter().any(|route| route.covers(&target))
    }
}

/// Whether a gate with this `store` option would use Redis, and so needs a name.
pub fn needs_name(store: Option<&str>) -> Result<bool, Error> {
    Ok(
        StoreKind::named_by(&resolve_store_url(store.unwrap_or("auto"))?)?
            == Some(StoreKind::Redis),
    )
}

/// A shadow limit's charges would count against an enforced limit of the same name.
fn validate_shadows(
    limits: &[Arc<Limit>],
    registered: &HashMap<String, Vec<Arc<Limit>>>,
) -> Result<(), Error> {
    let mut first_by_name = HashMap::new();
    for limit in limits {
        let Some(name) = limit.name() else { continue };
        let first = registered.get(name).map_or(limit, |others| &others[0]);
        if first_by_name.entry(name).or_insert(first).is_shadow() != limit.is_shadow() {
            return Err(invalid_option(format!(
                "invalid name {}: a shadow limit and an enforced one cannot share a budget; \
                 give the shadow a name of its own",
                quoted(name)
            )));
        }
    }
    Ok(())
}
