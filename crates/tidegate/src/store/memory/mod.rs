//! The memory store: one dashmap for each namespace.
//!
//! A key's record is packed into its 16-byte `slot` if it has one small state of its limit's default
//! algorithm, and is a block on the heap otherwise. A call holds the shards of all its keys.

mod counters;
mod locked;
mod packed;
mod pool;
mod shard;
mod slot;
mod table;

use std::sync::Arc;

use self::locked::{Location, LockedShards};
use self::pool::Pool;
use self::table::{Table, get_shard_index};
use super::arity::Arity;
use super::backend::Backend;
use super::key::HashedKey;
use super::local;
use super::namespace::{Namespace, NamespaceMap};
use super::operation::{Failure, KeySnapshot, LimitCheck, Mode, Operation, Reply};
use super::options::StoreOptions;
use super::seed;
use super::table::{CallTime, KeyTable};
use crate::clock;
use crate::decision::Decision;
use crate::error::Result;
use crate::metrics::{Denied, Event, Stats};
use crate::store_kind::StoreKind;
use crate::time::{Micros, Now};

pub(super) struct Memory {
    tables: NamespaceMap<Box<Table>>,
    max_keys: u64,
    pool: Arc<Pool>,
}

impl Memory {
    pub fn new(options: &StoreOptions) -> Self {
        let ceiling = options
            .max_memory
            .unwrap_or_else(super::capacity::get_default_ceiling);
        Self {
            tables: NamespaceMap::default(),
            max_keys: options.max_keys as u64,
            pool: Arc::new(Pool::new(ceiling)),
        }
    }

    /// Sweeps a fallback, which gets no calls of its own after an outage.
    pub fn sweep_idle(&self, namespace: &Namespace, now_override: Option<Micros>) {
        if let Some(table) = self.tables.get(namespace) {
            table.sweep_if_due(clock::resolve_now(now_override));
        }
    }
}

impl KeyTable for Memory {
    type Location<'a> = Location<'a>;
    type Locked<'a, A: Arity> = LockedShards<'a, A>;

    #[inline(always)]
    fn locate<'a>(&'a self, namespace: &'a Namespace, _: &[u8], key: HashedKey) -> Location<'a> {
        let create = || Box::new(Table::new(namespace, self.max_keys, Arc::clone(&self.pool)));
        Location {
            table: self.tables.get_or_create(namespace, create),
            key,
            shard: get_shard_index(key.hash),
        }
    }

    #[inline(always)]
    fn read_clock(&self) -> Now {
        clock::now()
    }

    #[inline(always)]
    fn try_decide_inline(
        &self,
        mode: Mode,
        check: &LimitCheck,
        now: Option<Micros>,
    ) -> Option<Decision> {
        self.try_decide_packed(mode, check, now)
    }

    #[inline(always)]
    fn sweep_if_due(&self, location: Location, time: CallTime) {
        location.table.sweep_if_due(time.now);
    }

    /// Where memory is short, the expired keys of idle limits go too.
    fn reclaim(&self, Location { table, shard, .. }: Location, CallTime { now, .. }: CallTime) {
        let is_out_of_memory = !table.get_usage().can_add_key();
        table.sweeper.reclaim(now, shard, |index| {
            let sweep = |table: &Table| 1 + table.sweep_shard(index, now, 0).0;
            if is_out_of_memory {
                self.tables.iter().map(|table| sweep(table)).sum()
            } else {
                sweep(table)
            }
        });
    }

    #[inline(always)]
    fn select<'t: 'a, 'a, A: Arity>(
        &'t self,
        locations: &'a [Location<'t>],
    ) -> LockedShards<'a, A> {
        LockedShards::new(locations)
    }

    fn clear(&self, namespace: &Namespace) -> Result<()> {
        self.tables.get(namespace).inspect(|table| table.clear());
        Ok(())
    }
}

impl Backend for Memory {
    fn kind(&self) -> StoreKind {
        StoreKind::Memory
    }

    fn execute(&self, operation: &Operation) -> Reply {
        local::execute(self, operation)
    }

    fn read_state(&self, check: &LimitCheck) -> Option<KeySnapshot> {
        seed::read_state(self, check)
    }

    fn seed(
        &self,
        check: &LimitCheck,
        snapshot: &KeySnapshot,
        previous: Option<&KeySnapshot>,
        now: Option<Micros>,
    ) -> Result<(), Failure> {
        seed::seed(self, check, snapshot, previous, now)
    }

    fn sweep(&self, namespace: &Namespace, now: Option<Micros>) -> Result<usize> {
        let table = self.tables.get(namespace);
        Ok(table.map_or(0, |table| table.sweep_all(clock::resolve_now(now))))
    }

    fn count(&self, namespace: &Namespace, key: &[u8], event: Event) {
        let location = self.locate(namespace, key, namespace.hasher.hash(key));
        let _shard = location.table.lock(location.shard);
        location
            .table
            .counters
            .own(location.shard)
            .count(event, location.key.hash, key);
    }

    fn get_stats(&self, namespace: &Namespace) -> Stats {
        self.tables
            .get(namespace)
            .map(|table| table.get_stats())
            .unwrap_or_default()
    }

    fn list_denied_keys(&self, namespace: &Namespace) -> Vec<Denied> {
        self.tables
            .get(namespace)
            .map(|table| table.list_denied_keys())
            .unwrap_or_default()
    }
}
