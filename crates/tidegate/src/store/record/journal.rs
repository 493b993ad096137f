//! Words that other processes may share, and the undo log that makes changes to them atomic.
//!
//! Each write first saves the word's old value. Whoever takes a lock from a dead process restores
//! those values, so the words are always as they were at some commit.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

pub(in crate::store) type Word = AtomicU64;

/// The most words that are written between two calls of [`Journal::checkpoint`].
const MAX_STEP_WORDS: usize = 32;

pub(in crate::store) struct Journal<'a> {
    /// All the words that an entry may refer to.
    words: &'a [Word],
    length: &'a Word,
    /// The index of a word, and its old value.
    entries: &'a [[Word; 2]],
    is_damaged: Cell<bool>,
}

impl<'a> Journal<'a> {
    #[inline(always)]
    pub fn new(words: &'a [Word], length: &'a Word, entries: &'a [[Word; 2]]) -> Self {
        Self {
            words,
            length,
            entries,
            is_damaged: Cell::new(false),
        }
    }

    /// Whether an impossible value has been read from the words.
    #[inline(always)]
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }

    #[inline(always)]
    pub fn set_damaged(&self, is_damaged: bool) {
        self.is_damaged.set(is_damaged);
    }

    #[inline(always)]
    pub fn write(&self, word: &Word, value: u64) {
        let old = word.load(Relaxed);
        if old == value {
            return;
        }
        let length = self.get_length();
        let Some([index, saved]) = self.entries.get(length) else {
            return self.set_damaged(true);
        };
        index.store(self.get_index(word) as u64, Relaxed);
        saved.store(old, Relaxed);
        self.set_length(length + 1);
        word.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn commit(&self) {
        self.set_length(0);
    }

    /// Commits if the journal is nearly full. The words must be consistent.
    #[inline(always)]
    pub fn checkpoint(&self) {
        if self.get_length().saturating_add(MAX_STEP_WORDS) > self.entries.len() {
            self.commit();
        }
    }

    /// Undoes the writes since the last commit, to the words whose index `is_writable`. It can be
    /// interrupted and run again.
    #[inline(always)]
    pub fn roll_back(&self, is_writable: impl Fn(usize) -> bool) {
        if self.get_length() > 0 {
            self.restore_words(is_writable);
        }
    }

    /// The value of `word` at the last commit.
    pub fn read_committed(&self, word: &Word) -> u64 {
        let index = self.get_index(word) as u64;
        let mut entries = self.entries.iter().take(self.get_length());
        let first_write = entries.find(|entry| entry[0].load(Relaxed) == index);
        first_write.map_or(word, |entry| &entry[1]).load(Relaxed)
    }

    #[cold]
    fn restore_words(&self, is_writable: impl Fn(usize) -> bool) {
        for [index, saved] in self.entries.iter().take(self.get_length()).rev() {
            let index = index.load(Relaxed) as usize;
            match self.words.get(index).filter(|_| is_writable(index)) {
                Some(word) => word.store(saved.load(Relaxed), Relaxed),
                None => self.set_damaged(true),
            }
        }
        self.commit();
    }

    #[inline(always)]
    fn get_index(&self, word: &Word) -> usize {
        (std::ptr::from_ref(word).addr() - self.words.as_ptr().addr()) / size_of::<Word>()
    }

    #[inline(always)]
    fn get_length(&self) -> usize {
        self.length.load(Relaxed) as usize
    }

    /// A killed process has made all its earlier stores and none of its later ones, so only the
    /// compiler could reorder them.
    #[inline(always)]
    fn set_length(&self, length: usize) {
        compiler_fence(SeqCst);
        self.length.store(length as u64, Relaxed);
        compiler_fence(SeqCst);
    }
}

/// Writes words, through a journal if they are shared.
#[derive(Clone, Copy)]
pub(in crate::store) struct Writer<'a>(pub Option<&'a Journal<'a>>);

impl Writer<'_> {
    #[inline(always)]
    pub fn write(self, word: &Word, value: u64) {
        match self.0 {
            Some(journal) => journal.write(word, value),
            None => word.store(value, Relaxed),
        }
    }

    #[inline(always)]
    pub fn checkpoint(self) {
        if let Some(journal) = self.0 {
            journal.checkpoint();
        }
    }
}
