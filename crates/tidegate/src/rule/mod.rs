//! What a limit is.

mod calendar;
mod parse;
mod quota;
mod rate;
mod scan;
mod units;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use calendar::Calendar;
pub use parse::parse_duration;
pub(crate) use quota::{AlgorithmSpec, Quota, SpecId};
pub use rate::Rate;

use crate::error::{Error, ErrorCode, Result};
use crate::time::{DAY, micros};

/// The most rules that one limiter can hold.
pub const MAX_RULES: usize = 16;

/// One limit, or several that are all or nothing: `"5/minute"`, `"10/s burst 20; 1000/hour"`.
///
/// Parse it from text or use a constructor. Cloning is cheap.
#[derive(Clone, Eq)]
pub struct Rule {
    quotas: Arc<[Quota]>,
}

impl Rule {
    /// At most `limit` in each `window`, the windows aligned to the Unix epoch.
    pub fn fixed_window(limit: u64, window: Duration) -> Result<Self> {
        Self::of([Quota::fixed(limit, micros(window))?])
    }

    /// Never more than `limit` in any `window`. Exact up to a limit of 10,000.
    pub fn sliding_log(limit: u64, window: Duration) -> Result<Self> {
        Self::of([Quota::log(limit, micros(window), quota::FINE_LOG)?])
    }

    /// About `limit` in any `window`, estimated from this aligned window and the last.
    pub fn sliding_counter(limit: u64, window: Duration) -> Result<Self> {
        Self::of([Quota::counter(limit, micros(window))?])
    }

    /// Bursts of up to `capacity`, refilled at `rate`.
    pub fn token_bucket(capacity: u64, rate: Rate) -> Result<Self> {
        Self::of([Quota::bucket(capacity, rate, AlgorithmSpec::Tokens)?])
    }

    /// A queue of up to `capacity` that leaves evenly at `rate`: each decision has a delay.
    pub fn leaky_bucket(capacity: u64, rate: Rate) -> Result<Self> {
        Self::of([Quota::bucket(capacity, rate, AlgorithmSpec::Queue)?])
    }

    /// Both rules, all or nothing. Parts that would share a count collapse to the tighter.
    pub fn and(&self, other: &Self) -> Result<Self> {
        Self::of(self.quotas.iter().chain(other.quotas.iter()).cloned())
    }

    /// Whether a part is a leaky bucket, so that admitted calls may have to wait.
    pub fn has_queue(&self) -> bool {
        self.quotas.iter().any(Quota::is_queue)
    }

    /// Each part's limit and window, in the order of a decision's rules. A bucket's window is
    /// its time to refill, and a calendar month's is 30 days.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = (u64, Duration)> {
        let part = |quota: &Quota| (quota.limit, Duration::from_micros(quota.window()));
        self.quotas.iter().map(part)
    }

    /// Whether a part is a calendar quota, or has a window of a day or more.
    pub(crate) fn is_long_lived(&self) -> bool {
        (self.quotas.iter())
            .any(|quota| matches!(quota.spec, AlgorithmSpec::Calendar(_)) || quota.window() >= DAY)
    }

    #[inline]
    pub(crate) fn quotas(&self) -> &[Quota] {
        &self.quotas
    }

    pub(crate) fn from_quota(quota: &Quota) -> Self {
        let quotas = Arc::new([quota.clone()]);
        Self { quotas }
    }

    fn of(parts: impl IntoIterator<Item = Quota>) -> Result<Self> {
        let mut quotas: Vec<Quota> = Vec::new();
        for part in parts {
            match quotas.iter_mut().find(|quota| quota.spec == part.spec) {
                Some(quota) if part.limit < quota.limit => *quota = part,
                Some(_) => {}
                None => quotas.push(part),
            }
        }
        if quotas.len() > MAX_RULES {
            return Err(too_many_rules());
        }
        if quotas.iter().filter(|quota| quota.is_queue()).count() > 1 {
            let message = "a request can wait in only one queue; write \"burst\" for the others";
            return Err(Error::invalid(ErrorCode::InvalidRule, message));
        }
        let quotas = quotas.into();
        Ok(Self { quotas })
    }
}

fn too_many_rules() -> Error {
    Error::invalid(
        ErrorCode::InvalidRule,
        format!("a limiter holds at most {MAX_RULES} rules"),
    )
}

impl PartialEq for Rule {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.quotas, &other.quotas) || self.quotas == other.quotas
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse::rule(text)
    }
}

/// Text that parses to the same rule.
impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.quotas.iter().map(Quota::to_string).collect();
        out.write_str(&parts.join("; "))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Rule({self})")
    }
}
