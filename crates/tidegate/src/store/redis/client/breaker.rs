//! A node's circuit breaker. While it is open, calls fail immediately and a task probes the server.

use std::sync::Weak;
use std::time::{Duration, Instant};

use redis::Value;
use tokio::time::sleep;

use super::connection::Connection;
use super::error::RedisError;
use super::node::{HANDSHAKE_TIMEOUT, Node};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Writes nothing: a server checks that it can accept a write before it finds the unpaired field.
const PROBE_SCRIPT: &str = "return redis.pcall('HSET', KEYS[1], 1, 1, 1).err";

#[derive(Clone, Default)]
pub(super) struct Breaker {
    outage: Option<Outage>,
    recovered_at: Option<Instant>,
    /// Whether it rejects more calls than when the queue was last checked against it.
    pub has_widened: bool,
}

#[derive(Clone)]
struct Outage {
    error: RedisError,
    /// Calls with a longer timeout than this bypass the breaker.
    timeout: Duration,
    since: Instant,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.outage.is_some()
    }

    /// Returns the outage's error if it applies to a call with `timeout`.
    pub fn check(&self, timeout: Duration) -> Result<(), RedisError> {
        match &self.outage {
            Some(outage) if timeout <= outage.timeout => Err(outage.error.clone()),
            _ => Ok(()),
        }
    }

    /// Records the `error` of a call with `timeout`. Returns whether the breaker was closed.
    pub fn open(&mut self, error: RedisError, timeout: Duration) -> bool {
        let timeout = match error {
            RedisError::Timeout => timeout,
            _ => Duration::MAX,
        };
        let previous = self.outage.take();
        self.outage = Some(Outage {
            error,
            timeout: previous
                .as_ref()
                .map_or(timeout, |it| it.timeout.max(timeout)),
            since: previous.as_ref().map_or_else(Instant::now, |it| it.since),
        });
        self.has_widened = true;
        previous.is_none()
    }

    pub fn update_error(&mut self, error: RedisError) {
        if let Some(outage) = &mut self.outage {
            outage.error = error;
        }
    }

    /// Returns the duration of the outage.
    pub fn close(&mut self) -> Duration {
        self.recovered_at = Some(Instant::now());
        let outage = self.outage.take();
        outage.map(|it| it.since.elapsed()).unwrap_or_default()
    }
}

/// Returns when the breaker closes or `node` is dropped.
pub(super) async fn probe_until_recovered(node: Weak<Node>, key: String) {
    // The first probe is immediate, unless the server failed again just after recovering.
    let recovered_at = (node.upgrade()).and_then(|node| node.get_breaker().recovered_at);
    if recovered_at.is_some_and(|at| at.elapsed() < PROBE_TIMEOUT) {
        sleep(PROBE_INTERVAL).await;
    }
    while let Some(node) = node.upgrade() {
        let result = probe_node(&node, &key).await;
        let has_recovered = result.is_ok();
        node.apply_probe_result(result);
        if has_recovered {
            return;
        }
        drop(node);
        sleep(PROBE_INTERVAL).await;
    }
}

/// Succeeds if the server would accept a write to `key` within the callers' timeout.
async fn probe_node(node: &Node, key: &str) -> Result<Connection, RedisError> {
    let connection = node.connect(HANDSHAKE_TIMEOUT).await?;
    let outage = node.get_breaker().outage;
    let timeout = outage.map_or(PROBE_TIMEOUT, |it| it.timeout.min(PROBE_TIMEOUT));
    let command = redis::cmd("EVAL").arg(PROBE_SCRIPT).arg(1).arg(key).take();
    let error = match connection.query(&command, timeout).await {
        Ok(Value::BulkString(reply)) => {
            let error = RedisError::from_reply(&String::from_utf8_lossy(&reply));
            Some(error).filter(|error| matches!(error, RedisError::Unsent(_)))
        }
        Ok(_) => Some(RedisError::unexpected_reply()),
        Err(error) => Some(error),
    };
    // Any other error concerns `key` or the user, and not the server.
    match error.filter(RedisError::is_server_failure) {
        Some(error) => Err(error),
        None => Ok(connection),
    }
}
