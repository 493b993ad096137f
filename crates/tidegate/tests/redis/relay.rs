//! A loopback relay to a server, which a test can disconnect or make lose replies.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use crate::server::find_free_port;

/// The header of a script argument that holds batches or a settlement: one repetition, then "m".
const SEQUENCE_HEADER: &[u8] = b"\r\n\x01m";

pub struct Relay {
    port: u16,
    pub state: Arc<RelayState>,
}

#[derive(Default)]
pub struct RelayState {
    is_disconnected: AtomicBool,
    is_stopped: AtomicBool,
    /// This many sequences are executed, and then lose their connection in place of a reply.
    pub lost_reply_count: AtomicUsize,
    clients: Mutex<Vec<TcpStream>>,
}

impl Relay {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", find_free_port())).unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        let state = Arc::clone(&relay.state);
        spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !state.is_stopped.load(SeqCst)) {
                let mut clients = state.clients.lock().unwrap();
                if !state.is_disconnected.load(SeqCst)
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", server_port))
                {
                    clients.push(client.try_clone().unwrap());
                    forward(client, server, Arc::clone(&state));
                }
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Closes every connection, and each new one until [`reconnect`](Self::reconnect).
    pub fn disconnect(&self) {
        self.state.is_disconnected.store(true, SeqCst);
        for client in self.state.clients.lock().unwrap().drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn reconnect(&self) {
        self.state.is_disconnected.store(false, SeqCst);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        self.disconnect();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn forward(client: TcpStream, server: TcpStream, state: Arc<RelayState>) {
    let (reply_source, reply_target) = (server.try_clone().unwrap(), client.try_clone().unwrap());
    spawn(move || copy_bytes(&reply_source, &reply_target, |_| {}));
    spawn(move || {
        copy_bytes(&client, &server, |request| {
            let is_sequence = (request.windows(4)).any(|bytes| bytes == SEQUENCE_HEADER);
            let decrement = |count: usize| count.checked_sub(is_sequence.into());
            let result = (state.lost_reply_count).fetch_update(SeqCst, SeqCst, decrement);
            if is_sequence && result.is_ok() {
                let _ = client.shutdown(Shutdown::Both);
            }
        });
    });
}

fn copy_bytes(mut source: &TcpStream, mut target: &TcpStream, inspect: impl Fn(&[u8])) {
    target.set_nodelay(true).unwrap();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = source.read(&mut buffer) {
        inspect(&buffer[..length]);
        if target.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = target.shutdown(Shutdown::Write);
}
