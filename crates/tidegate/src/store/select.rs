//! The backend that a store's URL selects.

use std::sync::Arc;

use super::auto::Auto;
use super::backend::Backend;
use super::memory::Memory;
use super::options::StoreOptions;
#[cfg(feature = "redis")]
use super::redis::Redis;
use super::shm::Shm;
use crate::error::Result;
use crate::store_kind::StoreKind;

#[expect(
    clippy::large_enum_variant,
    reason = "memory is inline to save each call a load"
)]
pub(super) enum AnyBackend {
    Memory(Memory),
    Shm(Box<Shm>),
    Auto(Box<Auto>),
    #[cfg(feature = "redis")]
    Redis(Box<Redis>),
}

/// The backend that executes this process's calls, by its concrete type.
#[derive(Clone, Copy)]
pub(super) enum Selected<'a> {
    Memory(&'a Memory),
    Shm(&'a Shm),
    #[cfg(feature = "redis")]
    Redis(&'a Redis),
}

impl AnyBackend {
    pub fn open(options: &StoreOptions) -> Result<Self> {
        Ok(match StoreKind::named_by(&options.url)? {
            Some(StoreKind::Memory) => Self::Memory(Memory::new(options)),
            Some(StoreKind::SharedMemory) => {
                Self::Shm(Shm::open(options, Arc::new(Memory::new(options)))?.into())
            }
            None => Self::Auto(Auto::new(options).into()),
            #[cfg(feature = "redis")]
            Some(StoreKind::Redis) => Self::Redis(Redis::open(options)?.into()),
            #[cfg(not(feature = "redis"))]
            Some(StoreKind::Redis) => {
                let message =
                    "this build of tidegate has no Redis store: enable its \"redis\" feature";
                return Err(crate::error::Error::invalid(
                    crate::error::ErrorCode::InvalidStore,
                    message,
                ));
            }
        })
    }

    /// Under `auto`, the first call makes the choice.
    #[inline(always)]
    pub fn select(&self) -> Selected<'_> {
        match self {
            Self::Memory(memory) => Selected::Memory(memory),
            Self::Shm(shm) => Selected::Shm(shm),
            Self::Auto(auto) => match auto.get_segment() {
                Some(shm) => Selected::Shm(shm),
                None => Selected::Memory(auto.get_memory()),
            },
            #[cfg(feature = "redis")]
            Self::Redis(redis) => Selected::Redis(redis),
        }
    }

    #[inline]
    pub fn get_backend(&self) -> &dyn Backend {
        match self.select() {
            Selected::Memory(memory) => memory,
            Selected::Shm(shm) => shm,
            #[cfg(feature = "redis")]
            Selected::Redis(redis) => redis,
        }
    }

    #[inline]
    pub fn is_remote(&self) -> bool {
        !matches!(self, Self::Memory(_) | Self::Shm(_) | Self::Auto(_))
    }

    /// What separates this store's limits from others of equal name in shared memory. All processes
    /// compute the same value.
    pub fn get_owner(&self) -> u64 {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.get_keyspace_id(),
            _ => 0,
        }
    }

    pub fn close(&self) {
        if !matches!(self, Self::Auto(_)) {
            self.get_backend().close();
        }
    }
}
