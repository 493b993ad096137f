//! Forwards the core's log records, from any thread, to a JavaScript thread.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use log::{Level, LevelFilter, Log, Metadata, Record};
use napi_derive::napi;
use parking_lot::Mutex;

use crate::context::Addon;
use crate::event_queue::EventQueue;
use crate::raw::Handle;

#[napi(object, object_from_js = false)]
pub struct LogRecord {
    #[napi(ts_type = "'error' | 'warn' | 'info'")]
    pub level: &'static str,
    pub message: String,
}

struct Subscriber {
    thread_id: ThreadId,
    events: Arc<EventQueue>,
    max_level: LevelFilter,
}

struct Subscribers(Mutex<Vec<Subscriber>>);

static SUBSCRIBERS: Subscribers = Subscribers(Mutex::new(Vec::new()));

impl Subscribers {
    /// Info records slow every denial, so they are enabled only while a subscriber takes them.
    fn update(&self, change: impl FnOnce(&mut Vec<Subscriber>)) {
        let mut subscribers = self.0.lock();
        change(&mut subscribers);
        let levels = subscribers.iter().map(|subscriber| subscriber.max_level);
        log::set_max_level(levels.max().unwrap_or(LevelFilter::Warn));
    }
}

impl Log for Subscribers {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().split("::").next() == Some("tidegate")
    }

    /// A record goes to the current thread's subscriber, or from a core thread to the oldest one.
    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (subscribers, thread_id) = (self.0.lock(), thread::current().id());
        let current = subscribers.iter().rfind(|each| each.thread_id == thread_id);
        if let Some(subscriber) = current.or(subscribers.first())
            && record.level() <= subscriber.max_level
        {
            subscriber.events.push_log_record(LogRecord {
                level: match record.level() {
                    Level::Error => "error",
                    Level::Warn => "warn",
                    _ => "info",
                },
                message: record.args().to_string(),
            });
        }
    }

    fn flush(&self) {}
}

/// Starts to forward this thread's records to `events`.
pub fn subscribe(events: &Arc<EventQueue>) {
    // This fails only if an earlier context has installed the same logger.
    let _ = log::set_logger(&SUBSCRIBERS);
    let subscriber = Subscriber {
        thread_id: thread::current().id(),
        events: Arc::clone(events),
        max_level: LevelFilter::Warn,
    };
    SUBSCRIBERS.update(|subscribers| subscribers.push(subscriber));
}

pub fn unsubscribe(events: &Arc<EventQueue>) {
    SUBSCRIBERS.update(|subscribers| subscribers.retain(|each| !Arc::ptr_eq(&each.events, events)));
}

/// Sets whether this context receives info records.
#[napi(catch_unwind)]
pub fn set_info_enabled(addon: Handle<Addon>, is_enabled: bool) {
    let events = &addon.context().events;
    SUBSCRIBERS.update(|subscribers| {
        let mut subscribers = subscribers.iter_mut();
        if let Some(subscriber) = subscribers.find(|each| Arc::ptr_eq(&each.events, events)) {
            subscriber.max_level = match is_enabled {
                true => LevelFilter::Info,
                false => LevelFilter::Warn,
            };
        }
    });
}

/// Returns the records logged since the last call, or `null` if there are none.
#[napi(catch_unwind)]
pub fn take_log_records(addon: Handle<Addon>) -> Option<Vec<LogRecord>> {
    Some(addon.context().events.take_log_records()).filter(|records| !records.is_empty())
}
