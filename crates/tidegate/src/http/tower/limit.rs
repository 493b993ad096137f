//! One limit of a layer, with its callbacks.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, request, response};

use super::extension::RateLimit;
use super::setup::OnDenied;
use crate::http::callback::{CallbackKind, CallbackResult};
use crate::http::key::Key;
use crate::http::options::LimitOptions;
use crate::{Error, OnStoreError};

type RequestCallback<T> = Box<dyn Fn(&request::Parts) -> T + Send + Sync>;
type ResponseCallback<T> = Box<dyn Fn(&response::Parts) -> T + Send + Sync>;

/// The application's callbacks for one limit.
#[derive(Default)]
pub(super) struct Callbacks {
    pub(super) rule: Option<RequestCallback<Option<Cow<'static, str>>>>,
    pub(super) key: Option<RequestCallback<Option<String>>>,
    pub(super) cost: Option<RequestCallback<u64>>,
    pub(super) skip: Option<RequestCallback<bool>>,
    pub(super) count_when: Option<ResponseCallback<bool>>,
    pub(super) on_denied: Option<OnDenied>,
}

impl Callbacks {
    pub(super) fn invoke(&self, kind: CallbackKind, parts: &request::Parts) -> CallbackResult {
        fn call<T>(callback: &Option<RequestCallback<T>>, parts: &request::Parts) -> T {
            callback
                .as_ref()
                .expect("the limit's options declare this callback")(parts)
        }
        match kind {
            CallbackKind::Skip => CallbackResult::Skip(call(&self.skip, parts)),
            CallbackKind::Rule => CallbackResult::Rule(call(&self.rule, parts)),
            CallbackKind::Key => CallbackResult::Key(call(&self.key, parts).map(Vec::from)),
            CallbackKind::Cost => CallbackResult::Cost(Some(call(&self.cost, parts))),
        }
    }
}

/// One limit of a [`RateLimitLayer`](super::RateLimitLayer). Invalid options are reported by `build`.
#[must_use]
pub struct Limit {
    options: LimitOptions,
    key: Result<Key, Error>,
    callbacks: Callbacks,
}

impl Limit {
    /// Limits every request by its address, under a rule such as `"100/minute"`.
    pub fn new(rule: impl Into<String>) -> Self {
        Self::from_options(LimitOptions::new(rule))
    }

    /// Takes the rule from each request, as for plans. `None` means no limit.
    pub fn rule_fn<R: Into<Cow<'static, str>>>(
        rule: impl Fn(&request::Parts) -> Option<R> + Send + Sync + 'static,
    ) -> Self {
        let mut limit = Self::from_options(LimitOptions::default());
        limit.callbacks.rule = Some(Box::new(move |parts| rule(parts).map(Into::into)));
        limit
    }

    fn from_options(options: LimitOptions) -> Self {
        Self {
            options,
            key: Ok(Key::Address),
            callbacks: Callbacks::default(),
        }
    }

    /// Counts by `"ip"`, `"header:NAME"` or `"global"`.
    pub fn key(mut self, key: &str) -> Self {
        self.key = key.parse();
        self.callbacks.key = None;
        self
    }

    /// Counts by what `key` returns, and by address where that is `None`.
    pub fn key_fn(
        mut self,
        key: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.key = Ok(Key::Function);
        self.callbacks.key = Some(Box::new(key));
        self
    }

    /// Charges each request `cost` in place of 1.
    pub fn cost(mut self, cost: u64) -> Self {
        self.options.cost = Some(cost);
        self.callbacks.cost = None;
        self
    }

    /// Takes the cost from each request.
    pub fn cost_fn(
        mut self,
        cost: impl Fn(&request::Parts) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.options.cost = None;
        self.callbacks.cost = Some(Box::new(cost));
        self
    }

    /// Leaves out the requests for which `skip` is true.
    pub fn skip(mut self, skip: impl Fn(&request::Parts) -> bool + Send + Sync + 'static) -> Self {
        self.options.has_skip = true;
        self.callbacks.skip = Some(Box::new(skip));
        self
    }

    /// Charges first, and refunds the charge if `counts` is false for the response.
    pub fn count_when(
        mut self,
        counts: impl Fn(&response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.options.has_count_when = true;
        self.callbacks.count_when = Some(Box::new(counts));
        self
    }

    /// Names the limit. Limits of one name on one store share a budget.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Covers only this path, such as `"/login"` or `"/api/*"`. Call it again to add another.
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.options.paths.push(path.into());
        self
    }

    /// Covers only these methods. `GET` covers `HEAD`.
    pub fn methods(mut self, methods: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = methods.into_iter().map(|method| method.as_ref().to_owned());
        self.options.methods.extend(names);
        self
    }

    /// Gives each route its own budget. It needs axum's `MatchedPath`, so add the layer with
    /// `Router::layer` or inside it.
    pub fn per_route(mut self, per_route: bool) -> Self {
        self.options.per_route = per_route;
        self
    }

    /// Answers the requests that this limit denies, in place of the layer's `on_denied`. `None`
    /// keeps the default response.
    pub fn on_denied(
        mut self,
        respond: impl Fn(&request::Parts, &RateLimit) -> Option<Response<String>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.callbacks.on_denied = Some(Arc::new(respond));
        self
    }

    /// Counts and reports what the limit would deny, but denies nothing and sets no headers.
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.options.shadow = shadow;
        self
    }

    /// Keeps a key denied for `duration` once it has been denied.
    pub fn ban(mut self, duration: Duration) -> Self {
        self.options.ban = Some(duration);
        self
    }

    /// Sets the `message` of the 429 response.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.options.message = Some(message.into());
        self
    }

    /// Chooses what this limit does when the store fails.
    pub fn on_store_error(mut self, policy: OnStoreError) -> Self {
        self.options.on_store_error = Some(policy);
        self
    }

    pub(super) fn into_parts(self) -> Result<(LimitOptions, Callbacks), Error> {
        let options = LimitOptions {
            key: self.key?,
            ..self.options
        };
        Ok((options, self.callbacks))
    }
}

impl From<&str> for Limit {
    fn from(rule: &str) -> Self {
        Self::new(rule)
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut limit = f.debug_struct("Limit");
        limit
            .field("options", &self.options)
            .field("key", &self.key);
        limit.finish_non_exhaustive()
    }
}
