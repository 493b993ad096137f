//! The request extension through which a handler reads and settles its limits.

use crate::error::Error;
use crate::http::decision::HttpDecision;
use crate::http::request_state::RequestState;
use crate::store::Uncancellable;

/// A request's tightest decision and its charges, over all the layers that it has passed.
///
/// Every request that passes a layer has one: extract it with `Extension<RateLimit>`.
#[derive(Clone, Debug, Default)]
pub struct RateLimit(pub(super) RequestState);

impl RateLimit {
    /// The tightest decision; `None` if no limit applied.
    pub fn verdict(&self) -> Option<HttpDecision> {
        self.0.decision()
    }

    /// The name of the tightest limit, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.0.tightest_limit()?.name()
    }

    /// Replaces this request's charge in the limit called `name` with `cost`, also after the
    /// response. Does nothing if that limit did not apply. On Redis it blocks.
    pub fn settle(&self, name: &str, cost: u64) -> Result<(), Error> {
        let mut settlements = self.0.prepare_settlements(name, cost)?.into_iter();
        settlements.try_for_each(|settlement| settlement.run(None))
    }

    /// The async variant of [`settle`](Self::settle). It starts at once, and completes even if its
    /// future is dropped.
    pub fn settle_async(
        &self,
        name: &str,
        cost: u64,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let settlements = self.0.prepare_settlements(name, cost);
        Uncancellable::start(async move {
            for settlement in settlements? {
                settlement.run_async(None).await?;
            }
            Ok(())
        })
    }
}
