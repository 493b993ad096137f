//! Admits while the cost admitted at times t with now < t + window, plus this cost, ≤ limit.
//!
//! Entries hold running totals, so every question is a search and none a sum.

use std::collections::VecDeque;

use super::{Algorithm, ChargePosition, MAX_USED, Refund};
use crate::time::Micros;

pub(crate) struct SlidingLog {
    pub window: Micros,
    /// Hits within one slice of this width merge into an entry with the latest hit's time.
    pub slice: Micros,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    pub at: Micros,
    /// The cost of this entry and of all before it, wrapping.
    pub total: u64,
}

/// Where a store keeps a log's entries, oldest first.
pub(crate) trait Entries {
    fn count(&self) -> usize;
    fn entry(&self, index: usize) -> Entry;
    fn set(&mut self, index: usize, entry: Entry);
    fn append(&mut self, entry: Entry);
    fn drop_oldest(&mut self, count: usize);
    fn drop_newest(&mut self);

    /// There must be an entry.
    #[inline(always)]
    fn get_newest_time(&self) -> Micros {
        self.entry(self.count() - 1).at
    }

    fn iter(&self) -> impl Iterator<Item = Entry> {
        (0..self.count()).map(|index| self.entry(index))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Log<E = VecDeque<Entry>> {
    /// The running total before the first entry.
    pub dropped: u64,
    pub entries: E,
}

impl<E: Entries> Log<E> {
    #[inline(always)]
    fn get_newest_time(&self) -> Option<Micros> {
        if self.entries.count() == 0 {
            return None;
        }
        Some(self.entries.get_newest_time())
    }

    #[inline(always)]
    fn total_before(&self, index: usize) -> u64 {
        match index.checked_sub(1) {
            Some(index) => self.entries.entry(index).total,
            None => self.dropped,
        }
    }

    /// The cost of the entries from `index` on.
    #[inline(always)]
    fn cost_from(&self, index: usize) -> u64 {
        self.total_before(self.entries.count())
            .wrapping_sub(self.total_before(index))
    }

    /// The first index from `from` on that is not `before`. It is mostly close, so steps double.
    #[inline(always)]
    fn search(&self, from: usize, before: impl Fn(usize) -> bool) -> usize {
        let (mut low, mut high, mut step) = (from + 2, self.entries.count(), 1);
        // Spelt out, the two usual answers take a fraction of the loop's time.
        if from >= high || !before(from) {
            return from;
        }
        if from + 1 >= high || !before(from + 1) {
            return from + 1;
        }
        while low < high {
            let probe = low + (step - 1).min((high - low) / 2);
            if before(probe) {
                (low, step) = (probe + 1, step * 2);
            } else {
                high = probe;
            }
        }
        low
    }
}

impl SlidingLog {
    #[inline(always)]
    fn first_live<E: Entries>(&self, log: &Log<E>, now: Micros) -> usize {
        log.search(
            0,
            #[inline(always)]
            |index| log.entries.entry(index).at + self.window <= now,
        )
    }

    #[inline(always)]
    fn merges(&self, earlier: Micros, later: Micros) -> bool {
        earlier == later || (later - earlier < self.slice && later - earlier <= later % self.slice)
    }
}

impl<E: Entries> Algorithm<Log<E>> for SlidingLog {
    #[inline(always)]
    fn used(&self, log: &Log<E>, now: Micros) -> u64 {
        log.cost_from(self.first_live(log, now))
    }

    #[inline(always)]
    fn wait(&self, log: &Log<E>, now: Micros, room: u64) -> Micros {
        let first = self.first_live(log, now);
        if log.cost_from(first) <= room {
            return 0;
        }
        let last_to_leave = log.search(
            first,
            #[inline(always)]
            |index| log.cost_from(index + 1) > room,
        );
        (log.entries.entry(last_to_leave).at + self.window).saturating_sub(now)
    }

    #[inline(always)]
    fn charge(&self, log: &mut Log<E>, now: Micros, cost: u64) -> ChargePosition {
        let newest_at = log.get_newest_time();
        let at = newest_at.unwrap_or(0).max(now);
        let expired = self.first_live(log, at);
        if expired > 0 {
            log.dropped = log.total_before(expired);
            log.entries.drop_oldest(expired);
        }
        let count = log.entries.count();
        let cost = cost.min(MAX_USED.saturating_sub(log.cost_from(0)));
        let entry = Entry {
            at,
            total: log.total_before(count).wrapping_add(cost),
        };
        match newest_at {
            Some(newest_at) if count > 0 && self.merges(newest_at, at) => {
                log.entries.set(count - 1, entry)
            }
            _ => log.entries.append(entry),
        }
        ChargePosition {
            at,
            ..ChargePosition::default()
        }
    }

    fn refund(&self, log: &mut Log<E>, now: Micros, refund: &Refund) {
        let (at, count) = (refund.position.at, log.entries.count());
        let index = log.search(0, |index| log.entries.entry(index).at < at);
        if index == count || at + self.window <= now.max(log.entries.entry(count - 1).at) {
            return;
        }
        let entry = log.entries.entry(index);
        if !self.merges(at, entry.at) {
            return;
        }
        let held = entry.total.wrapping_sub(log.total_before(index));
        let given = refund.amount.min(held);
        let emptied = usize::from(given == held);
        for source in index + emptied..count {
            let Entry { at, total } = log.entries.entry(source);
            log.entries.set(
                source - emptied,
                Entry {
                    at,
                    total: total.wrapping_sub(given),
                },
            );
        }
        if given == held {
            log.entries.drop_newest();
        }
    }

    #[inline(always)]
    fn fresh_at(&self, log: &Log<E>) -> Micros {
        log.get_newest_time().map_or(0, |at| at + self.window)
    }
}

impl Entries for VecDeque<Entry> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn entry(&self, index: usize) -> Entry {
        self[index]
    }

    #[inline(always)]
    fn set(&mut self, index: usize, entry: Entry) {
        self[index] = entry;
    }

    #[inline(always)]
    fn append(&mut self, entry: Entry) {
        self.push_back(entry);
    }

    #[inline(always)]
    fn drop_oldest(&mut self, count: usize) {
        if count == 1 {
            self.pop_front();
        } else {
            self.drain(..count);
        }
    }

    fn drop_newest(&mut self) {
        self.pop_back();
    }
}
