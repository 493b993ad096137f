use std::time::Duration;

use tidegate::binding::http::{
    Admission, Key, LimitOptions, RefundCause, Request, RequestState, Scope, Stage,
};

use crate::support::*;

fn refund(state: &mut RequestState, cause: RefundCause) {
    for settlement in state.take_refunds(cause) {
        settlement.run(Some(START)).unwrap();
    }
}

fn deny(state: &mut RequestState) {
    assert_eq!(
        run_stage(state, &stage([limit("0/hour")])),
        Admission::Denied
    );
    refund(state, RefundCause::Denied);
}

fn app_wide(options: LimitOptions) -> Stage {
    let scope = Scope {
        is_app_wide: true,
        ..Scope::from("app")
    };
    gate().stage(scope, vec![options]).unwrap()
}

fn count_remaining(stage: &Stage) -> usize {
    admitted(stage, &from(CLIENT), &[])
}

fn get_delay(stage: &Stage) -> Duration {
    Duration::from_micros(send_at(stage, START).decision().unwrap().delay)
}

#[test]
fn denial_refunds_all_but_app_wide_limits_by_address() {
    for options in [limit("5/hour"), named("named", "5/hour")] {
        let global = LimitOptions {
            key: Key::Global,
            ..options.clone()
        };
        let stages = [
            app_wide(options.clone()),
            app_wide(global),
            stage([options]),
        ];
        let mut state = RequestState::default();
        for stage in &stages {
            assert!(send_at(stage, START).is_allowed());
            assert_ne!(run_stage(&mut state, stage), Admission::Denied);
        }
        let mut clone = state.clone();
        deny(&mut state);
        deny(&mut clone);
        assert_eq!(stages.each_ref().map(count_remaining), [3, 4, 4]);
    }
}

#[test]
fn denial_does_not_refund_a_function_that_has_run() {
    for options in [limit("5/hour"), named("named", "5/hour")] {
        let (repeated, committed) = (stage([options.clone()]), stage([options]));
        let request = Request {
            charges_again: true,
            ..from(CLIENT)
        };
        let mut state = RequestState::default();
        for stage in [&repeated, &repeated, &repeated, &committed] {
            assert_ne!(
                try_stage(&mut state, stage, &request, &[], START),
                Ok(Admission::Denied)
            );
        }
        state.commit_stage(&committed);
        deny(&mut state);
        assert_eq!([&repeated, &committed].map(count_remaining), [3, 4]);
    }
}

#[test]
fn disconnects_free_their_queue_positions_in_any_order() {
    for order in [[1, 2, 3, 4], [4, 3, 2, 1], [2, 4, 1, 3]] {
        let queue = app_wide(limit("1/s queue 5"));
        let mut states = [(); 5].map(|()| send_at(&queue, START));
        for index in order {
            refund(&mut states[index], RefundCause::Disconnected);
        }
        assert_eq!(get_delay(&queue), Duration::from_secs(1), "{order:?}");
    }
}

#[test]
fn disconnect_does_not_give_a_waiting_requests_turn_to_another() {
    let queue = stage([limit("1/s queue 9")]);
    let mut states = [(); 4].map(|()| send_at(&queue, START));
    for index in [1, 3] {
        refund(&mut states[index], RefundCause::Disconnected);
    }
    assert_eq!(get_delay(&queue), Duration::from_secs(3));
}
