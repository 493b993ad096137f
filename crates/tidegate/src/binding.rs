//! What the Python and Node bindings, the fuzz targets and the test suites need beyond the public
//! API. Nothing here is covered by semantic versioning.

mod reservation;

pub use crate::http::key::encode_key_parts;
pub use crate::limiter::{AcquireStep, Acquisition};
#[cfg(all(fuzzing, feature = "redis", target_os = "linux"))]
pub use crate::store::fuzzing;
pub use crate::store::{
    AroundWait, Clock, Decisions, HandleOptions, LimitCheck, LimitHandle, Mode, Store,
    StoreOptions, Uncancellable,
};
pub use crate::store::{AutoOptions, Master, Role, Service, detect_role_with, notify_role_change};
pub use reservation::{read_reservation, write_reservation};

/// The stated limits, and validation of numbers from other languages against them.
pub mod validate {
    pub use crate::validate::{MAX_COUNT, MAX_NOW, Unit, count, duration, now, parse_max_memory};
}

/// What a framework adapter needs. `tidegate::tower` is such an adapter.
///
/// At start-up, an adapter builds a `Gate` and turns each `limits` list or decorator into stages.
/// Each request has one `RequestState`, shared by all the middleware that handles it.
///
/// ```
/// use tidegate::binding::http::*;
///
/// let gate = Gate::new(GateOptions::default())?;
/// let tokens = LimitOptions {
///     key: Key::Function,
///     name: Some("tokens".into()),
///     cost: Some(4000),
///     ..LimitOptions::new("50000/hour")
/// };
/// let stages = gate.stages("app", vec![LimitOptions::new("100/minute"), tokens])?;
///
/// let request = Request {
///     origin: Origin { address: "203.0.113.7", ..Origin::default() },
///     ..Request::default()
/// };
/// let mut state = RequestState::default();
/// for stage in stages.early.iter().chain(&stages.late) {
///     let mut callbacks = state.begin_callbacks(stage, &request);
///     while let Some(callback) = callbacks.next_callback() {
///         assert_eq!(callback.kind, CallbackKind::Key);
///         callbacks.record_result(CallbackResult::Key(Some("user:42".into())));
///     }
///     let inputs = callbacks.to_inputs(|_limit_index| None);
///     let decisions = state.prepare_check(stage, &request, &inputs, None)?.run()?;
///     assert_eq!(state.record(decisions), Admission::Allowed { delay: Default::default() });
/// }
///
/// for settlement in state.prepare_settlements("tokens", 1800)? {
///     settlement.run(None)?;
/// }
/// assert_eq!(state.headers().nth(1), Some(("RateLimit-Remaining", HeaderValue::Number(99))));
/// # Ok::<(), tidegate::Error>(())
/// ```
pub mod http {
    pub use crate::http::address::{AddressSource, Client, Origin};
    pub use crate::http::application::needs_name;
    pub use crate::http::callback::{Callback, CallbackKind, CallbackResult, CallbackSequence};
    pub use crate::http::gate::Stages;
    pub use crate::http::identity::ScopeGroup;
    pub use crate::http::key::Key;
    pub use crate::http::limit::Limit;
    pub use crate::http::options::{GateOptions, LimitOptions};
    pub use crate::http::request::{Input, Request, RequiredFields, is_preflight};
    pub use crate::http::request_state::{
        Admission, RefundableCharges, RequestState, StateSnapshot,
    };
    pub use crate::http::reservation::{Condition, RefundCause, Settlement};
    pub use crate::http::response::{DENIAL_HEADERS, HeaderSets, HeaderValue, NUMERIC_HEADERS};
    pub use crate::http::rule_cache::RuleCache;
    pub use crate::http::scope::{Scope, ScopeKind};
    pub use crate::http::stage::Stage;
    pub use crate::http::stage_check::{StageCheck, StageDecisions};
    pub use crate::http::{DeniedKey, Gate, HttpDecision};
}
