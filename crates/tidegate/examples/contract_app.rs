//! The axum app of the black-box HTTP suite. `tests/http/README.md` is its contract.

use std::convert::Infallible;
use std::env;
use std::error::Error;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Json, Router};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tidegate::http::Gate;
use tidegate::tower::{Limit, RateLimit, RateLimitLayer};
use tokio::net::TcpListener;

const PLAIN_ROUTES: &str = "/free /login /read /api/orders /api/users /global /shared/a /shared/b \
    /plan /cost /skip /message /custom /shadow/only /shadow/enforced /ban /tuple /own /cors \
    /each/a/{id} /each/b";

#[derive(Clone)]
struct User(String);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    env_logger::Builder::new()
        .filter_level(log::LevelFilter::Info)
        .init();
    let app = app()?.into_make_service_with_connect_info::<SocketAddr>();
    let listener = TcpListener::bind(("127.0.0.1", env::var("PORT")?.parse()?)).await?;
    Ok(axum::serve(listener, app).await?)
}

fn app() -> Result<Router, tidegate::Error> {
    let site = site_layer()?;
    let by_user =
        Limit::new("2/hour").key_fn(|parts| Some(parts.extensions.get::<User>()?.0.clone()));
    let account = site.sibling().limit(by_user).build()?;
    let create_twin = |path| {
        site.sibling()
            .limit(Limit::new("2/hour").path(path))
            .build()
    };
    let plain = PLAIN_ROUTES.split_whitespace();
    Ok(plain
        .fold(Router::new(), |router, path| router.route(path, any(ok)))
        .route(
            "/items/{id}",
            any(ok).layer(site.sibling().limit("3/hour").build()?),
        )
        .route(
            "/loose",
            any(ok).layer(site.sibling().limit("10/hour").build()?),
        )
        .route("/account", any(ok).layer((from_fn(authenticate), account)))
        .route("/guarded/account", any(ok).layer(from_fn(authenticate)))
        .route(
            "/refund",
            any(ok).layer(site.sibling().limit("1/hour").build()?),
        )
        .route("/twin/a", any(ok).layer(create_twin("/twin/a")?))
        .route("/twin/b", any(ok).layer(create_twin("/twin/b")?))
        .route("/confirm", any(guess))
        .route(
            "/abandon",
            any(async |headers: HeaderMap| report("handled", &headers)),
        )
        .route("/basic", any(basic))
        .route("/guess", any(guess))
        .route(
            "/broken",
            any(async |headers: HeaderMap| report("reached", &headers)),
        )
        .route("/stream", any(streamed))
        .route("/queue", any(stamped))
        .route("/slow-queue", any(stamped))
        .route("/peek", any(peek))
        .route("/reset", any(reset))
        .with_state(site.gate().clone())
        .layer(site)
        .layer(from_fn(apply_cors))
        .layer(from_fn(answer_panics_with_500)))
}

fn site_layer() -> Result<RateLimitLayer, tidegate::Error> {
    let at = |path, rule| Limit::new(rule).path(path);
    let user = |parts: &Parts| Some(header(&parts.headers, "x-user")?.to_owned());
    let mut builder = RateLimitLayer::builder()
        .timeout(Duration::from_secs(30))
        .exempt_addresses(["127.255.0.0/16"])
        .on_denied(|parts, _| {
            header(&parts.headers, "x-custom")?;
            Response::builder().status(418).body("custom".into()).ok()
        })
        .limit(at("/basic", "3/hour").name("basic"))
        .limit(at("/login", "3/hour"))
        .limit(at("/read", "2/hour").methods(["GET"]))
        .limit(at("/api/*", "5/hour").name("api-address"))
        .limit(
            at("/api/*", "2/hour")
                .name("api-key")
                .key("header:X-API-Key"),
        )
        .limit(at("/global", "2/hour").key("global"))
        .limit(at("/shared/a", "2/hour").name("shared"))
        .limit(at("/shared/b", "2/hour").name("shared"))
        .limit(at("/items/*", "10/hour"))
        .limit(at("/loose", "2/hour"))
        .limit(at("/account", "4/hour"))
        .limit(at("/plan", "6/hour"))
        .limit(Limit::rule_fn(plan).path("/plan").key_fn(user))
        .limit(
            at("/cost", "10/hour").cost_fn(|parts| number(&parts.headers, "x-cost").unwrap_or(1)),
        )
        .limit(at("/skip", "1/hour").skip(|parts| parts.headers.contains_key("x-skip")))
        .limit(
            at("/guess", "3/hour")
                .name("guess")
                .count_when(|head| head.status == 401),
        )
        .limit(at("/broken", "1/hour").key_fn(|_| panic!("the key function is broken")))
        .limit(at("/message", "1/hour").message("Slow down, \"please\"."))
        .limit(at("/custom", "1/hour"))
        .limit(at("/shadow/*", "1/hour").name("trial").shadow(true))
        .limit(at("/shadow/enforced", "3/hour"))
        .limit(
            at("/ban", "1/hour")
                .name("ban")
                .ban(Duration::from_secs(24 * 3600)),
        )
        .limit(at("/stream", "1000/hour").name("tokens").cost(400))
        .limit(at("/queue", "20/s queue 20"))
        .limit(at("/slow-queue", "1/minute queue 3"))
        .limit(
            at("/guarded/*", "2/hour")
                .skip(|parts| parts.headers.contains_key("x-skip"))
                .cost_fn(|_| 1),
        )
        .limit(at("/refund", "4/hour").key("header:X-Tenant"))
        .limit(at("/tuple", "2/hour").key_fn(|parts| {
            Some(format!(
                "{:?}",
                ["x-user", "x-tenant"].map(|name| header(&parts.headers, name))
            ))
        }))
        .limit(
            at("/own", "1/hour")
                .on_denied(|_, _| Response::builder().status(409).body("own".into()).ok()),
        )
        .limit(
            at("/confirm", "2/hour")
                .ban(Duration::from_secs(24 * 3600))
                .count_when(|head| head.status == 401),
        )
        .limit(at("/abandon", "1/s queue 4"))
        .limit(at("/cors", "2/hour"))
        .limit(at("/each/*", "2/hour").per_route(true));
    if let Ok(name) = env::var("CLIENT_ADDRESS_HEADER") {
        builder = builder.client_address_header(name);
    }
    if let Ok(name) = env::var("APP_NAME") {
        builder = builder.name(name);
    }
    if let Ok(proxies) = env::var("TRUSTED_PROXIES") {
        builder = builder.trusted_proxies(proxies);
    }
    if let Ok(set) = env::var("HEADERS") {
        builder = builder.headers([set.as_str()]);
    }
    builder.build()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    header(headers, name)?.parse().ok()
}

