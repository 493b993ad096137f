//! All-or-nothing charging of checks that no single atomic operation can cover.

use super::operation::{Decisions, Failure, Reply};
use crate::decision::Decision;

/// The checks of one call, split into groups that can each be charged atomically.
pub(super) trait PartitionedCall {
    fn get_group_count(&self) -> usize;

    /// Decides on `group`, and returns whether it admits the call. Under `is_vetoed` an earlier
    /// group has denied the call, so this one is not charged.
    async fn charge(&mut self, group: usize, is_vetoed: bool) -> Result<bool, Failure>;

    /// Refunds `group`. A refund that fails leaves the charge, which admits nothing extra.
    async fn refund(&mut self, group: usize);

    /// Each decision, with the index of its check in the call.
    fn into_decisions(self, is_admitted: bool) -> Vec<(usize, Decision)>;
}

/// Charges one group after another, and refunds them all as soon as one denies or fails: a later
/// group may use up the deadline.
pub(super) async fn charge_in_turn(mut call: impl PartitionedCall) -> Reply {
    let mut is_admitted = true;
    for group in 0..call.get_group_count() {
        let result = call.charge(group, !is_admitted).await;
        if is_admitted && !matches!(result, Ok(true)) {
            for earlier in 0..group {
                call.refund(earlier).await;
            }
        }
        is_admitted &= result?;
    }
    let mut decisions = call.into_decisions(is_admitted);
    decisions.sort_unstable_by_key(|(index, _)| *index);
    Ok(Decisions::from_iter(decisions.into_iter().map(|it| it.1)))
}
