//! Opening, allocating and locking a segment's file.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, Flock, FlockArg, fallocate, fcntl, posix_fallocate};
use nix::sys::statvfs::{Statvfs, fstatvfs, statvfs};
use nix::unistd::geteuid;

use super::address::DIRECTORY;
use super::mapping::LockHolder;

/// How long to let another process finish creating a segment before creating one as well.
const CREATION_TIMEOUT: Duration = Duration::from_secs(2);
/// New keys leave this much of the file system free, or an eighth if that is less, so that shards
/// can still be rebuilt.
const SPARE_MARGIN_BYTES: u64 = 64 << 20;

/// A segment's file, with a kernel lock on the byte at this process's owner id. The kernel releases
/// that when the process dies, so that others can tell a dead lock holder from a slow one.
pub(super) struct SharedFile {
    file: File,
    _owner_lock: LockHolder,
}

impl SharedFile {
    /// `None` if the file is being removed.
    pub fn join(file: File, owner_id: u64) -> io::Result<Option<Self>> {
        // Opened again, it has locks of its own.
        let locked = get_open_options().open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        if !set_lock(&locked, libc::F_WRLCK, owner_id, 1)? || file.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        Ok(Some(Self {
            file,
            _owner_lock: LockHolder::new(locked)?,
        }))
    }

    pub fn get_inode(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.ino())
    }

    pub fn allocate(&self, bytes: Range<u64>) -> io::Result<()> {
        allocate(&self.file, bytes)
    }

    /// Where holes cannot be punched, the pages stay and are used again.
    pub fn deallocate(&self, bytes: Range<u64>) {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let _ = fallocate(
            &self.file,
            flags,
            bytes.start as _,
            (bytes.end - bytes.start) as _,
        );
    }

    pub fn count_spare_bytes(&self) -> Option<u64> {
        let (size, free) = get_size_and_free_bytes(fstatvfs(&self.file).ok()?)?;
        Some(free.saturating_sub(SPARE_MARGIN_BYTES.min(size / 8)))
    }

    /// Whether a running process has the id `owner_id`. In doubt, one has.
    pub fn is_owner_alive(&self, owner_id: u64) -> bool {
        let mut lock = describe_lock(libc::F_WRLCK, owner_id, 1);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
            || i32::from(lock.l_type) != libc::F_UNLCK
    }

    /// Runs `action` if no process but `owner_id` has the file open. None can open it meanwhile.
    pub fn run_exclusively<T>(
        &self,
        owner_id: u64,
        action: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let is_alone = set_lock(&self.file, libc::F_WRLCK, 0, owner_id)?
            && set_lock(&self.file, libc::F_WRLCK, owner_id + 1, 0)?
            && self.file.metadata()?.nlink() > 0;
        let output = is_alone.then(action).transpose();
        set_lock(&self.file, libc::F_UNLCK, 0, 0)?;
        output
    }
}

/// The size and free bytes of the file system that holds segments, if it has a size.
pub(super) fn measure_file_system() -> Option<(u64, u64)> {
    get_size_and_free_bytes(statvfs(DIRECTORY).ok()?)
}

#[allow(
    clippy::useless_conversion,
    reason = "the fields are 32 bits wide on some systems"
)]
fn get_size_and_free_bytes(status: Statvfs) -> Option<(u64, u64)> {
    let to_bytes = |blocks| u64::from(blocks).saturating_mul(status.fragment_size().into());
    (status.blocks() > 0).then(|| {
        (
            to_bytes(status.blocks()),
            to_bytes(status.blocks_available()),
        )
    })
}

/// Opens the file at `path`, if it is this user's alone.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let refuse = |cause: &str| Err(io::Error::other(format!("{cause}; remove it")));
    let file = match get_open_options().custom_flags(libc::O_NOFOLLOW).open(path) {
        Err(_) if path.is_symlink() => return refuse("it is a symbolic link"),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return refuse("it belongs to another user, or its owner may not write it");
        }
        opened => opened?,
    };
    let status = file.metadata()?;
    if !status.is_file() {
        refuse("it is not a regular file")
    } else if status.uid() != geteuid().as_raw() {
        refuse("it belongs to another user")
    } else if status.mode() & 0o077 != 0 {
        refuse("other users have access to it")
    } else {
        Ok(file)
    }
}

pub(super) fn allocate(file: &File, bytes: Range<u64>) -> io::Result<()> {
    let length = bytes.end - bytes.start;
    loop {
        match posix_fallocate(file, bytes.start as _, length as _) {
            Ok(()) => return Ok(()),
            Err(Errno::EINTR) => {}
            Err(error) => {
                let kind = match error {
                    Errno::ENOSPC | Errno::ENOMEM => ErrorKind::StorageFull,
                    _ => ErrorKind::Other,
                };
                let message = format!(
                    "{DIRECTORY} has no room for {length} bytes ({}); enlarge it (in Docker, --shm-size)",
                    error.desc()
                );
                return Err(io::Error::new(kind, message));
            }
        }
    }
}

/// Waits until no other process is creating a segment, or until `path` exists. Workers that all
/// restored a segment at once could fill a directory that has space for one.
pub(super) fn lock_directory(path: &Path) -> io::Result<Option<Flock<File>>> {
    let (mut directory, started) = (File::open(DIRECTORY)?, Instant::now());
    while started.elapsed() < CREATION_TIMEOUT && !path.exists() {
        match Flock::lock(directory, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => return Ok(Some(lock)),
            Err((returned, _)) => directory = returned,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(None)
}

/// Unlinks `path` if no process holds an OFD lock on it. None can take one meanwhile.
pub(super) fn remove_if_unused(path: &Path) -> io::Result<()> {
    let file = open(path)?;
    if set_lock(&file, libc::F_WRLCK, 0, 0)? && file.metadata()?.nlink() > 0 {
        std::fs::remove_file(path)?;
    }
    Ok(())
}

/// False if another open file description holds a lock on those bytes.
fn set_lock(file: &File, kind: libc::c_int, start: u64, length: u64) -> io::Result<bool> {
    match fcntl(
        file,
        FcntlArg::F_OFD_SETLK(&describe_lock(kind, start, length)),
    ) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// A `length` of 0 reaches to every later byte.
fn describe_lock(kind: libc::c_int, start: u64, length: u64) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: length as _,
        l_pid: 0,
    }
}

fn get_open_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    options
}
