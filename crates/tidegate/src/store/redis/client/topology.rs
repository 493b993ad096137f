//! The mapping from slots to primaries. Under Sentinel and Cluster, a [`TopologyRefresher`] updates
//! it.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::context::{ClientContext, lock};
use super::error::RedisError;
use super::node::Node;
use super::refresher::TopologyRefresher;
use super::request::{Deadline, Request};
use super::target::{Address, Deployment};

const SLOT_COUNT: u16 = 16_384;

/// The primary of each range of slots.
pub(super) type Primaries = Vec<(RangeInclusive<u16>, Address)>;

pub(super) fn assign_all_slots(address: Address) -> Primaries {
    vec![(0..=SLOT_COUNT - 1, address)]
}

pub(super) struct Topology {
    pub context: Arc<ClientContext>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// In the order of their slots.
    primaries: Vec<(RangeInclusive<u16>, Arc<Node>)>,
    nodes: HashMap<Address, Arc<Node>>,
    /// The error of the last failed discovery.
    error: Option<RedisError>,
    /// The longest timeout that expired with no primary known. Calls with no longer a timeout fail
    /// immediately.
    longest_failed_wait: Duration,
}

impl Topology {
    pub fn start(context: Arc<ClientContext>) -> Arc<Self> {
        let topology = Arc::new(Self {
            context,
            state: Mutex::default(),
            changed: Notify::new(),
        });
        let target = &topology.context.connector.target;
        if target.deployment == Deployment::Single {
            topology.update(Ok(assign_all_slots(target.addresses[0].clone())));
        } else {
            let refresher = TopologyRefresher::new(&topology);
            topology.context.handle.spawn(refresher.run());
        }
        topology
    }

    /// Submits `request` to the primary of its slot, once that is known.
    pub fn route(&self, mut request: Request) {
        let slot = match self.context.connector.target.is_cluster() {
            true => compute_slot(&request.call.keys[0]),
            false => 0,
        };
        if let Some(node) = self.find_primary(slot) {
            return node.submit(request);
        }
        self.context.handle.spawn(async move {
            let topology = &request.topology;
            let known = topology.wait_until_known(request.deadline).await;
            let node = known.and_then(|()| {
                topology.find_primary(slot).ok_or_else(|| {
                    topology.context.refresh_requested.notify_one();
                    RedisError::Busy(format!("no node of the Cluster serves slot {slot}"))
                })
            });
            match node {
                Ok(node) => node.submit(request),
                Err(error) => request.complete(Err(error.into_unsent())),
            }
        });
    }

    fn find_primary(&self, slot: u16) -> Option<Arc<Node>> {
        let primaries = &lock(&self.state).primaries;
        let index = primaries.partition_point(|(slots, _)| *slots.end() < slot);
        let (slots, node) = primaries.get(index)?;
        slots.contains(&slot).then(|| Arc::clone(node))
    }

    pub fn get_cached_primaries(&self) -> Vec<Arc<Node>> {
        lock(&self.state).distinct_primaries()
    }

    pub fn get_node(&self, address: Address) -> Arc<Node> {
        self.get_or_insert_node(&mut lock(&self.state), address)
    }

    /// Applies the result of a discovery. On an error, the previous primaries are kept.
    pub fn update(&self, discovered: Result<Primaries, RedisError>) {
        let mut state = lock(&self.state);
        match discovered {
            Err(error) => state.error = Some(error),
            Ok(mut primaries) => {
                let previous = state.distinct_primaries();
                primaries.sort_unstable_by_key(|(slots, _)| *slots.start());
                state
                    .nodes
                    .retain(|known, _| primaries.iter().any(|(_, address)| address == known));
                let with_node =
                    |(slots, address)| (slots, self.get_or_insert_node(&mut state, address));
                state.primaries = primaries.into_iter().map(with_node).collect();
                let had_failed = !state.longest_failed_wait.is_zero() && previous.is_empty();
                for node in state.distinct_primaries() {
                    let is_new = !previous.iter().any(|known| Arc::ptr_eq(known, &node));
                    if is_new && (had_failed || !previous.is_empty()) {
                        self.context.log_queue.push(format!(
                            "Redis has recovered or changed: {} is now a primary",
                            node.address
                        ));
                    }
                }
            }
        }
        self.changed.notify_waiters();
    }

    fn get_or_insert_node(&self, state: &mut State, address: Address) -> Arc<Node> {
        let new = |address: &Address| Node::new(address.clone(), Arc::clone(&self.context));
        Arc::clone(state.nodes.entry(address).or_insert_with_key(new))
    }

    pub async fn wait_until_known(&self, deadline: Deadline) -> Result<(), RedisError> {
        let changed = self.changed.notified();
        let is_undecided = |state: &State| {
            state.primaries.is_empty()
                && state.error.is_none()
                && state.longest_failed_wait < deadline.timeout
        };
        if is_undecided(&lock(&self.state)) {
            let _ = timeout_at(deadline.at.into(), changed).await;
        }
        let mut state = lock(&self.state);
        if state.primaries.is_empty() {
            state.longest_failed_wait = state.longest_failed_wait.max(deadline.timeout);
            return Err(state.error.clone().unwrap_or(RedisError::Timeout));
        }
        Ok(())
    }
}

impl State {
    fn distinct_primaries(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self
            .primaries
            .iter()
            .map(|(_, node)| Arc::clone(node))
            .collect();
        nodes.sort_unstable_by_key(Arc::as_ptr);
        nodes.dedup_by(|one, other| Arc::ptr_eq(one, other));
        nodes
    }
}

/// The slot of `redis_key`, as defined under "Hash tags" in the Cluster specification.
pub(super) fn compute_slot(redis_key: &str) -> u16 {
    let tag = redis_key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .map(|(tag, _)| tag)
        .filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(redis_key).as_bytes()) % SLOT_COUNT
}
