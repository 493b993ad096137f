//! A log of several entries, as a ring of 32-bit cells inside a field.
//!
//! The cells are the head and count (16 bits each), the running total before the oldest entry, and
//! then each entry's time and running total. A time is stored modulo 2^32 µs where the window is
//! shorter than that. Totals are left out where every cost is 1. The newest entry's whole time is
//! the field's expiry less the window.

use std::sync::atomic::Ordering::Relaxed;

use super::field::{Field, HEAD_WORDS};
use super::journal::{Word, Writer};
use crate::algorithm::{Entries, Entry, Log};
use crate::time::Micros;

pub(super) const MAX_CAPACITY: usize = u16::MAX as usize;

#[derive(Clone, Copy)]
pub(in crate::store) struct RingLayout {
    /// In entries; at least 1.
    pub capacity: usize,
    /// 1 or 2.
    time_cells: usize,
    /// 0, 1 or 2.
    total_cells: usize,
}

impl RingLayout {
    /// The narrowest layout for `log`, with capacity for exactly its entries.
    pub fn fit(log: &Log, window: Micros) -> Self {
        let count = log.entries.len();
        let cost = log.entries[count - 1].total.wrapping_sub(log.dropped);
        let has_unit_costs = (1..)
            .zip(&log.entries)
            .all(|(number, entry)| entry.total == log.dropped.wrapping_add(number));
        Self {
            capacity: count,
            time_cells: 1 + usize::from(window >> 32 != 0),
            total_cells: if has_unit_costs {
                0
            } else {
                1 + usize::from(cost >> 31 != 0)
            },
        }
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self {
            capacity: (bits as usize & MAX_CAPACITY).max(1),
            time_cells: 1 + (bits >> 16 & 1) as usize,
            total_cells: (bits >> 17 & 3).min(2) as usize,
        }
    }

    /// The same layout with constant cell counts, if it has those, so that its code is specialised.
    #[inline(always)]
    pub fn specialize<const TOTAL_CELLS: usize>(self) -> Option<Self> {
        let is_match = (self.time_cells, self.total_cells) == (1, TOTAL_CELLS);
        is_match.then_some(Self {
            time_cells: 1,
            total_cells: TOTAL_CELLS,
            ..self
        })
    }

    pub fn to_bits(self) -> u64 {
        (self.capacity | (self.time_cells - 1) << 16 | self.total_cells << 17) as u64
    }

    #[inline(always)]
    pub fn count_words(self) -> usize {
        self.get_cell_index(self.capacity).div_ceil(2)
    }

    /// The largest capacity that fits in a field of `field_words`.
    pub fn get_max_capacity(self, field_words: usize) -> usize {
        let cells = field_words.saturating_sub(HEAD_WORDS).saturating_mul(2);
        let entry_cells = self.time_cells + self.total_cells;
        (cells.saturating_sub(self.get_cell_index(0)) / entry_cells).min(MAX_CAPACITY)
    }

    #[inline(always)]
    fn get_cell_index(self, position: usize) -> usize {
        1 + self.total_cells + position * (self.time_cells + self.total_cells)
    }
}

pub(in crate::store) struct Ring<'a> {
    /// The whole field.
    words: &'a [Word],
    writer: Writer<'a>,
    layout: RingLayout,
    head: usize,
    count: usize,
    newest_at: Micros,
    /// The running total before the oldest entry.
    dropped: u64,
    /// Set, with nothing written, once an entry does not fit the layout.
    is_outgrown: bool,
}

impl<'a> Ring<'a> {
    #[inline(always)]
    pub fn open(
        field: Field<'a>,
        layout: RingLayout,
        window: Micros,
        writer: Writer<'a>,
    ) -> Log<Self> {
        let mut ring = Self {
            words: field.words,
            writer,
            layout,
            head: 0,
            count: 0,
            newest_at: field.get_expiry().saturating_sub(window),
            dropped: 0,
            is_outgrown: false,
        };
        let head_and_count = ring.read_cell(0) as usize;
        ring.head = (head_and_count & MAX_CAPACITY).min(layout.capacity - 1);
        ring.count = (head_and_count >> 16).min(layout.capacity);
        ring.dropped = ring.read_cells(1, layout.total_cells);
        Log {
            dropped: ring.dropped,
            entries: ring,
        }
    }

