//! What a caller asks of a store, and how that can fail.

use smallvec::SmallVec;

use super::handle::LimitHandle;
use crate::algorithm::State;
use crate::decision::{Decision, Reservation};
use crate::error::Error;
use crate::metrics::Event;
use crate::rule::Rule;
use crate::time::Micros;

/// One decision for each check, in order.
///
/// Each gives its own check's verdict. The call is admitted, and its checks are charged, only if
/// every check that is not a shadow allows it.
pub type Decisions = SmallVec<[Decision; 2]>;

/// One limit's part in a call.
#[derive(Clone, Copy)]
pub struct LimitCheck<'a> {
    /// The limit whose counts are read and charged.
    pub handle: &'a LimitHandle,
    /// The rule that applies to `key`.
    pub rule: &'a Rule,
    /// Any bytes; distinct bytes are distinct keys.
    pub key: &'a [u8],
    /// The cost of the call; when settling, its true cost.
    pub cost: u64,
}

impl LimitCheck<'_> {
    /// Whether both have the same limit name and key.
    #[inline(always)]
    pub(super) fn has_same_key(&self, other: &LimitCheck) -> bool {
        self.key == other.key && self.handle.name() == other.handle.name()
    }
}

/// What a decision may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Charges if admitted. A denial is counted, and may start a ban.
    Hit,
    /// Charges if admitted. A denial changes nothing, as a caller that will retry needs.
    Attempt,
    /// Changes nothing.
    Peek,
}

/// Whether every enforced check `allows` the call.
#[inline(always)]
pub(super) fn is_admitted(checks: &[LimitCheck], allows: impl Fn(usize) -> bool) -> bool {
    // A loop, since `Iterator::all` is not always inlined, which forces `allows`' captures into memory.
    let mut is_admitted = true;
    for (index, check) in checks.iter().enumerate() {
        is_admitted &= allows(index) || check.handle.shadow;
    }
    is_admitted
}

impl Mode {
    /// The counter that a check increments, given its own verdict and that of the whole call.
    #[inline(always)]
    pub(super) fn get_event(
        self,
        handle: &LimitHandle,
        is_allowed: bool,
        is_admitted: bool,
    ) -> Option<Event> {
        match (self, is_allowed) {
            (Self::Hit | Self::Attempt, true) => is_admitted.then_some(Event::Allowed),
            (Self::Hit, false) if handle.shadow => Some(Event::WouldDeny),
            (Self::Hit, false) => Some(Event::Denied),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Action<'a> {
    /// Replies with a decision for each of the operation's checks.
    Decide(Mode),
    /// Settles the reservation at the cost of the operation's only check.
    Settle(&'a Reservation),
    /// Lifts the ban on `key` and deletes its states: those of `rule`, or else all.
    Reset {
        handle: &'a LimitHandle,
        key: &'a [u8],
        rule: Option<&'a Rule>,
    },
    /// Deletes all of a limit's keys and counters.
    Clear(&'a LimitHandle),
    /// Sends the backlog of the key of the operation's only check to a remote store.
    Replay,
}

/// One atomic operation, with validated arguments.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub action: Action<'a>,
    pub checks: &'a [LimitCheck<'a>],
    /// `None` stands for the clock that all users of the store share.
    pub now: Option<Micros>,
}

/// A copy of one key's state under one rule.
#[derive(Clone, PartialEq)]
pub(super) struct KeySnapshot {
    /// 0 if the key was never banned.
    pub ban_end: Micros,
    /// One for each quota of the rule.
    pub states: SmallVec<[State; 1]>,
}

impl KeySnapshot {
    /// That of a new key.
    pub fn empty(rule: &Rule) -> Self {
        let states = rule.quotas().iter().map(|quota| State::new(&quota.spec));
        Self {
            ban_end: 0,
            states: states.collect(),
        }
    }

    /// Converts its times to a clock that is `skew` ahead.
    pub fn shift_times(&mut self, rule: &Rule, skew: i64) {
        if self.ban_end > 0 {
            self.ban_end = self.ban_end.saturating_add_signed(skew);
        }
        for (quota, state) in rule.quotas().iter().zip(&mut self.states) {
            state.shift_times(quota, skew);
        }
    }
}

/// Why an operation was not executed.
#[derive(Debug, Clone)]
pub(super) enum Failure {
    /// The store is unavailable, and may have executed the operation: `on_store_error` decides.
    Outage(Error),
    /// The store is unavailable, and certainly did not execute the operation.
    Unreached(Error),
    /// The key at this index has neither an entry of its own nor a usable overflow slot.
    Full(usize),
    /// An error that retrying will not fix. It is raised under every policy.
    Fatal(Error),
}

pub(super) type Reply = Result<Decisions, Failure>;
