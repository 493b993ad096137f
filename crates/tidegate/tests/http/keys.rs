use tidegate::binding::encode_key_parts;
use tidegate::binding::http::{Input, Key, LimitOptions, Request};

use crate::support::*;

fn by(key: Key) -> LimitOptions {
    LimitOptions {
        key,
        ..named("shared", "2/hour")
    }
}

fn by_header(name: &str) -> LimitOptions {
    by(format!("header:{name}").parse().unwrap())
}

#[test]
fn a_request_without_a_key_counts_by_its_address() {
    for limit in [by_header("X-API-Key"), by(Key::Function)] {
        let stage = stage([limit]);
        assert_eq!(admitted(&stage, &from(CLIENT), &[]), 2);
        assert_eq!(admitted(&stage, &from(CLIENT), &[key("")]), 0);
        assert_eq!(
            admitted(&stage, &from("203.0.113.8"), &[Input::default()]),
            2
        );
    }
}

#[test]
fn a_key_counts_from_every_address() {
    for limit in [by_header("X-API-Key"), by(Key::Function), by(Key::Global)] {
        let stage = stage([limit]);
        assert_eq!(admitted(&stage, &from(CLIENT), &[key("a")]), 2);
        assert_eq!(admitted(&stage, &from("203.0.113.8"), &[key("a")]), 0);
    }
}

#[test]
fn kinds_of_key_never_meet_even_under_one_name() {
    let gate = gate();
    for limit in [
        by(Key::Address),
        by(Key::Global),
        by(Key::Function),
        by_header("X-API-Key"),
    ] {
        let takes_keys = !matches!(limit.key, Key::Address | Key::Global);
        let stage = gate.stage("app", vec![limit]).unwrap();
        assert_eq!(admitted(&stage, &from(CLIENT), &[key(CLIENT)]), 2);
        assert_eq!(
            admitted(&stage, &from(CLIENT), &[key("global")]),
            if takes_keys { 2 } else { 0 }
        );
    }
}

#[test]
fn other_spellings_of_the_same_credentials_share_a_budget() {
    let stage = stage([by_header("Authorization")]);
    assert_eq!(admitted(&stage, &from(CLIENT), &[key("Bearer abc")]), 2);
    assert_eq!(
        admitted(&stage, &from(CLIENT), &[key(" bEARER \t abc ")]),
        0
    );
    assert_eq!(admitted(&stage, &from(CLIENT), &[key("Bearer ABC")]), 2);
}

#[test]
fn key_text_is_read_in_any_case_and_spacing() {
    assert_eq!(" IP ".parse(), Ok(Key::Address));
    assert_eq!("Global".parse(), Ok(Key::Global));
    assert_eq!(
        "Header: X-API-Key".parse(),
        Ok(Key::Header("x-api-key".into()))
    );
}

#[test]
fn unnamed_limits_never_share_a_count() {
    let gate = gate();
    let sibling = gate.sibling(in_memory()).unwrap();
    for gate in [&gate, &gate, &sibling] {
        let stage = gate.stage("one site", vec![limit("2/hour")]).unwrap();
        assert_eq!(admitted(&stage, &from(CLIENT), &[]), 2);
    }
}

#[test]
fn a_name_is_shared_by_siblings_but_not_by_separate_gates() {
    let first = gate();
    let gates = [first.clone(), first.sibling(in_memory()).unwrap(), gate()];
    let passed = gates.map(|gate| {
        let stage = gate.stage("app", vec![named("shared", "2/hour")]).unwrap();
        admitted(&stage, &from(CLIENT), &[])
    });
    assert_eq!(passed, [2, 0, 2]);
}

#[test]
fn an_unnamed_limit_keeps_its_identity_when_routes_are_added_or_its_rule_changes() {
    let at = |path, rule| LimitOptions {
        paths: texts(&[path]),
        ..limit(rule)
    };
    let before = stage([at("/login", "5/minute")]);
    let after = stage([
        at("/new", "5/minute"),
        limit("9/s"),
        at("/login", "8/minute"),
    ]);
    assert_eq!(before.limits()[0].id(), after.limits()[2].id());
}

fn encode(parts: &[Option<&str>]) -> String {
    String::from_utf8(encode_key_parts(parts.iter().copied())).unwrap()
}

#[test]
fn key_that_is_an_ipv6_address_counts_by_its_prefix() {
    let as_lone_key: fn(&str) -> String = str::to_owned;
    let as_part: fn(&str) -> String = |address| encode(&[Some("alice"), Some(address)]);
    for (options, to_key) in [
        (by_header("CF-Connecting-IP"), as_lone_key),
        (by(Key::Function), as_lone_key),
        (by(Key::Function), as_part),
    ] {
        let stage = stage([options]);
        for (address, expected) in [
            ("2001:db8::1", 2),
            ("2001:DB8:0:ff::2", 0),
            ("2001:db8:0:100::1", 2),
            ("203.0.113.7", 2),
            ("::ffff:203.0.113.7", 0),
            ("12::34", 2),
            ("12::35", 2),
        ] {
            assert_eq!(
                admitted(&stage, &from(CLIENT), &[key(&to_key(address))]),
                expected,
                "{address}"
            );
        }
    }
}

#[test]
fn list_of_keys_has_an_unambiguous_encoding() {
    assert_eq!(
        encode(&[Some("a"), None, Some("null"), Some("")]),
        r#"["a",null,"null",""]"#
    );
    assert_eq!(encode(&[Some(r#"a","b\"#)]), r#"["a\",\"b\\"]"#);
    assert_eq!(encode(&[]), "[]");
}

#[test]
fn per_route_gives_each_pattern_a_budget_that_reset_finds() {
    let (gate, options) = (
        gate(),
        LimitOptions {
            per_route: true,
            ..by(Key::Address)
        },
    );
    let stage = gate.stage("app", vec![options]).unwrap();
    let count_admitted = |route| {
        admitted(
            &stage,
            &Request {
                route,
                ..from(CLIENT)
            },
            &[],
        )
    };
    assert_eq!(
        ["/a b/{id}", "/b", "", "/a b/{id}"].map(count_admitted),
        [2, 2, 2, 0]
    );

    let denied = gate.top_denied(1).remove(0);
    assert_eq!(denied.key, "/a%20b/{id} 203.0.113.7");
    gate.reset("shared", denied.key.as_bytes()).unwrap();
    assert_eq!(["/a b/{id}", "/b"].map(count_admitted), [2, 0]);
    assert!(gate.reset("shared", CLIENT.as_bytes()).is_err());
}
