//! An open segment: its memory, and the saving of its long-lived records.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::address::Address;
use super::layout::{Digest, Geometry, header};
use super::mapping::call_at_exit;
use super::region::{Region, generate_secret};
use super::saver::{self, Saver};
use super::state_file::{self, Reader};
use crate::fork::{self, PerProcess};

/// What tells this process's segments apart, so that its stores on one share a mapping.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum SegmentKey {
    #[cfg(target_os = "linux")]
    Inode(u64),
    Private(String),
}

static OPEN_SEGMENTS: PerProcess<Mutex<HashMap<SegmentKey, Weak<Segment>>>> = PerProcess::new();

pub(super) struct Segment {
    pub region: Arc<Region>,
    pub saver: Option<Arc<Saver>>,
    /// A logger may run any code, so errors wait here for a call that holds no lock.
    pending_errors: Mutex<Vec<String>>,
    generation: u64,
}

impl Segment {
    pub fn find_open(key: &SegmentKey) -> Option<Arc<Self>> {
        OPEN_SEGMENTS.get_or_default().lock().get(key)?.upgrade()
    }

    /// The segment of `key`: the one that another thread has opened meanwhile, or else `region`.
    pub fn register(
        key: SegmentKey,
        region: Region,
        address: &Address,
        errors: Vec<String>,
    ) -> Arc<Self> {
        let mut open = OPEN_SEGMENTS.get_or_default().lock();
        if let Some(segment) = open.get(&key).and_then(Weak::upgrade) {
            return segment;
        }
        let segment = Arc::new(Self {
            region: Arc::new(region),
            saver: address.state_file.clone().map(Saver::new).map(Arc::new),
            pending_errors: Mutex::new(errors),
            generation: fork::generation(),
        });
        open.retain(|_, segment| segment.strong_count() > 0);
        open.insert(key, Arc::downgrade(&segment));
        segment
    }

    /// Opens a segment in this process's memory, which can grow to `ceiling` bytes.
    pub fn open_private(address: &Address, ceiling: u64) -> io::Result<Arc<Self>> {
        let key = SegmentKey::Private(address.name().into());
        if let Some(segment) = Self::find_open(&key) {
            return Ok(segment);
        }
        let mut restore = Restore::open(address);
        let (geometry, secret) = restore.choose_layout(ceiling, ceiling)?;
        let region = Region::map_private(geometry, secret)?;
        let errors = restore.apply(&region)?;
        Ok(Self::register(key, region, address, errors))
    }

    /// Starts this process's saving thread, if the segment has a state file and none is running.
    #[inline]
    pub fn start_saving(&self) {
        if let Some(saver) = self
            .saver
            .as_ref()
            .filter(|it| !it.is_started.load(Relaxed))
        {
            self.spawn_saver(saver);
        }
    }

    /// Takes over the saving of a process that has died, and logs errors. No lock may be held.
    pub fn maintain(&self) {
        if self.saver.is_some() && saver::has_unsaved_changes(&self.region) {
            self.start_saving();
        }
        let errors = std::mem::take(&mut *self.pending_errors.lock());
        errors
            .iter()
            .chain(&self.saver.as_ref().and_then(|it| it.take_error()))
            .for_each(|line| log::error!(target: "tidegate", "{line}"));
    }

    #[cold]
    fn spawn_saver(&self, saver: &Arc<Saver>) {
        static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
        if saver.is_started.swap(true, Relaxed) {
            return;
        }
        if !HAS_EXIT_HANDLER.swap(true, Relaxed) {
            call_at_exit(stop_savers);
        }
        if let Some(line) = saver.check_directory() {
            log::error!(target: "tidegate", "{line}");
        }
        let (saver, region) = (Arc::clone(saver), Arc::clone(&self.region));
        let builder = std::thread::Builder::new().name("tidegate-saver".into());
        let thread = builder.spawn(move || saver.run(&region));
        if let Err(error) = thread {
            log::error!(target: "tidegate", "cannot start a thread ({error}), so quotas and bans are saved only at exit");
        }
    }

    /// The saver, if this process has started it.
    fn get_started_saver(&self) -> Option<&Saver> {
        let saver = self
            .saver
            .as_deref()
            .filter(|it| it.is_started.load(Relaxed));
        saver.filter(|_| self.generation == fork::generation())
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.get_started_saver()
            .inspect(|saver| saver.stop(&self.region, false));
    }
}

extern "C" fn stop_savers() {
    let open = OPEN_SEGMENTS
        .get()
        .map(|open| Vec::from_iter(open.lock().values().filter_map(Weak::upgrade)));
    for segment in open.iter().flatten() {
        segment
            .get_started_saver()
            .inspect(|saver| saver.stop(&segment.region, true));
    }
}

/// The state file that a new segment starts from.
pub(super) struct Restore<'a> {
    source: Option<(&'a std::path::Path, Reader)>,
    errors: Vec<String>,
}

impl<'a> Restore<'a> {
    pub fn open(address: &'a Address) -> Self {
        let mut errors = Vec::new();
        let source = address.state_file.as_deref().and_then(|path| {
            let reader = Reader::open(path)
                .map_err(|cause| errors.push(state_file::set_aside(path, &cause)));
            Some((path, reader.ok()??))
        });
        Self { source, errors }
    }

    /// The geometry and secret of the new segment. Saved records need those that they had.
    pub fn choose_layout(&self, ceiling: u64, capacity: u64) -> io::Result<(Geometry, Digest)> {
        Ok(match &self.source {
            Some((_, reader)) => {
                let capacity = capacity.max(reader.file_bytes.saturating_mul(2));
                (Geometry::new(reader.shard_count, capacity), reader.secret)
            }
            None => (
                Geometry::new(Geometry::count_shards(ceiling), capacity),
                generate_secret()?,
            ),
        })
    }

    /// Imports the saved records into `region`, and returns the errors to log.
    pub fn apply(&mut self, region: &Region) -> io::Result<Vec<String>> {
        if let Some((path, mut reader)) = self.source.take() {
            match reader.restore(region) {
                Ok(()) => {
                    region.get_words()[header::SAVED_BYTES].store(reader.file_bytes, Relaxed);
                    region.get_words()[header::SNAPSHOT_BYTES]
                        .store(reader.snapshot_bytes, Relaxed);
                }
                Err(cause) if cause.kind() == io::ErrorKind::StorageFull => return Err(cause),
                Err(cause) => {
                    drop(reader);
                    self.errors.push(state_file::set_aside(path, &cause));
                    saver::request_snapshot(region);
                }
            }
        }
        Ok(std::mem::take(&mut self.errors))
    }
}
