//! The HTTP gate, for the middleware in `node/src/http`.

mod admin;
mod charges;
mod gate;
mod settlement;
pub mod stage;
pub mod state;
