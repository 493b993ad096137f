//! What the framework adapters call: a gate, its stages, and each request's state.

mod callbacks;
mod decision;
mod gate;
mod headers;
mod options;
mod request;
mod stage;

pub use callbacks::{CallbackSequence, Condition};
pub use decision::RequestDecision;
pub use gate::{GateCore, ScopeGroup, take_has_served, validate_limit};
pub use request::Interface;
pub use stage::Stage;
