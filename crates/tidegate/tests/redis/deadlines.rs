//! Async calls that share a round trip, each with a deadline of its own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use tidegate::{Call, OnStoreError};

use crate::server::{LONG_TIMEOUT, Server};
use crate::support::*;

/// Half of it is the margin for a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(4);

/// Forwards one connection to a server, and withholds each reply until `release_reply`.
struct Proxy {
    url: String,
    held: Receiver<()>,
    releases: Sender<()>,
}

impl Proxy {
    fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let mut server = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        let ((hold, held), (releases, released)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from, &mut to));
            let mut reply = [0; 4096];
            while let Ok(length @ 1..) = server.read(&mut reply)
                && hold.send(()).is_ok()
                && released.recv().is_ok()
                && client.write_all(&reply[..length]).is_ok()
            {}
        });
        Self {
            url,
            held,
            releases,
        }
    }

    fn wait_for_reply(&self) {
        self.held.recv_timeout(LONG_TIMEOUT).unwrap();
    }

    fn release_reply(&self) {
        self.releases.send(()).unwrap();
    }
}

/// An old call waits for a slow handshake, and expires while its batch is in flight. A fresh call
/// joins that batch if `shares_batch`, and otherwise starts while it is in flight.
fn assert_only_old_call_times_out(shares_batch: bool) {
    let server = Server::new(REDIS);
    let proxy = Proxy::to(&server);
    let limiter = builder(&proxy.url, "9/hour")
        .timeout(TIMEOUT)
        .on_store_error(OnStoreError::Raise)
        .build()
        .unwrap();
    let start = |key| {
        let mut call = Box::pin(limiter.hit_async(key, Call::new()));
        assert!(call.as_mut().now_or_never().is_none());
        call
    };

    let old = start("old");
    proxy.wait_for_reply();
    thread::sleep(TIMEOUT / 2);
    let fresh = shares_batch.then(|| start("fresh"));
    proxy.release_reply();
    proxy.wait_for_reply();
    let fresh = fresh.unwrap_or_else(|| start("fresh"));

    assert_eq!(block_on(old).unwrap_err().code(), "store_timeout");
    (0..3).for_each(|_| proxy.release_reply());
    assert_eq!(block_on(fresh).unwrap().remaining(), 8);
    assert_eq!(limiter.hit("fresh").unwrap().remaining(), 7);
}

#[test]
fn a_call_does_not_time_out_with_an_older_one_in_its_batch() {
    assert_only_old_call_times_out(true);
}

#[test]
fn time_spent_in_the_queue_does_not_open_the_breaker() {
    assert_only_old_call_times_out(false);
}
