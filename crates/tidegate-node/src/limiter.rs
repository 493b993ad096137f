//! A limiter's methods. Decisions go to the shared values, and `*_async` functions spawn a task.

use napi::{Either, Result};
use napi_derive::napi;
use tidegate::binding::{HandleOptions, StoreOptions, validate};
use tidegate::{Call, Micros, Rule, SharedLimiter};

use crate::observe::Stats;
use crate::options::{
    convert_ban, convert_count, convert_max_memory, convert_now, convert_timeout, parse_option,
};
use crate::raw::{Handle, NewHandle, Wtf8};
use crate::values::Output;

/// The approximate native size of a limit with no keys, in bytes.
pub const LIMIT_SIZE_HINT: i64 = 16 * 1024;

#[inline]
pub fn build_call<'a>(
    now: Option<f64>,
    cost: Option<f64>,
    rule: &'a Option<Handle<Rule>>,
) -> tidegate::Result<Call<'a>> {
    Ok(Call {
        now: convert_now(now)?,
        cost: convert_count("cost", cost)?.unwrap_or(1),
        rule: rule.as_deref(),
    })
}

/// A [`Call`] that a task owns.
struct OwnedCall(Option<Micros>, u64, Option<Rule>);

impl OwnedCall {
    fn as_call(&self) -> Call<'_> {
        let (now, cost, rule) = (self.0, self.1, self.2.as_ref());
        Call { now, cost, rule }
    }
}

/// Spawns `method` with owned copies of its arguments.
fn spawn_call<T: Output>(
    limiter: &Handle<SharedLimiter>,
    call: tidegate::Result<Call>,
    method: impl AsyncFnOnce(&SharedLimiter, Call) -> tidegate::Result<T> + 'static,
) -> Result<()> {
    limiter.run(|context| {
        let call = call.map(|call| OwnedCall(call.now, call.cost, call.rule.cloned()))?;
        let limiter = SharedLimiter::clone(limiter);
        context.spawn(async move { method(&limiter, call.as_call()).await })
    })
}

#[napi(object, object_to_js = false)]
pub struct LimiterConfig {
    pub name: Option<String>,
    pub store: Option<String>,
    pub max_keys: Option<f64>,
    pub max_memory: Option<Either<f64, String>>,
    pub timeout_ms: Option<f64>,
    pub ban: Option<Either<f64, String>>,
    pub on_store_error: Option<String>,
    pub has_clock: bool,
}

#[napi(object, object_from_js = false)]
pub struct OpenLimiter {
    pub handle: NewHandle<SharedLimiter>,
    pub is_remote: bool,
}

#[napi(catch_unwind)]
pub fn open_limiter(rule: Handle<Rule>, config: LimiterConfig) -> Result<OpenLimiter> {
    rule.run(|context| {
        let (name, defaults) = (config.name.as_deref(), StoreOptions::default());
        let default_url = if name.is_some() { "auto" } else { "memory://" };
        let max_keys = convert_count("maxKeys", config.max_keys)?;
        let mut store = StoreOptions {
            url: config.store.unwrap_or_else(|| default_url.into()),
            max_keys: max_keys.map_or(defaults.max_keys, |max_keys| max_keys as usize),
            max_memory: convert_max_memory(config.max_memory)?,
            timeout: convert_timeout(config.timeout_ms)?.unwrap_or(defaults.timeout),
            ..defaults
        };
        store.auto.has_injected_clock = config.has_clock;
        let options = HandleOptions {
            ban: convert_ban(config.ban)?,
            on_store_error: parse_option(config.on_store_error)?.unwrap_or_default(),
            ..HandleOptions::default()
        };
        let limiter = SharedLimiter::open(Rule::clone(&rule), name, store, options)?;
        Ok(OpenLimiter {
            is_remote: limiter.is_remote(),
            handle: NewHandle::new(context, limiter, LIMIT_SIZE_HINT),
        })
    })
}

#[napi(catch_unwind)]
#[inline(always)]
pub fn check(
    limiter: Handle<SharedLimiter>,
    key: Wtf8,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    limiter.run(|context| {
        limiter
            .check_with(&key.0, build_call(now, cost, &rule)?)?
            .write_to(&context.values);
        Ok(())
    })
}

