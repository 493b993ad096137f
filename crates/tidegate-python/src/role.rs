//! Reports this process's role to the `auto` store, using `tidegate._role`.

use std::path::PathBuf;

use pyo3::prelude::*;
use tidegate::binding::{Master, Role, Service};

use crate::modules::ROLE;

/// A `tidegate._servers.Role`.
#[derive(FromPyObject)]
struct PythonRole {
    service: String,
    values: Vec<String>,
    entry_point: String,
    master: Option<(String, u32)>,
    program: PathBuf,
}

impl From<PythonRole> for Role {
    fn from(role: PythonRole) -> Self {
        let service = match &*role.service {
            "transient" => Service::Transient,
            "test" => Service::Test,
            "addresses" => Service::Addresses(role.values),
            "named" => Service::Named(role.values.concat()),
            "sockets" => Service::own_sockets(),
            _ => Service::None,
        };
        let create_master = |(server, pid)| Master {
            server,
            pid,
            application: String::new(),
        };
        Self {
            program: role.program,
            entry_point: role.entry_point,
            service,
            master: role.master.map(create_master),
            has_isolated_threads: false,
        }
    }
}

pub fn install(py: Python) -> PyResult<()> {
    // Imported now, since a fork in the middle of a later import could leave it incomplete.
    ROLE.get(py)?;
    tidegate::binding::detect_role_with(detect_role);
    Ok(())
}

fn detect_role() -> Option<Role> {
    Python::try_attach(|py| {
        find_role(py).unwrap_or_else(|error| {
            // After an interrupt the role is unknown, so the next call repeats the detection.
            let is_exception = error.is_instance_of::<pyo3::exceptions::PyException>(py);
            error.write_unraisable(py, None);
            is_exception.then(|| Role {
                service: Service::Transient,
                ..Role::default()
            })
        })
    })?
}

fn find_role(py: Python) -> PyResult<Option<Role>> {
    let role: Option<PythonRole> = ROLE.get(py)?.call_method0("detect_role")?.extract()?;
    Ok(role.map(Role::from))
}
