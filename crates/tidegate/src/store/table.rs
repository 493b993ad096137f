//! What memory and shared memory provide to the local driver: storage and locks, and no decisions.

use super::arity::Arity;
use super::capacity::{SlotPlan, Usage};
use super::key::HashedKey;
use super::namespace::Namespace;
use super::operation::{Failure, LimitCheck, Mode};
use super::record::{Record, Word, Writer};
use crate::decision::Decision;
use crate::error::Result;
use crate::metrics::Event;
use crate::rule::Rule;
use crate::time::{Micros, Now};

/// The time of a call.
#[derive(Clone, Copy)]
pub(super) struct CallTime {
    pub now: Now,
    /// Whether `now` came from the caller or an injected clock.
    pub is_override: bool,
}

impl CallTime {
    #[inline(always)]
    pub fn resolve(table: &impl KeyTable, now_override: Option<Micros>) -> Self {
        Self {
            now: match now_override {
                Some(now) => Now::fixed(now),
                None => table.read_clock(),
            },
            is_override: now_override.is_some(),
        }
    }
}

pub(super) trait KeyTable {
    /// Where a key belongs.
    type Location<'a>: Copy
    where
        Self: 'a;
    type Locked<'a, A: Arity>: LockedKeys
    where
        Self: 'a;

    fn locate<'a>(
        &'a self,
        namespace: &'a Namespace,
        key: &[u8],
        hashed: HashedKey,
    ) -> Self::Location<'a>;

    /// The time that all users of the table share.
    fn read_clock(&self) -> Now;

    /// Decides and counts a call on a key that the table holds in a form of its own, if it does.
    #[inline(always)]
    fn try_decide_inline(&self, _: Mode, _: &LimitCheck, _: Option<Micros>) -> Option<Decision> {
        None
    }

    /// Removes some expired keys of the limit at `location`, if it is time to.
    fn sweep_if_due<'a>(&'a self, location: Self::Location<'a>, time: CallTime);

    /// Removes expired keys to free capacity for the key at `location`.
    fn reclaim<'a>(&'a self, location: Self::Location<'a>, time: CallTime);

    /// The keys at `locations`, not yet locked. They are locked in place because a move is costly.
    fn select<'t: 'a, 'a, A: Arity>(
        &'t self,
        locations: &'a [Self::Location<'t>],
    ) -> Self::Locked<'a, A>;

    /// [`select`](Self::select) and [`LockedKeys::lock`] at once.
    fn lock<'t: 'a, 'a, A: Arity>(
        &'t self,
        locations: &'a [Self::Location<'t>],
        time: &mut CallTime,
    ) -> Result<Self::Locked<'a, A>, Failure> {
        let mut locked = self.select(locations);
        locked.lock(time).map(|()| locked)
    }

    /// Deletes all keys and counters of `namespace`.
    fn clear(&self, namespace: &Namespace) -> Result<()>;
}

/// Which entry holds a key's usage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    Own,
    Overflow(SlotPlan),
}

/// The table cannot allocate a record.
pub(super) struct OutOfSpace;

/// The locked keys of one call, each identified by its `index` among the locations.
pub(super) trait LockedKeys {
    /// Locks the shards of all the keys, before any other method. If it has to wait, it reads the
    /// clock into `time` again.
    fn lock(&mut self, time: &mut CallTime) -> Result<(), Failure>;

    fn open(&self, index: usize, entry: Entry) -> Option<Record<'_>>;

    /// The words of the key's own record, if it is stored as such, and how to change them.
    fn get_own_words(&self, index: usize) -> Option<(&[Word], Writer<'_>)>;

    /// The generation of a key of this limit that has never been reset.
    fn get_base_generation(&self, index: usize) -> u32;

    fn get_usage(&self, index: usize) -> Usage;

    /// Whether the limit holds fewer than `max_keys / divisor` keys.
    fn is_below_max_keys(&self, index: usize, divisor: u64) -> bool;

    fn is_reclaim_due(&self, index: usize, now: Now) -> bool;

    /// The limit's overflow slots in the key's shard, if any of them may be live.
    fn get_slot_plan(&self, index: usize) -> Option<SlotPlan>;

    /// The slots that the limit would get in the key's shard. Saving one of them fixes the plan.
    fn plan_slots(&self, index: usize, rule: &Rule) -> SlotPlan;

    /// The key's shard, and its overflow slot there under `plan`.
    fn get_slot_id(&self, index: usize, plan: SlotPlan) -> (usize, u32);

    /// Notes that the entry was modified, and replaces its record with `rebuilt` if that is given.
    /// `time` is `None` for an operation that says nothing about the limit's clock.
    fn save(
        &mut self,
        index: usize,
        entry: Entry,
        rebuilt: Option<&[Word]>,
        time: Option<CallTime>,
    ) -> Result<(), OutOfSpace>;

    fn count(&mut self, index: usize, key: &[u8], event: Event);

    /// Makes the changes permanent, and unlocks. Dropping it instead may undo them.
    fn commit(&mut self) -> Result<(), Failure>;
}
