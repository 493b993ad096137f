//! Importing a segment of format version 1.
//!
//! That is a header row and equal shards, in rows of 16 words. A shard is a control row, a journal,
//! tables of denied keys, hash buckets and *cells* of one row each. A link is the index of a cell,
//! and 0 is none. Namespaces form a circle, and so do the keys of each.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{Digest, IndexEntry, MAGIC, RecordId, RecordKind, WORD_BYTES};
use super::mapping::{DENIED_KEYS_WORDS, cast_denied_keys};
use super::rebuild::Expiry;
use super::region::{Region, compute_checksum};
use super::saver::{self, MIN_SAVED_LIFETIME};
use super::transfer::PortableRecord;
use super::{address, file, shared};
use crate::algorithm::{Count, Counts, Entry, Level, Log, MAX_DRAIN, MAX_USED, State};
use crate::rule::{AlgorithmSpec, Quota, Rate, SpecId};
use crate::store::evaluate::KeyState;
use crate::store::record::{Record, Word, get_record_time_left};
use crate::time::{MINUTE, Micros, Now};
use crate::validate::{MAX_COUNT, MAX_SPAN, MEMORY_SIZES};

const ROW_WORDS: usize = 16;
const JOURNAL_ENTRIES: usize = 128;
const DENIED_TABLE_WORDS: usize = 128;
const PAGE_ENTRIES: usize = 7;
/// A shard that a running process is writing to is read again, up to this often.
const MAX_READS: usize = 100;

type Cell = [u64; ROW_WORDS];

mod control {
    pub const LOCK: usize = 0;
    pub const JOURNAL_LENGTH: usize = 1;
    pub const DAMAGED: usize = 2;
    pub const NAMESPACES: usize = 6;
}

/// Every cell starts with its digest, and ends with the link to the next of its circle or list.
const NEXT: usize = 15;

mod namespace {
    pub const KEYS: usize = 5;
    pub const SWEPT_AT: usize = 6;
    pub const SEEN_AT: usize = 7;
    pub const DENIED_TABLE: usize = 8;
    pub const COUNTS: std::ops::Range<usize> = 9..14;
}

mod key {
    pub const BAN_END: usize = 4;
    pub const NEXT_STATE: usize = 5;
    /// The kind in the top byte, over the limit; then two words of parameters.
    pub const SIGNATURE: usize = 6;
    pub const STATE: usize = 9;
}

pub(super) struct Version1 {
    file: File,
    pub size: u64,
    pub secret: Digest,
    pub clock_offset: Micros,
}

impl Version1 {
    /// `None` if there is no such segment.
    pub fn open(name: &str) -> io::Result<Option<Self>> {
        let path = address::get_path(1, name);
        let open = || {
            let file = file::open(&path)?;
            let header @ [magic, version, size, first, second, clock_offset, checksum] =
                shared::read_header(&file)?;
            let is_valid =
                (magic, version) == (MAGIC, 1) && checksum == compute_checksum(&header[..6]);
            if !is_valid || !MEMORY_SIZES.contains(&size) || file.metadata()?.len() < size {
                return Err(io::Error::other("it is damaged or truncated; remove it"));
            }
            let secret = Digest(first, second);
            Ok(Self {
                file,
                size,
                secret,
                clock_offset,
            })
        };
        match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(io::Error::other(format!(
                "cannot import {}: {error}",
                path.display()
            ))),
            Ok(segment) => Ok(Some(segment)),
        }
    }

    /// Copies every key and counter into `region`. Under `is_saved`, long-lived keys are marked so.
    pub fn import(&self, region: &Region, is_saved: bool) -> io::Result<()> {
        let shard_count = (self.size as usize >> 21).clamp(1, 64);
        let shard_words = (self.size as usize / size_of::<Cell>() - 1) / shard_count * ROW_WORDS;
        for index in 0..shard_count {
            let words = self.read_shard(ROW_WORDS + index * shard_words, shard_words)?;
            if words[control::DAMAGED] == 0 {
                let shard = OldShard::new(&words);
                for (link, namespace) in shard.iter_list(words[control::NAMESPACES], NEXT) {
                    shard.import_namespace(region, link, namespace, is_saved)?;
                }
            }
        }
        if is_saved {
            saver::request_snapshot(region);
        }
        Ok(())
    }

    /// The `count` words from `start`, as they were at the shard's last commit.
    fn read_shard(&self, start: usize, count: usize) -> io::Result<Vec<u64>> {
        let (mut bytes, mut lock) = (vec![[0; 8]; count], [0; 8]);
        for _ in 0..MAX_READS {
            self.file
                .read_exact_at(bytes.as_flattened_mut(), start as u64 * WORD_BYTES)?;
            self.file
                .read_exact_at(&mut lock, start as u64 * WORD_BYTES)?;
            if lock == bytes[control::LOCK] {
                break;
            }
        }
        let mut words = Vec::from_iter(bytes.into_iter().map(u64::from_ne_bytes));
        for entry in (0..JOURNAL_ENTRIES.min(words[control::JOURNAL_LENGTH] as usize)).rev() {
            let [index, saved] = [0, 1].map(|half| words[ROW_WORDS + 2 * entry + half]);
            if let Some(word) = words.get_mut(index as usize) {
                *word = saved;
            }
        }
        Ok(words)
    }
}

