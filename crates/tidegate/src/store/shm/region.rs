//! One process's view of a segment's memory: its header, its clock and the pages behind it.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use siphasher::sip::SipHasher13;

#[cfg(target_os = "linux")]
use super::file::SharedFile;
use super::layout::{Digest, Geometry, MAGIC, VERSION, WORD_BYTES, header};
use super::mapping::Mapping;
use crate::clock;
use crate::store::record::Word;
use crate::time::{Micros, Now};

/// The part of the header that never changes.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub geometry: Geometry,
    /// Clients choose the keys, so their digests are keyed by this.
    pub secret: Digest,
    pub clock_offset: Micros,
}

pub(super) type HeaderWords = [u64; header::CHECKSUM + 1];

pub(super) fn compute_checksum(words: &[u64]) -> u64 {
    let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    SipHasher13::new().hash(&bytes)
}

pub(super) fn generate_secret() -> io::Result<Digest> {
    let generate = || getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
    Ok(Digest(generate()?, generate()?))
}

impl Identity {
    pub fn to_words(self) -> HeaderWords {
        let mut words = HeaderWords::default();
        words[header::MAGIC] = MAGIC;
        words[header::VERSION] = VERSION;
        words[header::GEOMETRY] = self.geometry.to_bits();
        words[header::SECRET..][..2].copy_from_slice(&[self.secret.0, self.secret.1]);
        words[header::CLOCK_OFFSET] = self.clock_offset;
        words[header::CHECKSUM] = compute_checksum(&words[..header::CHECKSUM]);
        words
    }

    /// `None` unless `words` are the header of a segment of this version.
    #[cfg(target_os = "linux")]
    pub fn from_words(words: HeaderWords) -> Option<Self> {
        let identity = Self {
            geometry: Geometry::from_bits(words[header::GEOMETRY])?,
            secret: Digest(words[header::SECRET], words[header::SECRET + 1]),
            clock_offset: words[header::CLOCK_OFFSET],
        };
        (identity.to_words() == words).then_some(identity)
    }
}

pub(super) struct Region {
    pub geometry: Geometry,
    pub secret: Digest,
    /// The number that this process writes in the locks that it holds.
    pub owner_id: u64,
    /// The segment's time less this process's own, wrapping.
    pub clock_shift: Micros,
    mapping: Mapping,
    /// `None` if no other process can map it.
    #[cfg(target_os = "linux")]
    file: Option<SharedFile>,
}

impl Region {
    pub fn map_private(geometry: Geometry, secret: Digest) -> io::Result<Self> {
        let bytes = geometry
            .count_bytes()
            .try_into()
            .map_err(io::Error::other)?;
        let region = Self {
            geometry,
            secret,
            owner_id: 1,
            clock_shift: 0,
            mapping: Mapping::map_private(bytes)?,
            #[cfg(target_os = "linux")]
            file: None,
        };
        let words = Identity {
            geometry,
            secret,
            clock_offset: 0,
        }
        .to_words();
        region
            .get_words()
            .iter()
            .zip(words)
            .for_each(|(word, value)| word.store(value, Relaxed));
        Ok(region)
    }

    /// `None` if the file is being removed.
    #[cfg(target_os = "linux")]
    pub fn map_file(file: std::fs::File, identity: Identity) -> io::Result<Option<Self>> {
        let Identity {
            geometry,
            secret,
            clock_offset,
        } = identity;
        super::file::allocate(&file, to_bytes(0..geometry.count_fixed_words()))?;
        let mapping = Mapping::map_file(
            &file,
            geometry
                .count_bytes()
                .try_into()
                .map_err(io::Error::other)?,
        )?;
        let owner_count = mapping.get_words()[header::OWNER_COUNT].fetch_add(1, Relaxed);
        let owner_id = owner_count % super::lock::MAX_OWNER_ID + 1;
        let clock_shift = clock_offset.wrapping_sub(super::host_clock::measure_process_offset()?);
        Ok(SharedFile::join(file, owner_id)?.map(|file| Self {
            geometry,
            secret,
            owner_id,
            clock_shift,
            mapping,
            file: Some(file),
        }))
    }

    #[inline(always)]
    pub fn get_words(&self) -> &[Word] {
        self.mapping.get_words()
    }

    #[inline(always)]
    pub fn digest(&self, namespace: Digest, key: &[u8]) -> Digest {
        let (first, second) = (self.secret.0 ^ namespace.0, self.secret.1 ^ namespace.1);
        let digest = siphasher::sip128::SipHasher13::new_with_keys(first, second).hash(key);
        Digest(digest.h1, digest.h2)
    }

    /// The time that all who share the segment read.
    #[inline(always)]
    pub fn read_clock(&self) -> Now {
        let own = clock::now();
        Now {
            monotonic: own.monotonic.wrapping_add(self.clock_shift),
            ..own
        }
    }

    /// Allocates the memory behind `words`, since touching a page that cannot be had is a SIGBUS.
    pub fn back(&self, words: Range<usize>) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(file) = &self.file {
            return file.allocate(to_bytes(words));
        }
        let _ = words;
        Ok(())
    }

    /// Returns the memory behind area `number` of `shard` to the system.
    pub fn release_area(&self, shard: usize, number: usize) {
        let start = self.geometry.get_area_start(shard, number);
        let bytes = to_bytes(start..start + self.geometry.area_words);
        #[cfg(target_os = "linux")]
        if let Some(file) = &self.file {
            return file.deallocate(bytes);
        }
        self.mapping
            .release_private(bytes.start as usize..bytes.end as usize);
    }

    /// The free bytes of the file system that the segment may take, if there is a bound.
    pub fn count_spare_bytes(&self) -> Option<u64> {
        #[cfg(target_os = "linux")]
        if let Some(file) = &self.file {
            return file.count_spare_bytes();
        }
        None
    }

    /// Whether the process `owner_id` is running. In doubt, it is.
    pub fn is_alive(&self, owner_id: u64) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(file) = &self.file {
            return file.is_owner_alive(owner_id);
        }
        owner_id == self.owner_id
    }

    #[cfg(target_os = "linux")]
    pub fn get_file(&self) -> Option<&SharedFile> {
        self.file.as_ref()
    }
}

fn to_bytes(words: Range<usize>) -> Range<u64> {
    words.start as u64 * WORD_BYTES..words.end as u64 * WORD_BYTES
}
