//! A state file with arbitrary changes. Its checksums are made to match, so that they reach the parser.
#![no_main]

use std::fs;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use siphasher::sip::SipHasher13;
use tidegate::binding::fuzzing::describe_url;
use tidegate::binding::{HandleOptions, StoreOptions};
use tidegate::{Call, OnStoreError, SharedLimiter};
use tidegate_fuzz::{Caller, Number, Step};

const FIXTURE: &[u8] = include_bytes!("../../crates/tidegate/tests/shm/fixtures/state-1.bin");
/// The rule and a key of the fixture, which has one frame.
const RULE: &str = "20/minute log; 500/hour; 30/minute fixed; 40/minute counter; \
                    3/7s burst 50; 2/s queue 60; 70/day calendar Europe/Paris; 90/week";
const KEY: &str = "203.0.113.7";
const HEADER_CHECKSUM: usize = 6;
const FRAME_CHECKSUM: usize = 8;

#[derive(Arbitrary, Debug)]
struct Input {
    /// The index of a word, and its new value or a bit to flip.
    changes: Vec<(u8, Result<Number, u8>)>,
    truncated_length: Option<u16>,
    steps: Vec<Step>,
}

fuzz_target!(|input: Input| {
    let mut words = FIXTURE.as_chunks::<8>().0.to_vec();
    for (index, change) in &input.changes {
        let index = usize::from(*index) % words.len();
        let flip = |bit: u8| u64::from_le_bytes(words[index]) ^ 1 << (bit % 64);
        words[index] = change.map_or_else(flip, Number::get).to_le_bytes();
    }
    let checksum = |words: &[[u8; 8]]| SipHasher13::new().hash(words.as_flattened()).to_le_bytes();
    words[HEADER_CHECKSUM] = checksum(&words[..HEADER_CHECKSUM]);
    words[FRAME_CHECKSUM] = checksum(&words[FRAME_CHECKSUM + 1..]);
    let mut bytes = words.into_flattened();
    bytes.truncate(input.truncated_length.map_or(usize::MAX, usize::from));

    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let state_file = directory.path().join("state");
    fs::write(&state_file, bytes).unwrap();
    let url = format!("shm://fuzz-{}?size=64KiB", std::process::id());
    let store = StoreOptions {
        url: url.clone(),
        state_file: Some(state_file),
        ..StoreOptions::default()
    };
    let handle = HandleOptions {
        on_store_error: OnStoreError::Raise,
        ..HandleOptions::default()
    };
    let limiter = SharedLimiter::open(RULE.parse().unwrap(), Some("pinned"), store, handle).unwrap();
    fs::remove_file(describe_url(&url).unwrap()).unwrap();
    for seconds in [0, 7_000_000_040, 7_000_000_100] {
        let call = Call::new().at(std::time::Duration::from_secs(seconds));
        if let Ok(mut decision) = limiter.hit_with(KEY, call) {
            tidegate_fuzz::check(&decision);
            let _ = limiter.settle_with(KEY, &mut decision, call.cost(0));
        }
    }
    let mut caller = Caller::new(limiter, u8::MAX);
    caller.expected_failures = &["store_full", "store_damaged"];
    caller.make(&input.steps);
});
