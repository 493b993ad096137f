//! Applies a key's backlog to a store on this host. Redis sends its own along with a call.

use super::record::read_time;
use crate::error::{Error, ErrorCode};
use crate::store::backend::Backend;
use crate::store::backlog::{Batch, Change, ReplayStep};
use crate::store::operation::{Action, Failure, KeySnapshot, LimitCheck, Mode, Operation};
use crate::time::Micros;

/// Applies the pending changes to the key of `check`, if it has any.
pub(in crate::store) fn replay_locally(
    store: &dyn Backend,
    check: &LimitCheck,
    now_override: Option<Micros>,
) -> Result<(), Failure> {
    let backlog = &check.handle.namespace.backlog;
    while backlog.check_key(check.key) != Ok(false) {
        // The open batch keeps merging changes for as long as this probe fails.
        store.execute(&Operation {
            action: Action::Decide(Mode::Peek),
            checks: &[*check],
            now: now_override,
        })?;
        let batches = backlog.seal(
            check.key,
            read_time(store, None).now,
            store.get_clock_skew(),
        );
        for batch in &batches {
            apply_batch(store, check, batch)?;
        }
        backlog.acknowledge(check.key, &batches);
    }
    Ok(())
}

fn apply_batch(store: &dyn Backend, check: &LimitCheck, batch: &Batch) -> Result<(), Failure> {
    // Waiting for the lock could deadlock: its holder may be waiting for an interpreter's lock.
    let Ok(mut applied_count) = batch.applied_count.try_lock() else {
        let message = "the store has recovered, and another thread is replaying this key's backlog";
        let error = Error::store(ErrorCode::StoreUnavailable, message);
        return Err(Failure::Unreached(error));
    };
    for step in &batch.steps[*applied_count..] {
        // A step that may have been executed is not repeated.
        if let Err(failure @ Failure::Unreached(_)) = apply_step(store, check, step) {
            return Err(failure);
        }
        *applied_count += 1;
    }
    Ok(())
}

fn apply_step(store: &dyn Backend, check: &LimitCheck, step: &ReplayStep) -> Result<(), Failure> {
    match &step.change {
        Change::Settle {
            rule,
            reservation,
            cost,
        } => {
            let cost = *cost;
            let operation = Operation {
                action: Action::Settle(reservation),
                checks: &[LimitCheck {
                    rule,
                    cost,
                    ..*check
                }],
                now: Some(step.at),
            };
            store.execute(&operation).map(drop)
        }
        &Change::Ban { end } => {
            let snapshot = KeySnapshot {
                ban_end: end,
                ..KeySnapshot::empty(check.rule)
            };
            store.seed(check, &snapshot, None, Some(step.at))
        }
    }
}
