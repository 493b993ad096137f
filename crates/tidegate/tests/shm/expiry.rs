//! Keys that leave a segment as time passes.

use tidegate::Call;

use crate::segment::TestSegment;
use crate::support::{allows, at, remaining};

#[test]
fn expired_keys_are_gone_within_ten_minutes_of_any_steady_traffic() {
    for pause in [1, 60] {
        let segment = TestSegment::of_size("4MiB");
        let limiter = segment.limiter("a", "5/s");
        assert!((0..3000).all(|key| allows(&limiter, key.to_string(), at(0))));
        for second in (pause..=661).step_by(pause as usize) {
            assert!(allows(&limiter, "steady", at(second)));
        }
        assert_eq!(limiter.stats().keys, 1);
    }
}

#[test]
fn each_limit_sweeps_by_its_own_time() {
    let segment = TestSegment::new();
    let (early, late) = (
        segment.limiter("early", "5/minute"),
        segment.limiter("late", "5/minute"),
    );
    assert!(allows(&early, "key", at(0)));
    assert!((0..100).all(|minute| allows(&late, "key", at(1_000_000 + 60 * minute))));
    assert_eq!(remaining(&early, "key", at(1)), 4);
    assert_eq!(early.sweep(Some(119_999_999)).unwrap(), 0);
    assert_eq!(early.sweep(Some(120_000_000)).unwrap(), 1);
}

#[test]
fn other_limits_sweep_for_one_that_is_gone_but_keep_its_live_keys() {
    let segment = TestSegment::of_size("64KiB");
    let monthly = "5/month".parse().unwrap();
    let renamed = segment.limiter("renamed", "5/minute");
    assert!((0..50).all(|key| allows(&renamed, key.to_string(), Call::new())));
    assert!(allows(&renamed, "live", Call::new().rule(&monthly)));
    drop(renamed);

    segment.rewrite_header(|header| header[5] = header[5].wrapping_add(3_600_000_000));
    let current = segment.limiter("current", "5/minute");
    assert!((0..4).all(|minute| allows(&current, "key", at(60 * minute))));
    let renamed = segment.limiter("renamed", "5/month");
    assert_eq!(renamed.stats().keys, 1);
    assert_eq!(remaining(&renamed, "live", Call::new()), 4);
    assert_eq!(segment.count_records(), 4, "two limits and two keys");
}

#[test]
fn memory_goes_back_to_the_system_after_keys_expire() {
    let segment = TestSegment::of_size("4MiB");
    let limiter = segment.limiter("a", "10/s; 1000/hour");
    assert!((0..10_000).all(|key| allows(&limiter, key.to_string(), at(0))));
    assert!(segment.count_allocated_bytes() > 10_000 * 48);
    assert_eq!(limiter.sweep(Some(7_200_000_000)), Ok(10_000));
    assert!(segment.count_allocated_bytes() <= 100 << 10);
}
