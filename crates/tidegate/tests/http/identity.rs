use tidegate::binding::http::{Gate, GateOptions, LimitOptions, Scope, ScopeKind, Stage};

use crate::support::*;

fn scope(kind: ScopeKind<'_>) -> Scope<'_> {
    Scope {
        name: "view",
        kind,
        ..Scope::default()
    }
}

/// Adds each rule as a separate stage, as stacked decorators do.
fn add_each(gate: &Gate, kind: ScopeKind, rules: &[&str]) -> Vec<Stage> {
    let add = |rule: &&str| gate.stage(scope(kind), vec![limit(rule)]).unwrap();
    rules.iter().map(add).collect()
}

fn get_ids(stages: &[Stage]) -> Vec<&str> {
    stages.iter().map(|stage| stage.limits()[0].id()).collect()
}

#[test]
fn only_limit_of_a_scope_keeps_its_released_name() {
    let stages = add_each(&gate(), ScopeKind::Complete, &["5/minute"]);
    assert_eq!(get_ids(&stages), ["view by ip #1"]);
}

#[test]
fn names_in_one_scope_do_not_depend_on_declaration_order() {
    let mut cases = [
        ("5/minute", "view by ip [5/minute]"),
        ("9/minute", "view by ip [9/minute]"),
        ("9/hour fixed", "view by ip [hour fixed]"),
        ("5/s burst 20; 50/day", "view by ip [5/s burst; day]"),
    ];
    for _ in 0..2 * cases.len() {
        let stages = add_each(&gate(), ScopeKind::Complete, &cases.map(|case| case.0));
        assert_eq!(get_ids(&stages), cases.map(|case| case.1));
        cases.rotate_left(1);
        cases.swap(0, 1);
    }
}

#[test]
fn names_in_a_partial_scope_do_not_depend_on_its_other_limits() {
    for rules in [&["5/minute"][..], &["5/minute", "9/minute", "9/hour"]] {
        let stages = add_each(&gate(), ScopeKind::Partial, rules);
        assert_eq!(get_ids(&stages)[0], "view by ip [5/minute]");
    }
}

#[test]
fn later_declaration_does_not_reset_a_limit_that_is_in_use() {
    let gate = gate();
    let first = add_each(&gate, ScopeKind::Complete, &["2/hour"]).remove(0);
    assert_eq!(admitted(&first, &from(CLIENT), &[]), 2);
    let second = add_each(&gate, ScopeKind::Complete, &["2/hour"]).remove(0);
    assert_eq!(admitted(&first, &from(CLIENT), &[]), 0);
    assert_eq!(admitted(&second, &from(CLIENT), &[]), 2);
}

#[test]
fn indistinguishable_limits_have_counts_that_no_other_run_can_find() {
    let runs = [(); 2].map(|()| add_each(&gate(), ScopeKind::Complete, &["2/hour"; 3]));
    let stages = runs.concat();
    assert!(
        stages
            .iter()
            .all(|stage| admitted(stage, &from(CLIENT), &[]) == 2)
    );
    assert_eq!(
        std::collections::BTreeSet::from_iter(get_ids(&stages)).len(),
        6
    );
}

#[cfg(feature = "redis")]
#[test]
fn indistinguishable_limits_on_redis_ask_for_a_name_at_start_up() {
    // No call is made, so nothing connects to the socket's port.
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let open_gate = || {
        Gate::new(GateOptions {
            store: Some(format!("redis://{}", socket.local_addr().unwrap())),
            name: Some("shop".into()),
            has_process_wide_scopes: true,
            ..GateOptions::default()
        })
    };
    let (first, second) = (open_gate().unwrap(), open_gate().unwrap());
    let stages = add_each(&first, ScopeKind::Complete, &["2/hour"]);
    let error = second.stage("view", vec![limit("2/hour")]).unwrap_err();
    assert!(error.to_string().ends_with("give each a name"), "{error}");
    assert_eq!(get_ids(&stages), ["shop/view by ip #1"]);

    drop((first, stages));
    assert!(second.stage("view", vec![limit("2/hour")]).is_ok());
}

#[test]
fn declaration_that_is_repeated_for_each_request_is_one_limit() {
    let gate = gate();
    let declare = |call_site, index: usize| {
        let options = LimitOptions {
            message: Some(index.to_string()),
            ..limit("2/hour")
        };
        gate.stage(scope(ScopeKind::Repeated { call_site }), vec![options])
            .unwrap()
    };
    assert_eq!(declare("a.py:1", 0), declare("a.py:1", 0));
    for call_site in ["a.py:1", "a.py:2"] {
        let is_allowed = |index: &usize| send_at(&declare(call_site, *index), START).is_allowed();
        assert_eq!((0..500).filter(is_allowed).count(), 2);
    }
    assert_eq!(gate.limits().len(), 2 * 64);
}

#[test]
fn provisional_and_invalid_lists_rename_nothing() {
    let gate = gate();
    let _provisional = add_each(&gate, ScopeKind::Provisional, &["2/hour"]);
    let stages = add_each(&gate, ScopeKind::Complete, &["2/hour"]);
    assert!(
        gate.stage("view", vec![limit("9/day"), limit("often")])
            .is_err()
    );
    assert_eq!(get_ids(&stages), ["view by ip #1"]);
    assert_eq!(gate.limits().len(), 1);
}

#[test]
fn replaced_name_is_not_listed_in_the_metrics() {
    let gate = gate();
    gate.stage("renamed", vec![limit("2/hour"), limit("9/day")])
        .unwrap();
    let metrics = tidegate::metrics();
    assert!(metrics.contains("renamed by ip [hour]") && !metrics.contains("renamed by ip #1"));
}
