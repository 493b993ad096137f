use std::time::{Duration, Instant};

use tidegate::{Call, OnStoreError};

use crate::server::{LONG_TIMEOUT, Server, wait_until};
use crate::support::*;

const TIMEOUT: Duration = Duration::from_millis(500);

#[test]
fn each_policy_decides_while_the_server_is_down() {
    let mut server = Server::new(REDIS);
    server.kill();
    let with_policy = |policy| {
        builder(&server.url(), "3/hour")
            .on_store_error(policy)
            .timeout(LONG_TIMEOUT)
            .build()
            .unwrap()
    };
    for (policy, expected) in [
        (OnStoreError::Local, 3),
        (OnStoreError::Allow, 5),
        (OnStoreError::Deny, 0),
    ] {
        let limiter = with_policy(policy);
        assert_eq!(count_admitted(&limiter, "key", 5), expected);
        assert!(
            block_on(limiter.hit_async("key", Call::new()))
                .unwrap()
                .is_degraded()
        );
        assert_eq!(limiter.stats().store_errors, 6);
    }
    let error = with_policy(OnStoreError::Raise).hit("key").unwrap_err();
    assert_eq!(error.code(), "store_unavailable");
    assert!(error.to_string().contains(&server.url()), "{error}");
}

#[test]
fn a_limiter_made_while_the_server_is_down_recovers_and_logs_each_change_once() {
    record_log();
    let mut server = Server::new(REDIS);
    server.kill();
    let limiter = build_fallback_limiter(&server.url(), "3/hour");
    assert_eq!(count_admitted(&limiter, "key", 50), 3);
    server.restart();
    wait_until("recovery", || !limiter.peek("key").unwrap().is_degraded());
    assert_eq!(
        (count_admitted(&limiter, "key", 5), server.keys().len()),
        (0, 1)
    );
    let lines = ["is unavailable", "has recovered"]
        .map(|text| count_log_lines(&format!(":{} {text}", server.port)));
    assert_eq!(lines, [1, 1]);
}

#[test]
fn with_no_sentinel_or_node_up_limiting_is_local() {
    let mut server = Server::new(REDIS);
    server.kill();
    let host = format!("127.0.0.1:{}", server.port);
    for url in [
        format!("redis+cluster://{host}"),
        format!("redis+sentinel://{host}/limits"),
    ] {
        assert_eq!(
            count_admitted(&build_fallback_limiter(&url, "3/hour"), "key", 5),
            3
        );
    }
}

#[test]
fn only_the_first_call_waits_for_a_frozen_server_and_it_is_charged_once() {
    for is_async in [false, true] {
        let server = Server::new(REDIS);
        let (limiter, observer) = (
            builder(&server.url(), "500/hour")
                .timeout(TIMEOUT)
                .build()
                .unwrap(),
            build_strict_limiter(&server.url(), "500/hour"),
        );
        let hit = || match is_async {
            true => block_on(limiter.hit_async("key", Call::new())).unwrap(),
            false => limiter.hit("key").unwrap(),
        };
        let _ = observer.hit("key").unwrap();
        server.suspend();
        let started = Instant::now();
        assert!((0..200).all(|_| hit().is_degraded()));
        assert!((TIMEOUT..20 * TIMEOUT).contains(&started.elapsed()));
        server.resume();
        wait_until("recovery", || !limiter.peek("key").unwrap().is_degraded());
        assert_eq!(observer.peek("key").unwrap().remaining(), 299);
    }
}

#[test]
fn a_short_timeout_does_not_fail_a_limiter_with_a_longer_timeout() {
    let server = Server::new(REDIS);
    let short_timeout_limiter = builder(&server.url(), "5/hour")
        .timeout(Duration::from_millis(1))
        .build()
        .unwrap();
    let limiter = build_strict_limiter(&server.url(), "5/hour");
    server.run("CLIENT PAUSE 300");
    let _ = short_timeout_limiter.peek("key").unwrap();
    assert_eq!(limiter.hit("key").unwrap().remaining(), 4);
}

#[test]
fn a_server_that_refuses_writes_is_an_outage_from_the_first_call() {
    for program in list_programs() {
        let (server, other) = (Server::new(program), Server::new(program));
        other.suspend();
        for (reject_writes, restore) in [
            ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
            (
                "CONFIG SET min-replicas-to-write 1",
                "CONFIG SET min-replicas-to-write 0",
            ),
            (
                &format!("REPLICAOF 127.0.0.1 {}", other.port),
                "REPLICAOF NO ONE",
            ),
        ] {
            // Before Redis 7, that setting does not apply to scripts.
            if program == REDIS_6 && reject_writes.contains("min-replicas") {
                continue;
            }
            server.run(reject_writes);
            let limiter = build_fallback_limiter(&server.url(), "3/hour");
            assert_eq!(
                (
                    count_admitted(&limiter, "key", 9),
                    limiter.stats().store_errors
                ),
                (3, 9),
                "{reject_writes}"
            );
            assert_eq!(server.keys().len(), 0);
            server.run(restore);
            wait_until("recovery", || !limiter.peek("key").unwrap().is_degraded());
            assert_eq!(limiter.peek("key").unwrap().remaining(), 0);
            server.run("FLUSHALL");
        }
    }
}
