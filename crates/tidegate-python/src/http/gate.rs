//! A gate's store and options, and the methods that read and reset its counts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, intern};
use tidegate::binding::http::{self as core, DeniedKey, Gate, GateOptions, Scope, ScopeKind};

use super::{RequestDecision, Stage, options};
use crate::decision::{self, Decision};
use crate::errors::OrRaise;
use crate::keys::to_key;
use crate::modules::RECORDS;
use crate::operation::{ObjectResult, Operation};
use crate::options::{Clock, Options};
use crate::{arguments, logs};

/// Raises if a gate would reject `limit`, so that the traceback points at its declaration.
#[pyfunction]
pub fn validate_limit(limit: &Bound<PyAny>) -> PyResult<()> {
    let in_memory = GateOptions {
        store: Some("memory://".into()),
        ..GateOptions::default()
    };
    let limits = vec![options::to_limit_options(limit)?];
    Gate::new(in_memory)
        .and_then(|gate| gate.stage("", limits).map(drop))
        .or_raise()
}

static HAS_SERVED: AtomicBool = AtomicBool::new(false);

/// Whether any gate has been entered by a request since the last call.
#[pyfunction]
pub fn take_has_served() -> bool {
    HAS_SERVED.swap(false, Relaxed)
}

/// Gates whose limits with no name must be distinguished from each other's.
#[pyclass(frozen, module = "tidegate._native")]
pub struct ScopeGroup(core::ScopeGroup);

#[pymethods]
impl ScopeGroup {
    #[new]
    fn new() -> Self {
        Self(core::ScopeGroup::default())
    }
}

/// A `tidegate._scopes.Scope`.
#[derive(FromPyObject)]
struct ScopeFields {
    name: String,
    is_complete: bool,
    call_site: Option<String>,
}

impl ScopeFields {
    fn to_scope(&self, is_app_wide: bool) -> Scope<'_> {
        let kind = match &self.call_site {
            Some(call_site) => ScopeKind::Repeated { call_site },
            None if self.is_complete => ScopeKind::Complete,
            None => ScopeKind::Partial,
        };
        let name = &self.name;
        Scope {
            name,
            kind,
            is_app_wide,
        }
    }
}

/// One application's store and options.
#[pyclass(frozen, module = "tidegate._native")]
pub struct GateCore {
    pub(super) core: Gate,
    pub(super) clock: Clock,
    has_served: AtomicBool,
}

#[pymethods]
impl GateCore {
    /// With a `sibling` it uses that gate's store and shares its named budgets.
    #[new]
    fn new(options: &Bound<PyDict>, sibling: Option<&Self>, group: &ScopeGroup) -> PyResult<Self> {
        let kwargs = Options::new(Some(options), options::GATE_OPTIONS)?;
        kwargs.get("on_denied", options::require_callable)?;
        let (clock, mut gate_options) = (kwargs.get_clock()?, options::to_gate_options(&kwargs)?);
        gate_options.scope_group = Some(group.0.clone());
        let core = match sibling {
            Some(sibling) => sibling.core.sibling(gate_options),
            None => Gate::new(gate_options),
        };
        logs::flush(options.py())?;
        Ok(Self {
            core: core.or_raise()?,
            clock,
            has_served: AtomicBool::new(false),
        })
    }

    /// Adds a middleware's `limits`, as an early and a late stage that charge a request once.
    fn add_stages(
        slf: &Bound<Self>,
        scope: ScopeFields,
        limits: Vec<Bound<PyAny>>,
    ) -> PyResult<(Option<Stage>, Option<Stage>)> {
        let options = limits.iter().map(options::to_limit_options);
        let stages = slf.get().core.stages(
            scope.to_scope(scope.call_site.is_none()),
            options.collect::<PyResult<_>>()?,
        );
        let stages = stages.or_raise()?;
        let wrap = |stage| Stage::new(slf, stage, &limits, false);
        Ok((stages.early.map(wrap), stages.late.map(wrap)))
    }

    /// Adds a decorator's or dependency's `limit`, as a stage that charges each call.
    fn add_stage(slf: &Bound<Self>, scope: ScopeFields, limit: Bound<PyAny>) -> PyResult<Stage> {
        let options = vec![options::to_limit_options(&limit)?];
        let stage = slf
            .get()
            .core
            .stage(scope.to_scope(false), options)
            .or_raise()?;
        Ok(Stage::new(slf, stage, &[limit], true))
    }

    /// The request's decision in the dict `storage`, which the outermost gate creates.
    fn enter<'py>(&self, storage: &Bound<'py, PyDict>) -> PyResult<Bound<'py, RequestDecision>> {
        // Written only on a change, so that threads do not contend for the cache lines.
        for flag in [&HAS_SERVED, &self.has_served] {
            if !flag.load(Relaxed) {
                flag.store(true, Relaxed);
            }
        }
        let key = intern!(storage.py(), "tidegate.rate_limit");
        if let Some(existing) = storage.get_item(key)? {
            let existing = existing.cast_into::<RequestDecision>()?;
            // A decision whose response has started is left over in a dict that is being reused.
            if existing.get().try_enter(&self.core) {
                return Ok(existing);
            }
        }
        let decision = Bound::new(storage.py(), RequestDecision::default())?;
        decision.get().try_enter(&self.core);
        storage.set_item(key, &decision)?;
        Ok(decision)
    }

    /// Whether a request has entered this gate.
    #[getter]
    fn has_served(&self) -> bool {
        self.has_served.load(Relaxed)
    }

    /// Whether calls cross a network.
    #[getter]
    pub fn is_remote(&self) -> bool {
        self.core.is_remote()
    }

    fn peek(
        &self,
        name: &Bound<PyAny>,
        key: &Bound<PyAny>,
        rule: Option<&Bound<PyAny>>,
    ) -> PyResult<Operation> {
        let rule = rule
            .map(|rule| arguments::to_text("rule", rule))
            .transpose()?;
        let (text, now) = (
            arguments::to_text("name", name)?,
            self.clock.now(name.py(), None)?,
        );
        let peek = self
            .core
            .peek_async(&text, &to_key(key)?, rule.as_deref(), now);
        let name = PyString::new(name.py(), &text).unbind();
        let convert = |_: Python, decision| Ok(Decision::new(decision, Some(name)));
        Ok(Operation::new(self.is_remote(), peek, convert))
    }

    fn reset(&self, name: &Bound<PyAny>, key: &Bound<PyAny>) -> PyResult<Operation> {
        let reset = self
            .core
            .reset_async(&arguments::to_text("name", name)?, &to_key(key)?);
        Ok(Operation::without_result(self.is_remote(), reset))
    }

    fn clear(&self) -> Operation {
        Operation::without_result(self.is_remote(), self.core.clear_async())
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        decision::to_stats_record(py, self.core.stats())
    }

    fn top_denied(&self, count: &Bound<PyAny>) -> ObjectResult {
        let class = RECORDS.get(count.py())?.getattr("DeniedClient")?;
        let record = |denied: DeniedKey| class.call1((denied.limit, denied.key, denied.count));
        let keys = self.core.top_denied(arguments::to_max_count(count)?);
        let records: PyResult<Vec<_>> = keys.into_iter().map(record).collect();
        records?.into_py_any(count.py())
    }

    fn key_id(&self, value: &Bound<PyAny>) -> PyResult<String> {
        Ok(self.core.key_id(&to_key(value)?))
    }

    fn close(&self) {
        self.core.close();
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.clock.traverse(&visit)
    }
}
