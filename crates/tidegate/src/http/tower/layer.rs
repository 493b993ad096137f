//! The tower layer. Its constructors are in `builder.rs`.

use std::sync::Arc;

use tower_layer::Layer;

use super::service::RateLimitService;
use super::setup::Setup;
use crate::http::gate::Gate;

/// Limits the requests to a service. Clones share their counts, and a request that passes through
/// several clones is charged once.
#[derive(Clone, Debug)]
pub struct RateLimitLayer(pub(super) Arc<Setup>);

impl RateLimitLayer {
    /// The gate, for `peek`, `reset`, `stats` and the like.
    pub fn gate(&self) -> &Gate {
        &self.0.gate
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimitService {
            setup: self.0.clone(),
            inner,
        }
    }
}
