use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, Request, StatusCode, request::Builder};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Router};
use tidegate::tower::{Limit, RateLimit, RateLimitBuilder, RateLimitLayer};
use tower_service::Service;

use crate::support::START;

fn builder() -> RateLimitBuilder {
    RateLimitLayer::builder()
        .store("memory://")
        .clock(|| Duration::from_micros(START))
}

fn layer(limit: impl Into<Limit>) -> RateLimitLayer {
    builder().limit(limit).build().unwrap()
}

fn app(layer: RateLimitLayer) -> Router {
    Router::new().route("/ok", any(async || "ok")).layer(layer)
}

fn get(path: &str) -> Builder {
    Request::get(path).extension(ConnectInfo(SocketAddr::from(([203, 0, 113, 7], 50_000))))
}

async fn send(app: &Router, request: Builder) -> Response {
    app.clone()
        .call(request.body(Body::empty()).unwrap())
        .await
        .unwrap()
}

async fn statuses<const N: usize>(app: &Router, request: impl Fn() -> Builder) -> [u16; N] {
    let mut statuses = [0; N];
    for status in &mut statuses {
        *status = send(app, request()).await.status().as_u16();
    }
    statuses
}

async fn text(response: Response) -> String {
    String::from_utf8(to_bytes(response.into_body(), 4096).await.unwrap().into()).unwrap()
}

