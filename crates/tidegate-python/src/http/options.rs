//! Converts a gate's and a limit's options.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyString};
use tidegate::binding::http::{GateOptions, Key, LimitOptions};

use crate::arguments::{parse_text, to_bool, to_count, to_duration, to_text};
use crate::errors::wrong_type;
use crate::options::{Options, release_gil};

/// The Python side reads the first two.
pub const GATE_OPTIONS: &[&str] = &[
    "limits",
    "on_denied",
    "trusted_proxies",
    "client_address_header",
    "ipv6_prefix",
    "exempt_addresses",
    "headers",
    "enabled",
    "max_waiting",
    "name",
    "store",
    "max_keys",
    "max_memory",
    "on_store_error",
    "timeout",
    "clock",
];

pub fn to_gate_options(options: &Options) -> PyResult<GateOptions> {
    Ok(GateOptions {
        name: options.get_text("name")?,
        store: options.get_text("store")?,
        max_keys: options.get("max_keys", to_count)?,
        max_memory: options.get("max_memory", crate::arguments::to_memory_size)?,
        timeout: options.get("timeout", to_duration)?,
        on_store_error: options.get("on_store_error", parse_text)?,
        trusted_proxies: options
            .get("trusted_proxies", to_proxies)?
            .unwrap_or_default(),
        client_address_header: options.get_text("client_address_header")?,
        ipv6_prefix: options.get("ipv6_prefix", to_count)?,
        exempt_addresses: options
            .get("exempt_addresses", to_networks)?
            .unwrap_or_default(),
        headers: options.get("headers", to_header_sets)?.flatten(),
        max_waiting: options.get("max_waiting", to_count)?,
        enabled: options.get("enabled", to_bool)?.unwrap_or(true),
        has_injected_clock: options.get_clock()?.is_injected(),
        around_wait: Some(release_gil),
        ..GateOptions::default()
    })
}

/// The options of a `tidegate.Limit`. Its functions stay in Python.
pub fn to_limit_options(limit: &Bound<PyAny>) -> PyResult<LimitOptions> {
    let fields = limit.getattr("__dict__")?.cast_into::<PyDict>()?;
    let options = Options::unchecked(&fields);
    options.get("on_denied", require_callable)?;
    let rule = limit.getattr("rule")?;
    if !rule.is_callable() && !rule.is_instance_of::<PyString>() {
        return Err(wrong_type(
            "rule",
            r#"text like "5/minute" or a function"#,
            &rule,
        ));
    }
    let key = options.get("key", |parameter, key| match key.is_callable() {
        true => Ok(Key::Function),
        false if key.is_instance_of::<PyString>() => parse_text(parameter, key),
        false => Err(wrong_type(
            parameter,
            r#""ip", "global", "header:NAME" or a function"#,
            key,
        )),
    });
    let cost = options.get("cost", |parameter, cost| {
        (!cost.is_callable())
            .then(|| to_count(parameter, cost))
            .transpose()
    });
    Ok(LimitOptions {
        rule: (!rule.is_callable()).then(|| rule.extract()).transpose()?,
        key: key?.unwrap_or_default(),
        cost: cost?.unwrap_or(Some(1)),
        name: options.get_text("name")?,
        paths: options.get("path", to_nonempty_texts)?.unwrap_or_default(),
        methods: options
            .get("methods", to_nonempty_texts)?
            .unwrap_or_default(),
        per_route: options.get("per_route", to_bool)?.unwrap_or(false),
        has_skip: options.get("skip", require_callable)?.is_some(),
        has_count_when: options.get("count_when", require_callable)?.is_some(),
        shadow: options.get("shadow", to_bool)?.unwrap_or(false),
        ban: options.get("ban", to_duration)?,
        message: options.get_text("message")?,
        on_store_error: options.get("on_store_error", parse_text)?,
    })
}

pub fn require_callable(parameter: &str, value: &Bound<PyAny>) -> PyResult<()> {
    let is_function = value.is_callable().then_some(());
    is_function.ok_or_else(|| wrong_type(parameter, "a function", value))
}

/// One value or several, each through `convert`.
fn to_list(
    parameter: &str,
    value: &Bound<PyAny>,
    convert: impl Fn(&Bound<PyAny>) -> PyResult<String>,
) -> PyResult<Vec<String>> {
    // An `ipaddress` network is iterable too, and is one value.
    if value.is_instance_of::<PyString>() || value.hasattr("max_prefixlen")? {
        return Ok(vec![convert(value)?]);
    }
    let items = value.try_iter();
    let items = items.map_err(|_| wrong_type(parameter, "a str or a list of them", value))?;
    items.map(|item| convert(&item?)).collect()
}

fn to_texts(parameter: &str, value: &Bound<PyAny>) -> PyResult<Vec<String>> {
    to_list(
        parameter,
        value,
        |item| Ok(to_text(parameter, item)?.into()),
    )
}

/// To the core an empty list means all, which a user who wrote one may not have meant.
fn to_nonempty_texts(parameter: &str, value: &Bound<PyAny>) -> PyResult<Vec<String>> {
    let message = || format!("invalid {parameter}: the list is empty; leave it out to cover all");
    let texts = Some(to_texts(parameter, value)?).filter(|texts| !texts.is_empty());
    texts.ok_or_else(|| PyValueError::new_err(message()))
}

/// `True` means the default sets, and `False` for none.
fn to_header_sets(parameter: &str, value: &Bound<PyAny>) -> PyResult<Option<Vec<String>>> {
    match value.extract::<bool>() {
        Ok(is_default) => Ok((!is_default).then(Vec::new)),
        Err(_) => to_texts(parameter, value).map(Some),
    }
}

/// Text, or the addresses and networks of `ipaddress`.
fn to_networks(parameter: &str, value: &Bound<PyAny>) -> PyResult<Vec<String>> {
    to_list(parameter, value, |item| item.str()?.extract())
}

fn to_proxies(parameter: &str, value: &Bound<PyAny>) -> PyResult<Vec<String>> {
    if value.is_instance_of::<PyBool>() {
        return Err(wrong_type(
            parameter,
            "the number of proxies or a list of their networks",
            value,
        ));
    }
    if value.is_instance_of::<PyInt>() {
        return Ok(vec![to_count(parameter, value)?.to_string()]);
    }
    to_networks(parameter, value)
}
