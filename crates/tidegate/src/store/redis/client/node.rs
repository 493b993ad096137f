//! One server: its queue of calls, its connection and its circuit breaker.
//!
//! Redis executes commands on one thread, so one connection with several batches in flight is as
//! fast as a pool, and keeps the calls in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::timeout_at;

use super::batch::Batch;
use super::breaker::{self, Breaker};
use super::connection::Connection;
use super::context::{ClientContext, lock};
use super::error::RedisError;
use super::request::{Deadline, Request};
use super::target::Address;

const MAX_QUEUED_CALLS: usize = 65_536;
const MAX_BATCH_CALLS: usize = 256;
/// Bounds the server's backlog, so that a burst waits here and does not look like an outage.
const MAX_IN_FLIGHT_CALLS: usize = 2_048;
/// The longest that a partial batch waits for the batches in flight, collecting more calls. On a
/// fast link their replies come first.
const BATCH_DELAY: Duration = Duration::from_millis(1);
/// After this long without a write, the socket is polled before the next.
const IDLE_THRESHOLD: Duration = Duration::from_millis(1);
/// The minimum timeout of each step of a handshake, which continues past its callers' deadlines.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Node {
    pub address: Address,
    pub context: Arc<ClientContext>,
    state: Mutex<State>,
    wake_dispatcher: Notify,
}

struct State {
    /// Sorted by deadline.
    queue: VecDeque<Request>,
    /// Whether a dispatcher task exists. One does whenever `queue` is not empty.
    is_dispatching: bool,
    connection: Option<Arc<Connection>>,
    connecting_since: Option<Instant>,
    in_flight_calls: usize,
    /// Whether the node has been saturated since `queue` was last empty.
    is_backlogged: bool,
    last_sent_at: Instant,
    breaker: Breaker,
    /// The key of the first call: this node serves it, and the ACL allows it.
    probe_key: String,
}

impl Node {
    pub fn new(address: Address, context: Arc<ClientContext>) -> Arc<Self> {
        Arc::new(Self {
            address,
            context,
            state: Mutex::new(State {
                queue: VecDeque::new(),
                is_dispatching: false,
                connection: None,
                connecting_since: None,
                in_flight_calls: 0,
                is_backlogged: false,
                last_sent_at: Instant::now(),
                breaker: Breaker::default(),
                probe_key: String::new(),
            }),
            wake_dispatcher: Notify::new(),
        })
    }

    pub fn get_breaker(&self) -> Breaker {
        lock(&self.state).breaker.clone()
    }

    pub fn is_saturated(&self) -> bool {
        lock(&self.state).is_saturated()
    }

    /// Queues `request`, or fails it at once if the breaker is open or the queue is full.
    pub fn submit(self: &Arc<Self>, mut request: Request) {
        let mut state = lock(&self.state);
        let rejection = state.breaker.check(request.deadline.timeout).err();
        let rejection = rejection.or_else(|| {
            (state.queue.len() >= MAX_QUEUED_CALLS).then(|| {
                RedisError::Overloaded(format!("{MAX_QUEUED_CALLS} calls are waiting in its queue"))
            })
        });
        if let Some(error) = rejection {
            drop(state);
            return request.complete(Err(error.into_unsent()));
        }
        if state.probe_key.is_empty() {
            state.probe_key.clone_from(&request.call.keys[0]);
        }
        let (queue, expires_at) = (&mut state.queue, request.deadline.at);
        let index = match queue.back() {
            Some(last) if last.deadline.at > expires_at => {
                queue.partition_point(|queued| queued.deadline.at <= expires_at)
            }
            _ => queue.len(),
        };
        queue.insert(index, request);
        let changes_schedule = index == 0 || queue.len() == MAX_BATCH_CALLS;
        let was_dispatching = std::mem::replace(&mut state.is_dispatching, true);
        drop(state);
        if !was_dispatching {
            self.context.handle.spawn(Arc::clone(self).run_dispatcher());
        } else if changes_schedule {
            self.wake_dispatcher.notify_one();
        }
    }

