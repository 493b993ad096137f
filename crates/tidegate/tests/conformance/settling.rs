use tidegate::{Decision, SharedLimiter};

use crate::reference::for_random_rules;
use crate::stores::{SECOND, TestStore, at};

on_every_store!(
    less_is_refunded_and_more_becomes_debt,
    nothing_is_refunded_into_a_later_window,
    a_bucket_refunds_only_what_is_still_missing,
    two_refunds_cannot_share_one_refill,
    a_queue_refunds_only_its_last_place,
    a_decision_settles_once_and_only_on_its_own_key,
    the_greatest_debt_stays_a_debt,
    no_order_of_hits_and_settlements_gains_allowance,
    settlements_give_the_same_figures_as_in_memory,
);

const RULES: [&str; 7] = [
    "10/minute",
    "10/minute fixed",
    "10/minute counter",
    "10/minute burst 10",
    "10/minute queue 10",
    "10/day calendar",
    "10/minute; 99/hour fixed",
];

fn hit(limiter: &SharedLimiter, seconds: u64, cost: u64) -> Decision {
    let decision = limiter
        .hit_with("key", at(seconds * SECOND).cost(cost))
        .unwrap();
    assert!(decision.is_allowed());
    decision
}

/// Settles, and gives what remains.
fn settle(limiter: &SharedLimiter, decision: &mut Decision, seconds: u64, cost: u64) -> u64 {
    limiter
        .settle_with("key", decision, at(seconds * SECOND).cost(cost))
        .unwrap();
    limiter
        .peek_with("key", at(seconds * SECOND))
        .unwrap()
        .remaining()
}

fn less_is_refunded_and_more_becomes_debt(store: &TestStore) {
    for rule in RULES {
        let limiter = store.limiter(rule);
        assert_eq!(
            settle(&limiter, &mut hit(&limiter, 0, 8), 0, 3),
            7,
            "{rule}"
        );
        assert_eq!(
            settle(&limiter, &mut hit(&limiter, 0, 0), 0, 2),
            5,
            "{rule}"
        );
        assert_eq!(
            settle(&limiter, &mut hit(&limiter, 0, 1), 0, 6),
            0,
            "{rule}"
        );
        assert!(
            !limiter.hit_with("key", at(0).cost(0)).unwrap().is_allowed(),
            "{rule}"
        );
    }
}

fn nothing_is_refunded_into_a_later_window(store: &TestStore) {
    for (rule, remaining) in [
        ("10/minute", 4),
        ("10/minute fixed", 4),
        ("10/minute counter", 0),
    ] {
        let limiter = store.limiter(rule);
        let mut early = hit(&limiter, 0, 4);
        drop(hit(&limiter, 60, 6));
        assert_eq!(settle(&limiter, &mut early, 60, 0), remaining, "{rule}");
    }
}

fn a_bucket_refunds_only_what_is_still_missing(store: &TestStore) {
    let limiter = store.limiter("1/s burst 10");
    let mut first = hit(&limiter, 0, 10);
    drop(hit(&limiter, 7, 7));
    assert_eq!(settle(&limiter, &mut first, 7, 0), 3);

    drop(hit(&limiter, 100, 5));
    let mut behind_others = hit(&limiter, 100, 5);
    assert_eq!(settle(&limiter, &mut behind_others, 102, 0), 7);
}

fn two_refunds_cannot_share_one_refill(store: &TestStore) {
    let limiter = store.limiter("1/minute burst 10");
    let (mut first, mut second) = (hit(&limiter, 0, 5), hit(&limiter, 0, 5));
    assert_eq!(settle(&limiter, &mut first, 0, 0), 5);
    limiter.sweep(Some(400 * SECOND)).unwrap();
    drop(hit(&limiter, 400, 10));
    assert_eq!(settle(&limiter, &mut second, 400, 0), 0);
}

fn a_queue_refunds_only_its_last_place(store: &TestStore) {
    let limiter = store.limiter("1/s queue 10");
    let [mut first, mut second, mut third] = [2, 3, 4].map(|cost| hit(&limiter, 0, cost));
    assert_eq!(settle(&limiter, &mut first, 0, 0), 1);
    assert_eq!(settle(&limiter, &mut third, 0, 0), 5);
    assert_eq!(settle(&limiter, &mut second, 0, 0), 8);
}

