use tidegate::binding::http::{
    Admission, DeniedKey, Gate, Input, Key, LimitOptions, RequestState, Stage,
};

use crate::support::*;

fn gate_with(limits: impl Into<Vec<LimitOptions>>) -> (Gate, Stage) {
    let gate = gate();
    let stage = gate.stage("app", limits.into()).unwrap();
    (gate, stage)
}

fn by(key: Key) -> LimitOptions {
    LimitOptions {
        key,
        ..named("api", "3/hour")
    }
}

fn remaining(gate: &Gate, key: &str) -> u64 {
    gate.peek("api", key.as_bytes(), None, Some(START))
        .unwrap()
        .remaining()
}

#[test]
fn peek_and_reset_take_the_key_as_a_request_gives_it() {
    for (kind, address, sent, asked) in [
        (Key::Address, CLIENT, "", "::ffff:203.0.113.7"),
        (Key::Address, "2001:db8::1", "", "2001:db8::2"),
        (Key::Address, "2001:db8::1", "", "2001:db8::/56"),
        (Key::Header("x-api-key".into()), CLIENT, "s3cret", "s3cret"),
        (Key::Function, CLIENT, "alice", "alice"),
        (Key::Function, CLIENT, "", CLIENT),
        (Key::Global, CLIENT, "", ""),
    ] {
        let (gate, stage) = gate_with([by(kind)]);
        send(&stage, &from(address), &[key(sent)]);
        assert_eq!(
            [remaining(&gate, asked), remaining(&gate, asked)],
            [2, 2],
            "{asked}"
        );
        gate.reset("api", asked.as_bytes()).unwrap();
        assert_eq!(admitted(&stage, &from(address), &[key(sent)]), 3, "{asked}");
    }
}

#[test]
fn a_limit_with_plans_is_peeked_by_a_rule_and_reset_under_all() {
    let (gate, stage) = gate_with([LimitOptions {
        rule: None,
        ..by(Key::Address)
    }]);
    let plan = [Input {
        rule: Some("3/hour"),
        ..Input::default()
    }];
    send(&stage, &from(CLIENT), &plan);
    let peek = |rule| gate.peek("api", CLIENT.as_bytes(), rule, Some(START));
    assert!(
        peek(None)
            .unwrap_err()
            .to_string()
            .contains("pass peek the rule")
    );
    assert_eq!(peek(Some("9/hour")).unwrap().remaining(), 8);
    gate.reset("api", CLIENT.as_bytes()).unwrap();
    assert_eq!(admitted(&stage, &from(CLIENT), &plan), 3);
}

#[test]
fn an_unknown_name_or_a_key_of_the_wrong_kind_is_an_error() {
    let (gate, _) = gate_with([by(Key::Address)]);
    assert_eq!(
        gate.reset("apy", CLIENT.as_bytes()).unwrap_err().code(),
        "unknown_limit"
    );
    assert!(
        gate.reset("api", b"alice")
            .unwrap_err()
            .to_string()
            .contains("not an address")
    );
}

#[test]
fn clear_forgets_named_and_unnamed_limits() {
    let (gate, stage) = gate_with([by(Key::Address), limit("3/day")]);
    admitted(&stage, &from(CLIENT), &[]);
    gate.clear().unwrap();
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 3);
}

#[test]
fn stats_count_each_budget_once() {
    let shadow = LimitOptions {
        shadow: true,
        ..limit("1/hour")
    };
    let (gate, stage) = gate_with([by(Key::Address), by(Key::Address), shadow]);
    admitted(&stage, &from(CLIENT), &[]);
    let stats = gate.stats();
    assert_eq!(
        (stats.allowed, stats.denied, stats.would_deny, stats.keys),
        (4, 17, 19, 2)
    );
}

#[test]
fn top_denied_shows_a_header_by_its_digest() {
    let (gate, stage) = gate_with([by(Key::Header("x-api-key".into()))]);
    let long = "s3cret".repeat(11_000);
    admitted(&stage, &from(CLIENT), &[]);
    admitted(&stage, &from(CLIENT), &[key(&long)]);
    admitted(&stage, &from(CLIENT), &[key(&long)]);
    let denied = |key, count| DeniedKey {
        limit: "api".into(),
        key,
        count,
    };
    assert_eq!(
        gate.top_denied(5),
        [
            denied(gate.key_id(long.as_bytes()), 37),
            denied(CLIENT.into(), 17)
        ]
    );
}

#[tokio::test]
async fn the_async_variants_do_the_same() {
    let (gate, stage) = gate_with([LimitOptions {
        has_count_when: true,
        ..by(Key::Address)
    }]);
    let (key, now) = (CLIENT.as_bytes(), Some(START));
    let charge = async || {
        let mut state = RequestState::default();
        let check = state
            .prepare_check(&stage, &from(CLIENT), &[], now)
            .unwrap();
        assert_ne!(
            state.record(check.run_async().await.unwrap()),
            Admission::Denied
        );
        state
    };
    let refund = charge().await.take_conditions(None)[0]
        .prepare_settlement(false)
        .unwrap();
    refund.run_async(now).await.unwrap();
    let mut settlements = charge().await.prepare_settlements("api", 2).unwrap();
    settlements.remove(0).run_async(now).await.unwrap();
    assert_eq!(
        gate.peek_async("api", key, None, now)
            .await
            .unwrap()
            .remaining(),
        1
    );
    gate.reset_async("api", key).await.unwrap();
    assert_eq!(remaining(&gate, CLIENT), 3);
    charge().await;
    gate.clear_async().await.unwrap();
    assert_eq!(remaining(&gate, CLIENT), 3);
}
