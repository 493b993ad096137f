//! Default options at the sizes that the manual states.

use std::io::Read;
use std::time::Duration;

use tidegate::{Call, Limiter, SharedLimiter};

use crate::segment::TestSegment;
use crate::support::{Worker, get_job, send_message};

const WORKER_COUNT: u64 = 4;

fn open_default(url: &str, name: &str, rule: &str) -> SharedLimiter {
    Limiter::builder(rule.parse().unwrap())
        .store(url)
        .name(name)
        .build()
        .unwrap()
}

/// `limit_count` limits with `user_count` users each, who all call `call_count` times, `pause` apart.
struct Load {
    rule: &'static str,
    limit_count: u64,
    user_count: u64,
    call_count: u64,
    pause: Duration,
    /// How many of its calls each user must have admitted.
    admitted_count: u64,
}

impl Load {
    /// In each round, each user calls through another worker. Reports after each round.
    fn run_worker(&self, url: &str, worker: u64) {
        let limiters = Vec::from_iter(
            (0..self.limit_count).map(|it| open_default(url, &it.to_string(), self.rule)),
        );
        let barrier = open_default(url, "barrier", "1000000/day fixed");
        let (mut wrong_count, mut degraded_count) = (0, 0);
        for round in 0..self.call_count {
            let call =
                Call::new().at(Duration::from_secs(7_000_000_000) + self.pause * round as u32);
            for limiter in &limiters {
                for user in ((worker + round) % WORKER_COUNT..self.user_count)
                    .step_by(WORKER_COUNT as usize)
                {
                    let decision = limiter.hit_with(format!("user-{user}"), call).unwrap();
                    wrong_count +=
                        u64::from(decision.is_allowed() != (round < self.admitted_count));
                    degraded_count += u64::from(decision.is_degraded());
                }
            }
            let (key, call, started) = (
                round.to_string(),
                Call::new().at(Duration::ZERO),
                std::time::Instant::now(),
            );
            drop(barrier.hit_with(&key, call));
            while barrier.peek_with(&key, call).unwrap().remaining() > 1_000_000 - WORKER_COUNT {
                assert!(
                    started.elapsed() < Duration::from_secs(120),
                    "a worker has failed"
                );
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        send_message(format!("{wrong_count} wrong, {degraded_count} degraded"));
    }

    fn assert_exact(&self) {
        if let Some([url, worker]) = get_job().as_deref() {
            return self.run_worker(url, worker.parse().unwrap());
        }
        let segment = TestSegment::new();
        let url = format!("shm://{}", segment.get_name());
        let workers =
            Vec::from_iter((0..WORKER_COUNT).map(|it| Worker::start(&[&url, &it.to_string()])));
        for mut worker in workers {
            assert_eq!(worker.read_message(), "0 wrong, 0 degraded");
        }
        println!(
            "{}: {} MiB",
            self.rule,
            segment.count_allocated_bytes() >> 20
        );
    }
}

const FULL_LOGS: Load = Load {
    rule: "100/minute",
    limit_count: 1,
    user_count: 200_000,
    call_count: 110,
    pause: Duration::from_millis(500),
    admitted_count: 100,
};
const FIVE_A_MINUTE: Load = Load {
    rule: "5/minute",
    call_count: 7,
    admitted_count: 5,
    ..FULL_LOGS
};

#[test]
fn four_workers_are_exact_while_the_segment_grows() {
    Load {
        user_count: 10_000,
        ..FIVE_A_MINUTE
    }
    .assert_exact();
}

#[test]
#[ignore = "slow: make proofs"]
fn two_hundred_thousand_users_fill_their_logs() {
    FULL_LOGS.assert_exact();
}

#[test]
#[ignore = "slow: make proofs"]
fn fifty_thousand_users_fill_three_rules() {
    let (rule, pause) = ("10/s; 1000/hour; 10000/day", Duration::from_millis(3500));
    Load {
        rule,
        user_count: 50_000,
        call_count: 1010,
        pause,
        admitted_count: 1000,
        limit_count: 1,
    }
    .assert_exact();
}

#[test]
#[ignore = "slow: make proofs"]
fn nearly_two_million_users_fill_five_a_minute() {
    Load {
        user_count: 1_900_000,
        ..FIVE_A_MINUTE
    }
    .assert_exact();
}

#[test]
#[ignore = "slow: make proofs"]
fn ten_thousand_limits_have_fifty_keys_each() {
    Load {
        limit_count: 10_000,
        user_count: 50,
        ..FIVE_A_MINUTE
    }
    .assert_exact();
}

/// Runs `scenario` in a process whose `/dev/shm` has `size`. That process may start workers.
fn with_small_shm(size: &str, scenario: impl FnOnce()) {
    if get_job().is_some() {
        scenario();
        return send_message("passed");
    }
    let script = format!(r#"mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@""#);
    let wrapper = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        &script,
        "sh",
    ];
    assert_eq!(
        Worker::start_under(&wrapper, &["parent"]).read_message(),
        "passed"
    );
}

#[test]
#[ignore = "slow: make proofs"]
fn fifty_thousand_users_fill_their_logs_in_dockers_default_shm() {
    with_small_shm("64m", || {
        Load {
            user_count: 50_000,
            ..FULL_LOGS
        }
        .assert_exact()
    });
}

#[test]
#[ignore = "needs a mount namespace: make proofs"]
fn a_file_system_that_others_fill_causes_no_crash_and_no_extra_admission() {
    with_small_shm("8m", || {
        let limiter = open_default("shm://full", "a", "2/hour");
        let mut admitted_counts = vec![0; 20_000];
        let mut hit_keys = |keys: std::ops::Range<usize>, seconds| {
            if seconds >= 7200 {
                admitted_counts.fill(0);
            }
            let is_admitted = |key: &usize| {
                let call = Call::new().at(Duration::from_secs(seconds));
                let decision = limiter.hit_with(key.to_string(), call).unwrap();
                let fits = admitted_counts[*key] < 2;
                assert!(decision.is_allowed() == fits || fits && decision.is_degraded());
                admitted_counts[*key] += u8::from(decision.is_allowed());
                decision.is_allowed()
            };
            keys.filter(is_admitted).count()
        };
        assert_eq!(hit_keys(0..1000, 0), 1000);
        let mut filler = std::fs::File::create("/dev/shm/filler").unwrap();
        assert!(std::io::copy(&mut std::io::repeat(1).take(8 << 20), &mut filler).is_err());
        let admitted_count: usize = (1..5).map(|second| hit_keys(0..20_000, second)).sum();
        assert!(admitted_count > 0 && limiter.stats().store_errors > 0);
        filler.set_len(0).unwrap();
        assert_eq!(
            limiter
                .sweep(Some(7_200_000_000))
                .map(|count| count >= 1000),
            Ok(true)
        );
        assert_eq!(hit_keys(0..20_000, 7200), 20_000);
    });
}

fn read_resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))
        .unwrap();
    line.split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        << 10
}