fn a_decision_settles_once_and_only_on_its_own_key(store: &TestStore) {
    let (limiter, other) = (store.limiter("10/minute"), store.limiter("10/minute"));
    let refused = |limiter: &SharedLimiter, key, decision: &mut Decision| {
        limiter
            .settle_with(key, decision, at(0).cost(0))
            .unwrap_err()
            .code()
    };
    drop(hit(&limiter, 0, 5));
    let mut decision = hit(&limiter, 0, 5);
    assert_eq!(
        refused(
            &limiter,
            "key",
            &mut limiter.hit_with("key", at(0)).unwrap()
        ),
        "invalid_settlement"
    );
    assert_eq!(
        refused(&limiter, "key", &mut decision.clone()),
        "invalid_settlement"
    );
    assert_eq!(
        refused(&limiter, "another", &mut decision),
        "invalid_settlement"
    );
    assert_eq!(refused(&other, "key", &mut decision), "invalid_settlement");
    assert_eq!(settle(&limiter, &mut decision, 0, 3), 2);
    assert_eq!(
        refused(&limiter, "key", &mut decision),
        "invalid_settlement"
    );
    assert_eq!(
        refused(
            &limiter,
            "key",
            &mut limiter.peek_with("key", at(0)).unwrap()
        ),
        "invalid_settlement"
    );
    assert_eq!(limiter.peek_with("key", at(0)).unwrap().remaining(), 2);
}

fn the_greatest_debt_stays_a_debt(store: &TestStore) {
    for rule in RULES.into_iter().chain(["1/10 years burst 1"]) {
        let late = 7_258_000_000;
        let figures = [store.limiter(rule), TestStore::memory().limiter(rule)].map(|limiter| {
            for mut decision in [0; 3].map(|cost| hit(&limiter, late, cost)) {
                assert_eq!(
                    settle(&limiter, &mut decision, late, 1_000_000_000_000),
                    0,
                    "{rule}"
                );
            }
            limiter.hit_with("key", at(late * SECOND)).unwrap()
        });
        assert_eq!(figures[0], figures[1], "{rule}");
    }
}

/// The bound is a history in which each refund had been known from the start.
fn no_order_of_hits_and_settlements_gains_allowance(store: &TestStore) {
    for_random_rules(20, |mut reference, mut now, rng| {
        let limiter = store.limiter(&reference.rule());
        reference.merges = false;
        let mut open = Vec::new();
        for _ in 0..80 {
            now += reference.random_pause(rng) * u64::from(rng.bool());
            if open.is_empty() || rng.u8(..5) < 3 {
                let cost = reference.random_cost(rng).max(1);
                let decision = limiter.hit_with("key", at(now).cost(cost)).unwrap();
                if decision.is_allowed() {
                    open.push((decision, reference.history.len()));
                    reference.history.push((now, cost));
                }
            } else {
                let (mut decision, index) = open.swap_remove(rng.usize(..open.len()));
                let charged = reference.history[index].1;
                let cost = rng
                    .choice([
                        0,
                        0,
                        charged / 2,
                        (charged + charged / 2).min(1_000_000_000_000),
                    ])
                    .unwrap();
                limiter
                    .settle_with("key", &mut decision, at(now).cost(cost))
                    .unwrap();
                reference.history[index].1 = cost.min(charged);
                reference.history.push((now, cost.saturating_sub(charged)));
            }
            let remaining = limiter.peek_with("key", at(now)).unwrap().remaining();
            assert!(
                remaining <= reference.remaining(now),
                "{remaining} at {now}: {reference:?}"
            );
        }
    });
}

fn settlements_give_the_same_figures_as_in_memory(store: &TestStore) {
    for_random_rules(10, |reference, mut latest, rng| {
        let rule = reference.rule();
        // A rule given with each call takes memory's general path, so that is compared too.
        let (tested, memory, plan) = (
            store.limiter(&rule),
            TestStore::memory().limiter("1/year"),
            rule.parse().unwrap(),
        );
        let mut open = Vec::new();
        for _ in 0..80 {
            latest += reference.random_pause(rng) * u64::from(rng.bool());
            let call =
                at(latest - rng.choice([0, 0, 0, 1_000]).unwrap()).cost(reference.random_cost(rng));
            if open.is_empty() || rng.u8(..5) < 3 {
                let pair = (
                    tested.hit_with("key", call).unwrap(),
                    memory.hit_with("key", call.rule(&plan)).unwrap(),
                );
                assert_eq!(pair.0, pair.1, "{rule}");
                open.extend(pair.0.is_allowed().then_some(pair));
            } else {
                let mut pair = open.swap_remove(rng.usize(..open.len()));
                tested.settle_with("key", &mut pair.0, call).unwrap();
                memory.settle_with("key", &mut pair.1, call).unwrap();
            }
        }
    });
}
