//! Settles a request's reservations, and refunds a request that is denied or not counted.
//!
//! Each takes two calls, because the time must come from the clock of the stage that charged.

use napi::Result;
use napi_derive::napi;
use tidegate::binding::http::{self, Gate};
use tidegate::binding::validate;

use super::state::SharedState;
use crate::context::Addon;
use crate::options::convert_now;
use crate::raw::Handle;

/// Writes to the tail the stage id of each reservation of the limit called `name`. It throws if
/// none of the request's gates has such a limit. `gates` adds those of stages that threw.
#[napi(catch_unwind)]
pub fn list_settlements(
    addon: Handle<Addon>,
    state: Option<Handle<SharedState>>,
    name: String,
    cost: f64,
    gates: Option<Vec<Handle<Gate>>>,
) -> Result<()> {
    addon.run(|context| {
        context.states.with_state(state.as_deref(), |state| {
            gates
                .iter()
                .flatten()
                .for_each(|gate| state.enter_gate(gate));
            let settlements = state.prepare_settlements(&name, validate::count("cost", cost)?)?;
            context
                .states
                .write_tail(settlements.iter().map(|each| each.stage().id() as f64));
            Ok(())
        })
    })
}

/// Spawns the settlement at `index` in the result of `listSettlements`.
#[napi(catch_unwind)]
pub fn run_settlement(
    state: Handle<SharedState>,
    name: String,
    cost: f64,
    index: f64,
    now: Option<f64>,
) -> Result<()> {
    let SharedState(boxed) = &*state;
    state.run(|context| {
        let cost = validate::count("cost", cost)?;
        let mut settlements = boxed.state.borrow().prepare_settlements(&name, cost)?;
        context.spawn(
            settlements
                .swap_remove(index as usize)
                .run_async(convert_now(now)?),
        )
    })
}

/// A `countWhen` callback to invoke with the response.
#[napi(object, object_from_js = false)]
pub struct PendingCondition {
    /// The argument for `settleCondition`.
    pub index: f64,
    pub stage_id: f64,
    pub limit_index: f64,
}

/// Returns each of the request's conditions once.
#[napi(catch_unwind)]
pub fn take_conditions(state: Handle<SharedState>) -> Vec<PendingCondition> {
    let SharedState(boxed) = &*state;
    let mut conditions = boxed.conditions.borrow_mut();
    let known_count = conditions.len();
    conditions.extend(boxed.state.borrow().take_conditions(None));
    let taken = conditions.iter().enumerate().skip(known_count);
    let converted = taken.map(|(index, condition)| PendingCondition {
        index: index as f64,
        stage_id: condition.stage().id() as f64,
        limit_index: condition.limit_index() as f64,
    });
    converted.collect()
}

/// Spawns the refund or the confirmation for the result of a condition's callback.
#[napi(catch_unwind)]
pub fn settle_condition(
    state: Handle<SharedState>,
    index: f64,
    is_counted: bool,
    now: Option<f64>,
) -> Result<()> {
    let SharedState(boxed) = &*state;
    let settlement = boxed.conditions.borrow()[index as usize].prepare_settlement(is_counted);
    state.run(|context| {
        let now = convert_now(now)?;
        context.spawn(async move {
            match settlement {
                Some(settlement) => settlement.run_async(now).await,
                None => Ok(()),
            }
        })
    })
}

/// Why a request will not reach its handler.
#[napi]
pub enum RefundCause {
    Denied,
    Disconnected,
}

/// Writes to the tail the stage id of each refund. Call `runNextRefund` once for each, in order.
#[napi(catch_unwind)]
pub fn take_refunds(state: Handle<SharedState>, cause: RefundCause) {
    let SharedState(boxed) = &*state;
    let refunds = boxed.state.borrow_mut().take_refunds(match cause {
        RefundCause::Denied => http::RefundCause::Denied,
        RefundCause::Disconnected => http::RefundCause::Disconnected,
    });
    let stage_ids = refunds.iter().map(|refund| refund.stage().id() as f64);
    state.context().states.write_tail(stage_ids);
    boxed.refunds.replace(refunds.into());
}

/// Spawns the next of the refunds from `takeRefunds`.
#[napi(catch_unwind)]
pub fn run_next_refund(state: Handle<SharedState>, now: Option<f64>) -> Result<()> {
    let SharedState(boxed) = &*state;
    let refund = boxed.refunds.borrow_mut().pop_front();
    let refund = refund.expect("takeRefunds listed it");
    state.run(|context| context.spawn(refund.run_async(convert_now(now)?)))
}