#[test]
#[ignore = "slow: make proofs"]
fn a_key_takes_no_more_than_the_stated_bytes_and_gives_them_back() {
    const CASES: [(&str, u64, u64, u64); 9] = [
        ("100/minute", 1_000_000, 1, 70),
        ("100/minute fixed", 1_000_000, 1, 70),
        ("100/minute counter", 1_000_000, 1, 70),
        ("1/hour burst 5", 1_000_000, 1, 70),
        ("5/minute", 1_000_000, 5, 120),
        ("10/minute; 1000/hour", 1_000_000, 1, 120),
        ("10/s burst 20; 1000/month calendar", 1_000_000, 1, 120),
        ("10/s; 1000/hour; 10000/day", 1_000_000, 1, 160),
        ("100/minute", 200_000, 100, 700),
    ];
    if let Some([index, store]) = get_job().as_deref() {
        let ((rule, key_count, hit_count, _), segment) =
            (CASES[index.parse::<usize>().unwrap()], TestSegment::new());
        let is_shm = store == "shm";
        let limiter = open_default(
            &if is_shm {
                format!("shm://{}", segment.get_name())
            } else {
                "memory://".into()
            },
            "a",
            rule,
        );
        let measure = || {
            read_resident_bytes()
                + if is_shm {
                    segment.count_allocated_bytes()
                } else {
                    0
                }
        };
        let before = measure();
        for (hit, key) in (0..hit_count).flat_map(|hit| (0..key_count).map(move |key| (hit, key))) {
            let decision = limiter
                .hit_with(
                    key.to_le_bytes(),
                    Call::new().at(Duration::from_millis(hit)),
                )
                .unwrap();
            assert!(decision.is_allowed() && !decision.is_degraded());
        }
        send_message((measure() - before) / key_count);
        assert_eq!(
            limiter.sweep(Some(7_000_000_000_000)),
            Ok(key_count as usize)
        );
        let retained_bytes = measure().saturating_sub(before);
        drop(segment);
        return send_message(retained_bytes);
    }
    for ((index, (rule, _, hit_count, max_bytes)), store) in CASES
        .iter()
        .enumerate()
        .flat_map(|case| [(case, "memory"), (case, "shm")])
    {
        let mut worker = Worker::start(&[&index.to_string(), store]);
        let [bytes, retained_bytes] =
            [(); 2].map(|()| worker.read_message().parse::<u64>().unwrap());
        println!(
            "{rule}, {hit_count} hits, {store}: {bytes} B a key; {} KiB after expiry",
            retained_bytes >> 10
        );
        assert!(bytes <= *max_bytes && retained_bytes < 4 << 20);
    }
}
