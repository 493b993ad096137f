//! A segment that something else writes to while it is in use.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use tidegate::{OnStoreError, SharedLimiter};

use crate::segment::TestSegment;
use crate::support::{FIRST_LOCK, allows, at, builder};

const RULES: [&str; 3] = [
    "40/minute log",
    "9/s burst 20; 50/minute counter; 70/hour fixed; 90/day calendar; 80/hour",
    "3/s queue 9",
];

/// Every method. Any answer will do, as long as there is one. Returns how many were degraded.
fn exercise(limiters: &[SharedLimiter], random: &mut fastrand::Rng, calls: u64) -> u64 {
    let mut degraded = 0;
    for call in 0..calls {
        let limiter = &limiters[random.usize(..limiters.len())];
        let keys = if random.bool() { 2 } else { 200 };
        let (key, now) = (random.u32(..keys).to_string(), at(call / 2));
        let mut decision = limiter.hit_with(&key, now.cost(random.u64(..4))).unwrap();
        degraded += u64::from(decision.is_degraded());
        match random.u8(..24) {
            0 => drop(limiter.reset(&key)),
            1 => drop(limiter.sweep(Some(call * 2_000_000))),
            2 => drop((limiter.stats(), limiter.top_denied(3))),
            3 => drop(limiter.peek_with(&key, now.cost(30)).unwrap()),
            4..10 if decision.can_settle() => {
                let call = now.cost(random.u64(..4));
                limiter.settle_with(&key, &mut decision, call).unwrap();
            }
            _ => {}
        }
    }
    degraded
}

fn survive_damage(rounds: u64) {
    let segment = TestSegment::of_size("64KiB");
    let open = |rule| {
        let limiter = builder(&segment.url(), rule, rule).ban(Duration::from_secs(5));
        let limiter = limiter.timeout(Duration::from_millis(1));
        limiter.on_store_error(OnStoreError::Allow).build().unwrap()
    };
    let limiters = RULES.map(open);
    exercise(&limiters, &mut fastrand::Rng::with_seed(0), 300);
    let sound = std::fs::read(segment.path()).unwrap();
    let word = |index: &u64| u64::from_ne_bytes(sound.as_chunks().0[*index as usize]);
    let in_use: Vec<_> = (FIRST_LOCK..sound.len() as u64 / 8 - 1)
        .filter(|at| word(at) != 0)
        .collect();
    let mut errors = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        segment.file().write_all_at(&sound, 0).unwrap();
        for _ in 0..1 << random.u8(..8) {
            let index = in_use[random.usize(..in_use.len())] + random.u64(..2);
            let choices = [
                0,
                u64::MAX,
                random.u64(..),
                random.u64(..200),
                word(&index) ^ 1 << random.u8(..64),
                word(&in_use[random.usize(..in_use.len())]),
            ];
            segment.set_word(index, choices[random.usize(..choices.len())]);
        }
        errors += exercise(&limiters, &mut random, 100);
    }
    assert!(errors > 0, "the damage never reached a call");
}

#[test]
fn damaged_words_cause_no_panic_or_hang() {
    survive_damage(300);
}

#[test]
#[ignore = "slow: make proofs"]
fn much_more_damage_causes_no_panic_or_hang() {
    survive_damage(10_000);
}

#[test]
fn a_shard_full_of_garbage_is_one_error_and_then_counts_from_zero() {
    let segment = TestSegment::of_size("64KiB");
    let limiter = segment.limiter("a", "1/hour");
    let mut garbage = vec![0; 4096 - 128];
    fastrand::Rng::with_seed(7).fill(&mut garbage);
    segment.file().write_all_at(&garbage, 128).unwrap();
    assert_eq!(
        limiter.hit_with("key", at(0)).unwrap_err().code(),
        "store_damaged"
    );
    assert!(allows(&limiter, "key", at(0)));
    assert!(!allows(&limiter, "key", at(1)));
}
