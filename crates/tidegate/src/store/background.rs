//! One thread that polls the futures that no caller waits for. It runs only while there are any,
//! and never keeps the process alive.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::fork::{self, PerProcess};

/// Every task is polled at least this often.
const TICK: Duration = Duration::from_millis(50);
const THREAD_NAME: &str = "tidegate-flush";

type BoxedFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

#[derive(Default)]
struct Executor {
    new_tasks: Vec<BoxedFuture<()>>,
    thread: Option<Thread>,
}

fn lock_executor() -> MutexGuard<'static, Executor> {
    static EXECUTOR: PerProcess<Mutex<Executor>> = PerProcess::new();
    let executor = EXECUTOR.get_or_default();
    executor.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    let mut executor = lock_executor();
    executor.new_tasks.push(Box::pin(task));
    if let Some(thread) = &executor.thread {
        return thread.unpark();
    }
    // If no thread can start, the next call tries again.
    let handle = (thread::Builder::new().name(THREAD_NAME.into())).spawn(run_tasks);
    executor.thread = handle.ok().map(|handle| handle.thread().clone());
}

pub(super) fn is_current_thread() -> bool {
    thread::current().name() == Some(THREAD_NAME)
}

/// Waits for one to two ticks. Only a spawned task may await it.
pub(super) async fn wait_for_tick() {
    let end = Instant::now() + TICK;
    let poll = |_: &mut Context| match Instant::now() >= end {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    poll_fn(poll).await;
}

fn run_tasks() {
    let waker = Arc::new(Unpark(thread::current())).into();
    let (mut context, mut tasks) = (Context::from_waker(&waker), Vec::new());
    loop {
        let mut executor = lock_executor();
        tasks.append(&mut executor.new_tasks);
        if tasks.is_empty() {
            executor.thread = None;
            return;
        }
        drop(executor);
        tasks.retain_mut(|task| task.as_mut().poll(&mut context).is_pending());
        thread::park_timeout(TICK);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A future that has already started, and that completes on a background thread if it is dropped.
pub struct Uncancellable<T: 'static> {
    output: Option<T>,
    /// With the fork generation in which it started.
    pending: Option<(BoxedFuture<T>, u64)>,
}

impl<T> Uncancellable<T> {
    /// Polls `future` once. It must work on any executor.
    pub fn start(future: impl Future<Output = T> + Send + 'static) -> Self {
        let mut future: BoxedFuture<T> = Box::pin(future);
        match (future.as_mut()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Self::from_output(output),
            Poll::Pending => Self {
                output: None,
                pending: Some((future, fork::generation())),
            },
        }
    }

    pub(super) fn from_output(output: T) -> Self {
        Self {
            output: Some(output),
            pending: None,
        }
    }
}

impl<T: Unpin> Future for Uncancellable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        let Some((future, _)) = &mut self.pending else {
            return Poll::Ready(self.output.take().expect("polled after completion"));
        };
        let poll = future.as_mut().poll(context);
        if poll.is_ready() {
            self.pending = None;
        }
        poll
    }
}

impl<T> Drop for Uncancellable<T> {
    fn drop(&mut self) {
        match self.pending.take() {
            Some((future, generation)) if generation == fork::generation() => {
                spawn(async move { drop(future.await) });
            }
            // The parent process completes it, and may have held its locks during the fork.
            inherited => std::mem::forget(inherited),
        }
    }
}
