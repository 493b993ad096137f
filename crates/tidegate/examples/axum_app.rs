//! An axum app with a limited login and a limited API.
//!
//! ```sh
//! PORT=8000 cargo run --example axum_app --features tower
//! curl -i -X POST localhost:8000/login
//! curl -i -H 'X-API-Key: demo' localhost:8000/api/orders
//! ```

use std::error::Error;
use std::net::SocketAddr;

use axum::routing::{get, post};
use axum::{Extension, Router};
use tidegate::tower::{Limit, RateLimit, RateLimitLayer};
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let limits = RateLimitLayer::builder()
        .name("example")
        .limit(Limit::new("5/minute").path("/login"))
        // An invented key gets a budget of its own, so the address is limited too.
        .limit(Limit::new("1000/minute").path("/api/*"))
        .limit(
            Limit::new("5/s burst 20")
                .path("/api/*")
                .key("header:X-API-Key"),
        )
        .build()?;
    let app = Router::new()
        .route("/login", post(async || "Welcome.\n"))
        .route("/api/orders", get(orders))
        .layer(limits);

    let port = std::env::var("PORT").map_or(Ok(8000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await?;
    Ok(())
}

async fn orders(Extension(rate_limit): Extension<RateLimit>) -> String {
    match rate_limit.verdict() {
        Some(verdict) => format!("No orders. {} requests remain.\n", verdict.remaining),
        None => "No orders.\n".to_owned(),
    }
}
