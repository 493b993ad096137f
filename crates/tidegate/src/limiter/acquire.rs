//! Waiting until a key is admitted, first come first served.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::wait_queue::{QueueName, get_queue_name};
use super::{Call, SharedLimiter};
use crate::decision::Decision;
use crate::error::Result;
use crate::rule::Rule;
use crate::store::{IoMode, Mode, run_blocking};
use crate::time::{Micros, NEVER, SECOND, duration, micros};

/// The first in the queue looks again this often, in case a reset or a refund has freed capacity.
const MAX_SLEEP: Micros = SECOND;

/// One caller's wait for a key, in steps, for a runtime that does its own sleeping.
///
/// Call [`step`](Self::step) and do as it says until it is done. To cancel, call
/// [`abandon`](Self::abandon). Dropping it leaves the queue, and on a local store abandons it too.
pub struct Acquisition {
    limiter: SharedLimiter,
    queue: QueueName,
    waiter_id: Option<u64>,
    cost: u64,
    rule: Option<Rule>,
    timeout: Micros,
    started: Instant,
    /// The sleeps asked for so far. Under fake timers they pass while real time does not.
    slept: Micros,
    /// The first and the latest reading of a clock that was given in place of the real one.
    override_times: Option<(Micros, Micros)>,
    last_now: Option<Micros>,
    /// Whether the last step, as first in the queue, only looked at the queue's length.
    has_peeked: bool,
    /// A position in a leaky bucket that is charged, and whose delay is being waited out.
    reserved: Option<Decision>,
}

/// What an [`Acquisition`] needs next.
#[derive(Debug)]
pub enum AcquireStep {
    /// The wait is over: admitted, or denied because it would pass the timeout.
    Done(Decision),
    /// Sleep this long.
    Sleep(Duration),
    /// Wait until [`Acquisition::poll_turn`] is ready, or at most this long.
    Queue(Option<Duration>),
}

impl Acquisition {
    /// Tries again, at `now` or else by the limiter's clock.
    pub fn step(&mut self, now: Option<Micros>) -> Result<AcquireStep> {
        run_blocking(self.step_io(IoMode::Blocking, now))
    }

    /// [`step`](Self::step) without blocking. Let it finish even when cancelling, or a charge that
    /// is on its way to Redis cannot be refunded.
    pub async fn step_async(&mut self, now: Option<Micros>) -> Result<AcquireStep> {
        self.step_io(IoMode::Async, now).await
    }

    async fn step_io(&mut self, io_mode: IoMode, now: Option<Micros>) -> Result<AcquireStep> {
        if let Some(done) = self.finish_reserved() {
            return Ok(done);
        }
        let mode = self.begin(now);
        let decision = self
            .limiter
            .decide_io(io_mode, mode, &self.queue.1, self.call())
            .await?;
        let step = self.next(mode, decision);
        if matches!(step, AcquireStep::Done(_)) {
            self.abandon_io(io_mode).await?;
        }
        Ok(step)
    }

    /// Ready once nobody waits ahead; until then `waker` is kept, to be woken at that moment.
    pub fn poll_turn(&self, waker: &Waker) -> Poll<()> {
        self.waiter_id.map_or(Poll::Ready(()), |waiter_id| {
            self.limiter
                .0
                .wait_queues
                .poll_first(&self.queue, waiter_id, waker)
        })
    }

    /// Takes back an admitted decision that came too late for its caller, to be abandoned.
    pub fn take_back(&mut self, decision: Decision) {
        self.reserved = Some(decision).filter(Decision::can_settle);
    }

    /// Refunds whatever is reserved, and leaves the queue.
    pub fn abandon(&mut self) -> Result<()> {
        run_blocking(self.abandon_io(IoMode::Blocking))
    }

    /// [`abandon`](Self::abandon) without blocking.
    pub async fn abandon_async(&mut self) -> Result<()> {
        self.abandon_io(IoMode::Async).await
    }

    async fn abandon_io(&mut self, io_mode: IoMode) -> Result<()> {
        let mut result = Ok(());
        if let Some(mut decision) = self.reserved.take() {
            let call = self.call().cost(0);
            result = self
                .limiter
                .settle_io(io_mode, &self.queue.1, &mut decision, call)
                .await;
        }
        self.leave();
        result
    }

