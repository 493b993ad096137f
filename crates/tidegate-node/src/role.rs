//! Keeps the role that `node/src/servers.ts` reports, for all the threads of this process.

use std::sync::{Mutex, MutexGuard, PoisonError};

use napi_derive::napi;
use tidegate::binding::{Master, Role, Service, detect_role_with, notify_role_change};

static ROLE: Mutex<Option<Role>> = Mutex::new(None);

#[napi(object, object_to_js = false)]
pub struct MasterConfig {
    pub server: String,
    pub pid: f64,
    pub application: String,
}

#[napi(object, object_to_js = false)]
pub struct RoleConfig {
    pub program: String,
    pub is_main_thread: bool,
    pub is_test: bool,
    /// The instance's name in a process manager.
    pub instance_name: Option<String>,
    pub master: Option<MasterConfig>,
    pub ignored_ports: Vec<u32>,
}

impl From<RoleConfig> for Role {
    fn from(config: RoleConfig) -> Self {
        let master = config.master.map(|master| Master {
            server: master.server,
            pid: master.pid as u32,
            application: master.application,
        });
        let service = match config.instance_name {
            _ if config.is_test => Service::Test,
            Some(name) => Service::Named(name),
            None => Service::Sockets {
                // A cluster's primary holds the listening sockets of all its workers.
                pid: master.as_ref().map_or(std::process::id(), |it| it.pid),
                known_addresses: Vec::new(),
                ignored_ports: Vec::from_iter(
                    config.ignored_ports.into_iter().flat_map(u16::try_from),
                ),
            },
        };
        Self {
            program: config.program.into(),
            service,
            master,
            ..Self::default()
        }
    }
}

fn lock_role() -> MutexGuard<'static, Option<Role>> {
    ROLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Called by each thread that loads the addon. The main thread's report replaces any other.
#[napi(catch_unwind)]
pub fn declare_role(config: RoleConfig) {
    let is_main_thread = config.is_main_thread;
    let mut slot = lock_role();
    let had_threads = slot
        .take_if(|_| is_main_thread)
        .is_some_and(|role| role.has_isolated_threads);
    slot.get_or_insert_with(|| config.into())
        .has_isolated_threads = had_threads || !is_main_thread;
    detect_role_with(|| lock_role().clone());
    notify_role_change();
}

/// Records that a server now listens on `address`, or on `ephemeral_port` after asking for port 0.
#[napi(catch_unwind)]
pub fn declare_listener(address: Option<String>, ephemeral_port: Option<u32>) {
    if let Some(role) = &mut *lock_role()
        && let Service::Sockets {
            known_addresses,
            ignored_ports,
            ..
        } = &mut role.service
    {
        // A cluster's workers may listen on different addresses, so only the primary's count.
        let is_new = |address: &String| role.master.is_none() && !known_addresses.contains(address);
        let address = address.filter(is_new);
        known_addresses.extend(address);
        let port = ephemeral_port.and_then(|port| u16::try_from(port).ok());
        let port = port.filter(|port| !ignored_ports.contains(port));
        ignored_ports.extend(port);
    }
    notify_role_change();
}
