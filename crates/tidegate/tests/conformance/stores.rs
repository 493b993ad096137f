//! The stores that the suite runs on.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tidegate::binding::{Store, StoreOptions};
use tidegate::{Builder, Call, Limiter, OnStoreError, SharedLimiter};

/// Makes a test of each named function for each store.
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        on_every_store!(@on memory: $($test)*);
        #[cfg(target_os = "linux")]
        on_every_store!(@on shm: $($test)*);
        #[cfg(feature = "redis")]
        on_every_store!(@on redis: $($test)*);
        #[cfg(feature = "redis")]
        on_every_store!(@on valkey: $($test)*);
    };
    (@on $store:ident: $($test:ident)*) => {
        mod $store {
            $(#[test]
            fn $test() {
                super::$test(&crate::stores::TestStore::$store());
            })*
        }
    };
}

pub const SECOND: u64 = 1_000_000;
/// Long enough that a busy machine is not taken for an outage.
const TIMEOUT: Duration = Duration::from_secs(30);

/// An empty store of one test's own.
pub struct TestStore {
    url: String,
    /// Whatever must live as long as the store, and is cleaned up with it.
    _keep: Box<dyn Any + Send + Sync>,
}

impl TestStore {
    pub fn memory() -> Self {
        Self {
            url: "memory://".into(),
            _keep: Box::new(()),
        }
    }

    #[cfg(target_os = "linux")]
    pub fn shm() -> Self {
        let segment = crate::segment::TestSegment::new();
        Self {
            url: segment.url(),
            _keep: Box::new(segment),
        }
    }

    #[cfg(feature = "redis")]
    pub fn redis() -> Self {
        Self::on_server("redis-server")
    }

    #[cfg(feature = "redis")]
    pub fn valkey() -> Self {
        Self::on_server("valkey-server")
    }

    #[cfg(feature = "redis")]
    fn on_server(program: &str) -> Self {
        let server = crate::server::Server::new(program);
        Self {
            url: server.url(),
            _keep: Box::new(server),
        }
    }

    /// A builder for a limiter that shares counts with no other.
    pub fn builder(&self, rule: &str) -> Builder<SharedLimiter> {
        static NAMES: AtomicU64 = AtomicU64::new(0);
        Limiter::builder(rule.parse().expect("the rule is valid"))
            .store(&self.url)
            .name(format!("limit-{}", NAMES.fetch_add(1, Ordering::Relaxed)))
            .on_store_error(OnStoreError::Raise)
            .timeout(TIMEOUT)
    }

    pub fn limiter(&self, rule: &str) -> SharedLimiter {
        self.builder(rule).build().expect("the store opens")
    }

    pub fn open(&self) -> Store {
        let options = StoreOptions {
            url: self.url.clone(),
            timeout: TIMEOUT,
            ..StoreOptions::default()
        };
        Store::open(options).expect("the store opens")
    }
}

/// A call at `now` microseconds.
pub fn at(now: u64) -> Call<'static> {
    Call::new().at(Duration::from_micros(now))
}
