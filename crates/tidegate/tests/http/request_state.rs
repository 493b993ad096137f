use std::time::Duration;

use tidegate::binding::http::{
    Admission, Gate, GateOptions, Input, LimitOptions, Request, RequestState, Stage,
};
use tidegate::{ErrorCode, Limiter, OnStoreError, Rule};

use crate::support::*;

const ALLOWED: Admission = Admission::Allowed {
    delay: Duration::ZERO,
};

fn create_stage(header_sets: &[&str], limit: LimitOptions) -> Stage {
    let options = GateOptions {
        headers: Some(texts(header_sets)),
        ..in_memory()
    };
    Gate::new(options)
        .unwrap()
        .stage("app", vec![limit])
        .unwrap()
}

#[test]
fn a_stage_that_runs_twice_charges_once() {
    for limits in [
        vec![limit("5/hour")],
        vec![named("joined", "5/hour"), named("joined", "5/hour")],
    ] {
        let stage = stage(limits);
        let mut state = send_at(&stage, START);
        assert_eq!(run_stage(&mut state, &stage), ALLOWED);
        assert_eq!(admitted(&stage, &from(CLIENT), &[]), 4);
    }
}

#[test]
fn a_limit_that_was_skipped_applies_when_its_stage_runs_again() {
    let skippable = LimitOptions {
        has_skip: true,
        ..limit("5/hour")
    };
    let stage = stage([skippable, limit("9/hour")]);
    let mut state = send(&stage, &from(CLIENT), &[Input::SKIP]);
    assert_eq!(run_stage(&mut state, &stage), ALLOWED);
    let counts = stage.limits().iter().map(|limit| limit.stats().allowed);
    assert_eq!(Vec::from_iter(counts), [1, 1]);
}

#[test]
fn charges_again_counts_each_run() {
    let (stage, mut state) = (stage([limit("2/hour")]), RequestState::default());
    let request = Request {
        charges_again: true,
        ..from(CLIENT)
    };
    let admissions = [(); 3].map(|()| try_stage(&mut state, &stage, &request, &[], START).unwrap());
    assert_eq!(admissions, [ALLOWED, ALLOWED, Admission::Denied]);
}

#[test]
fn a_denied_request_stays_denied() {
    let (closed, open) = (stage([limit("0/s")]), stage([limit("9/s")]));
    let mut state = RequestState::default();
    for stage in [&closed, &closed, &open] {
        assert_eq!(run_stage(&mut state, stage), Admission::Denied);
    }
    assert!(state.denial_body().unwrap().contains("rate_limited"));
}

#[test]
fn a_queue_delays_a_request_only_in_its_own_stage() {
    let queue = stage([limit("1/s queue 5")]);
    send_at(&queue, START);
    let (mut state, delay) = (RequestState::default(), Duration::from_secs(1));
    assert_eq!(run_stage(&mut state, &queue), Admission::Allowed { delay });
    assert_eq!(run_stage(&mut state, &queue), ALLOWED);
    assert_eq!(run_stage(&mut state, &stage([limit("9/s")])), ALLOWED);
    assert_eq!(state.decision().unwrap().delay, SECOND);
}

#[test]
fn headers_are_the_union_of_the_gates_sets() {
    let mut state = send_at(&create_stage(&["draft-10"], limit("9/hour")), START);
    let inner = create_stage(&["x-ratelimit"], limit("2/hour"));
    assert_eq!(run_stage(&mut state, &inner), ALLOWED);
    assert_eq!(
        Vec::from_iter(state.headers().map(|(name, _)| name)),
        [
            "X-RateLimit-Limit",
            "X-RateLimit-Remaining",
            "X-RateLimit-Reset",
            "RateLimit-Policy",
            "RateLimit"
        ]
    );
    assert_eq!(state.denial_body(), None);
}

#[test]
fn an_entered_gate_makes_its_limit_names_known() {
    let (gate, mut state) = (gate(), RequestState::default());
    gate.stage("app", vec![named("tokens", "9/s")]).unwrap();
    assert_eq!(
        settle(&state, "tokens", 1).unwrap_err().code(),
        ErrorCode::UnknownLimit
    );
    state.enter_gate(&gate);
    assert_eq!(settle(&state, "tokens", 1), Ok(0));
}

