//! `RequestDecision`: the core's `RequestState` as a Python object.

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyList;
use smallvec::SmallVec;
use tidegate::binding::http::{
    self as core, Admission, Gate, HttpDecision, RefundCause, RequestState, Settlement,
    StageDecisions,
};
use tidegate::{NEVER, RuleStatus};

use super::headers::ResponseHeaders;
use super::{Condition, GateCore, Stage};
use crate::arguments;
use crate::decision::{format_repr, to_seconds};
use crate::errors::OrRaise;
use crate::operation::{ObjectResult, Operation};

/// For a client that closed only its sending side, and so still reads the response.
const DISCONNECTED_BODY: &str = r#"{"error": "rate_limited", "message": "The client disconnected while queued.", "retry_after": null}"#;

/// The tightest decision about a request so far, over all its stages. It is false when denied.
#[pyclass(frozen, module = "tidegate")]
#[derive(Default)]
pub struct RequestDecision(Mutex<Inner>);

/// No Python code may run while this is locked, so no Python object is created or released.
#[derive(Default)]
struct Inner {
    state: RequestState,
    /// The Python object of each recorded stage, which has its clock and callbacks.
    stages: SmallVec<[Py<Stage>; 2]>,
    has_responded: bool,
    /// Whether the client disconnected in a queue, which ends the request as a denial does.
    is_disconnected: bool,
}

impl RequestDecision {
    #[inline]
    pub(super) fn with_state<T>(&self, read: impl FnOnce(&RequestState) -> T) -> T {
        read(&self.0.lock().state)
    }

    /// Enters `gate` and returns true, unless the response has started.
    pub(super) fn try_enter(&self, gate: &Gate) -> bool {
        let mut inner = self.0.lock();
        if !inner.has_responded {
            inner.state.enter_gate(gate);
        }
        !inner.has_responded
    }

    /// Records a stage's `reply`. Returns the queue delay in seconds, or `None` if denied.
    #[inline]
    pub(super) fn record(&self, stage: &Bound<Stage>, reply: StageDecisions) -> Option<f64> {
        let mut inner = self.0.lock();
        if !inner.stages.iter().any(|recorded| recorded.is(stage)) {
            inner.stages.push(stage.clone().unbind());
        }
        match inner.state.record(reply) {
            Admission::Allowed { delay } => Some(delay.as_secs_f64()),
            Admission::Denied => None,
        }
    }

    fn find_stage(&self, py: Python, core: &core::Stage) -> Py<Stage> {
        let inner = self.0.lock();
        // The last, since a limit that is declared repeatedly has an object for each declaration.
        let stage = inner.stages.iter().rfind(|stage| stage.get().core == *core);
        stage.expect("`record` stores each stage").clone_ref(py)
    }

    fn get_decision(&self) -> Option<HttpDecision> {
        self.with_state(RequestState::decision)
    }

    fn get_values(&self) -> RuleStatus {
        self.get_decision()
            .map_or_else(RuleStatus::default, |decision| RuleStatus {
                limit: decision.limit,
                remaining: decision.remaining,
                retry_after: decision.retry_after.unwrap_or(NEVER),
                reset_after: decision.reset_after,
                delay: decision.delay,
                ..RuleStatus::default()
            })
    }

    fn start_settle(&self, name: &Bound<PyAny>, cost: u64) -> PyResult<Operation> {
        let (py, name) = (name.py(), arguments::to_text("name", name)?);
        let settlements = self.with_state(|state| state.prepare_settlements(&name, cost));
        self.start_settlements(py, settlements.or_raise()?)
    }

    /// Runs all of `settlements`, even after one has failed.
    fn start_settlements(
        &self,
        py: Python,
        settlements: impl IntoIterator<Item = Settlement>,
    ) -> PyResult<Operation> {
        let (mut futures, mut is_remote) = (Vec::new(), false);
        for settlement in settlements {
            let stage = self.find_stage(py, settlement.stage());
            is_remote |= settlement.stage().is_remote();
            futures.push(settlement.run_async(stage.get().read_clock(py)?));
        }
        Ok(Operation::start_settlement(is_remote, async move {
            let mut result = Ok(());
            for future in futures {
                result = result.and(future.await);
            }
            result
        }))
    }
}

#[pymethods]
impl RequestDecision {
    /// Whether the request is allowed.
    #[getter]
    fn allowed(&self) -> bool {
        let inner = self.0.lock();
        inner.state.is_allowed() && !inner.is_disconnected
    }

    /// 200 if allowed, 429 if denied, or 503 if the store failed under `on_store_error="deny"`.
    #[getter]
    fn status(&self) -> u16 {
        if self.0.lock().is_disconnected {
            return 429;
        }
        self.get_decision().map_or(200, |decision| decision.status)
    }

