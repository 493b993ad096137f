//! Limiter builders, direct server access and log capture.

use std::process::Command;
use std::sync::{Mutex, Once};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult};
use tidegate::binding::{HandleOptions, LimitCheck, LimitHandle, Store, StoreOptions};
use tidegate::{Builder, Call, Limiter, OnStoreError, Rule, SharedLimiter};

use crate::server::{LONG_TIMEOUT, Server};

pub const REDIS: &str = "redis-server";
pub const VALKEY: &str = "valkey-server";
pub const REDIS_6: &str = "redis-server-6.2";
/// Every supported server. `make proofs` installs them.
pub const ALL_PROGRAMS: [&str; 4] = [REDIS, VALKEY, REDIS_6, "redis-server-8"];
pub const SECOND: u64 = 1_000_000;

/// The two servers that `make test` installs, or all if `ALL_SERVERS` is set, as in `make proofs`.
pub fn list_programs() -> Vec<&'static str> {
    match std::env::var_os("ALL_SERVERS") {
        Some(_) => ALL_PROGRAMS.into(),
        None => vec![REDIS, VALKEY],
    }
}

/// A limiter named "test", with the default timeout and policy.
pub fn builder(url: &str, rule: &str) -> Builder<SharedLimiter> {
    Limiter::builder(rule.parse().unwrap())
        .name("test")
        .store(url)
}

/// A limiter with `LONG_TIMEOUT` and the default `on_store_error`.
pub fn build_fallback_limiter(url: &str, rule: &str) -> SharedLimiter {
    builder(url, rule).timeout(LONG_TIMEOUT).build().unwrap()
}

/// A limiter with `LONG_TIMEOUT` that raises every store error.
pub fn build_strict_limiter(url: &str, rule: &str) -> SharedLimiter {
    let builder = builder(url, rule).timeout(LONG_TIMEOUT);
    builder.on_store_error(OnStoreError::Raise).build().unwrap()
}

pub fn open_store(url: &str) -> Store {
    let options = StoreOptions {
        url: url.into(),
        timeout: LONG_TIMEOUT,
        ..StoreOptions::default()
    };
    Store::open(options).unwrap()
}

pub struct Limit(pub LimitHandle, pub Rule);

impl Limit {
    pub fn new(store: &Store, name: &str, rule: &str, options: HandleOptions) -> Self {
        let options = HandleOptions {
            on_store_error: OnStoreError::Raise,
            ..options
        };
        Self(
            store.get_handle(name, options).unwrap(),
            rule.parse().unwrap(),
        )
    }

    pub fn with_defaults(store: &Store, name: &str, rule: &str) -> Self {
        Self::new(store, name, rule, HandleOptions::default())
    }

    pub fn check<'a>(&'a self, key: &'a str, cost: u64) -> LimitCheck<'a> {
        LimitCheck {
            handle: &self.0,
            rule: &self.1,
            key: key.as_bytes(),
            cost,
        }
    }
}

pub fn at(now: u64) -> Call<'static> {
    Call::new().at(Duration::from_micros(now))
}

pub fn count_admitted(limiter: &SharedLimiter, key: &str, calls: usize) -> usize {
    (0..calls)
        .filter(|_| limiter.hit(key).unwrap().is_allowed())
        .count()
}

pub use futures_executor::block_on;

impl Server {
    pub fn connect(&self) -> RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection_with_timeout(LONG_TIMEOUT)
    }

    /// Runs `command`, split into arguments at each space.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        let arguments: Vec<_> = command.split(' ').collect();
        redis::Cmd::new()
            .arg(arguments)
            .query(&mut self.connect().unwrap())
            .unwrap()
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.query::<()>(command);
    }

    /// The number that follows `label` in `INFO`, or 0.
    pub fn get_info_value(&self, label: &str) -> u64 {
        let info: String = self.query("INFO everything");
        let rest = info.split_once(label).map_or("0", |(_, rest)| rest);
        rest.split([',', '\r']).next().unwrap().parse().unwrap()
    }

    /// Scripts that were run, not counting those that the server did not have.
    pub fn count_script_calls(&self) -> u64 {
        self.get_info_value("cmdstat_evalsha:calls=") + self.get_info_value("cmdstat_eval:calls=")
            - self.get_info_value("errorstat_NOSCRIPT:count=")
    }

    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query("KEYS *");
        keys.sort();
        keys
    }

    pub fn suspend(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    pub fn restart(&mut self) {
        self.process = self.command.spawn().unwrap();
        assert!(self.wait_until_ready());
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }
}

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        LINES.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

pub fn record_log() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&Recorder).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
    });
}

/// The number of log lines, from any test, that contain `text`.
pub fn count_log_lines(text: &str) -> usize {
    LINES
        .lock()
        .unwrap()
        .iter()
        .filter(|line| line.contains(text))
        .count()
}
