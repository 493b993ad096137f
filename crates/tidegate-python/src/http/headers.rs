//! A decision's headers as WSGI or ASGI pairs.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use smallvec::SmallVec;
use tidegate::binding::http::{DENIAL_HEADERS, HeaderValue, RequestState};

use super::request::unpack_pair;

/// A header name as `str`, and as lower-case `bytes`.
type NameObjects = [Py<PyAny>; 2];

/// Caches the objects of each name. The capacity exceeds the core's number of header names.
static NAME_CACHE: [OnceLock<(&str, NameObjects)>; 16] = [const { OnceLock::new() }; 16];

/// A copy of a request's response headers, so that they are converted outside its state's lock.
#[derive(Default)]
pub struct ResponseHeaders {
    numbers: SmallVec<[(&'static str, u64); 7]>,
    texts: Vec<(&'static str, String)>,
}

impl ResponseHeaders {
    pub fn new(state: &RequestState) -> Self {
        let mut headers = Self::default();
        state.headers().for_each(|(name, value)| match value {
            HeaderValue::Number(number) => headers.numbers.push((name, number)),
            HeaderValue::List(list) => headers.texts.push((name, list.into())),
        });
        if !state.is_allowed() {
            // `on_denied` may write the body, so `Content-Type` is set together with the body.
            let constant = DENIAL_HEADERS.into_iter();
            let constant = constant.filter(|(name, _)| *name != "Content-Type");
            headers
                .texts
                .extend(constant.map(|(name, value)| (name, value.into())));
        }
        headers
    }

    /// `existing` without the headers that these replace, and then these.
    pub fn merge<'py>(
        &self,
        existing: &Bound<'py, PyAny>,
        as_bytes: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = existing.py();
        let merged = PyList::empty(py);
        for header in existing.try_iter()? {
            let header = header?;
            let (name, _) = unpack_pair(&header)?;
            let name = match name.cast::<PyString>() {
                Ok(name) => name.to_str()?.as_bytes(),
                Err(_) => name.cast::<PyBytes>()?.as_bytes(),
            };
            if !self.contains(name) {
                merged.append(header)?;
            }
        }
        let add = |name, value: &str| {
            let value = match as_bytes {
                true => PyBytes::new(py, value.as_bytes()).into_any(),
                false => PyString::new(py, value).into_any(),
            };
            merged.append((&get_name_objects(py, name)[usize::from(as_bytes)], value))
        };
        let mut digits = itoa::Buffer::new();
        for (name, number) in &self.numbers {
            add(name, digits.format(*number))?;
        }
        self.texts
            .iter()
            .try_for_each(|(name, text)| add(name, text))?;
        Ok(merged)
    }

    fn contains(&self, name: &[u8]) -> bool {
        let numbers = self.numbers.iter().map(|(name, _)| name);
        let mut names = numbers.chain(self.texts.iter().map(|(name, _)| name));
        names.any(|added| added.as_bytes().eq_ignore_ascii_case(name))
    }
}

fn get_name_objects(py: Python, name: &'static str) -> &'static NameObjects {
    let create = || {
        let bytes = PyBytes::new(py, name.to_ascii_lowercase().as_bytes());
        (
            name,
            [
                PyString::new(py, name).into_any().unbind(),
                bytes.into_any().unbind(),
            ],
        )
    };
    let mut cached = NAME_CACHE.iter().map(|slot| slot.get_or_init(create));
    &cached
        .find(|(cached, _)| *cached == name)
        .expect("the core has fewer names")
        .1
}
