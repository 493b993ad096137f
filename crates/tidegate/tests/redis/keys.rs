//! Key names, TTLs and stored values.

use std::time::Duration;

use futures_util::future::join_all;
use tidegate::binding::Mode;
use tidegate::{Call, key_id};

use crate::server::Server;
use crate::support::*;

const HASH: &str = "tidegate:test:{key}";

#[test]
fn a_hash_is_named_by_prefix_name_and_key_and_a_long_key_by_its_digest() {
    let server = Server::new(REDIS);
    let (limiter, long) = (
        build_strict_limiter(&format!("{}?prefix=shop/", server.url()), "1/hour"),
        "x".repeat(65_536),
    );
    for key in ["user:42", "{é} #\r\n", &long] {
        assert!(limiter.hit(key).unwrap().is_allowed());
    }
    let digest = format!("shop/test:{{#{}}}", key_id(&long));
    assert_eq!(
        server.keys(),
        [
            &digest,
            "shop/test:{%7B%C3%A9%7D%20%23%0D%0A}",
            "shop/test:{user:42}"
        ]
    );
}

#[test]
fn a_key_lives_a_minute_longer_than_its_longest_state_or_ban() {
    let server = Server::new(REDIS);
    let assert_ttl = |min_seconds: u64| {
        let ttl: u64 = server.query(&format!("TTL {HASH}"));
        assert!(
            (min_seconds + 40..=min_seconds + 71).contains(&ttl),
            "{ttl} s for {min_seconds}"
        );
    };
    let _ = build_strict_limiter(&server.url(), "5/minute")
        .hit("key")
        .unwrap();
    assert_ttl(60);
    let _ = build_strict_limiter(&server.url(), "1/hour burst 1")
        .hit("key")
        .unwrap();
    let _ = build_strict_limiter(&server.url(), "5/s")
        .hit("key")
        .unwrap();
    assert_ttl(3600);
    let banning = builder(&server.url(), "0/s")
        .timeout(crate::server::LONG_TIMEOUT)
        .ban(Duration::from_secs(86_400));
    let _ = banning.build().unwrap().hit("key").unwrap();
    assert_ttl(86_400);

    server.run("FLUSHALL");
    let _ = build_strict_limiter(&server.url(), "5/s")
        .hit_with("key", at(0))
        .unwrap();
    assert_ttl(540);
}

#[test]
fn peeks_denials_and_free_calls_write_nothing() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "5/minute");
    let _ = (
        limiter.peek("key").unwrap(),
        limiter.reset_with("key", Some(limiter.rule())),
    );
    for cost in [0, 6] {
        let _ = limiter.hit_with("key", Call::new().cost(cost)).unwrap();
    }
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn raising_a_limit_in_a_rolling_deploy_gives_nobody_a_fresh_budget() {
    let server = Server::new(VALKEY);
    for rule in [
        "N/3650d",
        "N/3650d log",
        "N/3650d fixed",
        "N/3650d counter",
        "1/day burst N",
        "1/day queue N",
        "N/year calendar",
    ] {
        let [old, new] = ["90", "120"]
            .map(|limit| build_strict_limiter(&server.url(), &rule.replace('N', limit)));
        let counts = [(&old, 60), (&new, 20), (&old, 50), (&new, 50)]
            .map(|(limiter, calls)| count_admitted(limiter, rule, calls));
        assert_eq!(counts, [60, 20, 10, 30], "{rule}");
    }
}

#[test]
fn another_rules_state_is_retained_until_it_expires() {
    let server = Server::new(REDIS);
    let [old, new] =
        ["5/minute fixed", "9/hour"].map(|rule| build_strict_limiter(&server.url(), rule));
    let holds_old_state = || {
        let record: Vec<u8> = server.query(&format!("HGET {HASH} s"));
        String::from_utf8_lossy(&record).contains("f60000000")
    };
    let _ = old.hit_with("key", at(0).cost(2)).unwrap();
    for (seconds, remaining) in [(1, 8), (2, 7), (119, 6), (120, 5)] {
        assert!(holds_old_state());
        assert_eq!(old.peek_with("key", at(SECOND)).unwrap().remaining(), 3);
        let decision = new.hit_with("key", at(seconds * SECOND)).unwrap();
        assert_eq!(decision.remaining(), remaining);
    }
    assert!(!holds_old_state());
}

