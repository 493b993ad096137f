//! What a failed operation turns into, by each check's `on_store_error`.

mod record;
mod replay;
mod settle;
#[cfg(feature = "redis")]
pub(super) mod workers;

use smallvec::SmallVec;

use self::record::simulate_charge;
pub(super) use self::record::{Recorder, get_skew, read_time};
pub(super) use self::replay::replay_locally;
use super::backend::Backend;
use super::handle::LimitHandle;
use super::operation::{
    Action, Decisions, Failure, LimitCheck, Mode, Operation, Reply, is_admitted,
};
use super::options::OnStoreError;
use crate::algorithm::{ChargePosition, RuleStatus};
use crate::clock;
use crate::decision::{Decision, Degradation, Delivery, ReservationHeader};
use crate::error::{Error, ErrorCode, Result, quoted};
use crate::metrics::Event;
use crate::time::{MINUTE, Micros, Now, SECOND};

/// What happens to one check of a failed decision.
#[derive(Clone, PartialEq)]
enum FailureAction {
    /// It is decided again, on a store that may be able to.
    Retry,
    Allow,
    Deny(Degradation),
}

/// Why a decision failed.
pub(super) struct Cause<'a> {
    pub error: Error,
    /// The check whose limit has no capacity; `None` if the store is unavailable.
    pub full_index: Option<usize>,
    /// Whether the store certainly did not execute the check at an index.
    pub is_unreached: &'a dyn Fn(usize) -> bool,
}

/// Applies `on_store_error` to the operations of one store.
#[derive(Clone, Copy)]
pub(super) struct Failover<'a> {
    /// The configured store, whose counters include the failures of its fallbacks.
    pub primary: &'a dyn Backend,
}

