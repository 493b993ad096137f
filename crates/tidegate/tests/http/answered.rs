//! The late stage of a request that the application answered before it.

use tidegate::binding::http::{
    Admission, CallbackKind, CallbackResult, Key, LimitOptions, Request, RequestState, Stage,
    is_preflight,
};

use crate::support::*;

/// Runs `stage` on an answered request, whose callback of `failing_kind` raises.
fn run_answered(
    state: &mut RequestState,
    stage: &Stage,
    failing_kind: Option<CallbackKind>,
) -> Admission {
    let request = Request {
        is_answered: true,
        ..from(CLIENT)
    };
    let mut sequence = state.begin_callbacks(stage, &request);
    while let Some(callback) = sequence.next_callback() {
        match callback.kind {
            kind if Some(kind) == failing_kind => sequence.record_failure(),
            CallbackKind::Skip => sequence.record_result(CallbackResult::Skip(false)),
            CallbackKind::Rule => {
                sequence.record_result(CallbackResult::Rule(Some("2/hour".into())))
            }
            CallbackKind::Cost => sequence.record_result(CallbackResult::Cost(Some(1))),
            CallbackKind::Key => panic!("a key callback was invoked"),
        }
    }
    try_stage(state, stage, &request, &sequence.to_inputs(|_| None), START).unwrap()
}

fn with_callbacks() -> LimitOptions {
    LimitOptions {
        has_skip: true,
        cost: None,
        ..LimitOptions::default()
    }
}

#[test]
fn limit_applies_unless_rule_or_cost_raises() {
    for (failing_kind, expected_denials) in [
        (None, 3),
        (Some(CallbackKind::Skip), 3),
        (Some(CallbackKind::Rule), 0),
        (Some(CallbackKind::Cost), 0),
    ] {
        let by_user = LimitOptions {
            key: Key::Function,
            ..limit("1/hour")
        };
        let stage = stage([by_user, with_callbacks()]);
        let run = |_| run_answered(&mut RequestState::default(), &stage, failing_kind);
        let denials = (0..5).map(run).filter(|it| *it == Admission::Denied);
        assert_eq!(denials.count(), expected_denials, "{failing_kind:?}");
    }
}

#[test]
fn request_that_passed_the_stage_or_was_denied_is_not_charged() {
    let late = stage([with_callbacks()]);
    let mut skipped = send_at(&late, START);
    let mut denied = send_at(&stage([limit("0/hour")]), START);
    for state in [&mut skipped, &mut denied] {
        let _ = run_answered(state, &late, None);
    }
    assert_eq!(late.limits()[0].stats().allowed, 0);
}

#[test]
fn preflight_has_the_options_method_and_both_headers() {
    assert!(is_preflight("OPTIONS", |_| true));
    assert!(!is_preflight("POST", |_| true));
    assert!(!is_preflight("OPTIONS", |name| name == "origin"));
    assert!(!is_preflight("OPTIONS", |name| name != "origin"));
}
