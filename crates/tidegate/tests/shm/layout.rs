//! The stored formats. If a fixture no longer opens, or is no longer written, the format needs a new
//! version and a migration. `TIDEGATE_WRITE_FIXTURES=1` writes the fixtures of the current versions.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tidegate::{Call, Decision, SharedLimiter};

use crate::segment::TestSegment;
use crate::support::{at, builder};

/// `tests/shm/fixtures/write_version_1.py` has the same history.
const RULE: &str = "20/minute log; 500/hour; 30/minute fixed; 40/minute counter; \
                    3/7s burst 50; 2/s queue 60; 70/day calendar Europe/Paris; 90/week";
const KEYS: [&str; 2] = ["203.0.113.7", "a key that is longer than sixteen bytes"];
const BAN: Duration = Duration::from_secs(90);
/// In the year 2191, so that nothing has expired.
const START: u64 = 7_000_000_000;

fn replay_history(limiter: &SharedLimiter) {
    for (index, key) in KEYS.iter().enumerate() {
        for second in 0..25 - 10 * index as u64 {
            let mut decision = limiter.hit_with(key, at(START + 3 * second / 2)).unwrap();
            if second == 3 {
                limiter
                    .settle_with(key, &mut decision, at(START + 4).cost(3 * index as u64))
                    .unwrap();
            }
        }
    }
}

fn peek_all(limiter: &SharedLimiter) -> Vec<Decision> {
    let calls = [40, 70, 130, 4000].map(|second| [1, 18].map(|cost| at(START + second).cost(cost)));
    let peek = |call: &Call| KEYS.map(|key| limiter.peek_with(key, *call).unwrap());
    calls.as_flattened().iter().flat_map(peek).collect()
}

pub fn open_pinned(url: &str) -> SharedLimiter {
    builder(url, "pinned", RULE).ban(BAN).build().unwrap()
}

/// Asserts that `limiter` has the state of the fixtures' history. Returns a limiter that lived it.
pub fn assert_has_history(limiter: &SharedLimiter) -> SharedLimiter {
    let expected = open_pinned("memory://");
    replay_history(&expected);
    assert_eq!(peek_all(limiter), peek_all(&expected));
    expected
}

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/shm/fixtures")
        .join(name)
}

pub fn install_fixture(name: &str, path: &Path) {
    fs::copy(get_fixture_path(name), path).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}

fn assert_matches_fixture(name: &str, bytes: &[u8]) {
    if std::env::var_os("TIDEGATE_WRITE_FIXTURES").is_some() {
        fs::write(get_fixture_path(name), bytes).unwrap();
    }
    assert!(
        bytes == fs::read(get_fixture_path(name)).unwrap(),
        "{name} differs"
    );
}

/// An empty segment with a fixed secret.
fn create_deterministic_segment() -> TestSegment {
    let segment = TestSegment::of_size("64KiB");
    drop(open_pinned(&segment.url()));
    segment.rewrite_header(|header| header[3..].copy_from_slice(&[1, 2, 0xAB << 48]));
    segment
}

#[test]
fn segment_version_2_is_written_as_its_fixture() {
    let segment = create_deterministic_segment();
    replay_history(&open_pinned(&segment.url()));
    let mut bytes = fs::read(segment.path()).unwrap();
    for (index, word) in bytes.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        // The lock's turns, the file system's free space, the journal, and readings of the clock.
        if matches!(index, 16 | 20 | 40..272) || u64::from_ne_bytes(*word) >> 48 == 0xAB {
            *word = [0; 8];
        }
    }
    bytes[40..48].copy_from_slice(&(0xAB_u64 << 48).to_ne_bytes());
    assert_matches_fixture("segment-2.bin", &bytes);
}

#[test]
fn segment_version_2_opens_whole() {
    let segment = TestSegment::of_size("64KiB");
    install_fixture("segment-2.bin", &segment.path());
    assert_has_history(&open_pinned(&segment.url()));
}

#[test]
fn state_file_version_1_is_written_as_its_fixture() {
    let (segment, directory) = (create_deterministic_segment(), tempfile::tempdir().unwrap());
    let path = directory.path().join("state");
    replay_history(&segment.open_saved(&path, "pinned", RULE, Some(BAN)));
    // A snapshot does not depend on how the saves were timed.
    segment.set_word(11, 1);
    drop(segment.open_saved(&path, "pinned", RULE, None));
    assert_matches_fixture("state-1.bin", &fs::read(path).unwrap());
}

#[test]
fn state_file_version_1_opens_whole() {
    let (segment, directory) = (TestSegment::new(), tempfile::tempdir().unwrap());
    let path = directory.path().join("state");
    install_fixture("state-1.bin", &path);
    assert_has_history(&segment.open_saved(&path, "pinned", RULE, None));
}
