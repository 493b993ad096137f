//! The configuration that a layer and its services share.

use std::fmt;
use std::sync::Arc;

use http::{Response, request};

use super::extension::RateLimit;
use super::limit::Callbacks;
use crate::http::gate::Gate;
use crate::http::limit::Limit;
use crate::http::options::GateOptions;
use crate::http::request_state::RequestState;
use crate::http::stage::Stage;

pub(super) type OnDenied =
    Arc<dyn Fn(&request::Parts, &RateLimit) -> Option<Response<String>> + Send + Sync>;

pub(super) struct Setup {
    pub(super) gate: Gate,
    /// The options that a sibling inherits: all but those of the store, which it shares.
    pub(super) sibling_options: GateOptions,
    pub(super) stages: Vec<Stage>,
    /// In the order in which the limits were declared.
    pub(super) callbacks: Vec<Callbacks>,
    pub(super) on_denied: Option<OnDenied>,
}

impl Setup {
    /// The `on_denied` of the limit that denied the request, or else the layer's.
    pub(super) fn get_on_denied(&self, state: &RequestState) -> Option<&OnDenied> {
        let limit = state
            .denying_limit()
            .filter(|(stage, _)| self.stages.contains(stage));
        let callbacks = limit.map(|(stage, index)| self.get_callbacks(&stage.limits()[index]));
        callbacks
            .and_then(|it| it.on_denied.as_ref())
            .or(self.on_denied.as_ref())
    }

    pub(super) fn get_callbacks(&self, limit: &Limit) -> &Callbacks {
        &self.callbacks[limit.declaration_index()]
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.stages).finish()
    }
}