#[tokio::test]
async fn a_denial_is_a_json_429_with_its_headers() {
    let app = app(layer("1/minute"));
    assert_eq!(
        send(&app, get("/ok")).await.headers()["ratelimit-remaining"],
        "0"
    );
    let denied = send(&app, get("/ok")).await;
    assert_eq!(denied.status(), 429);
    for (name, value) in [
        ("retry-after", "60"),
        ("cache-control", "no-store"),
        ("content-type", "application/json"),
    ] {
        assert_eq!(denied.headers()[name], value);
    }
    assert!(text(denied).await.ends_with(r#""retry_after": 60}"#));
}

#[tokio::test]
async fn counting_by_address_without_connect_info_is_an_error() {
    let response = send(&app(layer("9/minute")), Request::get("/ok")).await;
    assert_eq!(response.status(), 500);
    assert!(
        text(response)
            .await
            .contains("into_make_service_with_connect_info")
    );

    let by_key = app(layer(Limit::new("9/minute").key("header:X-API-Key")));
    assert_eq!(
        statuses(&by_key, || Request::get("/ok").header("x-api-key", "a")).await,
        [200]
    );
    assert_eq!(
        statuses(&by_key, || Request::get("/ok").header("x-api-key", "")).await,
        [500]
    );
}

#[tokio::test]
async fn a_proxys_entry_counts_whatever_bytes_the_client_put_before_it() {
    let app = app(builder()
        .trusted_proxies(1)
        .limit("1/minute")
        .build()
        .unwrap());
    let request = |entries: &[u8]| {
        Request::get("/ok")
            .header("x-forwarded-for", "1.1.1.1")
            .header("x-forwarded-for", HeaderValue::from_bytes(entries).unwrap())
    };
    assert_eq!(statuses(&app, || request(b"198.51.100.1")).await, [200]);
    assert_eq!(
        statuses(&app, || request(b"\xff, 198.51.100.1")).await,
        [429]
    );
    assert_eq!(statuses(&app, || request(b"198.51.100.2")).await, [200]);
}

#[tokio::test]
async fn a_blocked_address_calls_none_of_the_apps_functions() {
    let lookups = Arc::new(AtomicUsize::new(0));
    let counted = lookups.clone();
    let plan = Limit::rule_fn(move |_| Some(format!("{}/hour", 9 + counted.fetch_add(1, Relaxed))));
    let app = app(builder().limit(plan).limit("2/minute").build().unwrap());
    assert_eq!(statuses(&app, || get("/ok")).await, [200, 200, 429, 429]);
    assert_eq!(lookups.load(Relaxed), 2);
}

#[tokio::test]
async fn key_cost_and_skip_come_from_the_request() {
    let limit = Limit::new("4/hour")
        .key_fn(|parts| parts.uri.query().map(str::to_owned))
        .cost_fn(|_| 2)
        .skip(|parts| parts.uri.query() == Some("staff"));
    let app = app(layer(limit));
    assert_eq!(statuses(&app, || get("/ok?alice")).await, [200, 200, 429]);
    assert_eq!(statuses(&app, || get("/ok?bob")).await, [200, 200, 429]);
    assert_eq!(statuses(&app, || get("/ok?staff")).await, [200, 200, 200]);
}

#[tokio::test]
async fn only_responses_that_count_stay_charged() {
    let app = app(layer(
        Limit::new("2/hour").count_when(|head| head.status == 404),
    ));
    assert_eq!(statuses(&app, || get("/ok")).await, [200; 4]);
    assert_eq!(statuses(&app, || get("/missing")).await, [404, 404, 429]);
}

#[tokio::test(start_paused = true)]
async fn an_aborted_request_stays_charged() {
    let stuck = any(std::future::pending::<()>);
    let app = Router::new()
        .route("/", stuck)
        .layer(layer(Limit::new("1/hour").count_when(|_| false)));
    let attempt = || tokio::time::timeout(Duration::from_secs(1), statuses(&app, || get("/")));
    assert!(attempt().await.is_err());
    assert_eq!(attempt().await, Ok([429]));
}

#[tokio::test]
async fn stacked_layers_send_the_tightest_limit_once() {
    for (outer, inner) in [("2/hour", "9/hour"), ("9/hour", "2/hour")] {
        let response = send(&app(layer(inner)).layer(layer(outer)), get("/ok")).await;
        assert_eq!(
            Vec::from_iter(response.headers().get_all("ratelimit-limit")),
            ["2"]
        );
    }
}

#[tokio::test]
async fn a_layer_that_a_request_passes_twice_charges_it_once() {
    let layer = layer("2/hour");
    let app = app(layer.clone()).layer(layer);
    assert_eq!(statuses(&app, || get("/ok")).await, [200, 200, 429]);
}

#[tokio::test]
async fn count_when_of_a_repeated_layer_sees_the_response_where_it_charged() {
    let layer = layer(Limit::new("1/hour").count_when(|head| head.status == 401));
    let reject = map_response(async |_: Response| StatusCode::UNAUTHORIZED);
    let app = app(layer.clone()).layer(reject).layer(layer);
    assert_eq!(statuses(&app, || get("/ok")).await, [401, 429]);
}

#[tokio::test]
async fn key_and_cost_are_not_called_when_rule_gives_none() {
    let limit = Limit::rule_fn(|_| None::<&str>)
        .key_fn(|_| panic!("key was called"))
        .cost_fn(|_| panic!("cost was called"));
    assert_eq!(statuses(&app(layer(limit)), || get("/ok")).await, [200]);
}

#[tokio::test]
async fn stacked_layers_list_every_policy() {
    let outer = builder()
        .headers(["draft-10"])
        .limit(Limit::new("9/hour").name("outer"))
        .build()
        .unwrap();
    let inner = outer
        .sibling()
        .limit(Limit::new("2/s").name("inner"))
        .build()
        .unwrap();
    let response = send(&app(inner).layer(outer), get("/ok")).await;
    assert_eq!(
        response.headers()["ratelimit-policy"],
        r#""outer";q=9;w=3600, "inner";q=2;w=1"#
    );
    assert!(!response.headers().contains_key("ratelimit-limit"));
}

#[tokio::test]
async fn a_handler_settles_a_limit_of_an_outer_layer() {
    let handler = async |Extension(seen): Extension<RateLimit>| {
        assert!(seen.settle("tokns", 1).is_err());
        seen.settle_async("tokens", 100).await.unwrap();
        format!(
            "{} {}",
            seen.name().unwrap(),
            seen.verdict().unwrap().remaining
        )
    };
    let tokens = layer(Limit::new("1000/hour").name("tokens").cost(400));
    let app = Router::new()
        .route("/", any(handler))
        .layer(layer("9999/hour"))
        .layer(tokens);
    assert_eq!(text(send(&app, get("/")).await).await, "tokens 600");
    assert_eq!(text(send(&app, get("/")).await).await, "tokens 500");
}

#[tokio::test]
async fn on_denied_may_answer_and_still_gets_the_headers() {
    let teapot = || Response::builder().status(418).body("tea".to_owned()).ok();
    let app = app(builder()
        .limit("1/minute")
        .on_denied(move |_, _| teapot())
        .build()
        .unwrap());
    send(&app, get("/ok")).await;
    let denied = send(&app, get("/ok")).await;
    assert_eq!(
        (denied.status(), &denied.headers()["retry-after"]),
        (StatusCode::IM_A_TEAPOT, &60.into())
    );
}

#[tokio::test]
async fn a_nested_router_matches_its_own_path_and_the_whole_one() {
    for pattern in ["/ok", "/v1/ok"] {
        let app = Router::new().nest("/v1", app(layer(Limit::new("1/hour").path(pattern))));
        assert_eq!(
            statuses(&app, || get("/v1/ok")).await,
            [200, 429],
            "{pattern}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_holds_each_request_for_its_delay() {
    let app = app(layer("1/s queue 3"));
    for (status, held) in [(200, 0), (200, 1), (200, 2), (429, 0)] {
        let start = tokio::time::Instant::now();
        assert_eq!(statuses(&app, || get("/ok")).await, [status]);
        assert_eq!(start.elapsed().as_secs(), held);
    }
}

#[test]
fn mistakes_are_errors_when_the_layer_is_built() {
    assert!(builder().build().is_err());
    assert!(builder().limit("often").build().is_err());
    assert!(
        builder()
            .limit(Limit::new("1/s").key("user"))
            .build()
            .is_err()
    );
}

#[test]
fn a_sibling_refuses_the_options_of_the_store_that_it_shares() {
    let first = builder()
        .name("shop")
        .max_keys(9)
        .timeout(Duration::from_secs(1));
    let first = first.limit("1/s").build().unwrap();
    let sibling = || first.sibling().limit("1/s");
    for (option, builder) in [
        (".store()", sibling().store("memory://")),
        (".name()", sibling().name("blog")),
        (".timeout()", sibling().timeout(Duration::from_secs(2))),
        (".max_keys()", sibling().max_keys(5)),
        (".clock()", sibling().clock(|| Duration::ZERO)),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(option), "{error}");
    }
    let second = sibling().trusted_proxies(1).build().unwrap();
    let third = second.sibling().limit("1/s").build().unwrap();
    assert!(third.gate().limits()[0].id().starts_with("shop/"));
}

#[test]
fn stored_name_has_the_file_and_the_rule_but_no_line() {
    let expected = format!("{} by ip [1/s]", file!());
    assert_eq!(layer("1/s").gate().limits()[0].id(), expected);
}

#[tokio::test(start_paused = true)]
async fn dropped_request_frees_its_queue_position() {
    let app = app(layer("1/s queue 2"));
    assert_eq!(statuses(&app, || get("/ok")).await, [200]);
    let request = tokio::time::timeout(Duration::from_millis(10), send(&app, get("/ok")));
    assert!(request.await.is_err());
    tokio::task::yield_now().await;
    assert_eq!(statuses(&app, || get("/ok")).await, [200, 429]);
}
