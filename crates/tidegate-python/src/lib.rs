//! `tidegate._native`: converts Python's arguments and results, and leaves the rest to the core.
//!
//! A decision in memory keeps the GIL, so a fork never inherits a held lock. Rust's own threads never
//! enter Python: they queue log lines and write to a `WakeupSocket`.

mod acquire;
mod algorithms;
mod arguments;
mod decision;
mod errors;
mod http;
mod keys;
mod limiter;
mod logs;
mod modules;
mod operation;
mod options;
mod role;
mod verdict;
mod wakeup;

use pyo3::prelude::*;

/// The counters of every limit in this process, in the Prometheus text format.
#[pyfunction]
fn metrics() -> String {
    tidegate::metrics()
}

/// The digest by which logs show a limiter's key.
#[pyfunction]
fn key_id(key: &Bound<PyAny>) -> PyResult<String> {
    Ok(tidegate::key_id(keys::to_key(key)?))
}

/// The native part of Tidegate. Import its names from `tidegate`.
#[pymodule(gil_used = false)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        algorithms::{FixedWindow, LeakyBucket, SlidingCounter, SlidingLog, TokenBucket},
        decision::Decision,
        errors::StoreError,
        http::{
            CallbackSequence, Condition, GateCore, Interface, RequestDecision, ScopeGroup, Stage,
            take_has_served, validate_limit,
        },
        key_id,
        limiter::Limiter,
        metrics,
        operation::Operation,
        wakeup::WakeupSocket,
    };

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        let py = module.py();
        crate::verdict::init(py)?;
        crate::role::install(py)?;
        crate::logs::install(module)
    }
}
