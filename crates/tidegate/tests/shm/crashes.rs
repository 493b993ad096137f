//! Workers that are killed or stopped in the middle of a decision.

use std::mem::ManuallyDrop;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use tidegate::{Call, OnStoreError, SharedLimiter};

use crate::segment::TestSegment;
use crate::support::{
    SAVER, TIMEOUT, Worker, allows, at, builder, get_job, remaining, send_message,
};

/// The largest with one shard.
const SIZE: &str = "500KiB";
const LIMIT: u64 = 30;
const CAPS: [&str; 4] = [
    "30/hour",
    "30/day counter; 30/hour fixed",
    "1/day burst 30",
    "30/hour log; 40/day",
];
const CHURN: &str = "400/minute log; 50/s burst 900; 2000/hour counter";

fn open_cap(segment: &TestSegment, state_file: &Path, round: usize) -> SharedLimiter {
    segment.open_saved(state_file, "cap", CAPS[round % CAPS.len()], None)
}

/// A time within every window of [`CAPS`], which has not passed by the real clock.
fn at_start(seconds: u64) -> Call<'static> {
    at(7_000_000_000 / 86_400 * 86_400 + seconds)
}

/// Adds, grows, refunds, resets and saves without pause, and reports each admission under the cap.
fn run_worker(job: &[String]) {
    let segment = ManuallyDrop::new(TestSegment::named(&job[0], SIZE));
    let (state_file, round) = (Path::new(&job[1]), job[2].parse().unwrap());
    let cap = open_cap(&segment, state_file, round);
    let churn = segment.open_saved(state_file, "churn", CHURN, None);
    let (mut random, started) = (fastrand::Rng::with_seed(round as u64), Instant::now());
    let mut reservations = Vec::new();
    send_message("ready");
    while started.elapsed() < TIMEOUT {
        let now = at_start(1000)
            .now
            .map(|now| now + started.elapsed().as_micros() as u64);
        if allows(&cap, round.to_string(), Call { now, ..Call::new() }) {
            send_message("admitted");
        }
        let key_count = if random.bool() { 2 } else { 200 };
        let key = random.u32(..key_count).to_string();
        let decision = churn.hit_with(&key, Call::new().cost(2)).unwrap();
        if decision.is_allowed() {
            reservations.push((key.clone(), decision));
        }
        match random.u8(..40) {
            0..3 => churn.reset(&key).unwrap(),
            3..12 if !reservations.is_empty() => {
                let (key, mut decision) =
                    reservations.swap_remove(random.usize(..reservations.len()));
                churn.settle(key, &mut decision, random.u64(..4)).unwrap();
            }
            _ => {}
        }
    }
}

/// Kills workers until each of `targets` is reached: kills with a lock held, during growth, and
/// during a save.
fn kill_workers_until(targets: [usize; 3]) {
    if let Some(job) = get_job() {
        return run_worker(&job);
    }
    let (segment, directory) = (TestSegment::of_size(SIZE), tempfile::tempdir().unwrap());
    let state_file = directory.path().join("state");
    let open_bystander = |segment: &TestSegment| {
        segment.open_saved(
            &state_file,
            "bystander",
            "20/day",
            Some(Duration::from_secs(3600)),
        )
    };
    let peek_bystander = |limiter: SharedLimiter| {
        ["banned", "half"].map(|key| limiter.peek_with(key, at_start(30)).unwrap())
    };
    let bystander = open_bystander(&segment);
    for (key, hits) in [("banned", 21), ("half", 10)] {
        (0..hits).for_each(|second| drop(bystander.hit_with(key, at_start(second))));
    }
    let expected = peek_bystander(bystander);
    let (mut round, mut kills) = (0, [0; 3]);
    while kills
        .iter()
        .zip(targets)
        .any(|(count, target)| *count < target)
    {
        round += 1;
        assert!(round < 50 * targets[0], "kills keep missing: {kills:?}");
        let mut worker = Worker::start(&[
            segment.get_name(),
            state_file.to_str().unwrap(),
            &round.to_string(),
        ]);
        assert_eq!(worker.read_message(), "ready");
        let deadline = Instant::now() + Duration::from_micros(fastrand::u64(200..4000));
        if round % 3 == 0 {
            let deadline = deadline + Duration::from_millis(20);
            while !segment.is_rebuilding() && Instant::now() < deadline {}
        } else {
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
        }
        let mut admitted = worker.kill().len() as u64;
        let phases = [
            segment.is_locked(),
            segment.is_locked() && segment.is_rebuilding(),
            segment.word(SAVER) != 0,
        ];
        (0..3).for_each(|index| kills[index] += usize::from(phases[index]));

        let (cap, key) = (open_cap(&segment, &state_file, round), round.to_string());
        admitted += (0..=LIMIT)
            .filter(|_| allows(&cap, &key, at_start(1100)))
            .count() as u64;
        // One charge may have been made that its worker did not live to report.
        assert!((LIMIT - 1..=LIMIT).contains(&admitted), "{admitted} passed");
        assert_eq!(peek_bystander(open_bystander(&segment)), expected);
        drop(cap);
        if phases[2] {
            let rebooted = TestSegment::of_size(SIZE);
            assert_eq!(peek_bystander(open_bystander(&rebooted)), expected);
            let decision = open_cap(&rebooted, &state_file, round).peek_with(&key, at_start(1100));
            assert_eq!(decision.unwrap().remaining(), 0);
        }
        if round % 100 == 0 {
            open_cap(&segment, &state_file, 0)
                .sweep(at_start(100 * 86_400).now)
                .unwrap();
        }
    }
    println!("{round} kills; with the lock held, during growth, during a save: {kills:?}");
    let limiters = ["cap", "churn", "bystander"].map(|name| segment.limiter(name, CHURN));
    for limiter in &limiters {
        limiter.sweep(at_start(100 * 86_400).now).unwrap();
        let stats = limiter.stats();
        assert_eq!((stats.keys, stats.store_errors, stats.overflows), (0, 0, 0));
    }
    assert!(
        (4..=6).contains(&segment.count_records()),
        "only the limits and their denied keys are left"
    );
    assert!(!state_file.with_extension("corrupt").exists());
}

