//! Forwarded addresses. The fields are `trusted_proxies`, the peer and `X-Forwarded-For`.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tidegate::binding::http::{AddressSource, Gate, GateOptions, Origin};
use tidegate_fuzz::fields;

const SOURCES: [AddressSource; 4] = [
    AddressSource::Reliable,
    AddressSource::TrustsEveryone,
    AddressSource::MaybeForwarded { port: 0 },
    AddressSource::MaybeForwarded { port: 4711 },
];

fn gate(trusted_proxies: &str) -> Option<Gate> {
    let options = GateOptions {
        store: Some("memory://".into()),
        trusted_proxies: vec![trusted_proxies.into()],
        ..GateOptions::default()
    };
    Gate::new(options).ok()
}

fn client(gate: &Gate, address: &str, source: AddressSource, forwarded_for: &str) -> String {
    let origin = Origin {
        address,
        source,
        forwarded_for,
        ..Origin::default()
    };
    gate.client(&origin).to_string()
}

fuzz_target!(|input: &[u8]| {
    let [trusted_proxies, peer, forwarded_for] = fields(input);
    if let Some(gate) = gate(&trusted_proxies) {
        for source in SOURCES {
            client(&gate, &peer, source, &forwarded_for);
        }
    }

    // Whatever a client writes in the header, it cannot choose whom it counts as.
    let direct = gate("0").unwrap();
    assert_eq!(
        client(&direct, &peer, AddressSource::Reliable, &forwarded_for),
        client(&direct, &peer, AddressSource::Reliable, "")
    );
    let appended = format!("{forwarded_for}, 203.0.113.7");
    for proxied in [gate("1").unwrap(), gate("10.0.0.0/8").unwrap()] {
        let found = client(&proxied, "10.0.0.1", AddressSource::Reliable, &appended);
        assert_eq!(found, "203.0.113.7");
    }
    let found = client(&direct, &peer, AddressSource::TrustsEveryone, &appended);
    assert_eq!(found, "203.0.113.7");
});
