//! Moves a `RequestState` to and from JavaScript.
//!
//! A handle costs more than a decision, so JavaScript keeps a state as a snapshot of plain numbers
//! for as long as the core can represent it as one.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::rc::Rc;

use napi_derive::napi;
use tidegate::NEVER;
use tidegate::binding::http::{
    Admission, Condition, DENIAL_HEADERS, HeaderValue, HttpDecision, NUMERIC_HEADERS, RequestState,
    Settlement, Stage, StateSnapshot,
};

use super::charges::ChargeRing;
use crate::context::Addon;
use crate::options::UNIT;
use crate::raw::{Handle, NewHandle};
use crate::values::SharedValues;

/// An index into the shared array during a request's calls. Index 0 is `Slot.TaskId`.
#[napi]
#[derive(Clone, Copy)]
pub enum RequestSlot {
    /// Input: whether the framework may report an address that the client wrote.
    TrustsEveryone = 1,
    /// Input: whether the request has `Forwarded` or `X-Real-IP` in place of `X-Forwarded-For`.
    HasOtherForwarding,
    /// Input: whether the application has responded already.
    IsAnswered,
    /// Input: whether `Now` is set.
    HasNow,
    Now,
    /// How long the stage's queue holds the request.
    StageDelayMs,
    /// Whether the state has no snapshot, so that the caller must call `takeRequestState`.
    NeedsHandle,
    /// Whether `getListHeaders` has any.
    HasListHeaders,
    /// The index of the tightest limit in the stage, or -1 if it is not one of the stage's.
    TightestIndex,
    /// 200, 429 or 503. With 0 there is no decision, and the slots up to `Headers` are unset.
    Status,
    Limit,
    Remaining,
    RetryAfterMs,
    ResetAfterMs,
    DelayMs,
    Degraded,
    /// Bit `n` is set if the response has the header at index `n` in `getHeaderNames()`.
    HeaderMask,
    /// The value of each of those headers.
    Headers,
    /// The index after the last value of the tail.
    TailEnd = 48,
    /// A snapshot, which is opaque to JavaScript; or the indexes from `selectLimits`.
    Tail,
}

impl From<RequestSlot> for usize {
    fn from(slot: RequestSlot) -> Self {
        slot as Self
    }
}

/// Bounds the length of a snapshot in the shared array.
const MAX_SNAPSHOT_STAGES: usize = 16;

/// A snapshot has the decision, and then the id of its charges.
const CHARGES_ID_INDEX: usize = RequestSlot::Tail as usize + 9;

fn encode_decision(decision: HttpDecision) -> [f64; 9] {
    [
        decision.status.into(),
        decision.limit as f64,
        decision.remaining as f64,
        decision.retry_after.map_or(-1.0, |wait| wait as f64),
        decision.reset_after as f64,
        decision.delay as f64,
        decision.reset as f64,
        decision.reset_at as f64,
        decision.degraded.into(),
    ]
}

fn decode_decision(values: [f64; 9]) -> HttpDecision {
    HttpDecision {
        status: values[0] as u16,
        limit: values[1] as u64,
        remaining: values[2] as u64,
        retry_after: (values[3] >= 0.0).then_some(values[3] as u64),
        reset_after: values[4] as u64,
        delay: values[5] as u64,
        reset: values[6] as u64,
        reset_at: values[7] as u64,
        degraded: values[8] == 1.0,
    }
}

#[derive(Default)]
pub struct BoxedState {
    pub state: RefCell<RequestState>,
    /// The conditions that JavaScript has taken, and may refund by index.
    pub conditions: RefCell<Vec<Condition>>,
    /// The refunds that JavaScript has taken, and has yet to run.
    pub refunds: RefCell<VecDeque<Settlement>>,
}

/// The state of a request that has no snapshot.
#[derive(Clone)]
pub struct SharedState(pub Rc<BoxedState>);

impl SharedState {
    pub fn new(state: RequestState) -> Self {
        Self(Rc::new(BoxedState {
            state: state.into(),
            ..BoxedState::default()
        }))
    }
}

/// What one context needs to convert request states.
pub struct StateCodec {
    values: Rc<SharedValues>,
    /// The stages that have live handles, and how many, by id.
    stages: RefCell<BTreeMap<u64, (Stage, usize)>>,
    charges: RefCell<ChargeRing>,
    /// The state that `take_request_state` returns next.
    unclaimed_state: Cell<Option<SharedState>>,
}

