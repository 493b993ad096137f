//! HTTP limits on Redis.

use tidegate::OnStoreError;
use tidegate::binding::http::{
    Gate, GateOptions, HeaderValue, LimitOptions, Request, RequestState,
};

use crate::server::Server;
use crate::support::*;

#[test]
fn draft_10_gives_the_time_until_the_oldest_request_expires() {
    let server = Server::new(REDIS);
    let gate = Gate::new(GateOptions {
        store: Some(server.url()),
        name: Some("shop".into()),
        headers: Some(vec!["draft-10".into()]),
        timeout: Some(std::time::Duration::from_secs(30)),
        on_store_error: Some(OnStoreError::Raise),
        ..GateOptions::default()
    });
    let stage = gate
        .unwrap()
        .stage("app", vec![LimitOptions::new("9/minute")])
        .unwrap();
    for (seconds, remaining, more_after) in [(0, 8, 60), (10, 7, 50), (20, 6, 40), (65, 6, 5)] {
        let (mut state, now) = (RequestState::default(), (1_000 + seconds) * 1_000_000);
        let check = state.prepare_check(&stage, &Request::default(), &[], Some(now));
        let _ = state.record(check.unwrap().run().unwrap());
        let expected = format!(r#""9/minute";r={remaining};t={more_after}"#);
        assert_eq!(
            state.headers().last(),
            Some(("RateLimit", HeaderValue::List(&expected)))
        );
    }
}
