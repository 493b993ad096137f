//! A segment of one test's own, removed when the test ends.

use std::path::PathBuf;

pub struct TestSegment {
    name: String,
    size: &'static str,
}

impl TestSegment {
    pub fn new() -> Self {
        Self::of_size("16MiB")
    }

    pub fn of_size(size: &'static str) -> Self {
        Self::named(
            &format!("test-{}-{:x}", std::process::id(), fastrand::u64(..)),
            size,
        )
    }

    pub fn named(name: &str, size: &'static str) -> Self {
        Self {
            name: name.into(),
            size,
        }
    }

    #[allow(dead_code, reason = "the conformance suite includes this file too")]
    pub fn get_name(&self) -> &str {
        &self.name
    }

    pub fn url(&self) -> String {
        format!("shm://{}?size={}", self.name, self.size)
    }

    pub fn path(&self) -> PathBuf {
        let user = nix::unistd::geteuid();
        format!("/dev/shm/tidegate-v2-{user}-{}", self.name).into()
    }
}

impl Drop for TestSegment {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.path());
    }
}
