//! The Cluster reply parsers, exposed for fuzzing.

use std::time::Duration;

use super::{Address, RedisError, batch, refresher};

/// The node addresses and the error in the reply `bytes`, formatted as in messages.
pub fn describe_cluster_reply(bytes: &[u8]) -> Vec<String> {
    let queried_address = Address::Tcp("localhost".into(), 6379);
    match redis::parse_redis_value(bytes) {
        Ok(redis::Value::ServerError(error)) => {
            let node =
                batch::parse_redirection(&error, &queried_address).map(|node| node.to_string());
            let cause = RedisError::from_server_error(&error).describe(Duration::ZERO);
            node.into_iter().chain([cause]).collect()
        }
        Ok(reply) => {
            let (_, nodes) =
                refresher::parse_cluster_slots(&reply, &queried_address).unwrap_or_default();
            nodes.iter().map(Address::to_string).collect()
        }
        Err(_) => Vec::new(),
    }
}
