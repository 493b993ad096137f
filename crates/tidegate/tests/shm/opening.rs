//! Making and opening a segment, and refusing a file that is not one.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use tidegate::{Call, StoreKind};

use crate::segment::TestSegment;
use crate::support::{Worker, allows, at, builder, get_job, remaining, send_message};

fn assert_refused(segment: &TestSegment, cause: &str) {
    let error = builder(&segment.url(), "a", "1/s").build().unwrap_err();
    let message = error.to_string();
    assert_eq!(error.code(), "store_unusable");
    assert!(message.contains(cause), "{message}");
    assert!(
        message.contains(segment.path().to_str().unwrap()),
        "{message}"
    );
}

fn made() -> TestSegment {
    let segment = TestSegment::of_size("1MiB");
    segment.limiter("a", "1/s");
    segment
}

#[test]
fn a_new_segment_is_private_and_starts_small() {
    let status = made().file().metadata().unwrap();
    assert_eq!(status.mode() & 0o777, 0o600);
    assert_eq!(status.blocks() * 512, 12 << 10);
}

#[test]
fn counts_outlive_every_process_that_had_the_segment_open() {
    let segment = TestSegment::new();
    assert!(allows(&segment.limiter("a", "2/hour"), "key", at(0)));
    let again = segment.limiter("a", "2/hour");
    assert_eq!(remaining(&again, "key", at(1)), 1);
    assert_eq!(again.stats().store, StoreKind::SharedMemory);
    assert_eq!(remaining(&segment.limiter("b", "2/hour"), "key", at(1)), 2);
}

#[test]
fn a_truncated_segment_is_refused() {
    for length in [0, 20, 4096, (1 << 20) - 1] {
        let segment = made();
        segment.file().set_len(length).unwrap();
        assert_refused(&segment, &format!("truncated to {length}"));
    }
}

#[test]
fn a_segment_full_of_garbage_is_refused() {
    let mut garbage = vec![0; 1 << 20];
    for _ in ["zeros", "random bytes"] {
        let segment = made();
        fs::write(segment.path(), &garbage).unwrap();
        assert_refused(&segment, "damaged, or is not a segment");
        fastrand::Rng::with_seed(1).fill(&mut garbage);
    }
}

#[test]
fn one_wrong_bit_in_the_header_is_refused() {
    for index in 0..7 {
        let segment = made();
        segment.set_word(index, segment.word(index) ^ 1 << 17);
        assert_refused(&segment, "damaged");
    }
}

#[test]
fn a_symbolic_link_is_refused() {
    let (target, link) = (made(), TestSegment::new());
    symlink(target.path(), link.path()).unwrap();
    assert_refused(&link, "symbolic link");
    drop(target);
    assert_refused(&link, "symbolic link");
}

#[test]
fn a_segment_that_others_can_read_is_refused() {
    let segment = made();
    fs::set_permissions(segment.path(), Permissions::from_mode(0o644)).unwrap();
    assert_refused(&segment, "other users have access");
}

#[test]
fn a_bad_url_names_the_mistake() {
    for (url, cause) in [
        ("shm://", "needs a name"),
        ("shm", "needs a name"),
        ("shm://../etc", "needs a name"),
        ("shm://my app", "needs a name"),
        ("shm://app?size=64", "from 64KiB to 64GiB"),
        ("shm://app?size=lots", "from 64KiB to 64GiB"),
        ("shm://app?size=1TiB", "from 64KiB to 64GiB"),
        ("shm://app?length=1MiB", "only option is the size"),
    ] {
        let error = builder(url, "a", "1/s").build().unwrap_err();
        assert_eq!(error.code(), "invalid_store");
        assert!(error.to_string().contains(cause), "{url}: {error}");
    }
}

#[test]
fn a_url_may_be_typed_loosely() {
    let segment = TestSegment::of_size(" 1 mib ");
    let url = segment
        .url()
        .replace("shm", " SHM")
        .replace("?size", "/?Size ");
    builder(&url, "a", "1/s").build().unwrap();
    assert_eq!(
        segment.file().metadata().unwrap().len(),
        made().file().metadata().unwrap().len()
    );
}

#[test]
fn a_closed_store_refuses_calls_and_leaves_others_open() {
    let segment = TestSegment::new();
    let (closed, open) = (segment.limiter("a", "5/s"), segment.limiter("a", "5/s"));
    assert!(allows(&closed, "key", at(0)));
    closed.close();
    assert_eq!(closed.hit("key").unwrap_err().code(), "store_closed");
    assert_eq!(remaining(&open, "key", at(0)), 4);
}

#[test]
fn processes_that_race_to_make_a_segment_end_up_with_one() {
    if let Some(job) = get_job() {
        send_message("ready");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        let limiter = builder(&job[0], "race", "1000/hour").build().unwrap();
        return send_message(
            (0..200)
                .filter(|_| allows(&limiter, "key", Call::new()))
                .count(),
        );
    }
    for _ in 0..3 {
        let segment = TestSegment::new();
        let mut workers: Vec<_> = (0..16).map(|_| Worker::start(&[&segment.url()])).collect();
        workers
            .iter_mut()
            .for_each(|worker| drop(worker.read_message()));
        workers.iter_mut().for_each(Worker::release);
        let admitted = |worker: &mut Worker| worker.read_message().parse::<u64>().unwrap();
        assert_eq!(workers.iter_mut().map(admitted).sum::<u64>(), 1000);

        let observer = segment.limiter("race", "1000/hour");
        let stats = observer.stats();
        assert_eq!((stats.allowed, stats.denied, stats.keys), (1000, 2200, 1));
        let top = observer.top_denied(5);
        assert_eq!(
            (top.len(), top[0].key.as_str(), top[0].count),
            (1, "key", 2200)
        );
    }
}

#[test]
#[ignore = "needs user and time namespaces: make proofs"]
fn a_process_in_another_time_namespace_reads_the_same_clock() {
    if let Some(job) = get_job() {
        let decision = builder(&job[0], "a", "1/hour")
            .build()
            .unwrap()
            .hit("key")
            .unwrap();
        return send_message(decision.retry_after().as_secs().div_ceil(60));
    }
    let shifted = [
        "unshare",
        "--map-current-user",
        "--time",
        "--fork",
        "--monotonic",
        "7200",
    ];
    for wrappers in [[&["env"][..], &shifted], [&shifted, &["env"]]] {
        let segment = TestSegment::new();
        let minutes = wrappers.map(|it| Worker::start_under(it, &[&segment.url()]).read_message());
        assert_eq!(minutes, ["0", "60"]);
    }
}
