//! The kinds of store, and which one a URL names.

use std::fmt;

use crate::error::{Error, ErrorCode, Result, quoted};

/// Where a store keeps its state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreKind {
    /// This process's memory.
    #[default]
    Memory,
    /// A segment shared by the processes of one host.
    SharedMemory,
    /// Redis or Valkey.
    Redis,
}

impl StoreKind {
    /// The kind that `url` names; `None` for `auto`, which chooses at the first decision.
    pub fn named_by(url: &str) -> Result<Option<Self>> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or((url, ""));
        let scheme = scheme.to_ascii_lowercase();
        match (scheme.as_str(), rest) {
            ("auto", "") => Ok(None),
            ("memory", "") => Ok(Some(Self::Memory)),
            ("shm", _) => Ok(Some(Self::SharedMemory)),
            _ if url.contains("://")
                && ["redis", "valkey", "unix", "async+redis", "async+valkey"]
                    .iter()
                    .any(|prefix| scheme.starts_with(prefix)) =>
            {
                Ok(Some(Self::Redis))
            }
            _ => {
                // Only what is plainly a scheme is shown: anything else may be a password.
                let is_plain =
                    |letter: char| letter.is_ascii_alphanumeric() || "+-.".contains(letter);
                let description = if url.contains("://") && scheme.chars().all(is_plain) {
                    format!("starting {}", quoted(&scheme))
                } else {
                    r#"that does not start with a scheme and "://""#.into()
                };
                let choices = r#""memory://", "auto", "shm://NAME" or "redis://HOST""#;
                Err(Error::invalid(
                    ErrorCode::InvalidStore,
                    format!("invalid store {description}: write {choices}"),
                ))
            }
        }
    }
}

/// The kind's URL scheme.
impl fmt::Display for StoreKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Memory => "memory",
            Self::SharedMemory => "shm",
            Self::Redis => "redis",
        })
    }
}
