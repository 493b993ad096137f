use tidegate::NEVER;

use crate::reference::{Kind, for_random_rules};
use crate::stores::{SECOND, TestStore, at};

on_every_store!(
    every_figure_matches_the_naive_reference,
    no_window_ever_holds_more_than_the_limit,
    a_call_passes_at_retry_after_and_not_a_microsecond_sooner,
    sweeping_never_changes_a_decision,
    calls_out_of_time_order_gain_nothing,
    a_long_log_matches_the_naive_reference,
    a_log_that_grows_while_entries_leave_matches_the_naive_reference,
);

fn every_figure_matches_the_naive_reference(store: &TestStore) {
    for_random_rules(12, |mut reference, mut now, rng| {
        let limiter = store.limiter(&reference.rule());
        for _ in 0..60 {
            now += reference.random_pause(rng);
            let cost = reference.random_cost(rng);
            let before = reference.remaining(now);
            let peeked = limiter.peek_with("key", at(now).cost(cost)).unwrap();
            let decision = limiter.hit_with("key", at(now).cost(cost)).unwrap();
            assert_eq!(
                decision.summary(),
                reference.hit(now, cost),
                "cost {cost} at {now}: {reference:?}"
            );
            assert_eq!(
                (peeked.verdict(), peeked.remaining()),
                (decision.verdict(), before)
            );
        }
    });
}

fn no_window_ever_holds_more_than_the_limit(store: &TestStore) {
    for_random_rules(12, |reference, mut now, rng| {
        let window = reference.window;
        let in_window: &dyn Fn(u64, u64) -> bool = match reference.kind {
            Kind::Plain | Kind::Log => &|then, now| now < then + window,
            Kind::Fixed | Kind::Counter => &|then, now| then / window == now / window,
            Kind::Burst | Kind::Queue => &|then, now| then == now,
        };
        let limiter = store.limiter(&reference.rule());
        let mut admitted = Vec::new();
        for _ in 0..80 {
            now += reference.random_pause(rng);
            let cost = reference.random_cost(rng);
            if limiter
                .hit_with("key", at(now).cost(cost))
                .unwrap()
                .is_allowed()
            {
                admitted.push((now, cost));
            }
            let held: u64 = admitted
                .iter()
                .filter(|(then, _)| in_window(*then, now))
                .map(|(_, cost)| cost)
                .sum();
            assert!(held <= reference.limit, "{held} under {}", reference.rule());
        }
        assert!(!admitted.is_empty());
    });
}

fn a_call_passes_at_retry_after_and_not_a_microsecond_sooner(store: &TestStore) {
    let mut waits = 0;
    for_random_rules(8, |reference, mut now, rng| {
        let limiter = store.limiter(&format!("{}; {}/1777ms", reference.rule(), reference.limit));
        for _ in 0..30 {
            let cost = reference.random_cost(rng);
            let hit = |now| {
                limiter
                    .hit_with("key", at(now).cost(cost))
                    .unwrap()
                    .summary()
                    .retry_after
            };
            let wait = hit(now);
            if wait != 0 && wait != NEVER {
                assert_eq!(
                    (hit(now + wait - 1), hit(now + wait)),
                    (1, 0),
                    "{}",
                    reference.rule()
                );
                now += wait;
                waits += 1;
            }
        }
    });
    assert!(waits > 200);
}

fn sweeping_never_changes_a_decision(store: &TestStore) {
    for_random_rules(6, |reference, mut latest, rng| {
        let (swept, unswept) = (
            store.limiter(&reference.rule()),
            store.limiter(&reference.rule()),
        );
        for _ in 0..60 {
            latest += reference.random_pause(rng) + if rng.u8(..6) == 0 { 59 * SECOND } else { 0 };
            swept.sweep(Some(latest)).unwrap();
            let call = at(latest - rng.choice([0, 0, 1, 60 * SECOND]).unwrap())
                .cost(reference.random_cost(rng));
            let key = [rng.u8(..3)];
            assert_eq!(
                swept.hit_with(key, call).unwrap(),
                unswept.hit_with(key, call).unwrap(),
                "{}",
                reference.rule()
            );
        }
    });
}

fn calls_out_of_time_order_gain_nothing(store: &TestStore) {
    for_random_rules(12, |mut reference, mut latest, rng| {
        let limiter = store.limiter(&reference.rule());
        let mut last_charge = 0;
        for _ in 0..60 {
            latest += reference.random_pause(rng);
            let now = latest
                - if rng.bool() {
                    rng.u64(..=(2 * reference.window).min(60 * SECOND))
                } else {
                    0
                };
            let cost = reference.random_cost(rng).max(1);
            if limiter
                .hit_with("key", at(now).cost(cost))
                .unwrap()
                .is_allowed()
            {
                // Had it come in order, right after the last charge, it would have passed too.
                last_charge = now.max(last_charge);
                assert_eq!(
                    reference.hit(last_charge, cost).retry_after,
                    0,
                    "{reference:?}"
                );
            }
        }
    });
}

fn a_long_log_matches_the_naive_reference(store: &TestStore) {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut reference = crate::reference::Reference::random(Kind::Log, &mut rng);
    (reference.limit, reference.window) = (300, SECOND);
    let limiter = store.limiter(&reference.rule());
    let mut now = 0;
    for _ in 0..800 {
        now += rng.u64(..5_000);
        let cost = if rng.u8(..50) == 0 { 200 } else { 1 };
        assert_eq!(
            limiter
                .hit_with("key", at(now).cost(cost))
                .unwrap()
                .summary(),
            reference.hit(now, cost)
        );
    }
}

/// Calls come ever faster, so the log has wrapped around its storage each time that it outgrows it.
fn a_log_that_grows_while_entries_leave_matches_the_naive_reference(store: &TestStore) {
    let mut rng = fastrand::Rng::with_seed(11);
    let mut reference = crate::reference::Reference::random(Kind::Log, &mut rng);
    (reference.limit, reference.window) = (400, SECOND);
    let limiter = store.limiter(&reference.rule());
    let mut now = 0;
    for held in [2, 5, 11, 23, 47, 95, 190, 3] {
        for _ in 0..3 * held {
            now += rng.u64(..2 * SECOND / held);
            let cost = rng.u64(1..=3);
            let decision = limiter.hit_with("key", at(now).cost(cost)).unwrap();
            assert_eq!(decision.summary(), reference.hit(now, cost));
        }
    }
}
