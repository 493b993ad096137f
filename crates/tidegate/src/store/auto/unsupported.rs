//! The segments of `auto` on systems other than Linux, where there are none.

use std::path::PathBuf;

use super::role::Master;
use crate::error::{Error, ErrorCode, Result};
use crate::store::shm::Address;

pub(super) fn prepare_master_address(_: &Master) -> Result<Address> {
    Err(create_error())
}

pub(super) fn prepare_application_address(_: &str, _: Option<&Master>) -> Result<Address> {
    Err(create_error())
}

pub(super) fn list_application_segments() -> Vec<(String, PathBuf)> {
    Vec::new()
}

pub(super) fn remove_expired(_own_identity: &str) {}

pub(super) fn remove_if_unused(_identity: &str) -> bool {
    true
}

fn create_error() -> Error {
    let message = "shared memory needs Linux; write \"redis://HOST\" to share counts between \
                   processes, or \"memory://\" if each is to count alone";
    Error::store(ErrorCode::StoreUnusable, message)
}
