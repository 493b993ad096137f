//! Executes one store operation. It is written once, as a future: in blocking mode each call waits
//! synchronously, so the future completes at its first poll.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::smallvec;

use super::client::{Deadline, Keys, RedisError, ScriptCall};
use super::decode::{ScriptReply, StepReply, invalid_value_error, parse_reply};
use super::encode::{StepTime, encode_clear, encode_decide, encode_reset, encode_settle};
use super::key;
use super::mirror::MirrorUpdate;
use super::sequence::SequenceEncoder;
use super::shared::SharedClient;
use super::skew::ClockSkew;
use super::slots::CrossSlotCall;
use super::url::StoreUrl;
use crate::clock;
use crate::decision::Reservation;
use crate::error::{Error, ErrorCode};
use crate::store::backend::Backend;
use crate::store::failover::read_time;
use crate::store::failover::workers::{self, MarkedCharges};
use crate::store::handle::LimitHandle;
use crate::store::operation::{Action, Decisions, Failure, LimitCheck, Mode, Operation, Reply};
use crate::store::options::{AroundWait, OnStoreError};
use crate::store::partition;
use crate::time::Micros;
use crate::validate;

pub(super) struct OperationExecutor<'a> {
    pub store: &'a dyn Backend,
    pub url: &'a StoreUrl,
    pub shared: &'a SharedClient,
    pub skew: &'a ClockSkew,
    /// `None` in async mode.
    pub around_wait: Option<AroundWait>,
    pub deadline: Deadline,
    pub now: Option<Micros>,
}

