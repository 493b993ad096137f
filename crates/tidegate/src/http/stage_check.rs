//! One request's call to the store for one stage.

use std::cell::LazyCell;
use std::sync::Arc;

use super::ban::suppress_unconfirmed_bans;
use super::errors::conflicting_queues;
use super::key::{Key, format_address_key, prefix_route};
use super::limit::Limit;
use super::limit_check::{LimitChecks, OwnedLimitCheck};
use super::request::{Input, Request};
use super::stage::Stage;
use super::warnings::warn_unguarded_header;
use crate::clock;
use crate::error::{Error, ErrorCode};
use crate::store::{Decisions, IoMode, Mode, run_blocking};
use crate::time::{MILLISECOND, Micros};

/// A validated call to the store. It borrows neither the request nor its state, so no lock on the
/// state is held while it runs.
#[must_use]
pub struct StageCheck {
    stage: Stage,
    call: StoreCall,
}

/// The store's reply to a [`StageCheck`], to pass to `RequestState::record`.
#[must_use]
pub struct StageDecisions {
    pub(super) stage: Stage,
    pub(super) call: StoreCall,
    pub(super) decisions: Decisions,
}

/// The arguments of a stage's call. Its methods work in place, as moving it costs as much as they do.
#[derive(Default)]
pub(super) struct StoreCall {
    pub(super) checks: LimitChecks,
    now_override: Option<Micros>,
    pub(super) is_answered: bool,
    /// The Unix time at which the call started.
    pub(super) wall_time: Micros,
}

impl StageCheck {
    #[inline]
    pub(super) fn new(stage: &Stage, call: StoreCall) -> Self {
        let stage = stage.clone();
        Self { stage, call }
    }

    /// Charges the limits, all or nothing. On Redis it blocks.
    #[inline(always)]
    pub fn run(mut self) -> Result<StageDecisions, Error> {
        let mut decisions = Decisions::new();
        self.call.run(&self.stage, &mut decisions)?;
        let Self { stage, call } = self;
        Ok(StageDecisions {
            stage,
            call,
            decisions,
        })
    }

    /// The async variant of [`run`](Self::run).
    pub async fn run_async(self) -> Result<StageDecisions, Error> {
        if self.call.checks.0.is_empty() || !self.stage.is_remote() {
            return self.run();
        }
        let Self { stage, mut call } = self;
        let decisions = call.run_async(&stage).await?;
        Ok(StageDecisions {
            stage,
            call,
            decisions,
        })
    }
}

impl StoreCall {
    /// Adds the checks of the `selected` limits. Inputs missing from the end are the default.
    #[inline]
    pub(super) fn prepare(
        &mut self,
        stage: &Stage,
        request: &Request,
        selected: impl Iterator<Item = usize>,
        inputs: &[Input],
        has_earlier_decision: bool,
        now: Option<Micros>,
    ) -> Result<(), Error> {
        let (settings, limits) = (stage.settings(), stage.limits());
        let address_key = LazyCell::new(|| {
            let (origin, addresses) = (&request.origin, &settings.addresses);
            let client = addresses.client(origin);
            let warning = &settings.application.address_warning;
            warning.observe(origin, client, addresses.trusts_proxies());
            format_address_key(client)
        });
        let checks = &mut self.checks;
        for limit_index in selected {
            let limit = &limits[limit_index];
            let input = inputs.get(limit_index).copied().unwrap_or_default();
            let rule_override = match (&limit.rule, input.rule) {
                _ if input.skip => continue,
                (Some(_), _) => None,
                (None, Some(text)) => match limit.rule_cache.get_or_parse(text) {
                    Err(_) if request.is_answered => continue,
                    rule => Some(rule?),
                },
                (None, None) => continue,
            };
            let key = limit.key().to_stored_key(input.key, &settings.addresses);
            warn_about_key(stage, limit, request, key.is_some(), has_earlier_decision);
            let mut key = key.unwrap_or_else(|| address_key.clone());
            if limit.options().per_route {
                key = prefix_route(request.route, &key);
            }
            let cost = match limit.options().cost.or(input.cost) {
                Some(cost) => cost,
                None if request.is_answered => continue,
                None => return Err(missing_cost(limit)),
            };
            checks.add(
                limits,
                OwnedLimitCheck::new(limit_index, rule_override, key, cost),
            )?;
        }
        if request.holds_worker && !request.is_answered {
            for check in checks
                .0
                .iter_mut()
                .filter(|it| !limits[it.limit_index].is_shadow())
            {
                check.cap_queue(limits, settings.max_waiting)?;
            }
        }
        self.now_override = stage.store().time(now)?;
        self.is_answered = request.is_answered;
        validate_single_queue(&self.checks, limits)
    }

