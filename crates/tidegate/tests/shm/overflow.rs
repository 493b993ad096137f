//! Memory and shared memory at `max_keys` and `max_memory`.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use tidegate::binding::{HandleOptions, LimitCheck, Mode, Store, StoreOptions};
use tidegate::{Builder, Call, Limiter, Rule, SharedLimiter};

use crate::segment::TestSegment;
use crate::support::{allows, at, builder, remaining};

const RULES: [&str; 7] = [
    "5/hour",
    "40/hour",
    "5/hour fixed",
    "5/hour counter",
    "1/hour burst 5",
    "1/hour queue 5",
    "9/minute; 12/hour",
];

/// Runs `scenario` with the URL of each local store.
fn on_local_stores(mut scenario: impl FnMut(&str)) {
    let segment = TestSegment::new();
    ["memory://".into(), segment.url()]
        .iter()
        .for_each(|url| scenario(url));
}

fn build_capped(url: &str, rule: &str, max_keys: usize) -> Builder<SharedLimiter> {
    builder(url, &format!("{rule} {max_keys}"), rule).max_keys(max_keys)
}

/// Hits `count` new keys once each, and returns how many got entries of their own.
fn flood(limiter: &SharedLimiter, count: usize) -> usize {
    let has_own_entry = |key: &usize| {
        !limiter
            .hit_with(format!("flood-{key}"), at(1))
            .unwrap()
            .is_degraded()
    };
    (0..count).filter(has_own_entry).count()
}

/// Each key's decisions are compared with those of a limiter that has no ceiling, and that is charged
/// exactly what was admitted. Returns how many were exact, degraded, and exact after being degraded.
fn compare_with_unbounded(
    limiter: &SharedLimiter,
    has_spare_memory: bool,
    seed: u64,
    call_count: u32,
) -> [usize; 3] {
    let (reference, mut random) = (Limiter::new(limiter.rule().clone()), Rng::with_seed(seed));
    let (mut now, mut counts, mut was_degraded) = (1_000_000_000_u64, [0; 3], HashMap::new());
    let (mut first_key, mut own_keys) = (0, HashMap::new());
    for index in 1..=call_count {
        now += random.u64(..200_000);
        if index % (call_count / 6) == 0 {
            // Some or all keys expire, and others arrive.
            now += [1_800_000_000, 3_500_000_000, 30_000_000_000][first_key as usize / 500 % 3];
            first_key += 500;
            own_keys.clear();
        }
        let key = if random.bool() {
            random.u32(..30) * 67
        } else {
            first_key + random.u32(..3000)
        };
        let (key, cost) = (key.to_string(), if random.u8(..5) == 0 { 2 } else { 1 });
        let call = Call::new().at(Duration::from_micros(now)).cost(cost);
        let peeked = limiter.peek_with(&key, call).unwrap();
        let decision = limiter.hit_with(&key, call).unwrap();
        assert_eq!(
            peeked.verdict(),
            decision.verdict(),
            "key {key}, seed {seed}"
        );
        let expected = if decision.is_allowed() {
            reference.hit_with(&key, call)
        } else {
            reference.peek_with(&key, call)
        };
        assert!(
            expected.is_allowed() || !decision.is_allowed(),
            "key {key}, seed {seed}"
        );
        assert!(
            decision.remaining() <= expected.remaining(),
            "key {key}, seed {seed}"
        );
        if decision.is_degraded() {
            counts[1] += 1;
            was_degraded.insert(key.clone(), true);
            let has_own_entry = own_keys.get(&key).is_some_and(|until| now < *until);
            assert!(
                !(has_spare_memory && has_own_entry),
                "key {key} lost its entry, seed {seed}"
            );
        } else {
            assert_eq!(decision, expected, "key {key}, seed {seed}");
            counts[0] += 1;
            counts[2] += usize::from(was_degraded.insert(key.clone(), false) == Some(true));
            own_keys.insert(key, now + decision.summary().reset_after);
        }
    }
    counts
}