    /// The name of the tightest limit, if it has one.
    #[getter]
    fn name(&self) -> Option<String> {
        self.with_state(|state| state.tightest_limit()?.name().map(str::to_owned))
    }

    /// The tightest rule's limit; `None` if no limit has applied.
    #[getter]
    fn limit(&self) -> Option<u64> {
        Some(self.get_decision()?.limit)
    }

    /// What is left of it; `None` if no limit has applied.
    #[getter]
    fn remaining(&self) -> Option<u64> {
        Some(self.get_decision()?.remaining)
    }

    /// 0 if allowed, else the seconds until the same request is admitted; `inf` if it never is.
    #[getter]
    fn retry_after(&self) -> f64 {
        to_seconds(self.get_values().retry_after)
    }

    /// The seconds until all of the request's keys are fully reset.
    #[getter]
    fn reset_after(&self) -> f64 {
        to_seconds(self.get_values().reset_after)
    }

    /// The seconds for which a queue has held the request.
    #[getter]
    fn delay(&self) -> f64 {
        to_seconds(self.get_values().delay)
    }

    /// Whether a store failed, so that `on_store_error` decided.
    #[getter]
    fn degraded(&self) -> bool {
        self.get_decision()
            .is_some_and(|decision| decision.degraded)
    }

    /// The JSON body of the default denial response; empty if allowed.
    #[getter]
    fn body(&self) -> Vec<u8> {
        if self.0.lock().is_disconnected {
            return DISCONNECTED_BODY.into();
        }
        let body = self.with_state(RequestState::denial_body);
        body.unwrap_or_default().into_bytes()
    }

    /// Sets the actual cost for the limit called `name`: less is refunded, and more becomes debt.
    fn settle(
        &self,
        name: &Bound<PyAny>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
    ) -> ObjectResult {
        self.start_settle(name, cost)?.wait(name.py())
    }

    /// `settle` without blocking the event loop.
    fn settle_async(
        &self,
        name: &Bound<PyAny>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
    ) -> ObjectResult {
        self.start_settle(name, cost)?.into_coroutine(name.py())
    }

    /// `headers` with the rate limit headers added or replaced, as `str` or as `bytes` pairs.
    #[pyo3(name = "_merge_headers")]
    fn merge_headers<'py>(
        &self,
        headers: &Bound<'py, PyAny>,
        as_bytes: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        let mut inner = self.0.lock();
        inner.has_responded = true;
        let added = ResponseHeaders::new(&inner.state);
        drop(inner);
        added.merge(headers, as_bytes)
    }

    /// The `count_when` callbacks of `gate` to invoke with the response. Each is returned once.
    #[pyo3(name = "_take_conditions")]
    fn take_conditions(&self, gate: &Bound<GateCore>) -> Vec<Condition> {
        let conditions = self.with_state(|state| state.take_conditions(Some(&gate.get().core)));
        let wrap = |core: core::Condition| Condition {
            stage: self.find_stage(gate.py(), core.stage()),
            core,
        };
        conditions.into_iter().map(wrap).collect()
    }

    /// The `tidegate.Limit` that denied the request, if one did.
    #[pyo3(name = "_get_denying_limit")]
    fn get_denying_limit(&self, py: Python) -> Option<Py<PyAny>> {
        let (stage, limit_index) = self.with_state(|state| {
            let (stage, limit_index) = state.denying_limit()?;
            Some((stage.clone(), limit_index))
        })?;
        Some(self.find_stage(py, &stage).get().limits[limit_index].clone_ref(py))
    }

    /// The refund of a request that was denied or `is_disconnected`; `None` if nothing is owed.
    #[pyo3(name = "_start_refund")]
    fn start_refund(&self, py: Python, is_disconnected: bool) -> PyResult<Option<Operation>> {
        let mut inner = self.0.lock();
        inner.is_disconnected |= is_disconnected;
        let refunds = inner.state.take_refunds(match is_disconnected {
            true => RefundCause::Disconnected,
            false => RefundCause::Denied,
        });
        drop(inner);
        let operation = (!refunds.is_empty()).then(|| self.start_settlements(py, refunds));
        operation.transpose()
    }

    /// Keeps the charges of `stage` even if a later one denies, since its function has run.
    #[pyo3(name = "_commit_stage")]
    fn commit_stage(&self, stage: &Stage) {
        self.0.lock().state.commit_stage(&stage.core);
    }

    fn __bool__(&self) -> bool {
        self.allowed()
    }

    fn __repr__(&self) -> String {
        match self.get_decision() {
            Some(_) => format_repr(
                "RequestDecision",
                self.allowed(),
                self.get_values(),
                self.degraded(),
            ),
            None => "RequestDecision(allowed=True, limit=None)".into(),
        }
    }
}
