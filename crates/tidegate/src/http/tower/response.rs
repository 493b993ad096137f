//! Converts a request's state to `http` responses and headers.

use http::{HeaderMap, HeaderName, Response, StatusCode, response};

use crate::error::{Error, ErrorCode};
use crate::http::decision::HttpDecision;
use crate::http::request_state::RequestState;
use crate::http::response::{DENIAL_HEADERS, HeaderValue};

/// The default response to a request that `state` denies.
pub(super) fn build_denial_response(state: &RequestState) -> Response<String> {
    let denial = state.decision().zip(state.denial_body());
    let (decision, body) = denial.expect("the request is denied");
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(decision.status).expect("a denial's status is 429 or 503");
    for (name, value) in DENIAL_HEADERS {
        let value = http::HeaderValue::from_static(value);
        response.headers_mut().insert(parse_name(name), value);
    }
    response
}

/// axum's services cannot fail, so `error` becomes a 500 and is logged.
pub(super) fn build_error_response(error: &Error) -> Response<String> {
    log::error!(target: "tidegate", "a request got a 500: {error}");
    let mut response = Response::new(match error.code() {
        // This configuration error reveals nothing to a client, and the app may have no logger.
        ErrorCode::NoConnectInfo => error.to_string(),
        _ => "The rate limit could not be checked.".to_owned(),
    });
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    response
}

/// Writes the headers of `state`, unless an inner layer has: its state includes this layer's.
pub(super) fn write_headers(state: &RequestState, head: &mut response::Parts) {
    let is_written = head.extensions.get::<HttpDecision>().is_some();
    let Some(decision) = state.decision().filter(|_| !is_written) else {
        return;
    };
    head.extensions.insert(decision);
    for (name, value) in state.headers() {
        let value = match value {
            HeaderValue::Number(number) => number.into(),
            HeaderValue::List(items) => extend_list(&head.headers, name, items),
        };
        head.headers.insert(parse_name(name), value);
    }
}

/// The list in the header `name`, which the application may have set, followed by `items`.
fn extend_list(headers: &HeaderMap, name: &str, items: &str) -> http::HeaderValue {
    let list = match headers.get(name) {
        Some(existing) => [existing.as_bytes(), b", ", items.as_bytes()].concat(),
        None => items.into(),
    };
    list.try_into().expect("policy names are percent-encoded")
}

fn parse_name(name: &str) -> HeaderName {
    name.parse().expect("the core's header names are valid")
}
