//! Error replies and lost connections: which raise, which are outages, and which open the breaker.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use tidegate::Call;

use crate::proxy::DelayingProxy;
use crate::server::{Server, wait_until};
use crate::support::*;

/// The address of a mock that accepts one connection, and replies `error` to each read.
fn serve_error(error: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        while let Ok(1..) = client.read(&mut [0; 4096])
            && client.write_all(format!("-{error}\r\n").as_bytes()).is_ok()
        {}
    });
    address
}

#[test]
fn an_unknown_error_reply_at_start_up_is_an_outage() {
    for error in [
        "ERR max requests limit exceeded. Limit: 500000, Usage: 500000",
        "ERR internal error",
        "no upstream host",
        "LOADING Redis is loading the dataset in memory",
    ] {
        for start in ["redis://", "redis://:secret@", "redis+cluster://"] {
            let limiter = build_fallback_limiter(&format!("{start}{}", serve_error(error)), "1/s");
            assert!(limiter.hit("key").unwrap().is_degraded(), "{start} {error}");
        }
    }
}

#[test]
fn a_settlement_that_the_server_rejected_can_be_repeated() {
    for program in list_programs() {
        let server = Server::new(program);
        let limiter = build_strict_limiter(&server.url(), "10/hour");
        let mut decision = limiter.hit("key").unwrap();
        server.run("CONFIG SET maxmemory 1");
        let error = limiter.settle("key", &mut decision, 4).unwrap_err();
        assert!(error.to_string().contains("OOM"), "{error}");
        server.run("CONFIG SET maxmemory 0");
        wait_until("recovery", || limiter.peek("key").is_ok());
        limiter.settle("key", &mut decision, 4).unwrap();
        assert_eq!(limiter.peek("key").unwrap().remaining(), 6, "{program}");
    }
}

#[test]
fn a_dropped_connection_fails_only_the_call_in_flight() {
    record_log();
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "10/hour");
    assert_eq!(limiter.hit("key").unwrap().remaining(), 9);
    server.run("CLIENT PAUSE 60000 WRITE");
    let mut in_flight = Box::pin(limiter.hit_async("key", Call::new()));
    assert!(in_flight.as_mut().now_or_never().is_none());
    wait_until("the call to block", || {
        server.get_info_value("blocked_clients:") == 1
    });
    server.run("CLIENT KILL TYPE normal");
    server.run("CLIENT UNPAUSE");
    assert_eq!(block_on(in_flight).unwrap_err().code(), "store_unavailable");
    assert_eq!(limiter.hit("key").unwrap().remaining(), 8);
    assert_eq!(
        count_log_lines(&format!(":{} is unavailable", server.port)),
        0
    );
}

#[test]
fn the_breaker_stays_open_on_a_demoted_primary_until_the_endpoint_moves() {
    record_log();
    for program in list_programs() {
        let (old, new) = (Server::new(program), Server::new(program));
        let endpoint = DelayingProxy::start(old.port, Duration::ZERO);
        let url = format!("redis://127.0.0.1:{}", endpoint.port);
        let limiter = build_strict_limiter(&url, "10/hour");
        assert!(limiter.hit("key").unwrap().is_allowed());
        old.run(&format!("REPLICAOF 127.0.0.1 {}", new.port));
        assert!(
            limiter
                .hit("key")
                .unwrap_err()
                .to_string()
                .contains("READONLY")
        );
        wait_until("two probes", || endpoint.get_connection_count() >= 3);
        endpoint.set_target_port(new.port);
        wait_until("recovery", || limiter.hit("key").is_ok());
        assert_eq!(new.keys().len(), 1);
        assert_eq!(
            count_log_lines(&format!(":{} has recovered", endpoint.port)),
            1,
            "{program}"
        );
    }
}
