//! Queue positions whose clients have disconnected.
//!
//! A queue can refund only its last position: freeing an earlier one would give a new request the
//! same turn as a waiting one. So an abandoned position is kept until all later ones are freed.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::decision::Decision;
use crate::error::Error;
use crate::rule::AlgorithmSpec;
use crate::store::{IoMode, LimitCheck, Mode, Store};
use crate::time::Micros;
use crate::{Rule, clock};

/// The abandoned positions of one limit in this process.
#[derive(Default)]
pub(super) struct AbandonedPositions(Mutex<Positions>);

#[derive(Default)]
struct Positions {
    by_key: BTreeMap<PositionId, (Rule, Decision)>,
    /// The length at which expired positions are next removed.
    purge_threshold: usize,
}

/// A key, the Unix time at which the position's turn ends, and the queue's level at its charge.
type PositionId = (Vec<u8>, Micros, u128);

impl AbandonedPositions {
    /// Abandons the position that `decision` was given at the Unix time `charged_at`, and refunds
    /// the abandoned positions at the end of its queue.
    pub(super) async fn release(
        &self,
        (store, io_mode): (&Store, IoMode),
        check: LimitCheck<'_>,
        (decision, charged_at): (Decision, Micros),
        now: Option<Micros>,
    ) -> Result<(), Error> {
        let mut quotas = check.rule.quotas().iter().enumerate();
        let (index, rate) = quotas
            .find_map(|(index, quota)| match quota.spec {
                AlgorithmSpec::Queue(rate) => Some((index, rate)),
                _ => None,
            })
            .expect("the rule has a queue");
        // The times come from this host's clock, so a network adds an error to each.
        let tolerance = rate.time_to_drain(rate.level_of(1)) / 2;
        let now = store.time(now)?;
        let read_clock = || clock::resolve_now(now).wall;

        let turn_end = charged_at + decision.rules()[index].reset_after;
        let id = (
            check.key.to_vec(),
            turn_end,
            decision.positions()[index].level,
        );
        self.0
            .lock()
            .insert(id, (check.rule.clone(), decision), read_clock());

        let check = LimitCheck { cost: 0, ..check };
        loop {
            let peeked_at = read_clock();
            let peeked = store
                .decide_with(io_mode, Mode::Peek, &[check], now)
                .await?;
            let queue_end = peeked_at + peeked[0].rules()[index].reset_after;
            let last = self
                .0
                .lock()
                .pop_last(check.key, queue_end.saturating_sub(tolerance));
            let Some((rule, mut decision)) = last else {
                return Ok(());
            };
            let check = LimitCheck {
                rule: &rule,
                ..check
            };
            store
                .settle_with(io_mode, check, &mut decision, now)
                .await?;
        }
    }
}

impl Positions {
    fn insert(&mut self, id: PositionId, charge: (Rule, Decision), now: Micros) {
        if self.by_key.len() >= self.purge_threshold {
            self.by_key.retain(|(_, turn_end, _), _| *turn_end > now);
            self.purge_threshold = 2 * self.by_key.len();
        }
        self.by_key.insert(id, charge);
    }

    /// Removes the last position of `key`, if its turn ends at `min_turn_end` or later.
    fn pop_last(&mut self, key: &[u8], min_turn_end: Micros) -> Option<(Rule, Decision)> {
        let range = (key.to_vec(), min_turn_end, 0)..=(key.to_vec(), Micros::MAX, u128::MAX);
        let id = self.by_key.range(range).next_back()?.0.clone();
        self.by_key.remove(&id)
    }
}
