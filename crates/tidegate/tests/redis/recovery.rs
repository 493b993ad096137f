//! Through each kind of fault, no key is unblocked and no change is lost. `--nocapture` prints the
//! timings.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use tidegate::{Call, Decision, OnStoreError, SharedLimiter};

use crate::deployments::SentinelDeployment;
use crate::relay::Relay;
use crate::server::{LONG_TIMEOUT, Server, wait_until};
use crate::support::*;

/// Each admits 100, and frees nothing during a test.
const RULES: [&str; 6] = [
    "100/hour",
    "100/3650d fixed",
    "100/3650d counter",
    "100/month calendar",
    "1/day burst 100",
    "100/day; 1000/week; 100/3650d fixed",
];
const BAN: Duration = Duration::from_secs(86_400 * 3650);
/// The usage of each key after [`Scenario::run_outage`].
const EXPECTED_USAGE: [(&str, u64); 7] = [
    ("exhausted", 100),
    ("partial", 100),
    ("debt", 70),
    ("refund", 10),
    ("settled", 25),
    ("settled later", 5),
    ("allowed", 7),
];
const MAX_RECOVERY_TIME: Duration = Duration::from_secs(2);

/// One rule's limiters, which have used their keys before the outage.
struct Scenario {
    rule: &'static str,
    limiter: SharedLimiter,
    banning: SharedLimiter,
    allowing: SharedLimiter,
    debt: Decision,
    refund: Decision,
    settled_later: Option<Decision>,
}

fn hit(limiter: &SharedLimiter, key: &str, cost: u64) -> Decision {
    limiter.hit_with(key, Call::new().cost(cost)).unwrap()
}

impl Scenario {
    fn new(url: &str, rule: &'static str) -> Self {
        let build = || {
            builder(url, rule)
                .name(rule)
                .timeout(Duration::from_secs(1))
        };
        let (limiter, banning) = (build().build().unwrap(), build().ban(BAN).build().unwrap());
        wait_until("a connection", || !limiter.peek("").unwrap().is_degraded());
        assert!(hit(&limiter, "exhausted", 100).is_allowed());
        assert_eq!(count_admitted(&limiter, "partial", 30), 30);
        assert!(!hit(&banning, "banned", 101).is_allowed());
        Self {
            rule,
            debt: hit(&limiter, "debt", 20),
            refund: hit(&limiter, "refund", 90),
            settled_later: None,
            allowing: build().on_store_error(OnStoreError::Allow).build().unwrap(),
            limiter,
            banning,
        }
    }

    fn run_outage(&mut self) {
        let (rule, limiter) = (self.rule, &self.limiter);
        assert_eq!(count_admitted(limiter, "exhausted", 5), 0, "{rule}");
        assert_eq!(count_admitted(&self.banning, "banned", 5), 0, "{rule}");
        assert_eq!(count_admitted(limiter, "partial", 100), 70, "{rule}");
        assert_eq!(count_admitted(&self.allowing, "allowed", 7), 7, "{rule}");
        assert!(!hit(&self.banning, "banned later", 101).is_allowed());
        for (estimate, cost) in [(50, 5), (10, 20)] {
            let mut decision = hit(limiter, "settled", estimate);
            assert!(decision.is_degraded());
            limiter.settle("settled", &mut decision, cost).unwrap();
        }
        self.settled_later = Some(hit(limiter, "settled later", 60));
        limiter.settle("debt", &mut self.debt, 70).unwrap();
        limiter.settle("refund", &mut self.refund, 10).unwrap();
        let remaining = ["debt", "refund"].map(|key| limiter.peek(key).unwrap().remaining());
        assert_eq!(remaining, [30, 90], "{rule}");
        assert!(self.allowing.reset("exhausted").is_err());
    }

    fn settle_after_recovery(&mut self) {
        let decision = self.settled_later.as_mut().unwrap();
        self.limiter.settle("settled later", decision, 5).unwrap();
    }
}

/// What the server holds for a scenario's keys, read by a limiter with no backlog.
struct Observer(SharedLimiter);

impl Observer {
    fn read_usage(&self, key: &str) -> Option<u64> {
        Some(100 - self.0.peek(key).ok()?.remaining())
    }

    fn list_differences(&self, settled_later_usage: u64) -> Vec<String> {
        let mut differences = Vec::new();
        for (key, usage) in EXPECTED_USAGE {
            let expected = [usage, settled_later_usage][usize::from(key == "settled later")];
            let actual = self.read_usage(key);
            if actual != Some(expected) {
                differences.push(format!("{} {key}: {actual:?}", self.0.rule()));
            }
        }
        // A debt past the limit would not show in `remaining`.
        let is_free = |key| (self.0.peek_with(key, Call::new().cost(0))).map(|it| it.is_allowed());
        if ["partial", "banned", "banned later"].map(|key| is_free(key).ok())
            != [Some(true), Some(false), Some(false)]
        {
            differences.push(format!("{} bans or debt", self.0.rule()));
        }
        differences
    }
}

