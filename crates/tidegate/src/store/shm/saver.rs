//! Saving a segment's long-lived records to its state file, off the path of any decision.
//!
//! Each process that writes such a record starts a thread. The threads of all processes take turns,
//! and whichever has the turn saves the changes of all.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::layout::{IndexEntry, control, header};
use super::lock::Waiter;
use super::region::Region;
use super::shard::Shard;
use super::state_file::{self, Frame};
use crate::time::{HOUR, Micros};

/// A record is saved if, when it is written, it will not expire for this long.
pub(super) const MIN_SAVED_LIFETIME: Micros = HOUR;

/// The pause between saves is this many times the last one's duration, within these bounds.
const PAUSE_FACTOR: u32 = 30;
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How long a save waits for a shard, and an exiting process for another's save.
const SHARD_TIMEOUT: Duration = Duration::from_millis(250);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A new snapshot is written once the file has doubled, and grown by this much.
const MIN_APPENDED_BYTES: u64 = 1 << 20;

pub(super) struct Saver {
    path: PathBuf,
    /// Whether this process has started its thread.
    pub is_started: AtomicBool,
    waiter: Waiter,
    progress: Mutex<Progress>,
    /// A logger may run any code, so the thread leaves its error for a caller to log.
    error: Mutex<Option<String>>,
}

#[derive(Default)]
struct Progress {
    /// The file, if it has appended frames that are not yet on disk, and when the first was written.
    unsynced: Option<(File, Instant)>,
    has_failed: bool,
    is_stopped: bool,
}

