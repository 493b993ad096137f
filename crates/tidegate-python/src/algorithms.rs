//! The five limiters that are named for their algorithm.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tidegate::Rule;

use crate::arguments;
use crate::errors::OrRaise;
use crate::limiter::Limiter;

macro_rules! algorithm {
    ($(#[$doc:meta])* $class:ident($size:ident, $period_or_rate:ident) = $rule:path, $convert:expr) => {
        $(#[$doc])*
        #[pyclass(frozen, subclass, extends = Limiter, module = "tidegate")]
        pub struct $class;

        #[pymethods]
        impl $class {
            #[new]
            #[pyo3(signature = ($size, $period_or_rate, **options))]
            fn new(
                $size: &Bound<PyAny>,
                $period_or_rate: &Bound<PyAny>,
                options: Option<&Bound<PyDict>>,
            ) -> PyResult<PyClassInitializer<Self>> {
                let size = arguments::to_count(stringify!($size), $size)?;
                let rule = $rule(size, $convert($period_or_rate)?).or_raise()?;
                let limiter = Limiter::open($size.py(), rule, options)?;
                Ok(PyClassInitializer::from(limiter).add_subclass(Self))
            }
        }
    };
}

fn to_window(value: &Bound<PyAny>) -> PyResult<std::time::Duration> {
    arguments::to_duration("window", value)
}

algorithm! {
    /// At most `limit` in each `window`, the windows aligned to the Unix epoch.
    FixedWindow(limit, window) = Rule::fixed_window, to_window
}

algorithm! {
    /// Never more than `limit` in any `window`. Exact up to a limit of 10,000.
    SlidingLog(limit, window) = Rule::sliding_log, to_window
}

algorithm! {
    /// About `limit` in any `window`, estimated from this aligned window and the last.
    SlidingCounter(limit, window) = Rule::sliding_counter, to_window
}

algorithm! {
    /// Bursts of up to `capacity`, refilled at `rate`: text like `"5/s"`, or a number a second.
    TokenBucket(capacity, rate) = Rule::token_bucket, arguments::to_rate
}

algorithm! {
    /// A queue of up to `capacity` that leaves evenly at `rate`: each decision has a `delay`.
    LeakyBucket(capacity, rate) = Rule::leaky_bucket, arguments::to_rate
}
