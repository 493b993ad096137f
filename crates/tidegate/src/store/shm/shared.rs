//! Finding, creating and removing the segments that processes share.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::sync::Arc;
use std::time::Duration;

use super::address::{self, Address, DIRECTORY};
use super::layout::{Geometry, VERSION};
use super::region::{HeaderWords, Identity, Region};
use super::segment::{Restore, Segment, SegmentKey};
use super::version_1::Version1;
use super::{file, host_clock};
use crate::store::record::get_record_time_left;
use crate::time::GRACE;

/// A name can be lost to a process that is removing the segment; this many times is a fault.
const MAX_ATTEMPTS: usize = 1000;
/// A segment with no `?size=` can grow to at least this, so that `max_memory` can be raised later.
const MIN_CAPACITY: u64 = 1 << 30;
/// The name of a segment that is being created starts with this, which no URL can.
const TEMPORARY_PREFIX: &str = "new@";

/// Opens the segment at `address`, creating it for `ceiling` bytes if there is none.
pub(super) fn open(address: &Address, ceiling: u64) -> io::Result<Arc<Segment>> {
    for _ in 0..MAX_ATTEMPTS {
        let opened = match file::open(&address.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => create(address, ceiling)?,
            opened => {
                let file = opened?;
                let identity = read_identity(&file)?;
                if let Some(segment) =
                    Segment::find_open(&SegmentKey::Inode(file.metadata()?.ino()))
                {
                    return Ok(segment);
                }
                Region::map_file(file, identity)?.map(|region| (region, Vec::new()))
            }
        };
        if let Some((region, errors)) = opened {
            let inode = region
                .get_file()
                .map_or(Ok(0), file::SharedFile::get_inode)?;
            return Ok(Segment::register(
                SegmentKey::Inode(inode),
                region,
                address,
                errors,
            ));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::Error::other("another process keeps it locked"))
}

/// The new segment and the errors to log. `None` if another process was first.
///
/// The file gets its name only once it is whole.
fn create(address: &Address, ceiling: u64) -> io::Result<Option<(Region, Vec<String>)>> {
    let path = address.path();
    let _directory_lock = file::lock_directory(&path)?;
    if path.exists() {
        return Ok(None);
    }
    for abandoned in Address::existing()
        .iter()
        .filter(|it| it.name().starts_with(TEMPORARY_PREFIX))
    {
        let _ = abandoned.remove_if_unused();
    }
    let capacity = address.size.unwrap_or(ceiling.max(MIN_CAPACITY));
    let version_1 = address
        .version_1_name
        .as_deref()
        .map(Version1::open)
        .transpose()?
        .flatten();
    // The state file is newer than any version 1 segment.
    let version_1 =
        version_1.filter(|_| !address.state_file.as_ref().is_some_and(|it| it.exists()));
    let mut restore = Restore::open(address);
    let identity = match &version_1 {
        Some(old) => Identity {
            geometry: Geometry::new(Geometry::count_shards(ceiling), capacity.max(2 * old.size)),
            secret: old.secret,
            clock_offset: old
                .clock_offset
                .wrapping_add(host_clock::read_namespace_offset()),
        },
        None => {
            let (geometry, secret) = restore.choose_layout(ceiling, capacity)?;
            Identity {
                geometry,
                secret,
                clock_offset: host_clock::measure_unix_offset()?,
            }
        }
    };
    let prefix = address::get_file_prefix(VERSION) + TEMPORARY_PREFIX;
    let (file, temporary_path) = tempfile::Builder::new()
        .prefix(&prefix)
        .tempfile_in(DIRECTORY)?
        .into_parts();
    file.set_permissions(Permissions::from_mode(0o600))?;
    file.set_len(identity.geometry.count_bytes())?;
    file::allocate(&file, 0..size_of::<HeaderWords>() as u64)?;
    file.write_all_at(identity.to_words().map(u64::to_ne_bytes).as_flattened(), 0)?;
    let Some(region) = Region::map_file(file, identity)? else {
        return Ok(None);
    };
    let errors = restore.apply(&region)?;
    if let Some(old) = &version_1 {
        old.import(&region, address.state_file.is_some())?;
    }
    match temporary_path.persist_noclobber(&path) {
        Err(failure)
            if matches!(
                failure.error.kind(),
                ErrorKind::AlreadyExists | ErrorKind::NotFound
            ) =>
        {
            return Ok(None);
        }
        result => result.map_err(|failure| failure.error)?,
    }
    if let Some(name) = version_1.and(address.version_1_name.as_deref()) {
        // It stays for as long as a worker of the previous release has it open.
        let _ = Address::remove_version_1_if_unused(name);
    }
    Ok(Some((region, errors)))
}

/// The fixed words at the start of a segment of any version.
pub(super) fn read_header(file: &File) -> io::Result<HeaderWords> {
    let mut bytes = HeaderWords::default().map(u64::to_ne_bytes);
    match file.read_exact_at(bytes.as_flattened_mut(), 0) {
        Ok(()) => Ok(bytes.map(u64::from_ne_bytes)),
        Err(_) => Err(refuse(&format!(
            "it is truncated to {} bytes",
            file.metadata()?.len()
        ))),
    }
}

fn read_identity(file: &File) -> io::Result<Identity> {
    let identity = Identity::from_words(read_header(file)?);
    let identity = identity.ok_or_else(|| refuse("it is damaged, or is not a segment"))?;
    let (length, size) = (file.metadata()?.len(), identity.geometry.count_bytes());
    if length < size {
        return Err(refuse(&format!(
            "it is truncated to {length} of {size} bytes"
        )));
    }
    Ok(identity)
}

fn refuse(cause: &str) -> io::Error {
    io::Error::other(format!("{cause}; remove it, and a new one is made"))
}

impl Address {
    /// Removes the segment if no process has it open and all its keys have expired.
    pub fn remove_if_expired(&self) -> io::Result<()> {
        let file = file::open(&self.path())?;
        let identity = read_identity(&file)?;
        let Some(region) = Region::map_file(file, identity)? else {
            return Ok(());
        };
        let segment_time = region.read_clock();
        let has_expired = |index| {
            region.try_lock_or_recover(index).is_some_and(|shard| {
                shard.iter_records(0).all(|(record, header)| {
                    get_record_time_left(record.get_body(), header.get_time(segment_time))
                        <= -(GRACE as i64)
                })
            })
        };
        let Some(file) = region.get_file() else {
            return Ok(());
        };
        file.run_exclusively(region.owner_id, || {
            let is_expired = (0..region.geometry.shard_count).all(has_expired);
            is_expired
                .then(|| std::fs::remove_file(self.path()))
                .transpose()
        })?;
        Ok(())
    }
}