fn run_property_test(seed_count: u64, rules: &[&str]) {
    for (seed, rule) in (0..seed_count).flat_map(|seed| rules.iter().map(move |rule| (seed, *rule)))
    {
        on_local_stores(|url| {
            let at_max_keys = build_capped(url, rule, 200).build().unwrap();
            let counts = compare_with_unbounded(&at_max_keys, true, seed, 6000);
            assert!(
                counts.iter().all(|count| *count > 0),
                "{rule} on {url}: {counts:?}"
            );
        });
        let segment = TestSegment::of_size("64KiB");
        for url in ["memory://".into(), segment.url()] {
            let at_max_memory = builder(&url, "a", rule)
                .max_memory(64 << 10)
                .build()
                .unwrap();
            let counts = compare_with_unbounded(&at_max_memory, false, seed, 12_000);
            assert!(
                counts.iter().all(|count| *count > 0),
                "{rule} on {url}: {counts:?}"
            );
        }
        assert!(segment.count_allocated_bytes() <= 64 << 10);
    }
}

#[test]
fn past_the_ceiling_no_key_is_admitted_extra_and_own_entries_are_exact() {
    run_property_test(1, &["1/hour burst 5", "9/minute; 12/hour"]);
}

#[test]
#[ignore = "slow: make proofs"]
fn many_seeds_past_the_ceiling_admit_nothing_extra() {
    run_property_test(40, &RULES);
}

/// Hits half as many keys again as `max_keys` under `5/minute`, once each.
fn assert_few_new_clients_are_denied(max_keys: usize) {
    let segment = TestSegment::new();
    for url in ["memory://".into(), format!("shm://{}", segment.get_name())] {
        let (limiter, new_count) = (
            build_capped(&url, "5/minute", max_keys).build().unwrap(),
            max_keys / 2,
        );
        let denied_count = (0..max_keys + new_count)
            .filter(|key| !allows(&limiter, key.to_string(), at(1)))
            .count();
        let would_be_denied = |key: &usize| remaining(&limiter, format!("new-{key}"), at(1)) == 0;
        let (stats, next_denied_count) = (
            limiter.stats(),
            (0..new_count).filter(would_be_denied).count(),
        );
        println!(
            "{url}: {denied_count} of {new_count} denied, and {next_denied_count} of the next would be"
        );
        assert_eq!(
            [stats.keys, stats.overflows, stats.store_errors],
            [max_keys as u64, new_count as u64, 0]
        );
        assert!(denied_count.max(next_denied_count) < new_count / 100);
    }
}

#[test]
fn under_one_percent_of_new_clients_are_denied_past_max_keys() {
    assert_few_new_clients_are_denied(20_000);
}

#[test]
#[ignore = "slow: make proofs"]
fn under_one_percent_of_new_clients_are_denied_past_the_default_max_keys() {
    assert_few_new_clients_are_denied(2_000_000);
}

#[test]
fn a_flood_changes_no_existing_key() {
    on_local_stores(|url| {
        let limiter = build_capped(url, "5/minute", 10)
            .ban(Duration::from_secs(3600))
            .build()
            .unwrap();
        let costs = [("exhausted", 5), ("banned", 6), ("busy", 4)];
        assert_eq!(
            costs.map(|(key, cost)| allows(&limiter, key, at(0).cost(cost))),
            [true, false, true]
        );
        assert_eq!(flood(&limiter, 1000), 7);
        assert_eq!(
            costs.map(|(key, _)| remaining(&limiter, key, at(2))),
            [0, 0, 1]
        );
        assert_eq!(remaining(&limiter, "banned", at(3599)), 0);
    });
}