/// `start_fault` returns the function that ends the fault. Returns the time from then until the
/// server held every change.
fn assert_recovers<End: FnOnce()>(
    fault: &str,
    url: &str,
    start_fault: impl FnOnce() -> End,
) -> Duration {
    let mut scenarios = RULES.map(|rule| Scenario::new(url, rule));
    let observers = RULES.map(|rule| {
        let builder = builder(url, rule).name(rule);
        Observer(builder.on_store_error(OnStoreError::Raise).build().unwrap())
    });
    let end_fault = start_fault();
    let (limiter, mut in_flight_count) = (&scenarios[0].limiter, 0);
    wait_until("the circuit breaker to open", || {
        in_flight_count += 1;
        hit(limiter, "in flight", 1).is_degraded() && limiter.peek("").unwrap().is_degraded()
    });
    scenarios.iter_mut().for_each(Scenario::run_outage);
    end_fault();
    let recovered_at = Instant::now();
    let wait_for_usage = |settled_later_usage| loop {
        let list = |observer: &Observer| observer.list_differences(settled_later_usage);
        let differences = Vec::from_iter(observers.iter().flat_map(list));
        if differences.is_empty() {
            return recovered_at.elapsed();
        }
        assert!(recovered_at.elapsed() < LONG_TIMEOUT, "{differences:#?}");
        sleep(Duration::from_millis(20));
    };
    let recovery_time = wait_for_usage(60);
    println!("{fault}: the server held every change after {recovery_time:?}");
    let observer = builder(url, RULES[0]).name(RULES[0]).timeout(LONG_TIMEOUT);
    let decision = observer.build().unwrap().peek("in flight").unwrap();
    assert!(!decision.is_degraded() && 100 - decision.remaining() <= in_flight_count);
    (scenarios.iter_mut()).for_each(Scenario::settle_after_recovery);
    wait_for_usage(5);
    recovery_time
}

fn run_killed_connection() -> Duration {
    let server = Server::new(REDIS);
    let relay = Relay::start(server.port);
    assert_recovers("killed connection", &relay.url(), || {
        relay.disconnect();
        || relay.reconnect()
    })
}

fn run_stall() -> Duration {
    let server = Server::new(VALKEY);
    assert_recovers("stall", &server.url(), || {
        server.suspend();
        || server.resume()
    })
}

fn run_out_of_memory() -> Duration {
    let server = Server::new(REDIS);
    assert_recovers("out of memory", &server.url(), || {
        server.run("CONFIG SET maxmemory 1");
        || server.run("CONFIG SET maxmemory 0")
    })
}

fn run_paused_clients() -> Duration {
    let server = Server::new(REDIS);
    assert_recovers("paused clients", &server.url(), || {
        server.run("CLIENT PAUSE 60000 WRITE");
        || server.run("CLIENT UNPAUSE")
    })
}

fn run_sentinel_failover() -> Duration {
    let deployment = SentinelDeployment::new(REDIS, 3);
    assert_recovers("Sentinel failover", &deployment.url(), || {
        let get_offset = |server: &Server| server.get_info_value("master_repl_offset:");
        let offset = get_offset(&deployment.primary);
        wait_until("replication", || get_offset(&deployment.replica) >= offset);
        deployment.primary.suspend();
        || deployment.wait_for_promotion()
    })
}

#[test]
fn a_killed_connection_loses_no_change() {
    run_killed_connection();
}

#[test]
fn a_stall_loses_no_change() {
    run_stall();
}

#[test]
fn running_out_of_memory_loses_no_change() {
    run_out_of_memory();
}

#[test]
fn a_client_pause_loses_no_change() {
    run_paused_clients();
}

#[test]
#[ignore = "slow: make proofs"]
fn every_change_is_stored_within_2_s_of_recovery() {
    for run_fault in [
        run_killed_connection,
        run_stall,
        run_out_of_memory,
        run_paused_clients,
        run_sentinel_failover,
    ] {
        assert!(run_fault() < MAX_RECOVERY_TIME);
    }
}

#[test]
#[ignore = "slow: make proofs"]
fn flapping_under_load() {
    const THREAD_COUNT: u64 = 4;
    const FLAP_COUNT: u64 = 12;
    const LIMIT: u64 = 1_000_000;
    let server = Server::new(REDIS);
    let relay = Relay::start(server.port);
    let rule = format!("{LIMIT}/hour");
    let limiter = build_fallback_limiter(&relay.url(), &rule);
    let banning = builder(&relay.url(), &rule).ban(BAN).build().unwrap();
    assert!(hit(&limiter, "exhausted", LIMIT).is_allowed());
    assert!(!hit(&banning, "banned", LIMIT + 1).is_allowed());
    let (is_stopped, started_at) = (AtomicBool::new(false), Instant::now());
    let run_load = || {
        let (mut admitted_count, mut degraded_count) = (0, 0);
        while !is_stopped.load(Relaxed) && started_at.elapsed() < LONG_TIMEOUT {
            assert!(!hit(&limiter, "exhausted", 1).is_allowed());
            assert!(!hit(&banning, "banned", 1).is_allowed());
            let decision = hit(&limiter, "counted", 1);
            admitted_count += u64::from(decision.is_allowed());
            degraded_count += u64::from(decision.is_degraded());
            sleep(Duration::from_millis(1));
        }
        (admitted_count, degraded_count)
    };
    let (admitted_count, degraded_count) = scope(|scope| {
        let threads = Vec::from_iter((0..THREAD_COUNT).map(|_| scope.spawn(run_load)));
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..FLAP_COUNT {
            sleep(Duration::from_millis(random.u64(100..600)));
            relay.disconnect();
            sleep(Duration::from_millis(random.u64(1..300)));
            relay.reconnect();
        }
        is_stopped.store(true, Relaxed);
        let counts = threads.into_iter().map(|thread| thread.join().unwrap());
        counts.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1))
    });
    sleep(MAX_RECOVERY_TIME);
    let observer = build_strict_limiter(&server.url(), &rule);
    let usage = LIMIT - observer.peek("counted").unwrap().remaining();
    println!("flapping: {admitted_count} admitted, {degraded_count} degraded, {usage} stored");
    // Each flap can lose the call that each thread has in flight.
    let max_lost_count = THREAD_COUNT * FLAP_COUNT;
    assert!(degraded_count > 10 * max_lost_count);
    assert!((admitted_count - max_lost_count..=admitted_count).contains(&usage));
}