impl<'a> Failover<'a> {
    /// A charge is settled on the backend that made it.
    pub fn get_backend_for(self, action: Action) -> &'a dyn Backend {
        let fallback_count = match action {
            Action::Settle(reservation) => reservation.fallbacks,
            _ => 0,
        };
        (0..fallback_count).fold(self.primary, |backend, _| {
            backend.get_fallback().unwrap_or(backend)
        })
    }

    /// The result of `operation`, given the `reply` of `backend`.
    #[inline]
    pub fn resolve(
        self,
        backend: &dyn Backend,
        operation: &Operation,
        reply: Reply,
    ) -> Result<Decisions> {
        match (reply, operation.action) {
            // Deleted state must not survive in the backlog or the fallback, and return later.
            (Ok(_), Action::Reset { handle, key, rule }) => {
                handle.namespace.backlog.discard(key, rule);
                self.execute_on_fallback(backend, operation)
            }
            (Ok(_), Action::Clear(handle)) => {
                handle.namespace.backlog.discard_all();
                self.execute_on_fallback(backend, operation)
            }
            (Ok(decisions), _) => Ok(decisions),
            (Err(failure), _) => self.handle_failure(backend, operation, failure),
        }
    }

    /// Decides the `part` of a call whose nodes are unavailable, after other nodes have replied for
    /// the rest. Under `is_vetoed` one of those denied the call, which stands under every policy.
    #[cfg(feature = "redis")]
    pub fn decide_unavailable_part(
        self,
        part: &Operation,
        mode: Mode,
        cause: Cause,
        is_vetoed: bool,
    ) -> Result<Decisions> {
        if !is_vetoed {
            return self.decide_degraded(self.primary, part, mode, cause);
        }
        let allow = |check: &LimitCheck| {
            self.report(check.handle, check.key, &cause.error);
            build_uncounted_decision(check, None, None)
        };
        Ok(part.checks.iter().map(allow).collect())
    }

    fn execute(self, backend: &dyn Backend, operation: &Operation) -> Result<Decisions> {
        self.resolve(backend, operation, backend.execute(operation))
    }

    fn execute_on_fallback(
        self,
        backend: &dyn Backend,
        operation: &Operation,
    ) -> Result<Decisions> {
        match backend.get_fallback() {
            Some(fallback) => self.execute(fallback, operation),
            None => Ok(Decisions::new()),
        }
    }

    #[cold]
    fn handle_failure(
        self,
        backend: &dyn Backend,
        operation: &Operation,
        failure: Failure,
    ) -> Result<Decisions> {
        let is_unreached = matches!(failure, Failure::Unreached(_));
        let (error, full_index) = match failure {
            Failure::Fatal(error) => return Err(error),
            Failure::Outage(error) | Failure::Unreached(error) => (error, None),
            Failure::Full(index) => (build_full_error(operation, index), Some(index)),
        };
        match operation.action {
            Action::Decide(mode) => {
                let cause = Cause {
                    error,
                    full_index,
                    is_unreached: &|_| is_unreached,
                };
                self.decide_degraded(backend, operation, mode, cause)
            }
            Action::Settle(reservation) if self.is_primary(backend) && full_index.is_none() => {
                self.defer_settlement(operation, reservation, error, is_unreached)?;
                Ok(Decisions::new())
            }
            Action::Settle(reservation) => {
                let check = &operation.checks[0];
                // The next fallback never saw the charge, so it takes a debt but gives no refund.
                match self.report(check.handle, check.key, &error) {
                    OnStoreError::Raise => Err(error),
                    OnStoreError::Local
                        if check.cost > reservation.cost && full_index.is_none() =>
                    {
                        self.execute_on_fallback(backend, operation)
                    }
                    _ => Ok(Decisions::new()),
                }
            }
            Action::Reset { handle, key, .. } => {
                self.report(handle, key, &error);
                // A fallback that misses the primary's reset can only deny early.
                match self.is_primary(backend) {
                    true => Err(error),
                    false => self.execute_on_fallback(backend, operation),
                }
            }
            Action::Clear(_) | Action::Replay => Err(error),
        }
    }

    /// A store and its fallbacks are all of different kinds.
    fn is_primary(self, backend: &dyn Backend) -> bool {
        backend.kind() == self.primary.kind()
    }

    /// Decides after `backend` has failed, and records for the primary what it did not receive.
    fn decide_degraded(
        self,
        backend: &dyn Backend,
        operation: &Operation,
        mode: Mode,
        cause: Cause,
    ) -> Result<Decisions> {
        if cause.full_index.is_some() || !self.is_primary(backend) || mode == Mode::Peek {
            return self.apply_policies(backend, operation, mode, &cause);
        }
        let started_at = read_time(backend, operation.now).now;
        let mut decisions = self.apply_policies(backend, operation, mode, &cause)?;
        let time = read_time(backend, operation.now);
        for (index, (check, decision)) in operation.checks.iter().zip(&mut decisions).enumerate() {
            let recorder = Recorder {
                store: backend,
                check,
                time,
                outage: Some(&cause.error),
            };
            if let Some(charge) = &mut decision.charge {
                let is_deferred = (cause.is_unreached)(index) || check.cost == 0;
                charge.delivery = match is_deferred {
                    true => Delivery::Deferred,
                    false => Delivery::Unknown,
                };
                if is_deferred && check.cost > 0 {
                    recorder.record_charge(decision);
                }
            } else if mode == Mode::Hit && check.handle.ban > 0 && !decision.is_allowed() {
                // A ban is recorded even if the call may have been executed, since the later of two
                // bans is one ban. One that ends earlier was not started by this call.
                let ban_end = read_fallback_ban_end(backend, check);
                if ban_end >= started_at.monotonic + check.handle.ban {
                    recorder.record_ban(ban_end);
                }
            }
        }
        Ok(decisions)
    }

    fn apply_policies(
        self,
        backend: &dyn Backend,
        operation: &Operation,
        mode: Mode,
        cause: &Cause,
    ) -> Result<Decisions> {
        let (error, full_index) = (&cause.error, cause.full_index);
        let next = full_index.map(|_| backend).or(backend.get_fallback());
        let mut actions = SmallVec::<[FailureAction; 4]>::new();
        for (index, check) in operation.checks.iter().enumerate() {
            if full_index.is_some_and(|full_index| full_index != index) {
                actions.push(FailureAction::Retry);
                continue;
            }
            actions.push(match self.report(check.handle, check.key, error) {
                OnStoreError::Local if is_overloaded(backend, error) && !check.handle.shadow => {
                    FailureAction::Deny(Degradation::Degraded)
                }
                OnStoreError::Local if full_index.is_none() && next.is_some() => {
                    FailureAction::Retry
                }
                _ if check.handle.shadow => FailureAction::Allow,
                OnStoreError::Allow => FailureAction::Allow,
                OnStoreError::Local => FailureAction::Deny(Degradation::Degraded),
                OnStoreError::Deny => FailureAction::Deny(Degradation::Unavailable),
                OnStoreError::Raise => return Err(error.clone()),
            });
        }
        let checks_and_actions = || operation.checks.iter().zip(&actions);
        let retried: Vec<LimitCheck> = checks_and_actions()
            .filter(|(_, action)| **action == FailureAction::Retry)
            .map(|(check, _)| *check)
            .collect();
        let mut admits = !actions
            .iter()
            .any(|it| matches!(it, FailureAction::Deny(_)));
        let mut decided = Decisions::new();
        if let Some(next) = next.filter(|_| admits && !retried.is_empty()) {
            for check in retried.iter().filter(|_| full_index.is_none()) {
                self.seed_fallback(backend, check, operation.now);
            }
            let retry = Operation {
                checks: &retried,
                ..*operation
            };
            decided = self.execute(next, &retry)?;
            admits = is_admitted(&retried, |index| decided[index].is_allowed());
        }
        if full_index.is_none() {
            decided.iter_mut().for_each(mark_as_fallback);
        }
        let mut decided = decided.into_iter();
        let get_decision = |(check, action): (&LimitCheck, &FailureAction)| match action {
            FailureAction::Retry => decided
                .next()
                .unwrap_or_else(|| build_uncounted_decision(check, None, None)),
            FailureAction::Allow => {
                let is_charged = admits && mode != Mode::Peek;
                let charged_at = is_charged.then(|| read_time(backend, operation.now).now);
                build_uncounted_decision(check, None, charged_at)
            }
            FailureAction::Deny(cause) => build_uncounted_decision(check, Some(*cause), None),
        };
        Ok(checks_and_actions().map(get_decision).collect())
    }

    /// Copies to the fallback what can still be read of the unavailable `backend`.
    fn seed_fallback(self, backend: &dyn Backend, check: &LimitCheck, now: Option<Micros>) {
        if let Some(fallback) = backend.get_fallback()
            && let Some(mut snapshot) = backend.read_last_state(check)
        {
            snapshot.shift_times(check.rule, -get_skew(backend, now));
            // If this fails, so does the operation on `fallback`.
            let _ = fallback.seed(check, &snapshot, None, now);
        }
    }

    /// Counts and logs `error`, and returns the policy of `handle`.
    fn report(self, handle: &LimitHandle, key: &[u8], error: &Error) -> OnStoreError {
        let namespace = &handle.namespace;
        self.primary.count(namespace, key, Event::StoreError);
        if namespace.failure_log.admits(clock::now().monotonic, MINUTE) {
            let policy = format!("{:?}", handle.on_store_error).to_lowercase();
            log::warn!(target: "tidegate", "limit {:?} follows on_store_error={policy}: {error}", handle.name());
        }
        handle.on_store_error
    }
}

