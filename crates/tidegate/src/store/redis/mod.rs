//! The Redis and Valkey store.
//!
//! A script (`lua/`) checks and writes in one atomic step, and replies with the states that it
//! read; the evaluator computes the decision from those. The `executor` runs one operation: it
//! `encode`s each step, sends it through the `client`, and `decode`s the reply.

mod client;
mod decode;
mod denial_cache;
mod encode;
mod executor;
#[cfg(fuzzing)]
pub(super) mod fuzzing;
mod key;
mod lua;
mod mirror;
mod replay;
mod sequence;
mod shared;
mod skew;
mod slots;
mod url;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;

use self::client::{Connector, Deadline};
use self::executor::OperationExecutor;
use self::shared::SharedClient;
use self::skew::ClockSkew;
use self::url::StoreUrl;
use super::auto::Auto;
use super::backend::{Backend, run_blocking};
use super::namespace::Namespace;
use super::operation::{Failure, Operation, Reply};
use super::options::{AroundWait, StoreOptions};
use crate::error::{Error, ErrorCode, Result};
use crate::metrics::{Denied, Event, Stats};
use crate::store_kind::StoreKind;
use crate::time::Micros;

pub(super) struct Redis {
    url: StoreUrl,
    timeout: Duration,
    around_wait: AroundWait,
    /// `None` once it is closed.
    shared: ArcSwapOption<SharedClient>,
    /// Its memory also holds this process's counters.
    fallback: Auto,
    skew: ClockSkew,
}

impl Redis {
    pub fn open(options: &StoreOptions) -> Result<Self> {
        let url = StoreUrl::parse(&options.url)?;
        let shared =
            SharedClient::get_or_create(&url.target, || Connector::new(&url.target).map(Arc::new))?;
        Ok(Self {
            url,
            timeout: options.timeout,
            around_wait: options.around_wait,
            shared: Some(shared).into(),
            fallback: Auto::new(options),
            skew: ClockSkew::default(),
        })
    }

    /// Identifies the server, database and key prefix. All processes compute the same value.
    pub fn get_keyspace_id(&self) -> u64 {
        self.url.keyspace()
    }

    fn get_client(&self) -> Result<Arc<SharedClient>> {
        loop {
            let Some(shared) = self.shared.load_full() else {
                let message = format!("the store {} is closed", self.url.target);
                return Err(Error::store(ErrorCode::StoreClosed, message));
            };
            if !shared.is_inherited() {
                return Ok(shared);
            }
            let replacement = SharedClient::get_or_create(&self.url.target, || {
                Ok(shared.client.get_connector())
            })?;
            self.shared.compare_and_swap(&shared, Some(replacement));
            shared.release();
        }
    }

    async fn run_executor(
        &self,
        operation: &Operation<'_>,
        around_wait: Option<AroundWait>,
    ) -> Reply {
        let shared = self.get_client().map_err(Failure::Fatal)?;
        let executor = OperationExecutor {
            store: self,
            url: &self.url,
            shared: &shared,
            skew: &self.skew,
            around_wait,
            deadline: Deadline::after(self.timeout),
            now: operation.now,
        };
        let reply = executor.run(operation).await;
        shared.client.flush_log();
        let memory = self.fallback.get_memory();
        for check in operation.checks {
            memory.sweep_idle(&check.handle.namespace, operation.now);
        }
        reply
    }
}

impl Backend for Redis {
    fn kind(&self) -> StoreKind {
        StoreKind::Redis
    }

    fn execute(&self, operation: &Operation) -> Reply {
        run_blocking(self.run_executor(operation, Some(self.around_wait)))
    }

    fn execute_async<'a>(
        &'a self,
        operation: &'a Operation<'a>,
    ) -> Pin<Box<dyn Future<Output = Reply> + Send + 'a>> {
        Box::pin(self.run_executor(operation, None))
    }

    fn get_fallback(&self) -> Option<&dyn Backend> {
        Some(self.fallback.get_backend())
    }

    fn get_clock_skew(&self) -> i64 {
        self.skew.get()
    }

    fn sweep(&self, namespace: &Namespace, now: Option<Micros>) -> Result<usize> {
        self.fallback.get_backend().sweep(namespace, now)
    }

    fn count(&self, namespace: &Namespace, key: &[u8], event: Event) {
        self.fallback.get_memory().count(namespace, key, event);
    }

    fn get_stats(&self, namespace: &Namespace) -> Stats {
        Stats {
            store: self.kind(),
            ..self.fallback.get_memory().get_stats(namespace)
        }
    }

    fn list_denied_keys(&self, namespace: &Namespace) -> Vec<Denied> {
        self.fallback.get_memory().list_denied_keys(namespace)
    }

    fn close(&self) {
        if let Some(shared) = self.shared.swap(None) {
            shared.release();
        }
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.close();
    }
}