#[test]
fn a_snapshot_restores_the_decision_and_the_applied_limits() {
    let stage = stage([limit("9/hour"), limit("2/hour")]);
    let original = send_at(&stage, START);
    let mut restored =
        RequestState::from_snapshot(&original.to_snapshot().unwrap(), |_| stage.clone());
    assert_eq!(run_stage(&mut restored, &stage), ALLOWED);
    assert!(restored.headers().eq(original.headers()));
    assert_eq!(get_tightest_index(&restored), 1);
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 1);
}

#[test]
fn a_snapshot_restores_several_stages() {
    let stages = [stage([limit("9/hour")]), stage([limit("2/hour")])];
    let mut original = send_at(&stages[0], START);
    assert_eq!(run_stage(&mut original, &stages[1]), ALLOWED);
    let get_stage = |id| stages.iter().find(|it| it.id() == id).unwrap().clone();
    let mut restored = RequestState::from_snapshot(&original.to_snapshot().unwrap(), get_stage);
    for stage in &stages {
        assert_eq!(run_stage(&mut restored, stage), ALLOWED);
        assert_eq!(stage.limits()[0].stats().allowed, 1);
    }
    assert_eq!(
        restored.tightest_limit().unwrap().options().rule.as_deref(),
        Some("2/hour")
    );
}

#[test]
fn there_is_no_snapshot_of_a_state_that_numbers_cannot_represent() {
    let stages = [
        stage([named("reserved", "9/s")]),
        create_stage(&["draft-10"], limit("9/s")),
        stage(vec![limit("9/s"); 33]),
    ];
    for stage in stages {
        assert_eq!(send_at(&stage, START).to_snapshot(), None);
    }
}

#[test]
fn rules_limits_and_stages_agree_on_the_tightest_of_two_exhausted_quotas() {
    let limiter = Limiter::new("1/minute; 1/hour".parse::<Rule>().unwrap());
    let decision = limiter.hit(CLIENT);
    assert!(decision.rules()[decision.tightest()].reset_after > 60 * SECOND);

    let one_stage = send_at(&stage([limit("1/minute"), limit("1/hour")]), START);
    let mut two_stages = send_at(&stage([limit("1/minute")]), START);
    assert_eq!(
        run_stage(&mut two_stages, &stage([limit("1/hour")])),
        ALLOWED
    );
    for state in [one_stage, two_stages] {
        assert_eq!(state.decision().unwrap().reset, 3600);
    }
}

/// The status of a second request while the store is unavailable, unless that is 200.
#[cfg(feature = "redis")]
fn send_during_outage(limits: Vec<LimitOptions>) -> Option<Result<u16, ErrorCode>> {
    let gate = Gate::new(crate::support::on_unavailable_store()).unwrap();
    let stage = gate.stage("app", limits).unwrap();
    let [_, state] = [(); 2].map(|()| try_send(&stage, &from(CLIENT), &[]));
    let status = state.map(|state| state.decision().unwrap().status);
    Some(status.map_err(|error| error.code())).filter(|status| *status != Ok(200))
}

#[cfg(feature = "redis")]
#[test]
fn joined_limits_keep_the_strictest_on_store_error() {
    use OnStoreError::{Allow, Deny, Local, Raise};
    let create_limit = |policy, ban| LimitOptions {
        on_store_error: Some(policy),
        ban,
        ..named("joined", "1/hour")
    };
    for (lenient, strict, expected) in [
        (Allow, Local, Ok(429)),
        (Local, Deny, Ok(503)),
        (Deny, Raise, Err(ErrorCode::StoreUnavailable)),
    ] {
        for ban in [None, Some(Duration::from_secs(60))] {
            let mut limits = vec![create_limit(lenient, ban), create_limit(strict, None)];
            assert_eq!(
                send_during_outage(limits.clone()),
                Some(expected),
                "{limits:?}"
            );
            limits.reverse();
            assert_eq!(
                send_during_outage(limits.clone()),
                Some(expected),
                "{limits:?}"
            );
        }
    }
}

#[test]
fn joined_limits_keep_the_longest_ban() {
    let banning = LimitOptions {
        ban: Some(Duration::from_secs(600)),
        ..named("joined", "1/s")
    };
    let stage = stage([named("joined", "1/s"), banning]);
    send_at(&stage, START);
    let denied = send_at(&stage, START);
    assert_eq!(denied.decision().unwrap().retry_after_seconds(), Some(600));
    assert_eq!(get_tightest_index(&denied), 1);
}