impl OperationExecutor<'_> {
    pub async fn run(&self, operation: &Operation<'_>) -> Reply {
        match operation.action {
            Action::Decide(mode) => return self.decide(mode, operation.checks).await,
            Action::Settle(reservation) => {
                let check = &operation.checks[0];
                let redis_key = self.format_key(check.handle, check.key);
                self.with_invalidation(&redis_key, self.settle(check, reservation))
                    .await?;
            }
            Action::Reset { handle, key, rule } => {
                let redis_key = self.format_key(handle, key);
                let keys = smallvec![redis_key.clone()];
                let reset = self.call_script(&keys, |_| encode_reset(rule));
                self.with_invalidation(&redis_key, reset).await?;
            }
            Action::Clear(handle) => {
                let result = self.clear(handle).await;
                result.map_err(|error| self.classify_error(error))?;
            }
            Action::Replay => Box::pin(self.replay(&operation.checks[0])).await?,
        }
        Ok(Decisions::new())
    }

    /// A configuration error is fatal, unless the same settings have succeeded before.
    pub fn classify_error(&self, error: RedisError) -> Failure {
        let cause = error.describe(self.deadline.timeout);
        let message = format!("the store {} failed: {cause}", self.url.target);
        let store_error = |code| Error::store(code, message);
        match error {
            RedisError::Unsent(error) => match self.classify_error(*error) {
                Failure::Outage(error) => Failure::Unreached(error),
                failure => failure,
            },
            RedisError::InvalidValue(_) => Failure::Fatal(store_error(ErrorCode::StoreDamaged)),
            RedisError::Misconfigured(_) if !self.shared.client.has_succeeded() => {
                Failure::Fatal(store_error(ErrorCode::StoreRefused))
            }
            RedisError::Overloaded(_) => Failure::Outage(store_error(ErrorCode::StoreFull)),
            RedisError::Timeout => Failure::Outage(store_error(ErrorCode::StoreTimeout)),
            _ => Failure::Outage(store_error(ErrorCode::StoreUnavailable)),
        }
    }

    async fn decide(&self, mode: Mode, checks: &[LimitCheck<'_>]) -> Reply {
        let keys: Keys = checks
            .iter()
            .map(|check| self.format_key(check.handle, check.key))
            .collect();
        let Some(first) = keys.first() else {
            return Ok(Decisions::new());
        };
        let (denial_cache, client) = (&self.shared.denial_cache, &self.shared.client);
        let uses_cache = self.now.is_none() && mode != Mode::Peek;
        let request_start = denial_cache.start_request(self.deadline.started_at());
        if uses_cache
            && let Some((decisions, snapshots)) =
                denial_cache.get(mode, checks, &keys, self.deadline.started_at())
        {
            // Another store of this process may have filled the cache, and has its own fallback.
            MirrorUpdate::begin(self.store, checks, None, |_| true).apply(&snapshots, checks);
            return Ok(decisions);
        }
        let marked = MarkedCharges::charge(self.store, mode, checks, self.now)?;
        let mirror = MirrorUpdate::begin(self.store, checks, self.now, |it| marked.contains(it));
        let update_cache =
            |reply: StepReply, checks: &[LimitCheck], keys: &[String], is_admitted: bool| {
                if !is_admitted {
                    marked.refund(self.store);
                }
                mirror.apply(&reply.snapshots, checks);
                match (uses_cache, is_admitted) {
                    (true, true) => keys.iter().for_each(|key| denial_cache.remove(key)),
                    (true, false) => denial_cache.insert(reply, checks, keys, request_start),
                    (false, _) => {}
                }
            };
        let spans_slots = || {
            keys[1..]
                .iter()
                .any(|key| client.get_slot(key) != client.get_slot(first))
        };
        let reply = match spans_slots() {
            true => None,
            false => Some(self.execute_step(mode, checks, &keys, false).await),
        };
        // A single endpoint shows that it has slots only by rejecting a step with `CROSSSLOT`.
        let Some(reply) =
            reply.filter(|it| !(matches!(it, Err(Failure::Unreached(_))) && spans_slots()))
        else {
            let call = CrossSlotCall::new(self, mode, checks, keys, update_cache);
            let reply = Box::pin(partition::charge_in_turn(call)).await;
            return reply.inspect_err(|_| marked.refund(self.store));
        };
        let mut reply = reply.inspect_err(|_| marked.refund(self.store))?;
        let (decisions, is_admitted) = (reply.replay(mode, checks, false), reply.is_admitted);
        update_cache(reply, checks, &keys, is_admitted);
        Ok(decisions)
    }

    pub async fn execute_step(
        &self,
        mode: Mode,
        checks: &[LimitCheck<'_>],
        keys: &Keys,
        is_vetoed: bool,
    ) -> Result<StepReply, Failure> {
        let requested_at = self.read_host_clock();
        let encode = |time| encode_decide(time, mode, checks, is_vetoed);
        let payload = match checks
            .iter()
            .any(|it| it.handle.namespace.backlog.is_pending())
        {
            true => {
                let write =
                    |sequence: &mut SequenceEncoder, time| sequence.write_step(&encode(time));
                Box::pin(self.call_with_backlog(checks, keys, write)).await?
            }
            false => self.call_script(keys, encode).await?,
        };
        self.decode_reply(&payload, checks, keys, requested_at)
    }

    /// `requested_at` is this host's time before the step was sent.
    pub fn decode_reply(
        &self,
        payload: &[u8],
        checks: &[LimitCheck],
        keys: &Keys,
        requested_at: Micros,
    ) -> Result<StepReply, Failure> {
        let reply = StepReply::decode(payload, checks).ok_or_else(|| {
            self.classify_error(invalid_value_error(&keys.join(" or "), "a damaged value"))
        })?;
        if self.now.is_none() {
            (self.skew).observe(reply.now, requested_at, self.read_host_clock());
        }
        Ok(reply)
    }

    pub fn read_host_clock(&self) -> Micros {
        read_time(self.store, None).now.monotonic
    }

    /// Awaits a `change` that may free capacity for `redis_key`. Its cached denial is invalidated
    /// before, for the calls queued behind the change, and after, for those ahead of it.
    async fn with_invalidation<T>(&self, redis_key: &str, change: impl Future<Output = T>) -> T {
        self.shared.denial_cache.invalidate(redis_key);
        let result = change.await;
        self.shared.denial_cache.invalidate(redis_key);
        result
    }

    pub async fn settle(
        &self,
        check: &LimitCheck<'_>,
        reservation: &Reservation,
    ) -> Result<(), Failure> {
        if check.cost == reservation.cost {
            return Ok(());
        }
        let keys: Keys = smallvec![self.format_key(check.handle, check.key)];
        let checks = &[*check];
        let is_behind = |check: &LimitCheck| workers::is_marked(self.store, check);
        let mirror = MirrorUpdate::begin(self.store, checks, self.now, is_behind);
        let write = |sequence: &mut SequenceEncoder, time| {
            sequence.write_step(&encode_settle(time, check, reservation));
            if check.handle.on_store_error == OnStoreError::Local {
                sequence.write_optional_step(&encode_decide(time, Mode::Peek, checks, false));
            }
        };
        let requested_at = self.read_host_clock();
        let payload = self.call_with_backlog(checks, &keys, write).await?;
        if check.handle.on_store_error == OnStoreError::Local
            && let Ok(reply) = self.decode_reply(&payload, checks, &keys, requested_at)
        {
            mirror.apply(&reply.snapshots, checks);
        }
        Ok(())
    }

    async fn clear(&self, handle: &LimitHandle) -> Result<(), RedisError> {
        let pattern = key::format_scan_pattern(&self.url.prefix, handle.name());
        let (client, timeout) = (&self.shared.client, self.deadline.timeout);
        let result = client
            .call_matching_keys(pattern, encode_clear(), timeout, self.around_wait)
            .await;
        self.shared.denial_cache.invalidate_all();
        result
    }

    /// Executes the step that `encode` returns, and returns the payload of its reply. The step is
    /// encoded again if the server reports a clock mismatch or rejects `TIME`.
    pub async fn call_script(
        &self,
        keys: &Keys,
        encode: impl Fn(StepTime) -> Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let classify = |error| self.classify_error(error);
        loop {
            let call = ScriptCall {
                keys: keys.clone(),
                argument: encode(self.get_time()),
            };
            let mut reply = self
                .shared
                .client
                .call(call, self.deadline, self.around_wait)
                .await
                .map_err(classify)?;
            match parse_reply(&reply).map_err(classify)? {
                ScriptReply::TooManyWindows => {
                    return Err(Failure::Fatal(validate::build_window_count_error()));
                }
                ScriptReply::Executed(payload) => {
                    reply.drain(..reply.len() - payload.len());
                    return Ok(reply);
                }
                ScriptReply::ClockMismatch(server_time) => {
                    let offset = server_time.wrapping_sub(clock::now().wall) as i64;
                    self.shared.clock_offset.store(offset, Relaxed);
                }
                ScriptReply::TimeRefused if self.shared.is_time_refused.swap(true, Relaxed) => {}
                ScriptReply::TimeRefused => log::warn!(
                    target: "tidegate",
                    "the store {} rejects TIME in scripts, so each host uses its own clock; keep \
                     the clocks synchronized, and add ?clock=client to omit this warning",
                    self.url.target
                ),
            }
        }
    }

    fn get_time(&self) -> StepTime {
        match self.now {
            Some(now) => StepTime::Override(now),
            None if self.url.uses_client_clock || self.shared.is_time_refused.load(Relaxed) => {
                StepTime::Client(clock::now().wall)
            }
            None => StepTime::Server(
                clock::now()
                    .wall
                    .saturating_add_signed(self.shared.clock_offset.load(Relaxed)),
            ),
        }
    }

    pub fn format_key(&self, handle: &LimitHandle, key: &[u8]) -> String {
        key::format_key(&self.url.prefix, handle.name(), key)
    }
}
