use std::sync::Barrier;
use std::thread;

use crate::stores::TestStore;

on_every_store!(fifty_threads_on_one_key_admit_exactly_the_limit);

/// Starts `threads` at once, and adds up what they count.
pub fn count_in_threads(threads: usize, count: impl Fn(usize) -> usize + Sync) -> usize {
    let start = Barrier::new(threads);
    thread::scope(|scope| {
        let (start, count) = (&start, &count);
        let spawn = |thread| {
            scope.spawn(move || {
                start.wait();
                count(thread)
            })
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    })
}

fn fifty_threads_on_one_key_admit_exactly_the_limit(store: &TestStore) {
    let rules = [
        "100/10 years fixed",
        "100/day",
        "100/day log",
        "100/10 years counter",
        "1/day burst 100",
        "1/day queue 100",
        "100/day; 500/week",
    ];
    for rule in rules {
        let limiter = store.limiter(rule);
        let admitted = count_in_threads(50, |_| {
            (0..20)
                .filter(|_| limiter.hit("key").unwrap().is_allowed())
                .count()
        });
        let stats = limiter.stats();
        assert_eq!(
            (admitted, stats.allowed, stats.denied),
            (100, 100, 900),
            "{rule}"
        );
    }
}
