//! This store's part of [`crate::store::fuzzing`].

pub use super::client::describe_cluster_reply;
use super::decode::{ScriptReply, StepReply, parse_reply};
use super::url::StoreUrl;
use crate::error::Result;
use crate::store::operation::{Decisions, LimitCheck, Mode};

pub(in crate::store) fn describe_url(url: &str) -> Result<String> {
    StoreUrl::parse(url).map(|url| url.target.to_string())
}

/// The decisions for the script reply `bytes`, or `None` if it is rejected.
pub fn read_answer(bytes: &[u8], mode: Mode, checks: &[LimitCheck]) -> Option<Decisions> {
    let Ok(ScriptReply::Executed(payload)) = parse_reply(bytes) else {
        return None;
    };
    Some(StepReply::decode(payload, checks)?.replay(mode, checks, false))
}
