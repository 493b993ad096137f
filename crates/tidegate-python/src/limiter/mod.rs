//! The `Limiter` class: its Python signatures and docstrings.

mod calls;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tidegate::SharedLimiter;
use tidegate::binding::Mode;
use tidegate::binding::http::RuleCache;

use calls::Args;

use crate::errors::OrRaise;
use crate::operation::ObjectResult;
use crate::options::Clock;
use crate::{arguments, decision, logs};

/// One rule over many keys, such as `Limiter("10/s; 1000/hour")`. Threads and tasks may share it.
///
/// The options are `name`, `store`, `max_keys`, `max_memory`, `on_store_error`, `timeout`,
/// `ban` and `clock`.
#[pyclass(frozen, subclass, weakref, module = "tidegate")]
pub struct Limiter {
    core: SharedLimiter,
    pub clock: Clock,
    name: Option<Py<PyString>>,
    rule_cache: RuleCache,
    was_entered: AtomicBool,
}

#[pymethods]
impl Limiter {
    #[new]
    #[pyo3(signature = (rule, **options))]
    fn new(rule: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Self> {
        Self::open(rule.py(), arguments::parse_text("rule", rule)?, options)
    }

    /// Charges `key` if `cost` fits. Returns `(allowed, seconds to wait)`, false when denied.
    #[pyo3(signature = (key, now=None, *, cost=1))]
    fn allow<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        now: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
    ) -> ObjectResult {
        self.run_allow(Args::new(key, now, cost, None))
    }

    /// `allow` without blocking the event loop.
    #[pyo3(signature = (key, now=None, *, cost=1))]
    fn allow_async<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        now: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
    ) -> ObjectResult {
        self.start_allow(Args::new(key, now, cost, None))?
            .into_coroutine(key.py())
    }

    /// Charges `key` if `cost` fits, and returns the full `Decision`.
    #[pyo3(signature = (key, now=None, *, cost=1, rule=None))]
    fn hit<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        now: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.run_decision(Mode::Hit, Args::new(key, now, cost, rule))
    }

    /// `hit` without blocking the event loop.
    #[pyo3(signature = (key, now=None, *, cost=1, rule=None))]
    fn hit_async<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        now: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.start_decision(Mode::Hit, Args::new(key, now, cost, rule))?
            .into_coroutine(key.py())
    }

    /// Whether a hit would pass, and the status of `key`. It charges nothing.
    #[pyo3(signature = (key, now=None, *, cost=1, rule=None))]
    fn peek<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        now: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.run_decision(Mode::Peek, Args::new(key, now, cost, rule))
    }

    /// `peek` without blocking the event loop.
    #[pyo3(signature = (key, now=None, *, cost=1, rule=None))]
    fn peek_async<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        now: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.start_decision(Mode::Peek, Args::new(key, now, cost, rule))?
            .into_coroutine(key.py())
    }

    /// Sets the actual cost of an admitted hit, once: less is refunded, and more becomes debt.
    #[pyo3(signature = (key, decision, cost, *, now=None))]
    fn settle<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        decision: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        now: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.run_settle(Args::new(key, now, cost, None), decision)
    }

    /// `settle` without blocking the event loop.
    #[pyo3(signature = (key, decision, cost, *, now=None))]
    fn settle_async<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        decision: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        now: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.start_settle(Args::new(key, now, cost, None), decision)?
            .into_coroutine(key.py())
    }

    /// Waits for `key`'s turn. Denied, with no charge, if the wait would exceed `timeout`.
    #[pyo3(signature = (key, timeout=None, *, cost=1, rule=None))]
    fn acquire<'py>(
        slf: &Bound<'py, Self>,
        key: &Bound<'py, PyAny>,
        timeout: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        Self::start_acquire(slf, Args::new(key, None, cost, rule), timeout)?.wait(key.py())
    }

    /// `acquire` without blocking the event loop.
    #[pyo3(signature = (key, timeout=None, *, cost=1, rule=None))]
    fn acquire_async<'py>(
        slf: &Bound<'py, Self>,
        key: &Bound<'py, PyAny>,
        timeout: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::to_cost)] cost: u64,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        Self::start_acquire(slf, Args::new(key, None, cost, rule), timeout)?
            .into_coroutine(key.py())
    }

    /// Deletes the usage of `key`, or only its usage under `rule`, and removes its ban.
    #[pyo3(signature = (key, *, rule=None))]
    fn reset<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.run_reset(Args::new(key, None, 0, rule))
    }

    /// `reset` without blocking the event loop.
    #[pyo3(signature = (key, *, rule=None))]
    fn reset_async<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        rule: Option<&Bound<'py, PyAny>>,
    ) -> ObjectResult {
        self.start_reset(Args::new(key, None, 0, rule))?
            .into_coroutine(key.py())
    }

    /// Drops all expired keys now, and returns how many. Calls do this in small steps anyway.
    #[pyo3(signature = (now=None))]
    fn sweep(&self, py: Python, now: Option<&Bound<PyAny>>) -> PyResult<usize> {
        self.core.sweep(self.clock.now(py, now)?).or_raise()
    }

    /// Its decision counters and its key count.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let stats = self.core.stats();
        logs::flush(py)?;
        decision::to_stats_record(py, stats)
    }

    /// Up to `count` of the keys that were denied most, most first.
    #[pyo3(signature = (count=10))]
    fn top_denied<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::to_max_count)] count: usize,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        decision::to_denied_key_records(py, self.core.top_denied(count))
    }

    /// Releases connections and mappings. Later calls on a shared store raise `StoreError`.
    fn close(&self, py: Python) -> PyResult<()> {
        self.core.close();
        logs::flush(py)
    }

    /// Its name, if it was given one.
    #[getter]
    #[inline(always)]
    fn name(&self, py: Python) -> Option<Py<PyString>> {
        self.name.as_ref().map(|name| name.clone_ref(py))
    }

    /// Its rule, as text.
    #[getter]
    fn rule(&self) -> String {
        self.core.rule().to_string()
    }

    fn __enter__(slf: Py<Self>) -> PyResult<Py<Self>> {
        if slf.get().was_entered.swap(true, Relaxed) {
            return Err(PyRuntimeError::new_err(
                "`with limiter:` was entered a second time, but it limits nothing and closes the \
                 limiter on exit; to throttle a block of code, call `limiter.acquire(key)` before it",
            ));
        }
        Ok(slf)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<PyTuple>) -> PyResult<()> {
        self.close(exception.py())
    }

    fn __repr__(slf: &Bound<Self>) -> PyResult<String> {
        let (class, core) = (slf.get_type().name()?, &slf.get().core);
        let name = core.name().map(|name| format!(" name={name:?}"));
        Ok(format!(
            "<{class} {}{}>",
            core.rule(),
            name.unwrap_or_default()
        ))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.clock.traverse(&visit)
    }
}
