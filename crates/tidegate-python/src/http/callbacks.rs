//! The application's callbacks. The core orders them, and Python invokes and awaits them.

use pyo3::intern;
use pyo3::prelude::*;
use tidegate::binding::http::{self as core, CallbackKind, CallbackResult};

use super::Stage;
use crate::arguments::{to_cost, to_text};
use crate::keys::to_key;
use crate::operation::Operation;

/// The callbacks to invoke for one request in one stage.
#[pyclass(module = "tidegate._native")]
pub struct CallbackSequence {
    pub(super) core: core::CallbackSequence,
    stage: Py<Stage>,
    pub(super) is_answered: bool,
}

impl CallbackSequence {
    pub(super) fn new(core: core::CallbackSequence, stage: Py<Stage>, is_answered: bool) -> Self {
        let mut sequence = Self {
            core,
            stage,
            is_answered,
        };
        sequence.drop_excluded_callbacks();
        sequence
    }

    fn drop_excluded_callbacks(&mut self) {
        while let Some(callback) = self.core.next_callback()
            && self.stage.get().is_excluded(callback.limit_index)
        {
            self.core.record_failure();
        }
    }
}

#[pymethods]
impl CallbackSequence {
    /// The function to invoke with the request, until its result is recorded; `None` at the end.
    fn next_function<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(callback) = self.core.next_callback() else {
            return Ok(None);
        };
        let option_name = match callback.kind {
            CallbackKind::Skip => intern!(py, "skip"),
            CallbackKind::Rule => intern!(py, "rule"),
            CallbackKind::Key => intern!(py, "key"),
            CallbackKind::Cost => intern!(py, "cost"),
        };
        let limit = self.stage.get().limits[callback.limit_index].bind(py);
        limit.getattr(option_name).map(Some)
    }

    /// Records what `next_function` returned.
    fn record_result(&mut self, result: Option<&Bound<PyAny>>) -> PyResult<()> {
        let callback = self.core.next_callback().expect("a callback is pending");
        let to_rule = |rule| PyResult::Ok(to_text("a rule function's result", rule)?.into_owned());
        self.core.record_result(match callback.kind {
            CallbackKind::Skip => CallbackResult::Skip(result.map_or(Ok(false), Bound::is_truthy)?),
            CallbackKind::Rule => {
                CallbackResult::Rule(result.map(to_rule).transpose()?.map(Into::into))
            }
            CallbackKind::Key => {
                CallbackResult::Key(result.map(to_key).transpose()?.map(Into::into))
            }
            CallbackKind::Cost => CallbackResult::Cost(result.map(to_cost).transpose()?),
        });
        self.drop_excluded_callbacks();
        Ok(())
    }

    /// Records that `next_function` raised, on a request that the application has answered.
    fn record_failure(&mut self) {
        self.core.record_failure();
        self.drop_excluded_callbacks();
    }
}

/// A `count_when` callback, and the charge that depends on its result.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Condition {
    pub(super) core: core::Condition,
    pub(super) stage: Py<Stage>,
}

#[pymethods]
impl Condition {
    /// The function to invoke with the response.
    #[getter]
    fn function<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let limit = self.stage.get().limits[self.core.limit_index()].bind(py);
        limit.getattr(intern!(py, "count_when"))
    }

    /// The operation to run for the result of `function`, if there is one.
    fn start_settlement(&self, py: Python, is_counted: bool) -> PyResult<Option<Operation>> {
        let Some(settlement) = self.core.prepare_settlement(is_counted) else {
            return Ok(None);
        };
        let stage = self.stage.get();
        let future = settlement.run_async(stage.read_clock(py)?);
        Ok(Some(Operation::without_result(
            stage.core.is_remote(),
            future,
        )))
    }
}
