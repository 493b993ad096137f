//! Round trips and connections.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tidegate::Call;
use tidegate::binding::Mode;

use crate::proxy::DelayingProxy;
use crate::server::{Server, wait_until};
use crate::support::*;

/// Excludes the connection that sends `INFO`.
fn count_clients(server: &Server) -> u64 {
    server.get_info_value("connected_clients:") - 1
}

#[test]
fn a_decision_is_one_script_however_many_rules_and_layers() {
    let server = Server::new(REDIS);
    let store = open_store(&server.url());
    let limits = ["a", "b"]
        .map(|name| Limit::with_defaults(&store, name, "50/s; 50/hour fixed; 9/s burst 50"));
    for _ in 0..10 {
        store
            .decide(
                Mode::Hit,
                &[limits[0].check("x", 1), limits[1].check("y", 1)],
                None,
            )
            .unwrap();
    }
    assert_eq!(server.count_script_calls(), 10);
}

#[test]
fn concurrent_calls_share_scripts_and_keep_their_order() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "1000/hour");
    let mut calls: Vec<_> = (0..640)
        .map(|_| Box::pin(limiter.hit_async("key", Call::new())))
        .collect();
    server.suspend();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    server.resume();
    let remaining = block_on(join_all(calls))
        .into_iter()
        .map(|decision| decision.unwrap().remaining());
    assert!(remaining.eq((360..1000).rev()));
    assert!(
        server.count_script_calls() < 64,
        "{}",
        server.count_script_calls()
    );
}

#[test]
fn the_queue_is_bounded_and_abandoned_calls_in_it_are_not_sent() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "1000000/hour fixed");
    assert!(limiter.hit("key").unwrap().is_allowed());
    server.run("CLIENT PAUSE 60000 WRITE");
    let mut waiting = Vec::new();
    let rejected = (0..70_000).find_map(|_| {
        waiting.push(Box::pin(limiter.hit_async("key", Call::new())));
        waiting.last_mut()?.now_or_never()
    });
    drop(waiting);
    let error = rejected.unwrap().unwrap_err();
    assert_eq!(error.code(), "store_full");
    assert!(
        error.to_string().contains("65536 calls are waiting"),
        "{error}"
    );
    server.run("CLIENT UNPAUSE");
    wait_until("capacity in the queue", || {
        block_on(limiter.peek_async("key", Call::new())).is_ok()
    });
    // Only the calls that were in flight: 2,048, and at most one more batch.
    assert!(limiter.peek("key").unwrap().remaining() >= 1_000_000 - 1 - 2_048 - 256);
}

#[test]
fn the_excess_of_a_burst_is_denied_and_does_not_open_the_breaker() {
    record_log();
    let server = Server::new(REDIS);
    // At about 2,000 calls a round trip, the burst takes longer than the timeout.
    let proxy = DelayingProxy::start(server.port, Duration::from_millis(500));
    let url = format!("redis://127.0.0.1:{}", proxy.port);
    let builder = builder(&url, "5/hour").timeout(Duration::from_secs(2));
    let limiter = builder.build().unwrap();
    assert!(!limiter.peek("key").unwrap().is_degraded());
    let hits = (0..15_000).map(|index| limiter.hit_async((index % 100).to_string(), Call::new()));
    let hits: Vec<_> = (block_on(join_all(hits)).into_iter().map(Result::unwrap)).collect();
    assert_eq!(hits.iter().filter(|hit| hit.is_allowed()).count(), 500);
    assert!(hits.iter().any(|hit| hit.is_degraded()));
    assert_eq!(
        count_log_lines(&format!(":{} is unavailable", proxy.port)),
        0
    );
}

#[test]
fn a_settlement_is_sent_although_its_future_and_its_limiter_are_dropped() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "10/hour");
    let mut decisions = [(); 2].map(|()| limiter.hit("key").unwrap());
    // Both settlements have to wait in the queue, for a connection and then for the script.
    server.run("SCRIPT FLUSH");
    server.run("CLIENT KILL TYPE normal");
    server.suspend();
    for (decision, cost) in decisions.iter_mut().zip([0, 5]) {
        let settlement = limiter.settle_async("key", decision, Call::new().cost(cost));
        assert!(settlement.now_or_never().is_none());
    }
    drop(limiter);
    server.resume();
    let observer = build_strict_limiter(&server.url(), "10/hour");
    wait_until("the settlements", || {
        observer.peek("key").unwrap().remaining() == 5
    });
}

#[test]
fn a_thousand_threads_share_one_connection_and_keep_an_exact_count() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "2500/hour");
    let connection_count = server.get_info_value("total_connections_received:");
    let barrier = std::sync::Barrier::new(1000);
    let admitted: usize = std::thread::scope(|scope| {
        let run_client = || {
            barrier.wait();
            count_admitted(&limiter, "key", 3)
        };
        let threads: Vec<_> = (0..1000).map(|_| scope.spawn(run_client)).collect();
        threads.into_iter().map(|it| it.join().unwrap()).sum()
    });
    assert_eq!(admitted, 2500);
    // The limiter's, and the one that sends `INFO`.
    assert_eq!(
        server.get_info_value("total_connections_received:"),
        connection_count + 2
    );
}

#[tokio::test]
async fn a_blocking_call_and_a_drop_work_inside_a_tokio_runtime() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "3/hour");
    assert_eq!(count_admitted(&limiter, "key", 2), 2);
    let decision = limiter.hit_async("key", Call::new()).await.unwrap();
    assert_eq!(decision.remaining(), 0);
    drop(limiter);
    wait_until("no connection", || count_clients(&server) == 0);
}

#[test]
fn limiters_share_a_connection_until_the_last_is_closed() {
    let server = Server::new(REDIS);
    let mut limiters: Vec<_> = (0..20)
        .map(|number| build_strict_limiter(&format!("{}?prefix={number}:", server.url()), "9/s"))
        .collect();
    wait_until("no connection", || count_clients(&server) == 0);
    for limiter in &limiters {
        let _ = (
            limiter.hit("key").unwrap(),
            block_on(limiter.hit_async("key", Call::new())).unwrap(),
        );
    }
    wait_until("one connection", || count_clients(&server) == 1);

    let last = limiters.pop().unwrap();
    limiters[0].close();
    assert_eq!(limiters[0].hit("key").unwrap_err().code(), "store_closed");
    drop(limiters);
    assert!(last.hit("key").unwrap().is_allowed());
    last.close();
    wait_until("no connection", || count_clients(&server) == 0);
}

#[test]
fn a_flushed_script_or_a_connection_closed_while_idle_goes_unnoticed() {
    let server = Server::new(VALKEY);
    let limiter = build_strict_limiter(&server.url(), "9/hour");
    let remaining = ["PING", "SCRIPT FLUSH", "CLIENT KILL TYPE normal"].map(|command| {
        server.run(command);
        std::thread::sleep(Duration::from_millis(2));
        limiter.hit("key").unwrap().remaining()
    });
    assert_eq!(remaining, [8, 7, 6]);
}

#[test]
fn a_calendar_rule_works_on_the_servers_clock() {
    let server = Server::new(REDIS);
    let decision = build_strict_limiter(&server.url(), "5/day calendar")
        .hit("key")
        .unwrap();
    let (seconds, _): (u64, u64) = server.query("TIME");
    let past_midnight = (seconds + decision.reset_after().as_secs() + 2) % 86_400;
    assert!(past_midnight < 60, "{past_midnight}");
}