    /// Returns when the queue is empty.
    async fn run_dispatcher(self: Arc<Self>) {
        // A call is never resent, so a connection that the server closed while nothing drove the
        // runtime must be noticed before the write.
        if lock(&self.state).last_sent_at.elapsed() > IDLE_THRESHOLD {
            yield_now().await;
        }
        while let Some(wake_at) = self.dispatch_queue() {
            let _ = timeout_at(wake_at.into(), self.wake_dispatcher.notified()).await;
        }
    }

    /// Fails the expired calls and sends those that can be sent. Returns when to run again.
    fn dispatch_queue(self: &Arc<Self>) -> Option<Instant> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        if let Some(connection) = state.connection.take_if(|it| it.is_closed())
            && connection.is_unproven()
        {
            let error = RedisError::Unavailable("it closed a new connection".into());
            self.record_failure(&mut state, error, Duration::MAX);
        }
        let rejected = state.take_rejected();
        // Before the expiry, since a backlog may have formed while this thread was descheduled.
        state.is_backlogged |= state.is_saturated();
        let expired = state.take_expired(now);
        let is_backlogged = state.is_backlogged;
        let connecting_duration = state.connecting_since.map(|since| now - since);
        if let Some(request) = expired.last()
            && connecting_duration >= Some(request.deadline.timeout.max(HANDSHAKE_TIMEOUT))
        {
            self.record_failure(&mut state, RedisError::Timeout, request.deadline.timeout);
        }
        let delayed_until = match state.connection.clone() {
            Some(connection) => self.send_batches(&mut state, &connection, now),
            None => {
                self.start_connecting(&mut state, now);
                None
            }
        };
        let next_expiry = state.queue.front().map(|request| request.deadline.at);
        state.is_dispatching = next_expiry.is_some();
        state.is_backlogged &= state.is_dispatching;
        drop(state);
        let expired = expired
            .into_iter()
            .map(|it| (it, RedisError::expired(is_backlogged)));
        for (mut request, error) in expired.chain(rejected) {
            request.complete(Err(error.into_unsent()));
        }
        next_expiry.map(|at| at.min(delayed_until.unwrap_or(at)))
    }

    /// Returns the instant until which a partial batch is delayed, if one is.
    fn send_batches(
        self: &Arc<Self>,
        state: &mut State,
        connection: &Arc<Connection>,
        now: Instant,
    ) -> Option<Instant> {
        while !state.queue.is_empty() && state.in_flight_calls < MAX_IN_FLIGHT_CALLS {
            let delayed_until = state.last_sent_at + BATCH_DELAY;
            if state.in_flight_calls > 0
                && state.queue.len() < MAX_BATCH_CALLS
                && now < delayed_until
            {
                return Some(delayed_until);
            }
            let call_count = state.queue.len().min(MAX_BATCH_CALLS);
            let mut requests: Vec<_> = state.queue.drain(..call_count).collect();
            requests.retain(|request| !request.is_cancelled());
            if !requests.is_empty() {
                state.in_flight_calls += requests.len();
                state.last_sent_at = now;
                let batch = Batch::new(
                    Arc::clone(self),
                    Arc::clone(connection),
                    requests,
                    state.is_backlogged,
                );
                tokio::spawn(batch.run());
            }
        }
        None
    }

    pub fn finish_batch(&self, call_count: usize) {
        let mut state = lock(&self.state);
        state.in_flight_calls -= call_count;
        self.notify_dispatcher(&state);
    }

    fn notify_dispatcher(&self, state: &State) {
        if state.is_dispatching {
            self.wake_dispatcher.notify_one();
        }
    }

    fn start_connecting(self: &Arc<Self>, state: &mut State, now: Instant) {
        let (Some(request), None) = (state.queue.back(), state.connecting_since) else {
            return;
        };
        state.connecting_since = Some(now);
        let (node, timeout) = (Arc::clone(self), request.deadline.timeout);
        let step_timeout = timeout.max(HANDSHAKE_TIMEOUT);
        self.context.spawn_in_background(async move {
            let result = node.connect(step_timeout).await;
            let mut state = lock(&node.state);
            state.connecting_since = None;
            match result {
                // A probe has connected meanwhile.
                _ if state.connection.is_some() => {}
                Ok(connection) => state.connection = Some(connection.into()),
                Err(error) => node.record_failure(&mut state, error, timeout),
            }
            node.notify_dispatcher(&state);
        });
    }

    pub async fn connect(&self, step_timeout: Duration) -> Result<Connection, RedisError> {
        let connector = &self.context.connector;
        let credentials = &connector.target.credentials;
        // Boxed, since a TLS handshake's future takes kilobytes.
        Box::pin(connector.connect(&self.address, credentials, step_timeout)).await
    }

    /// The next call reconnects. The breaker opens only if `connection` never worked.
    pub fn handle_disconnect(self: &Arc<Self>, connection: &Arc<Connection>, error: &RedisError) {
        let mut state = lock(&self.state);
        let lost = state.connection.take_if(|it| Arc::ptr_eq(it, connection));
        if lost.is_some_and(|connection| connection.is_unproven()) {
            self.record_failure(&mut state, error.clone(), Duration::MAX);
        }
    }

    /// Reports that a batch with `timeout` failed on `connection`. It is ignored if that connection
    /// has been replaced, which is more recent evidence.
    pub fn open_breaker(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        error: &RedisError,
        timeout: Duration,
    ) {
        let mut state = lock(&self.state);
        if (state.connection.as_ref()).is_some_and(|it| Arc::ptr_eq(it, connection)) {
            self.record_failure(&mut state, error.clone(), timeout);
        }
    }

    fn record_failure(self: &Arc<Self>, state: &mut State, error: RedisError, timeout: Duration) {
        // Calls with a longer timeout continue on the connection.
        if error != RedisError::Timeout {
            state.connection = None;
        }
        let cause = error.describe(timeout);
        if state.breaker.open(error, timeout) {
            self.context.log_queue.push(format!(
                "Redis at {} is unavailable: {cause}; circuit breaker opened",
                self.address
            ));
            let probe =
                breaker::probe_until_recovered(Arc::downgrade(self), state.probe_key.clone());
            self.context.spawn_in_background(probe);
        }
        self.context.refresh_requested.notify_one();
        self.notify_dispatcher(state);
    }

    /// Closes the breaker if the probe succeeded. Its connection is to the host name's current
    /// address, so it replaces any other.
    pub fn apply_probe_result(&self, result: Result<Connection, RedisError>) {
        let mut state = lock(&self.state);
        match result {
            Err(error) => state.breaker.update_error(error),
            Ok(connection) => {
                state.connection = Some(connection.into());
                let outage_seconds = state.breaker.close().as_secs_f64();
                self.context.log_queue.push(format!(
                    "Redis at {} has recovered after {outage_seconds:.1} s",
                    self.address
                ));
                self.notify_dispatcher(&state);
            }
        }
    }
}

impl State {
    /// Whether more calls are waiting for the connection than may be in flight.
    fn is_saturated(&self) -> bool {
        self.connection.is_some() && self.queue.len() + self.in_flight_calls > MAX_IN_FLIGHT_CALLS
    }

    /// In a backlog, this includes the calls with less than a quarter of their timeout left.
    /// Otherwise sustained overload would send every call just in time to expire in flight.
    fn take_expired(&mut self, now: Instant) -> Vec<Request> {
        let is_expired = |request: &&Request| {
            let Deadline { at, timeout } = request.deadline;
            at <= now + timeout / 4 * u32::from(self.is_backlogged)
        };
        let expired_count = self.queue.iter().take_while(is_expired).count();
        self.queue.drain(..expired_count).collect()
    }

    /// Removes the queued calls that the breaker rejects, each with its error.
    fn take_rejected(&mut self) -> Vec<(Request, RedisError)> {
        let mut rejected = Vec::new();
        if std::mem::take(&mut self.breaker.has_widened) {
            for request in std::mem::take(&mut self.queue) {
                match self.breaker.check(request.deadline.timeout) {
                    Ok(()) => self.queue.push_back(request),
                    Err(error) => rejected.push((request, error)),
                }
            }
        }
        rejected
    }
}
