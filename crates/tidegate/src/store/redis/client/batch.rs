//! Calls that are written to one connection together, from the write to their results.
//!
//! A call is resent only after a server has replied that it did not execute it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use redis::{Pipeline, ServerError, Value};
use smallvec::SmallVec;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout_at};

use super::connection::Connection;
use super::error::{RedisError, format_server_error};
use super::node::Node;
use super::refresher::resolve_announced_address;
use super::request::Request;
use super::script::CallResult;
use super::target::Address;
use super::topology::compute_slot;

/// The most calls in one script invocation, which blocks the server's other clients.
const MAX_INVOCATION_CALLS: usize = 32;
/// The delay between retries while a slot migrates or nodes disagree on its owner.
const RESHARDING_DELAY: Duration = Duration::from_millis(1);

pub(super) struct Batch {
    node: Arc<Node>,
    connection: Arc<Connection>,
    requests: Vec<Request>,
    /// The longest timeout of `requests`.
    timeout: Duration,
    /// Whether `requests` waited behind the limit on calls in flight.
    is_backlogged: bool,
}

/// Consecutive calls that share one `EVAL` or `EVALSHA`.
struct Invocation {
    call_count: usize,
    is_asking: bool,
}

impl Batch {
    pub fn new(
        node: Arc<Node>,
        connection: Arc<Connection>,
        requests: Vec<Request>,
        is_backlogged: bool,
    ) -> Self {
        let timeouts = requests.iter().map(|request| request.deadline.timeout);
        Self {
            timeout: timeouts.max().unwrap_or_default(),
            node,
            connection,
            requests,
            is_backlogged,
        }
    }

    pub async fn run(mut self) {
        let (pipeline, invocations) = self.build_pipeline();
        let result = self.wait_for_replies(&pipeline).await;
        self.node.finish_batch(self.requests.len());
        let mut requests = std::mem::take(&mut self.requests);
        let mut replies = match result {
            Ok(replies) => replies.into_iter(),
            Err(error) => {
                match error {
                    RedisError::Timeout => self.open_breaker(&error),
                    _ => self.node.handle_disconnect(&self.connection, &error),
                }
                return requests
                    .iter_mut()
                    .for_each(|request| request.complete(Err(error.clone())));
            }
        };
        self.connection.has_replied.store(true, Relaxed);
        let mut remaining = requests.iter_mut();
        for invocation in invocations {
            let requests = remaining.by_ref().take(invocation.call_count);
            match replies.nth(invocation.is_asking.into()) {
                Some(Value::Array(replies)) if replies.len() == invocation.call_count => {
                    for (request, reply) in requests.zip(replies) {
                        self.complete_request(request, self.parse_call_reply(reply));
                    }
                }
                Some(Value::ServerError(error)) => {
                    requests.for_each(|request| self.handle_error_reply(request, &error));
                }
                _ => requests.for_each(|request| {
                    self.complete_request(request, Err(RedisError::unexpected_reply()));
                }),
            }
        }
        // Only now are the requests freed, so that no caller waits for that.
        requests.into_iter().for_each(resend_request);
    }

    fn build_pipeline(&self) -> (Pipeline, SmallVec<[Invocation; 4]>) {
        let context = &self.node.context;
        let enforces_slots = context.connector.enforces_slots.load(Relaxed);
        let (mut pipeline, mut invocations) = (Pipeline::new(), SmallVec::new());
        // Keys of a migrating slot may be on different nodes, so even one slot is not enough.
        let chunk_size = match enforces_slots {
            true => 1,
            false => MAX_INVOCATION_CALLS,
        };
        for requests in self.requests.chunks(chunk_size) {
            let is_asking = requests[0].is_asking;
            if is_asking {
                pipeline.cmd("ASKING");
            }
            // A new connection may be to a new server, where `NOSCRIPT` would cost a round trip.
            let sends_source = !self.connection.has_sent_source.swap(true, Relaxed)
                || requests.iter().any(|request| request.sends_source);
            let calls: SmallVec<[_; MAX_INVOCATION_CALLS]> =
                requests.iter().map(|request| &request.call).collect();
            pipeline.add_command(context.script.build_command(&calls, sends_source));
            invocations.push(Invocation {
                call_count: requests.len(),
                is_asking,
            });
        }
        (pipeline, invocations)
    }

