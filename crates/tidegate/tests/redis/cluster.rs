use futures_util::future::join_all;
use tidegate::Call;
use tidegate::binding::Mode;

use crate::deployments::Cluster;
use crate::server::wait_until;
use crate::support::*;

#[test]
fn checks_in_different_slots_match_the_memory_store() {
    let cluster = Cluster::new(VALKEY);
    assert_ne!(cluster.locate_key("a").1, cluster.locate_key("b").1);
    crate::differential::compare_checks(&cluster.url());
}

#[test]
fn one_endpoint_that_replies_crossslot_keeps_concurrent_calls_exact() {
    let cluster = Cluster::with_one_node(REDIS, "");
    let limiter = build_strict_limiter(&cluster.nodes[0].url(), "3/hour");
    let hits = (0..200).map(|index| limiter.hit_async((index % 20).to_string(), Call::new()));
    let hits = block_on(join_all(hits)).into_iter().map(Result::unwrap);
    assert_eq!(hits.filter(|hit| hit.is_allowed()).count(), 60);
    assert!(cluster.nodes[0].get_info_value("errorstat_CROSSSLOT:count=") > 0);
}

#[test]
fn one_endpoint_that_replies_crossslot_charges_layers_all_or_nothing() {
    let cluster = Cluster::with_one_node(VALKEY, "");
    crate::differential::compare_checks(&cluster.nodes[0].url());
    assert!(cluster.nodes[0].get_info_value("errorstat_CROSSSLOT:count=") > 0);
}

#[test]
fn racing_layers_in_different_slots_never_admit_too_many() {
    let cluster = Cluster::new(REDIS);
    let store = open_store(&cluster.url());
    let (wide, narrow) = (
        Limit::with_defaults(&store, "wide", "1000/hour"),
        Limit::with_defaults(&store, "narrow", "100/hour"),
    );
    let checks = [wide.check("a", 1), narrow.check("b", 1)];
    let hit = || {
        store
            .decide(Mode::Hit, &checks, None)
            .unwrap()
            .iter()
            .all(|check| check.is_allowed())
    };
    let admitted: usize = std::thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(|| (0..50).filter(|_| hit()).count()));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    let remaining = store.decide(Mode::Peek, &checks[..1], None).unwrap()[0].remaining();
    assert_eq!((admitted, remaining), (100, 900));
}

#[test]
fn a_count_follows_its_slot_through_each_stage_of_a_move() {
    for program in list_programs() {
        let cluster = Cluster::new(program);
        let (limiter, key) = (
            build_strict_limiter(&cluster.url(), "100/hour"),
            cluster.find_key_on_node(0),
        );
        let mut remaining = Vec::new();
        let mut hit = || remaining.push(limiter.hit(&key).unwrap().remaining());
        hit();
        cluster.move_slot(cluster.locate_key(&key).0, 0, 1, &mut hit);
        assert_eq!(remaining, [99, 98, 97, 96]);
        assert!(cluster.nodes[0].get_info_value("errorstat_ASK:count=") > 0);

        wait_until("calls to go straight to the new node", || {
            let redirected = cluster.nodes[0].get_info_value("errorstat_MOVED:count=");
            let _ = limiter.peek(&key).unwrap();
            redirected == cluster.nodes[0].get_info_value("errorstat_MOVED:count=")
        });
    }
}

#[test]
fn braces_in_keys_do_not_matter_and_clear_reaches_every_node() {
    let cluster = Cluster::new(REDIS);
    let store = open_store(&cluster.url());
    let (one, other) = (
        Limit::with_defaults(&store, "{one}", "1/hour"),
        Limit::with_defaults(&store, "}other{", "1/hour"),
    );
    let keys = ["", "{}", "{", "}"]
        .map(String::from)
        .into_iter()
        .chain((0..30).map(|number| format!("{{same}}{number}")));
    for key in keys {
        let decisions = store
            .decide(Mode::Hit, &[one.check(&key, 1), other.check(&key, 1)], None)
            .unwrap();
        assert!(decisions.iter().all(|decision| decision.is_allowed()));
    }
    let held = || {
        cluster
            .nodes
            .iter()
            .map(|node| node.keys().len())
            .collect::<Vec<_>>()
    };
    assert!(!held().contains(&0));
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.get_info_value("errorstat_MOVED:count=") == 0)
    );
    store.clear(&one.0).unwrap();
    assert_eq!(held().iter().sum::<usize>(), 34);
    block_on(store.clear_async(&other.0)).unwrap();
    assert_eq!(held(), [0, 0, 0]);

    let error = build_fallback_limiter(&cluster.nodes[0].url(), "1/s")
        .hit(cluster.find_key_on_node(1))
        .unwrap_err();
    assert!(
        error.to_string().contains("write redis+cluster://"),
        "{error}"
    );
}

#[test]
fn a_dead_node_affects_only_its_own_keys_and_leaves_no_partial_charge() {
    let mut cluster = Cluster::new(REDIS);
    let (live_key, dead_key) = (cluster.find_key_on_node(0), cluster.find_key_on_node(1));
    for node in &cluster.nodes {
        node.run("CONFIG SET cluster-require-full-coverage no");
    }
    cluster.nodes[1].kill();
    let store = open_store(&cluster.url());
    let limit = Limit::with_defaults(&store, "test", "5/hour");
    let error = store
        .decide(
            Mode::Hit,
            &[limit.check(&live_key, 1), limit.check(&dead_key, 1)],
            None,
        )
        .unwrap_err();
    assert_eq!(error.code(), "store_unavailable");
    assert_eq!(
        count_admitted(
            &build_strict_limiter(&cluster.url(), "5/hour"),
            &live_key,
            9
        ),
        5
    );
}
