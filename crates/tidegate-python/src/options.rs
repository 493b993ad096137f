//! Keyword options, and the clock among them.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};
use tidegate::Micros;

use crate::errors::wrong_type;
use crate::{arguments, modules};

/// A call's keyword options, with validated names.
pub struct Options<'a, 'py>(Option<&'a Bound<'py, PyDict>>);

impl<'a, 'py> Options<'a, 'py> {
    pub fn new(kwargs: Option<&'a Bound<'py, PyDict>>, known: &[&str]) -> PyResult<Self> {
        for (name, _) in kwargs.into_iter().flatten() {
            if !known.contains(&&*arguments::to_text("an option's name", &name)?) {
                let (name, known) = (name.repr()?, known.join(", "));
                let message = format!("unknown option {name}: the options are {known}");
                return Err(PyTypeError::new_err(message));
            }
        }
        Ok(Self(kwargs))
    }

    /// Options whose names Python has already validated.
    pub fn unchecked(kwargs: &'a Bound<'py, PyDict>) -> Self {
        Self(Some(kwargs))
    }

    /// The option `name` through `convert`, unless it is absent or `None`.
    pub fn get<T>(
        &self,
        name: &str,
        convert: impl FnOnce(&str, &Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Option<T>> {
        let value = self.0.map(|kwargs| kwargs.get_item(name)).transpose()?;
        let value = value.flatten().filter(|value| !value.is_none());
        value.map(|value| convert(name, &value)).transpose()
    }

    pub fn get_text(&self, name: &str) -> PyResult<Option<String>> {
        self.get(name, |name, value| {
            Ok(arguments::to_text(name, value)?.into())
        })
    }

    pub fn get_clock(&self) -> PyResult<Clock> {
        Ok(self.get("clock", Clock::new)?.unwrap_or(Clock::Store))
    }
}

/// The source of `now` for a call that passes none. It is read before the core takes a lock.
pub enum Clock {
    Store,
    /// `time.time`, looked up at each call so that freezegun's patch is found.
    Host,
    Function(Py<PyAny>),
}

impl Clock {
    fn new(parameter: &str, value: &Bound<PyAny>) -> PyResult<Self> {
        const EXPECTED: &str = r#"a function that returns seconds, or "host""#;
        if value.is_callable() {
            return Ok(Self::Function(value.clone().unbind()));
        }
        let Ok(text) = value.cast::<PyString>() else {
            return Err(wrong_type(parameter, EXPECTED, value));
        };
        if text.to_cow()?.trim().eq_ignore_ascii_case("host") {
            return Ok(Self::Host);
        }
        let message = format!("invalid clock {}: it must be {EXPECTED}", text.repr()?);
        Err(PyValueError::new_err(message))
    }

    pub fn is_injected(&self) -> bool {
        !matches!(self, Self::Store)
    }

    /// `now_override`, or else this clock's time; `None` leaves it to the store.
    #[inline(always)]
    pub fn now(&self, py: Python, now_override: Option<&Bound<PyAny>>) -> PyResult<Option<Micros>> {
        let time = match (now_override, self) {
            (None, Self::Store) => return Ok(None),
            (Some(now), _) => return arguments::to_now(now).map(Some),
            (None, Self::Host) => modules::TIME.get(py)?.call_method0(intern!(py, "time")),
            (None, Self::Function(clock)) => clock.bind(py).call0(),
        };
        arguments::to_now(&time?).map(Some)
    }

    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        match self {
            Self::Function(clock) => visit.call(clock),
            _ => Ok(()),
        }
    }
}

/// Lets other Python threads run while the core waits for a store.
pub fn release_gil(wait: &mut (dyn FnMut() + Send)) {
    // Attaching fails only during interpreter shutdown, when no other thread runs anyway.
    if Python::try_attach(|py| py.detach(&mut *wait)).is_none() {
        wait();
    }
}
