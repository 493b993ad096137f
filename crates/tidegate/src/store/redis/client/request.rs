//! A script call from its submission to its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use super::node::Node;
use super::runtime::DriverGuard;
use super::script::{CallResult, ScriptCall};
use super::topology::Topology;

/// The instant by which a call must complete.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    /// The duration from the start of the call to `at`.
    pub timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        let at = Instant::now() + timeout;
        Self { at, timeout }
    }

    pub fn started_at(self) -> Instant {
        self.at - self.timeout
    }
}

/// It owns all that it needs, so it completes even if its caller and its client are dropped.
pub(super) struct Request {
    pub call: ScriptCall,
    pub deadline: Deadline,
    pub topology: Arc<Topology>,
    pub sends_source: bool,
    pub is_asking: bool,
    pub redirection_count: u32,
    /// The node to resend it to, after a reply that it was not executed.
    pub retry_node: Option<Arc<Node>>,
    /// `None` once it has completed.
    reply: Option<oneshot::Sender<CallResult>>,
    /// `None` if the caller drives the runtime.
    _guard: Option<DriverGuard>,
}

impl Request {
    /// Routes `call` to its node. The receiver completes by `deadline`.
    pub fn submit(
        topology: &Arc<Topology>,
        call: ScriptCall,
        deadline: Deadline,
        guard: Option<DriverGuard>,
    ) -> oneshot::Receiver<CallResult> {
        let (reply, receiver) = oneshot::channel();
        topology.route(Self {
            call,
            deadline,
            topology: Arc::clone(topology),
            sends_source: false,
            is_asking: false,
            redirection_count: 0,
            retry_node: None,
            reply: Some(reply),
            _guard: guard,
        });
        receiver
    }

    pub fn is_pending(&self) -> bool {
        self.reply.is_some()
    }

    /// Whether the caller has stopped waiting, and the call need not be sent without one.
    pub fn is_cancelled(&self) -> bool {
        self.reply.as_ref().is_none_or(oneshot::Sender::is_canceled)
            && (self.topology.context.script.is_cancellable)(&self.call.argument)
    }

    /// Must be called with no lock held, since a waker may run arbitrary code.
    pub fn complete(&mut self, result: CallResult) {
        if let Some(reply) = self.reply.take() {
            // The receiver is gone if the caller cancelled.
            let _ = reply.send(result);
        }
    }
}
