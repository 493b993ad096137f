//! The state from which the local fallback starts.

use tidegate::{Call, SharedLimiter};

use crate::server::{LONG_TIMEOUT, Server};
use crate::support::*;

fn get_degraded_remaining(limiter: &SharedLimiter, key: &str, call: Call) -> u64 {
    let decision = limiter.peek_with(key, call).unwrap();
    assert!(decision.is_degraded());
    decision.remaining()
}

#[test]
fn it_has_other_hosts_usage_and_every_settlement_and_reset() {
    let mut server = Server::new(REDIS);
    let rules = [
        "100/hour",
        "100/3650d fixed",
        "100/3650d counter",
        "1/day burst 100",
    ];
    let limiters = rules.map(|rule| {
        let build = || {
            builder(&server.url(), rule)
                .name(rule)
                .timeout(LONG_TIMEOUT)
        };
        let [limiter, other_host] = [(); 2].map(|()| build().build().unwrap());
        for (key, cost) in [("refund", 10), ("debt", 70)] {
            let mut decision = limiter.hit_with(key, Call::new().cost(40)).unwrap();
            assert_eq!(count_admitted(&limiter, key, 5), 5);
            limiter.settle(key, &mut decision, cost).unwrap();
        }
        assert_eq!(count_admitted(&other_host, "shared", 20), 20);
        for (key, resetter) in [("reset", &limiter), ("reset elsewhere", &other_host)] {
            assert!(
                limiter
                    .hit_with(key, Call::new().cost(100))
                    .unwrap()
                    .is_allowed()
            );
            resetter.reset(key).unwrap();
        }
        for key in ["shared", "reset elsewhere"] {
            assert_eq!(count_admitted(&limiter, key, 1), 1);
        }
        limiter
    });
    server.kill();
    for limiter in limiters {
        let keys = ["refund", "debt", "shared", "reset", "reset elsewhere"];
        let remaining = keys.map(|key| get_degraded_remaining(&limiter, key, Call::new()));
        assert_eq!(remaining, [85, 25, 79, 100, 99], "{}", limiter.rule());
    }
}

#[test]
fn a_condensed_log_never_frees_capacity_before_the_server_would() {
    let mut server = Server::new(REDIS);
    let limiter = build_fallback_limiter(&server.url(), "100/minute");
    for (seconds, cost) in [(0, 50), (59, 1), (61, 40)] {
        let call = at(seconds * SECOND).cost(cost);
        assert!(limiter.hit_with("key", call).unwrap().is_allowed());
    }
    server.kill();
    let remaining = [118, 120, 121]
        .map(|seconds| get_degraded_remaining(&limiter, "key", at(seconds * SECOND)));
    assert_eq!(remaining, [59, 60, 100]);
}

#[test]
fn a_flood_of_keys_does_not_displace_exhausted_ones() {
    let mut server = Server::new(REDIS);
    let builder = builder(&server.url(), "2/hour").timeout(LONG_TIMEOUT);
    let limiter = builder.max_keys(200).build().unwrap();
    assert_eq!(count_admitted(&limiter, "before", 3), 2);
    for key in 0..1_000 {
        assert_eq!(count_admitted(&limiter, &key.to_string(), 1), 1);
    }
    assert_eq!(count_admitted(&limiter, "after", 3), 2);
    let stats = limiter.stats();
    assert!(stats.keys <= 200 && stats.evictions >= 800, "{stats:?}");
    server.kill();
    assert_eq!(
        ["before", "after"].map(|key| count_admitted(&limiter, key, 3)),
        [0, 0]
    );
}

#[test]
fn it_has_a_denial_that_another_limiter_cached() {
    let mut server = Server::new(REDIS);
    let limiters = [(); 2].map(|()| build_fallback_limiter(&server.url(), "5/hour"));
    let count_each = || limiters.each_ref().map(|it| count_admitted(it, "key", 9));
    assert_eq!(count_each(), [5, 0]);
    server.kill();
    // The cached denial expires.
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert_eq!(count_each(), [0, 0]);
}
