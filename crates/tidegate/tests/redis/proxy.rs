//! A loopback proxy that adds latency, as a distant server has.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

pub struct DelayingProxy {
    pub port: u16,
    state: Arc<ProxyState>,
}

struct ProxyState {
    target_port: AtomicU16,
    connection_count: AtomicUsize,
    is_stopped: AtomicBool,
}

impl DelayingProxy {
    /// Each connection first waits `round_trip` once, in place of a TCP handshake.
    pub fn start(target_port: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(ProxyState {
            target_port: target_port.into(),
            connection_count: 0.into(),
            is_stopped: false.into(),
        });
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            while let Ok((client, _)) = listener.accept()
                && !shared.is_stopped.load(SeqCst)
            {
                shared.connection_count.fetch_add(1, SeqCst);
                let server = TcpStream::connect(("127.0.0.1", shared.target_port.load(SeqCst)));
                let server = server.unwrap();
                thread::spawn(move || {
                    thread::sleep(round_trip);
                    forward_with_delay(&client, &server, round_trip / 2);
                    forward_with_delay(&server, &client, round_trip / 2);
                });
            }
        });
        Self { port, state }
    }

    /// Affects new connections only, as a DNS change does.
    pub fn set_target_port(&self, port: u16) {
        self.state.target_port.store(port, SeqCst);
    }

    pub fn get_connection_count(&self) -> usize {
        self.state.connection_count.load(SeqCst)
    }
}

impl Drop for DelayingProxy {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        // Wakes the listener.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Each chunk is delayed from its own arrival, so delays do not add up.
fn forward_with_delay(source: &TcpStream, destination: &TcpStream, delay: Duration) {
    let [mut source, mut destination] = [source, destination].map(|it| it.try_clone().unwrap());
    destination.set_nodelay(true).unwrap();
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 65_536];
        while let Ok(length @ 1..) = source.read(&mut buffer)
            && (sender.send((Instant::now() + delay, buffer[..length].to_vec()))).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due_at, chunk) in chunks {
            thread::sleep(due_at.saturating_duration_since(Instant::now()));
            if destination.write_all(&chunk).is_err() {
                break;
            }
        }
        let _ = destination.shutdown(Shutdown::Both);
    });
}
