use std::time::Duration;

use tidegate::Error;
use tidegate::binding::http::{Gate, GateOptions, Key, LimitOptions};

use crate::support::*;

#[track_caller]
fn assert_names<T>(result: Result<T, Error>, words: &str) {
    match result {
        Err(Error::Invalid { message, .. }) => assert!(message.contains(words), "{message}"),
        _ => panic!("{words} was not refused as invalid"),
    }
}

#[test]
fn a_bad_gate_option_is_named() {
    let proxies = |list| GateOptions {
        trusted_proxies: texts(list),
        ..in_memory()
    };
    for (options, words) in [
        (proxies(&["*"]), "trusted_proxies entry \"*\""),
        (proxies(&["true"]), "\"true\""),
        (proxies(&["-1"]), "\"-1\""),
        (proxies(&["10.0.0.0/33"]), "10.0.0.0/33"),
        (proxies(&["1", "10.0.0.0/8"]), "\"1\""),
        (proxies(&["0.0.0.0/0"]), "0.0.0.0/0"),
        (
            GateOptions {
                exempt_addresses: texts(&["office"]),
                ..in_memory()
            },
            "\"office\"",
        ),
        (
            GateOptions {
                ipv6_prefix: Some(0),
                ..in_memory()
            },
            "ipv6_prefix 0",
        ),
        (
            GateOptions {
                ipv6_prefix: Some(312),
                ..in_memory()
            },
            "ipv6_prefix 312",
        ),
        (
            GateOptions {
                headers: Some(texts(&["draft-7"])),
                ..in_memory()
            },
            "\"draft-7\"",
        ),
        (
            GateOptions {
                name: Some(" ".into()),
                ..in_memory()
            },
            "name",
        ),
    ] {
        assert_names(Gate::new(options), words);
    }
}

#[test]
fn redis_needs_an_application_name() {
    for url in ["redis://127.0.0.1:1", " Valkey://127.0.0.1:1"] {
        assert_names(
            Gate::new(GateOptions {
                store: Some(url.into()),
                ..in_memory()
            }),
            "name",
        );
    }
}

#[test]
fn a_bad_limit_option_is_named() {
    let at = |path: &str| LimitOptions {
        paths: texts(&[path]),
        ..limit("5/s")
    };
    for (options, words) in [
        (limit("5/fortnight"), "fortnight"),
        (at(""), "empty"),
        (at(&"/a".repeat(33)), "32 segments"),
        (at("/a?b=c"), "query"),
        (at("https://example.com/a"), "host"),
        (at("^/api/.*"), "regular expression"),
        (at("/a, /b"), "several paths"),
        (at("/a*/b"), "wildcard"),
        (at("/*.json"), "wildcard"),
        (
            LimitOptions {
                methods: texts(&["PSOT"]),
                ..limit("5/s")
            },
            "\"PSOT\"",
        ),
        (
            LimitOptions {
                cost: Some(u64::MAX),
                ..limit("5/s")
            },
            "cost",
        ),
        (
            LimitOptions {
                ban: Some(Duration::ZERO),
                ..limit("5/s")
            },
            "ban",
        ),
        (named("", "5/s"), "name"),
    ] {
        assert_names(gate().stage("app", vec![options]), words);
    }
}

#[test]
fn bad_key_text_is_named() {
    for text in [
        "user",
        "header",
        "header:",
        "header:a b",
        "header:X-Forwarded-For",
        "ip:v4",
    ] {
        assert_names(text.parse::<Key>(), text);
    }
}

#[test]
fn a_refused_list_leaves_no_trace() {
    let gate = gate();
    assert!(
        gate.stage("app", vec![named("a", "1/s"), limit("1/s"), limit("often")])
            .is_err()
    );
    let error = gate.reset("a", CLIENT.as_bytes()).unwrap_err();
    assert_eq!(error.code(), tidegate::ErrorCode::UnknownLimit);
    let retried = gate.stage("app", vec![limit("1/s")]).unwrap();
    assert_eq!(
        retried.limits()[0].id(),
        stage([limit("1/s")]).limits()[0].id()
    );
}

#[test]
fn a_shadow_cannot_share_an_enforced_limits_budget() {
    let shadow = LimitOptions {
        shadow: true,
        ..named("api", "1/s")
    };
    assert_names(
        gate().stage("app", vec![named("api", "5/s"), shadow]),
        "a name of its own",
    );
}
