use std::cell::RefCell;
use std::sync::Once;

use tidegate::binding::http::{Gate, GateOptions, Key, LimitOptions, Origin, Request};

use crate::support::*;

thread_local!(static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

struct ThisThread;

impl log::Log for ThisThread {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        LINES.with_borrow_mut(|lines| lines.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

/// The lines with `words` in them that are logged while `traffic` runs 200 times.
fn logged<T>(words: &str, traffic: impl Fn() -> T) -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&ThisThread).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
    });
    LINES.take();
    (0..200).for_each(|_| drop(traffic()));
    LINES
        .take()
        .into_iter()
        .filter(|line| line.contains(words))
        .collect()
}

fn forwarded(address: &'static str, forwarded_for: &'static str) -> Request<'static> {
    Request {
        origin: Origin {
            address,
            forwarded_for,
            ..Origin::default()
        },
        ..from(address)
    }
}

fn by_header() -> LimitOptions {
    LimitOptions {
        key: "header:X-API-Key".parse().unwrap(),
        ..limit("5/s")
    }
}

#[test]
fn unused_forwarding_headers_and_missing_addresses_warn_once() {
    let real_ip = Request {
        origin: Origin {
            other_forwarding: true,
            ..from(CLIENT).origin
        },
        ..from(CLIENT)
    };
    for request in [forwarded("10.0.0.2", CLIENT), real_ip, from("")] {
        let stage = stage([limit("5/s")]);
        assert_eq!(
            logged("trusted_proxies", || send(&stage, &request, &[])).len(),
            1
        );
    }
}

#[test]
fn forwarding_headers_that_are_used_do_not_warn() {
    let gate = Gate::new(GateOptions {
        trusted_proxies: texts(&["1"]),
        ..in_memory()
    })
    .unwrap();
    let (by_us, by_framework) = (
        gate.stage("app", vec![limit("5/s")]).unwrap(),
        stage([limit("5/s")]),
    );
    assert!(
        logged("trusted_proxies", || send(
            &by_us,
            &forwarded("10.0.0.2", CLIENT),
            &[]
        ))
        .is_empty()
    );
    assert!(
        logged("trusted_proxies", || send(
            &by_framework,
            &forwarded(CLIENT, CLIENT),
            &[]
        ))
        .is_empty()
    );
}

#[test]
fn a_header_limit_warns_once_unless_an_address_limit_is_over_it() {
    let at = |path| LimitOptions {
        paths: texts(&[path]),
        ..limit("99/s")
    };
    for (beside, warnings) in [(at("/other"), 1), (at("/api/*"), 0)] {
        let stage = stage([by_header(), beside]);
        assert_eq!(
            logged("invents", || send(&stage, &to("/api/a"), &[key("a")])).len(),
            warnings
        );
    }
}

#[test]
fn a_key_function_warns_once_only_if_it_never_returns_a_key() {
    for (first_key, warnings) in [("", 1), ("alice", 0)] {
        let stage = stage([LimitOptions {
            key: Key::Function,
            ..limit("5/s")
        }]);
        send(&stage, &from(CLIENT), &[key(first_key)]);
        assert_eq!(
            logged("key function", || send(&stage, &from(CLIENT), &[])).len(),
            warnings
        );
    }
}

#[test]
fn a_denial_is_logged_with_the_headers_digest_and_never_its_value() {
    let stage = stage([by_header()]);
    let lines = logged("", || send(&stage, &from(CLIENT), &[key("s3cret")])).join("\n");
    assert!(
        lines.contains(&gate().key_id(b"s3cret")) && !lines.contains("s3cret"),
        "{lines}"
    );
}
