//! Checks one request against one stage.
//!
//! Strings are arguments. Numbers, and the snapshot of a state that has no handle, are in the
//! shared values, indexed by [`RequestSlot`].

use std::cell::RefCell;
use std::rc::Rc;

use napi::Result;
use napi_derive::napi;
use smallvec::SmallVec;
use tidegate::Micros;
use tidegate::binding::http::{AddressSource, Input, Origin, Request, Stage};

use super::state::{RequestSlot, SharedState, StateCodec};
use crate::context::AddonContext;
use crate::limiter::LIMIT_SIZE_HINT;
use crate::options::{convert_count, convert_now};
use crate::raw::{Handle, NewHandle, Utf8, Wtf8};
use crate::values::SharedValues;

#[derive(Default)]
struct OwnedInput {
    skip: bool,
    key: Option<Vec<u8>>,
    rule: Option<String>,
    cost: Option<u64>,
}

/// The request fields that few stages need, which would slow every call as arguments.
#[derive(Default)]
struct OptionalFields {
    route: String,
    client_header: String,
}

/// A stage that snapshots can refer to by id for as long as it lives.
pub struct BoundStage {
    stage: Stage,
    /// By limit index, as last set by [`set_input`], which reuses their allocations.
    inputs: RefCell<Vec<OwnedInput>>,
    /// As last set by [`set_optional_fields`].
    optional_fields: RefCell<OptionalFields>,
    states: Rc<StateCodec>,
}

impl BoundStage {
    #[inline(always)]
    fn with_inputs<T>(
        &self,
        values: &SharedValues,
        body: impl FnOnce(&[Input], Option<Micros>) -> tidegate::Result<T>,
    ) -> tidegate::Result<T> {
        let now = (values.get(RequestSlot::HasNow) == 1.0).then(|| values.get(RequestSlot::Now));
        let owned_inputs = self.inputs.borrow();
        let mut inputs = SmallVec::<[Input; 4]>::new();
        inputs.extend(owned_inputs.iter().map(|input| Input {
            skip: input.skip,
            key: input.key.as_deref(),
            rule: input.rule.as_deref(),
            cost: input.cost,
        }));
        body(&inputs, convert_now(now)?)
    }
}

impl Drop for BoundStage {
    fn drop(&mut self) {
        self.states.release_stage(&self.stage);
    }
}

#[napi(object, object_from_js = false)]
pub struct StageLimit {
    /// The limit's index in the list that the application declared.
    pub declaration_index: f64,
    /// The header that it counts by.
    pub header: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct StageCallback {
    pub limit_index: f64,
    #[napi(ts_type = "'skip' | 'rule' | 'key' | 'cost'")]
    pub kind: &'static str,
}

#[napi(object, object_from_js = false)]
pub struct OpenStage {
    pub handle: NewHandle<BoundStage>,
    pub id: f64,
    pub limits: Vec<StageLimit>,
    /// In invocation order.
    pub callbacks: Vec<StageCallback>,
    pub needs_method: bool,
    pub needs_path: bool,
    pub needs_route: bool,
    pub needs_origin: bool,
}

impl OpenStage {
    pub fn new(context: &Rc<AddonContext>, stage: Stage) -> Self {
        let states = Rc::clone(&context.states);
        states.retain_stage(&stage);
        let limits = stage.limits().iter().map(|limit| StageLimit {
            declaration_index: limit.declaration_index() as f64,
            header: limit.header().map(str::to_owned),
        });
        let callbacks = stage.callbacks().iter().map(|callback| StageCallback {
            limit_index: callback.limit_index as f64,
            kind: callback.kind.into(),
        });
        let fields = stage.required_fields();
        let size_hint = LIMIT_SIZE_HINT * stage.limits().len() as i64;
        Self {
            id: stage.id() as f64,
            limits: limits.collect(),
            callbacks: callbacks.collect(),
            needs_method: fields.method,
            needs_path: fields.path,
            needs_route: fields.route,
            needs_origin: fields.origin,
            handle: NewHandle::new(
                context,
                BoundStage {
                    stage,
                    inputs: RefCell::default(),
                    optional_fields: RefCell::default(),
                    states,
                },
                size_hint,
            ),
        }
    }
}

#[inline(always)]
fn build_request<'a>(
    values: &SharedValues,
    strings: [&'a Option<Utf8>; 5],
    optional: &'a OptionalFields,
) -> Request<'a> {
    let get = |index: usize| strings[index].as_ref().map_or("", |string| &*string.0);
    let [address, forwarded_for, method, path, mount] = [get(0), get(1), get(2), get(3), get(4)];
    let origin = Origin {
        address,
        source: match values.get(RequestSlot::TrustsEveryone) == 1.0 {
            true => AddressSource::TrustsEveryone,
            false => AddressSource::Reliable,
        },
        forwarded_for,
        client_header: &optional.client_header,
        other_forwarding: values.get(RequestSlot::HasOtherForwarding) == 1.0,
    };
    Request {
        method,
        path,
        mount,
        route: &optional.route,
        origin,
        is_answered: values.get(RequestSlot::IsAnswered) == 1.0,
        ..Request::default()
    }
}

