//! A limiter's decisions and statistics. A value becomes a Python object only when read.

use std::mem;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use tidegate::binding::validate::Unit;
use tidegate::{Denied, Micros, RuleStatus, Stats};

use crate::modules::RECORDS;

/// Whether a call is allowed, and the status of its key. It is false when denied.
///
/// With several rules it describes the denying rule with the longest wait, else the rule with the
/// least remaining.
#[pyclass(frozen, module = "tidegate")]
pub struct Decision {
    /// Whether the call is allowed.
    #[pyo3(get)]
    allowed: bool,
    /// The name of the limiter or limit, if it has one.
    #[pyo3(get)]
    name: Option<Py<PyString>>,
    core: Mutex<tidegate::Decision>,
}

impl Decision {
    #[inline(always)]
    pub fn new(core: tidegate::Decision, name: Option<Py<PyString>>) -> Self {
        Self {
            allowed: core.is_allowed(),
            name,
            core: Mutex::new(core),
        }
    }

    /// Moves the settleable decision out, so that no lock is held during the store call.
    pub fn take_settleable(&self) -> tidegate::Decision {
        let mut core = self.core.lock();
        let unsettleable = core.clone();
        mem::replace(&mut core, unsettleable)
    }

    /// Moves `settleable` back in, unless it has been settled.
    pub fn restore_settleable(&self, settleable: tidegate::Decision) {
        if settleable.can_settle() {
            *self.core.lock() = settleable;
        }
    }

    fn summary(&self) -> RuleStatus {
        self.core.lock().summary()
    }
}

#[pymethods]
impl Decision {
    /// The limit or capacity of the rule that this decision describes.
    #[getter]
    fn limit(&self) -> u64 {
        self.summary().limit
    }

    /// The largest cost that would be admitted right after this call.
    #[getter]
    fn remaining(&self) -> u64 {
        self.summary().remaining
    }

    /// 0 if allowed, else the seconds until the same call is admitted; `inf` if it never is.
    #[getter]
    fn retry_after(&self) -> f64 {
        to_seconds(self.summary().retry_after)
    }

    /// The seconds until the key is fully reset.
    #[getter]
    fn reset_after(&self) -> f64 {
        to_seconds(self.summary().reset_after)
    }

    /// The seconds to wait before doing the work: 0 except in a leaky bucket.
    #[getter]
    fn delay(&self) -> f64 {
        to_seconds(self.summary().delay)
    }

    /// Whether the store failed, so that `on_store_error` decided.
    #[getter]
    fn degraded(&self) -> bool {
        self.core.lock().is_degraded()
    }

    /// Each rule's status, in the order of the rule text.
    #[getter]
    fn rules<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let rules = self.core.lock().rules().to_vec();
        to_rule_records(py, &rules)
    }

    fn __bool__(&self) -> bool {
        self.allowed
    }

    fn __repr__(&self) -> String {
        format_repr("Decision", self.allowed, self.summary(), self.degraded())
    }
}

pub fn to_seconds(duration: Micros) -> f64 {
    Unit::Seconds.express(duration)
}

pub fn format_repr(class: &str, allowed: bool, values: RuleStatus, degraded: bool) -> String {
    let to_python = |flag| if flag { "True" } else { "False" };
    format!(
        "{class}(allowed={}, limit={}, remaining={}, retry_after={:?}, reset_after={:?}, \
         delay={:?}, degraded={})",
        to_python(allowed),
        values.limit,
        values.remaining,
        to_seconds(values.retry_after),
        to_seconds(values.reset_after),
        to_seconds(values.delay),
        to_python(degraded),
    )
}

pub fn to_rule_records<'py>(
    py: Python<'py>,
    rules: &[RuleStatus],
) -> PyResult<Bound<'py, PyTuple>> {
    let class = RECORDS.get(py)?.getattr("RuleStatus")?;
    let record = |rule: &RuleStatus| {
        let (retry_after, reset_after) =
            (to_seconds(rule.retry_after), to_seconds(rule.reset_after));
        class.call1((rule.limit, rule.remaining, retry_after, reset_after))
    };
    PyTuple::new(py, rules.iter().map(record).collect::<PyResult<Vec<_>>>()?)
}

pub fn to_stats_record(py: Python<'_>, stats: Stats) -> PyResult<Bound<'_, PyAny>> {
    let values = (
        stats.allowed,
        stats.denied,
        stats.would_deny,
        stats.keys,
        stats.evictions,
        stats.store_errors,
        stats.store.to_string(),
        stats.overflows,
    );
    RECORDS.get(py)?.call_method1("Stats", values)
}

pub fn to_denied_key_records(py: Python<'_>, keys: Vec<Denied>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let class = RECORDS.get(py)?.getattr("DeniedKey")?;
    let record = |denied: Denied| class.call1((denied.key, denied.count));
    keys.into_iter().map(record).collect()
}
