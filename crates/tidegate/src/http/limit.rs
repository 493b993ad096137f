//! One validated limit and its handle on the store.

use std::fmt;
use std::sync::Arc;

use super::abandoned::AbandonedPositions;
use super::decision::HttpDecision;
use super::identity::LimitId;
use super::key::{Key, describe_key};
use super::options::LimitOptions;
use super::response::DEFAULT_MESSAGE;
use super::route::Route;
use super::rule_cache::RuleCache;
use super::scope::Scope;
use super::settings::GateSettings;
use super::warnings::{KeylessWarning, Once};
use crate::store::{HandleOptions, LimitHandle};
use crate::{Error, Rule, Stats, validate};

/// One limit of a gate.
pub struct Limit {
    declaration_index: usize,
    options: LimitOptions,
    /// The denial message, encoded as a JSON string.
    message_json: String,
    pub(super) rule_cache: RuleCache,
    /// `None` if a callback gives the rule.
    pub(super) rule: Option<Rule>,
    pub(super) route: Route,
    pub(super) id: Arc<LimitId>,
    /// Whether its charge is kept when a later stage denies the request.
    pub(super) keeps_denied_charges: bool,
    pub(super) abandoned_positions: AbandonedPositions,
    pub(super) keyless_warning: KeylessWarning,
    pub(super) first_request: Once,
}

impl Limit {
    pub(super) fn new(
        settings: &GateSettings,
        scope: Scope,
        declaration_index: usize,
        options: LimitOptions,
    ) -> Result<Self, Error> {
        let route = Route::parse(&options.paths, &options.methods)?;
        let rule: Option<Rule> = options.rule.as_deref().map(str::parse).transpose()?;
        validate::whole_count("cost", options.cost.unwrap_or(1))?;
        let handle_options = HandleOptions {
            rule: rule.clone(),
            ban: options.ban,
            shadow: options.shadow,
            on_store_error: options.on_store_error.unwrap_or_default(),
            reports_next_after: settings.header_sets.draft_10,
            describe_key,
        };
        let declaration = (scope, declaration_index);
        let id = LimitId::new(
            &settings.application,
            declaration,
            (&options, &route),
            handle_options,
        )?;
        let message = options.message.as_deref().unwrap_or(DEFAULT_MESSAGE);
        Ok(Self {
            declaration_index,
            message_json: serde_json::Value::from(message).to_string(),
            keeps_denied_charges: scope.is_app_wide && options.key == Key::Address,
            options,
            rule_cache: RuleCache::default(),
            rule,
            route,
            id: Arc::new(id),
            abandoned_positions: AbandonedPositions::default(),
            keyless_warning: KeylessWarning::default(),
            first_request: Once::default(),
        })
    }

    /// Its index in the list that the user declared, before the split into stages.
    pub fn declaration_index(&self) -> usize {
        self.declaration_index
    }

    /// The options that it was made from.
    pub fn options(&self) -> &LimitOptions {
        &self.options
    }

    /// The name that it was given.
    pub fn name(&self) -> Option<&str> {
        self.options.name.as_deref()
    }

    /// Its name in stores, logs and metrics: the application's name, then its own or its scope.
    /// The first call fixes it, so add all limits of the scope first.
    pub fn id(&self) -> &str {
        self.handle().name()
    }

    /// What it counts by.
    pub fn key(&self) -> &Key {
        &self.options.key
    }

    /// The header that it counts by, in lower case.
    pub fn header(&self) -> Option<&str> {
        match self.key() {
            Key::Header(name) => Some(name),
            _ => None,
        }
    }

    /// Its counters, which limits of the same name share.
    pub fn stats(&self) -> Stats {
        self.handle().stats()
    }

    pub(super) fn format_denial_body(&self, decision: &HttpDecision) -> String {
        decision.format_denial_body(&self.message_json)
    }

    #[inline]
    pub(super) fn handle(&self) -> &LimitHandle {
        self.id.handle()
    }

    pub(super) fn is_shadow(&self) -> bool {
        self.options.shadow
    }

    pub(super) fn can_settle(&self) -> bool {
        self.options.name.is_some() || self.options.has_count_when
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
