//! Errors of calls to a server, classified by how a caller can recover.

use std::io;
use std::time::Duration;

use futures_channel::oneshot::Canceled;
use redis::ServerError;
use tokio::time::error::Elapsed;

use crate::error::quoted;

/// Parts of the `ERR` replies that mean a wrong user, password or ACL, in Redis 6.2 and later.
const ACCESS_ERRORS: [&str; 4] = [
    "ACL failure",
    "The user executing the script",
    "invalid password",
    "invalid username",
];
/// Parts of the `ERR` replies that mean a wrong database or kind of server.
const ADDRESS_ERRORS: [&str; 4] = [
    "DB index",
    "SELECT is not allowed",
    "cluster support disabled",
    "unknown command",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RedisError {
    /// No reply arrived before the deadline. The call may have been executed.
    Timeout,
    /// The server is unreachable, rejects writes, or replied with an unknown error.
    Unavailable(String),
    /// This call cannot be executed now, although the server may be healthy.
    Busy(String),
    /// This process makes calls faster than the server executes them.
    Overloaded(String),
    /// The server rejects the URL's credentials, database or certificate, or the ACL forbids a
    /// command.
    Misconfigured(String),
    /// One key holds a value that the script cannot parse.
    InvalidValue(String),
    /// The call was certainly not executed: it was never written, or the server rejected it before
    /// its first write. The inner error is the cause, and is never `Unsent`.
    Unsent(Box<Self>),
}

impl RedisError {
    /// Classifies an error `reply` to a command, or to a command within the script.
    pub fn from_reply(reply: &str) -> Self {
        let cause = format!("it replied {}", quoted(reply));
        let contains_any = |parts: &[&str]| parts.iter().any(|part| reply.contains(part));
        let access_error = || {
            Self::Misconfigured(format!(
                "{cause}; check the URL's user and password, and the user's ACL"
            ))
        };
        match parse_error_code(reply) {
            "OOM" | "READONLY" | "MISCONF" | "NOREPLICAS" | "LOADING" | "MASTERDOWN" | "BUSY" => {
                Self::Unavailable(cause).into_unsent()
            }
            "CLUSTERDOWN" | "TRYAGAIN" | "NOSCRIPT" => Self::Busy(cause).into_unsent(),
            "MOVED" | "ASK" => {
                let cause = "it is part of a Cluster; write redis+cluster://";
                Self::Misconfigured(cause.into()).into_unsent()
            }
            "NOAUTH" | "WRONGPASS" | "DENIED" => access_error().into_unsent(),
            // Within the script, this can follow a write.
            "NOPERM" => access_error(),
            _ if contains_any(&ACCESS_ERRORS) => access_error(),
            _ if contains_any(&ADDRESS_ERRORS) => Self::Misconfigured(format!(
                "{cause}; check the URL's scheme, port and database"
            )),
            _ if contains_any(&["ERR max number of clients", "limit exceeded"]) => {
                Self::Unavailable(cause).into_unsent()
            }
            _ => Self::Unavailable(cause),
        }
    }

    /// Classifies the error reply to a whole command.
    pub fn from_server_error(error: &ServerError) -> Self {
        match Self::from_reply(&format_server_error(error)) {
            error @ Self::Misconfigured(_) => error.into_unsent(),
            error => error,
        }
    }

    /// Omits an unknown message, since some replies echo the command's arguments.
    pub fn from_auth_error(error: &ServerError) -> Self {
        let reply = format_server_error(error);
        let error = Self::from_reply(&reply);
        if reply.contains("without any password configured") || reply.contains("no password is set")
        {
            Self::Misconfigured("it has no password, but the URL gives one".into())
        } else if let Self::Misconfigured(_) = error.get_cause() {
            Self::Misconfigured("it rejected the URL's user or password".into())
        } else if let Self::Unsent(_) = error {
            error
        } else {
            Self::Unavailable("it replied to AUTH with an unknown error".into())
        }
    }

    pub fn unexpected_reply() -> Self {
        Self::Unavailable("its reply is not a valid Redis reply; check the host and port".into())
    }

    /// The error of a call whose deadline passed while the server was not known to be unavailable.
    pub fn expired(is_backlogged: bool) -> Self {
        match is_backlogged {
            true => Self::Overloaded(
                "more calls are waiting than it can execute within their timeout".into(),
            ),
            false => Self::Timeout,
        }
    }

    pub fn abandoned() -> Self {
        Self::Busy("the call was abandoned before its reply arrived".into())
    }

    pub fn into_unsent(self) -> Self {
        match self {
            Self::Unsent(_) => self,
            _ => Self::Unsent(Box::new(self)),
        }
    }

    /// This error without any `Unsent` wrapper.
    pub fn get_cause(&self) -> &Self {
        match self {
            Self::Unsent(error) => error,
            _ => self,
        }
    }

    /// Whether any other call to the server would fail too.
    pub fn is_server_failure(&self) -> bool {
        matches!(self.get_cause(), Self::Timeout | Self::Unavailable(_))
    }

    /// The cause as a clause about the server. `timeout` is that of the failed call.
    pub fn describe(&self, timeout: Duration) -> String {
        match self {
            Self::Timeout => format!("it did not respond within timeout={timeout:?}"),
            Self::Unavailable(cause)
            | Self::Busy(cause)
            | Self::Overloaded(cause)
            | Self::Misconfigured(cause)
            | Self::InvalidValue(cause) => cause.clone(),
            Self::Unsent(error) => error.describe(timeout),
        }
    }
}

/// Before Redis 7, an error within a script reads `@user_script: 9: -READONLY ...`.
fn parse_error_code(reply: &str) -> &str {
    let nested = (reply.split_once("user_script")).and_then(|(_, rest)| rest.split_once(" -"));
    let reply = nested.map_or(reply, |(_, nested)| nested);
    reply.split(' ').next().unwrap_or_default()
}

pub fn format_server_error(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

impl From<Elapsed> for RedisError {
    fn from(_: Elapsed) -> Self {
        Self::Timeout
    }
}

impl From<Canceled> for RedisError {
    fn from(_: Canceled) -> Self {
        Self::abandoned()
    }
}

impl From<io::Error> for RedisError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::TimedOut => Self::Timeout,
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// An error of the connection, after which it cannot be used.
impl From<redis::RedisError> for RedisError {
    fn from(error: redis::RedisError) -> Self {
        // Under TLS 1.3, a server rejects the client's certificate after the handshake.
        #[cfg(feature = "tls")]
        if let Some(error) = super::tls::classify_alert(&error.to_string()) {
            return error;
        }
        match error.is_io_error() {
            true => Self::Unavailable(format!("the connection was lost ({error})")),
            false => {
                Self::Unavailable("its reply is truncated, or is not the Redis protocol".into())
            }
        }
    }
}
