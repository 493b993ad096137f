//! The store that each process has chosen, and when it repeats a provisional choice.
//!
//! A server may use a limiter before it listens, when it cannot be told from a script. Such a
//! choice is reconsidered after [`role::notify_role_change`], and by polling during the first calls.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::open::open_scope;
use super::role;
use super::scope::{Stage, select_scope};
use crate::clock;
use crate::fork::PerProcess;
use crate::store::memory::Memory;
use crate::store::options::StoreOptions;
use crate::store::shm::Shm;
use crate::time::{Micros, SECOND};

/// This many lookups repeat the detection unconditionally.
const EAGER_LOOKUP_COUNT: u64 = 16;
/// After this many lookups polling stops, so that a script's hot loop does not pay for it.
const POLLED_LOOKUP_COUNT: u64 = 100_000;
const MIN_POLL_INTERVAL: Micros = SECOND / 100;

pub(super) struct Choice {
    options: StoreOptions,
    fallback: Arc<Memory>,
    state: PerProcess<State>,
}

#[derive(Default)]
struct State {
    /// The choice holds up to this role epoch: 0 while polling, and `u64::MAX` once final.
    valid_epoch: AtomicU64,
    /// The index in `segments` of the current choice.
    stage_index: AtomicUsize,
    /// `None` for memory. An earlier stage's segment stays open, since a call may be using it.
    segments: [OnceLock<Option<Box<Shm>>>; Stage::COUNT],
    has_master: AtomicBool,
    lookup_count: AtomicU64,
    detected_epoch: AtomicU64,
    first_poll_at: OnceLock<Micros>,
    next_poll_at: AtomicU64,
}

impl Choice {
    pub fn new(options: &StoreOptions, fallback: Arc<Memory>) -> Self {
        Self {
            options: options.clone(),
            fallback,
            state: PerProcess::new(),
        }
    }

    /// The segment that was chosen; `None` for memory.
    #[inline]
    pub fn get_segment(&self) -> Option<&Shm> {
        let is_valid = |state: &&State| state.valid_epoch.load(Acquire) >= role::get_epoch();
        let state = self.state.get().filter(is_valid);
        state
            .unwrap_or_else(|| self.refresh())
            .get_choice()?
            .as_deref()
    }

    pub fn has_other_workers(&self) -> bool {
        self.get_segment().is_some() && self.state.get_or_default().has_master.load(Relaxed)
    }

    #[cold]
    fn refresh(&self) -> &State {
        let (state, epoch) = (self.state.get_or_default(), role::get_epoch());
        let lookup_count = state.lookup_count.fetch_add(1, Relaxed);
        let must_detect = lookup_count < EAGER_LOOKUP_COUNT
            || state.detected_epoch.load(Acquire) < epoch
            || state.claim_poll();
        if must_detect {
            let Some(role) = role::detect_role() else {
                return state;
            };
            let (scope, stage) = select_scope(&role, &self.options);
            let slot = &state.segments[stage as usize];
            // Opened outside the cell: a logger may run Python code, and so switch threads.
            if slot.get().is_none() {
                let segment = open_scope(&scope, &role, &self.options, &self.fallback);
                slot.get_or_init(|| segment.map(Box::new));
            }
            state.has_master.store(role.master.is_some(), Relaxed);
            state.stage_index.fetch_max(stage as usize, Release);
            state.detected_epoch.fetch_max(epoch, Release);
            if stage == Stage::Final {
                state.valid_epoch.store(u64::MAX, Release);
                // This process's other stores may still take it for a script.
                role::notify_role_change();
            }
        }
        if lookup_count >= POLLED_LOOKUP_COUNT {
            state.valid_epoch.fetch_max(epoch, Release);
        }
        state
    }
}

impl State {
    #[inline]
    fn get_choice(&self) -> Option<&Option<Box<Shm>>> {
        self.segments.get(self.stage_index.load(Acquire))?.get()
    }

    /// Whether a poll is due. The interval is an eighth of the time since the first poll.
    fn claim_poll(&self) -> bool {
        let now = clock::now().monotonic;
        let is_due = now >= self.next_poll_at.load(Relaxed);
        if is_due {
            let age = now.saturating_sub(*self.first_poll_at.get_or_init(|| now));
            let interval = MIN_POLL_INTERVAL.max(age / 8);
            self.next_poll_at.store(now + interval, Relaxed);
        }
        is_due
    }
}
