//! The checks that one request makes against the store.

use std::sync::Arc;

use smallvec::SmallVec;

use super::key::StoredKey;
use super::limit::Limit;
use crate::error::Error;
use crate::rule::{AlgorithmSpec, Rule};
use crate::store::{LimitCheck, LimitHandle, OnStoreError};
use crate::validate;

/// A [`LimitCheck`] that borrows nothing, so that a future or a reservation can hold it.
pub(super) struct OwnedLimitCheck {
    /// An index into the `limits` that each method takes.
    pub(super) limit_index: usize,
    /// Replaces the limit's own rule.
    rule_override: Option<Rule>,
    key: StoredKey,
    cost: u64,
    adjustments: Option<Box<Adjustments>>,
}

/// The fields that few checks need.
#[derive(Default)]
struct Adjustments {
    /// The other limits of the same name that were merged into the check.
    joined_indexes: Vec<usize>,
    /// Replaces the limit's own handle, to change `ban` or `on_store_error`.
    handle: Option<LimitHandle>,
    uncapped_rule: Option<Rule>,
}

impl OwnedLimitCheck {
    pub(super) fn new(
        limit_index: usize,
        rule_override: Option<Rule>,
        key: StoredKey,
        cost: u64,
    ) -> Self {
        Self {
            limit_index,
            rule_override,
            key,
            cost,
            adjustments: None,
        }
    }

    /// The indexes of all limits that this check stands for.
    #[inline]
    pub(super) fn limit_indexes(&self) -> impl Iterator<Item = usize> {
        let joined = self
            .adjustments
            .as_ref()
            .map_or(&[][..], |it| &it.joined_indexes);
        joined
            .iter()
            .copied()
            .chain(std::iter::once(self.limit_index))
    }

    pub(super) fn rule<'a>(&'a self, limits: &'a [Arc<Limit>]) -> &'a Rule {
        let own_rule = limits[self.limit_index].rule.as_ref();
        let rule = self.rule_override.as_ref().or(own_rule);
        rule.expect("a limit with a rule callback is checked only with a rule_override")
    }

    /// Whether the charge stays when a later stage denies the request.
    #[inline]
    pub(super) fn keeps_denied_charge(&self, limits: &[Arc<Limit>]) -> bool {
        self.limit_indexes()
            .any(|index| limits[index].keeps_denied_charges)
    }

    fn handle<'a>(&'a self, limits: &'a [Arc<Limit>]) -> &'a LimitHandle {
        let adjusted = self.adjustments.as_ref().and_then(|it| it.handle.as_ref());
        adjusted.unwrap_or_else(|| limits[self.limit_index].handle())
    }

    /// The rule without the effect of [`cap_queue`](Self::cap_queue).
    pub(super) fn uncapped_rule<'a>(&'a self, limits: &'a [Arc<Limit>]) -> &'a Rule {
        let uncapped = self
            .adjustments
            .as_ref()
            .and_then(|it| it.uncapped_rule.as_ref());
        uncapped.unwrap_or_else(|| self.rule(limits))
    }

    /// Whether it has a `ban`, and a charge that `count_when` can refund.
    #[inline]
    pub(super) fn tracks_confirmed_usage(&self, limits: &[Arc<Limit>]) -> bool {
        limits[self.limit_index].options().ban.is_some()
            && self
                .limit_indexes()
                .all(|index| limits[index].options().has_count_when)
    }

    /// Whether it has a `ban` that not every denial may start.
    #[inline]
    pub(super) fn has_conditional_ban(&self, limits: &[Arc<Limit>]) -> bool {
        limits[self.limit_index].options().ban.is_some()
            && (self.tracks_confirmed_usage(limits)
                || self.uncapped_rule(limits) != self.rule(limits))
    }

    /// Makes a denial start no ban. A ban that has started still denies.
    pub(super) fn suppress_ban(&mut self, limits: &[Arc<Limit>]) {
        let mut handle = self.handle(limits).clone();
        handle.ban = 0;
        self.adjustments.get_or_insert_default().handle = Some(handle);
    }

