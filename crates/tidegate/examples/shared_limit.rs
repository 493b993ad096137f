//! Joins a limit that other processes share: `shared_limit STORE NAME`.
//!
//! For each rule on standard input, it makes 60 hits on one key from six threads, and prints how
//! many were admitted.

use std::error::Error;
use std::time::Duration;

use tidegate::{Limiter, OnStoreError, SharedLimiter};

fn admitted_of_ten(limiter: &SharedLimiter) -> tidegate::Result<usize> {
    (0..10)
        .map(|_| Ok(usize::from(limiter.hit("key")?.is_allowed())))
        .sum()
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [store, name] = &arguments[..] else {
        return Err("usage: shared_limit STORE NAME".into());
    };
    for rule in std::io::stdin().lines() {
        let limiter = Limiter::builder(rule?.parse()?)
            .name(name)
            .store(store)
            .timeout(Duration::from_secs(30))
            .on_store_error(OnStoreError::Raise)
            .build()?;
        let admitted: tidegate::Result<usize> = std::thread::scope(|scope| {
            let threads = [(); 6].map(|()| scope.spawn(|| admitted_of_ten(&limiter)));
            threads
                .into_iter()
                .map(|thread| thread.join().expect("no thread panics"))
                .sum()
        });
        println!("{}", admitted?);
    }
    Ok(())
}