#[test]
fn a_shared_or_inherited_count_starts_no_ban() {
    on_local_stores(|url| {
        let limiter = build_capped(url, "2/hour", 1)
            .ban(Duration::from_secs(86_400))
            .build()
            .unwrap();
        assert!(allows(&limiter, "first", at(0)));
        let hit = |seconds| {
            let decision = limiter.hit_with("second", at(seconds)).unwrap();
            (decision.is_allowed(), decision.is_degraded())
        };
        assert_eq!(
            [1800, 1801, 1802].map(hit),
            [(true, true), (true, true), (false, true)]
        );
        // The first key has expired, so the second starts from a copy of its slot.
        assert_eq!(
            [3700, 5400, 5400].map(hit),
            [(false, true), (true, true), (false, true)]
        );
        assert_eq!([5401, 5402].map(hit), [(true, false), (false, false)]);
        assert_eq!(remaining(&limiter, "second", at(80_000)), 0);
    });
}

#[test]
fn expired_keys_go_before_a_new_key_overflows() {
    on_local_stores(|url| {
        let limiter = build_capped(url, "1/minute", 20).build().unwrap();
        assert_eq!(flood(&limiter, 20), 20);
        assert!(!limiter.hit_with("later", at(61)).unwrap().is_degraded());
    });
}

#[test]
fn a_refund_in_an_overflow_slot_returns_only_its_own_charge() {
    on_local_stores(|url| {
        let limiter = build_capped(url, "10/hour", 1).build().unwrap();
        assert!(allows(&limiter, "first", at(0)) && allows(&limiter, "second", at(0).cost(3)));
        let mut decision = limiter.hit_with("second", at(0).cost(5)).unwrap();
        limiter
            .settle_with("second", &mut decision, at(1).cost(1))
            .unwrap();
        assert_eq!(remaining(&limiter, "second", at(1)), 6);
        assert_eq!(limiter.reset("second").unwrap_err().code(), "store_full");
    });
}

#[test]
fn a_flood_on_one_limit_leaves_entries_and_slots_for_another() {
    let segment = TestSegment::of_size("1MiB");
    for url in ["memory://".into(), segment.url()] {
        let store = Store::open(StoreOptions {
            url,
            max_memory: Some(1 << 20),
            ..StoreOptions::default()
        })
        .unwrap();
        let rule: Rule = "5/hour".parse().unwrap();
        let hit_new_keys = |name: &str, count: u32| {
            let handle = store
                .get_handle(
                    name,
                    HandleOptions {
                        rule: Some(rule.clone()),
                        ..HandleOptions::default()
                    },
                )
                .unwrap();
            for key in 0..count {
                let check = LimitCheck {
                    handle: &handle,
                    rule: &rule,
                    key: &key.to_le_bytes(),
                    cost: 1,
                };
                store.decide(Mode::Hit, &[check], Some(0)).unwrap();
            }
            handle.stats()
        };
        assert!(hit_new_keys("flooded", 30_000).overflows > 10_000);
        assert_eq!(hit_new_keys("quiet", 500).overflows, 0);
        let late = hit_new_keys("late", 2200);
        assert!(
            late.overflows > 100 && late.denied + late.store_errors < 220,
            "{late:?}"
        );
    }
    assert!(segment.count_allocated_bytes() <= 1 << 20);
}

#[test]
fn a_log_that_cannot_grow_admits_no_more_than_its_limit() {
    let segment = TestSegment::of_size("64KiB");
    for url in ["memory://".into(), segment.url()] {
        let limiter = builder(&url, "large", "10000/day log")
            .max_memory(64 << 10)
            .build()
            .unwrap();
        let admitted = (0..11_000).filter(|second| allows(&limiter, "key", at(*second)));
        assert_eq!(admitted.count(), 10_000);
        assert_eq!(remaining(&limiter, "key", at(86_400 + 10_000)), 10_000);
    }
    assert!(segment.count_allocated_bytes() <= 64 << 10);
}

#[test]
fn a_denied_call_adds_no_key() {
    on_local_stores(|url| {
        let limiter = builder(url, "small", "2/hour").build().unwrap();
        assert!(!allows(&limiter, "key", at(0).cost(3)));
        assert_eq!((limiter.stats().keys, limiter.stats().denied), (0, 1));
    });
}