    fn call(&self) -> Call<'_> {
        Call {
            cost: self.cost,
            now: self.last_now,
            rule: self.rule.as_ref(),
        }
    }

    fn finish_reserved(&mut self) -> Option<AcquireStep> {
        let mut decision = self.reserved.take()?;
        decision.adjust(|rule| rule.delay = 0);
        self.leave();
        Some(AcquireStep::Done(decision))
    }

    /// Only the first in the queue may charge. A leaky bucket refunds only its last position, so there a
    /// caller joins the queue from the start, and through its delay. So it does on a remote store,
    /// where a later caller's attempt could otherwise overtake one that is on its way.
    fn begin(&mut self, now: Option<Micros>) -> Mode {
        self.last_now = now;
        if let Ok(Some(time)) = self.limiter.0.store.time(now) {
            self.override_times.get_or_insert((time, time)).1 = time;
        }
        let has_queue = self
            .rule
            .as_ref()
            .unwrap_or(self.limiter.rule())
            .has_queue();
        if has_queue || (self.limiter.is_remote() && self.timeout > 0) {
            self.join();
        }
        if self
            .limiter
            .0
            .wait_queues
            .is_first(&self.queue, self.waiter_id)
        {
            // A peek comes first, so that a position too far back is not taken only to be given up.
            self.has_peeked = has_queue && self.timeout != NEVER && !self.has_peeked;
            return if self.has_peeked {
                Mode::Peek
            } else {
                Mode::Attempt
            };
        }
        self.join();
        Mode::Peek
    }

    fn next(&mut self, mode: Mode, decision: Decision) -> AcquireStep {
        let wait = decision.verdict().wait;
        let left = match self.timeout {
            NEVER => NEVER,
            timeout => timeout.saturating_sub(self.elapsed()),
        };
        let is_behind = mode == Mode::Peek && !self.has_peeked;
        if wait == NEVER || wait > left || (is_behind && left == 0) || decision.is_unavailable() {
            let denial = as_denial(decision.clone(), wait);
            self.take_back(decision);
            return AcquireStep::Done(denial);
        }
        if mode == Mode::Peek {
            return AcquireStep::Queue((left != NEVER).then(|| duration(left)));
        }
        if wait == 0 {
            return AcquireStep::Done(decision);
        }
        self.join();
        let sleep = if decision.is_allowed() {
            wait
        } else {
            wait.min(MAX_SLEEP)
        };
        self.slept += sleep;
        self.take_back(decision);
        AcquireStep::Sleep(duration(sleep))
    }

    fn elapsed(&self) -> Micros {
        let now_override = self
            .override_times
            .map_or(0, |(first, latest)| latest.saturating_sub(first));
        micros(self.started.elapsed())
            .max(self.slept)
            .max(now_override)
    }

    fn join(&mut self) {
        self.waiter_id
            .get_or_insert_with(|| self.limiter.0.wait_queues.join(&self.queue));
    }

    fn leave(&mut self) {
        if let Some(waiter_id) = self.waiter_id.take() {
            self.limiter.0.wait_queues.leave(&self.queue, waiter_id);
        }
    }
}

/// A call that fits, but not in time or not in its turn, is denied for the wait that it faces.
fn as_denial(mut decision: Decision, wait: Micros) -> Decision {
    if decision.is_allowed() {
        decision.adjust(|rule| (rule.retry_after, rule.delay) = (wait.max(1), 0));
    }
    decision
}

impl Drop for Acquisition {
    fn drop(&mut self) {
        if !self.limiter.is_remote() {
            // Nobody is left to hear of a failure, and the store has counted and logged it.
            let _ = self.abandon();
        }
        self.leave();
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl SharedLimiter {
    /// Starts a wait for `key` with the cost and rule of `call`, to be driven by the caller.
    pub fn acquisition(
        &self,
        key: impl AsRef<[u8]>,
        call: Call,
        timeout: Option<Duration>,
    ) -> Acquisition {
        Acquisition {
            limiter: self.clone(),
            queue: get_queue_name(key.as_ref()),
            waiter_id: None,
            cost: call.cost,
            rule: call.rule.cloned(),
            timeout: timeout.map_or(NEVER, micros),
            started: Instant::now(),
            slept: 0,
            override_times: None,
            last_now: None,
            has_peeked: false,
            reserved: None,
        }
    }

    /// Blocks until `key` is admitted, first come first served within this process. It returns a
    /// denial, and spends nothing, if that would take longer than `timeout`.
    pub fn acquire(&self, key: impl AsRef<[u8]>, timeout: Option<Duration>) -> Result<Decision> {
        self.acquire_with(key, Call::new(), timeout)
    }

    /// [`acquire`](Self::acquire) with a cost or rule.
    pub fn acquire_with(
        &self,
        key: impl AsRef<[u8]>,
        call: Call,
        timeout: Option<Duration>,
    ) -> Result<Decision> {
        let mut acquisition = self.acquisition(key, call, timeout);
        loop {
            match acquisition.step(None)? {
                AcquireStep::Done(decision) => return Ok(decision),
                AcquireStep::Sleep(duration) => thread::sleep(duration),
                AcquireStep::Queue(timeout) => {
                    if acquisition
                        .poll_turn(&Arc::new(Unpark(thread::current())).into())
                        .is_pending()
                    {
                        timeout.map_or_else(thread::park, thread::park_timeout);
                    }
                }
            }
        }
    }
}
