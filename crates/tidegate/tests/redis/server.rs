//! A real Redis or Valkey server on a free loopback port.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Generous, because a loaded machine must not fail a test.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Server {
    pub port: u16,
    pub process: Child,
    pub command: Command,
    pub directory: TempDir,
}

impl Server {
    /// `settings` are lines of a configuration file, given the port and the server's directory.
    pub fn with(program: &str, settings: impl Fn(u16, &str) -> String) -> Self {
        for _ in 0..10 {
            let (port, directory) = (find_free_port(), TempDir::new().unwrap());
            let settings = settings(port, directory.path().to_str().unwrap());
            let file = directory.path().join("server.conf");
            let defaults =
                format!("bind 127.0.0.1\nport {port}\nsave \"\"\nlogfile log\npidfile pid");
            std::fs::write(&file, format!("{defaults}\n{settings}\n")).unwrap();
            let mut command = Command::new(program);
            command
                .arg(&file)
                .current_dir(&directory)
                .stdin(Stdio::null());
            if settings.starts_with("sentinel") {
                command.arg("--sentinel");
            }
            let process = command
                .spawn()
                .unwrap_or_else(|error| panic!("{program}: {error}; `make test` installs it"));
            let mut server = Self {
                port,
                process,
                command,
                directory,
            };
            // It fails if another test has taken the port meanwhile.
            if server.wait_until_ready() {
                return server;
            }
        }
        panic!("{program} does not start");
    }

    pub fn new(program: &str) -> Self {
        Self::with(program, |_, _| String::new())
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Waits until this very process listens, or has ended.
    pub fn wait_until_ready(&mut self) -> bool {
        let pid_file = self.directory.path().join("pid");
        let pid = self.process.id().to_string();
        let log_file = self.directory.path().join("log");
        wait_until("the server to listen", || {
            let read = |path| std::fs::read_to_string(path).unwrap_or_default();
            let is_ready = |line: &str| {
                line.starts_with(&pid)
                    && (line.contains("eady to accept") || line.contains("Sentinel ID"))
            };
            self.process.try_wait().unwrap().is_some()
                || read(&pid_file).trim() == pid
                    && read(&log_file).lines().any(is_ready)
                    && TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        self.process.try_wait().unwrap().is_none()
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Below the range that the kernel gives to clients, so none takes it while its server is down.
/// So is a Cluster node's bus port, which is 10,000 higher.
pub fn find_free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(12_000..22_000))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < 2 * LONG_TIMEOUT,
            "timed out waiting for {description}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}