fn read_fallback_ban_end(backend: &dyn Backend, check: &LimitCheck) -> Micros {
    let mut fallbacks = std::iter::successors(backend.get_fallback(), |it| it.get_fallback());
    let snapshot = fallbacks.find_map(|fallback| fallback.read_state(check));
    snapshot.map_or(0, |snapshot| snapshot.ban_end)
}

fn mark_as_fallback(decision: &mut Decision) {
    decision.degradation.get_or_insert(Degradation::Degraded);
    if let Some(charge) = &mut decision.charge {
        charge.fallbacks += 1;
    }
}

/// The decision for a check that no store has seen. With `charged_at` it can be settled.
fn build_uncounted_decision(
    check: &LimitCheck,
    denial: Option<Degradation>,
    charged_at: Option<Now>,
) -> Decision {
    let wait = if denial.is_some() { SECOND } else { 0 };
    let build_status = |limit| RuleStatus {
        limit,
        remaining: if denial.is_some() { 0 } else { limit },
        retry_after: wait,
        reset_after: wait,
        next_after: wait,
        delay: 0,
    };
    let (quotas, charge) = (
        check.rule.quotas(),
        charged_at.map(|_| ReservationHeader::new(0, check.cost)),
    );
    let mut decision = Decision::of(quotas.len(), charge, |index| {
        let get_position = |now| simulate_charge(&quotas[index], now, check.cost.max(1)).1;
        let position = charged_at.map_or_else(ChargePosition::default, get_position);
        (build_status(quotas[index].limit), position)
    });
    decision.degradation = denial.or(Some(Degradation::Degraded));
    decision
}

/// An overloaded Redis is still admitting this host's other calls, which a fallback cannot see.
fn is_overloaded(backend: &dyn Backend, error: &Error) -> bool {
    backend.kind() == crate::store_kind::StoreKind::Redis && error.code() == ErrorCode::StoreFull
}

fn build_full_error(operation: &Operation, index: usize) -> Error {
    let handle = match operation.action {
        Action::Reset { handle, .. } => handle,
        _ => operation.checks[index].handle,
    };
    let name = quoted(handle.name());
    let message =
        format!("limit {name} has no space for an entry of this key; raise max_keys or max_memory");
    Error::store(ErrorCode::StoreFull, message)
}
