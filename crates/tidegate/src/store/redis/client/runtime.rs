//! The single-threaded runtime on which all of a client's I/O runs.
//!
//! A blocking caller drives it on its own thread, which saves two context switches a call. A
//! background thread drives it while a [`DriverGuard`] exists, and never keeps the process alive.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio::task::yield_now;

/// A task must not own this except through a [`DriverGuard`]: dropping it is what ends the tasks.
pub(super) struct Runtime {
    /// `None` only during `drop`.
    inner: Option<tokio::runtime::Runtime>,
    pub handle: Handle,
    guard_count: AtomicUsize,
    wake_driver: SyncSender<()>,
    last_guard_dropped: Notify,
}

/// Keeps the runtime alive and the background thread driving it.
pub(super) struct DriverGuard(Arc<Runtime>);

impl Runtime {
    /// While nothing drives the runtime, its timers fire at most `idle_interval` late.
    pub fn start(idle_interval: Duration) -> io::Result<Arc<Self>> {
        let inner = Builder::new_current_thread()
            .enable_all()
            .thread_name("tidegate-dns")
            .build()?;
        let (wake_driver, wakeups) = mpsc::sync_channel(1);
        let runtime = Arc::new(Self {
            handle: inner.handle().clone(),
            inner: Some(inner),
            guard_count: AtomicUsize::new(0),
            wake_driver,
            last_guard_dropped: Notify::new(),
        });
        let weak = Arc::downgrade(&runtime);
        let run_driver = move || {
            while let wakeup = wakeups.recv_timeout(idle_interval)
                && let Some(runtime) = weak.upgrade()
            {
                runtime.drive(async {
                    if wakeup == Err(RecvTimeoutError::Timeout) {
                        // The first turn fires the timers, and the second runs their tasks.
                        yield_now().await;
                        yield_now().await;
                    }
                    while runtime.guard_count.load(SeqCst) > 0 {
                        runtime.last_guard_dropped.notified().await;
                    }
                });
            }
        };
        let thread = thread::Builder::new().name("tidegate-redis".into());
        thread.spawn(run_driver)?;
        Ok(runtime)
    }

    pub fn acquire_guard(self: &Arc<Self>) -> DriverGuard {
        if self.guard_count.fetch_add(1, SeqCst) == 0 {
            // A full channel means that a wakeup is already pending.
            let _ = self.wake_driver.try_send(());
        }
        DriverGuard(Arc::clone(self))
    }

    /// Blocks until `future` completes. It may be polled outside the runtime's context.
    pub fn block_on<T>(self: &Arc<Self>, future: impl Future<Output = T>) -> T {
        if Handle::try_current().is_err() {
            return self.drive(future);
        }
        // tokio panics if a thread of the application's runtime enters another.
        let _guard = self.acquire_guard();
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        let mut future = pin!(future);
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => thread::park(),
            }
        }
    }

    fn drive<T>(&self, future: impl Future<Output = T>) -> T {
        let inner = self.inner.as_ref().expect("only `drop` takes the runtime");
        inner.block_on(future)
    }
}

impl Drop for Runtime {
    /// A plain drop would wait for DNS lookups, and panic inside the application's runtime.
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            inner.shutdown_background();
        }
    }
}

impl Drop for DriverGuard {
    fn drop(&mut self) {
        if self.0.guard_count.fetch_sub(1, SeqCst) == 1 {
            self.0.last_guard_dropped.notify_one();
        }
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
