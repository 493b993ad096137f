//! The state of one instance of the package: its shared values, error classes and pending tasks.
//!
//! Every handle refers to its context, since one thread may load the package more than once, as
//! test runners do. The core's futures are polled here, on the JavaScript thread.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use napi::bindgen_prelude::{Float64Array, FnArgs, FunctionRef, Unknown};
use napi::{Env, Result};
use napi_derive::napi;
use slab::Slab;

use crate::event_queue::{EventQueue, Notifier};
use crate::http::state::StateCodec;
use crate::logs;
use crate::raw::{Handle, NewHandle};
use crate::values::{Output, SharedValues, Slot};

type ErrorFactory = FunctionRef<FnArgs<(bool, &'static str, String)>, Unknown<'static>>;

struct Task {
    future: Pin<Box<dyn Future<Output = tidegate::Result<()>>>>,
    waker: Waker,
}

impl Task {
    fn poll(&mut self) -> Poll<tidegate::Result<()>> {
        let mut context = Context::from_waker(&self.waker);
        self.future.as_mut().poll(&mut context)
    }
}

pub struct AddonContext {
    pub values: Rc<SharedValues>,
    pub states: Rc<StateCodec>,
    pub events: Arc<EventQueue>,
    error_factory: ErrorFactory,
    tasks: RefCell<Slab<Task>>,
}

impl AddonContext {
    #[cold]
    pub fn convert_error(&self, env: &Env, error: &tidegate::Error) -> napi::Error {
        let is_store_error = matches!(error, tidegate::Error::Store { .. });
        let args = (is_store_error, error.code().as_str(), error.to_string());
        let factory = self.error_factory.borrow_back(env);
        let created = factory.and_then(|factory| factory.call(args.into()));
        created.map_or_else(|failure| failure, napi::Error::from)
    }

    /// Polls `future` once. If it is pending, [`Slot::TaskId`] identifies it until
    /// [`poll_woken_tasks`] completes it. Either way, its output goes to the shared values.
    pub fn spawn<T: Output>(
        &self,
        future: impl Future<Output = tidegate::Result<T>> + 'static,
    ) -> tidegate::Result<()> {
        let values = Rc::clone(&self.values);
        let mut tasks = self.tasks.borrow_mut();
        let mut task = Task {
            future: Box::pin(async move { future.await.map(|output| output.write_to(&values)) }),
            waker: self.events.create_waker(tasks.vacant_key()),
        };
        let (task_id, result) = match task.poll() {
            Poll::Ready(result) => (None, result),
            Poll::Pending => (Some(tasks.insert(task)), Ok(())),
        };
        self.set_task_id(task_id);
        result
    }

    fn set_task_id(&self, task_id: Option<usize>) {
        let value = task_id.map_or(-1.0, |task_id| task_id as f64);
        self.values.set(Slot::TaskId, value);
    }
}

impl Drop for AddonContext {
    fn drop(&mut self) {
        logs::unsubscribe(&self.events);
    }
}

/// The value of the handle that functions take when they need only the context.
pub struct Addon;

/// Creates a context. `values` must have `VALUE_COUNT` elements, and `onEvents` must call
/// `pollWokenTasks` until no task is left, and then `takeLogRecords`.
#[napi(catch_unwind)]
pub fn create_context(
    values: Float64Array,
    #[napi(ts_arg_type = "(isStoreError: boolean, code: string, message: string) => Error")]
    create_error: ErrorFactory,
    #[napi(ts_arg_type = "() => void")] on_events: Notifier,
) -> NewHandle<Addon> {
    let values = Rc::new(SharedValues::new(values));
    let context = Rc::new(AddonContext {
        states: Rc::new(StateCodec::new(Rc::clone(&values))),
        values,
        events: EventQueue::new(on_events),
        error_factory: create_error,
        tasks: RefCell::default(),
    });
    logs::subscribe(&context.events);
    NewHandle::new(&context, Addon, 0)
}

/// Polls woken tasks until one completes, and throws its error. `Slot.TaskId` identifies it.
#[napi(catch_unwind)]
pub fn poll_woken_tasks(addon: Handle<Addon>) -> Result<()> {
    addon.run(|context| {
        let mut tasks = context.tasks.borrow_mut();
        while let Some(task_id) = context.events.pop_woken_task() {
            // Set before polling, so that a panic rejects this task's promise.
            context.set_task_id(Some(task_id));
            if let Some(Poll::Ready(result)) = tasks.get_mut(task_id).map(Task::poll) {
                tasks.remove(task_id);
                return result;
            }
        }
        context.set_task_id(None);
        Ok(())
    })
}

/// Drops a task if it is still pending.
#[napi(catch_unwind)]
pub fn cancel_task(addon: Handle<Addon>, task_id: f64) {
    let tasks = &addon.context().tasks;
    tasks.borrow_mut().try_remove(task_id as usize);
}

/// Sets whether the event loop stays alive to wait for pending tasks.
#[napi(catch_unwind)]
pub fn set_keep_alive(env: Env, addon: Handle<Addon>, keep_alive: bool) -> Result<()> {
    addon.context().events.set_keep_alive(&env, keep_alive)
}
