//! Lets a Rust thread wake an event loop without entering Python.

use std::io::{Read, Write};
use std::mem;
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

/// A socket that becomes readable when operations are ready to be polled again.
#[pyclass(frozen, module = "tidegate._native")]
pub struct WakeupSocket {
    /// The descriptor for the event loop to watch.
    #[pyo3(get)]
    fileno: i64,
    reader: TcpStream,
    notifier: Arc<Notifier>,
}

struct Notifier {
    writer: TcpStream,
    woken_ids: Mutex<Vec<usize>>,
}

struct OperationWaker {
    notifier: Arc<Notifier>,
    id: usize,
}

impl Wake for OperationWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut woken_ids = self.notifier.woken_ids.lock();
        woken_ids.push(self.id);
        let is_first = woken_ids.len() == 1;
        drop(woken_ids);
        // One byte covers every id that is queued before the loop calls `drain`.
        if is_first {
            // The write fails only after the reader is closed, when no waiter remains.
            let _ = (&self.notifier.writer).write(&[0]);
        }
    }
}

impl WakeupSocket {
    /// A waker that adds `id` to the result of the next `drain`.
    pub fn create_waker(&self, id: usize) -> Waker {
        let notifier = Arc::clone(&self.notifier);
        Arc::new(OperationWaker { notifier, id }).into()
    }
}

#[pymethods]
impl WakeupSocket {
    #[new]
    fn new(py: Python) -> PyResult<Self> {
        let pair = py.import("socket")?.call_method0("socketpair")?;
        let detach = |end: usize| pair.get_item(end)?.call_method0("detach")?.extract::<i64>();
        let fileno = detach(0)?;
        let reader = adopt_socket(fileno)?;
        let (writer, woken_ids) = (adopt_socket(detach(1)?)?, Mutex::default());
        Ok(Self {
            fileno,
            reader,
            notifier: Arc::new(Notifier { writer, woken_ids }),
        })
    }

    /// The `id()` of each operation that was woken since the last `drain`.
    fn drain(&self) -> Vec<usize> {
        // Read before taking the ids, so that no wakeup is lost. `WouldBlock` is harmless.
        let _ = (&self.reader).read(&mut [0; 64]);
        mem::take(&mut self.notifier.woken_ids.lock())
    }
}

/// Python's socket pair works on every system, and `TcpStream` reads and writes any stream socket.
#[allow(unsafe_code, reason = "Python passes the socket as a descriptor")]
fn adopt_socket(descriptor: i64) -> std::io::Result<TcpStream> {
    // SAFETY: `socket.detach` gave up this open socket, so it has no other owner.
    let socket: TcpStream = unsafe {
        #[cfg(unix)]
        let socket = std::os::fd::FromRawFd::from_raw_fd(descriptor as _);
        #[cfg(windows)]
        let socket = std::os::windows::io::FromRawSocket::from_raw_socket(descriptor as _);
        socket
    };
    socket.set_nonblocking(true)?;
    Ok(socket)
}
