//! Reads the core's request fields from a WSGI `environ` or an ASGI `scope`.

use std::borrow::Cow;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use smallvec::SmallVec;
use tidegate::binding::http::{AddressSource, Gate, Origin, Request, RequiredFields, Stage};

type OptionalValue<'py> = Option<Bound<'py, PyAny>>;

/// The format in which an adapter passes a request.
#[pyclass(
    frozen,
    from_py_object,
    rename_all = "UPPERCASE",
    module = "tidegate._native"
)]
#[derive(Clone, Copy)]
pub enum Interface {
    /// An `environ`.
    Wsgi,
    /// A `scope`, whose `client` the server may have replaced with a forwarded address.
    Asgi,
    /// A dict in the format of a `scope`, whose `client` is the socket's peer.
    Aiohttp,
}

/// What one stage reads from each request.
pub struct RequestReader {
    required: RequiredFields,
    trusts_proxies: bool,
    charges_again: bool,
    /// For each limit, the header that it counts by.
    headers: Vec<Option<HeaderName>>,
    client_header: Option<HeaderName>,
}

/// A header's name, and its variable in `environ`.
type HeaderName = (String, Py<PyString>);

/// One request's values, which the core's `Request` borrows.
#[derive(Default)]
pub struct RequestFields<'py> {
    is_wsgi: bool,
    charges_again: bool,
    method: OptionalValue<'py>,
    path: OptionalValue<'py>,
    mount: OptionalValue<'py>,
    address: OptionalValue<'py>,
    source: AddressSource,
    forwarded_for: String,
    client_header: String,
    other_forwarding: bool,
    /// For each limit, its header's value.
    header_values: SmallVec<[Option<Vec<u8>>; 4]>,
}

impl RequestReader {
    pub fn new(py: Python, stage: &Stage, gate: &Gate, charges_again: bool) -> Self {
        let names = |header: &str| {
            let variable = header.to_ascii_uppercase().replace('-', "_");
            let variable = match &*variable {
                "CONTENT_TYPE" | "CONTENT_LENGTH" => variable,
                _ => format!("HTTP_{variable}"),
            };
            (header.to_owned(), PyString::intern(py, &variable).unbind())
        };
        let headers = stage.limits().iter().map(|limit| limit.header().map(names));
        Self {
            required: stage.required_fields(),
            trusts_proxies: gate.trusts_proxies(),
            client_header: gate.client_address_header().map(names),
            charges_again,
            headers: headers.collect(),
        }
    }

