//! Creates gates and their stages, at start-up.

use napi::{Either, Result};
use napi_derive::napi;
use tidegate::binding::http::{self, Gate, GateOptions, Key, LimitOptions, Scope};

use super::stage::OpenStage;
use crate::context::Addon;
use crate::options::{
    convert_ban, convert_count, convert_max_memory, convert_timeout, parse_option,
};
use crate::raw::{Handle, NewHandle};

#[napi(object, object_to_js = false)]
pub struct GateConfig {
    pub name: Option<String>,
    pub store: Option<String>,
    pub max_keys: Option<f64>,
    pub max_memory: Option<Either<f64, String>>,
    pub timeout_ms: Option<f64>,
    pub on_store_error: Option<String>,
    pub trusted_proxies: Option<Vec<String>>,
    pub client_address_header: Option<String>,
    #[napi(js_name = "ipv6Prefix")]
    pub ipv6_prefix: Option<f64>,
    pub exempt_addresses: Option<Vec<String>>,
    pub headers: Option<Vec<String>>,
    pub enabled: bool,
    pub has_clock: bool,
}

impl GateConfig {
    fn into_options(self) -> tidegate::Result<GateOptions> {
        Ok(GateOptions {
            // Gates with one `name` are one application, and share counts as its workers do.
            has_process_wide_scopes: self.name.is_none(),
            name: self.name,
            store: self.store,
            max_keys: convert_count("maxKeys", self.max_keys)?,
            max_memory: convert_max_memory(self.max_memory)?,
            timeout: convert_timeout(self.timeout_ms)?,
            on_store_error: parse_option(self.on_store_error)?,
            trusted_proxies: self.trusted_proxies.unwrap_or_default(),
            client_address_header: self.client_address_header,
            ipv6_prefix: convert_count("ipv6Prefix", self.ipv6_prefix)?,
            exempt_addresses: self.exempt_addresses.unwrap_or_default(),
            headers: self.headers,
            enabled: self.enabled,
            has_injected_clock: self.has_clock,
            // Workers differ in the order in which gates join their app, so that cannot tell them apart.
            scopes_are_unique: true,
            ..GateOptions::default()
        })
    }
}

#[napi(object, object_from_js = false)]
pub struct OpenGate {
    pub handle: NewHandle<Gate>,
    pub is_remote: bool,
    pub trusts_proxies: bool,
    /// In lower case.
    pub client_address_header: Option<String>,
}

/// Opens a gate. With a `sibling`, it shares that gate's store and named limits.
#[napi(catch_unwind)]
pub fn open_gate(
    addon: Handle<Addon>,
    config: GateConfig,
    sibling: Option<Handle<Gate>>,
) -> Result<OpenGate> {
    addon.run(|context| {
        let gate = match sibling {
            Some(sibling) => sibling.sibling(config.into_options()?),
            None => Gate::new(config.into_options()?),
        }?;
        Ok(OpenGate {
            is_remote: gate.is_remote(),
            trusts_proxies: gate.trusts_proxies(),
            client_address_header: gate.client_address_header().map(str::to_owned),
            handle: NewHandle::new(context, gate, 0),
        })
    })
}

/// Whether other processes may enforce the limits of `gate` on the same store.
#[napi(catch_unwind)]
pub fn is_gate_shared(gate: Handle<Gate>) -> bool {
    gate.is_shared_between_processes()
}

/// Whether a gate on `store` needs an application name.
#[napi(catch_unwind)]
pub fn needs_name(addon: Handle<Addon>, store: Option<String>) -> Result<bool> {
    addon.run(|_| http::needs_name(store.as_deref()))
}

/// A limit's options. `rule`, `key` and `cost` are absent where a callback provides them.
#[napi(object, object_to_js = false)]
pub struct LimitConfig {
    pub rule: Option<String>,
    pub key: Option<String>,
    pub cost: Option<f64>,
    pub name: Option<String>,
    pub paths: Option<Vec<String>>,
    pub methods: Option<Vec<String>>,
    pub per_route: Option<bool>,
    pub has_skip: bool,
    pub has_count_when: bool,
    pub shadow: Option<bool>,
    pub ban: Option<Either<f64, String>>,
    pub message: Option<String>,
    pub on_store_error: Option<String>,
}

impl LimitConfig {
    fn into_options(self) -> tidegate::Result<LimitOptions> {
        Ok(LimitOptions {
            rule: self.rule,
            key: parse_option(self.key)?.unwrap_or(Key::Function),
            cost: convert_count("cost", self.cost)?,
            name: self.name,
            paths: self.paths.unwrap_or_default(),
            methods: self.methods.unwrap_or_default(),
            per_route: self.per_route.unwrap_or_default(),
            has_skip: self.has_skip,
            has_count_when: self.has_count_when,
            shadow: self.shadow.unwrap_or_default(),
            ban: convert_ban(self.ban)?,
            message: self.message,
            on_store_error: parse_option(self.on_store_error)?,
        })
    }
}

/// The core's `ScopeKind`.
#[napi]
pub enum ScopeKind {
    Complete,
    Partial,
    Repeated,
    Provisional,
}

#[napi(object, object_to_js = false)]
pub struct ScopeConfig {
    pub name: String,
    pub kind: ScopeKind,
    /// Identifies a `Repeated` declaration.
    pub call_site: Option<String>,
    pub is_app_wide: bool,
}

impl ScopeConfig {
    fn as_scope(&self) -> Scope<'_> {
        let call_site = self.call_site.as_deref().unwrap_or_default();
        Scope {
            name: &self.name,
            kind: match self.kind {
                ScopeKind::Complete => http::ScopeKind::Complete,
                ScopeKind::Partial => http::ScopeKind::Partial,
                ScopeKind::Repeated => http::ScopeKind::Repeated { call_site },
                ScopeKind::Provisional => http::ScopeKind::Provisional,
            },
            is_app_wide: self.is_app_wide,
        }
    }
}

/// A stage is absent if it has no limits.
#[napi(object, object_from_js = false)]
pub struct OpenStages {
    pub early: Option<OpenStage>,
    pub late: Option<OpenStage>,
}

/// Registers `limits` with `gate`. `scope` identifies those that have no name.
#[napi(catch_unwind)]
pub fn create_stages(
    gate: Handle<Gate>,
    scope: ScopeConfig,
    limits: Vec<LimitConfig>,
) -> Result<OpenStages> {
    gate.run(|context| {
        let limits = limits.into_iter().map(LimitConfig::into_options);
        let stages = gate.stages(scope.as_scope(), limits.collect::<tidegate::Result<_>>()?)?;
        Ok(OpenStages {
            early: stages.early.map(|stage| OpenStage::new(context, stage)),
            late: stages.late.map(|stage| OpenStage::new(context, stage)),
        })
    })
}
