use std::time::Duration;

use tidegate::binding::{HandleOptions, LimitCheck, LimitHandle, Mode, Store};
use tidegate::{OnStoreError, Rule};

use crate::stores::{SECOND, TestStore};

on_every_store!(
    a_denied_request_charges_no_layer,
    a_shadow_counts_and_reports_but_stops_nothing,
    another_layers_denial_starts_no_ban,
    layers_in_opposite_orders_are_exact_under_threads,
);

struct Limit(LimitHandle, Rule);

fn limit(store: &Store, name: &str, rule: &str, options: HandleOptions) -> Limit {
    let rule: Rule = rule.parse().unwrap();
    let options = HandleOptions {
        rule: Some(rule.clone()),
        on_store_error: OnStoreError::Raise,
        ..options
    };
    Limit(store.get_handle(name, options).unwrap(), rule)
}

fn plain(store: &Store, name: &str, rule: &str) -> Limit {
    limit(store, name, rule, HandleOptions::default())
}

/// Each layer's verdict and what it has left.
fn hit(store: &Store, layers: [(&Limit, &str); 2], seconds: u64) -> [(bool, u64); 2] {
    let layers = layers.map(|(Limit(budget, rule), key)| LimitCheck {
        handle: budget,
        rule,
        key: key.as_bytes(),
        cost: 1,
    });
    let decisions = store
        .decide(Mode::Hit, &layers, Some(seconds * SECOND))
        .unwrap();
    [0, 1].map(|index| (decisions[index].is_allowed(), decisions[index].remaining()))
}

fn a_denied_request_charges_no_layer(store: &TestStore) {
    let store = store.open();
    let (address, user) = (
        plain(&store, "address", "1/s"),
        plain(&store, "user", "5/day"),
    );
    assert_eq!(
        hit(&store, [(&address, "a"), (&user, "u")], 0),
        [(true, 0), (true, 4)]
    );
    assert_eq!(
        hit(&store, [(&address, "a"), (&user, "u")], 0),
        [(false, 0), (true, 4)]
    );
    let keys = user.0.stats().keys;
    assert_eq!(
        hit(&store, [(&address, "a"), (&user, "invented")], 0),
        [(false, 0), (true, 5)]
    );
    assert_eq!(
        (
            user.0.stats().keys,
            user.0.stats().allowed,
            user.0.stats().denied
        ),
        (keys, 1, 0)
    );
    assert_eq!(
        hit(&store, [(&address, "a"), (&user, "u")], 1),
        [(true, 0), (true, 3)]
    );
}

fn a_shadow_counts_and_reports_but_stops_nothing(store: &TestStore) {
    let store = store.open();
    let trial = limit(
        &store,
        "trial",
        "2/hour",
        HandleOptions {
            shadow: true,
            ..HandleOptions::default()
        },
    );
    let real = plain(&store, "real", "1/s; 4/hour");
    let outcomes = [0, 0, 1, 2].map(|now| hit(&store, [(&trial, "k"), (&real, "k")], now));
    assert_eq!(
        outcomes,
        [
            [(true, 1), (true, 0)],
            [(true, 1), (false, 0)],
            [(true, 0), (true, 0)],
            [(false, 0), (true, 0)]
        ]
    );
    let stats = trial.0.stats();
    assert_eq!(
        (
            stats.allowed,
            stats.denied,
            stats.would_deny,
            real.0.stats().allowed
        ),
        (2, 0, 1, 3)
    );
}

fn another_layers_denial_starts_no_ban(store: &TestStore) {
    let store = store.open();
    let ban = Some(Duration::from_secs(600));
    let strict = limit(
        &store,
        "strict",
        "5/hour",
        HandleOptions {
            ban,
            ..HandleOptions::default()
        },
    );
    let address = plain(&store, "address", "1/s");
    let strict_part = [0, 0, 1].map(|now| hit(&store, [(&strict, "k"), (&address, "k")], now)[0]);
    assert_eq!(strict_part, [(true, 4), (true, 4), (true, 3)]);
}

fn layers_in_opposite_orders_are_exact_under_threads(store: &TestStore) {
    let store = store.open();
    let (narrow, wide) = (
        plain(&store, "narrow", "100/hour"),
        plain(&store, "wide", "1000/hour"),
    );
    let orders = [
        [(&narrow, "k"), (&wide, "k")],
        [(&wide, "k"), (&narrow, "k")],
    ];
    let admitted = crate::threads::count_in_threads(8, |thread| {
        (0..50)
            .filter(|_| {
                hit(&store, orders[thread % 2], 0)
                    .iter()
                    .all(|layer| layer.0)
            })
            .count()
    });
    assert_eq!(
        (admitted, hit(&store, orders[0], 0)),
        (100, [(false, 0), (true, 900)])
    );
}