    /// Writes back what is not in the entries. False, with the field unchanged, if it is outgrown.
    #[inline(always)]
    pub fn try_save(&self, window: Micros) -> bool {
        if self.is_outgrown {
            return false;
        }
        self.write_cells(0, 1, (self.head | self.count << 16) as u64);
        self.write_cells(1, self.layout.total_cells, self.dropped);
        let expiry = if self.count > 0 {
            self.newest_at + window
        } else {
            0
        };
        self.writer.write(&self.words[1], expiry);
        true
    }

    #[inline(always)]
    fn read_cell(&self, index: usize) -> u64 {
        let word = match self.words.get(HEAD_WORDS + index / 2) {
            Some(word) => word.load(Relaxed),
            None => 0,
        };
        u64::from((word >> (index % 2 * 32)) as u32)
    }

    #[inline(always)]
    fn read_cells(&self, index: usize, count: usize) -> u64 {
        match count {
            0 => 0,
            1 => self.read_cell(index),
            _ => self.read_cell(index) | self.read_cell(index + 1) << 32,
        }
    }

    #[inline(always)]
    fn write_cell(&self, index: usize, value: u32) {
        let (word, shift) = (&self.words[HEAD_WORDS + index / 2], index % 2 * 32);
        let other_cell = word.load(Relaxed) & !(u64::from(u32::MAX) << shift);
        self.writer
            .write(word, other_cell | u64::from(value) << shift);
    }

    #[inline(always)]
    fn write_cells(&self, index: usize, count: usize, value: u64) {
        if count > 0 {
            self.write_cell(index, value as u32);
        }
        if count > 1 {
            self.write_cell(index + 1, (value >> 32) as u32);
        }
    }

    /// `index` is at most the capacity.
    #[inline(always)]
    fn get_position(&self, index: usize) -> usize {
        let position = self.head + index;
        position
            .checked_sub(self.layout.capacity)
            .unwrap_or(position)
    }
}

impl Entries for Ring<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn entry(&self, index: usize) -> Entry {
        let RingLayout {
            time_cells,
            total_cells,
            ..
        } = self.layout;
        let cell = self.layout.get_cell_index(self.get_position(index));
        let age = self
            .newest_at
            .wrapping_sub(self.read_cells(cell, time_cells));
        let age = if time_cells == 1 {
            u64::from(age as u32)
        } else {
            age
        };
        let cost = self
            .read_cells(cell + time_cells, total_cells)
            .wrapping_sub(self.dropped);
        Entry {
            at: self.newest_at.saturating_sub(age),
            total: self.dropped.wrapping_add(match total_cells {
                0 => index as u64 + 1,
                1 => u64::from(cost as u32),
                _ => cost,
            }),
        }
    }

    #[inline(always)]
    fn get_newest_time(&self) -> Micros {
        self.newest_at
    }

    /// A refund rewrites entries from old to new, so a checkpoint between two of them leaves the
    /// refunded cost on the next: still charged.
    #[inline(always)]
    fn set(&mut self, index: usize, entry: Entry) {
        let RingLayout {
            capacity,
            time_cells,
            total_cells,
        } = self.layout;
        let cost = entry.total.wrapping_sub(self.dropped);
        self.is_outgrown |= index >= capacity
            || match total_cells {
                0 => cost != index as u64 + 1,
                1 => cost >> 32 != 0,
                _ => false,
            };
        if self.is_outgrown {
            return;
        }
        self.writer.checkpoint();
        let cell = self.layout.get_cell_index(self.get_position(index));
        self.write_cells(cell, time_cells, entry.at);
        self.write_cells(cell + time_cells, total_cells, entry.total);
        if index + 1 >= self.count {
            self.newest_at = entry.at;
        }
    }

    #[inline(always)]
    fn append(&mut self, entry: Entry) {
        self.set(self.count, entry);
        self.count += usize::from(!self.is_outgrown);
    }

    #[inline(always)]
    fn drop_oldest(&mut self, count: usize) {
        self.dropped = self.entry(count - 1).total;
        self.head = self.get_position(count);
        self.count -= count;
    }

    fn drop_newest(&mut self) {
        self.count -= 1;
        self.newest_at = self.entry(self.count.saturating_sub(1)).at;
    }
}