#[test]
fn a_foreign_value_is_an_error_for_that_key_only() {
    for program in [REDIS, VALKEY] {
        let server = Server::new(program);
        let limiter = build_fallback_limiter(&server.url(), "100/hour");
        for (command, cause) in [
            ("SET KEY text", "a value of the wrong type"),
            ("RPUSH KEY item", "a value of the wrong type"),
            ("HSET KEY s \u{1}short", "a damaged value"),
            (
                "HSET KEY s \u{2}from-a-later-version",
                "a format that this version",
            ),
        ] {
            server.run(&command.replace("KEY", HASH));
            let calls = ["before", "key", "after"].map(|key| limiter.hit_async(key, Call::new()));
            let outcomes = block_on(join_all(calls));
            let error = outcomes[1].as_ref().unwrap_err();
            assert_eq!(error.code(), "store_damaged");
            assert!(
                error
                    .to_string()
                    .contains(&format!("{HASH:?} holds {cause}")),
                "{error}"
            );
            assert!(
                [0, 2]
                    .iter()
                    .all(|&index| !outcomes[index].as_ref().unwrap().is_degraded())
            );

            limiter.reset("key").unwrap();
            assert_eq!(limiter.peek("key").unwrap().remaining(), 100);
        }
    }
}

#[test]
fn no_damage_to_a_record_causes_a_panic_or_an_outage() {
    let server = Server::new(REDIS);
    let limiter = build_fallback_limiter(
        &server.url(),
        "70/s; 90/s fixed; 90/s counter; 7/s burst 90; 90/day calendar",
    );
    for now in 0..69 {
        let _ = limiter.hit_with("key", at(now)).unwrap();
    }
    let mut connection = server.connect().unwrap();
    let fields: Vec<(String, Vec<u8>)> = server.query(&format!("HGETALL {HASH}"));
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..1_000 {
        let mut fields = fields.clone();
        for (_, value) in &mut fields {
            let index = rng.usize(..value.len());
            let byte = rng.u8(..);
            value[index] = rng.choice([0x7f, 0xff, byte]).unwrap();
        }
        redis::cmd("HSET")
            .arg(HASH)
            .arg(&fields)
            .exec(&mut connection)
            .unwrap();
        match limiter.hit_with("key", at(rng.u64(..2 * SECOND)).cost(rng.u64(..3))) {
            Ok(decision) => assert!(!decision.is_degraded()),
            Err(error) => {
                assert_eq!(error.code(), "store_damaged");
                refused += 1;
            }
        }
    }
    assert!(refused > 100);
}

#[test]
fn a_step_on_a_long_log_reads_few_pages_and_deletes_expired_ones() {
    let server = Server::new(REDIS);
    let limiter = build_strict_limiter(&server.url(), "10000/minute log");
    let hits = (0..10_000).map(|now| limiter.hit_async("key", at(now)));
    let mut decisions: Vec<_> = block_on(join_all(hits))
        .into_iter()
        .map(Result::unwrap)
        .collect();
    let fields: Vec<(String, Vec<u8>)> = server.query(&format!("HGETALL {HASH}"));
    let sizes = || fields.iter().map(|(_, value)| value.len());
    assert!(sizes().max().unwrap() * 25 < sizes().sum());

    server.run("CONFIG RESETSTAT");
    let denied = limiter.hit_with("key", at(SECOND).cost(5_000)).unwrap();
    assert_eq!(denied.summary().retry_after, 59 * SECOND + 4_999);
    limiter
        .settle_with("key", &mut decisions[100], at(SECOND).cost(0))
        .unwrap();
    assert!(limiter.hit_with("key", at(SECOND)).unwrap().is_allowed());
    assert!(
        server.get_info_value("cmdstat_hget:calls=") + server.get_info_value("cmdstat_hset:calls=")
            < 20
    );

    let _ = limiter.hit_with("key", at(100 * SECOND)).unwrap();
    assert_eq!(server.query::<u64>(&format!("HLEN {HASH}")), 1);
}

#[test]
fn the_state_of_an_unused_rule_is_deleted() {
    let server = Server::new(REDIS);
    let (old, new) = (
        build_strict_limiter(&server.url(), "100/s"),
        build_strict_limiter(&server.url(), "5/s fixed"),
    );
    let size = || {
        server
            .query::<Vec<Vec<u8>>>(&format!("HVALS {HASH}"))
            .concat()
            .len()
    };
    let _ = new.hit_with("key", at(0)).unwrap();
    let alone = size();
    (0..100).for_each(|now| drop(old.hit_with("key", at(now)).unwrap()));
    assert!(size() > alone + 2_000);
    let _ = new.hit_with("key", at(62 * SECOND)).unwrap();
    assert_eq!(size(), alone);
}

#[test]
fn clear_deletes_one_names_keys_whatever_the_name_holds() {
    let server = Server::new(REDIS);
    let store = open_store(&format!("{}?prefix=[a]*", server.url()));
    let limits = ["a*", "a*:", "ab", "a"].map(|name| Limit::with_defaults(&store, name, "1/hour"));
    let hit = |limit: &Limit| {
        store
            .decide(Mode::Hit, &[limit.check("key", 1)], None)
            .unwrap()[0]
            .is_allowed()
    };
    assert_eq!(
        [0, 1].map(|_| limits.each_ref().map(hit)),
        [[true; 4], [false; 4]]
    );
    store.clear(&limits[0].0).unwrap();
    assert_eq!(limits.each_ref().map(hit), [true, false, false, false]);
}
