//! The `Float64Array` that carries numbers to and from JavaScript, and its layout.
//!
//! The enums become `const enum`s in `node/src/addon.ts`, so each index is defined only here.

use std::cell::Cell;

use napi::bindgen_prelude::Float64Array;
use napi_derive::napi;
use tidegate::binding::{read_reservation, write_reservation};
use tidegate::{Decision, Rule, RuleStatus, Verdict};

use crate::options::UNIT;
use crate::raw::get_cells;

/// The length of the shared array.
#[napi]
pub const VALUE_COUNT: u32 = 2048;

/// An index into the shared array. A value is valid only until the next native call.
#[napi]
#[derive(Clone, Copy)]
pub enum Slot {
    /// The task that an async function left pending, or that has completed. Negative if none.
    TaskId,
    /// From `check`: the delay if allowed, else the negated wait before a retry.
    SignedWaitMs,
    /// From `stepWait`: a `WaitAction`.
    WaitAction,
    /// The duration of that action.
    WaitActionMs,
    /// The first field of a decision's summary, which is laid out as `RuleField`.
    Limit,
    Remaining,
    RetryAfterMs,
    ResetAfterMs,
    DelayMs,
    Degraded,
    RuleCount,
    /// The index after the last value of the tail.
    TailEnd,
    /// A `RuleField` record for each rule if there are several, and then the reservation.
    Tail,
}

impl From<Slot> for usize {
    fn from(slot: Slot) -> Self {
        slot as Self
    }
}

/// An offset into the record of one rule's status.
#[napi]
pub enum RuleField {
    Limit,
    Remaining,
    RetryAfterMs,
    ResetAfterMs,
    /// The length of a record.
    Length,
}

pub struct SharedValues(Float64Array);

impl SharedValues {
    pub fn new(array: Float64Array) -> Self {
        assert_eq!(array.len(), VALUE_COUNT as usize, "length of the values");
        Self(array)
    }

    #[inline]
    pub fn cells(&self) -> &[Cell<f64>] {
        get_cells(&self.0)
    }

    #[inline]
    pub fn get(&self, slot: impl Into<usize>) -> f64 {
        self.cells()[slot.into()].get()
    }

    #[inline]
    pub fn set(&self, slot: impl Into<usize>, value: f64) {
        self.cells()[slot.into()].set(value);
    }

    /// Rebuilds the decision to settle from `RetryAfterMs`, `RuleCount` and a tail that holds only
    /// its reservation.
    pub fn read_decision(&self, rule: Option<&Rule>) -> Decision {
        let tail = &self.cells()[Slot::Tail as usize..self.get(Slot::TailEnd) as usize];
        let is_allowed = self.get(Slot::RetryAfterMs) == 0.0;
        let rule_count = self.get(Slot::RuleCount) as usize;
        read_reservation(is_allowed, rule_count, rule, tail.iter().map(Cell::get))
    }
}

/// A result that JavaScript reads from the shared values.
pub trait Output {
    fn write_to(self, values: &SharedValues);
}

impl Output for () {
    fn write_to(self, _: &SharedValues) {}
}

impl Output for Verdict {
    #[inline]
    fn write_to(self, values: &SharedValues) {
        let signed_wait = match (self.allowed, self.wait) {
            (true, 0) => 0.0,
            (true, delay) => UNIT.express(delay),
            (false, wait) => -UNIT.express(wait),
        };
        values.set(Slot::SignedWaitMs, signed_wait);
    }
}

#[inline]
fn write_rule_status(record: &[Cell<f64>], status: &RuleStatus) {
    record[RuleField::Limit as usize].set(status.limit as f64);
    record[RuleField::Remaining as usize].set(status.remaining as f64);
    record[RuleField::RetryAfterMs as usize].set(UNIT.express(status.retry_after));
    record[RuleField::ResetAfterMs as usize].set(UNIT.express(status.reset_after));
}

impl Output for &Decision {
    #[inline]
    fn write_to(self, values: &SharedValues) {
        let (cells, rules, summary) = (values.cells(), self.rules(), self.summary());
        let mut end = Slot::Tail as usize;
        if rules.len() > 1 {
            for status in rules {
                write_rule_status(&cells[end..], status);
                end += RuleField::Length as usize;
            }
        }
        write_reservation(self, |value| {
            cells[end].set(value);
            end += 1;
        });
        write_rule_status(&cells[Slot::Limit as usize..], &summary);
        values.set(Slot::DelayMs, UNIT.express(summary.delay));
        values.set(Slot::Degraded, self.is_degraded().into());
        values.set(Slot::RuleCount, rules.len() as f64);
        values.set(Slot::TailEnd, end as f64);
    }
}

impl Output for Decision {
    fn write_to(self, values: &SharedValues) {
        (&self).write_to(values);
    }
}
