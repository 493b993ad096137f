//! Drives a `RequestState` through a layer's stages.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response, request, response};
use tower_service::Service;

use super::extension::RateLimit;
use super::request::prepare_check;
use super::response::{build_denial_response, build_error_response, write_headers};
use super::setup::Setup;
use crate::error::Error;
use crate::http::request_state::{Admission, RequestState};
use crate::http::reservation::{Condition, RefundCause, Settlement};

/// The service that [`RateLimitLayer`](super::RateLimitLayer) creates.
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    pub(super) setup: Arc<Setup>,
    pub(super) inner: S,
}

impl<S, In, Out> Service<Request<In>> for RateLimitService<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: Send + 'static,
    Out: From<String> + Send,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Out>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The service that was polled is the one that is ready; its clone may not be.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let setup = self.setup.clone();
        Box::pin(async move {
            let (mut parts, body) = request.into_parts();
            let mut rate_limit: RateLimit = parts.extensions.remove().unwrap_or_default();
            let result = run_stages(&setup, &parts, &mut rate_limit.0).await;
            // Taken now, so that an inner clone of this layer does not take them first.
            let conditions = rate_limit.0.take_conditions(Some(&setup.gate));
            let response = match result {
                Ok(()) if rate_limit.0.is_allowed() => {
                    // An inner layer gets the original, since only that can refund this layer's charges.
                    let clone = rate_limit.clone();
                    parts
                        .extensions
                        .insert(std::mem::replace(&mut rate_limit, clone));
                    inner.call(Request::from_parts(parts, body)).await?
                }
                Ok(()) => setup
                    .get_on_denied(&rate_limit.0)
                    .and_then(|on_denied| on_denied(&parts, &rate_limit))
                    .unwrap_or_else(|| build_denial_response(&rate_limit.0))
                    .map(Out::from),
                Err(error) => build_error_response(&error).map(Out::from),
            };
            let (mut head, body) = response.into_parts();
            for condition in conditions {
                apply_condition(&setup, &condition, &head).await;
            }
            write_headers(&rate_limit.0, &mut head);
            Ok(Response::from_parts(head, body))
        })
    }
}

/// Runs the stages in order until one denies the request, and waits for each queue's delay.
async fn run_stages(
    setup: &Setup,
    parts: &request::Parts,
    state: &mut RequestState,
) -> Result<(), Error> {
    for stage in &setup.stages {
        let check = prepare_check(setup, stage, parts, state)?;
        match state.record(check.run_async().await?) {
            Admission::Allowed { delay } if delay.is_zero() => {}
            Admission::Allowed { delay } => wait_in_queue(state, delay).await,
            Admission::Denied => {
                run_refunds(state.take_refunds(RefundCause::Denied)).await;
                break;
            }
        }
    }
    Ok(())
}

/// Sleeps for `delay`. A server drops the future if the client disconnects, which frees its position.
async fn wait_in_queue(state: &mut RequestState, delay: Duration) {
    struct RefundOnDrop<'a>(&'a mut RequestState);

    impl Drop for RefundOnDrop<'_> {
        fn drop(&mut self) {
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(run_refunds(self.0.take_refunds(RefundCause::Disconnected)));
            }
        }
    }

    let guard = RefundOnDrop(state);
    tokio::time::sleep(delay).await;
    std::mem::forget(guard);
}

async fn run_refunds(refunds: Vec<Settlement>) {
    for refund in refunds {
        if let Err(error) = refund.run_async(None).await {
            log::warn!(target: "tidegate", "a request stays charged, since its refund failed: {error}");
        }
    }
}

async fn apply_condition(setup: &Setup, condition: &Condition, head: &response::Parts) {
    let count_when = setup.get_callbacks(condition.limit()).count_when.as_ref();
    let is_counted = count_when.is_none_or(|count_when| count_when(head));
    // The response already exists, so a failure only leaves the request charged.
    if let Some(settlement) = condition.prepare_settlement(is_counted)
        && let Err(error) = settlement.run_async(None).await
    {
        let limit = condition.limit().id();
        log::warn!(target: "tidegate", "count_when of limit {limit:?} could not be applied: {error}");
    }
}
