//! A shared-memory segment that something else writes to between calls, or before its import.
#![no_main]

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use tidegate::binding::fuzzing::describe_url;
use tidegate::{Limiter, OnStoreError};
use tidegate_fuzz::{Caller, Number, SomeRule, Step};

#[derive(Arbitrary, Debug)]
struct Input {
    rule: SomeRule,
    bans: bool,
    /// Damage to a version 1 segment that is imported first.
    version_1: Option<Vec<Damage>>,
    before: Vec<Step>,
    damage: Vec<Damage>,
    after: Vec<Step>,
}

/// Most of a segment is unused, so damage goes a little before or after a word that is in use.
#[derive(Arbitrary, Debug)]
struct Damage {
    near: u16,
    offset: i8,
    value: Number,
}

fn write_damage(path: &str, damage: &[Damage]) {
    let bytes = fs::read(path).unwrap();
    let (words, _) = bytes.as_chunks::<8>();
    let used: Vec<_> = (0..words.len()).filter(|&at| words[at] != [0; 8]).collect();
    let file = File::options().write(true).open(path).unwrap();
    for damage in damage {
        let near = used[usize::from(damage.near) % used.len()];
        let at = near.saturating_add_signed((damage.offset % 16).into()) % words.len();
        let value = damage.value.get().to_ne_bytes();
        file.write_all_at(&value, 8 * at as u64).unwrap();
    }
}

fuzz_target!(|input: Input| {
    let url = format!("shm://fuzz-{}?size=64KiB", std::process::id());
    let open = || {
        let mut builder = Limiter::builder(input.rule.0.clone()).name("pinned");
        if input.bans {
            builder = builder.ban(Duration::from_secs(60));
        }
        let builder = builder.timeout(Duration::from_millis(1));
        builder
            .on_store_error(OnStoreError::Raise)
            .store(&url)
            .build()
    };
    let path = describe_url(&url).unwrap();
    if let Some(damage) = &input.version_1 {
        let old_path = path.replace("-v2-", "-v1-");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&old_path).unwrap();
        file.write_all(include_bytes!("../../crates/tidegate/tests/shm/fixtures/segment-1.bin")).unwrap();
        write_damage(&old_path, damage);
        drop(open());
        let _ = fs::remove_file(old_path);
    }
    let mut caller = Caller::new(open().unwrap(), u8::MAX);
    caller.expected_failures = &["store_full"];
    caller.make(&input.before);

    write_damage(&path, &input.damage);
    // This reads the header again. The mapping outlives the name, so a crash leaves no file.
    drop(open());
    fs::remove_file(path).unwrap();

    caller.expected_failures = &["store_full", "store_damaged", "store_timeout"];
    caller.make(&input.after);
    caller.limiter.stats();
    caller.limiter.top_denied(10);
});
