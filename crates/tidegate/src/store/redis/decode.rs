//! Decodes the script's reply: the states before the step, from which the decision is computed.
//!
//! Every number is range-checked, so that no reply can overflow an algorithm.

use smallvec::SmallVec;

use super::client::RedisError;
use crate::algorithm::RuleStatus;
use crate::algorithm::{
    ChargePosition, Count, Counts, Entry, Level, Log, MAX_DRAIN, MAX_USED, Refund, State,
};
use crate::rule::{AlgorithmSpec, Quota, Rule};
use crate::store::arity::Many;
use crate::store::evaluate::{self, KeyState};
use crate::store::operation::{Decisions, KeySnapshot, LimitCheck, Mode, is_admitted};
use crate::time::{Micros, NEVER, Now};

/// The largest whole number that a double holds exactly.
const MAX_EXACT: u64 = 1 << 53;
/// The most entries of one log that the script sends.
const MAX_LOG_ENTRIES: u64 = 128;

pub(super) enum ScriptReply<'a> {
    /// Nothing was written: a key would exceed [`MAX_WINDOWS`](crate::validate::MAX_WINDOWS).
    TooManyWindows,
    /// The step was executed. For a decision, the payload is a [`StepReply`].
    Executed(&'a [u8]),
    /// Nothing was written: the calendar periods sent do not contain this server time.
    ClockMismatch(Micros),
    /// Nothing was written: the step needs the server's time, and the server rejects `TIME`.
    TimeRefused,
}

pub(super) fn parse_reply(bytes: &[u8]) -> Result<ScriptReply<'_>, RedisError> {
    let failure = match bytes.split_first() {
        Some((b'+', payload)) => return Ok(ScriptReply::Executed(payload)),
        Some((b'-', failure)) => String::from_utf8_lossy(failure),
        _ => return Err(RedisError::unexpected_reply()),
    };
    let (key, reply) = failure
        .split_once('\n')
        .ok_or_else(RedisError::unexpected_reply)?;
    Err(match reply.split_once(' ').unwrap_or((reply, "")) {
        ("CLOCK", time) => match time.parse() {
            Ok(time @ ..MAX_EXACT) => return Ok(ScriptReply::ClockMismatch(time)),
            _ => RedisError::unexpected_reply(),
        },
        ("NOTIME", _) => return Ok(ScriptReply::TimeRefused),
        ("WINDOWS", _) => return Ok(ScriptReply::TooManyWindows),
        ("WRONGTYPE", _) => invalid_value_error(key, "a value of the wrong type"),
        ("VERSION", _) => {
            invalid_value_error(key, "a format that this version of tidegate cannot read")
        }
        ("DAMAGED", _) => invalid_value_error(key, "a damaged value"),
        _ => RedisError::from_reply(reply),
    })
}

pub(super) fn invalid_value_error(redis_key: &str, description: &str) -> RedisError {
    RedisError::InvalidValue(format!(
        "key {redis_key:?} holds {description}; reset or delete that key, or choose another ?prefix="
    ))
}

/// One key's ban and its states under one rule. A log may have only the entries that decide the call.
#[derive(Clone)]
pub(super) struct Snapshot {
    banned_until: Micros,
    pub rule: Rule,
    states: SmallVec<[State; 1]>,
    /// One bit for each state that is a log with omitted entries.
    partial_logs: u32,
    /// 0 unless the key has been reset.
    generation: u32,
}

/// The time and the states that a step read, before it wrote anything.
#[derive(Clone)]
pub(super) struct StepReply {
    pub now: Micros,
    pub snapshots: SmallVec<[Snapshot; 2]>,
    pub is_admitted: bool,
}

impl StepReply {
    /// Returns `None` if `payload` is malformed or inconsistent with `checks`.
    pub fn decode(payload: &[u8], checks: &[LimitCheck]) -> Option<Self> {
        let mut payload = NumberReader(payload);
        let now = payload.read_integer(MAX_EXACT)?;
        let snapshots = checks.iter().map(|check| payload.read_snapshot(check.rule));
        let reply = Self {
            now,
            snapshots: snapshots.collect::<Option<_>>()?,
            is_admitted: payload.read_integer(1)? == 1,
        };
        let now = Now::fixed(now);
        let allows =
            |index: usize| reply.snapshots[index].compute_wait(now, checks[index].cost) == 0;
        (payload.0.is_empty() && is_admitted(checks, allows) == reply.is_admitted).then_some(reply)
    }

    /// Repeats the script's step on the snapshots. `is_vetoed` is the value given to
    /// `encode_decide`.
    pub fn replay(&mut self, mode: Mode, checks: &[LimitCheck], is_vetoed: bool) -> Decisions {
        let now = Now::fixed(self.now);
        let effects = evaluate::plan::<Many>(mode, checks, &self.snapshots, now, is_vetoed);
        evaluate::apply::<Many>(checks, &mut self.snapshots, now, &effects, is_vetoed)
    }
}

struct NumberReader<'a>(&'a [u8]);

