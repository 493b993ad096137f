//! What an adapter reads from a request.

use super::address::Origin;

/// The request fields that all limits share. Those not in [`RequiredFields`] may be left empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// The HTTP method.
    pub method: &'a str,
    /// The path that the framework routes on, decoded or not. A query string is ignored.
    pub path: &'a str,
    /// The prefix that the app is mounted at (`SCRIPT_NAME`, `root_path`, `baseUrl`), whether or
    /// not `path` starts with it. A pattern may name the path with or without it.
    pub mount: &'a str,
    /// The pattern of the route that matches, for `per_route`; empty if none does.
    pub route: &'a str,
    /// The peer address and forwarding headers.
    pub origin: Origin<'a>,
    /// Whether waiting in a queue would block a worker, so that `max_waiting` applies.
    pub holds_worker: bool,
    /// Whether limits that were already applied to this request are charged again, as for each
    /// call of a decorated function. Middleware leaves it false.
    pub charges_again: bool,
    /// Whether the application has responded already. Unless the request was denied or has passed
    /// the stage, this selects the limits that have no `key` callback. A queue delays nothing.
    pub is_answered: bool,
}

/// Whether a request is a CORS preflight. `has_header` receives names in lower case.
pub fn is_preflight(method: &str, has_header: impl Fn(&'static str) -> bool) -> bool {
    method == "OPTIONS" && has_header("origin") && has_header("access-control-request-method")
}

/// The request values that are specific to one limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Input<'a> {
    /// The header's value or the `key` callback's result. With `None`, the key is the address.
    pub key: Option<&'a [u8]>,
    /// The `rule` callback's result. With `None`, a limit that has that callback does not apply.
    pub rule: Option<&'a str>,
    /// The `cost` callback's result.
    pub cost: Option<u64>,
    /// The `skip` callback's result.
    pub skip: bool,
}

impl Input<'_> {
    /// The input of a limit that does not apply.
    pub const SKIP: Self = Self {
        key: None,
        rule: None,
        cost: None,
        skip: true,
    };
}

/// The fields of [`Request`] that a stage reads. They are constant for a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequiredFields {
    /// [`Request::method`].
    pub method: bool,
    /// [`Request::path`] and [`Request::mount`].
    pub path: bool,
    /// [`Request::route`].
    pub route: bool,
    /// [`Request::origin`].
    pub origin: bool,
}
