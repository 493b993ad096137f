//! What the backlog of an outage does to the server's state.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tidegate::{Call, Limiter, SharedLimiter};

use crate::relay::Relay;
use crate::server::{Server, wait_until};
use crate::support::*;

const START: u64 = 1_800_000_000 * SECOND;

fn start_outage(relay: &Relay, limiter: &SharedLimiter) {
    relay.disconnect();
    // The first call may be written to the closed connection.
    for _ in 0..3 {
        assert!(limiter.peek_with("", at(START)).unwrap().is_degraded());
    }
}

fn wait_for_replay(limiter: &SharedLimiter, call: Call) {
    wait_until("the replay", || {
        !limiter.peek_with("key", call).unwrap().is_degraded()
    });
}

#[test]
fn charges_count_at_their_own_times_after_another_hosts_later_ones() {
    let server = Server::new(REDIS);
    for rule in ["100/minute", "100/minute fixed", "100/minute counter"] {
        for seed in 0..4 {
            let (relay, name) = (Relay::start(server.port), format!("{rule} {seed}"));
            let build = |url: &str| {
                builder(url, rule)
                    .name(&name)
                    .timeout(Duration::from_secs(30))
            };
            let [isolated, connected] =
                [relay.url(), server.url()].map(|it| build(&it).build().unwrap());
            let reference = Limiter::new(rule.parse().unwrap());
            start_outage(&relay, &isolated);
            let (mut random, mut now) = (fastrand::Rng::with_seed(seed), START);
            while now < START + 150 * SECOND {
                now += random.u64(SECOND / 2..3 * SECOND / 2);
                let limiter = [&isolated, &connected][random.usize(..2)];
                assert!(limiter.hit_with("key", at(now)).unwrap().is_allowed());
                assert!(reference.hit_with("key", at(now)).is_allowed());
            }
            relay.reconnect();
            wait_for_replay(&isolated, at(now));
            for call in (0..130).map(|seconds| at(now + seconds * SECOND).cost(90)) {
                let expected = reference.peek_with("key", call);
                assert_eq!(
                    connected.peek_with("key", call).unwrap(),
                    expected,
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn a_bucket_that_an_outage_kept_empty_is_empty_and_has_no_debt() {
    let server = Server::new(REDIS);
    let relay = Relay::start(server.port);
    let limiter = build_fallback_limiter(&relay.url(), "1/s burst 20");
    assert!(
        limiter
            .hit_with("key", at(START).cost(20))
            .unwrap()
            .is_allowed()
    );
    start_outage(&relay, &limiter);
    let admits = |seconds: u64| {
        let decision = limiter.hit_with("key", at(START + seconds * SECOND));
        decision.unwrap().is_allowed()
    };
    assert!((1..=600).all(|seconds| admits(seconds) && !admits(seconds)));
    relay.reconnect();
    let call = at(START + 600 * SECOND);
    wait_for_replay(&limiter, call);
    let retry_after = limiter.peek_with("key", call).unwrap().retry_after();
    assert_eq!(retry_after, Duration::from_secs(1));
}

#[test]
fn a_batch_whose_reply_is_lost_is_applied_once() {
    let server = Server::new(REDIS);
    let relay = Relay::start(server.port);
    let limiter = build_fallback_limiter(&relay.url(), "100/hour");
    assert_eq!(count_admitted(&limiter, "key", 1), 1);
    start_outage(&relay, &limiter);
    assert_eq!(count_admitted(&limiter, "key", 9), 9);
    relay.state.lost_reply_count.store(2, SeqCst);
    relay.reconnect();
    wait_for_replay(&limiter, Call::new());
    assert_eq!(relay.state.lost_reply_count.load(SeqCst), 0);
    assert_eq!(limiter.peek("key").unwrap().remaining(), 90);
}

#[test]
fn a_settlement_whose_reply_is_lost_is_not_sent_again() {
    let server = Server::new(REDIS);
    let relay = Relay::start(server.port);
    let limiter = build_fallback_limiter(&relay.url(), "100/hour");
    let mut decision = limiter.hit("key").unwrap();
    relay.state.lost_reply_count.store(1, SeqCst);
    limiter.settle("key", &mut decision, 30).unwrap();
    assert_eq!(limiter.stats().store_errors, 1);
    wait_for_replay(&limiter, Call::new());
    assert_eq!(limiter.peek("key").unwrap().remaining(), 70);
}

#[test]
fn a_reset_discards_the_keys_backlog() {
    let server = Server::new(REDIS);
    let relay = Relay::start(server.port);
    let limiter = build_fallback_limiter(&relay.url(), "100/hour");
    start_outage(&relay, &limiter);
    assert_eq!(count_admitted(&limiter, "key", 9), 9);
    assert_eq!(
        limiter.reset("key").unwrap_err().code(),
        "store_unavailable"
    );
    assert_eq!(limiter.peek("key").unwrap().remaining(), 91);
    relay.reconnect();
    wait_until("the reset", || limiter.reset("key").is_ok());
    wait_for_replay(&limiter, Call::new());
    assert_eq!(limiter.peek("key").unwrap().remaining(), 100);
}

#[test]
fn the_backlog_of_a_dropped_limiter_is_replayed() {
    let server = Server::new(REDIS);
    let limiter = build_fallback_limiter(&server.url(), "5/hour");
    server.run("CONFIG SET maxmemory 1");
    for key in 0..2_000 {
        assert_eq!(count_admitted(&limiter, &key.to_string(), 1), 1);
    }
    drop(limiter);
    server.run("CONFIG SET maxmemory 0");
    wait_until("the replay", || server.keys().len() == 2_000);
    assert_eq!(server.get_info_value(",expires="), 2_000);
}
