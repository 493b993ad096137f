//! The Rust limiter beside governor, and its other algorithms and verbs beside its token bucket.
//!
//! It prints one JSON row a case. Arguments: `--quick`, and the names of the parts to run.

mod keys;
mod race;

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{Quota, RateLimiter};
use keys::{Keys, Kind};
use race::Race;
use tidegate::binding::{HandleOptions, StoreOptions};
use tidegate::{Call, Limiter, Rule, SharedLimiter};

const ALLOWING: &str = "1000/s burst 1000000000";
const DENYING: &str = "1/hour burst 1";

fn rule(text: &str) -> Rule {
    text.parse().expect("the rule is valid")
}

fn limiter(text: &str) -> Limiter {
    Limiter::builder(rule(text))
        .max_keys(20_000_000)
        .build()
        .expect("the options are valid")
}

fn hit(limiter: Limiter) -> impl race::Contender {
    move |key: &String| limiter.hit(key).is_allowed()
}

fn beside_governor(keys: &Keys, quick: bool) {
    let count = |count| NonZeroU32::new(count).expect("it is not zero");
    let mixes = [
        (
            true,
            "allowed",
            ALLOWING,
            Quota::per_second(count(1_000)).allow_burst(count(1_000_000_000)),
        ),
        (false, "denied", DENYING, Quota::per_hour(count(1))),
    ];
    for (allowed, mix, text, quota) in mixes {
        let (ours, theirs) = (hit(limiter(text)), RateLimiter::keyed(quota));
        for (threads, label) in [(1, "1 thread"), (2, "2 threads")] {
            let case = format!("{}, {mix}, {label}", keys.label);
            let race = Race {
                interface: "Rust token bucket",
                peer: "governor",
                case,
                target: Some(1.2),
                keys,
                threads,
                quick,
            };
            race.run(allowed, &ours, |key: &String| theirs.check_key(key).is_ok());
        }
    }
}

/// A race against our own token bucket, to be run in at most `times` its time.
fn beside_bucket<'a>(
    interface: &'a str,
    what: &str,
    times: Option<f64>,
    keys: &'a Keys,
    quick: bool,
) -> Race<'a> {
    let case = format!("{what}, {}", keys.label);
    Race {
        interface,
        peer: "our token bucket",
        case,
        target: times.map(f64::recip),
        keys,
        threads: 1,
        quick,
    }
}

fn other_algorithms(keys: &Keys, quick: bool) {
    let algorithms = [
        (
            "fixed window",
            "1000000000/minute fixed",
            "1/10 years fixed",
            1.5,
        ),
        (
            "sliding counter",
            "1000000000/minute counter",
            "1/10 years counter",
            1.5,
        ),
        (
            "leaky bucket",
            "1000/s queue 1000000000",
            "1/hour queue 1",
            1.5,
        ),
        ("sliding log", "1000000000/minute", "1/hour", 2.5),
    ];
    for (name, allowing, denying, times) in algorithms {
        for (allowed, mix, text, bucket) in [
            (true, "allowed", allowing, ALLOWING),
            (false, "denied", denying, DENYING),
        ] {
            let race = beside_bucket(
                "Rust, other algorithms",
                &format!("{name}, {mix}"),
                Some(times),
                keys,
                quick,
            );
            race.run(allowed, hit(limiter(text)), hit(limiter(bucket)));
        }
    }
}

/// Exact logs that are kept full: each call on a key drops one entry and adds one.
fn growing_logs(quick: bool) {
    let keys = Keys::new(Kind::Addresses, 100);
    for limit in [10, 100, 1_000, 10_000] {
        let stepping = |text: &str| {
            let (limiter, calls) = (limiter(text), std::sync::atomic::AtomicU64::new(0));
            let decide = move |key: &String| {
                let call = calls.load(std::sync::atomic::Ordering::Relaxed);
                calls.store(call + 1, std::sync::atomic::Ordering::Relaxed);
                limiter
                    .allow(key, Duration::from_micros(call * 10))
                    .is_allowed()
            };
            assert!(keys.all.iter().cycle().take(100 * limit).all(&decide));
            decide
        };
        let what = format!("full exact log of {}", keys::grouped(limit));
        let race = beside_bucket("Rust, other algorithms", &what, Some(2.5), &keys, quick);
        race.run(
            true,
            stepping(&format!("{limit}/{limit}ms log")),
            stepping(ALLOWING),
        );
    }
}

