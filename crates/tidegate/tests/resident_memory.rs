//! Resident memory is a whole process's, so this test has one to itself.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

use std::time::Duration;

use tidegate::Limiter;

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmRSS:"))
        .unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
#[ignore = "slow: make proofs"]
fn ten_waves_of_a_million_keys_leave_memory_flat() {
    for rule in [
        "5/s",
        "5/s fixed",
        "5/s counter",
        "5/s burst 5",
        "5/s queue 5",
        "5/s; 9/2s",
    ] {
        let limiter = Limiter::new(rule.parse().unwrap());
        let after_wave = |wave: u64| {
            for key in 0..1_000_000 {
                let now = Duration::from_secs(wave * 65) + Duration::from_micros(key);
                assert!(
                    limiter
                        .allow(format!("wave-{wave}-client-{key}"), now)
                        .is_allowed()
                );
            }
            assert_eq!(limiter.stats().keys, 1_000_000);
            resident_kib()
        };
        let resident: Vec<_> = (0..10).map(after_wave).collect();
        println!("{rule}: resident KiB after each wave {resident:?}");
        assert!(
            resident[2..]
                .iter()
                .all(|later| *later <= resident[1] * 11 / 10)
        );
    }
}
