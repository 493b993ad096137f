//! The name under which an application's state is kept. Its format is part of the stored state.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use super::listener::Listener;
use super::role::{Role, Service};
use super::{procfs, read_variable};
use crate::fork::PerProcess;
use crate::metrics::key_id;

const MAX_LABEL_LENGTH: usize = 40;
/// File and directory names that say nothing about which application they belong to.
const GENERIC_NAMES: [&str; 14] = [
    "app", "asgi", "bin", "build", "config", "dist", "index", "lib", "main", "manage", "server",
    "src", "wsgi", "www",
];

/// One running instance of an application, such as staging or production.
#[derive(Clone)]
pub(super) struct Instance {
    description: String,
    /// Whether its port may have been bound as port 0, and so may never be used again.
    may_be_ephemeral: bool,
}

impl Instance {
    /// `None` if `service` has no address or name that a restart would keep.
    pub fn find(service: &Service) -> Option<Self> {
        match service {
            Service::None | Service::Transient | Service::Test => None,
            Service::Named(name) => Some(Self::new(name.clone())),
            Service::Addresses(addresses) => {
                let listeners = addresses.iter().map(|address| Listener::parse(address));
                let first = listeners.filter(|listener| listener.get_port() != Some(0));
                first.min().map(|listener| Self::new(listener.to_string()))
            }
            Service::Sockets {
                pid,
                known_addresses,
                ignored_ports,
            } => {
                // Every store of a process must agree, whatever sockets are opened in between.
                static FOUND: PerProcess<Instance> = PerProcess::new();
                let find = || Self::find_by_sockets(*pid, known_addresses, ignored_ports);
                FOUND.get().or_else(|| Some(FOUND.keep(find()?))).cloned()
            }
        }
    }

    fn find_by_sockets(
        pid: u32,
        known_addresses: &[String],
        ignored_ports: &[u16],
    ) -> Option<Self> {
        let known = Vec::from_iter(known_addresses.iter().map(|text| Listener::parse(text)));
        let is_ignored = |port| ignored_ports.contains(&port);
        // The lowest address does not depend on the order in which sockets were opened.
        let listener = (procfs::find_listeners(pid).into_iter())
            .filter(|listener| !listener.get_port().is_some_and(is_ignored))
            .chain(known.iter().cloned())
            .min()?;
        Some(Self {
            description: listener.to_string(),
            may_be_ephemeral: !known.contains(&listener)
                && listener.get_port().is_some_and(may_be_ephemeral),
        })
    }

    fn new(description: String) -> Self {
        Self {
            description,
            may_be_ephemeral: false,
        }
    }
}

/// Whether `port` is in the kernel's ephemeral range, and in no argument or environment variable.
fn may_be_ephemeral(port: u16) -> bool {
    let mut settings = std::env::args_os().chain(std::env::vars_os().map(|(_, value)| value));
    let contains_port = |setting: &OsStr| {
        let setting = setting.to_string_lossy();
        let mut words = setting.split(|letter: char| !letter.is_ascii_alphanumeric());
        words.any(|word| word.parse() == Ok(port))
    };
    procfs::read_ephemeral_ports().is_some_and(|ports| ports.contains(&port))
        && !settings.any(|setting| contains_port(&setting))
}

/// Displayed as `LABEL.DIGEST.INSTANCE`. `LABEL` is for people, `DIGEST` identifies the
/// application, and `INSTANCE` is a port, a digest of another address or name, or `default`.
pub(super) struct Identity {
    /// `LABEL.DIGEST`
    application: String,
    instance: String,
    pub may_be_ephemeral: bool,
}

impl Identity {
    /// `name` is the application's own, if it has one.
    pub fn new(role: &Role, name: Option<&str>, instance: Option<Instance>) -> Self {
        let shared_name = read_variable("TIDEGATE_APPLICATION");
        let instance = instance.filter(|_| shared_name.is_none());
        let (label, description) = match shared_name.as_deref().or(name) {
            Some(name) => (name, format!("name\0{name}")),
            None => {
                let (program, entry_point) = (role.program.display(), &role.entry_point);
                let description = format!("program\0{program}\0{entry_point}");
                (find_label(&role.program), description)
            }
        };
        Self {
            application: format!("{}.{}", sanitize_label(label), &key_id(description)[..16]),
            may_be_ephemeral: instance.as_ref().is_some_and(|it| it.may_be_ephemeral),
            instance: match instance.map(|instance| instance.description) {
                None => "default".into(),
                Some(port) if port.parse::<u16>().is_ok() => port,
                Some(description) => key_id(description)[..16].into(),
            },
        }
    }

    /// The port in the displayed identity `other`, if that is an instance of this application.
    pub fn parse_sibling_port(&self, other: &str) -> Option<u16> {
        let instance = other.strip_prefix(&self.application)?.strip_prefix('.')?;
        instance.parse().ok()
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.application, self.instance)
    }
}

/// The last component of `program` that is not generic: `shop` for `/srv/shop/dist/index.js`.
fn find_label(program: &Path) -> &str {
    let mut stems = (program.ancestors()).filter_map(|path| path.file_stem()?.to_str());
    stems
        .find(|stem| !GENERIC_NAMES.contains(stem))
        .unwrap_or("app")
}

fn sanitize_label(label: &str) -> String {
    let sanitize = |(index, letter): (usize, char)| match letter {
        '-' if index > 0 => letter,
        _ if letter.is_ascii_alphanumeric() => letter,
        _ => '_',
    };
    let letters = label.chars().take(MAX_LABEL_LENGTH);
    letters.enumerate().map(sanitize).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_identity(name: Option<&str>, addresses: &[&str]) -> String {
        let role = Role {
            program: "/srv/shop/src/app.py".into(),
            entry_point: "app:app".into(),
            service: Service::Addresses(addresses.iter().map(|&text| text.into()).collect()),
            ..Role::default()
        };
        Identity::new(&role, name, Instance::find(&role.service)).to_string()
    }

    /// A change to these names would orphan every user's saved state.
    #[test]
    fn stored_names_are_pinned() {
        let actual = [
            format_identity(None, &["0.0.0.0:9000", "127.0.0.1:8000"]),
            format_identity(None, &["/run/shop.sock"]),
            format_identity(None, &["127.0.0.1:0"]),
            format_identity(Some("../my shop"), &[":8000"]),
        ];
        let expected = [
            "shop.c67671686b87d777.8000",
            "shop.c67671686b87d777.e9c6e1fcd40dbe22",
            "shop.c67671686b87d777.default",
            "___my_shop.d8ad3fc7a7076d61.8000",
        ];
        assert_eq!(actual, expected);
    }
}