impl Saver {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            is_started: AtomicBool::new(false),
            waiter: Waiter::new(SHARD_TIMEOUT, |wait| wait()),
            progress: Mutex::default(),
            error: Mutex::default(),
        }
    }

    /// The body of the thread: saves what has changed whenever no other process is saving.
    pub fn run(&self, region: &Region) {
        loop {
            let (mut progress, started) = (self.progress.lock(), Instant::now());
            if progress.is_stopped {
                let _ = progress.sync(Duration::ZERO);
                return;
            }
            let result = self.try_save(region, &mut progress);
            let mut pause = (started.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
            if let Err(error) = result.and_then(|_| progress.sync(SYNC_INTERVAL)) {
                if !std::mem::replace(&mut progress.has_failed, true) {
                    *self.error.lock() = Some(self.describe_failure(&error));
                }
                pause = RETRY_PAUSE;
            }
            drop(progress);
            std::thread::sleep(pause);
        }
    }

    /// Saves what has changed, and ends the thread. Unless `waits_for_disk`, the thread syncs the file
    /// before it ends. Nobody is left to tell of a failure.
    pub fn stop(&self, region: &Region, waits_for_disk: bool) {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        if let Some(mut progress) = self.progress.try_lock_until(deadline) {
            while matches!(self.try_save(region, &mut progress), Ok(false))
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            progress.is_stopped = true;
            if waits_for_disk {
                let _ = progress.sync(Duration::ZERO);
            }
        }
    }

    /// The log line for the first failure, once.
    pub fn take_error(&self) -> Option<String> {
        self.error.lock().take()
    }

    /// The log line for a state directory that cannot be written, if it is one. It is then not
    /// reported again by [`take_error`](Self::take_error).
    pub fn check_directory(&self) -> Option<String> {
        let error = state_file::check_directory(&self.path).err()?;
        self.progress.lock().has_failed = true;
        Some(self.describe_failure(&error))
    }

    fn describe_failure(&self, error: &io::Error) -> String {
        format!(
            "cannot write the state file {} ({error}), so quotas and bans will not survive a reboot; set TIDEGATE_STATE_DIRECTORY to a writable directory",
            self.path.display()
        )
    }

    /// False if another process has the turn.
    fn try_save(&self, region: &Region, progress: &mut Progress) -> io::Result<bool> {
        if !has_unsaved_changes(region) {
            return Ok(true);
        }
        let turn = &region.get_words()[header::SAVER];
        let holder = turn.load(Acquire);
        if holder != 0 && region.is_alive(holder)
            || turn
                .compare_exchange(holder, region.owner_id, AcqRel, Relaxed)
                .is_err()
        {
            return Ok(false);
        }
        let result = self.save(region, progress);
        if result.is_err() {
            request_snapshot(region);
        }
        turn.store(0, Release);
        result.map(|()| true)
    }

    fn save(&self, region: &Region, progress: &mut Progress) -> io::Result<()> {
        let words = region.get_words();
        // It stays 0 if this process dies, so that the next save is a snapshot.
        let saved_bytes = words[header::SAVED_BYTES].swap(0, Relaxed);
        let snapshot_bytes = words[header::SNAPSHOT_BYTES].load(Relaxed);
        let can_append = words[header::NEEDS_SNAPSHOT].swap(0, Relaxed) == 0
            && (1..snapshot_bytes
                .saturating_mul(2)
                .saturating_add(MIN_APPENDED_BYTES))
                .contains(&saved_bytes);
        let file = can_append
            .then(|| File::options().append(true).open(&self.path).ok())
            .flatten();
        let length = match file
            .filter(|file| file.metadata().is_ok_and(|it| it.len() == saved_bytes))
        {
            Some(mut file) => {
                let appended_bytes = self.write_frames(region, &mut file, IndexEntry::UNSAVED)?;
                let since = progress
                    .unsynced
                    .take()
                    .map_or_else(Instant::now, |it| it.1);
                progress.unsynced = Some((file, since));
                saved_bytes + appended_bytes
            }
            None => {
                let write_frames =
                    |file: &mut File| self.write_frames(region, file, IndexEntry::PERSISTENT);
                let length = state_file::write_snapshot(&self.path, region, write_frames)?;
                words[header::SNAPSHOT_BYTES].store(length, Relaxed);
                length
            }
        };
        words[header::SAVED_BYTES].store(length, Relaxed);
        Ok(())
    }

    /// Writes the records that have `flags`, a frame for each shard. No lock is held while writing.
    fn write_frames(&self, region: &Region, file: &mut File, flags: u64) -> io::Result<u64> {
        let (mut frame, mut written_bytes) = (Frame::default(), 0);
        let is_snapshot = flags == IndexEntry::PERSISTENT;
        for index in
            (0..region.geometry.shard_count).filter(|it| is_snapshot || is_unsaved(region, *it))
        {
            match self.waiter.lock(region, index) {
                Ok(shard) => shard.export(flags, |record| frame.push(record)),
                Err(_) if is_snapshot => {
                    return Err(io::Error::new(
                        io::ErrorKind::TimedOut,
                        "a stopped process holds a lock",
                    ));
                }
                // It stays unsaved until the next turn.
                Err(_) => {}
            }
            written_bytes += frame.flush(file)?;
        }
        Ok(written_bytes)
    }
}

impl Progress {
    /// Waits for the disk, if a frame was appended at least `min_age` ago.
    fn sync(&mut self, min_age: Duration) -> io::Result<()> {
        let due = self
            .unsynced
            .take_if(|(_, since)| since.elapsed() >= min_age);
        due.map_or(Ok(()), |(file, _)| file.sync_data())
    }
}

/// Makes the next save write the state file whole.
pub(super) fn request_snapshot(region: &Region) {
    region.get_words()[header::NEEDS_SNAPSHOT].store(1, Relaxed);
}

/// True also while a save is in progress, and after its process has died.
pub(super) fn has_unsaved_changes(region: &Region) -> bool {
    (0..region.geometry.shard_count).any(|index| is_unsaved(region, index))
        || [header::NEEDS_SNAPSHOT, header::SAVER]
            .iter()
            .any(|word| region.get_words()[*word].load(Relaxed) != 0)
}

fn is_unsaved(region: &Region, index: usize) -> bool {
    Shard::new(region, index).control[control::UNSAVED].load(Relaxed) != 0
}
