//! Which segment a store uses, and where a new one gets its first contents.

use std::path::PathBuf;

use crate::error::{Error, ErrorCode, Result, quoted};
use crate::validate;

pub(super) const DIRECTORY: &str = "/dev/shm";
const MAX_NAME: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::store) struct Address {
    name: String,
    /// The ceiling that the URL gives.
    pub(super) size: Option<u64>,
    /// Whether it lives in this process's memory.
    pub(super) is_private: bool,
    pub(super) state_file: Option<PathBuf>,
    /// The version 1 segment that a new one imports.
    pub(super) version_1_name: Option<String>,
}

impl Address {
    /// From `shm://NAME` or `shm://NAME?size=64MiB`.
    pub fn parse(url: &str) -> Result<Self> {
        let invalid = |cause: &str| {
            let message = format!("invalid store {}: {cause}", quoted(url));
            Error::invalid(ErrorCode::InvalidStore, message)
        };
        let rest = url.split_once("://").map_or("", |(_, rest)| rest);
        let (name, query) = rest.split_once('?').unwrap_or((rest, ""));
        let name = name.trim().trim_end_matches('/');
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(is_plain) {
            return Err(invalid(
                "it needs a name of 1 to 128 letters, digits, \".\", \"_\" or \"-\"; write \"shm://myapp\"",
            ));
        }
        let size = match query.split_once('=') {
            None if query.trim().is_empty() => None,
            Some((option, size)) if option.trim().eq_ignore_ascii_case("size") => {
                let cause = "the size must be from 64KiB to 64GiB; write \"?size=64MiB\"";
                Some(validate::parse_max_memory(size).map_err(|_| invalid(cause))?)
            }
            _ => {
                return Err(invalid(
                    "its only option is the size; write \"?size=64MiB\"",
                ));
            }
        };
        Ok(Self {
            size,
            ..Self::named(name.into()).importing(name.into())
        })
    }

    pub fn named(name: String) -> Self {
        Self {
            name,
            size: None,
            is_private: false,
            state_file: None,
            version_1_name: None,
        }
    }

    /// A segment in this process's own memory, which its stores of the same `name` share.
    pub fn private(name: String) -> Self {
        Self {
            is_private: true,
            ..Self::named(name)
        }
    }

    /// Long-lived state is saved in `path`, and a new segment starts from that.
    pub fn with_state_file(self, path: PathBuf) -> Self {
        Self {
            state_file: Some(path),
            ..self
        }
    }

    /// A new segment starts from the version 1 segment `name`, if there is one.
    pub fn importing(self, name: String) -> Self {
        Self {
            version_1_name: Some(name),
            ..self
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// How messages show it.
    pub(super) fn describe(&self) -> String {
        #[cfg(target_os = "linux")]
        if !self.is_private {
            return self.path().display().to_string();
        }
        format!("the memory of {}", quoted(&self.name))
    }
}

#[cfg(target_os = "linux")]
impl Address {
    /// The segments that this user has now.
    pub fn existing() -> Vec<Self> {
        list_names(super::layout::VERSION)
            .map(Self::named)
            .collect()
    }

    /// The names of this user's version 1 segments.
    pub fn list_version_1_names() -> Vec<String> {
        list_names(1).collect()
    }

    /// Removes the version 1 segment `name`, unless a process has it open.
    pub fn remove_version_1_if_unused(name: &str) -> std::io::Result<()> {
        super::file::remove_if_unused(&get_path(1, name))
    }

    /// Whether the segment has yet to be created, in a file system that is more than half full.
    pub fn lacks_space(&self) -> bool {
        !self.path().exists()
            && super::file::measure_file_system().is_some_and(|(size, free)| free < size / 2)
    }

    pub fn remove_if_unused(&self) -> std::io::Result<()> {
        super::file::remove_if_unused(&self.path())
    }

    pub fn path(&self) -> PathBuf {
        get_path(super::layout::VERSION, &self.name)
    }
}

#[cfg(target_os = "linux")]
pub(super) fn get_path(version: u64, name: &str) -> PathBuf {
    std::path::Path::new(DIRECTORY).join(get_file_prefix(version) + name)
}

#[cfg(target_os = "linux")]
pub(super) fn get_file_prefix(version: u64) -> String {
    format!("tidegate-v{version}-{}-", nix::unistd::geteuid())
}

#[cfg(target_os = "linux")]
fn list_names(version: u64) -> impl Iterator<Item = String> {
    let prefix = get_file_prefix(version);
    let entries = std::fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
    entries.filter_map(move |entry| Some(entry.file_name().to_str()?.strip_prefix(&prefix)?.into()))
}
