//! Calls with one check on a live Cluster node and one on a dead node.

use std::time::Duration;

use tidegate::OnStoreError::{self, Allow, Deny, Local, Raise};
use tidegate::binding::{Decisions, HandleOptions, LimitCheck, Mode, Store};

use crate::deployments::Cluster;
use crate::support::*;

/// An explicit `now` bypasses the denial cache.
const NOW: Option<u64> = Some(1_000 * SECOND);

struct Fixture {
    store: Store,
    live_key: String,
    dead_key: String,
    _cluster: Cluster,
}

/// The order of the checks, and whether the call is async.
#[derive(Debug, Clone, Copy)]
struct CallVariant {
    is_dead_first: bool,
    is_async: bool,
}

fn list_variants() -> impl Iterator<Item = CallVariant> {
    (0..4).map(|bits| CallVariant {
        is_dead_first: bits & 1 != 0,
        is_async: bits & 2 != 0,
    })
}

fn with_policy(on_store_error: OnStoreError) -> HandleOptions {
    HandleOptions {
        on_store_error,
        ..HandleOptions::default()
    }
}

impl Fixture {
    fn new() -> Self {
        let mut cluster = Cluster::new(REDIS);
        let (live_key, dead_key) = (cluster.find_key_on_node(0), cluster.find_key_on_node(1));
        for node in &cluster.nodes {
            node.run("CONFIG SET cluster-require-full-coverage no");
        }
        cluster.nodes[1].kill();
        Self {
            store: open_store(&cluster.url()),
            live_key,
            dead_key,
            _cluster: cluster,
        }
    }

    /// A limit with counts of its own.
    fn limit(&self, rule: &str, options: HandleOptions) -> Limit {
        let name = fastrand::u64(..).to_string();
        let handle = self.store.get_handle(&name, options).unwrap();
        Limit(handle, rule.parse().unwrap())
    }

    /// Returns the live node's decision, then the dead node's.
    fn hit(&self, variant: CallVariant, live: &Limit, dead: &Limit) -> tidegate::Result<Decisions> {
        let mut checks = [live.check(&self.live_key, 1), dead.check(&self.dead_key, 1)];
        checks.rotate_left(variant.is_dead_first.into());
        let mut decisions = match variant.is_async {
            true => block_on(self.store.decide_async(Mode::Hit, &checks, NOW)),
            false => self.store.decide(Mode::Hit, &checks, NOW),
        }?;
        decisions.rotate_left(variant.is_dead_first.into());
        Ok(decisions)
    }

    fn count_admitted(
        &self,
        variant: CallVariant,
        live: &Limit,
        dead: &Limit,
        calls: usize,
    ) -> usize {
        let hits = (0..calls).map(|_| self.hit(variant, live, dead).unwrap());
        hits.filter(|hit| hit.iter().all(|check| check.is_allowed()))
            .count()
    }

    fn remaining(&self, check: LimitCheck) -> u64 {
        self.store.decide(Mode::Peek, &[check], NOW).unwrap()[0].remaining()
    }
}

#[test]
fn a_live_nodes_denial_applies_under_every_policy() {
    let fixture = Fixture::new();
    for policy in [Local, Allow, Deny, Raise] {
        for variant in list_variants() {
            let live = fixture.limit("1/hour", with_policy(policy));
            let dead = fixture.limit("5/hour", with_policy(policy));
            let alone = [live.check(&fixture.live_key, 1)];
            fixture.store.decide(Mode::Hit, &alone, NOW).unwrap();

            let hit = fixture.hit(variant, &live, &dead).unwrap();
            assert_eq!(
                hit[0].retry_after(),
                Duration::from_secs(3600),
                "{variant:?}"
            );
            assert!(!hit[0].is_degraded() && hit[1].is_degraded());
            assert!(!hit[1].is_unavailable() && !hit[1].can_settle());
            let errors = [&live, &dead].map(|limit| limit.0.stats().store_errors);
            assert_eq!(errors, [0, 1]);
        }
    }
}

#[test]
fn live_layers_count_in_redis_and_dead_ones_locally_all_or_nothing() {
    let fixture = Fixture::new();
    for variant in list_variants() {
        for (rules, expected) in [
            (["2/hour", "5/hour"], [0, 3]),
            (["5/hour", "2/hour"], [3, 0]),
        ] {
            let [live, dead] = rules.map(|rule| fixture.limit(rule, with_policy(Local)));
            assert_eq!(fixture.count_admitted(variant, &live, &dead, 4), 2);
            let checks = [
                live.check(&fixture.live_key, 1),
                dead.check(&fixture.dead_key, 1),
            ];
            assert_eq!(
                checks.map(|check| fixture.remaining(check)),
                expected,
                "{variant:?}"
            );
        }
    }
}

#[test]
fn each_layer_is_settled_where_it_was_charged() {
    let fixture = Fixture::new();
    let [live, dead] = [(); 2].map(|()| fixture.limit("5/hour", with_policy(Local)));
    let hit = fixture
        .hit(list_variants().next().unwrap(), &live, &dead)
        .unwrap();
    let checks = [
        live.check(&fixture.live_key, 3),
        dead.check(&fixture.dead_key, 0),
    ];
    for (check, mut decision) in checks.into_iter().zip(hit) {
        fixture.store.settle(check, &mut decision, NOW).unwrap();
    }
    assert_eq!(checks.map(|check| fixture.remaining(check)), [2, 5]);
}

#[test]
fn a_dead_layer_that_denies_or_raises_leaves_the_live_one_uncharged() {
    let fixture = Fixture::new();
    for variant in list_variants() {
        let live = fixture.limit("5/hour", with_policy(Local));
        let [denies, raises] =
            [Deny, Raise].map(|policy| fixture.limit("5/hour", with_policy(policy)));
        let hit = fixture.hit(variant, &live, &denies).unwrap();
        assert!(hit[1].is_unavailable() && !hit[0].can_settle());
        let error = fixture.hit(variant, &live, &raises).unwrap_err();
        assert_eq!(error.code(), "store_unavailable");
        assert_eq!(raises.0.stats().store_errors, 1);
        assert_eq!(fixture.remaining(live.check(&fixture.live_key, 1)), 5);
    }
}

#[test]
fn a_shadow_on_a_dead_node_does_not_affect_the_other_layers() {
    let fixture = Fixture::new();
    for policy in [Local, Allow, Deny, Raise] {
        for variant in list_variants() {
            let live = fixture.limit("2/hour", with_policy(policy));
            let shadow = HandleOptions {
                shadow: true,
                ..with_policy(policy)
            };
            let shadow = fixture.limit("1/hour", shadow);
            let hits = [(); 3].map(|()| fixture.hit(variant, &live, &shadow).unwrap().remove(0));
            assert!(hits.iter().all(|hit| !hit.is_degraded()), "{variant:?}");
            assert_eq!(hits.map(|hit| hit.is_allowed()), [true, true, false]);
        }
    }
}
