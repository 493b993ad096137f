use tidegate::binding::http::CallbackKind::{Cost, Key, Rule, Skip};
use tidegate::binding::http::{
    self, CallbackKind, CallbackResult, CallbackSequence, LimitOptions, RequestState,
};

use crate::support::*;

fn with_all_callbacks() -> LimitOptions {
    LimitOptions {
        has_skip: true,
        key: http::Key::Function,
        cost: None,
        ..LimitOptions::default()
    }
}

/// Runs `sequence` to its end. The limit at index 0 returns `skip` and `rule`; all others apply.
fn invoke_all(
    sequence: &mut CallbackSequence,
    skip: bool,
    rule: Option<&'static str>,
) -> Vec<(usize, CallbackKind)> {
    let mut invoked = Vec::new();
    while let Some(callback) = sequence.next_callback() {
        invoked.push((callback.limit_index, callback.kind));
        let (skip, rule) = match callback.limit_index {
            0 => (skip, rule),
            _ => (false, Some("9/hour")),
        };
        sequence.record_result(match callback.kind {
            Skip => CallbackResult::Skip(skip),
            Rule => CallbackResult::Rule(rule.map(Into::into)),
            Key => CallbackResult::Key(Some("alice".into())),
            Cost => CallbackResult::Cost(Some(2)),
        });
    }
    invoked
}

#[test]
fn callbacks_run_in_order_and_stop_at_a_skip_or_a_rule_of_none() {
    for (skip, rule, expected_kinds, expected_remaining) in [
        (false, Some("5/hour"), &[Skip, Rule, Key, Cost][..], 3),
        (false, None, &[Skip, Rule], 7),
        (true, Some("5/hour"), &[Skip], 7),
    ] {
        let stage = stage([with_all_callbacks(), with_all_callbacks()]);
        let mut sequence = RequestState::default().begin_callbacks(&stage, &from(CLIENT));
        let expected = expected_kinds.iter().map(|kind| (0, *kind));
        let expected = expected.chain([(1, Skip), (1, Rule), (1, Key), (1, Cost)]);
        assert_eq!(
            invoke_all(&mut sequence, skip, rule),
            Vec::from_iter(expected)
        );
        let decision = decide(&stage, &from(CLIENT), &sequence.to_inputs(|_| None));
        assert_eq!(decision.remaining, expected_remaining);
    }
}

#[test]
fn a_limit_that_does_not_match_or_was_applied_has_no_callbacks_invoked() {
    let login = LimitOptions {
        paths: texts(&["/login"]),
        ..LimitOptions::default()
    };
    let stage = stage([LimitOptions::default(), login]);
    let mut state = RequestState::default();
    for (path, expected) in [
        ("/", &[(0, Rule)][..]),
        ("/login", &[(1, Rule)]),
        ("/login", &[]),
    ] {
        let mut sequence = state.begin_callbacks(&stage, &to(path));
        assert_eq!(invoke_all(&mut sequence, false, Some("5/hour")), expected);
        let inputs = sequence.to_inputs(|_| None);
        assert!(try_stage(&mut state, &stage, &to(path), &inputs, START).is_ok());
    }
}
