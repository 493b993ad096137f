//! The file that holds a segment's long-lived records. Any change here needs a new [`VERSION`].
//!
//! It is little-endian 64-bit words: a header, then frames. A frame is its length in words, its
//! checksum, and entries. The first frames are a snapshot, which replaces the file atomically; later
//! ones are appended, and a later record replaces an earlier one.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use siphasher::sip::SipHasher13;

use super::area::load;
use super::layout::{Digest, Geometry, IndexEntry, OFFSET_MASK, RecordId, RecordKind, WORD_BYTES};
use super::region::{Region, compute_checksum};
use super::transfer::PortableRecord;
use crate::clock;
use crate::store::capacity::SlotPlan;
use crate::store::record::{Word, get_record_time_left};
use crate::time::{GRACE, Now, micros};

const MAGIC: u64 = u64::from_le_bytes(*b"tidesave");
const VERSION: u64 = 1;
/// The magic, the version, the shard count, the secret (two words), the length of the file with the
/// snapshot alone, and the checksum of those.
const HEADER_WORDS: usize = 7;
const HEADER_BYTES: u64 = HEADER_WORDS as u64 * WORD_BYTES;
/// In place of a record's length: the next three words are the namespace and slot plan of the
/// records that follow.
const NAMESPACE_ENTRY: u64 = u64::MAX;

/// A frame that is being built.
#[derive(Default)]
pub(super) struct Frame {
    payload: Vec<u8>,
    namespace: Option<[u64; 3]>,
}

impl Frame {
    pub fn push(&mut self, record: PortableRecord) {
        let namespace = [
            record.namespace.0,
            record.namespace.1,
            record.slot_plan.map_or(0, SlotPlan::to_bits),
        ];
        if self.namespace.replace(namespace) != Some(namespace) {
            self.extend([NAMESPACE_ENTRY].into_iter().chain(namespace));
        }
        self.extend([record.body.len() as u64, record.id.0, record.id.1]);
        self.extend(record.body.iter().map(load));
    }

    /// Writes it unless it is empty, and starts a new one. Returns the bytes written.
    pub fn flush(&mut self, file: &mut File) -> io::Result<u64> {
        let payload = std::mem::take(self).payload;
        if payload.is_empty() {
            return Ok(0);
        }
        let head = [
            payload.len() as u64 / WORD_BYTES,
            SipHasher13::new().hash(&payload),
        ];
        let bytes = [head.map(u64::to_le_bytes).as_flattened(), &payload].concat();
        file.write_all(&bytes).map(|()| bytes.len() as u64)
    }

    fn extend(&mut self, words: impl IntoIterator<Item = u64>) {
        for word in words {
            self.payload.extend_from_slice(&word.to_le_bytes());
        }
    }
}

fn create_directory(path: &Path) -> io::Result<&Path> {
    let (directory, mut builder) = (path.parent().unwrap_or(path), fs::DirBuilder::new());
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(directory)
        .map(|()| directory)
}

/// Fails if no file can be written at `path`.
pub(super) fn check_directory(path: &Path) -> io::Result<()> {
    tempfile::tempfile_in(create_directory(path)?).map(drop)
}

/// An empty file beside `path` that only this user can read.
fn create_temporary_file(path: &Path) -> io::Result<(File, PathBuf)> {
    create_directory(path)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // One name, so that processes that are killed while saving leave no more than one file.
    let temporary_path = add_suffix(path, ".new");
    let _ = fs::remove_file(&temporary_path);
    Ok((
        options.write(true).create_new(true).open(&temporary_path)?,
        temporary_path,
    ))
}

/// Replaces the file at `path` with the frames that `write_frames` writes, or removes it if there are
/// none. Returns its length.
pub(super) fn write_snapshot(
    path: &Path,
    region: &Region,
    write_frames: impl FnOnce(&mut File) -> io::Result<u64>,
) -> io::Result<u64> {
    let (mut file, temporary_path) = create_temporary_file(path)?;
    let result = (|| {
        file.seek(io::SeekFrom::Start(HEADER_BYTES))?;
        let length = HEADER_BYTES + write_frames(&mut file)?;
        if length == HEADER_BYTES {
            return remove_file(path).map(|()| 0);
        }
        let Digest(first, second) = region.secret;
        let mut header = [
            MAGIC,
            VERSION,
            region.geometry.shard_count as u64,
            first,
            second,
            length,
            0,
        ];
        header[HEADER_WORDS - 1] = compute_checksum(&header[..HEADER_WORDS - 1]);
        file.rewind()?;
        file.write_all(header.map(u64::to_le_bytes).as_flattened())?;
        file.sync_all()?;
        fs::rename(&temporary_path, path)?;
        #[cfg(unix)]
        File::open(path.parent().unwrap_or(path))?.sync_all()?;
        Ok(length)
    })();
    let _ = fs::remove_file(temporary_path);
    result
}

pub(super) struct Reader {
    file: BufReader<File>,
    pub shard_count: usize,
    pub secret: Digest,
    pub snapshot_bytes: u64,
    pub file_bytes: u64,
}

