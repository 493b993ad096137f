//! One of the core's futures, polled on the Python thread that waits for it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, intern};
use tidegate::binding::Uncancellable;

use crate::errors::OrRaise;
use crate::wakeup::WakeupSocket;
use crate::{logs, modules};

/// A signal does not unpark a thread, so a blocking wait checks for signals at this interval.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub type ObjectResult = PyResult<Py<PyAny>>;

/// The state that a cancellable future shares with its poller.
#[derive(Default)]
pub struct WaitControl {
    /// When to poll again even if nothing has woken it.
    pub deadline: Mutex<Option<Instant>>,
    pub is_cancelled: AtomicBool,
}

/// A call that has yet to finish. Nothing happens until it is polled.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Operation {
    /// Whether it may need more than one poll.
    #[pyo3(get)]
    may_wait: bool,
    future: Mutex<Option<Pin<Box<dyn Future<Output = ObjectResult> + Send>>>>,
    control: Option<Arc<WaitControl>>,
}

impl Operation {
    /// One call to a store, whose result goes through `convert`.
    pub fn new<T, R: for<'py> IntoPyObject<'py>>(
        may_wait: bool,
        call: impl Future<Output = tidegate::Result<T>> + Send + 'static,
        convert: impl FnOnce(Python, T) -> PyResult<R> + Send + 'static,
    ) -> Self {
        let future = async move {
            let result = call.await.or_raise()?;
            Python::attach(|py| convert(py, result)?.into_py_any(py))
        };
        Self {
            may_wait,
            future: Mutex::new(Some(Box::pin(future))),
            control: None,
        }
    }

    /// One call to a store, whose result is `None`.
    pub fn without_result(
        may_wait: bool,
        call: impl Future<Output = tidegate::Result<()>> + Send + 'static,
    ) -> Self {
        Self::new(may_wait, call, |py, ()| Ok(py.None()))
    }

    /// A settlement, which starts now and completes even if it is never polled again.
    pub fn start_settlement(
        may_wait: bool,
        call: impl Future<Output = tidegate::Result<()>> + Send + 'static,
    ) -> Self {
        Self::without_result(may_wait, Uncancellable::start(call))
    }

    /// A future that sleeps until `control`'s deadline, and refunds its charge when cancelled.
    pub fn cancellable(
        control: Arc<WaitControl>,
        future: impl Future<Output = ObjectResult> + Send + 'static,
    ) -> Self {
        Self {
            may_wait: true,
            future: Mutex::new(Some(Box::pin(future))),
            control: Some(control),
        }
    }

    /// A coroutine that returns the result.
    pub fn into_coroutine(self, py: Python) -> ObjectResult {
        let module = modules::ASYNCIO.get(py)?;
        Ok(module
            .call_method1(intern!(py, "wait_for_result"), (self,))?
            .unbind())
    }

    /// Waits for the result while other greenlets run.
    pub fn wait_on_gevent(self, py: Python) -> ObjectResult {
        let module = modules::GEVENT.get(py)?;
        Ok(module
            .call_method1(intern!(py, "wait_for_result"), (self,))?
            .unbind())
    }

    /// Waits for the result while other greenlets or threads run.
    pub fn wait(self, py: Python) -> ObjectResult {
        if self.may_wait && is_gevent_patched(py)? {
            return self.wait_on_gevent(py);
        }
        self.block(py)
    }

    /// Ctrl-C cancels the wait.
    fn block(self, py: Python) -> ObjectResult {
        let waker = Arc::new(Unpark(thread::current())).into();
        let mut interruption = None;
        loop {
            if let Poll::Ready(result) = self.poll_future(py, &waker) {
                return interruption.map_or(result, Err);
            }
            let timeout = self.time_to_deadline().unwrap_or(SIGNAL_CHECK_INTERVAL);
            py.detach(|| thread::park_timeout(timeout.min(SIGNAL_CHECK_INTERVAL)));
            if let Err(error) = py.check_signals() {
                interruption = Some(error);
                self.cancel();
            }
        }
    }

    fn poll_future(&self, py: Python, waker: &Waker) -> Poll<ObjectResult> {
        // The future may call Python, so it runs outside the lock.
        let Some(mut future) = self.future.lock().take() else {
            return Poll::Ready(Err(PyRuntimeError::new_err("this call has finished")));
        };
        let poll = future.as_mut().poll(&mut Context::from_waker(waker));
        if poll.is_pending() {
            *self.future.lock() = Some(future);
        }
        poll.map(|result| logs::flush(py).and(result))
    }

    fn take(&self) -> Self {
        Self {
            may_wait: self.may_wait,
            future: Mutex::new(self.future.lock().take()),
            control: self.control.clone(),
        }
    }

    fn time_to_deadline(&self) -> Option<Duration> {
        let deadline = (*self.control.as_ref()?.deadline.lock())?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }
}

#[pymethods]
impl Operation {
    /// Returns the result, or `self` if pending; `wakeup` then signals when to poll again.
    fn poll(slf: &Bound<Self>, wakeup: Option<&WakeupSocket>) -> ObjectResult {
        let waker = wakeup.map(|wakeup| wakeup.create_waker(slf.as_ptr().addr()));
        let waker = waker.as_ref().unwrap_or(Waker::noop());
        match slf.get().poll_future(slf.py(), waker) {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(slf.clone().into_any().unbind()),
        }
    }

    /// Blocks until the result is ready.
    fn result(&self, py: Python) -> ObjectResult {
        self.take().wait(py)
    }

    /// `result` without blocking the event loop.
    fn result_async(&self, py: Python) -> ObjectResult {
        self.take().into_coroutine(py)
    }

    /// The seconds after which to poll again even without a wakeup.
    #[getter]
    fn poll_timeout(&self) -> Option<f64> {
        self.time_to_deadline().map(|timeout| timeout.as_secs_f64())
    }

    /// Requests cancellation. Returns whether further polls are needed to refund a charge.
    fn cancel(&self) -> bool {
        let cancel = |control: &&Arc<WaitControl>| control.is_cancelled.store(true, Relaxed);
        self.control.as_ref().inspect(cancel).is_some()
    }
}

/// Whether gevent has patched this process, so that a blocking wait would stop every greenlet.
pub fn is_gevent_patched(py: Python) -> PyResult<bool> {
    let Some(monkey) = modules::get_imported(intern!(py, "gevent.monkey"))? else {
        return Ok(false);
    };
    let patched = monkey.call_method1(intern!(py, "is_module_patched"), (intern!(py, "socket"),));
    patched?.is_truthy()
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
