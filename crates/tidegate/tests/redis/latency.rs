//! A distant server, with TLS, a password and a database: a call fits in `timeout`, but a handshake
//! does not.

use std::thread::scope;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidegate::Call;

use crate::proxy::DelayingProxy;
use crate::server::wait_until;
use crate::support::*;
use crate::tls::Certificates;

const LIMIT: u64 = 1_000_000;

/// Each of 8 threads, then each of 200 async callers, makes `call_count` calls in turn.
fn assert_exact_once_connected(round_trip: Duration, timeout: Duration, call_count: usize) {
    record_log();
    let certificates = Certificates::create();
    let (_server, tls_port) = certificates.start_server("signed", "requirepass secret");
    let proxy = DelayingProxy::start(tls_port, round_trip);
    let authority = certificates.get_path("ca");
    let url = format!(
        "rediss://:secret@localhost:{}/1?ca_file={authority}",
        proxy.port
    );
    let builder = builder(&url, &format!("{LIMIT}/hour fixed"));
    let limiter = builder.timeout(timeout).build().unwrap();
    let started_at = Instant::now();
    wait_until("the connection", || {
        !limiter.peek("key").unwrap().is_degraded()
    });
    let connect_duration = started_at.elapsed();

    let is_degraded = |hit: tidegate::Result<tidegate::Decision>| hit.unwrap().is_degraded();
    let blocking_degraded: usize = scope(|scope| {
        let run_client = || {
            (0..call_count)
                .filter(|_| is_degraded(limiter.hit("key")))
                .count()
        };
        let threads = [(); 8].map(|()| scope.spawn(run_client));
        threads.into_iter().map(|it| it.join().unwrap()).sum()
    });
    let run_client = async |_| {
        let mut degraded_count = 0;
        for _ in 0..call_count {
            degraded_count += usize::from(is_degraded(limiter.hit_async("key", Call::new()).await));
        }
        degraded_count
    };
    let async_degraded: usize = block_on(join_all((0..200).map(run_client))).iter().sum();
    println!(
        "round trip {round_trip:?}: exact after {connect_duration:?}; degraded: {blocking_degraded} \
         of {} blocking and {async_degraded} of {} async calls",
        8 * call_count,
        200 * call_count
    );
    assert_eq!((blocking_degraded, async_degraded), (0, 0));
    assert_eq!(
        limiter.peek("key").unwrap().remaining(),
        LIMIT - 208 * call_count as u64
    );
    assert_eq!(proxy.get_connection_count(), 1);
    assert_eq!(
        count_log_lines(&format!(":{} is unavailable", proxy.port)),
        0
    );
}

/// Scaled up, so that a loaded machine has a margin of 450 ms.
#[test]
fn a_handshake_longer_than_the_timeout_completes_and_does_not_open_the_breaker() {
    assert_exact_once_connected(Duration::from_millis(300), Duration::from_millis(750), 2);
}

#[test]
#[ignore = "slow: make proofs"]
fn no_decision_is_degraded_at_round_trips_up_to_200_ms() {
    let _guard = crate::faults::lock_timing();
    for round_trip in [55, 130, 200].map(Duration::from_millis) {
        assert_exact_once_connected(round_trip, Duration::from_millis(250), 20);
    }
}