impl StateCodec {
    pub fn new(values: Rc<SharedValues>) -> Self {
        Self {
            values,
            stages: RefCell::default(),
            charges: RefCell::default(),
            unclaimed_state: Cell::default(),
        }
    }

    /// Lets snapshots refer to `stage` until it has been released as often as retained.
    pub fn retain_stage(&self, stage: &Stage) {
        let mut stages = self.stages.borrow_mut();
        stages.entry(stage.id()).or_insert((stage.clone(), 0)).1 += 1;
    }

    pub fn release_stage(&self, stage: &Stage) {
        let mut stages = self.stages.borrow_mut();
        let (_, handle_count) = stages.get_mut(&stage.id()).expect("it was retained");
        *handle_count -= 1;
        if *handle_count == 0 {
            stages.remove(&stage.id());
        }
    }

    /// Moves into `state` the refundable charges of the snapshot in the tail, if there is one.
    #[inline(always)]
    pub fn restore_charges(&self, state: &mut RequestState) {
        if self.values.get(RequestSlot::TailEnd) as usize > RequestSlot::Tail as usize {
            let charges_id = self.values.get(CHARGES_ID_INDEX) as u64;
            self.charges
                .borrow_mut()
                .restore(charges_id, state.charges_mut());
        }
    }

    /// Calls `body` with the state behind `handle`, or else with that of the snapshot in the tail.
    #[inline(always)]
    pub fn with_state<R>(
        &self,
        handle: Option<&SharedState>,
        body: impl FnOnce(&mut RequestState) -> R,
    ) -> R {
        let (mut borrowed, mut restored);
        body(match handle {
            Some(handle) => {
                borrowed = handle.0.state.borrow_mut();
                &mut borrowed
            }
            None => {
                restored = self.read_snapshot();
                &mut restored
            }
        })
    }

    /// An empty tail is the initial state.
    #[inline(always)]
    pub fn read_snapshot(&self) -> RequestState {
        let end = self.values.get(RequestSlot::TailEnd) as usize;
        let tail = &self.values.cells()[RequestSlot::Tail as usize..end];
        let Some((decision, [_charges_id, stage_index, limit_index, stages @ ..])) =
            tail.split_first_chunk()
        else {
            return RequestState::default();
        };
        let decision = decode_decision(decision.each_ref().map(Cell::get));
        let tightest = (stage_index.get() as usize, limit_index.get() as usize);
        let stages = stages.chunks_exact(2);
        let snapshot = StateSnapshot {
            tightest: (decision.status != 0).then_some((decision, tightest)),
            stages: stages
                .map(|pair| (pair[0].get() as u64, pair[1].get() as u32))
                .collect(),
        };
        let stages_by_id = self.stages.borrow();
        RequestState::from_snapshot(&snapshot, |id| stages_by_id[&id].0.clone())
    }

    #[inline]
    fn write_snapshot(&self, snapshot: &StateSnapshot, charges_id: u64) {
        let (decision, (stage_index, limit_index)) = match snapshot.tightest {
            Some((decision, indexes)) => (encode_decision(decision), indexes),
            None => Default::default(),
        };
        let mut end = RequestSlot::Tail as usize;
        let cells = self.values.cells();
        let mut append = |values: &[f64]| {
            for (cell, &value) in cells[end..end + values.len()].iter().zip(values) {
                cell.set(value);
            }
            end += values.len();
        };
        append(&decision);
        append(&[charges_id as f64, stage_index as f64, limit_index as f64]);
        for &(id, applied_mask) in &snapshot.stages {
            append(&[id as f64, applied_mask.into()]);
        }
        self.values.set(RequestSlot::TailEnd, end as f64);
    }

    #[inline]
    pub fn write_tail(&self, values: impl Iterator<Item = f64>) {
        let cells = self.values.cells();
        let end = values.fold(RequestSlot::Tail as usize, |index, value| {
            cells[index].set(value);
            index + 1
        });
        self.values.set(RequestSlot::TailEnd, end as f64);
    }

