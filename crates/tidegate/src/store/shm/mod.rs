//! The shared-memory store: one segment for all the processes of an application.
//!
//! A segment is split into shards (`layout`), and a key's digest picks one. A `shard` has its own
//! `lock`, journal, index and records, and grows or shrinks by a `rebuild`. The `saver` copies
//! long-lived records to a `state_file`. A segment can also be private to one process, which is the
//! only kind on systems other than Linux.

mod address;
mod area;
mod denied;
#[cfg(target_os = "linux")]
mod file;
mod header;
#[cfg(target_os = "linux")]
mod host_clock;
mod layout;
mod lock;
mod locked;
mod mapping;
mod rebuild;
mod region;
mod saver;
mod segment;
mod shard;
#[cfg(target_os = "linux")]
mod shared;
mod state_file;
mod table;
mod transfer;
#[cfg(target_os = "linux")]
mod version_1;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::address::Address;
use self::lock::Waiter;
use self::segment::Segment;
pub(super) use self::state_file::remove_state_file_if_expired;
use self::table::SegmentTable;
use super::arity::{Arity, Single};
use super::backend::Backend;
use super::memory::Memory;
use super::namespace::{Namespace, NamespaceMap};
use super::operation::{Failure, KeySnapshot, LimitCheck, Mode, Operation, Reply};
use super::options::StoreOptions;
use super::record::Record;
use super::seed;
use super::table::{CallTime, KeyTable, LockedKeys};
use super::{capacity, local};
use crate::clock;
use crate::decision::Decision;
use crate::error::{Error, ErrorCode, Result};
use crate::fork::PerProcess;
use crate::metrics::{Denied, DeniedKeys, Event, Stats};
use crate::store_kind::StoreKind;
use crate::time::{Micros, Now};

pub(super) struct Shm {
    address: Address,
    options: StoreOptions,
    /// Where calls go while the segment is unavailable.
    fallback: Arc<Memory>,
    /// A forked child opens the segment again: it needs its own owner id, and may be another user.
    table: PerProcess<SegmentTable>,
    is_closed: AtomicBool,
}

impl Shm {
    /// Opens the segment that `options.url` names.
    pub fn open(options: &StoreOptions, fallback: Arc<Memory>) -> Result<Self> {
        if cfg!(not(target_os = "linux")) {
            let message = "the shared-memory store needs Linux; write \"redis://HOST\" to share counts \
                           between processes, or \"memory://\" for one process";
            return Err(Error::invalid(ErrorCode::InvalidStore, message));
        }
        let address = Address::parse(&options.url)?;
        let address = options
            .state_file
            .iter()
            .cloned()
            .fold(address, Address::with_state_file);
        Self::at(address, options, fallback)
    }

    pub fn at(address: Address, options: &StoreOptions, fallback: Arc<Memory>) -> Result<Self> {
        let store = Self {
            address,
            options: options.clone(),
            fallback,
            table: PerProcess::new(),
            is_closed: AtomicBool::new(false),
        };
        store.get_table()?;
        Ok(store)
    }

    /// Its location, for the log.
    pub fn describe(&self) -> String {
        self.address.describe()
    }

    /// Decides and counts under one lock.
    #[inline(always)]
    pub fn decide<A: Arity>(
        &self,
        mode: Mode,
        checks: &[LimitCheck],
        now: Option<Micros>,
    ) -> Result<A::List<Decision>, Failure> {
        local::decide::<A>(
            self.get_table().map_err(classify_error)?,
            mode,
            checks,
            now,
            true,
        )
    }

    #[inline(always)]
    fn get_table(&self) -> Result<&SegmentTable> {
        match self.table.get().filter(|_| !self.is_closed.load(Relaxed)) {
            Some(table) => Ok(table),
            None => self.open_table(),
        }
    }

    #[cold]
    fn open_table(&self) -> Result<&SegmentTable> {
        if self.is_closed.load(Relaxed) {
            return Err(Error::store(
                ErrorCode::StoreClosed,
                "this store has been closed",
            ));
        }
        let (address, options) = (&self.address, &self.options);
        let requested = address.size.into_iter().chain(options.max_memory).min();
        let (segment, ceiling) = open_segment(
            address,
            requested.unwrap_or_else(capacity::get_default_ceiling),
        )
        .map_err(|cause| {
            let message = format!("cannot use shared memory {}: {cause}", address.describe());
            Error::store(ErrorCode::StoreUnusable, message)
        })?;
        let geometry = segment.region.geometry;
        if requested.is_some() && ceiling > geometry.get_capacity() + (1 << 12) {
            log::warn!(
                target: "tidegate",
                "{} was created to grow to at most {} bytes, not {ceiling}; to enlarge it, remove the file and restart",
                address.describe(),
                geometry.get_capacity()
            );
        }
        segment.maintain();
        Ok(self.table.keep(SegmentTable {
            segment,
            address: address.clone(),
            waiter: Waiter::new(options.timeout, options.around_wait),
            max_keys: options.max_keys as u64,
            shard_ceiling: geometry.get_shard_ceiling(ceiling),
            fallback: Arc::clone(&self.fallback),
            namespaces: NamespaceMap::default(),
        }))
    }
}

