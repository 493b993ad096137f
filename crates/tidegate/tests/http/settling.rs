use tidegate::ErrorCode;
use tidegate::binding::http::{Admission, Condition, LimitOptions, RequestState, Stage};

use crate::support::*;

fn tokens() -> Stage {
    stage([
        limit("9999/hour"),
        LimitOptions {
            cost: Some(400),
            ..named("tokens", "1000/hour")
        },
    ])
}

fn guesses(rule: &str) -> Stage {
    stage([
        limit("99/hour"),
        LimitOptions {
            has_count_when: true,
            ..limit(rule)
        },
    ])
}

fn conditional(name: &str, rule: &str) -> LimitOptions {
    LimitOptions {
        has_count_when: true,
        ..named(name, rule)
    }
}

fn refund(condition: &Condition, now: u64) {
    condition
        .prepare_settlement(false)
        .unwrap()
        .run(Some(now))
        .unwrap();
}

#[test]
fn settling_refunds_or_adds_to_the_named_limit() {
    for (cost, remaining) in [(100, 500), (550, 50)] {
        let stage = tokens();
        let state = send_at(&stage, START);
        assert_eq!(
            settle(&state, "other", 0).unwrap_err().code(),
            ErrorCode::UnknownLimit
        );
        assert_eq!(settle(&state, "tokens", cost), Ok(1));
        assert_eq!(decide(&stage, &from(CLIENT), &[]).remaining, remaining);
    }
}

#[test]
fn a_limit_settles_once_and_a_bad_cost_does_not_use_that_up() {
    let state = send_at(&tokens(), START);
    assert!(settle(&state, "tokens", u64::MAX).is_err());
    assert_eq!(settle(&state, "tokens", 0), Ok(1));
    let again = settle(&state.clone(), "tokens", 0).unwrap_err();
    assert!(again.to_string().contains("already"), "{again}");
}

#[test]
fn a_denied_request_has_nothing_to_settle() {
    let state = send_at(&stage([conditional("a", "5/hour"), limit("0/s")]), START);
    assert_eq!(settle(&state, "a", 3), Ok(0));
    assert!(state.take_conditions(None).is_empty());
}

#[test]
fn count_when_charges_first_so_parallel_guesses_cannot_overshoot() {
    let stage = guesses("2/hour");
    let in_flight = [send_at(&stage, START), send_at(&stage, START)];
    assert!(!send_at(&stage, START).is_allowed());
    let conditions = in_flight[0].take_conditions(None);
    assert_eq!(
        Vec::from_iter(conditions.iter().map(Condition::limit_index)),
        [1]
    );
    refund(&conditions[0], START);
    refund(&conditions[0], START);
    drop(in_flight);
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 1);
}

#[test]
fn a_refund_never_credits_a_later_window() {
    let (stage, later) = (guesses("1/minute fixed"), START + 61 * SECOND);
    let slow = send_at(&stage, START);
    assert!(send_at(&stage, later).is_allowed());
    refund(&slow.take_conditions(None)[0], later);
    assert!(!send_at(&stage, later).is_allowed());
}

#[test]
fn a_charge_that_an_unconditional_limit_of_the_name_also_made_is_not_refunded() {
    let stage = stage([conditional("a", "2/hour"), named("a", "2/hour")]);
    assert!(send_at(&stage, START).take_conditions(None).is_empty());
}

#[test]
fn a_refunded_charge_can_still_be_settled_without_an_error() {
    let stage = stage([conditional("a", "2/hour")]);
    let state = send_at(&stage, START);
    refund(&state.take_conditions(None)[0], START);
    assert_eq!(settle(&state, "a", 2), Ok(1));
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 2);
}

#[test]
fn a_settled_charge_is_not_refunded() {
    let stage = stage([conditional("a", "5/hour")]);
    let state = send_at(&stage, START);
    assert_eq!(settle(&state, "a", 3), Ok(1));
    refund(&state.take_conditions(None)[0], START);
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 2);
}

#[test]
fn settling_a_shadow_limit_that_would_have_denied_does_nothing() {
    let stage = stage([
        LimitOptions {
            shadow: true,
            ..named("trial", "1/hour")
        },
        named("b", "9/hour"),
    ]);
    let send_and_settle = || settle(&send_at(&stage, START), "trial", 1);
    assert_eq!([send_and_settle(), send_and_settle()], [Ok(1), Ok(0)]);
}

#[test]
fn a_charge_of_two_conditional_limits_is_refunded_only_by_both() {
    let stage = stage([conditional("a", "1/hour"), conditional("a", "1/hour")]);
    let conditions = send_at(&stage, START).take_conditions(None);
    let is_allowed_after = |condition| {
        refund(condition, START);
        send_at(&stage, START).is_allowed()
    };
    assert_eq!(
        Vec::from_iter(conditions.iter().map(is_allowed_after)),
        [false, true]
    );
}

#[test]
fn each_condition_is_taken_once_and_only_by_its_gate() {
    let gates = [gate(), gate()];
    let mut state = RequestState::default();
    for (gate, name) in gates.iter().zip(["outer", "inner"]) {
        let stage = gate
            .stage("app", vec![conditional(name, "5/hour")])
            .unwrap();
        assert_ne!(run_stage(&mut state, &stage), Admission::Denied);
    }
    let take_ids = |gate| {
        let conditions = state.clone().take_conditions(gate);
        Vec::from_iter(conditions.iter().map(|it| it.limit().id().to_owned()))
    };
    assert_eq!(take_ids(Some(&gates[1])), ["inner"]);
    assert_eq!(take_ids(None), ["outer"]);
    assert!(take_ids(None).is_empty());
}
