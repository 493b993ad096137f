//! Fault injection under load, with the default timeout and policy. `--nocapture` prints the
//! timings.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidegate::{Call, Decision, SharedLimiter};

use crate::deployments::{Cluster, SentinelDeployment};
use crate::server::{Server, wait_until};
use crate::support::*;

const DEADLINE: Duration = Duration::from_millis(250);
/// The scheduling delay allowed on a loaded machine.
const SCHEDULING_MARGIN: Duration = Duration::from_millis(250);
const RECOVERY: Duration = Duration::from_secs(2);
const MAX_LOAD_DURATION: Duration = Duration::from_secs(90);
const LIMIT: u64 = 1_000_000_000;
const KEYS: u64 = 16;

/// Runs timing-sensitive tests one at a time, so that they do not slow each other down.
pub fn lock_timing() -> MutexGuard<'static, ()> {
    static SERIAL_LOCK: Mutex<()> = Mutex::new(());
    SERIAL_LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Three blocking threads and one async, each of which counts on the same keys.
struct Load {
    url: String,
    limiter: SharedLimiter,
    is_stopped: AtomicBool,
    exact: AtomicU64,
    degraded: AtomicU64,
    slowest_micros: AtomicU64,
}

impl Load {
    fn during(fault: &str, url: &str, scenario: impl FnOnce(&Self) -> Option<Duration>) -> Self {
        let _guard = lock_timing();
        let load = Self {
            url: url.into(),
            limiter: builder(url, &format!("{LIMIT}/hour")).build().unwrap(),
            is_stopped: false.into(),
            exact: 0.into(),
            degraded: 0.into(),
            slowest_micros: 0.into(),
        };
        let recovery = scope(|scope| {
            for is_async in [false, false, false, true] {
                let load = &load;
                scope.spawn(move || load.work(is_async));
            }
            wait_until("the load to start", || load.exact.load(Relaxed) > 1_000);
            let recovery = scenario(&load);
            load.is_stopped.store(true, Relaxed);
            recovery
        });
        let slowest = Duration::from_micros(load.slowest_micros.load(Relaxed));
        println!(
            "{fault}: {:?} exact and {:?} degraded calls, slowest {slowest:?}, exact again after {recovery:?}",
            load.exact, load.degraded
        );
        assert!(slowest < DEADLINE + SCHEDULING_MARGIN);
        assert!(recovery.unwrap_or_default() < RECOVERY);
        load
    }

    fn work(&self, is_async: bool) {
        let started = Instant::now();
        let key = || fastrand::u64(..KEYS).to_string();
        while !self.is_stopped.load(Relaxed) && started.elapsed() < MAX_LOAD_DURATION {
            let sent = Instant::now();
            let decisions = match is_async {
                true => block_on(join_all(
                    (0..16).map(|_| self.limiter.hit_async(key(), Call::new())),
                )),
                false => vec![self.limiter.hit(key())],
            };
            self.slowest_micros
                .fetch_max(sent.elapsed().as_micros() as u64, Relaxed);
            for decision in decisions.into_iter().map(Result::unwrap) {
                assert!(decision.is_allowed());
                let count = if decision.is_degraded() {
                    &self.degraded
                } else {
                    &self.exact
                };
                count.fetch_add(1, Relaxed);
            }
            sleep(Duration::from_millis(2));
        }
    }

    fn peeks(&self) -> impl Iterator<Item = Decision> {
        (0..KEYS).map(|key| self.limiter.peek(key.to_string()).unwrap())
    }

    /// Waits for the outage to show, and checks that a limit still holds in it.
    fn assert_limits_during_outage(&self) {
        wait_until("the outage", || {
            self.peeks().any(|decision| decision.is_degraded())
        });
        let key = self
            .peeks()
            .position(|decision| decision.is_degraded())
            .unwrap()
            .to_string();
        assert_eq!(
            count_admitted(&builder(&self.url, "20/2h").build().unwrap(), &key, 100),
            20
        );
        sleep(Duration::from_secs(1));
    }

