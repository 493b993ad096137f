//! A client that runs one [`Script`] on a single server, under Sentinel or on a Cluster.
//!
//! It adds routing, batching, deadlines and circuit breaking to the `redis` crate's multiplexed
//! connection. Arguments and replies are opaque bytes: nothing here depends on the rest of the
//! store. A `Request` goes from the `Topology` to a `Node`'s queue, and is sent in a `Batch`.

mod batch;
mod breaker;
mod connection;
mod context;
mod error;
#[cfg(fuzzing)]
mod fuzzing;
mod log_queue;
mod node;
mod refresher;
mod request;
mod runtime;
mod scan;
mod script;
mod target;
#[cfg(feature = "tls")]
mod tls;
mod topology;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;

pub use self::connection::Connector;
use self::context::ClientContext;
pub use self::context::lock;
pub use self::error::RedisError;
#[cfg(fuzzing)]
pub use self::fuzzing::describe_cluster_reply;
use self::log_queue::LogQueue;
pub use self::request::Deadline;
use self::request::Request;
use self::runtime::{DriverGuard, Runtime};
pub use self::script::{CallResult, Keys, Script, ScriptCall};
pub use self::target::{
    Address, Credentials, Deployment, Target, TlsOptions, Verification, invalid_url_error,
};
use self::topology::Topology;

/// How late a topology refresh can be while the client is idle.
const REFRESH_TOLERANCE: Duration = Duration::from_millis(250);

/// Runs a closure that blocks, for example with an interpreter's lock released.
type BlockingRunner = fn(&mut (dyn FnMut() + Send));

/// Given a `blocking_runner`, its async methods block inside it and complete at their first poll.
pub struct Client {
    connector: Arc<Connector>,
    script: &'static Script,
    log_queue: Arc<LogQueue>,
    transport: OnceLock<Transport>,
    start_lock: Mutex<()>,
}

/// The part of a client that its first call starts.
struct Transport {
    topology: Arc<Topology>,
    runtime: Arc<Runtime>,
}

impl Client {
    /// Opens no socket and starts no thread.
    pub fn new(connector: Arc<Connector>, script: &'static Script) -> Self {
        let client = Self {
            connector,
            script,
            log_queue: Arc::default(),
            transport: OnceLock::new(),
            start_lock: Mutex::default(),
        };
        if let Some(warning) = client.connector.target.get_tls_warning() {
            client.log_queue.push(warning);
        }
        client
    }

    pub fn get_connector(&self) -> Arc<Connector> {
        Arc::clone(&self.connector)
    }

    /// Whether a call has ever succeeded with this client's [`Connector`].
    pub fn has_succeeded(&self) -> bool {
        self.connector.has_succeeded.load(Relaxed)
    }

    /// Keys can share a call only if their slots are equal. It is 0 for every key outside a
    /// Cluster, until the server has replied `CROSSSLOT`.
    pub fn get_slot(&self, redis_key: &str) -> u16 {
        match self.connector.enforces_slots.load(Relaxed) {
            true => topology::compute_slot(redis_key),
            false => 0,
        }
    }

    /// Logs, on the calling thread, the outages and recoveries since the last flush.
    pub fn flush_log(&self) {
        self.log_queue.flush();
    }

    /// Executes `call` at most once, and returns by `deadline`. After the first poll, dropping the
    /// future stops only a call that is cancellable and has not been sent.
    pub async fn call(
        &self,
        call: ScriptCall,
        deadline: Deadline,
        blocking_runner: Option<BlockingRunner>,
    ) -> CallResult {
        let transport = self.get_transport()?;
        let submit = |guard| Request::submit(&transport.topology, call, deadline, guard);
        let reply = transport.run(submit, blocking_runner).await??;
        if !self.has_succeeded() {
            self.connector.has_succeeded.store(true, Relaxed);
        }
        Ok(reply)
    }

    /// Calls the script with `argument` on every key that matches the `SCAN` `pattern`. `timeout`
    /// applies to each round trip.
    pub async fn call_matching_keys(
        &self,
        pattern: String,
        argument: Vec<u8>,
        timeout: Duration,
        blocking_runner: Option<BlockingRunner>,
    ) -> Result<(), RedisError> {
        let transport = self.get_transport()?;
        let topology = Arc::clone(&transport.topology);
        let spawn_scan = |guard| {
            transport.runtime.handle.spawn(async move {
                let _guard = guard;
                scan::call_matching_keys(topology, pattern, argument, timeout).await
            })
        };
        transport.run(spawn_scan, blocking_runner).await?
    }

    fn get_transport(&self) -> Result<&Transport, RedisError> {
        match self.transport.get() {
            Some(transport) => Ok(transport),
            None => self.start_transport().map_err(RedisError::into_unsent),
        }
    }

    #[cold]
    fn start_transport(&self) -> Result<&Transport, RedisError> {
        let _lock = lock(&self.start_lock);
        if let Some(transport) = self.transport.get() {
            return Ok(transport);
        }
        let runtime = Runtime::start(match self.connector.target.deployment {
            Deployment::Single => Duration::MAX,
            _ => REFRESH_TOLERANCE,
        })?;
        let topology = Topology::start(Arc::new(ClientContext {
            connector: self.get_connector(),
            script: self.script,
            log_queue: Arc::clone(&self.log_queue),
            runtime: Arc::downgrade(&runtime),
            handle: runtime.handle.clone(),
            refresh_requested: Notify::new(),
        }));
        Ok(self
            .transport
            .get_or_init(|| Transport { topology, runtime }))
    }
}

impl Transport {
    /// Awaits the work that `start` hands to the runtime. A blocking caller drives the runtime
    /// itself; for an async one, the work holds a guard so that the background thread does.
    async fn run<T: Send, E, F: Future<Output = Result<T, E>>>(
        &self,
        start: impl FnOnce(Option<DriverGuard>) -> F + Send,
        blocking_runner: Option<BlockingRunner>,
    ) -> Result<T, RedisError> {
        let mut output = None;
        if let Some(runner) = blocking_runner {
            let mut start = Some(start);
            runner(&mut || {
                let work = async { start.take()?(None).await.ok() };
                output = self.runtime.block_on(work);
            });
        } else {
            output = start(Some(self.runtime.acquire_guard())).await.ok();
        }
        output.ok_or_else(RedisError::abandoned)
    }
}