    pub fn read<'py>(
        &self,
        interface: Interface,
        raw: &Bound<'py, PyDict>,
    ) -> PyResult<RequestFields<'py>> {
        match interface {
            Interface::Wsgi => self.read_environ(raw),
            Interface::Asgi | Interface::Aiohttp => self.read_scope(raw, interface),
        }
    }

    fn read_environ<'py>(&self, environ: &Bound<'py, PyDict>) -> PyResult<RequestFields<'py>> {
        let py = environ.py();
        let mut fields = RequestFields {
            is_wsgi: true,
            charges_again: self.charges_again,
            ..RequestFields::default()
        };
        if self.required.method {
            fields.method = environ.get_item(intern!(py, "REQUEST_METHOD"))?;
        }
        if self.required.path {
            fields.path = environ.get_item(intern!(py, "PATH_INFO"))?;
            fields.mount = environ.get_item(intern!(py, "SCRIPT_NAME"))?;
        }
        if self.required.origin {
            // The core walks the proxies itself, so it starts at the peer that ProxyFix replaced.
            let original = match self.trusts_proxies {
                true => environ.get_item(intern!(py, "werkzeug.proxy_fix.orig"))?,
                false => None,
            };
            let unfixed = original.as_ref().map_or(Ok(environ), Bound::cast)?;
            fields.address = unfixed.get_item(intern!(py, "REMOTE_ADDR"))?;
            let forwarded_for = environ.get_item(intern!(py, "HTTP_X_FORWARDED_FOR"))?;
            fields.forwarded_for = to_lossy_text(&forwarded_for).into_owned();
            if let Some((_, variable)) = &self.client_header {
                fields.client_header = to_lossy_text(&environ.get_item(variable)?).into_owned();
            }
            fields.other_forwarding = !self.trusts_proxies
                && (environ.contains(intern!(py, "HTTP_FORWARDED"))?
                    || environ.contains(intern!(py, "HTTP_X_REAL_IP"))?);
        }
        for header in &self.headers {
            let value = header
                .as_ref()
                .map(|(_, variable)| environ.get_item(variable));
            let value = value.transpose()?.flatten();
            fields.header_values.push(value.is_some().then(|| {
                let value = to_lossy_text(&value);
                encode_latin1(&value).unwrap_or_else(|| value.as_bytes().to_vec())
            }));
        }
        Ok(fields)
    }

    fn read_scope<'py>(
        &self,
        scope: &Bound<'py, PyDict>,
        interface: Interface,
    ) -> PyResult<RequestFields<'py>> {
        let py = scope.py();
        let mut fields = RequestFields {
            charges_again: self.charges_again,
            ..RequestFields::default()
        };
        if self.required.method {
            // A WebSocket's scope has no method; its handshake is a GET.
            let method = scope.get_item(intern!(py, "method"))?;
            fields.method = method.or_else(|| Some(intern!(py, "GET").clone().into_any()));
        }
        if self.required.path {
            fields.path = scope.get_item(intern!(py, "path"))?;
            fields.mount = scope.get_item(intern!(py, "root_path"))?;
        }
        let mut port = 0;
        if let Some(client) = scope.get_item(intern!(py, "client"))?
            && !client.is_none()
        {
            let (address, client_port) = unpack_pair(&client)?;
            (fields.address, port) = (Some(address), client_port.extract().unwrap_or(0));
        }
        if matches!(interface, Interface::Asgi) {
            fields.source = AddressSource::MaybeForwarded { port };
        }
        fields.header_values.resize(self.headers.len(), None);
        if let Some(headers) = scope.get_item(intern!(py, "headers"))? {
            for header in headers.try_iter()? {
                let (name, value) = unpack_pair(&header?)?;
                self.read_header(&mut fields, name.cast::<PyBytes>()?.as_bytes(), &value)?;
            }
        }
        Ok(fields)
    }

    fn read_header(
        &self,
        fields: &mut RequestFields,
        name: &[u8],
        value: &Bound<PyAny>,
    ) -> PyResult<()> {
        let is_named = |expected: &str| name.eq_ignore_ascii_case(expected.as_bytes());
        let bytes = || PyResult::Ok(value.cast::<PyBytes>()?.as_bytes());
        let append_line = |joined: &mut String| {
            if !joined.is_empty() {
                joined.push(',');
            }
            *joined += &String::from_utf8_lossy(bytes()?);
            PyResult::Ok(())
        };
        if is_named("x-forwarded-for") {
            append_line(&mut fields.forwarded_for)?;
        }
        if self
            .client_header
            .as_ref()
            .is_some_and(|(header, _)| is_named(header))
        {
            append_line(&mut fields.client_header)?;
        }
        fields.other_forwarding |= is_named("forwarded") || is_named("x-real-ip");
        for (header, key) in self.headers.iter().zip(&mut fields.header_values) {
            // Frameworks read the first of several lines, so a second must not create a new key.
            if key.is_none() && header.as_ref().is_some_and(|(header, _)| is_named(header)) {
                *key = Some(bytes()?.to_vec());
            }
        }
        Ok(())
    }
}

impl RequestFields<'_> {
    /// Calls `read` with the request as the core sees it.
    pub fn with_request<T>(&self, read: impl FnOnce(Request) -> T) -> T {
        let path = |value| match to_lossy_text(value) {
            path if self.is_wsgi && !path.is_ascii() => {
                let decoded = encode_latin1(&path).and_then(|bytes| String::from_utf8(bytes).ok());
                decoded.map_or(path, Cow::Owned)
            }
            path => path,
        };
        read(Request {
            method: &to_lossy_text(&self.method),
            path: &path(&self.path),
            mount: &path(&self.mount),
            origin: Origin {
                address: &to_lossy_text(&self.address),
                source: self.source,
                forwarded_for: &self.forwarded_for,
                client_header: &self.client_header,
                other_forwarding: self.other_forwarding,
            },
            charges_again: self.charges_again,
            ..Request::default()
        })
    }

    /// The value of the header that the limit at `limit_index` counts by, if it has one.
    pub fn get_header(&self, limit_index: usize) -> Option<&[u8]> {
        self.header_values[limit_index].as_deref()
    }
}

/// Empty unless `value` is a `str`.
fn to_lossy_text<'a>(value: &'a OptionalValue) -> Cow<'a, str> {
    let text = value
        .as_ref()
        .and_then(|value| value.cast::<PyString>().ok());
    text.map(PyStringMethods::to_string_lossy)
        .unwrap_or_default()
}

/// WSGI passes bytes as Latin-1 text. `None` if a framework has decoded them since.
fn encode_latin1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|char| char.try_into().ok()).collect()
}

/// ASGI's pairs are tuples or lists.
pub fn unpack_pair<'py>(
    value: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    match value.cast_exact::<PyTuple>() {
        Ok(tuple) => Ok((tuple.get_item(0)?, tuple.get_item(1)?)),
        Err(_) => Ok((value.get_item(0)?, value.get_item(1)?)),
    }
}
