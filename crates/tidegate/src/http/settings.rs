//! A gate's validated options, which its stages share.

use std::sync::Arc;

use super::address::Addresses;
use super::application::Application;
use super::options::GateOptions;
use super::response::HeaderSets;
use crate::error::Error;
use crate::store::OnStoreError;

pub(super) struct GateSettings {
    pub(super) application: Arc<Application>,
    pub(super) addresses: Addresses,
    pub(super) header_sets: HeaderSets,
    pub(super) max_waiting: u64,
    pub(super) enabled: bool,
    pub(super) on_store_error: Option<OnStoreError>,
}

impl GateSettings {
    /// Calls `get_application` last, so that invalid `options` open no store.
    pub(super) fn new(
        options: &GateOptions,
        get_application: impl FnOnce() -> Result<Arc<Application>, Error>,
    ) -> Result<Self, Error> {
        Ok(Self {
            addresses: Addresses::new(
                &options.trusted_proxies,
                options.client_address_header.as_deref(),
                options.ipv6_prefix,
                &options.exempt_addresses,
            )?,
            header_sets: HeaderSets::parse(options.headers.as_deref())?,
            max_waiting: options.max_waiting.unwrap_or(1),
            enabled: options.enabled,
            on_store_error: options.on_store_error,
            application: get_application()?,
        })
    }
}