/// Writes to the tail the indexes of the limits that match the request and have not charged it.
#[napi(catch_unwind)]
pub fn select_limits(
    stage: Handle<BoundStage>,
    address: Option<Utf8>,
    forwarded_for: Option<Utf8>,
    state: Option<Handle<SharedState>>,
    method: Option<Utf8>,
    path: Option<Utf8>,
    mount: Option<Utf8>,
) {
    let strings = [&address, &forwarded_for, &method, &path, &mount];
    let optional = stage.optional_fields.borrow();
    let request = build_request(&stage.context().values, strings, &optional);
    stage.states.with_state(state.as_deref(), |state| {
        let indexes = state.select_limits(&stage.stage, &request);
        stage.states.write_tail(indexes.map(|index| index as f64));
    });
}

/// Sets the route and the client address header for the next `selectLimits` or `checkStage`.
#[napi(catch_unwind)]
pub fn set_optional_fields(
    stage: Handle<BoundStage>,
    route: Option<String>,
    client_header: Option<String>,
) {
    stage.optional_fields.replace(OptionalFields {
        route: route.unwrap_or_default(),
        client_header: client_header.unwrap_or_default(),
    });
}

/// Sets one limit's header value or callback results. A limit that has either needs this call
/// before each `checkStage`, with no `await` between them.
#[napi(catch_unwind)]
#[inline(always)]
pub fn set_input(
    stage: Handle<BoundStage>,
    limit_index: f64,
    skip: bool,
    key: Option<Wtf8>,
    rule: Option<Utf8>,
    cost: Option<f64>,
) -> Result<()> {
    let cost = stage.run(|context| match convert_count("cost", cost) {
        // The core then leaves the limit out.
        Err(_) if context.values.get(RequestSlot::IsAnswered) == 1.0 => Ok(None),
        cost => cost,
    })?;
    let mut inputs = stage.inputs.borrow_mut();
    inputs.resize_with(stage.stage.limits().len(), OwnedInput::default);
    let input = &mut inputs[limit_index as usize];
    (input.skip, input.cost) = (skip, cost);
    match (&mut input.key, key) {
        (Some(buffer), Some(Wtf8(key))) => key[..].clone_into(buffer),
        (buffer, key) => *buffer = key.map(|key| key.0.into_owned()),
    }
    if input.rule.as_deref() != rule.as_ref().map(|rule| &*rule.0) {
        input.rule = rule.map(|rule| rule.0.into_owned());
    }
    Ok(())
}

/// Charges the stage's limits, and writes the request's new state. On a remote store it spawns a
/// task that does so.
#[napi(catch_unwind)]
#[inline(always)]
pub fn check_stage(
    stage: Handle<BoundStage>,
    address: Option<Utf8>,
    forwarded_for: Option<Utf8>,
    state: Option<Handle<SharedState>>,
    method: Option<Utf8>,
    path: Option<Utf8>,
    mount: Option<Utf8>,
) -> Result<()> {
    stage.run(|context| {
        let strings = [&address, &forwarded_for, &method, &path, &mount];
        let optional = stage.optional_fields.borrow();
        let request = build_request(&context.values, strings, &optional);
        let (states, has_handle) = (&stage.states, state.is_some());
        if !stage.stage.is_remote() {
            return states.with_state(state.as_deref(), |state| {
                states.restore_charges(state);
                let admission = stage.with_inputs(&context.values, |inputs, now| {
                    state.run_stage(&stage.stage, &request, inputs, now)
                })?;
                states.write_result(state, has_handle, &stage.stage, admission);
                Ok(())
            });
        }
        let SharedState(boxed) = state
            .as_deref()
            .cloned()
            .unwrap_or_else(|| SharedState::new(states.read_snapshot()));
        states.restore_charges(&mut boxed.state.borrow_mut());
        let check = stage.with_inputs(&context.values, |inputs, now| {
            boxed
                .state
                .borrow()
                .prepare_check(&stage.stage, &request, inputs, now)
        })?;
        let (states, stage) = (Rc::clone(states), stage.stage.clone());
        context.spawn(async move {
            let reply = check.run_async().await?;
            let state = &mut *boxed.state.borrow_mut();
            let admission = state.record(reply);
            states.write_result(state, has_handle, &stage, admission);
            Ok(())
        })
    })
}
