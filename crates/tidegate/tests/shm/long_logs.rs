//! Logs that outgrow their space many times, against the memory store.

use std::time::Duration;

use tidegate::Call;

use crate::segment::TestSegment;
use crate::support::{allows, at, builder};

#[test]
fn hits_and_settlements_on_long_logs_match_memory() {
    for (seed, rule) in (0..).zip(["9/s log", "300/s log", "400/s log; 1500/5s", "900/3s log"]) {
        let segment = TestSegment::of_size("1MiB");
        let both = [segment.url(), "memory://".into()];
        let both = both.map(|url| builder(&url, "log", rule).build().unwrap());
        let (mut random, mut now, mut open) = (fastrand::Rng::with_seed(seed), 0, Vec::new());
        for _ in 0..5000 {
            let longest = if random.u32(..400) == 0 {
                2_000_000
            } else {
                4000
            };
            now += random.u64(..longest);
            let most = if random.u8(..30) == 0 { 250 } else { 3 };
            let call = Call::new().at(Duration::from_micros(now));
            let call = call.cost(random.u64(1..most));
            let decisions = both
                .each_ref()
                .map(|one| one.hit_with("key", call).unwrap());
            assert_eq!(decisions[0], decisions[1], "{rule} at {now}");
            open.extend(decisions[0].is_allowed().then_some(decisions));
            if !open.is_empty() && random.u8(..3) == 0 {
                let reach = if random.bool() { 2 } else { 300 };
                let index = random.usize(open.len().saturating_sub(reach)..open.len());
                let call = call.cost(random.u64(..3));
                for (limiter, mut decision) in both.iter().zip(open.remove(index)) {
                    limiter.settle_with("key", &mut decision, call).unwrap();
                }
            }
        }
        both[0].reset("key").unwrap();
        both[0].sweep(Some(now + 3_600_000_000)).unwrap();
        assert_eq!(both[0].stats().keys, 0);
        assert!(
            segment.count_allocated_bytes() <= 16 << 10,
            "its memory is released"
        );
    }
}

#[test]
fn a_log_of_ten_thousand_entries_is_exact() {
    let segment = TestSegment::new();
    let limiter = segment.limiter("log", "10000/day log");
    let mut first = limiter.hit_with("key", at(0)).unwrap();
    assert!((1..10_000).all(|second| allows(&limiter, "key", at(second))));
    let wait = |cost| {
        limiter
            .peek_with("key", at(10_000).cost(cost))
            .unwrap()
            .retry_after()
    };
    assert_eq!(
        [1, 5000, 10_000].map(|cost| wait(cost).as_secs()),
        [76_400, 81_399, 86_399]
    );
    limiter
        .settle_with("key", &mut first, at(10_000).cost(0))
        .unwrap();
    assert_eq!(
        [1, 2, 10_000].map(|cost| wait(cost).as_secs()),
        [0, 76_401, 86_399]
    );
}
