//! The steps of `acquire`. JavaScript sleeps between them.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use napi::Result;
use napi_derive::napi;
use tidegate::binding::{AcquireStep, Acquisition};
use tidegate::{Decision, Rule, SharedLimiter};

use crate::limiter::build_call;
use crate::options::{convert_now, convert_timeout};
use crate::raw::{Handle, NewHandle, Wtf8};
use crate::values::{Output, SharedValues, Slot};

/// What the caller of `stepWait` does next.
#[napi]
pub enum WaitAction {
    /// Returns the decision in the shared values.
    Return,
    /// Sleeps for `Slot.WaitActionMs`.
    Sleep,
    /// Awaits `awaitTurn` for at most `Slot.WaitActionMs`.
    Queue,
}

struct WaitState {
    /// `None` while a task owns it.
    acquisition: Cell<Option<Acquisition>>,
    /// The final decision, kept so that an abort after the last step can refund it.
    decision: Cell<Option<Decision>>,
}

/// One call of `acquire`.
#[derive(Clone)]
pub struct Wait(Rc<WaitState>);

impl Wait {
    fn take_acquisition(&self) -> Result<Acquisition> {
        let acquisition = self.0.acquisition.take();
        acquisition.ok_or_else(|| napi::Error::from_reason("the wait has a pending step"))
    }
}

impl Output for (Wait, AcquireStep) {
    fn write_to(self, values: &SharedValues) {
        let (Wait(state), step) = self;
        let to_milliseconds = |duration: Duration| duration.as_secs_f64() * 1000.0;
        let (action, milliseconds) = match step {
            AcquireStep::Done(decision) => {
                (&decision).write_to(values);
                state.decision.set(Some(decision));
                (WaitAction::Return, 0.0)
            }
            AcquireStep::Sleep(duration) => (WaitAction::Sleep, to_milliseconds(duration)),
            AcquireStep::Queue(timeout) => (
                WaitAction::Queue,
                timeout.map_or(f64::INFINITY, to_milliseconds),
            ),
        };
        values.set(Slot::WaitAction, (action as u8).into());
        values.set(Slot::WaitActionMs, milliseconds);
    }
}

#[napi(catch_unwind)]
pub fn begin_wait(
    limiter: Handle<SharedLimiter>,
    key: Wtf8,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
    timeout_ms: Option<f64>,
) -> Result<NewHandle<Wait>> {
    limiter.run(|context| {
        let (timeout, call) = (convert_timeout(timeout_ms)?, build_call(None, cost, &rule)?);
        let state = WaitState {
            acquisition: Cell::new(Some(limiter.acquisition(&key.0, call, timeout))),
            decision: Cell::new(None),
        };
        Ok(NewHandle::new(context, Wait(Rc::new(state)), 0))
    })
}

/// Spawns the next step, whose output is a `WaitAction`.
#[napi(catch_unwind)]
pub fn step_wait(wait: Handle<Wait>, now: Option<f64>) -> Result<()> {
    let now = wait.run(|_| convert_now(now))?;
    let (mut acquisition, owned_wait) = (wait.take_acquisition()?, wait.clone());
    wait.run(|context| {
        context.spawn(async move {
            let step = acquisition.step_async(now).await;
            owned_wait.0.acquisition.set(Some(acquisition));
            Ok((owned_wait, step?))
        })
    })
}

/// Spawns a task that completes when `wait` is first in its queue.
#[napi(catch_unwind)]
pub fn await_turn(wait: Handle<Wait>) -> Result<()> {
    let Wait(state) = wait.clone();
    let turn = poll_fn(move |context| {
        let acquisition = state.acquisition.take();
        let turn = acquisition
            .as_ref()
            .map(|acquisition| acquisition.poll_turn(context.waker()));
        state.acquisition.set(acquisition);
        turn.unwrap_or(Poll::Ready(())).map(Ok)
    });
    wait.run(|context| context.spawn(turn))
}

/// Spawns a task that refunds whatever `wait` has charged, and removes it from its queue.
#[napi(catch_unwind)]
pub fn abandon_wait(wait: Handle<Wait>) -> Result<()> {
    let mut acquisition = wait.take_acquisition()?;
    if let Some(decision) = Wait::clone(&wait).0.decision.take() {
        acquisition.take_back(decision);
    }
    wait.run(|context| context.spawn(async move { acquisition.abandon_async().await }))
}
