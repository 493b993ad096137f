//! Reads a stage's inputs from an `http` request.

use std::borrow::Cow;
use std::net::SocketAddr;

use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, MatchedPath, OriginalUri};
use http::request::Parts;

use super::setup::Setup;
use crate::error::{Error, ErrorCode};
use crate::http::address::Origin;
use crate::http::request::Request;
use crate::http::request_state::RequestState;
use crate::http::stage::Stage;
use crate::http::stage_check::StageCheck;

/// Invokes the callbacks of `stage`, and prepares its store call.
pub(super) fn prepare_check(
    setup: &Setup,
    stage: &Stage,
    parts: &Parts,
    state: &RequestState,
) -> Result<StageCheck, Error> {
    let address = get_peer(parts).map_or_else(String::new, |peer| peer.ip().to_string());
    let forwarded_for = join_header(parts, "x-forwarded-for");
    let client_header = setup
        .gate
        .client_address_header()
        .map(|name| join_header(parts, name));
    let request = Request {
        method: parts.method.as_str(),
        path: parts.uri.path(),
        mount: get_mount(parts),
        route: parts.extensions.get().map_or("", MatchedPath::as_str),
        origin: Origin {
            address: &address,
            forwarded_for: &forwarded_for,
            client_header: client_header.as_deref().unwrap_or_default(),
            other_forwarding: parts.headers.contains_key(http::header::FORWARDED)
                || parts.headers.contains_key("x-real-ip"),
            ..Origin::default()
        },
        ..Request::default()
    };

    let limits = stage.limits();
    let mut sequence = state.begin_callbacks(stage, &request);
    while let Some(callback) = sequence.next_callback() {
        let callbacks = setup.get_callbacks(&limits[callback.limit_index]);
        sequence.record_result(callbacks.invoke(callback.kind, parts));
    }
    let inputs = sequence.to_inputs(|limit_index| {
        Some(parts.headers.get(limits[limit_index].header()?)?.as_bytes())
    });

    let counts_by_address = |limit_index: usize| {
        let (key, input) = (limits[limit_index].key(), &inputs[limit_index]);
        !input.skip
            && key
                .to_stored_key(input.key, &stage.settings().addresses)
                .is_none()
    };
    if address.is_empty()
        && state.select_limits(stage, &request).any(counts_by_address)
        && setup.gate.client(&request.origin).address().is_none()
    {
        return Err(Error::invalid(
            ErrorCode::NoConnectInfo,
            "a limit counts by address, but the request has no ConnectInfo; serve the app with \
             into_make_service_with_connect_info::<SocketAddr>(), or on a unix socket set \
             trusted_proxies",
        ));
    }
    state.prepare_check(stage, &request, &inputs, None)
}

fn get_peer(parts: &Parts) -> Option<SocketAddr> {
    let extensions = &parts.extensions;
    let real = extensions.get().map(|ConnectInfo(peer)| peer);
    let mock = || extensions.get().map(|MockConnectInfo(peer)| peer);
    // A server other than axum's can insert the bare `SocketAddr`.
    real.or_else(mock).or_else(|| extensions.get()).copied()
}

/// Decoded lossily, so that invalid UTF-8 from a client does not discard a proxy's entry.
fn join_header<'a>(parts: &'a Parts, name: &str) -> Cow<'a, str> {
    let lines = parts.headers.get_all(name).iter();
    lines
        .map(|line| String::from_utf8_lossy(line.as_bytes()))
        .reduce(|joined, line| joined + "," + line)
        .unwrap_or_default()
}

/// The prefix that a nesting router stripped from the path.
fn get_mount(parts: &Parts) -> &str {
    let Some(OriginalUri(original)) = parts.extensions.get() else {
        return "";
    };
    let full_path = original.path();
    full_path
        .strip_suffix(parts.uri.path())
        .unwrap_or(full_path)
}
