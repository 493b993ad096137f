use tidegate::Error;
use tidegate::binding::http::{
    Admission, Gate, GateOptions, HttpDecision, Input, LimitOptions, Origin, Request, RequestState,
    Stage,
};

pub const SECOND: u64 = 1_000_000;
/// The start of an hour, so that fixed windows begin here.
pub const START: u64 = 1_800_000_000 * SECOND;
pub const CLIENT: &str = "203.0.113.7";

pub fn texts(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| item.to_string()).collect()
}

/// Options that `TIDEGATE_STORE` cannot redirect.
pub fn in_memory() -> GateOptions {
    GateOptions {
        store: Some("memory://".into()),
        ..GateOptions::default()
    }
}

pub fn gate() -> Gate {
    Gate::new(in_memory()).unwrap()
}

pub fn limit(rule: &str) -> LimitOptions {
    LimitOptions::new(rule)
}

pub fn named(name: &str, rule: &str) -> LimitOptions {
    LimitOptions {
        name: Some(name.into()),
        ..limit(rule)
    }
}

pub fn stage(limits: impl Into<Vec<LimitOptions>>) -> Stage {
    gate().stage("app", limits.into()).unwrap()
}

pub fn from(address: &str) -> Request<'_> {
    let origin = Origin {
        address,
        ..Origin::default()
    };
    Request {
        method: "GET",
        path: "/",
        origin,
        ..Request::default()
    }
}

pub fn to(path: &str) -> Request<'_> {
    Request {
        path,
        ..from(CLIENT)
    }
}

pub fn key(value: &str) -> Input<'_> {
    Input {
        key: Some(value.as_bytes()),
        ..Input::default()
    }
}

pub fn try_stage(
    state: &mut RequestState,
    stage: &Stage,
    request: &Request,
    inputs: &[Input],
    now: u64,
) -> Result<Admission, Error> {
    let check = state.prepare_check(stage, request, inputs, Some(now))?;
    Ok(state.record(check.run()?))
}

/// Takes the request of `state` through one more stage.
pub fn run_stage(state: &mut RequestState, stage: &Stage) -> Admission {
    try_stage(state, stage, &from(CLIENT), &[], START).unwrap()
}

pub fn try_send(stage: &Stage, request: &Request, inputs: &[Input]) -> Result<RequestState, Error> {
    let mut state = RequestState::default();
    try_stage(&mut state, stage, request, inputs, START).map(|_| state)
}

pub fn send(stage: &Stage, request: &Request, inputs: &[Input]) -> RequestState {
    try_send(stage, request, inputs).unwrap()
}

pub fn send_at(stage: &Stage, now: u64) -> RequestState {
    let mut state = RequestState::default();
    let admission = try_stage(&mut state, stage, &from(CLIENT), &[], now).unwrap();
    assert_eq!(admission != Admission::Denied, state.is_allowed());
    state
}

pub fn decide(stage: &Stage, request: &Request, inputs: &[Input]) -> HttpDecision {
    send(stage, request, inputs).decision().unwrap()
}

/// Settles the limit called `name`, and returns how many charges it had.
pub fn settle(state: &RequestState, name: &str, cost: u64) -> Result<usize, Error> {
    let settlements = state.prepare_settlements(name, cost)?;
    let charge_count = settlements.len();
    for settlement in settlements {
        settlement.run(Some(START))?;
    }
    Ok(charge_count)
}

pub fn get_tightest_index(state: &RequestState) -> usize {
    state.tightest_limit().unwrap().declaration_index()
}

/// How many of 20 such requests pass.
pub fn admitted(stage: &Stage, request: &Request, inputs: &[Input]) -> usize {
    (0..20)
        .filter(|_| send(stage, request, inputs).is_allowed())
        .count()
}

/// Options for a gate on a Redis socket that does not exist.
#[cfg(feature = "redis")]
pub fn on_unavailable_store() -> GateOptions {
    let directory = tempfile::tempdir().unwrap();
    GateOptions {
        name: Some("app".into()),
        store: Some(format!(
            "redis+unix://{}/redis.sock",
            directory.path().display()
        )),
        ..in_memory()
    }
}
