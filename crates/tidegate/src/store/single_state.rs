//! A key that has one state and nothing else, as a [`KeyState`] whose algorithm is known at compile
//! time. The evaluator then compiles to straight-line code.

use super::arity::InRegisters;
use super::evaluate::{self, KeyState};
use super::operation::{LimitCheck, Mode};
use super::record::{Codec, Field, Ring, RingLayout, Scalar, Word, Writer};
use crate::algorithm::{Algorithm, ChargePosition, Refund, RuleStatus, SlidingLog, with_algorithm};
use crate::decision::Decision;
use crate::rule::{AlgorithmSpec, Quota};
use crate::time::{Micros, Now};

/// A decision, and whether it modified the state.
type Outcome = (InRegisters<Decision>, bool);

struct SingleState<'a, A, S> {
    algorithm: &'a A,
    state: &'a mut S,
    /// The time on the algorithm's clock.
    now: Micros,
    generation: u32,
    is_modified: bool,
    starts_ban: bool,
}

impl<A: Algorithm<S>, S> KeyState for SingleState<'_, A, S> {
    const HAS_SINGLE_QUOTA: bool = true;

    #[inline(always)]
    fn get_ban_end(&self) -> Micros {
        0
    }

    #[inline(always)]
    fn set_ban_end(&mut self, _: Micros) {
        self.starts_ban = true;
    }

    #[inline(always)]
    fn get_generation(&self) -> u32 {
        self.generation
    }

    #[inline(always)]
    fn get_retry_after(&self, quota: &Quota, _: Now, cost: u64) -> Micros {
        self.algorithm
            .retry_after(self.state, self.now, quota.limit, cost)
    }

    #[inline(always)]
    fn peek(&self, quota: &Quota, _: Now, cost: u64) -> RuleStatus {
        self.algorithm.peek(self.state, self.now, quota.limit, cost)
    }

    #[inline(always)]
    fn charge(&mut self, quota: &Quota, _: Now, cost: u64) -> (RuleStatus, ChargePosition) {
        self.is_modified = true;
        self.algorithm
            .admit(self.state, self.now, quota.limit, cost)
    }

    fn refund(&mut self, _: &Quota, _: Now, refund: &Refund) {
        self.is_modified = true;
        self.algorithm.refund(self.state, self.now, refund);
    }
}

/// A call with one check, whose rule has one quota.
#[derive(Clone, Copy)]
pub(super) struct SingleCall<'a> {
    pub mode: Mode,
    pub checks: &'a [LimitCheck<'a>],
    pub quota: &'a Quota,
    pub now: Now,
    pub generation: u32,
}

impl SingleCall<'_> {
    /// The decision, and whether `state` was modified. `None` if the call starts a ban.
    #[inline(always)]
    fn evaluate<S>(
        self,
        algorithm: &impl Algorithm<S>,
        state: &mut S,
        now: Micros,
    ) -> Option<Outcome> {
        let mut states = [SingleState {
            algorithm,
            state,
            now,
            generation: self.generation,
            is_modified: false,
            starts_ban: false,
        }];
        let decision =
            evaluate::decide::<InRegisters>(self.mode, self.checks, &mut states, self.now);
        (!states[0].starts_ban).then_some((decision, states[0].is_modified))
    }

    /// `None`, with nothing changed, if the call starts a ban or `try_write` refuses the new state.
    #[inline(always)]
    pub fn evaluate_scalar(
        self,
        scalar: Scalar,
        try_write: impl FnOnce(Scalar) -> bool,
    ) -> Option<Outcome> {
        with_algorithm!(self.quota, self.now, |algorithm, now| {
            let mut state = algorithm.decode(scalar);
            let (decision, is_modified) = self.evaluate(&algorithm, &mut state, now)?;
            (!is_modified || try_write(algorithm.encode(&state)?))
                .then_some((decision, is_modified))
        })
    }

    /// The field of the call's quota, if the record `words` has no other.
    #[inline(always)]
    pub fn find_only_field(self, words: &[Word]) -> Option<Field<'_>> {
        Field::parse(words)
            .filter(|field| field.get_id() == self.quota.id && field.words.len() == words.len())
    }

    /// `None`, with nothing changed, if the call starts a ban, the log outgrows `field`, or that is no
    /// ring of 32-bit times and totals.
    #[inline(always)]
    pub fn evaluate_narrow_ring(self, field: Field, writer: Writer) -> Option<Outcome> {
        let layout = field.get_ring_layout()?;
        match layout.specialize::<0>() {
            Some(layout) => self.evaluate_ring(field, layout, writer),
            None => self.evaluate_ring(field, layout.specialize::<1>()?, writer),
        }
    }

    #[inline(always)]
    fn evaluate_ring(self, field: Field, layout: RingLayout, writer: Writer) -> Option<Outcome> {
        let (&AlgorithmSpec::Log(window), slice) = (&self.quota.spec, self.quota.slice) else {
            return None;
        };
        let mut log = Ring::open(field, layout, window, writer);
        let (decision, is_modified) =
            self.evaluate(&SlidingLog { window, slice }, &mut log, self.now.monotonic)?;
        (!is_modified || log.entries.try_save(window)).then_some((decision, is_modified))
    }

    /// `None`, with nothing changed, unless the record `words` has one state and that keeps its size.
    #[inline(always)]
    pub fn evaluate_record(self, words: &[Word], writer: Writer) -> Option<Outcome> {
        let field = self.find_only_field(words)?;
        if let Some(layout) = field.get_ring_layout() {
            return match layout.specialize::<0>() {
                Some(layout) => self.evaluate_ring(field, layout, writer),
                None => self.evaluate_ring(field, layout, writer),
            };
        }
        self.evaluate_scalar(
            field.read_scalar(),
            #[inline(always)]
            |scalar| field.try_write_scalar(&scalar, writer),
        )
    }
}
