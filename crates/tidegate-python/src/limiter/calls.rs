//! A limiter's calls into the core, each in a blocking form and as an `Operation`.

use std::sync::atomic::AtomicBool;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use tidegate::binding::http::RuleCache;
use tidegate::binding::{HandleOptions, Mode, StoreOptions};
use tidegate::{Call, Micros, Rule, SharedLimiter};

use super::Limiter;
use crate::decision::Decision;
use crate::errors::{OrRaise, wrong_type};
use crate::keys::to_key;
use crate::operation::{ObjectResult, Operation, is_gevent_patched};
use crate::options::{Options, release_gil};
use crate::{acquire, arguments, logs, verdict};

const OPTIONS: &[&str] = &[
    "name",
    "store",
    "max_keys",
    "max_memory",
    "on_store_error",
    "timeout",
    "ban",
    "clock",
];

/// A call's arguments as Python passed them.
#[derive(Clone, Copy)]
pub struct Args<'a, 'py> {
    key: &'a Bound<'py, PyAny>,
    now: Option<&'a Bound<'py, PyAny>>,
    cost: u64,
    rule: Option<&'a Bound<'py, PyAny>>,
}

impl<'a, 'py> Args<'a, 'py> {
    #[inline(always)]
    pub fn new(
        key: &'a Bound<'py, PyAny>,
        now: Option<&'a Bound<'py, PyAny>>,
        cost: u64,
        rule: Option<&'a Bound<'py, PyAny>>,
    ) -> Self {
        Self {
            key,
            now,
            cost,
            rule,
        }
    }
}

/// A call's validated arguments, owned so that a future can hold them.
struct OwnedArgs {
    limiter: SharedLimiter,
    key: Vec<u8>,
    now: Option<Micros>,
    cost: u64,
    rule: Option<Rule>,
}

impl OwnedArgs {
    fn to_call(&self) -> Call<'_> {
        let (cost, now, rule) = (self.cost, self.now, self.rule.as_ref());
        Call { cost, now, rule }
    }
}

impl Limiter {
    pub fn open(py: Python, rule: Rule, options: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let options = Options::new(options, OPTIONS)?;
        let name = options.get_text("name")?;
        let defaults = StoreOptions::default();
        let default_url = match name {
            Some(_) => "auto".into(),
            None => defaults.url,
        };
        let max_keys = options.get("max_keys", arguments::to_usize)?;
        let timeout = options.get("timeout", arguments::to_duration)?;
        let clock = options.get_clock()?;
        let mut store = StoreOptions {
            url: options.get_text("store")?.unwrap_or(default_url),
            max_keys: max_keys.unwrap_or(defaults.max_keys),
            max_memory: options.get("max_memory", arguments::to_memory_size)?,
            timeout: timeout.unwrap_or(defaults.timeout),
            around_wait: release_gil,
            ..defaults
        };
        let on_store_error = options.get("on_store_error", arguments::parse_text)?;
        let handle = HandleOptions {
            ban: options.get("ban", arguments::to_duration)?,
            on_store_error: on_store_error.unwrap_or_default(),
            ..HandleOptions::default()
        };
        store.auto.has_injected_clock = clock.is_injected();
        let core = SharedLimiter::open(rule, name.as_deref(), store, handle);
        logs::flush(py)?;
        Ok(Self {
            core: core.or_raise()?,
            clock,
            name: name.map(|name| PyString::new(py, &name).unbind()),
            rule_cache: RuleCache::default(),
            was_entered: AtomicBool::new(false),
        })
    }

    #[inline(always)]
    pub fn wrap_decision(&self, py: Python, decision: tidegate::Decision) -> ObjectResult {
        Decision::new(decision, self.name(py)).into_py_any(py)
    }

    #[inline(always)]
    pub(super) fn run_allow(&self, args: Args) -> ObjectResult {
        let py = args.key.py();
        if self.must_yield_to_gevent(py)? {
            return self.start_allow(args)?.wait_on_gevent(py);
        }
        let key = to_key(args.key)?;
        let (cost, now, rule) = (args.cost, self.clock.now(py, args.now)?, None);
        let verdict = self.core.check_with(&*key, Call { cost, now, rule });
        logs::flush(py)?;
        verdict::to_tuple(py, verdict.or_raise()?)
    }

    #[inline(never)]
    pub(super) fn start_allow(&self, args: Args) -> PyResult<Operation> {
        let args = self.to_owned_args(args)?;
        let hit = async move { args.limiter.hit_async(&args.key, args.to_call()).await };
        let convert = |py: Python, hit: tidegate::Decision| verdict::to_tuple(py, hit.verdict());
        Ok(Operation::new(self.core.is_remote(), hit, convert))
    }

