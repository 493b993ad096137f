//! Errors, with a stable code for each cause.

use std::fmt;

/// The cause of an [`Error`]. Its text, such as `invalid_rule`, is the same in every language.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// A limit, capacity or cost is not a whole number from 0 to 10^12.
    InvalidCount,
    /// A window, ban or timeout is malformed or out of range.
    InvalidDuration,
    /// A call's `now` is out of range.
    InvalidNow,
    /// An option has an invalid value, or conflicts with another.
    InvalidOption,
    /// A bucket's rate is malformed or out of range.
    InvalidRate,
    /// A rule is malformed or out of range.
    InvalidRule,
    /// The decision cannot be settled.
    InvalidSettlement,
    /// The store URL is malformed or unsupported.
    InvalidStore,
    /// A tower request has no `ConnectInfo`, so its client address is unknown.
    NoConnectInfo,
    /// No limit has the given name.
    UnknownLimit,
    /// The store was used after `close`.
    StoreClosed,
    /// The store holds a value that Tidegate did not write.
    StoreDamaged,
    /// The store has no capacity for a new key.
    StoreFull,
    /// The server rejected the password, ACL, database or certificate.
    StoreRefused,
    /// The store did not respond within `timeout`.
    StoreTimeout,
    /// The store is unreachable or cannot accept writes.
    StoreUnavailable,
    /// The shared-memory segment cannot be created or opened.
    StoreUnusable,
}

impl ErrorCode {
    /// The code as text, such as `invalid_rule`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl PartialEq<&str> for ErrorCode {
    fn eq(&self, text: &&str) -> bool {
        self.as_str() == *text
    }
}

/// A bad argument, or a store that cannot answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rule, option or argument was refused. Nothing was changed.
    #[error("{message}")]
    Invalid {
        /// A stable name for the cause, such as `invalid_rule`.
        code: ErrorCode,
        /// The value, the cause and the fix.
        message: String,
    },
    /// The store is misconfigured, unreachable, damaged or full.
    #[error("{message}")]
    Store {
        /// A stable name for the cause, such as `store_full`.
        code: ErrorCode,
        /// What failed. It never holds a password.
        message: String,
    },
}

impl Error {
    /// An [`Error::Invalid`].
    #[cold]
    pub fn invalid(code: ErrorCode, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Invalid { code, message }
    }

    /// An [`Error::Store`].
    #[cold]
    pub fn store(code: ErrorCode, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Store { code, message }
    }

    /// A stable name for the cause.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Invalid { code, .. } | Self::Store { code, .. } => *code,
        }
    }
}

/// The result of anything that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Users' text as a message shows it: quoted, escaped and cut short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
