//! The native calls that a request makes for each stage.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use smallvec::SmallVec;
use tidegate::Micros;
use tidegate::binding::http::{self as core, Input, Request, StageCheck};

use super::request::{Interface, RequestReader};
use super::{CallbackSequence, GateCore, RequestDecision};
use crate::errors::OrRaise;
use crate::logs;
use crate::operation::{ObjectResult, Operation, is_gevent_patched};

/// Limits that are decided together.
///
/// In its methods, `raw` is the request's `environ` or `scope`, in the format of `interface`.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Stage {
    pub(super) core: core::Stage,
    /// Each limit's `tidegate.Limit`, by limit index.
    pub(super) limits: Vec<Py<PyAny>>,
    gate: Py<GateCore>,
    reader: RequestReader,
    /// Whether a limit's `skip`, `rule`, `key` or `cost` is a function.
    #[pyo3(get)]
    has_callbacks: bool,
    #[pyo3(get)]
    may_queue: bool,
    /// Whether a limit has `per_route`, so that `check` needs the route's pattern.
    #[pyo3(get)]
    needs_route: bool,
    /// Whether the limits that have no `path` are left out.
    requires_path: bool,
}

impl Stage {
    /// `declared` is the list that the stage's limits come from. With `charges_again`, a request
    /// is charged each time that it reaches the stage, and not only the first time.
    pub fn new(
        gate: &Bound<GateCore>,
        core: core::Stage,
        declared: &[Bound<PyAny>],
        charges_again: bool,
    ) -> Self {
        let limits = core.limits().iter();
        let limits = limits.map(|limit| declared[limit.declaration_index()].clone().unbind());
        Self::with_limits(gate, core.clone(), limits.collect(), charges_again)
    }

    fn with_limits(
        gate: &Bound<GateCore>,
        core: core::Stage,
        limits: Vec<Py<PyAny>>,
        charges_again: bool,
    ) -> Self {
        Self {
            limits,
            gate: gate.clone().unbind(),
            reader: RequestReader::new(gate.py(), &core, &gate.get().core, charges_again),
            has_callbacks: !core.callbacks().is_empty(),
            may_queue: core.may_queue(),
            needs_route: core.required_fields().route,
            requires_path: false,
            core,
        }
    }

    #[inline]
    pub(super) fn is_excluded(&self, limit_index: usize) -> bool {
        self.requires_path && self.core.limits()[limit_index].options().paths.is_empty()
    }

    pub(super) fn read_clock(&self, py: Python) -> PyResult<Option<Micros>> {
        self.gate.get().clock.now(py, None)
    }

    #[inline]
    fn prepare_check(
        &self,
        interface: Interface,
        raw: &Bound<PyDict>,
        decision: &RequestDecision,
        callbacks: Option<&CallbackSequence>,
        route: &str,
        holds_worker: bool,
    ) -> PyResult<StageCheck> {
        let (fields, now) = (
            self.reader.read(interface, raw)?,
            self.read_clock(raw.py())?,
        );
        let get_header = |limit_index| fields.get_header(limit_index);
        let to_input = |limit_index| Input {
            key: get_header(limit_index),
            ..Input::default()
        };
        let mut inputs: SmallVec<_> = match callbacks {
            Some(callbacks) => callbacks.core.to_inputs(get_header),
            None => (0..self.limits.len()).map(to_input).collect(),
        };
        for (limit_index, input) in inputs.iter_mut().enumerate() {
            input.skip |= self.is_excluded(limit_index);
        }
        let check = fields.with_request(|request| {
            let request = Request {
                route,
                holds_worker,
                is_answered: callbacks.is_some_and(|callbacks| callbacks.is_answered),
                ..request
            };
            decision.with_state(|state| state.prepare_check(&self.core, &request, &inputs, now))
        });
        check.or_raise()
    }