fn corrupt(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

impl Reader {
    /// `None` if there is no file. A damaged one is `ErrorKind::InvalidData`.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            opened => opened?,
        };
        let file_bytes = file.metadata()?.len();
        let mut file = BufReader::new(file);
        let header @ [
            magic,
            version,
            shard_count,
            first,
            second,
            snapshot_bytes,
            checksum,
        ] = read_words(&mut file)?;
        let geometry = Geometry::from_bits(shard_count << 32 | super::layout::PAGE_WORDS as u64);
        let is_valid = (magic, version) == (MAGIC, VERSION)
            && checksum == compute_checksum(&header[..HEADER_WORDS - 1]);
        let geometry = geometry
            .filter(|_| is_valid)
            .ok_or_else(|| corrupt("its header is damaged, or of a later version"))?;
        Ok(Some(Self {
            file,
            shard_count: geometry.shard_count,
            secret: Digest(first, second),
            snapshot_bytes,
            file_bytes,
        }))
    }

    /// Imports the records into `region`, up to the first damaged frame.
    pub fn restore(&mut self, region: &Region) -> io::Result<()> {
        self.try_for_each_record(|record| region.import(record, IndexEntry::PERSISTENT))
    }

    fn try_for_each_record(
        &mut self,
        mut visit: impl FnMut(PortableRecord) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut position = HEADER_BYTES;
        while position < self.file_bytes.max(self.snapshot_bytes) {
            let [word_count, checksum] = read_words(&mut self.file)?;
            let mut payload = Vec::new();
            (&mut self.file)
                .take(word_count.saturating_mul(WORD_BYTES))
                .read_to_end(&mut payload)?;
            if payload.len() as u64 != word_count.saturating_mul(WORD_BYTES) {
                return Err(corrupt("it is truncated"));
            }
            if SipHasher13::new().hash(&payload) != checksum {
                return Err(corrupt("a checksum does not match"));
            }
            position += (2 + word_count) * WORD_BYTES;
            let words = Vec::from_iter(
                payload
                    .as_chunks()
                    .0
                    .iter()
                    .map(|it| Word::new(u64::from_le_bytes(*it))),
            );
            let (mut rest, mut namespace) = (&words[..], None);
            while !rest.is_empty() {
                let entry = parse_entry(&mut rest, &mut namespace)
                    .ok_or_else(|| corrupt("a record is malformed"))?;
                entry.map(&mut visit).transpose()?;
            }
        }
        Ok(())
    }
}

/// Takes one entry from `words`: a record, or else a new value of `namespace`. `None` if malformed.
fn parse_entry<'a>(
    words: &mut &'a [Word],
    namespace: &mut Option<[u64; 3]>,
) -> Option<Option<PortableRecord<'a>>> {
    let [length, first, second] = words
        .split_off(..3)?
        .first_chunk::<3>()?
        .each_ref()
        .map(load);
    if length == NAMESPACE_ENTRY {
        *namespace = Some([first, second, load(words.split_off_first()?)]);
        return Some(None);
    }
    let ([namespace_0, namespace_1, plan], id) = ((*namespace)?, RecordId(first, second));
    let is_valid = second & OFFSET_MASK == 0
        && matches!(id.get_kind(), RecordKind::Key | RecordKind::OverflowSlot);
    let record = PortableRecord {
        namespace: Digest(namespace_0, namespace_1),
        slot_plan: SlotPlan::from_bits(plan),
        id,
        body: words.split_off(..usize::try_from(length).ok()?)?,
    };
    is_valid.then_some(Some(record))
}

fn read_words<const N: usize>(file: &mut impl Read) -> io::Result<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    match file.read_exact(bytes.as_flattened_mut()) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(corrupt("it is truncated")),
        result => result.map(|()| bytes.map(u64::from_le_bytes)),
    }
}

/// Renames the file at `path`, which could not be read because of `cause`, and returns the log line.
pub(super) fn set_aside(path: &Path, cause: &io::Error) -> String {
    let new_path = add_suffix(path, ".corrupt");
    let outcome = match fs::rename(path, &new_path) {
        Ok(()) => format!("it was moved to {}", new_path.display()),
        Err(error) => format!("it cannot be moved aside ({error})"),
    };
    format!(
        "cannot read all of the state file {} ({cause}), so some counts may start from zero; {outcome}",
        path.display()
    )
}

/// Removes the state file at `path` if all its records have expired.
pub(in crate::store) fn remove_state_file_if_expired(path: &Path) -> io::Result<()> {
    let Some(mut reader) = Reader::open(path)? else {
        return Ok(());
    };
    let now = Now::fixed(micros(clock::system_time()));
    let scan = reader.try_for_each_record(|record| {
        match get_record_time_left(record.body, now) > -(GRACE as i64) {
            true => Err(ErrorKind::ResourceBusy.into()),
            false => Ok(()),
        }
    });
    match scan {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(()),
        result => result.and_then(|()| remove_file(path)),
    }
}

fn remove_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

fn add_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
