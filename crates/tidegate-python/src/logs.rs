//! Forwards the core's log lines to the `tidegate` logger.
//!
//! A line may be written under a lock or on one of Rust's own threads, where Python must not run.
//! It is queued until the end of the next call from Python.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::modules;

/// Slots are only ever `try_lock`ed, so one that a fork left locked is skipped.
static SLOTS: [Mutex<Option<(Level, String)>>; 64] = [const { Mutex::new(None) }; 64];
static HAS_LINES: AtomicBool = AtomicBool::new(false);

struct Queue;

impl Log for Queue {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("tidegate")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let line = (record.level(), record.args().to_string());
            let mut slots = SLOTS.iter().filter_map(Mutex::try_lock);
            if let Some(mut free) = slots.find(|slot| slot.is_none()) {
                *free = Some(line);
            }
            HAS_LINES.store(true, Release);
        }
    }

    fn flush(&self) {}
}

pub fn install(module: &Bound<PyModule>) -> PyResult<()> {
    if log::set_logger(&Queue).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
    let at_exit = module.py().import("atexit")?;
    at_exit.call_method1("register", (wrap_pyfunction!(write_lines, module)?,))?;
    Ok(())
}

/// Writes the queued lines to the logger. The caller must hold no lock.
#[inline(always)]
pub fn flush(py: Python) -> PyResult<()> {
    if HAS_LINES.load(Relaxed) {
        return write_lines(py);
    }
    Ok(())
}

#[cold]
#[pyfunction]
fn write_lines(py: Python) -> PyResult<()> {
    HAS_LINES.swap(false, AcqRel);
    let slots = SLOTS.iter().filter_map(Mutex::try_lock);
    let lines: Vec<_> = slots.filter_map(|mut slot| slot.take()).collect();
    let logging = PyString::new(py, "logging");
    for (level, line) in lines {
        let method = match level {
            Level::Error => "error",
            Level::Warn => "warning",
            // An application that has not imported `logging` has no handler for `info`.
            _ if modules::get_imported(&logging)?.is_none() => continue,
            _ => "info",
        };
        let logger = modules::import(py, "logging")?.call_method1("getLogger", ("tidegate",))?;
        logger.call_method1(method, (line,))?;
    }
    Ok(())
}
