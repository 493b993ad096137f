//! The per-process denial cache.

use std::time::{Duration, Instant};

use tidegate::Call;
use tidegate::binding::{HandleOptions, Mode};

use crate::server::{Server, wait_until};
use crate::support::*;

#[test]
fn a_flood_on_a_denied_key_sends_under_a_hundredth_of_its_calls() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "5/hour");
    assert_eq!(count_admitted(&limiter, "key", 20_000), 5);
    assert!(
        server.count_script_calls() < 200,
        "{}",
        server.count_script_calls()
    );
    assert_eq!(limiter.stats().denied, 19_995);
}

#[test]
fn a_denied_address_that_invents_keys_is_not_sent_either() {
    let server = Server::new(REDIS);
    let store = open_store(&server.url());
    let (address, user) = (
        Limit::with_defaults(&store, "address", "5/hour"),
        Limit::with_defaults(&store, "user", "9/hour"),
    );
    for number in 0..10_000 {
        let key = number.to_string();
        let decisions = store
            .decide(
                Mode::Hit,
                &[address.check("a", 1), user.check(&key, 1)],
                None,
            )
            .unwrap();
        assert_eq!(decisions[0].is_allowed(), number < 5);
    }
    assert!(
        server.count_script_calls() < 100,
        "{}",
        server.count_script_calls()
    );
}

#[test]
fn a_cached_denial_does_not_apply_to_a_lower_cost_or_another_rule() {
    let server = Server::new(REDIS);
    let (limiter, larger) = (
        build_strict_limiter(&server.url(), "5/hour"),
        "7/hour".parse().unwrap(),
    );
    let hit = |call| limiter.hit_with("key", call).unwrap().is_allowed();
    let costs = [4, 2, 3, 1, 1].map(|cost| hit(Call::new().cost(cost)));
    assert_eq!(costs, [true, false, false, true, false]);
    assert!(hit(Call::new().rule(&larger)));
}

#[test]
fn a_reset_or_refund_in_this_process_invalidates_the_cache() {
    let server = Server::new(REDIS);
    let [limiter, other_limiter] = [(); 2].map(|()| build_strict_limiter(&server.url(), "1/hour"));
    for _ in 0..20 {
        let mut decision = limiter.hit("key").unwrap();
        assert_eq!(
            (decision.is_allowed(), count_admitted(&limiter, "key", 2)),
            (true, 0)
        );
        limiter.settle("key", &mut decision, 0).unwrap();
        assert_eq!(count_admitted(&limiter, "key", 3), 1);
        other_limiter.reset("key").unwrap();
    }
}

#[test]
fn a_reset_made_elsewhere_shows_after_100_ms_and_to_peek_at_once() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "1/hour");
    assert_eq!(count_admitted(&limiter, "key", 3), 1);
    server.run("FLUSHALL");
    assert!(limiter.peek("key").unwrap().is_allowed());
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(count_admitted(&limiter, "key", 3), 1);
}

#[test]
fn a_call_is_admitted_after_the_retry_after_of_a_cached_denial() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "1/20ms");
    let mut waits = 0;
    wait_until("ten waits", || {
        let [.., last] = [(); 4].map(|()| limiter.hit("key").unwrap());
        if !last.is_allowed() {
            let due = Instant::now() + last.retry_after() + Duration::from_micros(50);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            assert!(limiter.hit("key").unwrap().is_allowed());
            waits += 1;
        }
        waits == 10
    });
}

#[test]
fn a_hit_starts_its_ban_on_the_server_though_the_denial_is_known() {
    let server = Server::new(REDIS);
    let store = open_store(&server.url());
    let ban = Some(Duration::from_secs(86_400));
    let limit = Limit::new(
        &store,
        "test",
        "1/hour",
        HandleOptions {
            ban,
            ..Default::default()
        },
    );
    let hours = [Mode::Hit, Mode::Attempt, Mode::Hit, Mode::Hit, Mode::Peek].map(|mode| {
        let decisions = store.decide(mode, &[limit.check("key", 1)], None).unwrap();
        decisions[0].retry_after().as_secs().div_ceil(3600)
    });
    assert_eq!(hours, [0, 1, 24, 24, 24]);
}

#[test]
fn a_cached_log_gives_the_exact_retry_after_for_another_cost() {
    let server = Server::new(REDIS);
    let (seconds, _): (u64, u64) = server.query("TIME");
    // One hit a minute, so each cost's wait is a minute longer. The larger log is never sent whole.
    for limit in [40, 200] {
        let (limiter, key) = (
            build_strict_limiter(&server.url(), &format!("{limit}/{}minutes log", limit + 10)),
            limit.to_string(),
        );
        for age in (0..limit).rev() {
            assert!(
                limiter
                    .hit_with(&key, at((seconds - 60 * age) * SECOND))
                    .unwrap()
                    .is_allowed()
            );
        }
        for cost in [1, 3, 1, 25, 2, 39, 1] {
            let decision = limiter.hit_with(&key, Call::new().cost(cost)).unwrap();
            assert_eq!(
                decision.summary().retry_after.div_ceil(60 * SECOND),
                10 + cost
            );
        }
    }
}

#[test]
fn a_flood_of_varying_costs_is_not_sent_either() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "50/hour");
    assert_eq!(count_admitted(&limiter, "key", 50), 50);
    server.run("CONFIG RESETSTAT");
    for cost in (1..=40).cycle().take(20_000) {
        assert!(
            !limiter
                .hit_with("key", Call::new().cost(cost))
                .unwrap()
                .is_allowed()
        );
    }
    assert!(
        server.count_script_calls() < 200,
        "{}",
        server.count_script_calls()
    );
}
