//! Who shares a store's state under `auto`, and for how long.

use super::identity::{Identity, Instance};
use super::role::{Role, Service};
use super::test_runner::is_under_test;
use crate::store::options::StoreOptions;
use crate::store_kind::StoreKind;

pub(super) enum Scope {
    /// One limiter or gate, in memory.
    Private,
    /// The threads of this process, until it exits.
    Process,
    /// The workers of the role's master, until it exits.
    Master,
    /// Every process of an application, across restarts.
    Application(Identity),
}

/// How far a choice can be trusted. A store only ever moves to a later stage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The process may yet start threads or listen.
    Script,
    /// The process may yet listen.
    Threads,
    Final,
}

impl Stage {
    pub const COUNT: usize = Self::Final as usize + 1;
}

pub(super) fn select_scope(role: &Role, options: &StoreOptions) -> (Scope, Stage) {
    let auto = &options.auto;
    let unsaved_scope = match role.master {
        Some(_) => Scope::Master,
        None => Scope::Private,
    };
    // Redis holds the lasting state, so its local fallback saves none.
    let is_fallback = !matches!(StoreKind::named_by(&options.url), Ok(None));
    let has_clock = options.clock.is_some() || auto.has_injected_clock;
    if is_fallback || has_clock || is_under_test(role.service == Service::Test) {
        return (unsaved_scope, Stage::Final);
    }
    let create_scope = |instance| {
        let name = auto.application_name.as_deref();
        Scope::Application(Identity::new(role, name, instance))
    };
    if let Some(instance) = Instance::find(&role.service) {
        return (create_scope(Some(instance)), Stage::Final);
    }
    if role.service == Service::Transient {
        (unsaved_scope, Stage::Script)
    } else if auto.is_long_lived || super::read_variable("TIDEGATE_APPLICATION").is_some() {
        (create_scope(None), Stage::Script)
    } else if role.master.is_none() && role.has_isolated_threads {
        (Scope::Process, Stage::Threads)
    } else {
        (unsaved_scope, Stage::Script)
    }
}
