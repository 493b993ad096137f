use std::time::Duration;

use tidegate::binding::http::{LimitOptions, Request, RequestState, Stage};

use crate::support::*;

const DAY: u64 = 86_400 * SECOND;

fn with_ban(rule: &str, has_count_when: bool) -> LimitOptions {
    LimitOptions {
        ban: Some(Duration::from_micros(DAY)),
        has_count_when,
        ..named("login", rule)
    }
}

fn respond(state: &RequestState, is_counted: bool) {
    for condition in state.take_conditions(None) {
        condition
            .prepare_settlement(is_counted)
            .unwrap()
            .run(Some(START))
            .unwrap();
    }
}

fn get_retry_after(stage: &Stage, request: &Request) -> u64 {
    decide(stage, request, &[]).retry_after.unwrap()
}

#[test]
fn requests_in_flight_deny_but_start_no_ban() {
    let stage = stage([with_ban("2/hour", true)]);
    respond(&send_at(&stage, START), true);
    let in_flight = send_at(&stage, START);
    assert_eq!(get_retry_after(&stage, &from(CLIENT)), 3600 * SECOND);
    respond(&in_flight, false);
    assert_eq!(get_retry_after(&stage, &from(CLIENT)), 0);
}

#[test]
fn confirmed_usage_starts_a_ban_until_it_is_reset() {
    let gate = gate();
    let stage = gate.stage("app", vec![with_ban("2/hour", true)]).unwrap();
    (0..2).for_each(|_| respond(&send_at(&stage, START), true));
    assert_eq!(get_retry_after(&stage, &from(CLIENT)), DAY);
    assert_eq!((gate.stats().allowed, gate.stats().denied), (2, 1));
    assert!(!send_at(&stage, START + DAY / 2).is_allowed());

    gate.reset("login", CLIENT.as_bytes()).unwrap();
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 2);
    assert_eq!(get_retry_after(&stage, &from(CLIENT)), 3600 * SECOND);
}

#[test]
fn max_waiting_starts_no_ban_but_the_rule_does() {
    let request = Request {
        holds_worker: true,
        ..from(CLIENT)
    };
    for (rule, expected) in [
        ("1/s queue 9", SECOND),
        ("1/s queue 9; 2/hour", DAY),
        ("1/s queue 2", DAY),
    ] {
        let stage = stage([with_ban(rule, false)]);
        assert_eq!(admitted(&stage, &request, &[]), 2);
        assert_eq!(get_retry_after(&stage, &request), expected, "{rule}");
    }
}
