//! The tuple that `allow` returns.
//!
//! An admission is a plain tuple, which is truthy and which Python unpacks fastest. A denial is an
//! instance of `Denial`, a falsy subclass.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyType};
use pyo3::{IntoPyObjectExt, ffi};
use tidegate::Verdict;

use crate::decision::to_seconds;
use crate::operation::ObjectResult;

static CONSTANTS: OnceLock<Constants> = OnceLock::new();

struct Constants {
    admitted: Py<PyAny>,
    denial_type: Py<PyType>,
}

pub fn init(py: Python) -> PyResult<()> {
    let denial_type = py.import("tidegate._denial")?.getattr("Denial")?;
    let constants = Constants {
        admitted: (true, 0.0).into_py_any(py)?,
        denial_type: denial_type.cast_into::<PyType>()?.unbind(),
    };
    CONSTANTS.get_or_init(|| constants);
    Ok(())
}

#[inline(always)]
pub fn to_tuple(py: Python, verdict: Verdict) -> ObjectResult {
    let constants = CONSTANTS.get().expect("importing the module calls `init`");
    match verdict {
        Verdict { allowed: false, .. } => {
            create_denial(constants.denial_type.bind(py), to_seconds(verdict.wait))
        }
        Verdict { wait: 0, .. } => Ok(constants.admitted.clone_ref(py)),
        _ => (true, to_seconds(verdict.wait)).into_py_any(py),
    }
}

#[allow(
    unsafe_code,
    reason = "pyo3 can instantiate a tuple subclass only by calling the class, which is slow"
)]
#[inline]
fn create_denial(denial_type: &Bound<PyType>, retry_after: f64) -> ObjectResult {
    let py = denial_type.py();
    let allowed = PyBool::new(py, false).to_owned();
    let retry_after = PyFloat::new(py, retry_after);
    // SAFETY: `denial_type` is a tuple subclass with no fields of its own. Both items of the new
    // instance are set, each to an owned reference, before any other code can see it.
    unsafe {
        let denial = ffi::PyType_GenericAlloc(denial_type.as_type_ptr(), 2);
        let denial = Bound::from_owned_ptr_or_err(py, denial)?;
        ffi::PyTuple_SetItem(denial.as_ptr(), 0, allowed.into_ptr());
        ffi::PyTuple_SetItem(denial.as_ptr(), 1, retry_after.into_ptr());
        Ok(denial.unbind())
    }
}