    /// Writes the result of `stage`, which `state` has recorded. Unless JavaScript `has_handle` on
    /// `state`, it also gets a snapshot, or failing that the state itself.
    #[inline(always)]
    pub fn write_result(
        &self,
        state: &mut RequestState,
        has_handle: bool,
        stage: &Stage,
        admission: Admission,
    ) {
        let delay_ms = match admission {
            Admission::Allowed { delay } if !delay.is_zero() => delay.as_secs_f64() * 1000.0,
            _ => 0.0,
        };
        self.values.set(RequestSlot::StageDelayMs, delay_ms);
        self.write_decision(state, stage);
        self.values.set(RequestSlot::NeedsHandle, 0.0);
        if has_handle {
            return;
        }
        // A denial or a disconnect in the queue refunds the charges through a handle.
        let may_refund = !state.charges_mut().is_empty() && (delay_ms > 0.0 || !state.is_allowed());
        match state.to_snapshot() {
            Some(snapshot) if !may_refund && snapshot.stages.len() <= MAX_SNAPSHOT_STAGES => {
                let charges_id = self.charges.borrow_mut().store(state.charges_mut());
                self.write_snapshot(&snapshot, charges_id)
            }
            _ => {
                self.unclaimed_state
                    .set(Some(SharedState::new(std::mem::take(state))));
                self.values.set(RequestSlot::NeedsHandle, 1.0);
            }
        }
    }

    #[inline]
    fn write_decision(&self, state: &RequestState, stage: &Stage) {
        let values = &self.values;
        let Some((decision, tightest)) = state.decision().zip(state.tightest_limit()) else {
            return values.set(RequestSlot::Status, 0.0);
        };
        let index = stage
            .limits()
            .iter()
            .position(|limit| ptr::eq(&**limit, tightest));
        let retry_after = decision.retry_after.unwrap_or(NEVER);
        values.set(
            RequestSlot::TightestIndex,
            index.map_or(-1.0, |index| index as f64),
        );
        values.set(RequestSlot::Status, decision.status.into());
        values.set(RequestSlot::Limit, decision.limit as f64);
        values.set(RequestSlot::Remaining, decision.remaining as f64);
        values.set(RequestSlot::RetryAfterMs, UNIT.express(retry_after));
        values.set(
            RequestSlot::ResetAfterMs,
            UNIT.express(decision.reset_after),
        );
        values.set(RequestSlot::DelayMs, UNIT.express(decision.delay));
        values.set(RequestSlot::Degraded, decision.degraded.into());
        self.write_headers(state, &decision);
    }

    #[inline]
    fn write_headers(&self, state: &RequestState, decision: &HttpDecision) {
        let (cells, sets) = (self.values.cells(), state.header_sets());
        let (mut end, mut mask) = (RequestSlot::Headers as usize, 0u32);
        for (index, value) in decision.header_values(sets).iter().enumerate() {
            if let Some(value) = *value {
                mask |= 1 << index;
                cells[end].set(value as f64);
                end += 1;
            }
        }
        let is_list = |(_, value)| matches!(value, HeaderValue::List(_));
        let has_lists = sets.draft_10 && state.headers().any(is_list);
        self.values.set(RequestSlot::HeaderMask, mask.into());
        self.values
            .set(RequestSlot::HasListHeaders, has_lists.into());
    }
}

/// Returns the state for which `checkStage` has just set `RequestSlot.NeedsHandle`.
#[napi(catch_unwind)]
pub fn take_request_state(addon: Handle<Addon>) -> NewHandle<SharedState> {
    let state = addon.context().states.unclaimed_state.take();
    NewHandle::new(addon.context(), state.expect("NeedsHandle was set"), 0)
}

/// Returns `null` unless the request is denied.
#[napi(catch_unwind)]
pub fn get_denial_body(addon: Handle<Addon>, state: Option<Handle<SharedState>>) -> Option<String> {
    let states = &addon.context().states;
    states.with_state(state.as_deref(), |state| state.denial_body())
}

/// Returns the headers that are not numeric.
#[napi(catch_unwind)]
pub fn get_list_headers(state: Handle<SharedState>) -> Vec<(&'static str, String)> {
    let SharedState(boxed) = &*state;
    let state = boxed.state.borrow();
    let lists = state.headers().filter_map(|(name, value)| match value {
        HeaderValue::List(list) => Some((name, list.to_owned())),
        HeaderValue::Number(_) => None,
    });
    lists.collect()
}

#[napi(catch_unwind)]
pub fn get_header_names() -> Vec<&'static str> {
    NUMERIC_HEADERS.to_vec()
}

/// Returns the constant headers of a denial.
#[napi(catch_unwind)]
pub fn get_denial_headers() -> Vec<(&'static str, &'static str)> {
    DENIAL_HEADERS.to_vec()
}
