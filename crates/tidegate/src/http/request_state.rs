//! The per-request state machine that every adapter drives.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::callback::CallbackSequence;
use super::decision::HttpDecision;
use super::errors::unknown_limit;
use super::gate::Gate;
use super::key::Key;
use super::limit::Limit;
use super::limit_check::OwnedLimitCheck;
use super::policy::Policies;
use super::request::{Input, Request};
use super::reservation::{Condition, RefundCause, Reservation, Settlement};
use super::response::{HeaderSets, HeaderValue};
use super::settings::GateSettings;
use super::stage::Stage;
use super::stage_check::{StageCheck, StageDecisions, StoreCall};
use crate::decision::Decision;
use crate::error::Error;
use crate::store::Decisions;
use crate::time::Micros;
use crate::validate;

/// What an adapter does with a request after a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Admission {
    /// Continue.
    Allowed {
        /// How long this stage's queue holds the request first; zero without a queue.
        delay: Duration,
    },
    /// Respond with the state's status, headers and denial body.
    Denied,
}

/// The state of one request over all its stages and gates.
///
/// No method but `run_stage` blocks or calls the application, so a binding can keep it behind a lock: store calls
/// are returned as values to run. It does not allocate for one limit that has no `name`,
/// `count_when` or `draft-10` headers. Clones share their reservations, but only the original can
/// refund the other charges.
#[derive(Clone, Default)]
pub struct RequestState {
    decision: Option<HttpDecision>,
    /// The limit that `decision` describes, as an index into `stages` and a limit index.
    tightest: Option<(usize, usize)>,
    stages: SmallVec<[StageRecord; 2]>,
    /// The gates passed to [`enter_gate`](Self::enter_gate).
    gates: SmallVec<[Arc<GateSettings>; 1]>,
    reservations: SmallVec<[Arc<Reservation>; 1]>,
    charges: RefundableCharges,
    policies: Option<Box<Policies>>,
}

/// The charges that have no [`Reservation`], but that a denial or a disconnect would refund.
#[derive(Default)]
pub struct RefundableCharges(SmallVec<[RefundableCharge; 1]>);

struct RefundableCharge {
    stage_index: usize,
    check: OwnedLimitCheck,
    decision: Decision,
    charged_at: Micros,
}

impl RefundableCharges {
    /// Whether there is nothing to refund.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A clone is empty, so that no charge is refunded twice.
impl Clone for RefundableCharges {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone)]
struct StageRecord {
    stage: Stage,
    /// The limits that have been applied to the request.
    applied_indexes: SmallVec<[usize; 4]>,
}

/// A request's state as plain numbers, which a binding can keep in place of a handle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateSnapshot {
    /// [`RequestState::decision`] and its limit, as an index into `stages` and a limit index.
    pub tightest: Option<(HttpDecision, (usize, usize))>,
    /// Each stage's id, and a mask whose bit `n` is set if its limit at index `n` has been applied.
    pub stages: SmallVec<[(u64, u32); 2]>,
}

impl RequestState {
    /// Makes `gate`'s limit names and header sets count for this request even if none of its
    /// stages is recorded, as on an exempt route.
    pub fn enter_gate(&mut self, gate: &Gate) {
        let settings = gate.settings();
        if !self.gates.iter().any(|known| Arc::ptr_eq(known, settings)) {
            self.gates.push(settings.clone());
        }
    }

