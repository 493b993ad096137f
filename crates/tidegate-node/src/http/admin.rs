//! A gate's methods.
//!
//! Those that reach the store spawn a task, which a local store completes at once. So one function
//! serves both a method and its async variant.

use napi::Result;
use napi_derive::napi;
use tidegate::binding::http::Gate;
use tidegate::binding::validate;

use crate::observe::Stats;
use crate::options::convert_now;
use crate::raw::{Handle, Wtf8};

#[napi(catch_unwind)]
pub fn peek_gate(
    gate: Handle<Gate>,
    name: String,
    key: Wtf8,
    now: Option<f64>,
    rule: Option<String>,
) -> Result<()> {
    gate.run(|context| {
        context.spawn(gate.peek_async(&name, &key.0, rule.as_deref(), convert_now(now)?))
    })
}

#[napi(catch_unwind)]
pub fn reset_gate(gate: Handle<Gate>, name: String, key: Wtf8) -> Result<()> {
    gate.run(|context| context.spawn(gate.reset_async(&name, &key.0)))
}

#[napi(catch_unwind)]
pub fn clear_gate(gate: Handle<Gate>) -> Result<()> {
    gate.run(|context| context.spawn(gate.clear_async()))
}

#[napi(catch_unwind)]
pub fn get_gate_stats(gate: Handle<Gate>) -> Stats {
    gate.stats().into()
}

#[napi(object, object_from_js = false)]
pub struct DeniedGateKey {
    pub limit: String,
    pub key: String,
    pub count: f64,
}

#[napi(catch_unwind)]
pub fn get_gate_top_denied(gate: Handle<Gate>, count: f64) -> Result<Vec<DeniedGateKey>> {
    let count = gate.run(|_| validate::count("count", count))?;
    let keys = gate.top_denied(count as usize).into_iter();
    let converted = keys.map(|denied| DeniedGateKey {
        limit: denied.limit,
        key: denied.key,
        count: denied.count as f64,
    });
    Ok(converted.collect())
}

#[napi(catch_unwind)]
pub fn close_gate(gate: Handle<Gate>) {
    gate.close();
}