fn other_verbs(quick: bool) {
    let keys = Keys::new(Kind::Addresses, 10_000);
    let run = |what: &str, ours: &dyn race::Contender| {
        beside_bucket("Rust, other verbs", what, None, &keys, quick).run(
            true,
            ours,
            hit(limiter(ALLOWING)),
        );
    };
    let [checking, peeking, settling, planned] = [(); 4].map(|()| limiter(ALLOWING));
    let plan = rule("1000000000/minute fixed");
    run("check", &|key: &String| checking.check(key).allowed);
    keys.all.iter().for_each(|key| drop(peeking.hit(key)));
    run("peek", &|key: &String| peeking.peek(key).is_allowed());
    run("hit and settle", &|key: &String| {
        settling
            .settle(key, &mut settling.hit_with(key, Call::new().cost(9)), 4)
            .is_ok()
    });
    run("a rule given with the call", &|key: &String| {
        planned.hit_with(key, Call::new().rule(&plan)).is_allowed()
    });
    run("two rules", &hit(limiter(&format!("{ALLOWING}; {plan}"))));
    run(
        "a calendar quota",
        &hit(limiter("1000000000/month calendar Europe/Paris")),
    );
    let banning = Limiter::builder(rule(ALLOWING))
        .ban(Duration::from_secs(60))
        .build();
    run(
        "with a ban set",
        &hit(banning.expect("the options are valid")),
    );
}

/// Shared memory, with and without a state file, and keys in overflow slots.
fn local_stores(quick: bool) {
    let keys = Keys::new(Kind::Addresses, 10_000);
    let directory = tempfile::tempdir().expect("a temporary directory can be made");
    let run = |what: &str, text: &str, store: StoreOptions| {
        let shared = SharedLimiter::open(rule(text), Some(what), store, HandleOptions::default());
        let shared = shared.expect("the store opens");
        let ours = |key: &String| shared.check(key).is_ok_and(|verdict| verdict.allowed);
        beside_bucket("Rust, local stores", what, None, &keys, quick).run(
            true,
            ours,
            hit(limiter(ALLOWING)),
        );
    };
    let name = format!("bench-{}", std::process::id());
    let remove_segment = || {
        let files = std::fs::read_dir("/dev/shm")
            .expect("there is shared memory")
            .flatten();
        for file in files.filter(|file| file.path().to_string_lossy().ends_with(&name)) {
            std::fs::remove_file(file.path()).expect("the segment is ours");
        }
    };
    let on_shm = || StoreOptions {
        url: format!("shm://{name}"),
        ..StoreOptions::default()
    };
    run("shm", ALLOWING, on_shm());
    run("shm, an exact log", "10000/100ms log", on_shm());
    run(
        "shm, two rules",
        "1000000000/minute; 1000000000/hour",
        on_shm(),
    );
    remove_segment();
    let state_file = Some(directory.path().join("state"));
    run(
        "shm, a quota saved to disk",
        "1000000000/year calendar",
        StoreOptions {
            state_file,
            ..on_shm()
        },
    );
    remove_segment();
    run(
        "memory, half the keys in overflow slots",
        ALLOWING,
        StoreOptions {
            max_keys: 5_000,
            ..StoreOptions::default()
        },
    );
}

/// Ten times the keys should cost only what more cache misses do, as they do for governor.
fn ten_million_keys() {
    let keys = Keys::new(Kind::Addresses, 10_000_000);
    let theirs = RateLimiter::keyed(Quota::per_second(
        NonZeroU32::new(1_000_000).expect("it is not zero"),
    ));
    let case = format!("{}, allowed, 1 thread", keys.label);
    let race = Race {
        interface: "Rust at scale",
        peer: "governor",
        case,
        target: Some(1.2),
        keys: &keys,
        threads: 1,
        quick: false,
    };
    race.run(true, hit(limiter(ALLOWING)), |key: &String| {
        theirs.check_key(key).is_ok()
    });
}

fn main() {
    let (flags, parts): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|argument| argument == "--quick");
    let quick = !flags.is_empty();
    let is_selected = |part: &str| parts.is_empty() || parts.iter().any(|named| named == part);
    for count in [1, 10_000, if quick { 20_000 } else { 1_000_000 }] {
        for kind in [Kind::Addresses, Kind::Uuids, Kind::Long] {
            if is_selected("governor") {
                beside_governor(&Keys::new(kind, count), quick);
            }
        }
        if is_selected("algorithms") {
            other_algorithms(&Keys::new(Kind::Addresses, count), quick);
        }
    }
    if is_selected("logs") {
        growing_logs(quick);
    }
    if is_selected("verbs") {
        other_verbs(quick);
    }
    if is_selected("stores") && cfg!(target_os = "linux") {
        local_stores(quick);
    }
    if is_selected("scale") && !quick {
        ten_million_keys();
    }
}