#[test]
fn a_killed_worker_gains_no_admission_and_harms_no_other_key() {
    kill_workers_until([100, 3, 3]);
}

#[test]
#[ignore = "slow: make proofs"]
fn a_thousand_kills_in_mid_decision_gain_no_admission() {
    kill_workers_until([1000, 100, 100]);
}

#[test]
fn a_stopped_holder_costs_one_timeout_and_then_the_policy_applies() {
    if let Some(job) = get_job() {
        return run_worker(&job);
    }
    let (segment, directory) = (TestSegment::of_size(SIZE), tempfile::tempdir().unwrap());
    let timeout = Duration::from_millis(100);
    let under = |policy| {
        let limiter = builder(&segment.url(), "login", "2/hour").timeout(timeout);
        limiter.on_store_error(policy).build().unwrap()
    };
    let login = segment.limiter("login", "2/hour");
    let banning = builder(&segment.url(), "login", "2/hour").ban(Duration::from_secs(7200));
    assert!(!allows(
        &banning.build().unwrap(),
        "banned",
        Call::new().cost(3)
    ));
    assert!(allows(&login, "exhausted", Call::new().cost(2)));
    assert!(allows(&login, "key", Call::new()));
    let local = under(OnStoreError::Local);
    let mut reserved = [("refund", 2), ("debt", 1)]
        .map(|(key, cost)| local.hit_with(key, Call::new().cost(cost)).unwrap());
    let mut worker = Worker::start(&[
        segment.get_name(),
        directory.path().join("state").to_str().unwrap(),
        "0",
    ]);
    worker.read_message();
    loop {
        worker.signal(Signal::SIGSTOP);
        waitpid(worker.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
        if segment.is_locked() {
            break;
        }
        worker.signal(Signal::SIGCONT);
        std::thread::sleep(Duration::from_millis(1));
    }

    let started = Instant::now();
    let decisions: Vec<_> = (0..500).map(|_| local.hit("key").unwrap()).collect();
    assert!(started.elapsed() >= timeout);
    assert!(
        started.elapsed() < 100 * timeout,
        "only the first call waits"
    );
    assert!(decisions.iter().all(|decision| decision.is_degraded()));
    assert_eq!(decisions.iter().filter(|one| one.is_allowed()).count(), 1);
    assert!(
        ["banned", "exhausted"]
            .iter()
            .all(|key| !allows(&local, key, Call::new()))
    );
    assert_eq!(local.stats().store_errors, 502);
    assert!(allows(&under(OnStoreError::Allow), "allowed", Call::new()));
    local.settle("refund", &mut reserved[0], 1).unwrap();
    local.settle("debt", &mut reserved[1], 2).unwrap();
    assert_eq!(local.reset("key").unwrap_err().code(), "store_timeout");
    let banning = builder(&segment.url(), "login", "2/hour").ban(Duration::from_secs(7200));
    let banning = banning
        .timeout(timeout)
        .on_store_error(OnStoreError::Local)
        .build()
        .unwrap();
    assert!(!allows(&banning, "banned later", Call::new().cost(3)));
    assert!(
        under(OnStoreError::Deny)
            .hit("key")
            .unwrap()
            .is_unavailable()
    );
    let error = under(OnStoreError::Raise).hit("key").unwrap_err();
    assert_eq!(error.code(), "store_timeout");

    worker.signal(Signal::SIGCONT);
    worker.kill();
    let (keys, recovered_at) = (
        ["key", "allowed", "refund", "debt", "banned later"],
        Instant::now(),
    );
    loop {
        let actual = keys.map(|key| remaining(&login, key, Call::new()));
        if actual == [0, 1, 1, 0, 0] {
            break;
        }
        assert!(recovered_at.elapsed() < 100 * timeout, "{actual:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(!local.hit("key").unwrap().is_degraded());
}
