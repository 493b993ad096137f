//! Each algorithm's state as a [`Scalar`]. The all-zero scalar is the state of a new key.

use super::field::Scalar;
use crate::algorithm::{
    Algorithm, Bucket, Count, Counts, Entries, Entry, FixedWindow, Level, Log, MAX_DRAIN, MAX_USED,
    SlidingCounter, SlidingLog,
};

pub(in crate::store) trait Codec: Algorithm<Self::State> {
    type State;

    fn decode(&self, scalar: Scalar) -> Self::State;

    /// `None` for a log of several entries.
    fn encode(&self, state: &Self::State) -> Option<Scalar>;
}

impl Codec for FixedWindow<'_> {
    type State = Count;

    #[inline(always)]
    fn decode(&self, Scalar { expiry, values }: Scalar) -> Count {
        Count {
            ends: expiry,
            used: values[0].min(MAX_USED),
        }
    }

    #[inline(always)]
    fn encode(&self, count: &Count) -> Option<Scalar> {
        Some(Scalar::new(count.ends, count.used))
    }
}

/// The first value has the low halves of both counts, and the second the high halves.
impl Codec for SlidingCounter {
    type State = Counts;

    #[inline(always)]
    fn decode(&self, Scalar { expiry, values }: Scalar) -> Counts {
        let join =
            |shift: u32| (values[0] >> shift & LOW_HALF | values[1] >> shift << 32).min(MAX_USED);
        Counts {
            start: expiry.saturating_sub(2 * self.window),
            previous: join(32),
            current: join(0),
        }
    }

    #[inline(always)]
    fn encode(&self, counts: &Counts) -> Option<Scalar> {
        let split =
            |shift: u32| counts.current >> shift & LOW_HALF | counts.previous >> shift << 32;
        Some(Scalar {
            expiry: counts.start + 2 * self.window,
            values: [split(0), split(32), 0, 0],
        })
    }
}

const LOW_HALF: u64 = u32::MAX as u64;

/// The values are the level's low word, the time for which the state outlives its level, the total
/// of refunds, and the level's high word.
impl Codec for Bucket {
    type State = Level;

    #[inline(always)]
    fn decode(&self, Scalar { expiry, values }: Scalar) -> Level {
        let level = u128::from(values[0]) | u128::from(values[3]) << 64;
        let level = level.min(self.rate.drained_in(MAX_DRAIN));
        let empty_at = expiry.saturating_sub(values[1]);
        Level {
            level,
            at: empty_at.saturating_sub(self.rate.time_to_drain(level)),
            refunded: values[2] & u64::MAX >> 8,
            refunds_matter_until: if values[1] > 0 { expiry } else { 0 },
        }
    }

    #[inline(always)]
    fn encode(&self, state: &Level) -> Option<Scalar> {
        let empty_at = self.fresh_at(state);
        let expiry = empty_at.max(state.refunds_matter_until);
        let (low, high) = (state.level as u64, (state.level >> 64) as u64);
        let values = [low, expiry - empty_at, state.refunded, high];
        Some(Scalar { expiry, values })
    }
}

impl Codec for SlidingLog {
    type State = Log<Pair>;

    #[inline(always)]
    fn decode(&self, Scalar { expiry, values }: Scalar) -> Log<Pair> {
        let entry = Entry {
            at: expiry.saturating_sub(self.window),
            total: values[0].min(MAX_USED),
        };
        let entries = Pair {
            count: usize::from(entry.total > 0),
            first: entry,
            second: entry,
        };
        Log {
            dropped: 0,
            entries,
        }
    }

    #[inline(always)]
    fn encode(&self, log: &Log<Pair>) -> Option<Scalar> {
        let Entry { at, total } = log.entries.first;
        match log.entries.count {
            0 => Some(Scalar::default()),
            1 => Some(Scalar::new(
                at + self.window,
                total.wrapping_sub(log.dropped),
            )),
            _ => None,
        }
    }
}

/// The entries of a log that has at most one, with capacity for the next.
pub(in crate::store) struct Pair {
    count: usize,
    first: Entry,
    second: Entry,
}

impl Entries for Pair {
    #[inline(always)]
    fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn entry(&self, index: usize) -> Entry {
        if index == 0 { self.first } else { self.second }
    }

    #[inline(always)]
    fn set(&mut self, index: usize, entry: Entry) {
        if index == 0 {
            self.first = entry;
        } else {
            self.second = entry;
        }
    }

    #[inline(always)]
    fn append(&mut self, entry: Entry) {
        self.set(self.count, entry);
        self.count += 1;
    }

    #[inline(always)]
    fn drop_oldest(&mut self, count: usize) {
        self.first = self.entry(count);
        self.count -= count;
    }

    fn drop_newest(&mut self) {
        self.count -= 1;
    }
}
