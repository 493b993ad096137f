//! Opens the segment of a scope, and logs the outcome.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use log::Level;
use parking_lot::Mutex;

use super::identity::Identity;
use super::role::{Master, Role};
use super::scope::Scope;
use super::{cleanup, segments, state_directory};
use crate::error::Result;
use crate::fork::PerProcess;
use crate::store::backend::Backend;
use crate::store::memory::Memory;
use crate::store::options::StoreOptions;
use crate::store::shm::{Address, Shm};

/// `None` if the state is to be kept in `fallback`.
pub(super) fn open_scope(
    scope: &Scope,
    role: &Role,
    options: &StoreOptions,
    fallback: &Arc<Memory>,
) -> Option<Shm> {
    let open = |address| Shm::at(address, options, Arc::clone(fallback));
    let (users, result) = match (scope, &role.master) {
        (Scope::Application(identity), master) => (
            format!("the processes of {identity}"),
            open_application(identity, master.as_ref(), open),
        ),
        (Scope::Master, Some(master)) => (
            format!("the workers of {} (process {})", master.server, master.pid),
            segments::prepare_master_address(master).and_then(open),
        ),
        (Scope::Process, _) => (
            "the threads of this process".into(),
            open_private(Address::private("threads".into()), open),
        ),
        _ => {
            let cause = "this process is under test, or is not a server";
            log_once(Level::Info, format!("store auto uses memory: {cause}"));
            return None;
        }
    };
    match &result {
        Ok(shm) => {
            let (kind, location) = (shm.kind(), shm.describe());
            let line = format!("store auto uses {kind}: {users} share {location}");
            log_once(Level::Info, line);
        }
        Err(error) => {
            let line = format!("store auto uses memory, so each of {users} counts alone: {error}");
            log_once(Level::Error, line);
        }
    }
    result.ok()
}

fn open_application(
    identity: &Identity,
    master: Option<&Master>,
    open: impl Fn(Address) -> Result<Shm>,
) -> Result<Shm> {
    let name = identity.to_string();
    if is_first_occurrence(&name) {
        cleanup::remove_expired_files(identity);
        if identity.may_be_ephemeral {
            cleanup::remove_ephemeral_instances(identity);
        }
    }
    let state_file = state_directory::get_state_file(&name);
    if state_file.is_none() {
        let line = "this user has no home directory, so quotas and bans will not survive a \
                    reboot; set TIDEGATE_STATE_DIRECTORY to a writable directory";
        log_once(Level::Error, line.into());
    }
    let add_state_file =
        |address| (state_file.iter().cloned()).fold(address, Address::with_state_file);
    let address = segments::prepare_application_address(&name, master);
    match address.map(add_state_file).and_then(&open) {
        // Workers that each had a private segment would overwrite one another's state file.
        Err(error) if master.is_none() => {
            if cfg!(target_os = "linux") {
                let line = format!("store auto uses memory, so this process counts alone: {error}");
                log_once(Level::Warn, line);
            }
            open_private(add_state_file(Address::private(name)), open)
        }
        result => result,
    }
}

/// Keeps the segment until the process exits, since a later limiter or thread may need its counts.
fn open_private(address: Address, open: impl Fn(Address) -> Result<Shm>) -> Result<Shm> {
    static RETAINED: PerProcess<Mutex<HashMap<String, Shm>>> = PerProcess::new();
    let retained = open(address.clone())?;
    let name = address.name().to_owned();
    RETAINED
        .get_or_default()
        .lock()
        .entry(name)
        .or_insert(retained);
    open(address)
}

/// An application has many stores, which all make the same choice.
fn log_once(level: Level, line: String) {
    if is_first_occurrence(&line) {
        log::log!(target: "tidegate", level, "{line}");
    }
}

fn is_first_occurrence(text: &str) -> bool {
    static SEEN: PerProcess<Mutex<HashSet<String>>> = PerProcess::new();
    SEEN.get_or_default().lock().insert(text.to_owned())
}
