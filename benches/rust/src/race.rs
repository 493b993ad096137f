//! Timing two contenders in turn.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use crate::keys::Keys;

/// One row of the table. `target` is the least acceptable ratio of their time to ours.
pub struct Race<'a> {
    pub interface: &'a str,
    pub peer: &'a str,
    pub case: String,
    pub target: Option<f64>,
    pub keys: &'a Keys,
    pub threads: usize,
    pub quick: bool,
}

/// Decides on a key. It takes a `String` because governor's keyed limiter does.
pub trait Contender: Fn(&String) -> bool + Sync {}
impl<F: Fn(&String) -> bool + Sync> Contender for F {}

impl Race<'_> {
    /// Prints the row as JSON, having checked that both sides mostly answer `allowed`.
    pub fn run(&self, allowed: bool, ours: impl Contender, theirs: impl Contender) {
        let (rounds, calls) = if self.quick {
            (2, 20_000)
        } else {
            (9, 300_000)
        };
        // Added in calling order, a contender's copies of the keys would be read in a straight line.
        let mut arrivals = Vec::from_iter(&self.keys.all);
        fastrand::shuffle(&mut arrivals);
        for key in arrivals {
            black_box((ours(key), theirs(key)));
        }
        let (mut our_times, mut their_times) = (Vec::new(), Vec::new());
        for round in 0..rounds {
            our_times.push(self.time(&ours, round * calls, calls, allowed));
            their_times.push(self.time(&theirs, round * calls, calls, allowed));
        }
        let row = serde_json::json!({
            "interface": self.interface, "peer": self.peer, "case": self.case, "target": self.target,
            "unit": "ns", "ours": our_times, "theirs": their_times,
        });
        println!("{row}");
    }

    /// Nanoseconds a call, as each thread sees it.
    fn time(&self, decide: &impl Contender, skip: usize, calls: usize, allowed: bool) -> f64 {
        let (keys, start) = (&self.keys.all, Barrier::new(self.threads));
        let one_thread = |thread: usize| {
            let first = (skip + thread * keys.len() / self.threads) % keys.len();
            let sequence = keys[first..].iter().chain(keys.iter().cycle()).take(calls);
            start.wait();
            let started = Instant::now();
            let expected = sequence
                .filter(|key| decide(black_box(key)) == allowed)
                .count();
            let elapsed = started.elapsed();
            assert!(
                expected * 10 >= calls * 9,
                "{}: the answers are not those of the case",
                self.case
            );
            elapsed.as_nanos() as f64 / calls as f64
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads)
                .map(|thread| scope.spawn(move || one_thread(thread)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("the thread ran"))
                .sum::<f64>()
                / self.threads as f64
        })
    }
}
