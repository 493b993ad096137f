use tidegate::binding::http::{
    Admission, Gate, GateOptions, Input, LimitOptions, Request, RequestState, Stage,
};

use crate::support::*;

fn delays_in_ms(stage: &Stage, request: &Request) -> Vec<u128> {
    let get_delay =
        |_| match try_stage(&mut RequestState::default(), stage, request, &[], START).unwrap() {
            Admission::Allowed { delay } => Some(delay.as_millis()),
            Admission::Denied => None,
        };
    (0..30).filter_map(get_delay).collect()
}

fn on_a_sync_worker() -> Request<'static> {
    Request {
        holds_worker: true,
        ..from(CLIENT)
    }
}

#[test]
fn a_queue_spaces_requests_evenly_even_beside_a_tighter_limit() {
    assert_eq!(
        delays_in_ms(&stage([limit("10/s queue 4")]), &from(CLIENT)),
        [0, 100, 200, 300]
    );
    assert_eq!(
        delays_in_ms(
            &stage([limit("3/hour"), limit("10/s queue 9")]),
            &from(CLIENT)
        ),
        [0, 100, 200]
    );
}

#[test]
fn one_request_of_a_key_waits_on_sync_workers_whatever_it_costs() {
    assert_eq!(
        delays_in_ms(&stage([limit("10/s queue 20")]), &on_a_sync_worker()),
        [0, 100]
    );
    let costly = stage([LimitOptions {
        cost: Some(5),
        ..limit("10/s queue 20")
    }]);
    assert_eq!(delays_in_ms(&costly, &on_a_sync_worker()), [0, 500]);
}

#[test]
fn max_waiting_shortens_a_queue_and_never_lengthens_it() {
    for (max_waiting, passed) in [(0, 1), (3, 4), (u64::MAX, 6)] {
        let gate = Gate::new(GateOptions {
            max_waiting: Some(max_waiting),
            ..in_memory()
        })
        .unwrap();
        let stage = gate.stage("app", vec![limit("10/s queue 6")]).unwrap();
        assert_eq!(delays_in_ms(&stage, &on_a_sync_worker()).len(), passed);
    }
}

#[test]
fn a_very_fast_queue_works_on_sync_workers() {
    assert_eq!(
        delays_in_ms(&stage([limit("10000/s queue 500")]), &on_a_sync_worker()).len(),
        10
    );
}

#[test]
fn a_shadow_queue_holds_nobody() {
    let stage = stage([LimitOptions {
        shadow: true,
        ..limit("1/s queue 5")
    }]);
    assert_eq!(delays_in_ms(&stage, &from(CLIENT)), [0; 30]);
}

#[test]
fn two_queues_over_one_request_fail_at_start_up() {
    let at = |path| LimitOptions {
        paths: texts(&[path]),
        ..limit("1/s queue 5")
    };
    assert!(gate().stage("app", vec![at("/a/*"), at("/b")]).is_ok());
    let error = gate()
        .stage("app", vec![at("/a/*"), at("/a/b")])
        .unwrap_err();
    assert!(error.to_string().contains("only one queue"), "{error}");
}

#[test]
fn a_second_queue_from_a_rule_function_is_an_error_at_the_request() {
    let stage = stage([limit("1/s queue 5"), LimitOptions::default()]);
    let plan = Input {
        rule: Some("2/s queue 5"),
        ..Input::default()
    };
    let error = try_send(&stage, &from(CLIENT), &[Input::default(), plan]).unwrap_err();
    assert!(error.to_string().contains("only one queue"), "{error}");
}
