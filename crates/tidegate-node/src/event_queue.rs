//! Events that any thread posts to one JavaScript thread: woken tasks and log records.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Status};
use parking_lot::Mutex;

use crate::logs::LogRecord;

/// A thread that does not drain its log records loses those beyond this count.
const MAX_LOG_RECORDS: usize = 1000;

/// A weak threadsafe function, so that an idle addon does not keep the event loop alive.
pub type Notifier = ThreadsafeFunction<(), (), (), Status, false, true>;

struct Events {
    woken_task_ids: VecDeque<usize>,
    log_records: Vec<LogRecord>,
    notifier: Notifier,
    is_notified: bool,
}

impl Events {
    /// One notification covers every event posted before JavaScript has drained the queue.
    fn notify(&mut self) {
        if !std::mem::replace(&mut self.is_notified, true) {
            let mode = ThreadsafeFunctionCallMode::NonBlocking;
            self.notifier.call((), mode);
        }
    }
}

pub struct EventQueue(Mutex<Events>);

impl EventQueue {
    pub fn new(notifier: Notifier) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Events {
            woken_task_ids: VecDeque::new(),
            log_records: Vec::new(),
            notifier,
            is_notified: false,
        })))
    }

    pub fn push_log_record(&self, record: LogRecord) {
        let mut events = self.0.lock();
        if events.log_records.len() < MAX_LOG_RECORDS {
            events.log_records.push(record);
            events.notify();
        }
    }

    pub fn take_log_records(&self) -> Vec<LogRecord> {
        std::mem::take(&mut self.0.lock().log_records)
    }

    pub fn pop_woken_task(&self) -> Option<usize> {
        let mut events = self.0.lock();
        let task_id = events.woken_task_ids.pop_front();
        events.is_notified &= task_id.is_some();
        task_id
    }

    pub fn create_waker(self: &Arc<Self>, task_id: usize) -> Waker {
        let queue = Arc::clone(self);
        Arc::new(TaskWaker { task_id, queue }).into()
    }

    /// Sets whether the event loop stays alive to wait for a notification.
    #[expect(
        deprecated,
        reason = "napi has no other way to toggle a function's reference"
    )]
    pub fn set_keep_alive(&self, env: &Env, keep_alive: bool) -> napi::Result<()> {
        let notifier = &mut self.0.lock().notifier;
        match keep_alive {
            true => notifier.refer(env),
            false => notifier.unref(env),
        }
    }
}

struct TaskWaker {
    task_id: usize,
    queue: Arc<EventQueue>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut events = self.queue.0.lock();
        events.woken_task_ids.push_back(self.task_id);
        events.notify();
    }
}
