//! Calls the script on every key that matches a pattern.

use std::sync::Arc;
use std::time::Duration;

use redis::FromRedisValue;
use smallvec::smallvec;

use super::error::RedisError;
use super::request::{Deadline, Request};
use super::script::ScriptCall;
use super::topology::Topology;

/// TCP, two for TLS 1.2, and authentication.
const HANDSHAKE_ROUND_TRIPS: u32 = 4;

/// Each round trip gets the full `timeout`, since their number grows with the database.
pub(super) async fn call_matching_keys(
    topology: Arc<Topology>,
    pattern: String,
    argument: Vec<u8>,
    timeout: Duration,
) -> Result<(), RedisError> {
    topology.wait_until_known(Deadline::after(timeout)).await?;
    for node in topology.get_cached_primaries() {
        node.get_breaker().check(timeout)?;
        let handshake_timeout = timeout * HANDSHAKE_ROUND_TRIPS;
        let connect = node.connect(handshake_timeout);
        let connection = tokio::time::timeout(handshake_timeout, connect).await??;
        let mut cursor = 0;
        loop {
            let mut command = redis::cmd("SCAN");
            command.arg(cursor).arg(("MATCH", &pattern, "COUNT", 1000));
            let reply = connection.query(&command, timeout).await?;
            let (next_cursor, keys) = <(u64, Vec<String>)>::from_redis_value(reply)
                .map_err(|_| RedisError::unexpected_reply())?;
            let deadline = Deadline::after(timeout);
            let submit = |key| {
                let (keys, argument) = (smallvec![key], argument.clone());
                Request::submit(&topology, ScriptCall { keys, argument }, deadline, None)
            };
            for receiver in keys.into_iter().map(submit).collect::<Vec<_>>() {
                receiver.await??;
            }
            cursor = next_cursor;
            if cursor == 0 {
                break;
            }
        }
    }
    Ok(())
}
