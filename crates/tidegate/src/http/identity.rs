//! The names under which limits are stored.
//!
//! A limit with no `name` has up to three candidate names, and takes the first that no other
//! declaration has. A later declaration can take a candidate away until the limit is first used, so
//! the result does not depend on the order of declaration.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::application::Application;
use super::errors::invalid_option;
use super::options::LimitOptions;
use super::route::Route;
use super::scope::{Scope, ScopeKind};
use crate::error::{Error, quoted};
use crate::rule::Rule;
use crate::store::{HandleOptions, LimitHandle, Store};

/// A limit's name in stores, logs and metrics, with its handle. Limits with equal names share their
/// counts, so the format is part of the stored state.
pub(super) struct LimitId {
    store: Store,
    options: HandleOptions,
    /// From the least specific to the most.
    candidates: Vec<String>,
    /// The call site and list index of a [`ScopeKind::Repeated`] declaration.
    declaration: Option<(String, usize)>,
    /// The handle under the best candidate so far; `None` if no candidate is unique.
    pending: Mutex<Option<LimitHandle>>,
    resolved: OnceLock<ResolvedId>,
}

struct ResolvedId {
    handle: LimitHandle,
    /// Whether the name is random, so that no other process or later run can find the counts.
    is_private: bool,
}

impl LimitId {
    /// The id of the limit at `index` in a list.
    pub(super) fn new(
        application: &Application,
        (scope, index): (Scope, usize),
        (limit, route): (&LimitOptions, &Route),
        options: HandleOptions,
    ) -> Result<Self, Error> {
        let (store, prefix) = (&application.store, &application.name_prefix);
        let candidates = match &limit.name {
            Some(name) => vec![format!("{prefix}{}", validate_name(name)?)],
            None => {
                let description = describe_unnamed_limit(scope.name, limit, route);
                let suffixes = list_suffixes(scope.kind, options.rule.as_ref());
                Vec::from_iter(suffixes.map(|suffix| format!("{prefix}{description} {suffix}")))
            }
        };
        let mut id = Self {
            store: store.clone(),
            options,
            candidates,
            declaration: match scope.kind {
                ScopeKind::Repeated { call_site } => Some((call_site.to_owned(), index)),
                _ => None,
            },
            pending: Mutex::default(),
            resolved: OnceLock::new(),
        };
        if limit.name.is_some() {
            let handle = store.get_handle(id.full_name(), id.options.clone())?;
            *id.pending.get_mut() = Some(handle);
        } else {
            for name in id.candidates.iter().chain([&id.format_private_name()]) {
                id.options.validate(name)?;
            }
        }
        Ok(id)
    }

    /// The handle under the final name. The first call fixes that name.
    #[inline]
    pub(super) fn handle(&self) -> &LimitHandle {
        &self.resolve().handle
    }

    /// Fails if the counts are private, but other processes enforce the limit too. It may make
    /// `auto` choose its store, so the caller must hold no lock.
    #[inline]
    pub(super) fn validate_sharing(&self) -> Result<(), Error> {
        if self.resolve().is_private && self.store.is_shared_between_processes() {
            return Err(self.create_ambiguity_error());
        }
        Ok(())
    }

    #[inline]
    fn resolve(&self) -> &ResolvedId {
        self.resolved.get_or_init(|| {
            let pending = self.pending.lock().take();
            ResolvedId {
                is_private: pending.is_none(),
                handle: pending.unwrap_or_else(|| self.open_handle(&self.format_private_name())),
            }
        })
    }

    fn open_handle(&self, name: &str) -> LimitHandle {
        let handle = self.store.get_handle(name, self.options.clone());
        handle.expect("`new` validated the options and each name")
    }

    fn full_name(&self) -> &str {
        self.candidates.last().expect("there is a candidate")
    }

    fn format_private_name(&self) -> String {
        static PROCESS_SEED: OnceLock<RandomState> = OnceLock::new();
        let nonce = match &self.declaration {
            Some(declaration) => PROCESS_SEED
                .get_or_init(RandomState::new)
                .hash_one(declaration),
            None => RandomState::new().hash_one(0),
        };
        format!("{} private-{nonce:016x}", self.full_name())
    }

    fn is_same_declaration(&self, other: &Self) -> bool {
        self.declaration.is_some() && self.declaration == other.declaration
    }

    #[cold]
    fn create_ambiguity_error(&self) -> Error {
        invalid_option(format!(
            "two limits with no name are both identified as {}, so the processes that share the \
             store cannot tell them apart; give each a name",
            quoted(self.full_name())
        ))
    }
}

/// Gates whose limits with no name are distinguished from each other's wherever they use the same
/// `store`. Clones are the same group.
#[derive(Clone, Default)]
pub struct ScopeGroup(Arc<Mutex<BTreeMap<String, LimitIdRegistry>>>);

impl ScopeGroup {
    /// The group of the gates that have `has_process_wide_scopes`.
    pub(super) fn get_process_wide() -> Self {
        static GROUP: OnceLock<ScopeGroup> = OnceLock::new();
        GROUP.get_or_init(Self::default).clone()
    }

