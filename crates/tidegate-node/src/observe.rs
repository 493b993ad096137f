//! Counters, metrics and key digests.

use napi_derive::napi;

use crate::raw::Wtf8;

#[napi(object, object_from_js = false)]
pub struct Stats {
    pub allowed: f64,
    pub denied: f64,
    pub would_deny: f64,
    pub keys: f64,
    pub evictions: f64,
    pub overflows: f64,
    pub store_errors: f64,
    #[napi(ts_type = "'memory' | 'shm' | 'redis'")]
    pub store: String,
}

impl From<tidegate::Stats> for Stats {
    fn from(stats: tidegate::Stats) -> Self {
        Self {
            allowed: stats.allowed as f64,
            denied: stats.denied as f64,
            would_deny: stats.would_deny as f64,
            keys: stats.keys as f64,
            evictions: stats.evictions as f64,
            overflows: stats.overflows as f64,
            store_errors: stats.store_errors as f64,
            store: stats.store.to_string(),
        }
    }
}

#[napi(catch_unwind)]
pub fn get_key_id(key: Wtf8) -> String {
    tidegate::key_id(key.0)
}

#[napi(catch_unwind)]
pub fn render_metrics() -> String {
    tidegate::metrics()
}
