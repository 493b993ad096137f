//! The order in which this process's callers wait for a key.

use std::collections::{BTreeMap, HashMap};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// The process is part of a queue's name, so that a forked child waits for nobody in its parent.
pub(super) type QueueName = (u32, Vec<u8>);

pub(super) fn get_queue_name(key: &[u8]) -> QueueName {
    (std::process::id(), key.to_vec())
}

/// For each key with waiters, their waiter ids and how to wake them.
#[derive(Default)]
pub(super) struct WaitQueues(Mutex<HashMap<QueueName, BTreeMap<u64, Option<Waker>>>>);

impl WaitQueues {
    /// Whether nobody waits ahead of `waiter_id`, or of a newcomer.
    pub fn is_first(&self, name: &QueueName, waiter_id: Option<u64>) -> bool {
        self.0
            .lock()
            .get(name)
            .is_none_or(|queue| queue.keys().next().copied() == waiter_id)
    }

    pub fn join(&self, name: &QueueName) -> u64 {
        let mut wait_queues = self.0.lock();
        let queue = wait_queues.entry(name.clone()).or_default();
        let waiter_id = queue.keys().next_back().map_or(0, |last| last + 1);
        queue.insert(waiter_id, None);
        waiter_id
    }

    pub fn poll_first(&self, name: &QueueName, waiter_id: u64, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut wait_queues = self.0.lock();
        let Some(queue) = wait_queues
            .get_mut(name)
            .filter(|queue| queue.keys().next() != Some(&waiter_id))
        else {
            return Poll::Ready(());
        };
        let replaced = queue.insert(waiter_id, Some(waker));
        // A waker may belong to another language, whose code must not run under this lock.
        drop(wait_queues);
        drop(replaced);
        Poll::Pending
    }

    pub fn leave(&self, name: &QueueName, waiter_id: u64) {
        let mut wait_queues = self.0.lock();
        let Some(queue) = wait_queues.get_mut(name) else {
            return;
        };
        let own = queue.remove(&waiter_id);
        let next = queue.values_mut().next().and_then(Option::take);
        if queue.is_empty() {
            wait_queues.remove(name);
        }
        drop(wait_queues);
        drop(own);
        if let Some(next) = next {
            next.wake();
        }
    }
}