    /// How long from now until `primary` counts the load's calls. Then two limiters share a limit.
    fn measure_recovery(&self, primary: &Server) -> Option<Duration> {
        let (started, scripts) = (
            Instant::now(),
            primary.get_info_value("cmdstat_evalsha:calls="),
        );
        wait_until("recovery", || {
            self.peeks().all(|decision| !decision.is_degraded())
                && primary.get_info_value("cmdstat_evalsha:calls=") > scripts
        });
        let recovery = started.elapsed();
        let limiters = [(); 2].map(|()| builder(&self.url, "100/3h").build().unwrap());
        assert_eq!(
            limiters.map(|limiter| count_admitted(&limiter, "afterwards", 70)),
            [70, 30]
        );
        assert_every_key_has_ttl(primary);
        Some(recovery)
    }

    /// Every call that got a reply is counted in Redis, and none is counted twice.
    fn assert_counted_exactly_once(&self) {
        let used: u64 = self
            .peeks()
            .map(|decision| LIMIT - decision.remaining())
            .sum();
        let exact = self.exact.load(Relaxed);
        assert!(
            (exact..=exact + self.degraded.load(Relaxed)).contains(&used),
            "{used} for {exact}"
        );
    }
}

fn assert_every_key_has_ttl(server: &Server) {
    let keys = server.get_info_value("db0:keys=");
    assert!(keys > 0);
    assert_eq!(server.get_info_value(",expires="), keys);
}

#[test]
#[ignore = "slow: make proofs"]
fn kill_and_restart() {
    for program in ALL_PROGRAMS {
        let mut server = Server::new(program);
        Load::during(
            &format!("{program}, kill and restart"),
            &server.url(),
            |load| {
                server.kill();
                load.assert_limits_during_outage();
                server.restart();
                load.measure_recovery(&server)
            },
        );
    }
}

#[test]
#[ignore = "slow: make proofs"]
fn suspend() {
    for program in ALL_PROGRAMS {
        let server = Server::new(program);
        let load = Load::during(&format!("{program}, freeze"), &server.url(), |load| {
            server.suspend();
            load.assert_limits_during_outage();
            server.resume();
            load.measure_recovery(&server)
        });
        load.assert_counted_exactly_once();
    }
}

#[test]
#[ignore = "slow: make proofs"]
fn script_flush() {
    for program in ALL_PROGRAMS {
        let server = Server::new(program);
        let load = Load::during(&format!("{program}, SCRIPT FLUSH"), &server.url(), |_| {
            for _ in 0..50 {
                server.run("SCRIPT FLUSH");
                sleep(Duration::from_millis(20));
            }
            None
        });
        assert_eq!(load.degraded.load(Relaxed), 0);
        load.assert_counted_exactly_once();
        assert_every_key_has_ttl(&server);
    }
}

#[test]
#[ignore = "slow: make proofs"]
fn out_of_memory() {
    for program in ALL_PROGRAMS {
        let server = Server::new(program);
        let load = Load::during(
            &format!("{program}, out of memory"),
            &server.url(),
            |load| {
                server.run("SETRANGE ballast 20000000 x");
                server.run("CONFIG SET maxmemory 10mb");
                load.assert_limits_during_outage();
                server.run("DEL ballast");
                load.measure_recovery(&server)
            },
        );
        load.assert_counted_exactly_once();
    }
}

#[test]
#[ignore = "slow: make proofs"]
fn dropped_connections() {
    for program in ALL_PROGRAMS {
        record_log();
        let server = Server::new(program);
        let load = Load::during(&format!("{program}, CLIENT KILL"), &server.url(), |_| {
            for _ in 0..20 {
                server.run("CLIENT KILL TYPE normal");
                sleep(Duration::from_millis(50));
            }
            None
        });
        // At most the 19 calls that can be in flight, at each kill.
        assert!(load.degraded.load(Relaxed) <= 20 * 19);
        assert_eq!(
            count_log_lines(&format!(":{} is unavailable", server.port)),
            0
        );
        load.assert_counted_exactly_once();
    }
}

