//! A decision on keys in several slots of a Cluster, which no single script can cover.

use super::client::Keys;
use super::decode::StepReply;
use super::executor::OperationExecutor;
use crate::decision::Decision;
use crate::error::Error;
use crate::store::failover::{Cause, Failover, Recorder, read_time};
use crate::store::operation::{Action, Failure, LimitCheck, Mode, Operation, is_admitted};
use crate::store::partition::PartitionedCall;

/// Checks whose keys share a slot.
#[derive(Default)]
struct Group<'a> {
    /// The index of each check in the call.
    indices: Vec<usize>,
    checks: Vec<LimitCheck<'a>>,
    keys: Keys,
    /// `None` until its node has replied.
    reply: Option<StepReply>,
    /// Whether its node certainly did not execute it.
    is_unreached: bool,
}

/// One group for each slot, then one for all checks whose nodes are unavailable. Those follow
/// `on_store_error` last, so that they need no refund.
pub(super) struct CrossSlotCall<'a, F> {
    executor: &'a OperationExecutor<'a>,
    mode: Mode,
    groups: Vec<Group<'a>>,
    outage: Option<Error>,
    degraded: Vec<(usize, Decision)>,
    /// Receives each group's reply, checks and keys, and whether the call was admitted.
    update_cache: F,
}

impl<'a, F> CrossSlotCall<'a, F> {
    pub fn new(
        executor: &'a OperationExecutor<'a>,
        mode: Mode,
        checks: &[LimitCheck<'a>],
        keys: Keys,
        update_cache: F,
    ) -> Self {
        let client = &executor.shared.client;
        let mut groups: Vec<Group> = Vec::new();
        for (check_index, (check, key)) in checks.iter().zip(keys).enumerate() {
            let shares_slot =
                |group: &Group| client.get_slot(&group.keys[0]) == client.get_slot(&key);
            let index = groups.iter().position(shares_slot).unwrap_or_else(|| {
                groups.push(Group::default());
                groups.len() - 1
            });
            groups[index].indices.push(check_index);
            groups[index].checks.push(*check);
            groups[index].keys.push(key);
        }
        // A queue can refund only its last position, and shadows deny nothing: both go last.
        groups.sort_by_key(|Group { checks, .. }| {
            (
                checks.iter().all(|check| check.handle.shadow),
                checks.iter().any(|check| check.rule.has_queue()),
            )
        });
        Self {
            executor,
            mode,
            groups,
            outage: None,
            degraded: Vec::new(),
            update_cache,
        }
    }

    fn decide_unavailable(&mut self, is_vetoed: bool) -> Result<bool, Failure> {
        let Some(error) = self.outage.take() else {
            return Ok(true);
        };
        let unavailable = self.groups.iter().filter(|group| group.reply.is_none());
        let (indices, checks): (Vec<usize>, Vec<LimitCheck>) = unavailable
            .flat_map(|group| group.indices.iter().zip(&group.checks))
            .map(|(index, check)| (*index, *check))
            .unzip();
        let part = Operation {
            action: Action::Decide(self.mode),
            checks: &checks,
            now: self.executor.now,
        };
        let is_unreached = |index: usize| {
            let has_check = |group: &Group| group.indices.contains(&indices[index]);
            self.groups
                .iter()
                .any(|it| it.is_unreached && has_check(it))
        };
        let cause = Cause {
            error,
            full_index: None,
            is_unreached: &is_unreached,
        };
        let primary = self.executor.store;
        let decisions = Failover { primary }
            .decide_unavailable_part(&part, self.mode, cause, is_vetoed)
            .map_err(Failure::Fatal)?;
        let admits = is_admitted(&checks, |index| decisions[index].is_allowed());
        self.degraded.extend(indices.into_iter().zip(decisions));
        Ok(admits)
    }
}

impl<F: Fn(StepReply, &[LimitCheck], &[String], bool)> PartitionedCall for CrossSlotCall<'_, F> {
    fn get_group_count(&self) -> usize {
        self.groups.len() + 1
    }

    async fn charge(&mut self, group: usize, is_vetoed: bool) -> Result<bool, Failure> {
        let Some(group) = self.groups.get_mut(group) else {
            return self.decide_unavailable(is_vetoed);
        };
        let executor = self.executor;
        let reply = executor.execute_step(self.mode, &group.checks, &group.keys, is_vetoed);
        let reply = reply.await;
        group.is_unreached = matches!(reply, Err(Failure::Unreached(_)));
        match reply {
            Ok(reply) => Ok(group.reply.insert(reply).is_admitted),
            Err(Failure::Outage(error) | Failure::Unreached(error)) => {
                self.outage.get_or_insert(error);
                Ok(true)
            }
            Err(failure) => Err(failure),
        }
    }

    async fn refund(&mut self, group: usize) {
        let group = &self.groups[group];
        let Some(mut reply) = group.reply.clone() else {
            return;
        };
        let decisions = reply.replay(self.mode, &group.checks, false);
        for (check, mut decision) in group.checks.iter().zip(decisions) {
            if let Some(reservation) = &decision.take_reservation(0) {
                let check = LimitCheck { cost: 0, ..*check };
                if let Err(Failure::Unreached(error)) =
                    self.executor.settle(&check, reservation).await
                {
                    let recorder = Recorder {
                        store: self.executor.store,
                        check: &check,
                        time: read_time(self.executor.store, self.executor.now),
                        outage: Some(&error),
                    };
                    recorder.record_refund(reservation);
                }
            }
        }
    }

    fn into_decisions(self, is_admitted: bool) -> Vec<(usize, Decision)> {
        let mut decisions = self.degraded;
        for group in self.groups {
            if let Some(mut reply) = group.reply {
                let replayed = reply.replay(self.mode, &group.checks, !is_admitted);
                decisions.extend(group.indices.into_iter().zip(replayed));
                (self.update_cache)(reply, &group.checks, &group.keys, is_admitted);
            }
        }
        decisions
    }
}
