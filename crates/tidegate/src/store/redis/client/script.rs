//! A Lua script that executes a batch of calls in one invocation.
//!
//! `KEYS` holds the keys of all calls, in order. Each element of `ARGV` is a one-byte repeat count
//! followed by the argument of that many consecutive calls. The script returns one string a call.

use smallvec::SmallVec;

use super::error::RedisError;

pub type Keys = SmallVec<[String; 2]>;
pub type CallResult = Result<Vec<u8>, RedisError>;
/// Extracts the error, if any, from one call's reply.
type ReplyCheck = fn(&[u8]) -> Result<(), RedisError>;

pub struct ScriptCall {
    /// Not empty. On a Cluster, all in one slot.
    pub keys: Keys,
    pub argument: Vec<u8>,
}

pub struct Script {
    source: &'static str,
    sha1: String,
    /// Lets an error that the script caught, such as `OOM`, open the circuit breaker.
    pub(super) check_reply: ReplyCheck,
    /// Whether a call with this argument is discarded if its caller cancels before it is sent.
    pub(super) is_cancellable: fn(&[u8]) -> bool,
}

impl Script {
    pub fn new(
        source: &'static str,
        check_reply: ReplyCheck,
        is_cancellable: fn(&[u8]) -> bool,
    ) -> Self {
        Self {
            source,
            sha1: redis::Script::new(source).get_hash().into(),
            check_reply,
            is_cancellable,
        }
    }

    /// The command for `calls` (at most 255): `EVAL` if `sends_source`, else `EVALSHA`.
    pub(super) fn build_command(&self, calls: &[&ScriptCall], sends_source: bool) -> redis::Cmd {
        let mut command = redis::Cmd::with_capacity(3 + 2 * calls.len(), 64 + 192 * calls.len());
        if sends_source {
            command.arg("EVAL").arg(self.source);
        } else {
            command.arg("EVALSHA").arg(&self.sha1);
        }
        command.arg(calls.iter().map(|call| call.keys.len()).sum::<usize>());
        for key in calls.iter().flat_map(|call| &call.keys) {
            command.arg(key);
        }
        // Concurrent calls mostly differ only in their keys, so their argument is sent once.
        for run in calls.chunk_by(|call, next| call.argument == next.argument) {
            command.arg(&[&[run.len() as u8], &run[0].argument[..]].concat()[..]);
        }
        command
    }
}