struct OldShard<'a> {
    denied_tables: &'a [[u64; DENIED_TABLE_WORDS]],
    cells: &'a [Cell],
    /// How many more links may be followed, which bounds the work on a damaged shard.
    links_left: std::cell::Cell<usize>,
}

impl<'a> OldShard<'a> {
    fn new(words: &'a [u64]) -> Self {
        let table_count = words.len().div_ceil(32 * DENIED_TABLE_WORDS).min(256);
        let (tables, rest) =
            words[ROW_WORDS + 2 * JOURNAL_ENTRIES..].split_at(table_count * DENIED_TABLE_WORDS);
        let cell_count = rest.len() / (ROW_WORDS + 1) / ROW_WORDS * ROW_WORDS;
        Self {
            denied_tables: tables.as_chunks().0,
            cells: &rest[cell_count..].as_chunks().0[..cell_count],
            links_left: (4 * cell_count).into(),
        }
    }

    /// The cells from `first` on, each leading to the next by its word `next`, with their links.
    fn iter_list(&self, first: u64, next: usize) -> impl Iterator<Item = (u64, &'a Cell)> {
        let follow = move |link: u64| {
            self.links_left.set(self.links_left.get().checked_sub(1)?);
            Some((link, self.cells.get(link as usize).filter(|_| link != 0)?))
        };
        std::iter::successors(follow(first), move |(_, cell)| {
            follow(cell[next]).filter(|it| it.0 != first)
        })
    }

    fn import_namespace(
        &self,
        region: &Region,
        link: u64,
        cell: &Cell,
        is_saved: bool,
    ) -> io::Result<()> {
        let id = Digest(cell[0], cell[1]);
        let [own_time, segment_time] =
            [namespace::SWEPT_AT, namespace::SEEN_AT].map(|it| bound_time(cell[it]));
        let override_time =
            (own_time.abs_diff(segment_time) > MINUTE).then_some((own_time, segment_time));
        for (link, key) in self.iter_list(cell[namespace::KEYS], NEXT) {
            let record = self.read_record(link, key);
            let record = PortableRecord {
                namespace: id,
                slot_plan: None,
                id: RecordId::new(Digest(key[0], key[1]), RecordKind::Key),
                body: record.get_words(),
            };
            region
                .prepare_import(region.geometry.get_shard_index(record.id), id, 0)?
                .1
                .set_override_time(override_time);
            let is_long_lived =
                get_record_time_left(record.body, region.read_clock()) >= MIN_SAVED_LIFETIME as i64;
            region.import(
                record,
                if is_saved && is_long_lived {
                    IndexEntry::PERSISTENT
                } else {
                    0
                },
            )?;
        }
        // Counters are summed over the shards, so any one can hold them.
        let (shard, header) =
            region.prepare_import(id.1 as usize % region.geometry.shard_count, id, 0)?;
        for (counter, count) in header.get_counters().iter().zip(&cell[namespace::COUNTS]) {
            counter.fetch_add(*count, Relaxed);
        }
        drop(shard);
        let table = self
            .denied_tables
            .get(cell[namespace::DENIED_TABLE] as usize);
        table
            .filter(|table| table[0] == link)
            .map_or(Ok(()), |table| import_denied_keys(region, id, table))
    }