/// The segment at `address`, and `ceiling` lowered to three quarters of its file system.
fn open_segment(address: &Address, ceiling: u64) -> io::Result<(Arc<Segment>, u64)> {
    #[cfg(target_os = "linux")]
    if !address.is_private {
        let ceiling =
            ceiling.min(file::measure_file_system().map_or(u64::MAX, |(size, _)| size / 4 * 3));
        return Ok((shared::open(address, ceiling)?, ceiling));
    }
    Ok((Segment::open_private(address, ceiling)?, ceiling))
}

#[cold]
fn classify_error(error: Error) -> Failure {
    match error.code() {
        ErrorCode::StoreClosed => Failure::Fatal(error),
        _ => Failure::Unreached(error),
    }
}

impl Backend for Shm {
    fn kind(&self) -> StoreKind {
        if self.address.is_private {
            StoreKind::Memory
        } else {
            StoreKind::SharedMemory
        }
    }

    fn execute(&self, operation: &Operation) -> Reply {
        local::execute(self.get_table().map_err(classify_error)?, operation)
    }

    fn get_fallback(&self) -> Option<&dyn Backend> {
        Some(&*self.fallback)
    }

    fn read_last_state(&self, check: &LimitCheck) -> Option<KeySnapshot> {
        let (table, namespace) = (self.get_table().ok()?, &check.handle.namespace);
        let words = table.read_committed(&table.locate(
            namespace,
            check.key,
            namespace.hasher.hash(check.key),
        ))?;
        let record = Record::open(&words, None, 0);
        Some(seed::copy_snapshot(&record, check.rule))
    }

    fn read_state(&self, check: &LimitCheck) -> Option<KeySnapshot> {
        seed::read_state(self.get_table().ok()?, check)
    }

    fn seed(
        &self,
        check: &LimitCheck,
        snapshot: &KeySnapshot,
        previous: Option<&KeySnapshot>,
        now: Option<Micros>,
    ) -> Result<(), Failure> {
        let table = self.get_table().map_err(classify_error)?;
        seed::seed(table, check, snapshot, previous, now)
    }

    fn read_clock(&self) -> Now {
        (self.get_table()).map_or_else(|_| clock::now(), KeyTable::read_clock)
    }

    fn get_clock_skew(&self) -> i64 {
        (self.get_table()).map_or(0, |table| table.segment.region.clock_shift as i64)
    }

    fn sweep(&self, namespace: &Namespace, now_override: Option<Micros>) -> Result<usize> {
        let table = self.get_table()?;
        let limit = table.get_namespace(namespace);
        let expiry = table.get_expiry(limit, Some(CallTime::resolve(table, now_override).now));
        let mut removed_count = self.fallback.sweep(namespace, now_override)?;
        for index in 0..table.segment.region.geometry.shard_count {
            removed_count += table.sweep_shard(&mut *table.lock_shard(index)?, limit, expiry)?;
        }
        Ok(removed_count)
    }

    fn count(&self, namespace: &Namespace, key: &[u8], event: Event) {
        let counted = self.get_table().map_err(classify_error).and_then(|table| {
            let location = [table.locate(namespace, key, namespace.hasher.hash(key))];
            let mut locked =
                table.lock::<Single>(&location, &mut CallTime::resolve(table, Some(0)))?;
            locked.count(0, key, event);
            locked.commit()
        });
        counted.unwrap_or_else(|_| self.fallback.count(namespace, key, event));
    }

    fn get_stats(&self, namespace: &Namespace) -> Stats {
        let mut stats = Stats {
            store: self.kind(),
            ..self.fallback.get_stats(namespace)
        };
        if let Ok(table) = self.get_table() {
            table.read_headers(namespace, |_, header| {
                stats = stats.plus(header.get_stats())
            });
        }
        stats
    }

    fn list_denied_keys(&self, namespace: &Namespace) -> Vec<Denied> {
        let mut keys = self.fallback.list_denied_keys(namespace);
        if let Ok(table) = self.get_table() {
            table.read_headers(namespace, |shard, header| {
                keys.extend(
                    shard
                        .find_denied_keys(header)
                        .into_iter()
                        .flat_map(DeniedKeys::list),
                );
            });
        }
        keys
    }

    /// Identifies both the segment, by its secret, and `namespace` in it.
    fn get_counters_id(&self, namespace: &Namespace) -> Option<u64> {
        let table = self.get_table().ok()?;
        Some(
            table
                .segment
                .region
                .digest(table.get_namespace(namespace).id, &[])
                .0,
        )
    }

    /// Another thread may be in the middle of a call, so the mapping itself goes with the store.
    fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }
}
