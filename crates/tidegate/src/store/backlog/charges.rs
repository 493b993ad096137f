//! One key's pending charges under one quota, merged as far as its algorithm allows.

use std::collections::VecDeque;

use crate::algorithm::{ChargePosition, MAX_USED, Refund, RuleStatus};
use crate::rule::{AlgorithmSpec, Quota, Rule};
use crate::time::{Micros, Now};

/// Past this many entries, a charge merges with the previous one more readily. It then counts from
/// the later time, which admits nothing extra.
const EXACT_ENTRY_COUNT: usize = 128;

pub(super) struct PendingCharges {
    /// Has one quota.
    pub rule: Rule,
    /// Sorted by `expires_at`.
    entries: VecDeque<Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// The times of the first and the last charge that it holds.
    first_at: Micros,
    at: Micros,
    /// For a bucket: when the level, up to and including this cost, has drained.
    expires_at: Micros,
    cost: u64,
}

impl PendingCharges {
    pub fn new(quota: &Quota) -> Self {
        Self {
            rule: Rule::from_quota(quota),
            entries: VecDeque::with_capacity(1),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get_size(&self) -> usize {
        size_of::<Self>() + size_of::<Quota>() + self.entries.capacity() * size_of::<Entry>()
    }

    pub fn add(&mut self, now: Now, cost: u64, (status, position): (RuleStatus, ChargePosition)) {
        self.remove_expired(now);
        let quota = &self.rule.quotas()[0];
        let now = quota.select_time(now);
        let (at, expires_at) = match quota.spec {
            AlgorithmSpec::Fixed(_) | AlgorithmSpec::Calendar(_) => {
                (now.min(position.at - 1), position.at)
            }
            AlgorithmSpec::Counter(window) => (
                now.clamp(position.at, position.at + window - 1),
                position.at + 2 * window,
            ),
            AlgorithmSpec::Log(window) => (position.at, position.at + window),
            AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate) => {
                let queued_until = self.entries.back().map_or(now, |last| last.expires_at);
                let drain_time = rate.time_to_drain(rate.level_of(cost));
                let drained_at = queued_until.saturating_add(drain_time);
                (now, drained_at.max(now + status.reset_after))
            }
        };
        let index = (self.entries).partition_point(|entry| entry.expires_at <= expires_at);
        let slice = match quota.spec {
            _ if self.entries.len() < EXACT_ENTRY_COUNT => quota.slice,
            AlgorithmSpec::Log(window) => window.div_ceil(EXACT_ENTRY_COUNT as u64),
            _ => Micros::MAX,
        };
        let previous = index.checked_sub(1).map(|index| &mut self.entries[index]);
        match previous.filter(|it| it.expires_at == expires_at || it.at / slice == at / slice) {
            Some(entry) => {
                (entry.at, entry.expires_at) = (entry.at.max(at), expires_at);
                entry.cost = (entry.cost + cost).min(MAX_USED);
            }
            None => {
                let entry = Entry {
                    first_at: at,
                    at,
                    expires_at,
                    cost,
                };
                self.entries.insert(index, entry);
            }
        }
    }

    /// Takes `refund` from the entry that holds its charge. Returns the amount that none holds.
    pub fn subtract(&mut self, now: Now, refund: &Refund) -> u64 {
        let quota = &self.rule.quotas()[0];
        let (now, charged_at) = (quota.select_time(now), refund.position.at);
        let holds_charge = |entry: &Entry| match quota.spec {
            AlgorithmSpec::Fixed(_) | AlgorithmSpec::Calendar(_) => entry.expires_at == charged_at,
            AlgorithmSpec::Counter(window) => {
                entry.expires_at == charged_at + 2 * window && now < charged_at + window
            }
            AlgorithmSpec::Log(_) => (entry.first_at..=entry.at).contains(&charged_at),
            // The entry's time was read just after the charge.
            AlgorithmSpec::Tokens(_) | AlgorithmSpec::Queue(_) => entry.at >= charged_at,
        };
        let Some(index) = self.entries.iter().position(holds_charge) else {
            return refund.amount;
        };
        let entry = &mut self.entries[index];
        let amount = refund.amount.min(entry.cost);
        entry.cost -= amount;
        if let AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate) = quota.spec {
            // The part that had not drained no longer delays this entry and the later ones.
            let drain_time = rate.time_to_drain(rate.level_of(amount));
            let saved_time = drain_time.min(entry.expires_at.saturating_sub(now));
            (self.entries.range_mut(index..)).for_each(|entry| entry.expires_at -= saved_time);
        }
        self.entries.retain(|entry| entry.cost > 0);
        refund.amount - amount
    }

    pub fn remove_expired(&mut self, now: Now) {
        let now = self.rule.quotas()[0].select_time(now);
        let expired_count = (self.entries).partition_point(|entry| entry.expires_at <= now);
        self.entries.drain(..expired_count);
    }

    /// The time and cost of each charge to replay at `now`, oldest first.
    ///
    /// A bucket cannot insert a charge before its latest one, which may be another process's. So it
    /// gets one charge at `now`, of the cost that has not drained.
    pub fn list(&self, now: Now) -> Vec<(Micros, u64)> {
        let entries = self.entries.iter();
        let (AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate)) = self.rule.quotas()[0].spec
        else {
            return entries.map(|entry| (entry.at, entry.cost)).collect();
        };
        let get_level = |entry: &Entry| {
            let undrained = rate.drained_in(entry.expires_at.saturating_sub(now.monotonic));
            undrained.min(rate.level_of(entry.cost))
        };
        let cost = rate.cost_of(entries.map(get_level).sum()).min(MAX_USED);
        Vec::from_iter((cost > 0).then_some((now.monotonic, cost)))
    }
}
