use std::time::Duration;

use tidegate::SharedLimiter;

use crate::stores::{SECOND, TestStore, at};

on_every_store!(
    a_denial_starts_a_ban_that_attempts_do_not_extend,
    the_wait_is_the_longer_of_ban_and_rule,
    peek_and_acquire_start_no_ban,
    reset_lifts_a_ban,
    a_ban_holds_under_any_rule_and_outlives_the_counts,
);

fn banning(store: &TestStore, rule: &str, seconds: u64) -> SharedLimiter {
    store
        .builder(rule)
        .ban(Duration::from_secs(seconds))
        .build()
        .unwrap()
}

fn wait(limiter: &SharedLimiter, seconds: u64) -> u64 {
    limiter
        .hit_with("key", at(seconds * SECOND))
        .unwrap()
        .retry_after()
        .as_secs()
}

fn a_denial_starts_a_ban_that_attempts_do_not_extend(store: &TestStore) {
    for rule in [
        "1/s",
        "1/s fixed",
        "1/s counter",
        "1/s burst 1",
        "1/s queue 1",
    ] {
        let limiter = banning(store, rule, 600);
        assert_eq!(
            [0, 0, 100, 599, 600].map(|now| wait(&limiter, now)),
            [0, 600, 500, 1, 0],
            "{rule}"
        );
    }
}

fn the_wait_is_the_longer_of_ban_and_rule(store: &TestStore) {
    let limiter = banning(store, "1/hour", 60);
    assert_eq!(
        [0, 10, 3590, 3600, 3650].map(|now| wait(&limiter, now)),
        [0, 3590, 60, 50, 0]
    );
}

fn peek_and_acquire_start_no_ban(store: &TestStore) {
    let limiter = banning(store, "1/s", 600);
    assert_eq!(wait(&limiter, 0), 0);
    assert!(!limiter.peek_with("key", at(0)).unwrap().is_allowed());
    let step = limiter
        .acquisition("key", at(0), Some(Duration::ZERO))
        .step(Some(0))
        .unwrap();
    assert!(
        matches!(step, tidegate::binding::AcquireStep::Done(decision) if !decision.is_allowed())
    );
    assert_eq!(wait(&limiter, 1), 0);
}

fn reset_lifts_a_ban(store: &TestStore) {
    let limiter = banning(store, "1/s", 600);
    assert_eq!([0, 0].map(|now| wait(&limiter, now)), [0, 600]);
    limiter.reset("key").unwrap();
    assert_eq!(wait(&limiter, 0), 0);
}

fn a_ban_holds_under_any_rule_and_outlives_the_counts(store: &TestStore) {
    let limiter = banning(store, "1/s", 3600);
    assert_eq!([0, 0].map(|now| wait(&limiter, now)), [0, 3600]);
    limiter.sweep(Some(3000 * SECOND)).unwrap();
    let generous = "1000/minute".parse().unwrap();
    let decision = limiter
        .hit_with("key", at(3000 * SECOND).cost(0).rule(&generous))
        .unwrap();
    assert_eq!(
        (decision.retry_after().as_secs(), decision.remaining()),
        (600, 0)
    );
}
