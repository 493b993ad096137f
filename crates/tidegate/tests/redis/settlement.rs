//! Settlement while the server is unavailable.

use std::time::Duration;

use tidegate::{Call, OnStoreError};

use crate::server::{Server, wait_until};
use crate::support::*;

#[test]
fn a_settlement_that_was_not_sent_can_be_made_later() {
    for is_async in [false, true] {
        let mut server = Server::new(REDIS);
        let limiter = build_strict_limiter(&server.url(), "10/hour");
        let mut decision = limiter.hit("key").unwrap();
        let mut settle = || match is_async {
            true => block_on(limiter.settle_async("key", &mut decision, Call::new().cost(4))),
            false => limiter.settle("key", &mut decision, 4),
        };
        server.run("SAVE");
        server.kill();
        // A connection that was used within the last millisecond is taken to be open.
        std::thread::sleep(Duration::from_millis(2));
        for _ in ["the connection is refused", "the breaker is open"] {
            assert_eq!(settle().unwrap_err().code(), "store_unavailable");
        }
        server.restart();
        wait_until("recovery", || limiter.peek("key").is_ok());
        settle().unwrap();
        assert_eq!(settle().unwrap_err().code(), "invalid_settlement");
        assert_eq!(limiter.peek("key").unwrap().remaining(), 6);
    }
}

#[test]
fn a_settlement_that_may_have_arrived_cannot_be_repeated() {
    let server = Server::new(REDIS);
    let limiter = builder(&server.url(), "10/hour")
        .timeout(Duration::from_secs(3))
        .on_store_error(OnStoreError::Raise)
        .build()
        .unwrap();
    let mut decision = limiter.hit("key").unwrap();
    server.suspend();
    let error = limiter.settle("key", &mut decision, 4).unwrap_err();
    assert_eq!(error.code(), "store_timeout");
    assert!(!decision.can_settle());
}

#[test]
fn a_settlement_completes_after_its_future_is_dropped() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "1000/hour");
    let mut decisions = Vec::from_iter((0..100).map(|_| limiter.hit("key").unwrap()));
    server.suspend();
    for decision in &mut decisions {
        drop(limiter.settle_async("key", decision, Call::new().cost(3)));
    }
    server.resume();
    wait_until("the settlements", || {
        limiter.peek("key").unwrap().remaining() == 700
    });
}

#[test]
fn a_dropped_settlement_that_fails_is_applied_on_recovery() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "10/hour");
    let mut decision = limiter.hit("key").unwrap();
    server.run("CONFIG SET maxmemory 1");
    drop(limiter.settle_async("key", &mut decision, Call::new().cost(4)));
    wait_until("the failure", || limiter.stats().store_errors == 1);
    server.run("CONFIG SET maxmemory 0");
    wait_until("the replay", || {
        limiter.peek("key").is_ok_and(|it| it.remaining() == 6)
    });
}
