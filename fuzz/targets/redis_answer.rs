//! Arbitrary bytes decoded as the script's reply. No server is involved.
#![no_main]

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use tidegate::binding::fuzzing::read_redis_answer;
use tidegate::binding::validate::MAX_COUNT;
use tidegate::binding::{HandleOptions, LimitCheck, Mode, Store, StoreOptions};
use tidegate_fuzz::{Number, SomeRule, check};

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    rule: SomeRule,
    cost: Number,
    is_peek: bool,
    numbers: Vec<Number>,
    text: &'a [u8],
}

fuzz_target!(|input: Input| {
    let store = Store::open(StoreOptions::default()).unwrap();
    let checks = [LimitCheck {
        handle: &store.get_handle("fuzz", HandleOptions::default()).unwrap(),
        rule: input.rule.0,
        key: b"key",
        cost: input.cost.get().min(MAX_COUNT),
    }];
    let mode = if input.is_peek { Mode::Peek } else { Mode::Hit };
    read_redis_answer(input.text, mode, &checks);

    // Only one length is valid for a rule, and only one admission flag for its states: try all.
    let mut reply = vec![b'+'];
    for number in input.numbers.iter().take(64) {
        reply.extend((number.get() as f64).to_le_bytes());
        for is_admitted in [0.0, 1.0] {
            let complete_reply = [&reply[..], &f64::to_le_bytes(is_admitted)].concat();
            let decisions = read_redis_answer(&complete_reply, mode, &checks);
            decisions.iter().flatten().for_each(check);
        }
    }
});
