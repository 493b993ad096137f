//! A Cluster, and a primary and replica under Sentinel.

use std::ops::RangeInclusive;

use crate::server::{Server, wait_until};

pub struct Cluster {
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Three primaries, each with a third of the slots.
    pub fn new(program: &str) -> Self {
        Self::start(program, "", &[0..=5460, 5461..=10922, 10923..=16383])
    }

    /// One primary with every slot, and the configuration lines `settings`.
    pub fn with_one_node(program: &str, settings: &str) -> Self {
        Self::start(program, settings, &[0..=16383])
    }

    fn start(program: &str, settings: &str, slot_ranges: &[RangeInclusive<u16>]) -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for slots in slot_ranges {
            // Redis 6.2 has no `ADDSLOTSRANGE`.
            let slots: Vec<_> = slots.clone().map(|slot| slot.to_string()).collect();
            let node = cluster.add_node(program, settings);
            node.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
        }
        for node in &cluster.nodes {
            wait_until("the Cluster to form", || {
                node.query::<String>("CLUSTER INFO")
                    .contains("cluster_state:ok")
            });
        }
        cluster
    }

    pub fn add_node(&mut self, program: &str, settings: &str) -> &Server {
        let node = Server::with(program, |_, _| {
            format!(
                "cluster-enabled yes\ncluster-node-timeout 3000\nrepl-diskless-sync-delay 0\n{settings}"
            )
        });
        node.run(&format!(
            "CLUSTER SET-CONFIG-EPOCH {}",
            self.nodes.len() + 1
        ));
        for other in &self.nodes {
            node.run(&format!("CLUSTER MEET 127.0.0.1 {}", other.port));
        }
        self.nodes.push(node);
        self.nodes.last().unwrap()
    }

    /// It names only the first node: the store must find the others.
    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{}", self.nodes[0].port)
    }

    /// The slot of a key, and the node that had it at the start.
    pub fn locate_key(&self, key: &str) -> (u16, usize) {
        let slot: u16 = self.nodes[0].query(&format!("CLUSTER KEYSLOT {key}"));
        (slot, usize::from(slot > 5460) + usize::from(slot > 10922))
    }

    /// A key that the node at `index` had at the start.
    pub fn find_key_on_node(&self, index: usize) -> String {
        (0..)
            .map(|number| format!("key{number}"))
            .find(|key| self.locate_key(key).1 == index)
            .unwrap()
    }

    /// Moves a slot as `redis-cli` does, and calls `between` after each stage.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, mut between: impl FnMut()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let id = |node: &Server| node.query::<String>("CLUSTER MYID");
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)));
        between();
        let keys: Vec<String> = source.query(&format!("CLUSTER GETKEYSINSLOT {slot} 1000"));
        for key in keys {
            source.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 30000", target.port));
        }
        between();
        for node in [target, source, &self.nodes[3 - from - to]] {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", id(target)));
        }
        between();
    }
}

pub struct SentinelDeployment {
    pub primary: Server,
    pub replica: Server,
    pub sentinels: Vec<Server>,
}

impl SentinelDeployment {
    pub fn new(program: &str, sentinels: usize) -> Self {
        let primary = Server::with(program, |_, _| "repl-diskless-sync-delay 0".into());
        let replica = Server::with(program, |_, _| {
            format!("replicaof 127.0.0.1 {}", primary.port)
        });
        wait_until("the replica to sync", || {
            replica
                .query::<String>("INFO replication")
                .contains("master_link_status:up")
        });
        let settings = format!(
            "sentinel monitor limits 127.0.0.1 {} {}\n\
             sentinel down-after-milliseconds limits 2000\n\
             sentinel failover-timeout limits 5000",
            primary.port,
            sentinels / 2 + 1
        );
        let all: Vec<_> = (0..sentinels)
            .map(|_| Server::with(program, |_, _| settings.clone()))
            .collect();
        for sentinel in &all {
            wait_until("the Sentinels to meet", || {
                sentinel
                    .query::<String>("INFO sentinel")
                    .contains(&format!("slaves=1,sentinels={sentinels}"))
            });
        }
        Self {
            primary,
            replica,
            sentinels: all,
        }
    }

    pub fn url(&self) -> String {
        let hosts: Vec<_> = self
            .sentinels
            .iter()
            .map(|sentinel| format!("127.0.0.1:{}", sentinel.port))
            .collect();
        format!("redis+sentinel://{}/limits", hosts.join(","))
    }

    /// Requests a failover while the primary is healthy.
    pub fn fail_over(&self) {
        let mut connection = self.sentinels[0].connect().unwrap();
        wait_until("a replica that can be promoted", || {
            redis::cmd("SENTINEL")
                .arg("FAILOVER")
                .arg("limits")
                .exec(&mut connection)
                .is_ok()
        });
    }

    pub fn wait_for_promotion(&self) {
        wait_until("Sentinel to name the replica", || {
            self.sentinels.iter().all(|sentinel| {
                let (_, port): (String, u16) =
                    sentinel.query("SENTINEL GET-MASTER-ADDR-BY-NAME limits");
                port == self.replica.port
            })
        });
    }
}