    #[inline(always)]
    pub(super) fn run_decision(&self, mode: Mode, args: Args) -> ObjectResult {
        let py = args.key.py();
        if self.must_yield_to_gevent(py)? {
            return self.start_decision(mode, args)?.wait_on_gevent(py);
        }
        let key = to_key(args.key)?;
        let (now, rule) = (self.clock.now(py, args.now)?, self.parse_rule(args.rule)?);
        let (cost, rule) = (args.cost, rule.as_ref());
        let decision = match mode {
            Mode::Peek => self.core.peek_with(&*key, Call { cost, now, rule }),
            _ => self.core.hit_with(&*key, Call { cost, now, rule }),
        };
        logs::flush(py)?;
        self.wrap_decision(py, decision.or_raise()?)
    }

    #[inline(never)]
    pub(super) fn start_decision(&self, mode: Mode, args: Args) -> PyResult<Operation> {
        let (name, args) = (self.name(args.key.py()), self.to_owned_args(args)?);
        let decide = async move {
            match mode {
                Mode::Peek => args.limiter.peek_async(&args.key, args.to_call()).await,
                _ => args.limiter.hit_async(&args.key, args.to_call()).await,
            }
        };
        let convert = |_: Python, decision| Ok(Decision::new(decision, name));
        Ok(Operation::new(self.core.is_remote(), decide, convert))
    }

    pub(super) fn run_settle(&self, args: Args, decision: &Bound<PyAny>) -> ObjectResult {
        let py = args.key.py();
        if self.must_yield_to_gevent(py)? {
            return self.start_settle(args, decision)?.wait_on_gevent(py);
        }
        let key = to_key(args.key)?;
        let (cost, now, rule) = (args.cost, self.clock.now(py, args.now)?, None);
        let (decision, call) = (cast_decision(decision)?.get(), Call { cost, now, rule });
        let mut settleable = decision.take_settleable();
        let result = self.core.settle_with(&*key, &mut settleable, call);
        decision.restore_settleable(settleable);
        logs::flush(py)?;
        result.or_raise().map(|()| py.None())
    }

    pub(super) fn start_settle(&self, args: Args, decision: &Bound<PyAny>) -> PyResult<Operation> {
        let args = self.to_owned_args(args)?;
        let decision = cast_decision(decision)?.clone().unbind();
        let settle = async move {
            let (mut settleable, call) = (decision.get().take_settleable(), args.to_call());
            let settle = args.limiter.settle_async(&args.key, &mut settleable, call);
            let result = settle.await;
            decision.get().restore_settleable(settleable);
            result
        };
        Ok(Operation::start_settlement(self.core.is_remote(), settle))
    }

    pub(super) fn run_reset(&self, args: Args) -> ObjectResult {
        let py = args.key.py();
        if self.must_yield_to_gevent(py)? {
            return self.start_reset(args)?.wait_on_gevent(py);
        }
        let (key, rule) = (to_key(args.key)?, self.parse_rule(args.rule)?);
        let result = self.core.reset_with(key, rule.as_ref());
        logs::flush(py)?;
        result.or_raise().map(|()| py.None())
    }

    pub(super) fn start_reset(&self, args: Args) -> PyResult<Operation> {
        let args = self.to_owned_args(args)?;
        let reset = async move {
            let rule = args.rule.as_ref();
            args.limiter.reset_async(&args.key, rule).await
        };
        Ok(Operation::without_result(self.core.is_remote(), reset))
    }

    pub(super) fn start_acquire(
        slf: &Bound<Self>,
        args: Args,
        timeout: Option<&Bound<PyAny>>,
    ) -> PyResult<Operation> {
        let limiter = slf.get();
        let (key, rule) = (to_key(args.key)?, limiter.parse_rule(args.rule)?);
        let timeout = timeout.map(|timeout| arguments::to_duration("timeout", timeout));
        let (cost, now, rule) = (args.cost, None, rule.as_ref());
        let call = Call { cost, now, rule };
        let acquisition = limiter.core.acquisition(key, call, timeout.transpose()?);
        Ok(acquire::create_operation(slf.clone().unbind(), acquisition))
    }

    #[inline(always)]
    fn must_yield_to_gevent(&self, py: Python) -> PyResult<bool> {
        Ok(self.core.is_remote() && is_gevent_patched(py)?)
    }

    #[inline(always)]
    fn parse_rule(&self, value: Option<&Bound<PyAny>>) -> PyResult<Option<Rule>> {
        let Some(value) = value else {
            return Ok(None);
        };
        let text = arguments::to_text("rule", value)?;
        self.rule_cache.get_or_parse(&text).or_raise().map(Some)
    }

    fn to_owned_args(&self, args: Args) -> PyResult<OwnedArgs> {
        Ok(OwnedArgs {
            limiter: self.core.clone(),
            key: to_key(args.key)?.into_owned(),
            now: self.clock.now(args.key.py(), args.now)?,
            cost: args.cost,
            rule: self.parse_rule(args.rule)?,
        })
    }
}

fn cast_decision<'a, 'py>(value: &'a Bound<'py, PyAny>) -> PyResult<&'a Bound<'py, Decision>> {
    const EXPECTED: &str = "the Decision that hit or acquire returned";
    value
        .cast()
        .map_err(|_| wrong_type("decision", EXPECTED, value))
}
