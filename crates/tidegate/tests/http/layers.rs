use tidegate::binding::http::{Admission, Gate, GateOptions, Input, Key, LimitOptions, Stage};

use crate::support::*;

fn plan(rule: &str) -> Input<'_> {
    Input {
        rule: Some(rule),
        ..Input::default()
    }
}

#[test]
fn limits_that_use_functions_go_to_the_late_stage() {
    let limits = vec![
        LimitOptions {
            key: Key::Function,
            ..limit("1/s")
        },
        limit("1/s"),
        LimitOptions {
            cost: None,
            ..limit("1/s")
        },
        LimitOptions {
            key: Key::Global,
            has_count_when: true,
            ..limit("1/s")
        },
        LimitOptions {
            has_skip: true,
            ..limit("1/s")
        },
        LimitOptions::default(),
    ];
    let stages = gate().stages("app", limits).unwrap();
    let indexes = |stage: Option<Stage>| {
        Vec::from_iter(
            stage
                .unwrap()
                .limits()
                .iter()
                .map(|limit| limit.declaration_index()),
        )
    };
    assert_eq!(indexes(stages.early), [1, 3]);
    assert_eq!(indexes(stages.late), [0, 2, 4, 5]);
}

#[test]
fn a_denied_request_charges_no_layer() {
    let stage = stage([limit("3/day"), limit("1/s")]);
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 1);
    let passes = |seconds: u64| send_at(&stage, START + seconds * SECOND).is_allowed();
    assert_eq!([1, 2, 3].map(passes), [true, true, false]);
}

#[test]
fn two_limits_of_one_name_charge_a_request_once() {
    let stage = stage([named("shared", "9/hour"), named("shared", "4/hour; 99/day")]);
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 4);
}

#[test]
fn a_change_of_plan_keeps_what_was_used() {
    let stage = stage([LimitOptions::default()]);
    assert_eq!(admitted(&stage, &from(CLIENT), &[plan("2/hour")]), 2);
    assert_eq!(admitted(&stage, &from(CLIENT), &[plan("5 per Hour")]), 3);
}

#[test]
fn plans_stay_right_past_the_size_of_their_cache() {
    let stage = stage([LimitOptions::default()]);
    for limit in 1..3000 {
        assert_eq!(
            decide(&stage, &from(CLIENT), &[plan(&format!("{limit}/hour"))]).limit,
            limit
        );
    }
}

#[test]
fn no_rule_and_skip_both_mean_no_limit() {
    let stage = stage([
        LimitOptions::default(),
        LimitOptions {
            has_skip: true,
            ..limit("0/s")
        },
    ]);
    assert_eq!(
        send(&stage, &from(CLIENT), &[Input::default(), Input::SKIP]).decision(),
        None
    );
}

#[test]
fn a_bad_rule_or_cost_from_a_function_is_an_error_that_charges_nothing() {
    let stage = stage([
        limit("5/hour"),
        LimitOptions {
            cost: None,
            ..LimitOptions::default()
        },
    ]);
    let priced = |rule, cost| [Input::default(), Input { cost, ..plan(rule) }];
    for inputs in [
        priced("often", Some(1)),
        priced("9/s", Some(u64::MAX)),
        priced("9/s", None),
    ] {
        assert!(try_send(&stage, &from(CLIENT), &inputs).is_err());
    }
    assert_eq!(admitted(&stage, &from(CLIENT), &priced("99/s", Some(1))), 5);
}

#[test]
fn the_tightest_stage_gives_the_decision() {
    let (outer, loose, tight) = (
        stage([limit("5/hour")]),
        stage([limit("9/hour")]),
        stage([limit("2/hour")]),
    );
    let after_outer = send_at(&outer, START);
    for (inner, tightest, expected_limit) in [(&loose, &outer, 5), (&tight, &tight, 2)] {
        let mut state = after_outer.clone();
        assert_ne!(run_stage(&mut state, inner), Admission::Denied);
        assert_eq!(state.decision().unwrap().limit, expected_limit);
        assert!(std::ptr::eq(
            state.tightest_limit().unwrap(),
            &*tightest.limits()[0]
        ));
    }
}

#[test]
fn a_stage_that_does_not_apply_keeps_the_earlier_decision() {
    let mut state = send_at(&stage([limit("5/hour")]), START);
    let earlier = state.decision().unwrap();
    assert_ne!(
        run_stage(&mut state, &stage([LimitOptions::default()])),
        Admission::Denied
    );
    assert_eq!(state.decision(), Some(earlier));
}

#[test]
fn the_denial_with_the_longest_wait_is_the_one_shown() {
    let stage = stage([limit("1/s"), limit("1/hour"), limit("1/minute")]);
    assert_eq!(decide(&stage, &from(CLIENT), &[]).reset, 3600);
    let denied = send(&stage, &from(CLIENT), &[]);
    assert_eq!(
        (
            get_tightest_index(&denied),
            denied.decision().unwrap().retry_after_seconds()
        ),
        (1, Some(3600))
    );
}

#[test]
fn a_shadow_limit_denies_nothing_and_shows_nothing() {
    let shadow = || LimitOptions {
        shadow: true,
        ..limit("1/hour")
    };
    let alone = stage([shadow()]);
    assert!((0..3).all(|_| send(&alone, &from(CLIENT), &[]).decision().is_none()));
    let beside = stage([shadow(), limit("3/hour")]);
    assert_eq!(decide(&beside, &from(CLIENT), &[]).limit, 3);
    assert_eq!(admitted(&beside, &from(CLIENT), &[]), 2);
}

#[test]
fn a_ban_outlasts_the_rule() {
    let ban = Some(std::time::Duration::from_secs(600));
    let stage = stage([LimitOptions {
        ban,
        ..limit("1/s")
    }]);
    assert_eq!(admitted(&stage, &from(CLIENT), &[]), 1);
    let later = send_at(&stage, START + 100 * SECOND).decision().unwrap();
    assert_eq!((later.retry_after_seconds(), later.reset), (Some(500), 500));
}

#[test]
fn a_disabled_gate_limits_nothing_but_still_checks_its_options() {
    let gate = Gate::new(GateOptions {
        enabled: false,
        ..in_memory()
    })
    .unwrap();
    let stage = gate.stage("app", vec![limit("0/s")]).unwrap();
    assert_eq!(send(&stage, &from(CLIENT), &[]).decision(), None);
    assert!(gate.stage("app", vec![limit("often")]).is_err());
}