impl NumberReader<'_> {
    fn read_integer(&mut self, max: u64) -> Option<u64> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        let number = f64::from_le_bytes(*bytes);
        let integer = number as u64;
        (integer <= max && integer as f64 == number).then_some(integer)
    }

    fn read_snapshot(&mut self, rule: &Rule) -> Option<Snapshot> {
        let banned_until = self.read_integer(MAX_EXACT)?;
        let mut snapshot = Snapshot {
            banned_until,
            rule: rule.clone(),
            states: SmallVec::new(),
            partial_logs: 0,
            generation: 0,
        };
        for (index, quota) in rule.quotas().iter().enumerate() {
            if matches!(quota.spec, AlgorithmSpec::Log(_)) && self.read_integer(1)? == 0 {
                snapshot.partial_logs |= 1 << index;
            }
            snapshot.states.push(self.read_state(&quota.spec)?);
        }
        snapshot.generation = self.read_integer(u32::MAX.into())? as u32;
        Some(snapshot)
    }

    fn read_state(&mut self, spec: &AlgorithmSpec) -> Option<State> {
        Some(match spec {
            AlgorithmSpec::Fixed(_) | AlgorithmSpec::Calendar(_) => State::Count(Count {
                ends: self.read_integer(MAX_EXACT)?,
                used: self.read_integer(MAX_USED)?,
            }),
            AlgorithmSpec::Counter(_) => State::Counts(Counts {
                start: self.read_integer(MAX_EXACT)?,
                previous: self.read_integer(MAX_USED)?,
                current: self.read_integer(MAX_USED)?,
            }),
            AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate) => State::Level(Level {
                at: self.read_integer(MAX_EXACT)?,
                level: rate.drained_in(self.read_integer(MAX_DRAIN)?)
                    + u128::from(self.read_integer(rate.count - 1)?),
                refunded: self.read_integer(MAX_EXACT)?,
                refunds_matter_until: self.read_integer(MAX_EXACT)?,
            }),
            AlgorithmSpec::Log(_) => {
                let mut entries = Vec::with_capacity(4);
                for _ in 0..self.read_integer(MAX_LOG_ENTRIES)? {
                    let (at, total) = (self.read_integer(MAX_EXACT)?, self.read_integer(MAX_USED)?);
                    entries.push(Entry { at, total });
                }
                entries.sort_unstable_by_key(|entry| entry.at);
                entries.dedup_by_key(|entry| entry.at);
                entries
                    .is_sorted_by_key(|entry| entry.total)
                    .then_some(())?;
                State::Log(Log {
                    dropped: 0,
                    entries: entries.into(),
                })
            }
        })
    }
}

impl Snapshot {
    /// The snapshot of a key with no stored state.
    pub fn empty(rule: &Rule) -> Self {
        let states = rule.quotas().iter().map(|quota| State::new(&quota.spec));
        Self {
            banned_until: 0,
            rule: rule.clone(),
            states: states.collect(),
            partial_logs: 0,
            generation: 0,
        }
    }

    /// Its ban and states on a clock that is `skew` ahead of the server's. A log's omitted entries
    /// count as long as the next one that was sent, and so never for less time than on the server.
    pub fn to_key_snapshot(&self, skew: i64) -> KeySnapshot {
        let mut snapshot = KeySnapshot {
            ban_end: self.banned_until,
            states: self.states.clone(),
        };
        snapshot.shift_times(&self.rule, skew);
        snapshot
    }

    /// The least time after which `cost` is admitted.
    pub fn compute_wait(&self, now: Now, cost: u64) -> Micros {
        let states = self.rule.quotas().iter().zip(&self.states);
        states
            .map(|(quota, state)| state.retry_after(quota, now, cost))
            .fold(self.banned_until.saturating_sub(now.monotonic), Micros::max)
    }

    /// Whether `compute_wait` is exact for `cost`, although the step was sent another cost.
    pub fn has_exact_wait(&self, now: Now, cost: u64) -> bool {
        let states = self.rule.quotas().iter().zip(&self.states);
        states.enumerate().all(|(index, (quota, state))| {
            self.partial_logs & (1 << index) == 0
                || matches!(state.retry_after(quota, now, cost), 0 | NEVER)
        })
    }

    fn find_index(&self, quota: &Quota) -> usize {
        let index = self
            .rule
            .quotas()
            .iter()
            .position(|candidate| candidate.spec == quota.spec);
        index.expect("quota belongs to the snapshot's rule")
    }
}

impl KeyState for Snapshot {
    fn get_ban_end(&self) -> Micros {
        self.banned_until
    }

    fn get_generation(&self) -> u32 {
        self.generation
    }

    fn set_ban_end(&mut self, until: Micros) {
        self.banned_until = until;
    }

    fn get_retry_after(&self, quota: &Quota, now: Now, cost: u64) -> Micros {
        self.states[self.find_index(quota)].retry_after(quota, now, cost)
    }

    fn peek(&self, quota: &Quota, now: Now, cost: u64) -> RuleStatus {
        self.states[self.find_index(quota)].peek(quota, now, cost)
    }

    fn charge(&mut self, quota: &Quota, now: Now, cost: u64) -> (RuleStatus, ChargePosition) {
        let index = self.find_index(quota);
        self.states[index].charge(quota, now, cost)
    }

    fn refund(&mut self, quota: &Quota, now: Now, refund: &Refund) {
        let index = self.find_index(quota);
        self.states[index].refund(quota, now, refund);
    }
}
