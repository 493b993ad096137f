use serde_json::Value;
use tidegate::binding::http::{AddressSource, Gate, GateOptions, Origin, Request};

use crate::support::*;

const REPLACED: AddressSource = AddressSource::MaybeForwarded { port: 0 };
const REAL_PORT: AddressSource = AddressSource::MaybeForwarded { port: 51324 };

fn client(trusted: &[&str], source: AddressSource, address: &str, forwarded_for: &str) -> String {
    let gate = Gate::new(GateOptions {
        trusted_proxies: texts(trusted),
        ..in_memory()
    })
    .unwrap();
    gate.client(&Origin {
        address,
        source,
        forwarded_for,
        ..Origin::default()
    })
    .to_string()
}

#[test]
fn every_shared_case_gives_its_client() {
    let file: Value =
        serde_json::from_str(include_str!("../../../../tests/cases/addresses.json")).unwrap();
    let list = |value: &Value| match value {
        Value::Null => vec![],
        Value::Array(items) => items
            .iter()
            .map(|item| item.as_str().unwrap().to_owned())
            .collect(),
        hops => vec![hops.to_string()],
    };
    let cases = file["cases"].as_array().unwrap();
    assert!(cases.len() > 20);
    for case in cases {
        let trusted = list(&case["trusted_proxies"]).join(",");
        let peer = case["peer"].as_str().unwrap_or_default();
        let forwarded_for = list(&case["forwarded_for"]).join(",");
        for source in [AddressSource::Reliable, REAL_PORT] {
            assert_eq!(
                client(&[&trusted], source, peer, &forwarded_for),
                case["client"],
                "{case}"
            );
        }
    }
}

#[test]
fn a_server_that_believes_everyone_gives_way_to_the_rightmost_public_entry() {
    for source in [AddressSource::TrustsEveryone, REPLACED] {
        let seen = |entries| client(&[], source, "1.2.3.4", entries);
        assert_eq!(seen("1.2.3.4, 203.0.113.7"), "203.0.113.7");
        assert_eq!(
            seen("1.2.3.4, 203.0.113.7, 10.0.0.9, 100.64.0.1"),
            "203.0.113.7"
        );
        assert_eq!(seen("1.2.3.4"), "1.2.3.4");
        assert_eq!(seen("1.2.3.4, unknown"), "unknown");
        assert_eq!(
            client(&[], source, "10.1.1.1", "10.1.1.1, 10.0.0.9"),
            "10.0.0.9"
        );
        assert_eq!(
            client(&[], source, "junk", "junk, 203.0.113.7"),
            "203.0.113.7"
        );
    }
}

#[test]
fn an_entry_that_only_the_server_can_read_is_still_not_believed() {
    for entry in ["[1.2.3.4]:x", "1.2.3.4:+0", "\u{85}1.2.3.4", "1.2.3.4:0_0"] {
        let entries = format!("{entry}, 203.0.113.7");
        assert_eq!(
            client(&[], REPLACED, "1.2.3.4", &entries),
            "203.0.113.7",
            "{entry:?}"
        );
    }
}

#[test]
fn an_address_that_the_server_chose_with_care_is_kept() {
    assert_eq!(
        client(
            &[],
            REPLACED,
            "203.0.113.7",
            "1.2.3.4, 203.0.113.7, 8.8.8.8"
        ),
        "203.0.113.7"
    );
}

#[test]
fn a_direct_client_gains_no_choice_of_address_by_naming_itself_first() {
    for trusted in [&[][..], &["10.0.0.0/8"]] {
        for entries in ["203.0.113.7, 1.1.1.1", "203.0.113.7:51324, 2.2.2.2"] {
            assert_eq!(client(trusted, REAL_PORT, CLIENT, entries), "unknown");
        }
    }
}

#[test]
fn a_private_client_gains_no_choice_of_address_by_naming_itself_first() {
    for source in [REPLACED, REAL_PORT] {
        let seen = |entries| client(&[], source, "10.0.0.5", entries);
        assert_eq!(seen("10.0.0.5, 8.8.8.1, 10.0.0.5"), "unknown");
        assert_eq!(seen("10.0.0.5, 8.8.8.2, 10.0.0.5, 127.0.0.1"), "unknown");
        assert_eq!(seen("8.8.8.3, 10.0.0.5"), "10.0.0.5");
        assert_eq!(seen("10.0.0.5, 10.0.0.5"), "10.0.0.5");
    }
}

#[test]
fn a_public_client_cannot_claim_its_proxys_exemption_by_naming_it_first() {
    let gate = Gate::new(GateOptions {
        exempt_addresses: texts(&["10.0.0.0/8"]),
        ..in_memory()
    })
    .unwrap();
    let stage = gate.stage("app", vec![limit("1/hour")]).unwrap();
    let mut request = from("10.0.0.9");
    request.origin.source = REPLACED;
    request.origin.forwarded_for = "10.0.0.9, 203.0.113.7, 10.0.0.9";
    assert_eq!(admitted(&stage, &request, &[]), 1);
}

#[test]
fn a_proxy_that_appends_ports_still_names_its_client() {
    assert_eq!(
        client(&[], REAL_PORT, CLIENT, "203.0.113.7:51324, 10.0.0.9"),
        CLIENT
    );
}