    /// Meanwhile, fails each call at its own deadline. The batch has about a whole timeout from its
    /// write, so that time spent in the queue does not open the breaker.
    async fn wait_for_replies(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, RedisError> {
        let after_timeout = Instant::now() + self.timeout;
        // If the calls barely queued, the breaker opens before their callers can call again.
        let last_deadline = self.requests.last().map(|request| request.deadline.at);
        let mut stalls_at = last_deadline
            .filter(|at| *at + self.timeout / 10 >= after_timeout)
            .unwrap_or(after_timeout);
        let mut has_extended = false;
        let mut replies = pin!(self.connection.send(pipeline));
        loop {
            let next = self.requests.iter().find(|request| request.is_pending());
            let wake_at = next.map_or(stalls_at, |request| request.deadline.at);
            if let Ok(result) = timeout_at(wake_at.into(), &mut replies).await {
                return result;
            }
            // If this process was descheduled, the replies may already be buffered.
            let now = Instant::now();
            yield_now().await;
            if let Poll::Ready(result) = poll_fn(|it| Poll::Ready(replies.as_mut().poll(it))).await
            {
                return result;
            }
            self.is_backlogged |= self.node.is_saturated();
            // A burst can deschedule this thread before the write, which says nothing of the server.
            if self.is_backlogged && now > wake_at + self.timeout / 10 && !has_extended {
                (stalls_at, has_extended) = (now + self.timeout, true);
            }
            if now >= stalls_at {
                return Err(RedisError::Timeout);
            }
            for request in (self.requests.iter_mut()).take_while(|it| it.deadline.at <= now) {
                request.complete(Err(RedisError::expired(self.is_backlogged)));
            }
        }
    }

    fn parse_call_reply(&self, reply: Value) -> CallResult {
        match reply {
            Value::BulkString(bytes) => {
                (self.node.context.script.check_reply)(&bytes).map(|()| bytes)
            }
            _ => Err(RedisError::unexpected_reply()),
        }
    }

    fn complete_request(&self, request: &mut Request, result: CallResult) {
        match result.as_ref().map_err(RedisError::get_cause) {
            Err(error @ RedisError::Unavailable(_)) => self.open_breaker(error),
            Err(RedisError::Busy(_)) => self.node.context.refresh_requested.notify_one(),
            _ => {}
        }
        request.complete(result);
    }

    fn open_breaker(&self, error: &RedisError) {
        (self.node).open_breaker(&self.connection, error, self.timeout);
    }

    /// Sets `retry_node` after `NOSCRIPT`, `CROSSSLOT`, `TRYAGAIN` or a redirection, or else fails
    /// `request`.
    fn handle_error_reply(&self, request: &mut Request, error: &ServerError) {
        let context = &self.node.context;
        let redirection = parse_redirection(error, &self.node.address)
            .filter(|_| context.connector.target.is_cluster());
        let mut node = Arc::clone(&self.node);
        match (error.code(), redirection) {
            ("NOSCRIPT", _) if !request.sends_source => request.sends_source = true,
            ("TRYAGAIN", _) => request.redirection_count += 3,
            (code @ ("MOVED" | "ASK"), Some(address)) => {
                node = request.topology.get_node(address);
                request.is_asking = code == "ASK";
                request.redirection_count += 1;
                if !request.is_asking {
                    context.refresh_requested.notify_one();
                }
            }
            // Redis Enterprise puts `ERR` before this code.
            _ if format_server_error(error).contains("CROSSSLOT") => {
                context.connector.enforces_slots.store(true, Relaxed);
                let mut slots = request.call.keys.iter().map(|key| compute_slot(key));
                let first_slot = slots.next();
                if request.redirection_count > 0 || slots.any(|slot| Some(slot) != first_slot) {
                    let cause = "it replied CROSSSLOT; add a hash tag: ?prefix={limits}:";
                    return request.complete(Err(RedisError::Busy(cause.into()).into_unsent()));
                }
                request.redirection_count += 1;
            }
            _ => return self.complete_request(request, Err(RedisError::from_server_error(error))),
        }
        request.retry_node = request.is_pending().then_some(node);
    }
}

fn resend_request(mut request: Request) {
    match (request.retry_node.take(), request.redirection_count) {
        (None, _) => {}
        (Some(node), ..=2) => node.submit(request),
        (Some(node), _) => drop(tokio::spawn(async move {
            sleep(RESHARDING_DELAY).await;
            node.submit(request);
        })),
    }
}

pub(super) fn parse_redirection(error: &ServerError, queried_address: &Address) -> Option<Address> {
    let (_slot, address) = error.details()?.split_once(' ')?;
    let (host, port) = address.rsplit_once(':')?;
    Some(resolve_announced_address(
        queried_address,
        host,
        port.parse().ok()?,
    ))
}
