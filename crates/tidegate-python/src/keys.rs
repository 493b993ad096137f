//! Converts Python values to keys, for limiters and key functions alike.

use std::borrow::Cow;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString,
    PyTuple,
};
use tidegate::binding::encode_key_parts;

use crate::errors::wrong_type;

const EXPECTED: &str = "a str, an int, bytes, an id such as a UUID, or a tuple or list of these";

/// Also stops the recursion on a list that contains itself.
const MAX_DEPTH: usize = 8;

/// A `str` as UTF-8, `bytes` as they are, an `int` or an id object as its text, and a tuple or a
/// list as the core encodes its items.
#[inline(always)]
pub fn to_key<'a>(value: &'a Bound<PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(text) = value.cast_exact::<PyString>()
        && let Ok(text) = text.to_str()
    {
        return Ok(Cow::Borrowed(text.as_bytes()));
    }
    encode_key(value, 0).map(Cow::Owned)
}

#[inline(never)]
fn encode_key(value: &Bound<PyAny>, depth: usize) -> PyResult<Vec<u8>> {
    let py = value.py();
    if value.is_instance_of::<PyString>() {
        return encode_text(value);
    }
    if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        return match value.extract::<i64>() {
            Ok(number) => Ok(number.to_string().into_bytes()),
            Err(_) => encode_text(&py.get_type::<PyInt>().call_method1("__repr__", (value,))?),
        };
    }
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Ok(bytes.as_bytes().to_vec());
    }
    if let Ok(bytes) = value.cast::<PyByteArray>() {
        return Ok(bytes.to_vec());
    }
    if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
        return encode_items(value, depth);
    }
    encode_object(value)
}

fn encode_text(text: &Bound<PyAny>) -> PyResult<Vec<u8>> {
    if let Ok(text) = text.cast::<PyString>()?.to_str() {
        return Ok(text.into());
    }
    let encode = text.py().get_type::<PyString>().getattr("encode")?;
    let encoded = encode.call1((text, "utf-8", "surrogatepass"))?;
    Ok(encoded.cast::<PyBytes>()?.as_bytes().to_vec())
}

fn encode_items(items: &Bound<PyAny>, depth: usize) -> PyResult<Vec<u8>> {
    if depth == MAX_DEPTH || items.len()? == 0 {
        return Err(PyValueError::new_err(format!(
            "invalid key: a tuple or list must have items, nested at most {MAX_DEPTH} deep"
        )));
    }
    let encode_item = |item: Bound<PyAny>| {
        let part = (!item.is_none()).then(|| encode_key(&item, depth + 1));
        part.transpose()
    };
    let parts = items.try_iter()?.map(|item| encode_item(item?));
    Ok(encode_key_parts(parts.collect::<PyResult<Vec<_>>>()?))
}

/// `str(value)`, if that identifies the value in every process.
fn encode_object(value: &Bound<PyAny>) -> PyResult<Vec<u8>> {
    let is_never_an_id = value.is_none()
        || value.is_instance_of::<PyBool>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyDict>()
        || value.is_instance_of::<PySet>()
        || value.is_instance_of::<PyFrozenSet>()
        // A class, a function, or a method that was meant to be called.
        || value.hasattr(intern!(value.py(), "__qualname__"))?;
    if !is_never_an_id {
        let text = value.str()?;
        // Not `get_type`: a proxy, such as Django's `request.user`, reports its target's class.
        let class = value.getattr(intern!(value.py(), "__class__"))?;
        let class_name = class.getattr(intern!(value.py(), "__name__"))?.str()?;
        if !is_type_or_address(&text.to_string_lossy(), class_name.to_str()?) {
            return encode_text(&text);
        }
    }
    Err(wrong_type("a key", EXPECTED, value))
}

/// Whether `text` is like `<app.User object at 0x7f…>`, `<app.User>`, `User()` or `User`.
fn is_type_or_address(text: &str, class_name: &str) -> bool {
    let name = text.trim_matches(['<', '>', '(', ')']);
    let name = name.strip_suffix(" object").unwrap_or(name);
    let module = name.strip_suffix(class_name);
    name.is_empty()
        || text.contains(" at 0x")
        || module.is_some_and(|module| {
            module.is_empty() || text.starts_with('<') && module.ends_with('.')
        })
}