    /// Runs `update` on the registry of the gates that use the store at `url`.
    pub(super) fn with_registry<T>(
        &self,
        url: &str,
        update: impl FnOnce(&mut LimitIdRegistry) -> T,
    ) -> T {
        update(self.0.lock().entry(url.to_owned()).or_default())
    }
}

impl std::fmt::Debug for ScopeGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ScopeGroup").finish_non_exhaustive()
    }
}

/// For each candidate name, the limits that have it, in the order of their registration. Only the
/// first can be using it.
#[derive(Default)]
pub(super) struct LimitIdRegistry(BTreeMap<String, Vec<Weak<LimitId>>>);

impl LimitIdRegistry {
    /// Fails if one of `ids` cannot be distinguished from another, or from a registered one.
    pub(super) fn validate_distinct(&mut self, ids: &[&Arc<LimitId>]) -> Result<(), Error> {
        let mut names = std::collections::HashSet::new();
        for id in ids {
            if !names.insert(id.full_name()) || !self.is_available(id.full_name(), id) {
                return Err(id.create_ambiguity_error());
            }
        }
        Ok(())
    }

    /// Names `id`, and renames the unused limits that have one of its candidates.
    pub(super) fn register(&mut self, id: &Arc<LimitId>) {
        let mut candidates = id.candidates.iter();
        let name = candidates.find(|name| self.is_available(name, id));
        *id.pending.lock() = name.map(|name| id.open_handle(name));

        let mut displaced = Vec::new();
        for name in &id.candidates {
            let holders = self.get_holders(name);
            let mut live_holders = holders.iter().filter_map(Weak::upgrade);
            if id.declaration.is_some() && live_holders.any(|it| it.is_same_declaration(id)) {
                continue;
            }
            displaced.extend(holders.first().and_then(Weak::upgrade));
            holders.push(Arc::downgrade(id));
        }
        // A repeated declaration is in use, even if this evaluation of it is not.
        for other in displaced.iter().filter(|it| it.declaration.is_none()) {
            if let pending @ Some(_) = &mut *other.pending.lock() {
                let mut candidates = other.candidates.iter();
                let name = candidates.find(|name| self.get_holders(name).len() == 1);
                *pending = name.map(|name| other.open_handle(name));
            }
        }
    }

    fn is_available(&mut self, name: &str, id: &LimitId) -> bool {
        let holders = self.get_holders(name);
        let is_own = |first: Arc<LimitId>| first.is_same_declaration(id);
        holders
            .first()
            .is_none_or(|it| it.upgrade().is_some_and(is_own))
    }

    /// Removes dropped limits only from the end, which keeps registration linear.
    fn get_holders(&mut self, name: &str) -> &mut Vec<Weak<LimitId>> {
        let holders = self.0.entry(name.to_owned()).or_default();
        while holders.pop_if(|last| last.strong_count() == 0).is_some() {}
        holders
    }
}

/// The escaped application name and a slash, or empty.
pub(super) fn format_name_prefix(application_name: Option<&str>) -> Result<String, Error> {
    let name = application_name.map(validate_name).transpose()?;
    let to_prefix = |name: &str| format!("{}/", name.replace('%', "%25").replace('/', "%2F"));
    Ok(name.map(to_prefix).unwrap_or_default())
}

/// The shorter suffixes omit the rule or its counts, so that usage survives a change of them.
fn list_suffixes(kind: ScopeKind, rule: Option<&Rule>) -> impl Iterator<Item = String> {
    let join_parts = |mut parts: Vec<String>| {
        parts.sort_unstable();
        format!("[{}]", parts.join("; "))
    };
    let mut suffixes = vec!["#1".to_owned()];
    match rule.map(Rule::quotas) {
        Some(quotas) => suffixes.extend([
            join_parts(quotas.iter().map(|it| it.spec.to_string()).collect()),
            join_parts(quotas.iter().map(ToString::to_string).collect()),
        ]),
        None => suffixes.push("[rule function]".to_owned()),
    }
    let skipped_count = match kind {
        ScopeKind::Complete => 0,
        _ => suffixes.len() - 1,
    };
    suffixes.into_iter().skip(skipped_count)
}

fn describe_unnamed_limit(scope: &str, options: &LimitOptions, route: &Route) -> String {
    let methods = route.methods().join(",");
    let paths = options.paths.join(",");
    let key = format!("by {}", options.key.label());
    let per_route = if options.per_route { "per route" } else { "" };
    // Adding a shadow limit must not rename the enforced limit beside it.
    let shadow = if options.shadow { "shadow" } else { "" };
    let words = [scope, &methods, &paths, &key, per_route, shadow];
    Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" ")
}

fn validate_name(name: &str) -> Result<&str, Error> {
    if name.trim().is_empty() {
        return Err(invalid_option(
            "invalid name: it is blank; give one or leave it out".into(),
        ));
    }
    Ok(name)
}
