use std::task::Waker;
use std::time::Duration;

use tidegate::binding::{AcquireStep, Acquisition};
use tidegate::{Call, SharedLimiter};

use crate::stores::{SECOND, TestStore, at};

on_every_store!(
    waiters_are_served_in_order_of_arrival,
    a_wait_past_the_timeout_is_denied_at_once_and_spends_nothing,
    an_abandoned_wait_spends_nothing,
    blocked_threads_are_all_admitted_at_the_rules_pace,
);

fn waiter(limiter: &SharedLimiter, cost: u64, timeout: Option<u64>) -> Acquisition {
    limiter.acquisition(
        "key",
        Call::new().cost(cost),
        timeout.map(Duration::from_secs),
    )
}

fn step(waiter: &mut Acquisition, millis: u64) -> String {
    match waiter.step(Some(millis * 1_000)).unwrap() {
        AcquireStep::Done(decision) => if decision.is_allowed() {
            "admitted"
        } else {
            "denied"
        }
        .into(),
        AcquireStep::Sleep(span) => format!("sleep {}", span.as_millis()),
        AcquireStep::Queue(_) => "queue".into(),
    }
}

fn remaining(limiter: &SharedLimiter) -> u64 {
    limiter.peek_with("key", at(0)).unwrap().remaining()
}

fn waiters_are_served_in_order_of_arrival(store: &TestStore) {
    let limiter = store.limiter("10/s burst 5");
    let [mut first, mut large, mut small] = [5, 5, 1].map(|cost| waiter(&limiter, cost, None));
    assert_eq!(
        [
            step(&mut first, 0),
            step(&mut large, 0),
            step(&mut small, 200)
        ],
        ["admitted", "sleep 500", "queue"]
    );
    assert!(small.poll_turn(Waker::noop()).is_pending());
    assert_eq!(step(&mut large, 500), "admitted");
    assert!(small.poll_turn(Waker::noop()).is_ready());
    assert_eq!(
        [step(&mut small, 500), step(&mut small, 600)],
        ["sleep 100", "admitted"]
    );
}

fn a_wait_past_the_timeout_is_denied_at_once_and_spends_nothing(store: &TestStore) {
    for (rule, cost) in [("5/hour", 3), ("1/hour queue 5", 1)] {
        let limiter = store.limiter(rule);
        assert!(limiter.hit_with("key", at(0).cost(3)).unwrap().is_allowed());
        assert_eq!(
            step(&mut waiter(&limiter, cost, Some(600)), 0),
            "denied",
            "{rule}"
        );
        assert_eq!(step(&mut waiter(&limiter, 6, None), 0), "denied", "{rule}");
        assert_eq!(
            (remaining(&limiter), limiter.stats().allowed),
            (2, 1),
            "{rule}"
        );
    }
}

fn an_abandoned_wait_spends_nothing(store: &TestStore) {
    let limiter = store.limiter("1/s queue 5");
    let [mut first, mut second, mut third] = [1; 3].map(|cost| waiter(&limiter, cost, None));
    assert_eq!(
        [
            step(&mut first, 0),
            step(&mut second, 0),
            step(&mut third, 0)
        ],
        ["admitted", "sleep 1000", "queue"]
    );
    second.abandon().unwrap();
    assert_eq!(remaining(&limiter), 4);
    assert_eq!(
        [step(&mut third, 0), step(&mut third, SECOND / 1_000)],
        ["sleep 1000", "admitted"]
    );
}

fn blocked_threads_are_all_admitted_at_the_rules_pace(store: &TestStore) {
    for rule in ["1/10ms", "100/s queue 1", "100/s queue 50"] {
        let (limiter, started) = (store.limiter(rule), std::time::Instant::now());
        let admitted = crate::threads::count_in_threads(8, |_| {
            limiter.acquire("key", None).unwrap().is_allowed().into()
        });
        assert_eq!(admitted, 8);
        assert!(started.elapsed() >= Duration::from_millis(69), "{rule}");
    }
}
