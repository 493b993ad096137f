//! Drives the core's `Acquisition`, leaving the timers to the poller.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tidegate::Decision;
use tidegate::binding::{AcquireStep, Acquisition};

use crate::errors::OrRaise;
use crate::limiter::Limiter;
use crate::operation::{Operation, WaitControl};

pub fn create_operation(limiter: Py<Limiter>, mut acquisition: Acquisition) -> Operation {
    let control = Arc::new(WaitControl::default());
    Operation::cancellable(Arc::clone(&control), async move {
        let result = wait_for_turn(limiter.get(), &mut acquisition, &control).await;
        let abandoned = acquisition.abandon_async().await.or_raise();
        let decision = result?;
        abandoned?;
        Python::attach(|py| match decision {
            Some(decision) => limiter.get().wrap_decision(py, decision),
            None => Ok(py.None()),
        })
    })
}

/// `None` if cancelled. A step always finishes, so that its charge can be refunded.
async fn wait_for_turn(
    limiter: &Limiter,
    acquisition: &mut Acquisition,
    control: &WaitControl,
) -> PyResult<Option<Decision>> {
    while !control.is_cancelled.load(Relaxed) {
        let now = Python::attach(|py| limiter.clock.now(py, None))?;
        match acquisition.step_async(now).await.or_raise()? {
            AcquireStep::Done(decision) if control.is_cancelled.load(Relaxed) => {
                acquisition.take_back(decision)
            }
            AcquireStep::Done(decision) => return Ok(Some(decision)),
            AcquireStep::Sleep(duration) => wait_until(control, Some(duration), |_| false).await,
            AcquireStep::Queue(timeout) => {
                wait_until(control, timeout, |waker| {
                    acquisition.poll_turn(waker).is_ready()
                })
                .await;
            }
        }
    }
    Ok(None)
}

async fn wait_until(
    control: &WaitControl,
    timeout: Option<Duration>,
    is_ready: impl Fn(&Waker) -> bool,
) {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    *control.deadline.lock() = deadline;
    poll_fn(|context| {
        let is_due = deadline.is_some_and(|deadline| deadline <= Instant::now());
        if is_due || control.is_cancelled.load(Relaxed) || is_ready(context.waker()) {
            return Poll::Ready(());
        }
        Poll::Pending
    })
    .await;
    *control.deadline.lock() = None;
}
