//! What a binding reports about its process, since only the language runtime can tell.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The program that this process runs, and how it is served.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Role {
    /// The application's script, package or executable.
    pub program: PathBuf,
    /// Distinguishes applications within one `program`, such as `"wsgi:admin"`.
    pub entry_point: String,
    /// Distinguishes running instances of one application.
    pub service: Service,
    /// The multi-process server that this process is a worker of.
    pub master: Option<Master>,
    /// Whether threads that cannot share a limiter object, as in Node, have loaded the library.
    pub has_isolated_threads: bool,
}

/// The evidence that a process belongs to a served application.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Service {
    /// None so far: a script, or a server that has not started.
    #[default]
    None,
    /// None so far, and nothing may be saved: an in-process test client, or a preloading master.
    Transient,
    /// A test runner is running in this process.
    Test,
    /// The server's configured addresses, each `HOST:PORT` or a socket's path.
    Addresses(Vec<String>),
    /// The instance's name in a process manager or task queue.
    Named(String),
    /// The process is served if process `pid` has a listening socket.
    Sockets {
        /// This process, or the one that accepts its connections.
        pid: u32,
        /// Addresses that this process was explicitly told to listen on.
        known_addresses: Vec<String>,
        /// Ports that identify nothing: a debugger's, and those bound as port 0.
        ignored_ports: Vec<u16>,
    },
}

impl Service {
    /// [`Service::Sockets`] for any listening socket of this process.
    pub fn own_sockets() -> Self {
        Self::Sockets {
            pid: std::process::id(),
            known_addresses: Vec::new(),
            ignored_ports: Vec::new(),
        }
    }
}

/// The process that starts and outlives a server's workers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Master {
    /// The server's name, for the log.
    pub server: String,
    /// Its process id.
    pub pid: u32,
    /// Distinguishes the applications that it runs.
    pub application: String,
}

static DETECTOR: OnceLock<fn() -> Option<Role>> = OnceLock::new();
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// Sets the function that finds the [`Role`]. Only the first call has an effect.
///
/// `detect` runs on a thread that uses a store. If it returns `None`, as for a worker that is still
/// starting, that call uses memory and the next one repeats the detection.
pub fn detect_role_with(detect: fn() -> Option<Role>) {
    DETECTOR.get_or_init(|| detect);
}

/// Makes each store whose choice is provisional repeat the detection at its next call.
pub fn notify_role_change() {
    EPOCH.fetch_add(1, Release);
}

/// A number that [`notify_role_change`] increments. It is never 0.
#[inline]
pub(super) fn get_epoch() -> u64 {
    EPOCH.load(Acquire)
}

pub(super) fn detect_role() -> Option<Role> {
    DETECTOR
        .get()
        .map_or_else(|| Some(detect_rust_role()), |detect| detect())
}

fn detect_rust_role() -> Role {
    let executable = std::env::current_exe().unwrap_or_default();
    let executable = executable.to_string_lossy();
    Role {
        // Linux appends this suffix once a deployment has replaced the file.
        program: executable.trim_end_matches(" (deleted)").into(),
        service: Service::own_sockets(),
        ..Role::default()
    }
}
