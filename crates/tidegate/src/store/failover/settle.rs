//! Settles a charge while its store is unavailable, or one that was made while it was.

use super::Failover;
use super::record::{Recorder, get_skew, read_time};
use crate::decision::{Delivery, Reservation};
use crate::error::{Error, Result};
use crate::store::background;
use crate::store::operation::{Action, Mode, Operation};
use crate::store::options::OnStoreError;

impl<'a> Failover<'a> {
    /// Settles a `reservation` that the primary did not make, on the fallback that did, if any, and
    /// in the backlog.
    pub fn settle_degraded(self, operation: &Operation, reservation: &Reservation) -> Result<()> {
        if reservation.fallbacks > 0 {
            self.execute(self.get_backend_for(operation.action), operation)?;
        }
        let recorder = self.build_recorder(operation, None);
        if recorder.check.cost > reservation.cost {
            self.record_debt(recorder, operation, reservation);
        } else if recorder.check.cost < reservation.cost
            && reservation.delivery == Delivery::Deferred
        {
            recorder.record_deferred_refund(reservation);
        }
        Ok(())
    }

    /// Handles the `error` of the primary for the settlement of its own `reservation`.
    pub(super) fn defer_settlement(
        self,
        operation: &Operation,
        reservation: &Reservation,
        error: Error,
        is_unreached: bool,
    ) -> Result<()> {
        let check = &operation.checks[0];
        match self.report(check.handle, check.key, &error) {
            // A cancelled settlement has no caller to receive the error and try again.
            OnStoreError::Raise if !background::is_current_thread() => return Err(error),
            OnStoreError::Local => {
                let skew = get_skew(self.primary, operation.now);
                let mut copy = reservation.clone();
                for (quota, position) in check.rule.quotas().iter().zip(&mut copy.positions) {
                    position.at = quota.shift_time(position.at, -skew);
                }
                let action = Action::Settle(&copy);
                self.seed_fallback(self.primary, check, operation.now);
                self.execute_on_fallback(
                    self.primary,
                    &Operation {
                        action,
                        ..*operation
                    },
                )?;
            }
            _ => {}
        }
        let recorder = self.build_recorder(operation, Some(&error));
        if is_unreached && check.cost > reservation.cost {
            self.record_debt(recorder, operation, reservation);
        } else if is_unreached && check.cost < reservation.cost {
            recorder.record_refund(reservation);
        }
        Ok(())
    }

    fn record_debt(self, recorder: Recorder, operation: &Operation, reservation: &Reservation) {
        let peek = Operation {
            action: Action::Decide(Mode::Peek),
            ..*operation
        };
        let decisions = (self.primary.get_fallback()).and_then(|it| it.execute(&peek).ok());
        let statuses = decisions.as_ref().map_or(&[][..], |it| it[0].rules());
        recorder.record_debt(recorder.check.cost - reservation.cost, statuses);
    }

    fn build_recorder(self, operation: &Operation<'a>, outage: Option<&'a Error>) -> Recorder<'a> {
        Recorder {
            store: self.primary,
            check: &operation.checks[0],
            time: read_time(self.primary, operation.now),
            outage,
        }
    }
}