#[napi(catch_unwind)]
#[inline(always)]
pub fn hit(
    limiter: Handle<SharedLimiter>,
    key: Wtf8,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    limiter.run(|context| {
        (&limiter.hit_with(&key.0, build_call(now, cost, &rule)?)?).write_to(&context.values);
        Ok(())
    })
}

#[napi(catch_unwind)]
#[inline(always)]
pub fn peek(
    limiter: Handle<SharedLimiter>,
    key: Wtf8,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    limiter.run(|context| {
        (&limiter.peek_with(&key.0, build_call(now, cost, &rule)?)?).write_to(&context.values);
        Ok(())
    })
}

/// Settles the decision in the shared values.
#[napi(catch_unwind)]
#[inline(always)]
pub fn settle(
    limiter: Handle<SharedLimiter>,
    key: Wtf8,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    limiter.run(|context| {
        let mut decision = context.values.read_decision(rule.as_deref());
        limiter.settle_with(&key.0, &mut decision, build_call(now, cost, &rule)?)
    })
}

#[napi(catch_unwind)]
pub fn reset(limiter: Handle<SharedLimiter>, key: Wtf8, rule: Option<Handle<Rule>>) -> Result<()> {
    limiter.run(|_| limiter.reset_with(&key.0, rule.as_deref()))
}

#[napi(catch_unwind)]
pub fn check_async(
    limiter: Handle<SharedLimiter>,
    key: Wtf8<'static>,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    let call = build_call(now, cost, &rule);
    spawn_call(&limiter, call, async move |limiter, call| {
        Ok(limiter.hit_async(&key.0, call).await?.verdict())
    })
}

#[napi(catch_unwind)]
pub fn hit_async(
    limiter: Handle<SharedLimiter>,
    key: Wtf8<'static>,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    let call = build_call(now, cost, &rule);
    spawn_call(&limiter, call, async move |limiter, call| {
        limiter.hit_async(&key.0, call).await
    })
}

#[napi(catch_unwind)]
pub fn peek_async(
    limiter: Handle<SharedLimiter>,
    key: Wtf8<'static>,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    let call = build_call(now, cost, &rule);
    spawn_call(&limiter, call, async move |limiter, call| {
        limiter.peek_async(&key.0, call).await
    })
}

#[napi(catch_unwind)]
pub fn settle_async(
    limiter: Handle<SharedLimiter>,
    key: Wtf8<'static>,
    now: Option<f64>,
    cost: Option<f64>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    let mut decision = limiter.context().values.read_decision(rule.as_deref());
    let call = build_call(now, cost, &rule);
    spawn_call(&limiter, call, async move |limiter, call| {
        limiter.settle_async(&key.0, &mut decision, call).await
    })
}

#[napi(catch_unwind)]
pub fn reset_async(
    limiter: Handle<SharedLimiter>,
    key: Wtf8<'static>,
    rule: Option<Handle<Rule>>,
) -> Result<()> {
    let call = build_call(None, None, &rule);
    spawn_call(&limiter, call, async move |limiter, call| {
        limiter.reset_async(&key.0, call.rule).await
    })
}

/// Returns the number of expired keys that it removed.
#[napi(catch_unwind)]
pub fn sweep(limiter: Handle<SharedLimiter>, now: Option<f64>) -> Result<f64> {
    limiter.run(|_| Ok(limiter.sweep(convert_now(now)?)? as f64))
}

#[napi(catch_unwind)]
pub fn get_stats(limiter: Handle<SharedLimiter>) -> Stats {
    limiter.stats().into()
}

#[napi(object, object_from_js = false)]
pub struct DeniedKey {
    pub key: String,
    pub count: f64,
}

#[napi(catch_unwind)]
pub fn get_top_denied(limiter: Handle<SharedLimiter>, count: f64) -> Result<Vec<DeniedKey>> {
    let count = limiter.run(|_| validate::count("count", count))?;
    let keys = limiter.top_denied(count as usize).into_iter();
    Ok(keys
        .map(|denied| DeniedKey {
            key: denied.key,
            count: denied.count as f64,
        })
        .collect())
}

#[napi(catch_unwind)]
pub fn get_rule_text(limiter: Handle<SharedLimiter>) -> String {
    limiter.rule().to_string()
}

#[napi(catch_unwind)]
pub fn close_limiter(limiter: Handle<SharedLimiter>) {
    limiter.close();
}
