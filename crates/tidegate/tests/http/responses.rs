use serde_json::{Value, json};
use tidegate::binding::http::{Gate, GateOptions, HeaderValue, LimitOptions, RequestState};

use crate::support::*;

fn headers(state: &RequestState) -> Vec<(&'static str, u64)> {
    let to_number = |(name, value)| match value {
        HeaderValue::Number(number) => (name, number),
        HeaderValue::List(list) => panic!("unexpected header {name}: {list}"),
    };
    state.headers().map(to_number).collect()
}

fn body(state: &RequestState) -> Value {
    serde_json::from_str(&state.denial_body().unwrap()).unwrap()
}

fn sending(sets: &[&str]) -> Gate {
    Gate::new(GateOptions {
        headers: Some(texts(sets)),
        ..in_memory()
    })
    .unwrap()
}

#[test]
fn an_admitted_request_has_both_default_sets() {
    assert_eq!(
        headers(&send_at(&stage([limit("5/minute")]), START)),
        [
            ("RateLimit-Limit", 5),
            ("RateLimit-Remaining", 4),
            ("RateLimit-Reset", 60),
            ("X-RateLimit-Limit", 5),
            ("X-RateLimit-Remaining", 4),
            ("X-RateLimit-Reset", START / SECOND + 60),
        ]
    );
}

#[test]
fn with_nothing_remaining_reset_is_the_wait_for_the_next_request() {
    let stage = stage([limit("2/minute")]);
    send_at(&stage, START);
    assert_eq!(
        send_at(&stage, START + 20 * SECOND)
            .decision()
            .unwrap()
            .reset,
        40
    );
}

#[test]
fn the_headers_describe_one_rule() {
    let seen = decide(&stage([limit("2/s; 1000/day")]), &from(CLIENT), &[]);
    assert_eq!((seen.limit, seen.remaining, seen.reset), (2, 1, 1));
}

#[test]
fn a_denial_rounds_its_wait_up_and_says_it_three_times_alike() {
    let stage = stage([limit("1/minute")]);
    send_at(&stage, START);
    for (elapsed, wait) in [(37 * SECOND + 1, 23), (60 * SECOND - 1, 1)] {
        let denied = send_at(&stage, START + elapsed);
        let headers = headers(&denied);
        assert_eq!(denied.decision().unwrap().status, 429);
        assert!(
            headers.contains(&("Retry-After", wait))
                && headers.contains(&("RateLimit-Reset", wait))
        );
        assert!(headers.contains(&("X-RateLimit-Reset", START / SECOND + 60)));
        let expected =
            json!({"error": "rate_limited", "message": "Too many requests.", "retry_after": wait});
        assert_eq!(body(&denied), expected);
    }
}

#[test]
fn there_is_no_retry_after_if_no_wait_would_help() {
    for limit in [
        limit("0/minute"),
        LimitOptions {
            cost: None,
            ..limit("5/minute")
        },
    ] {
        let stage = stage([limit]);
        let denied = send(
            &stage,
            &from(CLIENT),
            &[tidegate::binding::http::Input {
                cost: Some(6),
                ..key("")
            }],
        );
        assert!(
            headers(&denied)
                .iter()
                .all(|(name, value)| *name != "Retry-After" && *value <= START / SECOND)
        );
        assert_eq!(body(&denied)["retry_after"], Value::Null);
    }
}

#[test]
fn the_denying_limits_message_stays_text() {
    let message = "Slow \"down\",\n\\ é";
    let stage = stage([
        limit("9/s"),
        LimitOptions {
            message: Some(message.into()),
            ..limit("0/s")
        },
    ]);
    assert_eq!(body(&send_at(&stage, START))["message"], message);
}

#[test]
fn with_no_sets_a_denial_still_has_retry_after() {
    let gate = sending(&[]);
    let stage = gate.stage("app", vec![limit("1/minute")]).unwrap();
    let sent = || headers(&send_at(&stage, START));
    assert_eq!([sent(), sent()], [vec![], vec![("Retry-After", 60)]]);
}

#[test]
fn draft_10_has_one_policy_a_limit_and_none_for_a_shadow() {
    let shadow = LimitOptions {
        shadow: true,
        ..named("trial", "1/s")
    };
    let limits = vec![
        named("a \"b\" é", "100/minute"),
        shadow,
        limit("10/500ms; 99/day"),
    ];
    let stage = sending(&["Draft_10"])
        .stage("/private/app.py", limits)
        .unwrap();
    let unnamed = "10/500ms; 99/day".parse::<tidegate::Rule>().unwrap();
    let policy = format!(r#""a %22b%22 %C3%A9";q=100;w=60, "{unnamed}";q=10;w=1"#);
    let quota = format!(r#""a %22b%22 %C3%A9";r=99;t=60, "{unnamed}";r=9;t=1"#);
    assert_eq!(
        Vec::from_iter(send_at(&stage, START).headers()),
        [
            ("RateLimit-Policy", HeaderValue::List(&policy)),
            ("RateLimit", HeaderValue::List(&quota))
        ]
    );
}

#[cfg(feature = "redis")]
#[test]
fn a_failed_store_under_deny_is_a_503_that_describes_no_limit() {
    let on_store_error = Some(tidegate::OnStoreError::Deny);
    let gate = Gate::new(GateOptions {
        on_store_error,
        ..crate::support::on_unavailable_store()
    })
    .unwrap();
    let stage = gate.stage("app", vec![limit("1/hour")]).unwrap();
    let denied = send(&stage, &from("203.0.113.7"), &[]);
    assert_eq!(denied.decision().unwrap().status, 503);
    assert_eq!(headers(&denied), [("Retry-After", 1)]);
    assert_eq!(body(&denied)["error"], "rate_limit_unavailable");
}

#[test]
fn draft_10_gives_the_time_until_more_quota() {
    for (rule, more_after, reset_after) in [
        ("5/minute", 40, 60),
        ("5/minute fixed", 40, 40),
        ("1/minute burst 5", 40, 100),
    ] {
        let gate = sending(&["draft-10", "ratelimit"]);
        let stage = gate.stage("app", vec![named("a", rule)]).unwrap();
        send_at(&stage, START);
        let state = send_at(&stage, START + 20 * SECOND);
        let headers = std::collections::HashMap::<_, _>::from_iter(state.headers());
        let expected = format!(r#""a";r=3;t={more_after}"#);
        assert_eq!(headers["RateLimit"], HeaderValue::List(&expected));
        assert_eq!(headers["RateLimit-Reset"], HeaderValue::Number(reset_after));
    }
}
