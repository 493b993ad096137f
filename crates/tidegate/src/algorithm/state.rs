//! The state of any algorithm, and the steps of a quota on it.

use std::collections::VecDeque;

use super::{
    Algorithm, Bucket, ChargePosition, Count, Counts, Entries, Entry, FixedWindow, Level, Log,
    RuleStatus, SlidingCounter, SlidingLog,
};
use crate::rule::{AlgorithmSpec, Quota};
use crate::time::{Micros, Now};

/// One key's state under one algorithm. A log keeps its entries in `E`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum State<E = VecDeque<Entry>> {
    Count(Count),
    Counts(Counts),
    Level(Level),
    Log(Log<E>),
}

/// Runs `$body` with the algorithm of `$quota`, the inner `$state`, and `$now` on its clock.
macro_rules! with_state {
    ($quota:expr, $whole:expr, $moment:expr, |$algorithm:ident, $state:ident, $now:ident| $body:expr) => {
        match (&$quota.spec, $whole) {
            (&AlgorithmSpec::Fixed(window), State::Count($state)) => {
                let ($algorithm, $now) = (FixedWindow::Aligned(window), $moment.monotonic);
                $body
            }
            (AlgorithmSpec::Calendar(calendar), State::Count($state)) => {
                let ($algorithm, $now) = (FixedWindow::Calendar(calendar), $moment.wall);
                $body
            }
            (&AlgorithmSpec::Counter(window), State::Counts($state)) => {
                let ($algorithm, $now) = (SlidingCounter { window }, $moment.monotonic);
                $body
            }
            (&(AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate)), State::Level($state)) => {
                let ($algorithm, $now) = (
                    Bucket {
                        rate,
                        queues: $quota.is_queue(),
                    },
                    $moment.monotonic,
                );
                $body
            }
            (&AlgorithmSpec::Log(window), State::Log($state)) => {
                let ($algorithm, $now) = (
                    SlidingLog {
                        window,
                        slice: $quota.slice,
                    },
                    $moment.monotonic,
                );
                $body
            }
            _ => unreachable!("a state is only ever found by its own algorithm"),
        }
    };
}

impl<E: Default> State<E> {
    /// A new key's state.
    #[inline]
    pub fn new(spec: &AlgorithmSpec) -> Self {
        match spec {
            AlgorithmSpec::Fixed(_) | AlgorithmSpec::Calendar(_) => Self::Count(Count::default()),
            AlgorithmSpec::Counter(_) => Self::Counts(Counts::default()),
            AlgorithmSpec::Tokens(_) | AlgorithmSpec::Queue(_) => Self::Level(Level::default()),
            AlgorithmSpec::Log(_) => Self::Log(Log::default()),
        }
    }
}

impl<E: Entries> State<E> {
    /// The least time after which `cost` fits: 0 if it does now.
    #[inline]
    pub fn retry_after(&self, quota: &Quota, now: Now, cost: u64) -> Micros {
        with_state!(quota, self, now, |algorithm, state, now| algorithm
            .retry_after(state, now, quota.limit, cost))
    }

    /// What a call of `cost` would be told, with nothing charged.
    #[inline]
    pub fn peek(&self, quota: &Quota, now: Now, cost: u64) -> RuleStatus {
        with_state!(quota, self, now, |algorithm, state, now| algorithm.peek(
            state,
            now,
            quota.limit,
            cost
        ))
    }

    /// Takes `cost`, which is above 0, whether or not it fits.
    #[inline]
    pub fn charge(&mut self, quota: &Quota, now: Now, cost: u64) -> (RuleStatus, ChargePosition) {
        with_state!(quota, self, now, |algorithm, state, now| algorithm.admit(
            state,
            now,
            quota.limit,
            cost
        ))
    }

    #[cfg(feature = "redis")]
    pub fn refund(&mut self, quota: &Quota, now: Now, refund: &super::Refund) {
        with_state!(quota, self, now, |algorithm, state, now| algorithm
            .refund(state, now, refund));
    }
}

impl State {
    /// Converts its times to a clock that is `skew` ahead. A time of 0 means "never", and stays.
    pub fn shift_times(&mut self, quota: &Quota, skew: i64) {
        let shift = |time: &mut Micros| {
            if *time > 0 {
                *time = quota.shift_time(*time, skew);
            }
        };
        match self {
            Self::Count(count) => shift(&mut count.ends),
            Self::Counts(counts) => shift(&mut counts.start),
            Self::Level(level) => {
                shift(&mut level.at);
                shift(&mut level.refunds_matter_until);
            }
            Self::Log(log) => (log.entries.iter_mut()).for_each(|entry| shift(&mut entry.at)),
        }
    }
}

impl From<&Count> for State {
    fn from(count: &Count) -> Self {
        Self::Count(*count)
    }
}

impl From<&Counts> for State {
    fn from(counts: &Counts) -> Self {
        Self::Counts(*counts)
    }
}

impl From<&Level> for State {
    fn from(level: &Level) -> Self {
        Self::Level(*level)
    }
}

impl<E: Entries> From<&Log<E>> for State {
    fn from(log: &Log<E>) -> Self {
        let mut entries = VecDeque::with_capacity(log.entries.count() + 1);
        entries.extend(log.entries.iter());
        Self::Log(Log {
            dropped: log.dropped,
            entries,
        })
    }
}
