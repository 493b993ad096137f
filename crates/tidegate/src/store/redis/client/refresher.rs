//! The task that queries Sentinels, or a Cluster's nodes, for the current primaries.

use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::{FromRedisValue, Value};
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::context::ClientContext;
use super::error::RedisError;
use super::target::{Address, Deployment};
use super::topology::{Primaries, Topology, assign_all_slots};
use crate::error::quoted;

/// The timeout of each step with one peer, after which the next is queried.
const PEER_TIMEOUT: Duration = Duration::from_millis(500);
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// A demoted primary accepts writes for seconds, and only Sentinel reports the change.
const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);
/// A Cluster redirects its clients, so this only keeps the list of its nodes fresh.
const CLUSTER_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct TopologyRefresher {
    topology: Weak<Topology>,
    context: Arc<ClientContext>,
    /// In query order.
    peers: Vec<Address>,
    /// To the first peer.
    connection: Option<Connection>,
}

impl TopologyRefresher {
    pub fn new(topology: &Arc<Topology>) -> Self {
        Self {
            topology: Arc::downgrade(topology),
            context: Arc::clone(&topology.context),
            peers: topology.context.connector.target.addresses.clone(),
            connection: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            let guard = self.context.acquire_guard();
            let discovered = self.discover_primaries().await;
            let Some(topology) = self.topology.upgrade() else {
                return;
            };
            let has_failed = discovered.is_err();
            topology.update(discovered);
            let unavailable: Vec<_> = topology
                .get_cached_primaries()
                .iter()
                .filter(|node| node.get_breaker().is_open())
                .map(|node| node.address.clone())
                .collect();
            let is_cluster = self.context.connector.target.is_cluster();
            let interval = match (has_failed || !unavailable.is_empty(), is_cluster) {
                (true, _) => MIN_INTERVAL,
                (false, true) => CLUSTER_INTERVAL,
                (false, false) => SENTINEL_INTERVAL,
            };
            drop((topology, guard));
            if !unavailable.is_empty() {
                // This peer may be partitioned, and the next may report a failover.
                self.rotate_peers();
                self.peers.sort_by_key(|peer| unavailable.contains(peer));
            }
            sleep(MIN_INTERVAL).await;
            let _ = timeout(interval, self.context.refresh_requested.notified()).await;
        }
    }

    fn rotate_peers(&mut self) {
        self.connection = None;
        self.peers.rotate_left(1);
    }

    /// If every peer fails, an outage takes precedence over a configuration error: the unavailable
    /// peer might have accepted the query.
    async fn discover_primaries(&mut self) -> Result<Primaries, RedisError> {
        let mut errors = Vec::new();
        for _ in 0..self.peers.len() {
            match self.query_first_peer().await {
                Ok(primaries) => return Ok(primaries),
                Err(error) => errors.push(error),
            }
            self.rotate_peers();
        }
        let error = errors
            .into_iter()
            .min_by_key(|error| matches!(error.get_cause(), RedisError::Misconfigured(_)));
        Err(error.unwrap_or(RedisError::Timeout))
    }

    async fn query_first_peer(&mut self) -> Result<Primaries, RedisError> {
        let connector = &self.context.connector;
        let target = &connector.target;
        let (credentials, command) = match &target.deployment {
            Deployment::Sentinel(service) => (
                &target.sentinel_credentials,
                redis::cmd("SENTINEL")
                    .arg("GET-MASTER-ADDR-BY-NAME")
                    .arg(service)
                    .take(),
            ),
            _ => (
                &target.credentials,
                redis::cmd("CLUSTER").arg("SLOTS").take(),
            ),
        };
        let peer = &self.peers[0];
        let connection = match self.connection.take().filter(|cached| !cached.is_closed()) {
            Some(cached) => cached,
            None => Box::pin(connector.connect(peer, credentials, PEER_TIMEOUT)).await?,
        };
        let reply = connection.query(&command, PEER_TIMEOUT).await?;
        self.connection = Some(connection);
        match (&target.deployment, reply) {
            (Deployment::Sentinel(service), Value::Nil) => Err(RedisError::Misconfigured(format!(
                "Sentinel knows no service {}",
                quoted(service)
            ))),
            (Deployment::Sentinel(_), reply) => {
                let (host, port) = FromRedisValue::from_redis_value(reply)
                    .map_err(|_| RedisError::unexpected_reply())?;
                Ok(assign_all_slots(Address::Tcp(host, port)))
            }
            (_, reply) => {
                let (primaries, members) =
                    parse_cluster_slots(&reply, peer).ok_or_else(RedisError::unexpected_reply)?;
                if primaries.is_empty() {
                    return Err(RedisError::Busy("the Cluster serves no slots yet".into()));
                }
                let mut peers = vec![peer.clone()];
                for member in members.into_iter().chain(target.addresses.iter().cloned()) {
                    if !peers.contains(&member) {
                        peers.push(member);
                    }
                }
                // The order is preserved, so that `rotate_peers` visits every peer.
                peers.sort_by_key(|peer| {
                    self.peers
                        .iter()
                        .position(|known| known == peer)
                        .unwrap_or(usize::MAX)
                });
                self.peers = peers;
                Ok(primaries)
            }
        }
    }
}

/// The primaries in a reply to `CLUSTER SLOTS`, and all the nodes, replicas too.
pub(super) fn parse_cluster_slots(
    reply: &Value,
    queried_address: &Address,
) -> Option<(Primaries, Vec<Address>)> {
    let parse_u16 = |value| u16::from_redis_value_ref(value).ok();
    let (mut primaries, mut members) = (Vec::new(), Vec::new());
    for range in reply.as_sequence()? {
        let [first, last, nodes @ ..] = range.as_sequence()? else {
            return None;
        };
        for (index, node) in nodes.iter().enumerate() {
            let [host, port, ..] = node.as_sequence()? else {
                return None;
            };
            let host = Option::<String>::from_redis_value_ref(host).ok()?;
            let address = resolve_announced_address(
                queried_address,
                &host.unwrap_or_default(),
                parse_u16(port)?,
            );
            if index == 0 {
                primaries.push((parse_u16(first)?..=parse_u16(last)?, address.clone()));
            }
            members.push(address);
        }
    }
    Some((primaries, members))
}

/// An empty `host` means the host of `queried_address`.
pub(super) fn resolve_announced_address(
    queried_address: &Address,
    host: &str,
    port: u16,
) -> Address {
    match queried_address {
        Address::Tcp(own_host, _) if host.is_empty() => Address::Tcp(own_host.clone(), port),
        _ => Address::Tcp(host.into(), port),
    }
}
