//! The script against the algorithms, where the conformance suite does not reach: long logs with
//! refunds, numbers past what a double holds, and bans and shadows across layers.

use std::time::Duration;

use fastrand::Rng;
use tidegate::binding::{HandleOptions, Mode, Store};
use tidegate::{Decision, SharedLimiter};

use crate::server::Server;
use crate::support::*;

/// Makes the same random hits and settlements on both, and returns how many hits were denied.
fn compare(
    url: &str,
    rule: &str,
    seed: u64,
    steps: usize,
    next: impl Fn(&mut Rng) -> (u64, u64),
) -> usize {
    let limiters = [
        build_strict_limiter(url, rule),
        build_strict_limiter("memory://", rule),
    ];
    let (mut rng, key) = (Rng::with_seed(seed), format!("{rule} {seed}"));
    let (mut latest, mut denied) = (1_800_000_000 * SECOND, 0);
    let mut unsettled: Vec<([Decision; 2], u64)> = Vec::new();
    for step in 0..steps {
        let (interval, cost) = next(&mut rng);
        latest += interval;
        let call = at(latest
            - rng
                .choice([0, 0, 0, interval, 3 * interval])
                .unwrap()
                .min(60 * SECOND));
        let both = |method: &dyn Fn(&SharedLimiter) -> Decision| {
            let decisions = limiters.each_ref().map(method);
            assert_eq!(decisions[0], decisions[1], "step {step} of {key}");
            decisions
        };
        let decisions = both(&|limiter| limiter.hit_with(&key, call.cost(cost)).unwrap());
        if decisions[0].is_allowed() {
            unsettled.push((decisions, cost));
        } else {
            denied += 1;
        }
        // Occasionally refund a long run of the newest or of older charges.
        let run = if rng.usize(..300) == 0 {
            150
        } else {
            usize::from(rng.u8(..4) == 0)
        };
        let from = unsettled
            .len()
            .saturating_sub(run + rng.choice([0, 0, 3, 70, 200]).unwrap());
        for (mut decisions, charged) in unsettled
            .drain(from..(from + run).min(unsettled.len()))
            .rev()
        {
            let debt = (charged * 2).min(1_000_000_000_000);
            let cost = if run > 1 {
                0
            } else {
                rng.choice([0, 0, charged / 2, debt]).unwrap()
            };
            for (limiter, decision) in limiters.iter().zip(&mut decisions) {
                limiter
                    .settle_with(&key, decision, call.cost(cost))
                    .unwrap();
            }
            let cost = next(&mut rng).1.max(rng.u64(..400));
            let _ = both(&|limiter| limiter.peek_with(&key, call.cost(cost)).unwrap());
        }
    }
    denied
}

#[test]
fn long_logs_with_refunds_match_the_memory_store() {
    for (seed, program) in [(1, REDIS), (2, VALKEY)] {
        let server = Server::new(program);
        for rule in ["600/s log", "600/s", "90/300ms"] {
            let denied = compare(&server.url(), rule, seed, 1200, |rng| {
                let interval = if rng.u16(..600) == 0 {
                    900_000
                } else {
                    rng.u64(..3_000)
                };
                (interval, rng.choice([1, 1, 1, 2, 3, 4]).unwrap())
            });
            assert!((1..1200).contains(&denied), "{rule}");
        }
    }
}

#[test]
fn products_too_large_for_a_double_match_the_memory_store() {
    let server = Server::new(REDIS);
    for rule in [
        "999999999989/3650d counter",
        "999999999989/3650d",
        "999999999989/3649d burst 999999999989",
        "999999999989/3649d queue 999999999989",
        "999999999989/year calendar Pacific/Auckland",
    ] {
        let denied = compare(&server.url(), rule, 3, 250, |rng| {
            (rng.u64(..30_000_000 * SECOND), rng.u64(..700_000_000_000))
        });
        assert!((1..250).contains(&denied), "{rule}");
    }
}

#[test]
fn a_counter_denies_a_call_that_is_over_by_less_than_a_double_can_tell() {
    let server = Server::new(REDIS);
    // With an overlap of window - 1, the limit is exceeded by window - limit in about 10^24.
    let (limit, window) = (999_999_999_999, 1_000_000 * SECOND);
    let limiter = build_strict_limiter(&server.url(), &format!("{limit}/1000000s counter"));
    assert!(
        limiter
            .hit_with("key", at(0).cost(limit))
            .unwrap()
            .is_allowed()
    );
    let hit = |now| limiter.hit_with("key", at(now)).unwrap().is_allowed();
    assert_eq!((hit(window + 1), hit(window + 2)), (false, true));
}

/// Random calls over a ban, a shadow, a queue and plain layers, with different keys.
pub fn compare_checks(url: &str) {
    let limits = |store: &Store| {
        let ban = Some(Duration::from_secs(2));
        [
            Limit::new(
                store,
                "shadow",
                "2/s",
                HandleOptions {
                    shadow: true,
                    ban,
                    ..Default::default()
                },
            ),
            Limit::with_defaults(store, "queue", "3/s queue 4"),
            Limit::new(
                store,
                "banning",
                "5/s fixed; 9/3s counter",
                HandleOptions {
                    ban,
                    ..Default::default()
                },
            ),
            Limit::with_defaults(store, "plain", "4/s burst 5; 12/4s"),
        ]
    };
    let stores = [open_store(url), open_store("memory://")].map(|store| (limits(&store), store));
    let (mut rng, mut now, mut denied) = (Rng::with_seed(5), 0, 0);
    for step in 0..600 {
        now += rng.u64(..200_000);
        let mode = rng
            .choice([Mode::Hit, Mode::Hit, Mode::Hit, Mode::Attempt, Mode::Peek])
            .unwrap();
        let parts: Vec<_> = (0..4)
            .map(|_| {
                (
                    rng.u8(..4) > 0,
                    rng.choice(["a", "b"]).unwrap(),
                    rng.u64(..3),
                )
            })
            .collect();
        let [tested, memory] = stores.each_ref().map(|(limits, store)| {
            let included = limits.iter().zip(&parts).filter(|(_, part)| part.0);
            let checks: Vec<_> = included
                .map(|(limit, &(_, key, cost))| limit.check(key, cost))
                .collect();
            match step % 2 {
                0 => store.decide(mode, &checks, Some(now)).unwrap(),
                _ => block_on(store.decide_async(mode, &checks, Some(now))).unwrap(),
            }
        });
        assert_eq!(tested, memory, "step {step}: {mode:?} {parts:?}");
        denied += usize::from(tested.iter().any(|decision| !decision.is_allowed()));
    }
    assert!((100..500).contains(&denied), "{denied}");
}

#[test]
fn multiple_checks_match_the_memory_store() {
    for program in [REDIS, VALKEY] {
        compare_checks(&Server::new(program).url());
    }
}
