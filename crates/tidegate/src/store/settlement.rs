//! [`Store::settle`]: once it is called, a settlement completes even if its future is dropped.

use super::backend::run_blocking;
use super::background::Uncancellable;
use super::dispatch::{IoMode, Store};
use super::operation::{Action, Failure, LimitCheck, Operation};
use crate::decision::{Decision, Delivery, Reservation};
use crate::error::{Error, ErrorCode, Result};
use crate::time::Micros;
use crate::validate;

/// The result of a settlement, and whether the store certainly did not execute it.
type Outcome = (Result<()>, bool);

impl Store {
    /// Settles `decision` at `check.cost`: less than was charged refunds, and more becomes debt.
    ///
    /// `check` must have the handle, rule and key that the decision was made for. After an error,
    /// `decision` can be settled again if the store certainly did not execute the settlement.
    pub fn settle(
        &self,
        check: LimitCheck,
        decision: &mut Decision,
        now: Option<Micros>,
    ) -> Result<()> {
        run_blocking(self.settle_with(IoMode::Blocking, check, decision, now))
    }

    /// [`settle`](Self::settle) without blocking. It starts at once, and cannot be cancelled.
    pub fn settle_async<'a>(
        &self,
        check: LimitCheck,
        decision: &'a mut Decision,
        now: Option<Micros>,
    ) -> impl Future<Output = Result<()>> + Send + use<'a> {
        self.settle_with(IoMode::Async, check, decision, now)
    }

    pub(crate) fn settle_with<'a>(
        &self,
        io_mode: IoMode,
        check: LimitCheck,
        decision: &'a mut Decision,
        now: Option<Micros>,
    ) -> impl Future<Output = Result<()>> + Send + use<'a> {
        let charge = decision.charge;
        let get_reservation = || take_reservation(&check, decision);
        let settlement = self.start_settlement(io_mode, check, get_reservation, now);
        async move {
            let (result, is_unexecuted) = settlement?.await;
            if is_unexecuted && result.is_err() {
                decision.charge = charge;
            }
            result
        }
    }

    /// Charges `check` whether or not it fits, and changes no counter.
    pub(crate) async fn force_charge(
        &self,
        io_mode: IoMode,
        check: LimitCheck<'_>,
        now: Option<Micros>,
    ) -> Result<()> {
        let reservation = || Ok(Reservation::default());
        self.start_settlement(io_mode, check, reservation, now)?
            .await
            .0
    }

    /// Calls `get_reservation` only if the other arguments are valid.
    fn start_settlement(
        &self,
        io_mode: IoMode,
        check: LimitCheck,
        get_reservation: impl FnOnce() -> Result<Reservation>,
        now: Option<Micros>,
    ) -> Result<Uncancellable<Outcome>> {
        validate::whole_count("cost", check.cost)?;
        let now = self.time(now)?;
        let reservation = get_reservation()?;
        if io_mode == IoMode::Blocking || !self.is_remote() {
            let settlement = self.run_settlement(io_mode, check, &reservation, now);
            return Ok(Uncancellable::from_output(run_blocking(settlement)));
        }
        let (store, handle, rule) = (self.clone(), check.handle.clone(), check.rule.clone());
        let (key, cost) = (check.key.to_vec(), check.cost);
        Ok(Uncancellable::start(async move {
            let check = LimitCheck {
                handle: &handle,
                rule: &rule,
                key: &key,
                cost,
            };
            (store.run_settlement(io_mode, check, &reservation, now)).await
        }))
    }

    async fn run_settlement(
        &self,
        io_mode: IoMode,
        check: LimitCheck<'_>,
        reservation: &Reservation,
        now: Option<Micros>,
    ) -> Outcome {
        let operation = Operation {
            action: Action::Settle(reservation),
            checks: &[check],
            now,
        };
        if reservation.delivery != Delivery::Stored {
            return (self.settle_degraded(&operation, reservation), false);
        }
        let reply = self.send(io_mode, &operation).await;
        let is_unexecuted = matches!(reply, Err(Failure::Unreached(_) | Failure::Full(_)));
        (self.finish(&operation, reply).map(drop), is_unexecuted)
    }
}

/// Takes the right to settle from `decision`.
fn take_reservation(check: &LimitCheck, decision: &mut Decision) -> Result<Reservation> {
    let owner = check.handle.namespace.hasher.hash(check.key).hash;
    if decision.rules().len() == check.rule.quotas().len()
        && let Some(reservation) = decision.take_reservation(owner)
    {
        return Ok(reservation);
    }
    let cause = match (decision.can_settle(), decision.is_allowed()) {
        (true, _) => "it was made by another limiter or for another key",
        (false, true) => "it is settled already, or charged nothing (as with peek)",
        (false, false) => "it was denied, so nothing was charged",
    };
    Err(Error::invalid(
        ErrorCode::InvalidSettlement,
        format!("this decision cannot be settled: {cause}"),
    ))
}
