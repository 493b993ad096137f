//! Limiters on a test's segment, and worker processes.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tidegate::binding::{HandleOptions, StoreOptions};
use tidegate::{Builder, Call, Limiter, OnStoreError, SharedLimiter};

use crate::segment::TestSegment;

/// Long enough that a busy machine is not taken for an outage.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Indices of words: the process that is saving, and the first shard's lock, active area and areas.
pub const SAVER: u64 = 8;
pub const FIRST_LOCK: u64 = 16;
const FIRST_ACTIVE_AREA: u64 = 19;
const FIRST_AREAS: u64 = 24;

pub fn builder(url: &str, name: &str, rule: &str) -> Builder<SharedLimiter> {
    Limiter::builder(rule.parse().unwrap())
        .store(url)
        .name(name)
        .on_store_error(OnStoreError::Raise)
        .timeout(TIMEOUT)
}

/// A call at `seconds` since the epoch.
pub fn at(seconds: u64) -> Call<'static> {
    Call::new().at(Duration::from_secs(seconds))
}

pub fn allows(limiter: &SharedLimiter, key: impl AsRef<[u8]>, call: Call) -> bool {
    limiter.hit_with(key, call).unwrap().is_allowed()
}

pub fn remaining(limiter: &SharedLimiter, key: impl AsRef<[u8]>, call: Call) -> u64 {
    limiter.peek_with(key, call).unwrap().remaining()
}

impl TestSegment {
    pub fn limiter(&self, name: &str, rule: &str) -> SharedLimiter {
        builder(&self.url(), name, rule).build().unwrap()
    }

    pub fn file(&self) -> File {
        let mut options = File::options();
        options.read(true).write(true).open(self.path()).unwrap()
    }

    pub fn word(&self, index: u64) -> u64 {
        let mut bytes = [0; 8];
        self.file().read_exact_at(&mut bytes, 8 * index).unwrap();
        u64::from_ne_bytes(bytes)
    }

    pub fn set_word(&self, index: u64, word: u64) {
        let bytes = word.to_ne_bytes();
        self.file().write_all_at(&bytes, 8 * index).unwrap();
    }

    /// Changes the header of a segment that nobody has open, and mends its checksum.
    pub fn rewrite_header(&self, change: impl FnOnce(&mut [u64; 6])) {
        let mut header = [0, 1, 2, 3, 4, 5].map(|index| self.word(index));
        change(&mut header);
        (0..)
            .zip(header)
            .for_each(|(index, word)| self.set_word(index, word));
        let bytes = header.map(u64::to_le_bytes);
        self.set_word(
            6,
            siphasher::sip::SipHasher13::new().hash(bytes.as_flattened()),
        );
    }

    /// A limiter whose long-lived state is saved in `state_file`.
    pub fn open_saved(
        &self,
        state_file: &Path,
        name: &str,
        rule: &str,
        ban: Option<Duration>,
    ) -> SharedLimiter {
        let store = StoreOptions {
            url: self.url(),
            state_file: Some(state_file.into()),
            timeout: TIMEOUT,
            ..StoreOptions::default()
        };
        let handle = HandleOptions {
            ban,
            on_store_error: OnStoreError::Raise,
            ..HandleOptions::default()
        };
        SharedLimiter::open(rule.parse().unwrap(), Some(name), store, handle).unwrap()
    }

    /// The bytes of memory behind the file.
    pub fn count_allocated_bytes(&self) -> u64 {
        self.file().metadata().unwrap().blocks() * 512
    }

    /// The keys, overflow slots, limits and tables of denied keys in the first shard.
    pub fn count_records(&self) -> u64 {
        self.read_area_word(2)
    }

    /// Whether both areas of the only shard have memory, as they do while it grows.
    pub fn is_rebuilding(&self) -> bool {
        self.count_allocated_bytes() >= 4096 + 8 * self.read_area_word(0) * 3 / 2
    }

    fn read_area_word(&self, index: u64) -> u64 {
        self.word(FIRST_AREAS + 8 * self.word(FIRST_ACTIVE_AREA) + index)
    }

    pub fn is_locked(&self) -> bool {
        self.word(FIRST_LOCK) >> 24 != 0
    }
}

/// The running test, run again in a process of its own, where [`get_job`] gives it its work.
pub struct Worker(Child, BufReader<std::process::ChildStdout>);

/// The words that [`Worker::start`] was given, if this process is a worker.
pub fn get_job() -> Option<Vec<String>> {
    let job = std::env::var("TIDEGATE_TEST_JOB").ok()?;
    Some(job.split(' ').map(String::from).collect())
}

/// Tells the test something, for [`Worker::read_message`].
pub fn send_message(text: impl std::fmt::Display) {
    println!("worker says {text}");
}

impl Worker {
    pub fn start(job: &[&str]) -> Self {
        Self::start_under(&["env"], job)
    }

    /// Starts it as the last arguments of the command `wrapper`.
    pub fn start_under(wrapper: &[&str], job: &[&str]) -> Self {
        let test = std::thread::current();
        let mut child = Command::new(wrapper[0])
            .args(&wrapper[1..])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", test.name().unwrap(), "--nocapture"])
            .arg("--include-ignored")
            .env("TIDEGATE_TEST_JOB", job.join(" "))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    pub fn read_message(&mut self) -> String {
        self.iter_messages()
            .next()
            .expect("the worker has not failed")
    }

    fn iter_messages(&mut self) -> impl Iterator<Item = String> {
        let said = |line: String| Some(line.split_once("worker says ")?.1.to_owned());
        (&mut self.1).lines().map(Result::unwrap).filter_map(said)
    }

    /// Ends the worker's standard input, for one that waits for that.
    pub fn release(&mut self) {
        self.0.stdin.take();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Kills it, and checks that it had not ended by itself. Returns what it said unheard.
    pub fn kill(mut self) -> Vec<String> {
        self.0.kill().unwrap();
        let status = self.0.wait().unwrap();
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&status),
            Some(9)
        );
        self.iter_messages().collect()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