    /// Charges the limits, and appends a decision for each check to the empty `decisions`.
    #[inline]
    pub(super) fn run(&mut self, stage: &Stage, decisions: &mut Decisions) -> Result<(), Error> {
        if self.validate(stage)? {
            self.suppress_bans_blocking(stage)?;
        }
        self.wall_time = self.read_wall_time();
        let (store, limits, now) = (stage.store(), stage.limits(), self.now_override);
        match &self.checks.0[..] {
            [] => {}
            [check] if !stage.settings().header_sets.draft_10 => {
                let check = check.as_check(limits);
                match store.try_decide_packed(Mode::Hit, &check, now) {
                    Some(decision) => decisions.push(decision),
                    None => decisions.push(store.decide_one(Mode::Hit, &check, now)?),
                }
            }
            _ => *decisions = store.decide(Mode::Hit, &self.checks.as_checks(limits), now)?,
        }
        Ok(())
    }

    async fn run_async(&mut self, stage: &Stage) -> Result<Decisions, Error> {
        if self.validate(stage)? {
            self.suppress_bans(stage, IoMode::Async).await?;
        }
        self.wall_time = self.read_wall_time();
        let checks = self.checks.as_checks(stage.limits());
        stage
            .store()
            .decide_async(Mode::Hit, &checks, self.now_override)
            .await
    }

    /// Validates each limit's id, and returns whether any check has a conditional ban.
    #[inline]
    fn validate(&self, stage: &Stage) -> Result<bool, Error> {
        let (limits, mut has_conditional_ban) = (stage.limits(), false);
        for check in &self.checks.0 {
            limits[check.limit_index].id.validate_sharing()?;
            has_conditional_ban |= check.has_conditional_ban(limits);
        }
        Ok(has_conditional_ban)
    }

    #[cold]
    fn suppress_bans_blocking(&mut self, stage: &Stage) -> Result<(), Error> {
        run_blocking(self.suppress_bans(stage, IoMode::Blocking))
    }

    async fn suppress_bans(&mut self, stage: &Stage, io_mode: IoMode) -> Result<(), Error> {
        let (store, limits) = (stage.store(), stage.limits());
        suppress_unconfirmed_bans(
            (store, io_mode),
            limits,
            &mut self.checks,
            self.now_override,
        )
        .await
    }

    /// Biased early, so that a window that ends on a whole second is not rounded up to the next.
    fn read_wall_time(&self) -> Micros {
        let read_clock = || clock::now().wall.saturating_sub(MILLISECOND);
        self.now_override.unwrap_or_else(read_clock)
    }
}

fn warn_about_key(
    stage: &Stage,
    limit: &Limit,
    request: &Request,
    has_key: bool,
    has_earlier_decision: bool,
) {
    match limit.key() {
        Key::Function => limit.keyless_warning.observe(limit.id(), has_key),
        Key::Header(_) if !limit.is_shadow() && limit.first_request.take() => {
            // Another gate's limits are unknown here, so any earlier decision may be by address.
            let application = &stage.settings().application;
            if !has_earlier_decision && !application.has_address_limit(request) {
                warn_unguarded_header(limit.id());
            }
        }
        _ => {}
    }
}

fn validate_single_queue(checks: &LimitChecks, limits: &[Arc<Limit>]) -> Result<(), Error> {
    if checks.0.len() < 2 {
        return Ok(());
    }
    let enforced = checks.0.iter();
    let enforced = enforced.filter(|check| !limits[check.limit_index].is_shadow());
    let mut queues = enforced
        .map(|check| check.rule(limits))
        .filter(|rule| rule.has_queue());
    match (queues.next(), queues.next()) {
        (Some(first), Some(second)) => Err(conflicting_queues(first, second)),
        _ => Ok(()),
    }
}

fn missing_cost(limit: &Limit) -> Error {
    let message = format!(
        "the cost function of limit {:?} returned nothing; return a whole number, or 0 for free",
        limit.id()
    );
    Error::invalid(ErrorCode::InvalidCount, message)
}
