//! The first open of a name that has a segment of format version 1.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::layout::{assert_has_history, install_fixture, open_pinned};
use crate::segment::TestSegment;
use crate::support::{at, builder, remaining};

fn install_version_1(segment: &TestSegment) -> PathBuf {
    let path = PathBuf::from(segment.path().to_str().unwrap().replace("-v2-", "-v1-"));
    install_fixture("segment-1.bin", &path);
    path
}

#[test]
fn every_key_ban_and_counter_is_imported() {
    for size in ["64KiB", "16MiB"] {
        let segment = TestSegment::of_size(size);
        let old_path = install_version_1(&segment);
        let (pinned, other) = (
            open_pinned(&segment.url()),
            segment.limiter("other", "1000/day"),
        );
        let expected = assert_has_history(&pinned);
        let [counts, expected_counts] =
            [&pinned, &expected].map(|it| (it.stats().keys, it.stats().allowed, it.stats().denied));
        assert_eq!(
            (counts, pinned.top_denied(5)),
            (expected_counts, expected.top_denied(5))
        );
        assert!(
            (0..100).all(|key| remaining(&other, key.to_string(), at(7_000_000_001)) == 999 - key)
        );
        assert!(!old_path.exists());
    }
}

#[test]
fn the_unfinished_write_of_a_killed_worker_is_undone() {
    let segment = TestSegment::of_size("64KiB");
    let path = install_version_1(&segment);
    let (file, bytes) = (
        fs::File::options().write(true).open(&path).unwrap(),
        fs::read(&path).unwrap(),
    );
    let set_word =
        |index: u64, word: u64| file.write_all_at(&word.to_ne_bytes(), 8 * index).unwrap();
    // The journal has the link to the shard's first namespace, which was then overwritten.
    let link = u64::from_ne_bytes(bytes.as_chunks().0[22]);
    [(16, 1 << 24), (17, 1), (32, 6), (33, link), (22, 0)]
        .into_iter()
        .for_each(|(index, word)| set_word(index, word));
    assert_has_history(&open_pinned(&segment.url()));
}

#[test]
fn a_damaged_segment_is_refused_or_imported_without_a_panic() {
    let mut imported_count = 0;
    for seed in 0..200 {
        let (segment, mut random) = (
            TestSegment::of_size("64KiB"),
            fastrand::Rng::with_seed(seed),
        );
        let path = install_version_1(&segment);
        let mut bytes = fs::read(&path).unwrap();
        let words = bytes.as_chunks_mut::<8>().0;
        let used = Vec::from_iter((0..words.len()).filter(|index| words[*index] != [0; 8]));
        for _ in 0..1 << random.u8(..9) {
            let values = [u64::MAX, random.u64(..), random.u64(..200)];
            words[used[random.usize(..used.len())]] = values[random.usize(..3)].to_ne_bytes();
        }
        fs::write(&path, bytes).unwrap();
        match builder(&segment.url(), "other", "1000/day").build() {
            Ok(limiter) => imported_count += usize::from(limiter.hit("1").is_ok()),
            Err(error) => assert_eq!(error.code(), "store_unusable"),
        }
        let _ = fs::remove_file(path);
    }
    assert!(imported_count > 100);
}
