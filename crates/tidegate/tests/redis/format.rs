//! Values as version 1 of the format wrote them. The fixture must never be changed.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate::SharedLimiter;

use crate::server::{LONG_TIMEOUT, Server};
use crate::support::*;

/// Each hash's fields, in hex.
type Hashes = BTreeMap<String, BTreeMap<String, String>>;

const START: u64 = 1_800_000_000 * SECOND;
const RULES: [&str; 9] = [
    "100/minute fixed",
    "100/month calendar Europe/Paris",
    "100/minute counter",
    "100/minute",
    "1000/minute",
    "7/minute burst 100",
    "7/minute queue 100",
    "100/minute; 1000/day fixed; 200/hour counter; 1/s burst 100; 1/s queue 100",
    "69/hour log",
];

fn limiter(url: &str, rule: &str) -> SharedLimiter {
    builder(url, rule)
        .timeout(LONG_TIMEOUT)
        .ban(Duration::from_secs(7200))
        .build()
        .unwrap()
}

/// Enough hits for a log's page and, under the last rule, a ban; then a refund.
fn replay_history(url: &str, rule: &str) -> SharedLimiter {
    let limiter = limiter(url, rule);
    let hit = |step: u64| {
        limiter
            .hit_with(rule, at(START + 55 * SECOND + step * 123_457))
            .unwrap()
    };
    let mut admitted: Vec<_> = (0..70)
        .map(hit)
        .filter(|decision| decision.is_allowed())
        .collect();
    limiter
        .settle_with(
            rule,
            admitted.last_mut().unwrap(),
            at(START + 64 * SECOND).cost(0),
        )
        .unwrap();
    limiter
}

fn fixture() -> Hashes {
    serde_json::from_str(include_str!("format-1.json")).unwrap()
}

#[test]
fn values_of_version_1_are_read() {
    for program in [REDIS, VALKEY] {
        let server = Server::new(program);
        for (hash, fields) in fixture() {
            for (field, value) in fields {
                let mut connection = server.connect().unwrap();
                redis::cmd("HSET")
                    .arg(&hash)
                    .arg(field)
                    .arg(hex::decode(value).unwrap())
                    .exec(&mut connection)
                    .unwrap();
            }
        }
        for rule in RULES {
            let limiters = [
                limiter(&server.url(), rule),
                replay_history("memory://", rule),
            ];
            for (seconds, cost) in [(65, 1), (117, 20), (118, 90)] {
                let call = at(START + seconds * SECOND).cost(cost);
                let [stored, expected] = limiters
                    .each_ref()
                    .map(|limiter| limiter.hit_with(rule, call).unwrap());
                assert_eq!(stored, expected, "{rule}");
            }
        }
    }
}

/// A rolling deploy has the last release read what this one writes.
#[test]
fn what_is_written_is_still_version_1() {
    let server = Server::new(REDIS);
    RULES
        .iter()
        .for_each(|rule| drop(replay_history(&server.url(), rule)));
    let fields_of = |hash: String| {
        let fields: BTreeMap<String, Vec<u8>> = server.query(&format!("HGETALL {hash}"));
        (
            hash,
            fields
                .into_iter()
                .map(|(field, value)| (field, hex::encode(value)))
                .collect(),
        )
    };
    let written: Hashes = server.keys().into_iter().map(fields_of).collect();
    assert_eq!(written, fixture());
}