    fn start_check(
        slf: &Bound<Self>,
        check: StageCheck,
        decision: &Bound<RequestDecision>,
    ) -> Operation {
        let is_remote = slf.get().core.is_remote();
        let (stage, decision) = (slf.clone().unbind(), decision.clone().unbind());
        let record = move |py: Python, reply| Ok(decision.get().record(stage.bind(py), reply));
        Operation::new(is_remote, check.run_async(), record)
    }
}

#[pymethods]
impl Stage {
    /// The `tidegate.Limit`s whose paths and methods match the request.
    fn match_limits(&self, interface: Interface, raw: &Bound<PyDict>) -> PyResult<Vec<Py<PyAny>>> {
        let get_limit = |limit_index: usize| self.limits[limit_index].clone_ref(raw.py());
        let fields = self.reader.read(interface, raw)?;
        Ok(
            fields
                .with_request(|request| self.core.match_limits(&request).map(get_limit).collect()),
        )
    }

    /// This stage without the limits that have no `path`.
    fn select_path_limits(&self, py: Python) -> Self {
        let limits = self.limits.iter().map(|limit| limit.clone_ref(py));
        let stage = Self::with_limits(
            self.gate.bind(py),
            self.core.clone(),
            limits.collect(),
            false,
        );
        Self {
            requires_path: true,
            ..stage
        }
    }

    /// The callbacks to invoke before `check`; `None` if no limit applies to the request.
    /// `is_answered` is true if the application has responded before this stage.
    fn begin_callbacks(
        slf: &Bound<Self>,
        interface: Interface,
        raw: &Bound<PyDict>,
        decision: &Bound<RequestDecision>,
        is_answered: bool,
    ) -> PyResult<Option<CallbackSequence>> {
        let stage = slf.get();
        let callbacks = stage.reader.read(interface, raw)?.with_request(|request| {
            let request = Request {
                is_answered,
                ..request
            };
            decision.get().with_state(|state| {
                state.select_limits(&stage.core, &request).next()?;
                Some(state.begin_callbacks(&stage.core, &request))
            })
        });
        Ok(callbacks.map(|core| CallbackSequence::new(core, slf.clone().unbind(), is_answered)))
    }

    /// Charges the request and updates `decision`. Returns the queue delay in seconds, or `None`
    /// if the request is denied. `is_blocking` is false on an event loop.
    fn check(
        slf: &Bound<Self>,
        interface: Interface,
        raw: &Bound<PyDict>,
        decision: &Bound<RequestDecision>,
        callbacks: Option<&CallbackSequence>,
        route: &str,
        is_blocking: bool,
    ) -> ObjectResult {
        let (py, stage) = (slf.py(), slf.get());
        let is_remote = stage.core.is_remote();
        let is_on_gevent = is_blocking && (is_remote || stage.may_queue) && is_gevent_patched(py)?;
        let holds_worker = is_blocking && stage.may_queue && !is_on_gevent;
        let check = stage.prepare_check(
            interface,
            raw,
            decision.get(),
            callbacks,
            route,
            holds_worker,
        )?;
        if is_remote && is_on_gevent {
            return Self::start_check(slf, check, decision).wait_on_gevent(py);
        }
        let reply = check.run();
        logs::flush(py)?;
        let delay = decision.get().record(slf, reply.or_raise()?);
        delay.into_py_any(py)
    }

    /// `check` without blocking the event loop.
    fn check_async(
        slf: &Bound<Self>,
        interface: Interface,
        raw: &Bound<PyDict>,
        decision: &Bound<RequestDecision>,
        callbacks: Option<&CallbackSequence>,
        route: &str,
    ) -> ObjectResult {
        let stage = slf.get();
        let check = stage.prepare_check(interface, raw, decision.get(), callbacks, route, false)?;
        Self::start_check(slf, check, decision).into_coroutine(slf.py())
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.gate)?;
        self.limits.iter().try_for_each(|limit| visit.call(limit))
    }
}
