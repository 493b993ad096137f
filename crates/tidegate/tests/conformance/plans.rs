use tidegate::Rule;

use crate::stores::{SECOND, TestStore, at};

on_every_store!(
    a_change_of_plan_keeps_what_was_used,
    a_65th_window_is_refused_and_changes_nothing,
    reset_forgets_one_rule_or_all
);

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

fn a_change_of_plan_keeps_what_was_used(store: &TestStore) {
    let changes = [
        ("10/hour", "12/hour", 2),
        ("10/hour", "5000/hour log", 4990),
        ("10/hour", "5000/hour; 9000/s", 4990),
        ("10/hour", "4/hour", 0),
        ("10/hour fixed", "12/hour fixed", 2),
        ("10/hour counter", "12/hour counter", 2),
        ("10/month calendar", "12/month calendar UTC", 2),
        ("1/s burst 10", "60/minute burst 12", 2),
        ("1/s queue 10", "1/s queue 12", 2),
    ];
    for (before, after, remaining) in changes {
        let limiter = store.limiter(before);
        assert!(
            limiter
                .hit_with("key", at(0).cost(10))
                .unwrap()
                .is_allowed()
        );
        let decision = limiter.peek_with("key", at(0).rule(&rule(after))).unwrap();
        assert_eq!(decision.remaining(), remaining, "{before} to {after}");
    }
}

fn reset_forgets_one_rule_or_all(store: &TestStore) {
    let (limiter, plan) = (store.limiter("5/minute"), rule("9/hour fixed"));
    let calls = [at(0), at(0).rule(&plan)];
    let hit_both = || calls.map(|call| limiter.hit_with("key", call).unwrap().remaining());
    assert_eq!(hit_both(), [4, 8]);
    limiter.reset_with("key", Some(&plan)).unwrap();
    assert_eq!(hit_both(), [3, 8]);
    limiter.reset("key").unwrap();
    assert_eq!(hit_both(), [4, 8]);
}

fn a_65th_window_is_refused_and_changes_nothing(store: &TestStore) {
    let limiter = store.limiter("5/hour");
    let hit = |text: &str, seconds| limiter.hit_with("key", at(seconds * SECOND).rule(&rule(text)));
    for window in 100..164 {
        assert!(hit(&format!("5/{window}s"), 0).unwrap().is_allowed());
    }
    let error = hit("5/163s; 5/164s", 0).unwrap_err();
    assert_eq!(error.code(), "invalid_rule");
    assert!(error.to_string().contains("64 distinct windows"), "{error}");
    assert_eq!(hit("5/163s", 0).unwrap().remaining(), 3);
    assert_eq!(limiter.stats().store_errors, 0);
    // The first window has expired.
    assert!(hit("5/164s", 161).unwrap().is_allowed());
}
