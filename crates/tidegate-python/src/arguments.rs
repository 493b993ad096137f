//! Converts Python values to the core's counts, times and text.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};
use tidegate::binding::validate::{self, Unit};
use tidegate::{Micros, Rate, parse_duration};

use crate::errors::{OrRaise, wrong_type};

/// Any real number but a `bool`. One too large for a float is infinite, which the core rejects.
#[inline]
fn to_number(parameter: &str, expected: &str, value: &Bound<PyAny>) -> PyResult<f64> {
    if value.is_exact_instance_of::<PyBool>() {
        return Err(wrong_type(parameter, expected, value));
    }
    value.extract::<f64>().or_else(|error| {
        if error.is_instance_of::<PyOverflowError>(value.py()) {
            Ok(f64::INFINITY.copysign(if value.lt(0)? { -1.0 } else { 1.0 }))
        } else if error.is_instance_of::<PyTypeError>(value.py()) {
            Err(wrong_type(parameter, expected, value))
        } else {
            Err(error)
        }
    })
}

#[inline]
pub fn to_count(parameter: &str, value: &Bound<PyAny>) -> PyResult<u64> {
    validate::count(parameter, to_number(parameter, "a whole number", value)?).or_raise()
}

#[inline]
pub fn to_cost(value: &Bound<PyAny>) -> PyResult<u64> {
    to_count("cost", value)
}

#[inline]
pub fn to_now(value: &Bound<PyAny>) -> PyResult<Micros> {
    let seconds = to_number("now", "a number of seconds, as from time.time()", value)?;
    validate::now(seconds, Unit::Seconds).or_raise()
}

/// Seconds, a `timedelta`, or text such as `"15m"`.
pub fn to_duration(parameter: &str, value: &Bound<PyAny>) -> PyResult<Duration> {
    if value.is_instance_of::<PyString>() {
        return parse_duration(&to_text(parameter, value)?).or_raise();
    }
    let seconds = match value.getattr_opt("total_seconds")? {
        Some(total_seconds) => total_seconds.call0()?,
        None => value.clone(),
    };
    let seconds = to_number(
        parameter,
        r#"seconds, a timedelta or text like "15m""#,
        &seconds,
    )?;
    validate::duration(parameter, seconds, Unit::Seconds).or_raise()
}

/// Bytes, or text such as `"256MiB"`.
pub fn to_memory_size(parameter: &str, value: &Bound<PyAny>) -> PyResult<u64> {
    if value.is_instance_of::<PyString>() {
        return validate::parse_max_memory(&to_text(parameter, value)?).or_raise();
    }
    to_count(parameter, value)
}

/// Text such as `"5/s"`, or a number a second.
pub fn to_rate(value: &Bound<PyAny>) -> PyResult<Rate> {
    if value.is_instance_of::<PyString>() {
        return parse_text("rate", value);
    }
    Rate::per_second(to_number(
        "rate",
        r#"text like "5/s" or a number a second"#,
        value,
    )?)
    .or_raise()
}

pub fn to_bool(parameter: &str, value: &Bound<PyAny>) -> PyResult<bool> {
    value
        .extract()
        .map_err(|_| wrong_type(parameter, "True or False", value))
}

pub fn to_text<'a>(parameter: &str, value: &'a Bound<PyAny>) -> PyResult<Cow<'a, str>> {
    let text = value.cast::<PyString>();
    text.map_err(|_| wrong_type(parameter, "a str", value))?
        .to_cow()
}

pub fn parse_text<T: FromStr<Err = tidegate::Error>>(
    parameter: &str,
    value: &Bound<PyAny>,
) -> PyResult<T> {
    to_text(parameter, value)?.parse().or_raise()
}

/// A count that saturates at `usize::MAX`.
pub fn to_usize(parameter: &str, value: &Bound<PyAny>) -> PyResult<usize> {
    Ok(to_count(parameter, value)?.try_into().unwrap_or(usize::MAX))
}

/// The `count` parameter of `top_denied`.
pub fn to_max_count(value: &Bound<PyAny>) -> PyResult<usize> {
    to_usize("count", value)
}
