use serde_json::Value;
use tidegate::NEVER;

use crate::stores::{TestStore, at};

on_every_store!(
    decisions_match_the_shared_cases,
    distinct_bytes_are_distinct_keys
);

fn decisions_match_the_shared_cases(store: &TestStore) {
    let file: Value =
        serde_json::from_str(include_str!("../../../../tests/cases/decisions.json")).unwrap();
    for case in file["cases"].as_array().unwrap() {
        let rule = case["rule"].as_str().unwrap();
        let (full, quick) = (store.limiter(rule), store.limiter(rule));
        for expected in case["calls"].as_array().unwrap() {
            let number = |field: &str| expected[field].as_u64().unwrap_or(NEVER);
            let call = at(number("now_us")).cost(number("cost"));
            let decision = full.hit_with("key", call).unwrap();
            let got = decision.summary();
            assert_eq!(
                (
                    Some(decision.is_allowed()),
                    [got.remaining, got.retry_after, got.reset_after, got.delay]
                ),
                (
                    expected["allowed"].as_bool(),
                    ["remaining", "retry_after_us", "reset_after_us", "delay_us"].map(number)
                ),
                "{}: {expected}",
                case["name"]
            );
            assert_eq!(quick.check_with("key", call).unwrap(), decision.verdict());
        }
    }
}

fn distinct_bytes_are_distinct_keys(store: &TestStore) {
    let long = |last: u8| [vec![b'k'; 65_536], vec![last]].concat();
    let short: [&[u8]; 11] = [
        b"",
        b"\0",
        b"a",
        b"A",
        b"a ",
        b"{a}",
        b"{}",
        b"a:b",
        b"a\r\nDEL x",
        b"\xed\xa0\x80",
        b"\xef\xbf\xbd",
    ];
    let keys: Vec<Vec<u8>> = short
        .map(Vec::from)
        .into_iter()
        .chain([long(0), long(1)])
        .collect();
    let limiter = store.limiter("1/hour");
    for expected in [true, false] {
        for key in &keys {
            assert_eq!(limiter.hit_with(key, at(0)).unwrap().is_allowed(), expected);
        }
    }
}
