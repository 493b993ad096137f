//! Long-lived state after the loss of its segment.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tidegate::{Call, SharedLimiter};

use crate::segment::TestSegment;
use crate::support::{TIMEOUT, Worker, allows, get_job, remaining, send_message};

const QUOTA: &str = "100/year";
const BAN: Option<Duration> = Some(Duration::from_secs(3600));

struct StateDirectory(tempfile::TempDir);

impl StateDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn get_file(&self) -> PathBuf {
        self.0.path().join("tidegate/app")
    }

    /// Runs `scenario` on a new segment, as after a reboot, and then stops cleanly.
    fn boot<T>(&self, name: &str, rule: &str, scenario: impl FnOnce(&SharedLimiter) -> T) -> T {
        let segment = TestSegment::new();
        scenario(&segment.open_saved(&self.get_file(), name, rule, BAN))
    }

    fn charge(&self, key: &str, cost: u64) {
        assert!(self.boot("quota", QUOTA, |quota| allows(
            quota,
            key,
            Call::new().cost(cost)
        )));
    }

    fn get_remaining(&self, key: &str) -> u64 {
        self.boot("quota", QUOTA, |quota| remaining(quota, key, Call::new()))
    }
}

#[test]
fn quotas_bans_refunds_and_resets_survive() {
    let directory = StateDirectory::new();
    directory.charge("user", 30);
    directory.charge("forgiven", 100);
    directory.boot("login", "1/s", |login| {
        assert!(!allows(login, "abuser", Call::new().cost(2)))
    });
    directory.boot("quota", QUOTA, |quota| {
        let mut decision = quota.hit_with("user", Call::new().cost(20)).unwrap();
        quota.settle("user", &mut decision, 5).unwrap();
        quota.reset("forgiven").unwrap();
    });
    assert_eq!(
        ["user", "forgiven"].map(|key| directory.get_remaining(key)),
        [65, 100]
    );
    let wait = directory.boot("login", "1/s", |login| {
        login.hit("abuser").unwrap().retry_after()
    });
    assert!(wait > Duration::from_secs(3000));
    let get_mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!(
        [
            get_mode(&directory.get_file()),
            get_mode(directory.get_file().parent().unwrap())
        ],
        [0o600, 0o700]
    );
}

#[test]
fn short_lived_state_writes_nothing() {
    let directory = StateDirectory::new();
    directory.boot("api", "100/minute", |api| {
        assert!(allows(api, "user", Call::new()))
    });
    assert_eq!(fs::read_dir(directory.0.path()).unwrap().count(), 0);
}

#[test]
fn counts_in_overflow_slots_survive() {
    let (directory, keys) = (StateDirectory::new(), || {
        (0..1200).map(|key| key.to_string())
    });
    let open =
        |segment: &TestSegment| segment.open_saved(&directory.get_file(), "quota", QUOTA, None);
    let before = {
        let segment = TestSegment::of_size("64KiB");
        let quota = open(&segment);
        assert!(
            keys().all(|key| allows(&quota, key, Call::new())) && quota.stats().overflows > 500
        );
        Vec::from_iter(keys().map(|key| remaining(&quota, key, Call::new())))
    };
    let segment = TestSegment::new();
    let quota = open(&segment);
    assert_eq!(
        Vec::from_iter(keys().map(|key| remaining(&quota, key, Call::new()))),
        before
    );
}

#[test]
fn a_charge_is_saved_within_five_seconds_without_further_calls() {
    if let Some(job) = get_job() {
        let segment = TestSegment::named(&job[0], "16MiB");
        let quota = segment.open_saved(Path::new(&job[1]), "quota", QUOTA, None);
        for _ in 0..2 {
            assert!(allows(&quota, "user", Call::new().cost(10)));
            std::thread::sleep(Duration::from_millis(100));
        }
        send_message("charged");
        return std::thread::sleep(TIMEOUT);
    }
    let (directory, copy, segment) = (
        StateDirectory::new(),
        StateDirectory::new(),
        TestSegment::new(),
    );
    let mut worker = Worker::start(&[segment.get_name(), directory.get_file().to_str().unwrap()]);
    assert_eq!(worker.read_message(), "charged");
    let charged_at = Instant::now();
    fs::create_dir(copy.get_file().parent().unwrap()).unwrap();
    while fs::copy(directory.get_file(), copy.get_file()).is_err()
        || copy.get_remaining("user") != 80
    {
        assert!(charged_at.elapsed() < Duration::from_secs(5));
        std::thread::sleep(Duration::from_millis(10));
    }
    worker.kill();
}

#[test]
fn a_truncated_or_corrupt_file_is_set_aside() {
    let directory = StateDirectory::new();
    directory.charge("user", 30);
    let (path, sound) = (
        directory.get_file(),
        fs::read(directory.get_file()).unwrap(),
    );
    let truncated = (0..sound.len())
        .step_by(7)
        .map(|length| sound[..length].to_vec());
    let flipped = (0..sound.len()).step_by(5).map(|index| {
        let mut bytes = sound.clone();
        bytes[index] ^= 0x10;
        bytes
    });
    for bytes in truncated.chain(flipped) {
        fs::write(&path, &bytes).unwrap();
        assert_eq!(directory.get_remaining("user"), 100);
        assert_eq!(fs::read(path.with_extension("corrupt")).unwrap(), bytes);
    }
}

#[test]
fn a_torn_last_frame_loses_only_that_frame() {
    let directory = StateDirectory::new();
    directory.charge("user", 30);
    directory.charge("user", 1);
    let bytes = fs::read(directory.get_file()).unwrap();
    fs::write(directory.get_file(), &bytes[..bytes.len() - 8]).unwrap();
    assert_eq!([(); 2].map(|()| directory.get_remaining("user")), [70, 70]);
}

#[test]
fn an_unwritable_directory_stops_no_decision() {
    let directory = StateDirectory::new();
    fs::write(directory.get_file().parent().unwrap(), "not a directory").unwrap();
    let admitted = directory.boot("quota", QUOTA, |quota| {
        (0..101)
            .filter(|_| allows(quota, "user", Call::new()))
            .count()
    });
    assert_eq!(admitted, 100);
}