    fn read_record(&self, link: u64, key: &Cell) -> Record<'static> {
        let mut record = Record::open(&[], None, 0);
        for (_, cell) in self.iter_list(link, key::NEXT_STATE).take(MAX_STATES) {
            if let Some((quota, state)) = self.read_state(cell) {
                record.set_state(&quota, state, Now::fixed(0));
            }
        }
        if key[key::BAN_END] != 0 {
            record.set_ban_end(bound_time(key[key::BAN_END]));
        }
        record
    }

    /// `None` if the cell has no state.
    fn read_state(&self, cell: &Cell) -> Option<(Quota, State)> {
        let signature = [
            cell[key::SIGNATURE] >> 56,
            cell[key::SIGNATURE + 1],
            cell[key::SIGNATURE + 2],
        ];
        let (period, count) = (
            signature[1].clamp(1, MAX_SPAN),
            signature[2].clamp(1, MAX_COUNT),
        );
        let words = &cell[key::STATE..];
        let (time, get_count) = (bound_time(words[0]), |index: usize| {
            words[index].min(MAX_USED)
        });
        let (spec, state) = match signature[0] {
            // A calendar's state knows when its period ends, so the zone is not needed.
            1 | 2 => (
                AlgorithmSpec::Fixed(period),
                State::Count(Count {
                    ends: time,
                    used: get_count(1),
                }),
            ),
            3 => (
                AlgorithmSpec::Log(period),
                State::Log(self.read_log(words, period)),
            ),
            4 => {
                let counts = Counts {
                    start: time,
                    previous: get_count(1),
                    current: get_count(2),
                };
                (AlgorithmSpec::Counter(period), State::Counts(counts))
            }
            5 | 6 => {
                let rate = Rate { count, period };
                let level = Level {
                    at: time,
                    level: (u128::from(words[1]) | u128::from(words[2]) << 64)
                        .min(rate.drained_in(MAX_DRAIN)),
                    refunded: bound_time(words[3]),
                    refunds_matter_until: bound_time(words[4]),
                };
                (AlgorithmSpec::Tokens(rate), State::Level(level))
            }
            _ => return None,
        };
        let (id, limit) = (
            SpecId::from_signature(signature),
            cell[key::SIGNATURE].min(MAX_COUNT),
        );
        Some((
            Quota {
                id,
                spec,
                limit,
                slice: 1,
            },
            state,
        ))
    }

    /// `words` are the dropped total, the newest entry (two words), the first and last page, and the
    /// entries skipped in the first page and the count.
    fn read_log(&self, words: &[u64], window: Micros) -> Log {
        let (skipped, count) = (
            (words[4] >> 32) as usize % PAGE_ENTRIES,
            words[4] as u32 as usize,
        );
        let pages =
            self.iter_list(words[3] >> 32, NEXT)
                .take(if count > 1 { usize::MAX } else { 0 });
        let paged = pages.flat_map(|(_, page)| &page.as_chunks::<2>().0[..PAGE_ENTRIES]);
        let newest = [words[1], words[2]];
        let entries = paged
            .skip(skipped)
            .take(count.saturating_sub(1))
            .chain([&newest])
            .take(count);
        let mut log: Log = Log {
            dropped: words[0],
            ..Log::default()
        };
        let newest_at = bound_time(newest[0]);
        for &[at, total] in entries {
            let at = bound_time(at).clamp(newest_at.saturating_sub(window), newest_at);
            log.entries.push_back(Entry { at, total });
        }
        log
    }
}

/// More states than any key has had use for.
const MAX_STATES: usize = 4096;

fn bound_time(word: u64) -> Micros {
    word & ((1 << 54) - 1)
}

/// Adds the keys of `table` to the limit's tables, each in the shard of its digest.
fn import_denied_keys(
    region: &Region,
    id: Digest,
    table: &[u64; DENIED_TABLE_WORDS],
) -> io::Result<()> {
    let words: [Word; DENIED_KEYS_WORDS] = std::array::from_fn(|index| Word::new(table[1 + index]));
    for denied in cast_denied_keys(&words).list() {
        let digest = region.digest(id, denied.key.as_bytes());
        let index = region
            .geometry
            .get_shard_index(RecordId::new(digest, RecordKind::Key));
        let (mut shard, header) = region.prepare_import(index, id, 0)?;
        let expiry = Expiry::new(
            region.geometry.get_shard_ceiling(u64::MAX),
            Some((id, None)),
        );
        let keys = shard
            .find_denied_keys(header)
            .or_else(|| shard.take_denied_keys(id, expiry));
        keys.inspect(|keys| keys.restore(digest.0, denied.key.as_bytes(), denied.count));
        shard.journal.commit();
    }
    Ok(())
}
