//! The stores' private parsers, for the targets in `fuzz/`. Nothing here opens or connects.

pub use super::redis::fuzzing::{describe_cluster_reply, read_answer as read_redis_answer};
use super::{redis, shm};
use crate::error::Result;
use crate::store_kind::StoreKind;

/// How messages would show the store at `url`. For shared memory, that is the segment's path.
pub fn describe_url(url: &str) -> Result<String> {
    Ok(match StoreKind::named_by(url)? {
        Some(StoreKind::Redis) => redis::fuzzing::describe_url(url)?,
        Some(StoreKind::SharedMemory) => shm::Address::parse(url)?.path().display().to_string(),
        kind => format!("{kind:?}"),
    })
}
