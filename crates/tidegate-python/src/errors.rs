//! The core's errors as Python exceptions.

use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use tidegate::Error;

pyo3::create_exception!(
    tidegate,
    StoreError,
    PyException,
    "The store is misconfigured, unreachable, damaged or full. `code` names the cause."
);

/// A result of the core, whose error can be raised.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for tidegate::Result<T> {
    #[inline(always)]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(to_exception)
    }
}

#[cold]
fn to_exception(error: Error) -> PyErr {
    // Instantiated here: pyo3 would normalize a lazy error in the main interpreter's thread state.
    let exception = Python::try_attach(|py| {
        let class = match error {
            Error::Invalid { .. } => py.get_type::<PyValueError>(),
            _ => py.get_type::<StoreError>(),
        };
        let exception = class.call1((error.to_string(),))?;
        exception.setattr("code", error.code().as_str())?;
        Ok(PyErr::from_value(exception))
    });
    match exception {
        Some(Ok(exception) | Err(exception)) => exception,
        None => StoreError::new_err(error.to_string()),
    }
}

/// Names the type and not the value, which may be a secret.
#[cold]
pub fn wrong_type(parameter: &str, expected: &str, value: &Bound<PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(actual) => PyTypeError::new_err(format!("{parameter} must be {expected}, not {actual}")),
        Err(error) => error,
    }
}