    /// The indexes of the limits of `stage` that match `request` and have not been applied to it.
    #[inline]
    pub fn select_limits<'a>(
        &'a self,
        stage: &'a Stage,
        request: &'a Request,
    ) -> impl Iterator<Item = usize> + 'a {
        let stage_index = self.find_stage(stage);
        let is_pending = stage_index.is_none() && self.is_allowed();
        let applied_indexes = match stage_index {
            Some(index) if !request.charges_again => &self.stages[index].applied_indexes[..],
            _ => &[],
        };
        let matching = stage.match_limits(request);
        matching.filter(move |limit_index| match request.is_answered {
            true => is_pending && *stage.limits()[*limit_index].key() != Key::Function,
            false => !applied_indexes.contains(limit_index),
        })
    }

    /// The callbacks of the [selected](Self::select_limits) limits.
    pub fn begin_callbacks(&self, stage: &Stage, request: &Request) -> CallbackSequence {
        let selected = self.select_limits(stage, request);
        CallbackSequence::new(stage.callbacks(), stage.limits().len(), selected)
    }

    /// The store call for the [selected](Self::select_limits) limits. Run it, and pass the result
    /// to [`record`](Self::record).
    ///
    /// `inputs` is indexed by limit, and missing entries are the default. `now` is `None` for the
    /// store's clock. An invalid input is an error, and nothing is charged.
    #[inline]
    pub fn prepare_check(
        &self,
        stage: &Stage,
        request: &Request,
        inputs: &[Input],
        now: Option<Micros>,
    ) -> Result<StageCheck, Error> {
        let mut call = StoreCall::default();
        self.prepare_call(&mut call, stage, request, inputs, now)?;
        Ok(StageCheck::new(stage, call))
    }

    /// Merges one stage's decisions into the state. A request that was denied stays denied.
    #[inline(always)]
    pub fn record(&mut self, mut reply: StageDecisions) -> Admission {
        self.merge_reply(&reply.stage, &mut reply.call, &mut reply.decisions)
    }

    /// [`prepare_check`](Self::prepare_check), its `run` and [`record`](Self::record), for a caller
    /// that holds no lock on the state. On Redis it blocks.
    #[inline]
    pub fn run_stage(
        &mut self,
        stage: &Stage,
        request: &Request,
        inputs: &[Input],
        now: Option<Micros>,
    ) -> Result<Admission, Error> {
        let (mut call, mut decisions) = (StoreCall::default(), Decisions::new());
        self.prepare_call(&mut call, stage, request, inputs, now)?;
        call.run(stage, &mut decisions)?;
        Ok(self.merge_reply(stage, &mut call, &mut decisions))
    }

    #[inline(always)]
    fn prepare_call(
        &self,
        call: &mut StoreCall,
        stage: &Stage,
        request: &Request,
        inputs: &[Input],
        now: Option<Micros>,
    ) -> Result<(), Error> {
        let selected = self.select_limits(stage, request);
        call.prepare(
            stage,
            request,
            selected,
            inputs,
            self.decision.is_some(),
            now,
        )
    }

    fn merge_reply(
        &mut self,
        stage: &Stage,
        reply: &mut StoreCall,
        decisions: &mut Decisions,
    ) -> Admission {
        let checks = &mut reply.checks.0;
        let known_index = self.find_stage(stage);
        if known_index.is_some() && !checks.is_empty() {
            self.commit_stage(stage);
        }
        let stage_index = known_index.unwrap_or_else(|| {
            self.stages.push(StageRecord {
                stage: stage.clone(),
                applied_indexes: SmallVec::new(),
            });
            self.stages.len() - 1
        });
        let applied_indexes = &mut self.stages[stage_index].applied_indexes;
        let limits = stage.limits();
        let needs_reservation = |check: &OwnedLimitCheck| limits[check.limit_index].can_settle();
        let is_retained = |check: &OwnedLimitCheck, decision: &Decision| {
            decision.can_settle()
                && (needs_reservation(check)
                    || !check.keeps_denied_charge(limits)
                    || decision.summary().delay > 0)
        };
        let (mut delay, mut has_retained_charge) = (0, false);
        for (check, decision) in checks.iter().zip(&*decisions) {
            check.limit_indexes().for_each(|limit_index| {
                if !applied_indexes.contains(&limit_index) {
                    applied_indexes.push(limit_index);
                }
            });
            has_retained_charge |= is_retained(check, decision);
            let limit = &limits[check.limit_index];
            if limit.is_shadow() {
                continue;
            }
            let current = HttpDecision::new(decision, reply.wall_time);
            if current.merge_into(&mut self.decision) {
                self.tightest = Some((stage_index, check.limit_index));
            }
            delay = delay.max(current.delay);
            if stage.settings().header_sets.draft_10 && !decision.is_unavailable() {
                let policies = self.policies.get_or_insert_default();
                policies.push(limit.name(), check.rule(limits), decision);
            }
        }
        // `remove` is cheaper than `drain` for lists this short.
        while has_retained_charge && !checks.is_empty() {
            let (check, decision) = (checks.remove(0), decisions.remove(0));
            if is_retained(&check, &decision) {
                if needs_reservation(&check) {
                    self.reservations.push(Reservation::new(
                        stage,
                        check,
                        decision,
                        reply.wall_time,
                    ));
                } else {
                    self.charges.0.push(RefundableCharge {
                        stage_index,
                        check,
                        decision,
                        charged_at: reply.wall_time,
                    });
                }
            }
        }
        if !self.is_allowed() {
            return Admission::Denied;
        }
        let delay = Duration::from_micros(if reply.is_answered { 0 } else { delay });
        Admission::Allowed { delay }
    }

    /// The tightest decision so far; `None` until an enforced limit has applied.
    #[inline]
    pub fn decision(&self) -> Option<HttpDecision> {
        self.decision
    }

    /// Whether no limit has denied the request.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.decision.is_none_or(|decision| decision.is_allowed())
    }

    /// The limit that [`decision`](Self::decision) describes.
    pub fn tightest_limit(&self) -> Option<&Limit> {
        let (stage_index, limit_index) = self.tightest?;
        Some(&self.stages[stage_index].stage.limits()[limit_index])
    }

    /// The stage and limit index of the limit that denied the request, whose `on_denied` applies.
    pub fn denying_limit(&self) -> Option<(&Stage, usize)> {
        let (stage_index, limit_index) = self.tightest.filter(|_| !self.is_allowed())?;
        Some((&self.stages[stage_index].stage, limit_index))
    }

    /// The refunds to run for a request that will not reach its handler: all charges but the
    /// committed ones and those of app-wide limits by address. A disconnect frees any queue
    /// position. Each refund is returned once.
    pub fn take_refunds(&mut self, cause: RefundCause) -> Vec<Settlement> {
        let unshared = self.charges.0.drain(..).map(|charge| {
            let stage = &self.stages[charge.stage_index].stage;
            Reservation::new(stage, charge.check, charge.decision, charge.charged_at)
        });
        let reservations = unshared.chain(self.reservations.iter().cloned());
        reservations
            .filter_map(|it| it.prepare_refund(cause))
            .collect()
    }

    /// Excludes the charges of `stage` from [`take_refunds`](Self::take_refunds), because the
    /// function that it limits has run. Charging a stage again does so for its earlier charges.
    pub fn commit_stage(&mut self, stage: &Stage) {
        let stage_index = self.find_stage(stage);
        self.charges
            .0
            .retain(|it| Some(it.stage_index) != stage_index);
        let reservations = self.reservations.iter().filter(|it| it.stage == *stage);
        reservations.for_each(|reservation| reservation.commit());
    }

    /// The charges that a [snapshot](Self::to_snapshot) omits. A binding moves them out, and back
    /// into the state that it restores; otherwise they are never refunded.
    #[inline]
    pub fn charges_mut(&mut self) -> &mut RefundableCharges {
        &mut self.charges
    }

    /// The union of the header sets of the request's enabled gates.
    pub fn header_sets(&self) -> HeaderSets {
        let enabled = self.iter_gates().filter(|gate| gate.enabled);
        enabled.fold(HeaderSets::default(), |sets, gate| sets | gate.header_sets)
    }

    /// The response's rate limit headers: the numeric ones, then the `draft-10` lists. A denial's
    /// default response also has `DENIAL_HEADERS`.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, HeaderValue<'_>)> {
        let sets = self.header_sets();
        let numbers = self.decision.iter().flat_map(move |it| it.headers(sets));
        let lists = self.policies.iter().flat_map(|policies| policies.headers());
        numbers
            .map(|(name, number)| (name, HeaderValue::Number(number)))
            .chain(lists.map(|(name, list)| (name, HeaderValue::List(list))))
    }

    /// The JSON body of the default response; `None` unless the request is denied.
    pub fn denial_body(&self) -> Option<String> {
        let decision = self.decision.filter(|decision| !decision.is_allowed())?;
        Some(self.tightest_limit()?.format_denial_body(&decision))
    }

    /// The settlements that replace the charges of the limit called `name` with `cost`: less is
    /// refunded, and more becomes debt. There are none if that limit did not charge the request.
    ///
    /// A `name` that none of the request's gates knows is an error, because a misspelling would
    /// silently leave the estimate charged.
    pub fn prepare_settlements(
        &self,
        name: &str,
        cost: u64,
    ) -> Result<SmallVec<[Settlement; 1]>, Error> {
        let named = self.reservations.iter();
        let settlements: SmallVec<_> = named
            .filter(|reservation| reservation.name() == Some(name))
            .map(|reservation| Settlement::new(reservation.clone(), cost))
            .collect();
        let knows_name = |gate: &GateSettings| gate.application.has_limit(name);
        if settlements.is_empty() && !self.iter_gates().any(knows_name) {
            return Err(unknown_limit(name));
        }
        validate::whole_count("cost", cost)?;
        Ok(settlements)
    }

    /// The `count_when` callbacks to invoke with the response: those of `gate`'s limits, or with
    /// `None` of all limits. Each is returned once, across all clones of the state.
    pub fn take_conditions(&self, gate: Option<&Gate>) -> Vec<Condition> {
        let is_of_gate = |reservation: &&Arc<Reservation>| {
            gate.is_none_or(|gate| Arc::ptr_eq(gate.settings(), reservation.stage.settings()))
        };
        let reservations = self.reservations.iter().filter(is_of_gate);
        reservations
            .flat_map(Reservation::take_conditions)
            .collect()
    }

    /// The state as plain numbers; `None` if it has an entered gate, a reservation, a `draft-10`
    /// header or an applied limit whose index is 32 or more.
    #[inline]
    pub fn to_snapshot(&self) -> Option<StateSnapshot> {
        if !self.gates.is_empty() || !self.reservations.is_empty() || self.policies.is_some() {
            return None;
        }
        let set_bit =
            |mask: u32, &index: &usize| Some(mask | 1u32.checked_shl(index.try_into().ok()?)?);
        let mut stages = SmallVec::new();
        for record in &self.stages {
            let applied_mask = record.applied_indexes.iter().try_fold(0, set_bit)?;
            stages.push((record.stage.id(), applied_mask));
        }
        let tightest = self.decision.zip(self.tightest);
        Some(StateSnapshot { tightest, stages })
    }

    /// The state that gave `snapshot`. `get_stage` maps an id to its stage.
    #[inline]
    pub fn from_snapshot(snapshot: &StateSnapshot, get_stage: impl Fn(u64) -> Stage) -> Self {
        let mut state = Self::default();
        (state.decision, state.tightest) = snapshot.tightest.unzip();
        for &(id, applied_mask) in &snapshot.stages {
            let indexes = 0..(u32::BITS - applied_mask.leading_zeros()) as usize;
            let applied_indexes = indexes.filter(|index| applied_mask >> index & 1 == 1);
            state.stages.push(StageRecord {
                stage: get_stage(id),
                applied_indexes: applied_indexes.collect(),
            });
        }
        state
    }

    #[inline]
    fn find_stage(&self, stage: &Stage) -> Option<usize> {
        self.stages.iter().position(|record| record.stage == *stage)
    }

    fn iter_gates(&self) -> impl Iterator<Item = &GateSettings> {
        let of_stages = self.stages.iter().map(|record| record.stage.settings());
        self.gates.iter().chain(of_stages).map(Arc::as_ref)
    }
}

impl fmt::Debug for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestState")
            .field("tightest_limit", &self.tightest_limit().map(Limit::id))
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}
