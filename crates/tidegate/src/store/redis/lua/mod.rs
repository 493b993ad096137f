//! The Lua script, concatenated from the files of this directory.

use std::sync::LazyLock;

use super::client::Script;
use super::decode::parse_reply;

const SOURCE: &str = concat!(
    include_str!("common.lua"),
    include_str!("fixed_window.lua"),
    include_str!("sliding_counter.lua"),
    include_str!("log_runs.lua"),
    include_str!("sliding_log.lua"),
    include_str!("bucket.lua"),
    include_str!("parse.lua"),
    include_str!("record.lua"),
    include_str!("slots.lua"),
    include_str!("step.lua"),
    include_str!("sequence.lua"),
    include_str!("main.lua"),
);

/// Only a decision is cancellable: a settlement must reach the server even if its caller is gone.
pub(super) static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let is_decision = |step: &[u8]| step.first() == Some(&b'd');
    Script::new(SOURCE, |reply| parse_reply(reply).map(drop), is_decision)
});
