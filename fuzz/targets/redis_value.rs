//! Values in Redis that something else changes between calls. `fuzz/run` starts the server.
#![no_main]

use std::collections::BTreeMap;
use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use redis::Commands;
use tidegate::{Limiter, OnStoreError};
use tidegate_fuzz::{Caller, Number, SomeRule, Step};

#[derive(Arbitrary, Debug)]
struct Input {
    rule: SomeRule,
    before: Vec<Step>,
    damage: Vec<Damage>,
    after: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
struct Damage {
    field: u8,
    /// Counted from the end, where the numbers are.
    offset_from_end: u8,
    change: Change,
}

#[derive(Arbitrary, Debug)]
enum Change {
    Whole(Number),
    Double(f64),
    Byte(u8),
    Truncate,
}

impl Damage {
    fn apply(&self, value: &mut Vec<u8>) {
        let at = value.len().saturating_sub(self.offset_from_end.into());
        let bytes = match self.change {
            Change::Whole(number) => (number.get() as f64).to_le_bytes().to_vec(),
            Change::Double(number) => number.to_le_bytes().to_vec(),
            Change::Byte(byte) => vec![byte],
            Change::Truncate => return value.truncate(at),
        };
        value.splice(at..value.len().min(at + bytes.len()), bytes);
    }
}

fuzz_target!(|input: Input| {
    let socket = std::env::var("FUZZ_REDIS_SOCKET").expect("fuzz/run sets FUZZ_REDIS_SOCKET");
    let url = format!("redis+unix://{socket}");
    let mut server = redis::Client::open(&*url)
        .unwrap()
        .get_connection()
        .unwrap();
    let limiter = Limiter::builder(input.rule.0.clone())
        .name("fuzz")
        .timeout(Duration::from_secs(10))
        .on_store_error(OnStoreError::Raise)
        .store(url);
    let mut caller = Caller::new(limiter.build().unwrap(), 1);
    caller.make(&input.before);

    let keys: Vec<String> = server.keys("*").unwrap();
    for key in &keys {
        let hash: BTreeMap<Vec<u8>, Vec<u8>> = server.hgetall(key).unwrap();
        let mut fields = Vec::from_iter(hash);
        for damage in &input.damage {
            let index = usize::from(damage.field) % fields.len();
            damage.apply(&mut fields[index].1);
        }
        let () = server.hset_multiple(key, &fields).unwrap();
    }

    // A bad key must not look like an outage, which would affect every other key.
    caller.expected_failures = &["store_damaged"];
    caller.make(&input.after);
    caller.limiter.reset([0]).expect("a reset repairs any value");
    let remaining_keys: Vec<String> = server.keys("*").unwrap();
    assert!(remaining_keys.is_empty(), "{remaining_keys:?}");
});
