//! The identity of a master process, which names the segments that last only as long as it does.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::procfs;
use crate::metrics::key_id;
use crate::store::shm::Address;

/// No URL can name a segment with this prefix.
const PREFIX: &str = "auto@";

/// One run of a master process. Its id alone would not do: ids are reused, and containers that
/// share a `/dev/shm` each have their own.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct MasterId {
    namespace: u64,
    pid: u32,
    /// In clock ticks since boot.
    start_time: u64,
}

impl MasterId {
    pub fn read(pid: u32) -> io::Result<Self> {
        Ok(Self {
            namespace: fs::metadata("/proc/self/ns/pid")?.ino(),
            pid,
            start_time: read_start_time(pid)?.ok_or(io::ErrorKind::NotFound)?,
        })
    }

    pub fn format_segment_name(&self, application: &str) -> String {
        let (namespace, pid, start_time) = (self.namespace, self.pid, self.start_time);
        let application = &key_id(application)[..16];
        format!("{PREFIX}{namespace}.{pid}.{start_time}.{application}")
    }

    fn parse(segment_name: &str) -> Option<Self> {
        let mut parts = segment_name.strip_prefix(PREFIX)?.split('.');
        Some(Self {
            namespace: parts.next()?.parse().ok()?,
            pid: parts.next()?.parse().ok()?,
            start_time: parts.next()?.parse().ok()?,
        })
    }

    /// Meaningful only in its own pid namespace.
    fn has_exited(&self) -> bool {
        match read_start_time(self.pid) {
            Ok(start_time) => start_time != Some(self.start_time),
            // `/proc` may hide another user's process, but a signal of 0 still finds it.
            Err(_) => kill(Pid::from_raw(self.pid.cast_signed()), None) == Err(Errno::ESRCH),
        }
    }
}

/// When the process started; `None` if it is a zombie.
fn read_start_time(pid: u32) -> io::Result<Option<u64>> {
    let fields = procfs::read_stat_fields(pid)?;
    if matches!(fields.first().map(String::as_str), Some("Z" | "X")) {
        return Ok(None);
    }
    let start_time = fields.get(19).ok_or(io::ErrorKind::InvalidData)?.parse();
    start_time.map(Some).map_err(io::Error::other)
}

/// Removes this user's segments that nobody has open and whose master has exited.
///
/// A restarted container leaves a segment whose master cannot be looked up from here. Those go too
/// if `lacks_space`.
pub(super) fn remove_orphaned_segments(lacks_space: bool) {
    let Ok(own) = MasterId::read(std::process::id()) else {
        return;
    };
    let is_orphaned = |name: &str| {
        MasterId::parse(name).is_some_and(|master| {
            if master.namespace == own.namespace {
                master.has_exited()
            } else {
                lacks_space
            }
        })
    };
    // Another worker may remove a segment first. A failure is retried at the next start.
    for address in Address::existing() {
        if is_orphaned(address.name()) {
            let _ = address.remove_if_unused();
        }
    }
    for name in Address::list_version_1_names() {
        if is_orphaned(&name) {
            let _ = Address::remove_version_1_if_unused(&name);
        }
    }
}
