//! Keys of any length as 16 bytes.

use std::hash::{BuildHasher, Hasher};

use ahash::RandomState;

/// Up to 15 bytes exactly, with their length; anything longer as a keyed digest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(u64, u64);

/// A key with its hash, which no other namespace or key is likely to have.
#[derive(Clone, Copy)]
pub(super) struct HashedKey {
    pub key: Key,
    pub hash: u64,
}

const DIGEST: u64 = 1 << 63;
/// A length that no exact key has.
const OVERFLOW_SLOT: u64 = 16 << 56;

impl Key {
    pub fn for_overflow_slot(index: u32) -> Self {
        Self(index.into(), OVERFLOW_SLOT)
    }

    #[inline]
    pub fn is_overflow_slot(self) -> bool {
        self.1 == OVERFLOW_SLOT
    }
}

/// Clients choose the keys, so both hashers are keyed at random.
#[derive(Clone)]
pub(super) struct KeyHasher {
    first: RandomState,
    second: RandomState,
}

impl KeyHasher {
    pub fn new() -> Self {
        Self {
            first: RandomState::new(),
            second: RandomState::new(),
        }
    }

    #[inline(always)]
    pub fn hash(&self, bytes: &[u8]) -> HashedKey {
        self.rehash(self.encode(bytes))
    }

    #[inline(always)]
    fn encode(&self, bytes: &[u8]) -> Key {
        let length = (bytes.len() as u64) << 56;
        // Reads from both ends overlap to cover every byte without a loop.
        if bytes.len() > 15 {
            self.digest(bytes)
        } else if let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
            Key(
                u64::from_le_bytes(*head),
                u64::from_le_bytes(*tail) >> 8 | length,
            )
        } else if let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
            Key(
                u32::from_le_bytes(*head).into(),
                u64::from(u32::from_le_bytes(*tail)) | length,
            )
        } else {
            Key(
                bytes
                    .iter()
                    .fold(0, |word, byte| word << 8 | u64::from(*byte)),
                length,
            )
        }
    }

    #[inline]
    fn digest(&self, bytes: &[u8]) -> Key {
        let half = |state: &RandomState| {
            let mut hasher = state.build_hasher();
            hasher.write(bytes);
            hasher.finish()
        };
        Key(half(&self.first), half(&self.second) | DIGEST)
    }

    #[inline(always)]
    pub fn rehash(&self, key: Key) -> HashedKey {
        let hash = if key.1 & DIGEST != 0 {
            key.0
        } else {
            self.first
                .hash_one(u128::from(key.0) << 64 | u128::from(key.1))
        };
        HashedKey { key, hash }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_byte_and_the_length_tell_keys_apart() {
        let hasher = KeyHasher::new();
        let mut seen = HashSet::new();
        for length in 0..40 {
            assert!(seen.insert(hasher.encode(&vec![0; length])));
            for (position, byte) in
                (0..length).flat_map(|position| [(position, 1), (position, 0x80)])
            {
                let mut bytes = vec![0; length];
                bytes[position] = byte;
                assert!(seen.insert(hasher.encode(&bytes)), "{bytes:?}");
            }
        }
    }
}
