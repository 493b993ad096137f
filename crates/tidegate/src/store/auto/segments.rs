//! The segments of `auto` in `/dev/shm`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::master::{MasterId, remove_orphaned_segments};
use super::role::Master;
use crate::error::{Error, ErrorCode, Result};
use crate::store::shm::Address;

/// No URL can name a segment with this prefix.
const APPLICATION_PREFIX: &str = "app@";

/// The address of the segment that lasts as long as `master`.
pub(super) fn prepare_master_address(master: &Master) -> Result<Address> {
    let name = format_master_segment_name(master)?;
    let address = Address::named(name.clone()).importing(name);
    remove_orphaned_segments(address.lacks_space());
    Ok(address)
}

fn format_master_segment_name(master: &Master) -> Result<String> {
    let id = MasterId::read(master.pid).map_err(|cause| {
        let message = format!(
            "cannot read /proc/{}: {cause}; write \"shm://NAME\"",
            master.pid
        );
        Error::store(ErrorCode::StoreUnusable, message)
    })?;
    Ok(id.format_segment_name(&master.application))
}

/// The address of the segment that outlasts the processes of the application `identity`.
pub(super) fn prepare_application_address(
    identity: &str,
    master: Option<&Master>,
) -> Result<Address> {
    // Containers that share `/dev/shm` can have equal paths and ports, but not in one namespace.
    let network_namespace = fs::metadata("/proc/self/ns/net").map_or(0, |file| file.ino());
    let address = Address::named(format!(
        "{APPLICATION_PREFIX}{identity}.{network_namespace:x}"
    ));
    // The master may have started before an upgrade, when its workers used a version 1 segment.
    let version_1_name = master.and_then(|master| format_master_segment_name(master).ok());
    remove_orphaned_segments(address.lacks_space());
    Ok(version_1_name.into_iter().fold(address, Address::importing))
}

/// The identity and the path of each application's segment.
pub(super) fn list_application_segments() -> Vec<(String, PathBuf)> {
    let get_path = |(identity, address): (String, Address)| (identity, address.path());
    iter_application_addresses().map(get_path).collect()
}

/// Removes the segments that nobody has open and whose keys have all expired, except those of
/// `own_identity`.
pub(super) fn remove_expired(own_identity: &str) {
    for (_, address) in iter_application_addresses().filter(|(it, _)| it != own_identity) {
        let _ = address.remove_if_expired();
    }
}

/// Returns whether `identity` has no segment afterwards.
pub(super) fn remove_if_unused(identity: &str) -> bool {
    (iter_application_addresses().filter(|(other, _)| other == identity))
        .all(|(_, address)| address.remove_if_unused().is_ok() && !address.path().exists())
}

fn iter_application_addresses() -> impl Iterator<Item = (String, Address)> {
    Address::existing().into_iter().filter_map(|address| {
        let name = address.name().strip_prefix(APPLICATION_PREFIX)?;
        let (identity, _network_namespace) = name.rsplit_once('.')?;
        Some((identity.to_owned(), address))
    })
}
