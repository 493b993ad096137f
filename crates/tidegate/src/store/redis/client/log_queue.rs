//! Log lines buffered for a caller's thread: a background thread must not enter Python or Node.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::context::lock;

const MAX_LINES: usize = 16;

#[derive(Default)]
pub(super) struct LogQueue {
    lines: Mutex<Vec<String>>,
    has_lines: AtomicBool,
}

impl LogQueue {
    pub fn push(&self, line: String) {
        let mut lines = lock(&self.lines);
        if lines.len() == MAX_LINES {
            lines.remove(0);
        }
        lines.push(line);
        self.has_lines.store(true, Relaxed);
    }

    pub fn flush(&self) {
        if self.has_lines.load(Relaxed) && self.has_lines.swap(false, Relaxed) {
            let lines = std::mem::take(&mut *lock(&self.lines));
            for line in lines {
                log::warn!(target: "tidegate", "{line}");
            }
        }
    }
}