fn sentinel_failover(fault: &str, inject_fault: impl Fn(&mut SentinelDeployment, &Load)) {
    for program in ALL_PROGRAMS {
        let mut deployment = SentinelDeployment::new(program, 3);
        Load::during(&format!("{program}, {fault}"), &deployment.url(), |load| {
            inject_fault(&mut deployment, load);
            deployment.wait_for_promotion();
            load.measure_recovery(&deployment.replica)
        });
    }
}

#[test]
#[ignore = "slow: make proofs"]
fn sentinel_failover_after_a_kill() {
    sentinel_failover("Sentinel, primary killed", |deployment, load| {
        deployment.primary.kill();
        load.assert_limits_during_outage();
    });
}

#[test]
#[ignore = "slow: make proofs"]
fn sentinel_failover_after_a_host_with_the_primary_and_a_sentinel_freezes() {
    let frozen = Mutex::new(Vec::new());
    sentinel_failover(
        "Sentinel, primary and a Sentinel frozen",
        |deployment, load| {
            deployment.sentinels[0].suspend();
            frozen.lock().unwrap().push(deployment.sentinels.remove(0));
            deployment.primary.suspend();
            load.assert_limits_during_outage();
        },
    );
}

#[test]
#[ignore = "slow: make proofs"]
fn sentinel_failover_on_request() {
    sentinel_failover("Sentinel, on request", |deployment, _| {
        deployment.fail_over()
    });
}

#[test]
#[ignore = "slow: make proofs"]
fn cluster_resharding() {
    for program in ALL_PROGRAMS {
        let cluster = Cluster::new(program);
        let load = Load::during(
            &format!("{program}, Cluster resharding"),
            &cluster.url(),
            |_| {
                for key in 0..KEYS {
                    let (slot, node) = cluster.locate_key(&key.to_string());
                    cluster.move_slot(slot, node, (node + 1) % 3, || {
                        sleep(Duration::from_millis(40))
                    });
                }
                None
            },
        );
        assert_eq!(load.degraded.load(Relaxed), 0);
        load.assert_counted_exactly_once();
        cluster.nodes.iter().for_each(assert_every_key_has_ttl);
    }
}

#[test]
#[ignore = "slow: make proofs"]
fn cluster_failover_of_the_only_node_in_the_url() {
    ALL_PROGRAMS.into_iter().for_each(fail_over_cluster);
}

fn fail_over_cluster(program: &str) {
    let mut cluster = Cluster::new(program);
    let primary: String = cluster.nodes[0].query("CLUSTER MYID");
    let replica = cluster.add_node(program, "");
    wait_until("the nodes to meet", || {
        replica.query::<String>("CLUSTER NODES").contains(&primary)
    });
    replica.run(&format!("CLUSTER REPLICATE {primary}"));
    wait_until("the replica to sync", || {
        replica
            .query::<String>("INFO")
            .contains("master_link_status:up")
    });
    cluster.nodes[0].run("SET {b} replicated EX 600");
    for node in &cluster.nodes {
        wait_until("the replica to be known", || {
            node.query::<Vec<Vec<redis::Value>>>("CLUSTER SLOTS")
                .iter()
                .any(|range| range.len() == 4)
        });
    }
    Load::during(
        &format!("{program}, Cluster, primary killed"),
        &cluster.url(),
        |load| {
            cluster.nodes[0].kill();
            load.assert_limits_during_outage();
            wait_until("the promotion", || {
                cluster.nodes[3]
                    .query::<String>("INFO")
                    .contains("role:master")
            });
            for node in &cluster.nodes[1..] {
                wait_until("the Cluster", || {
                    node.query::<String>("CLUSTER INFO")
                        .contains("cluster_state:ok")
                });
            }
            load.measure_recovery(&cluster.nodes[3])
        },
    );
}
