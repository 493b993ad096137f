//! The optional parts of a call.

use std::time::Duration;

use crate::rule::Rule;
use crate::time::{Micros, micros};

/// A call's cost, time and rule, for the methods that end in `_with`.
///
/// ```
/// # use tidegate::{Call, Limiter};
/// let limiter = Limiter::new("10/minute".parse()?);
/// assert_eq!(limiter.hit_with("user:42", Call::new().cost(3)).remaining(), 7);
/// # Ok::<(), tidegate::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Call<'a> {
    /// What the call costs; 1 unless set.
    pub cost: u64,
    /// Microseconds since the Unix epoch; the limiter's clock unless set.
    pub now: Option<Micros>,
    /// A rule in place of the limiter's own, such as a customer's plan.
    pub rule: Option<&'a Rule>,
}

impl<'a> Call<'a> {
    /// A cost of 1, now, under the limiter's own rule.
    #[inline]
    pub const fn new() -> Self {
        Self {
            cost: 1,
            now: None,
            rule: None,
        }
    }

    /// Sets the cost.
    #[inline]
    pub const fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Sets the time, since the Unix epoch.
    #[inline]
    pub fn at(self, now: Duration) -> Self {
        Self {
            now: Some(micros(now)),
            ..self
        }
    }

    /// Sets the rule. What the key has used under the same algorithm and window still counts.
    #[inline]
    pub const fn rule(self, rule: &'a Rule) -> Self {
        Self {
            rule: Some(rule),
            ..self
        }
    }
}

impl Default for Call<'_> {
    fn default() -> Self {
        Self::new()
    }
}