    #[inline]
    pub(super) fn as_check<'a>(&'a self, limits: &'a [Arc<Limit>]) -> LimitCheck<'a> {
        LimitCheck {
            handle: self.handle(limits),
            rule: self.rule(limits),
            key: &self.key,
            cost: self.cost,
        }
    }

    /// Lets at most `max_waiting` requests of this cost wait behind the one being served.
    ///
    /// Sync workers are often separate processes, so only the stored queue knows how many wait.
    /// A queue's state is independent of its capacity, so lowering the capacity is enough.
    pub(super) fn cap_queue(
        &mut self,
        limits: &[Arc<Limit>],
        max_waiting: u64,
    ) -> Result<(), Error> {
        let rule = self.rule(limits);
        let Some((capacity, rate)) = rule.quotas().iter().find_map(|quota| match quota.spec {
            AlgorithmSpec::Queue(rate) => Some((quota.limit, rate)),
            _ => None,
        }) else {
            return Ok(());
        };
        let max_capacity = max_waiting
            .saturating_add(1)
            .saturating_mul(self.cost.max(1));
        let min_capacity = rate.cost_of(rate.drained_in(validate::MIN_SPAN));
        let capped = Rule::leaky_bucket(max_capacity.max(min_capacity).min(capacity), rate)?;
        let (capped, uncapped) = (rule.and(&capped)?, rule.clone());
        self.rule_override = Some(capped);
        self.adjustments.get_or_insert_default().uncapped_rule = Some(uncapped);
        Ok(())
    }

    /// Merges `other` into this check: one charge at the higher cost, under both rules, the longer
    /// `ban` and the stricter `on_store_error`.
    #[cold]
    fn join(&mut self, limits: &[Arc<Limit>], other: &Self) -> Result<(), Error> {
        let (rule, other_rule) = (self.rule(limits), other.rule(limits));
        self.rule_override = Some(if rule == other_rule {
            rule.clone()
        } else {
            rule.and(other_rule)?
        });
        self.cost = self.cost.max(other.cost);

        let (mut handle, other_handle) = (self.handle(limits).clone(), other.handle(limits));
        if get_strictness(other_handle.on_store_error) > get_strictness(handle.on_store_error) {
            handle.on_store_error = other_handle.on_store_error;
        }
        // A denial shows the `message` of the limit whose ban applies.
        let mut joined_index = other.limit_index;
        if other_handle.ban > handle.ban {
            handle.ban = other_handle.ban;
            std::mem::swap(&mut self.limit_index, &mut joined_index);
        }
        let adjustments = self.adjustments.get_or_insert_default();
        adjustments.joined_indexes.push(joined_index);
        adjustments.handle = Some(handle);
        Ok(())
    }
}

/// `Raise` ranks above `Deny`, as it does among the separate limits of one stage.
fn get_strictness(policy: OnStoreError) -> u8 {
    match policy {
        OnStoreError::Allow => 0,
        OnStoreError::Local => 1,
        OnStoreError::Deny => 2,
        OnStoreError::Raise => 3,
    }
}

/// The checks of one call to the store. No two have both the same name and the same key.
#[derive(Default)]
pub(super) struct LimitChecks(pub(super) SmallVec<[OwnedLimitCheck; 2]>);

impl LimitChecks {
    /// Appends `check`, or joins it with an earlier one of the same name and key.
    #[inline]
    pub(super) fn add(
        &mut self,
        limits: &[Arc<Limit>],
        check: OwnedLimitCheck,
    ) -> Result<(), Error> {
        let name = limits[check.limit_index].name();
        let is_duplicate = |other: &&mut OwnedLimitCheck| {
            name.is_some() && limits[other.limit_index].name() == name && other.key == check.key
        };
        match self.0.iter_mut().find(is_duplicate) {
            Some(earlier) => earlier.join(limits, &check)?,
            None => self.0.push(check),
        }
        Ok(())
    }

    pub(super) fn as_checks<'a>(
        &'a self,
        limits: &'a [Arc<Limit>],
    ) -> SmallVec<[LimitCheck<'a>; 4]> {
        self.0.iter().map(|check| check.as_check(limits)).collect()
    }
}
