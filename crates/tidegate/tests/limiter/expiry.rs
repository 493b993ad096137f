use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tidegate::Limiter;

use crate::{limiter, rule, seconds};

#[test]
fn a_key_lives_until_a_minute_after_it_is_as_good_as_new() {
    let lives = [
        ("5/hour", 3600),
        ("5/hour fixed", 3600),
        ("5/hour counter", 7200),
        ("1/hour burst 5", 7200),
        ("5/s; 5/hour", 3600),
    ];
    for (text, fresh_at) in lives {
        let limiter = limiter(text);
        assert!(
            [0, 0]
                .iter()
                .all(|now| limiter.allow("key", seconds(*now)).is_allowed())
        );
        assert_eq!(
            limiter.sweep_at(seconds(fresh_at + 60) - Duration::from_micros(1)),
            Ok(0),
            "{text}"
        );
        assert_eq!(limiter.sweep_at(seconds(fresh_at + 60)), Ok(1), "{text}");
        assert_eq!(limiter.stats().keys, 0);
    }
}

#[test]
fn steady_traffic_of_any_pace_clears_expired_keys_within_ten_minutes() {
    for (pause, calls_at_once) in [(1, 1), (10, 1), (60, 1), (60, 2)] {
        let limiter = limiter("5/s");
        for key in 0..150_000_u32 {
            assert!(limiter.allow(key.to_le_bytes(), seconds(0)).is_allowed());
        }
        for now in (pause..=61 + 600).step_by(pause as usize) {
            (0..calls_at_once).for_each(|_| drop(limiter.allow("steady", seconds(now))));
        }
        assert_eq!(limiter.stats().keys, 1, "{calls_at_once} every {pause} s");
    }
}

#[test]
fn one_call_after_a_lull_sweeps_only_a_small_part() {
    let limiter = limiter("5/s");
    for key in 0..150_000_u32 {
        assert!(limiter.allow(key.to_le_bytes(), seconds(0)).is_allowed());
    }
    drop(limiter.allow("key", seconds(86_400)));
    assert!((140_000..150_000).contains(&limiter.stats().keys));
}

#[test]
fn an_injected_clock_drives_decisions_and_sweeping() {
    let time = Arc::new(AtomicU64::new(0));
    let clock = Arc::clone(&time);
    let limiter = Limiter::builder(rule("1/minute"))
        .clock(move || seconds(clock.load(Ordering::Relaxed)))
        .build()
        .unwrap();
    assert!(limiter.hit("key").is_allowed());
    time.store(59, Ordering::Relaxed);
    assert_eq!(
        (limiter.hit("key").retry_after(), limiter.sweep()),
        (seconds(1), 0)
    );
    time.store(120, Ordering::Relaxed);
    assert_eq!(limiter.sweep(), 1);
}