fn report(event: &str, headers: &HeaderMap) {
    println!("{event} {}", header(headers, "x-trace").unwrap_or_default());
}

fn plan(parts: &Parts) -> Option<&'static str> {
    report("plan", &parts.headers);
    match header(&parts.headers, "x-plan") {
        Some("member") => Some("4/hour"),
        Some("staff") => None,
        _ => Some("2/hour"),
    }
}

async fn answer_panics_with_500(request: Request, next: Next) -> Result<Response, StatusCode> {
    let served = AssertUnwindSafe(next.run(request)).catch_unwind().await;
    served.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn apply_cors(request: Request, next: Next) -> Response {
    if request.uri().path() != "/cors" {
        return next.run(request).await;
    }
    let allow_origin = [("access-control-allow-origin", "*")];
    if request
        .headers()
        .contains_key("access-control-request-method")
    {
        return (allow_origin, StatusCode::NO_CONTENT).into_response();
    }
    (allow_origin, next.run(request).await).into_response()
}

async fn authenticate(mut request: Request, next: Next) -> Result<Response, StatusCode> {
    report("authenticate", request.headers());
    let user = header(request.headers(), "x-user").ok_or(StatusCode::UNAUTHORIZED)?;
    let user = User(user.to_owned());
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
}

async fn ok() -> Json<Value> {
    Json(json!({"ok": true}))
}

async fn basic(Extension(rate_limit): Extension<RateLimit>) -> Json<Value> {
    Json(json!({"remaining": rate_limit.verdict().map(|verdict| verdict.remaining)}))
}

async fn guess(headers: HeaderMap) -> StatusCode {
    report("guess", &headers);
    tokio::time::sleep(Duration::from_millis(
        number(&headers, "x-wait-ms").unwrap_or(0),
    ))
    .await;
    match header(&headers, "x-password") {
        Some("right") => StatusCode::OK,
        _ => StatusCode::UNAUTHORIZED,
    }
}

async fn streamed(Extension(rate_limit): Extension<RateLimit>, headers: HeaderMap) -> Body {
    let settle = async move {
        if let Some(tokens) = number(&headers, "x-tokens") {
            rate_limit
                .settle_async("tokens", tokens)
                .await
                .expect("the store answers");
            report("settled", &headers);
        }
        ""
    };
    let chunks = stream::iter(["one", "two", "three"]).chain(stream::once(settle));
    Body::from_stream(chunks.map(Ok::<_, Infallible>))
}

async fn stamped() -> Json<Value> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Json(json!({"at": now.as_secs_f64()}))
}

fn target(headers: &HeaderMap) -> (&str, &[u8]) {
    let text = |name| header(headers, name).unwrap_or_default();
    (text("x-name"), text("x-key").as_bytes())
}

async fn peek(State(gate): State<Gate>, headers: HeaderMap) -> Response {
    let (name, key) = target(&headers);
    match gate.peek_async(name, key, None, None).await {
        Ok(decision) => Json(json!({"remaining": decision.remaining()})).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn reset(State(gate): State<Gate>, headers: HeaderMap) -> Result<(), (StatusCode, String)> {
    let (name, key) = target(&headers);
    let reset = gate.reset_async(name, key).await;
    reset.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
