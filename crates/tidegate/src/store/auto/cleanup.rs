//! Removes the segments and state files that no application needs any more.
//!
//! Errors are ignored: another process may remove a file first, and the next start tries again.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::time::SystemTime;

use super::identity::Identity;
use super::state_directory::{get_state_file, list_state_files};
use super::{procfs, segments};
use crate::store::shm::remove_state_file_if_expired;

const MAX_EPHEMERAL_INSTANCES: usize = 16;

/// Removes the files of other applications and instances than `own` whose keys have all expired.
pub(super) fn remove_expired_files(own: &Identity) {
    let own = own.to_string();
    segments::remove_expired(&own);
    // While a segment exists, a process may be saving it.
    let segments = segments::list_application_segments();
    for (identity, path) in list_state_files() {
        if identity != own && segments.iter().all(|(other, _)| *other != identity) {
            let _ = remove_state_file_if_expired(&path);
        }
    }
}

/// Removes the oldest stopped instances of `own`'s application on ephemeral ports.
///
/// The kernel does not show whether a socket was bound to port 0, so the newest are kept.
pub(super) fn remove_ephemeral_instances(own: &Identity) {
    let Some(ephemeral_ports) = procfs::read_ephemeral_ports() else {
        return;
    };
    let is_other_ephemeral = |identity: &str| {
        let port = own.parse_sibling_port(identity);
        port.is_some_and(|port| ephemeral_ports.contains(&port)) && identity != own.to_string()
    };
    let mut write_times: HashMap<String, Option<SystemTime>> = HashMap::new();
    let files = (segments::list_application_segments().into_iter()).chain(list_state_files());
    for (identity, path) in files.filter(|(identity, _)| is_other_ephemeral(identity)) {
        let write_time = fs::metadata(path).and_then(|file| file.modified()).ok();
        let latest = write_times.entry(identity).or_default();
        *latest = write_time.max(*latest);
    }
    let mut instances = Vec::from_iter(write_times);
    instances.sort_by_key(|(_, write_time)| Reverse(*write_time));
    for (identity, _) in instances.iter().skip(MAX_EPHEMERAL_INSTANCES) {
        if segments::remove_if_unused(identity) {
            let _ = get_state_file(identity).map(fs::remove_file);
        }
    }
}