#[test]
fn no_hop_counts_twice_after_the_server_replaced_the_peer() {
    let entries = "1.2.3.4, 203.0.113.7, 10.0.0.9";
    for reported in ["1.2.3.4", "10.0.0.9"] {
        assert_eq!(client(&["2"], REPLACED, reported, entries), CLIENT);
        assert_eq!(client(&["10.0.0.0/8"], REPLACED, reported, entries), CLIENT);
    }
    assert_eq!(
        client(&["1"], REPLACED, "1.2.3.4", "1.2.3.4, unix:"),
        "unknown"
    );
}

#[test]
fn trusted_proxies_are_read_as_people_type_them() {
    for trusted in [
        " 1 ",
        "10.0.0.2",
        " UNIX , 10.0.0.5/8",
        "::ffff:10.0.0.0/104",
    ] {
        assert_eq!(
            client(&[trusted], AddressSource::Reliable, "10.0.0.2", CLIENT),
            CLIENT
        );
    }
    assert_eq!(
        client(&["0"], AddressSource::Reliable, "10.0.0.2", CLIENT),
        "10.0.0.2"
    );
}

#[test]
fn an_ipv6_network_shares_one_budget() {
    let stage = stage([limit("3/hour")]);
    assert_eq!(admitted(&stage, &from("2001:db8:0:1200::1"), &[]), 3);
    assert_eq!(admitted(&stage, &from("2001:db8:0:12ff::2"), &[]), 0);
    assert_eq!(admitted(&stage, &from("2001:db8:0:1300::1"), &[]), 3);
}

#[test]
fn ipv6_prefix_sets_the_size_of_a_client() {
    let gate = Gate::new(GateOptions {
        ipv6_prefix: Some(64),
        ..in_memory()
    })
    .unwrap();
    assert_eq!(
        gate.client(&from("2001:db8:0:12ab::9").origin).to_string(),
        "2001:db8:0:12ab::/64"
    );
}

#[test]
fn exempt_addresses_are_matched_whole_and_cannot_be_claimed() {
    let exempt_addresses = texts(&["10.0.0.0/8", "2001:db8::1"]);
    let gate = Gate::new(GateOptions {
        exempt_addresses,
        ..in_memory()
    })
    .unwrap();
    let stage = gate.stage("app", vec![limit("1/hour")]).unwrap();
    for exempt in ["10.1.2.3", "::ffff:10.1.2.3", "2001:db8::1"] {
        assert_eq!(send(&stage, &from(exempt), &[]).decision(), None);
    }
    assert_eq!(admitted(&stage, &from("2001:db8::2"), &[]), 1);
    let origin = Origin {
        forwarded_for: "10.1.2.3",
        ..from(CLIENT).origin
    };
    assert_eq!(
        admitted(
            &stage,
            &Request {
                origin,
                ..from(CLIENT)
            },
            &[]
        ),
        1
    );
}

#[test]
fn trusted_proxies_overrule_a_framework_that_believes_everyone() {
    let seen = |address, entries| {
        client(
            &["10.0.0.0/8"],
            AddressSource::TrustsEveryone,
            address,
            entries,
        )
    };
    assert_eq!(seen("10.0.0.2", "1.2.3.4, 203.0.113.7"), CLIENT);
    assert_eq!(seen(CLIENT, "1.2.3.4"), CLIENT);
    assert_eq!(seen(CLIENT, "203.0.113.7, 1.2.3.4"), "unknown");
}

fn open_with_header(trusted: &str, header: &str) -> Result<Gate, tidegate::Error> {
    Gate::new(GateOptions {
        trusted_proxies: texts(&[trusted]),
        client_address_header: Some(header.into()),
        ..in_memory()
    })
}

#[test]
fn client_address_header_is_read_only_from_a_trusted_proxy() {
    let forwarded = r#"for=1.1.1.1, proto=https;For="[2001:db8::7]:443", for=10.0.0.3;by=10.0.0.2"#;
    for (header, peer, client_header, expected) in [
        ("X-Real-IP", "10.0.0.2", "203.0.113.7", "203.0.113.7"),
        ("X-Real-IP", "10.0.0.2", "1.1.1.1, 10.0.0.9", "10.0.0.9"),
        ("X-Real-IP", "10.0.0.2", "", "10.0.0.2"),
        ("X-Real-IP", "10.0.0.2", "junk", "10.0.0.2"),
        ("X-Real-IP", "203.0.113.9", "203.0.113.7", "203.0.113.9"),
        ("Forwarded", "10.0.0.2", forwarded, "2001:db8::/56"),
        (
            "Forwarded",
            "10.0.0.2",
            "for=1.1.1.1, for=_hidden",
            "10.0.0.2",
        ),
        ("X-Forwarded-For", "10.0.0.2", "", "198.51.100.1"),
    ] {
        for source in [AddressSource::Reliable, REAL_PORT] {
            let origin = Origin {
                address: peer,
                source,
                forwarded_for: "198.51.100.1",
                client_header,
                ..Origin::default()
            };
            let client = open_with_header("10.0.0.0/8", header)
                .unwrap()
                .client(&origin);
            assert_eq!(client.to_string(), expected, "{header}: {client_header}");
        }
    }
}

#[test]
fn client_address_header_needs_trusted_proxies_and_a_valid_name() {
    for (trusted, header, cause) in [
        ("", "X-Real-IP", "set trusted_proxies"),
        ("1", "real ip", "header name"),
    ] {
        let error = open_with_header(trusted, header).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
