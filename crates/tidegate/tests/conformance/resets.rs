//! What a reset does to the charges made before it.

use crate::stores::{SECOND, TestStore, at};

on_every_store!(a_refund_never_credits_usage_that_came_after_a_reset);

fn a_refund_never_credits_usage_that_came_after_a_reset(store: &TestStore) {
    let call = at(1_800_000_000 * SECOND);
    for rule in [
        "10/hour",
        "10/hour fixed",
        "10/day calendar",
        "10/hour counter",
        "1/hour burst 10",
        "1/hour queue 10",
        "10/hour; 20/day fixed",
    ] {
        let limiter = store.limiter(rule);
        let hit = |cost| limiter.hit_with("key", call.cost(cost)).unwrap();
        for reset_rule in [None, Some(limiter.rule()), None] {
            let (mut refunded, mut indebted) = (hit(1), hit(5));
            limiter.reset_with("key", reset_rule).unwrap();
            let mut later = hit(6);
            let settle = |decision, cost| {
                (limiter.settle_with("key", decision, call.cost(cost))).unwrap();
                limiter.peek_with("key", call).unwrap().remaining()
            };
            assert_eq!(settle(&mut refunded, 0), 4, "{rule}");
            assert_eq!(settle(&mut later, 1), 9, "{rule}");
            assert_eq!(settle(&mut indebted, 6), 8, "{rule}");
        }
    }
}
