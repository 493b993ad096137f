use crate::stores::{TestStore, at};

on_every_store!(
    hits_are_counted_and_peeks_are_not,
    heavy_hitters_stand_out_from_a_crowd
);

fn hits_are_counted_and_peeks_are_not(store: &TestStore) {
    let limiter = store.limiter("2/minute");
    for key in ["a", "a", "a", "a", "b", "b", "b", "c"] {
        drop((limiter.hit_with(key, at(0)), limiter.peek_with(key, at(0))));
    }
    let stats = limiter.stats();
    assert_eq!(
        (
            stats.allowed,
            stats.denied,
            stats.would_deny,
            stats.store_errors
        ),
        (5, 3, 0, 0)
    );
    let top: Vec<_> = limiter
        .top_denied(10)
        .into_iter()
        .map(|denied| (denied.key, denied.count))
        .collect();
    assert_eq!(top, [("a".into(), 2), ("b".into(), 1)]);
    let series = format!(
        "tidegate_denied_total{{limit=\"{}\",store=\"{}\"}} 3\n",
        limiter.name().unwrap(),
        stats.store
    );
    assert!(tidegate::metrics().contains(&series));
}

fn heavy_hitters_stand_out_from_a_crowd(store: &TestStore) {
    let limiter = store.limiter("0/minute");
    for number in 0..4000 {
        let key = if number >= 2000 && number % 4 == 0 {
            "heavy".into()
        } else {
            format!("once-{number}")
        };
        assert!(!limiter.hit_with(key, at(0)).unwrap().is_allowed());
    }
    let top = limiter.top_denied(usize::MAX);
    assert!(top.len() <= 512);
    assert!(
        top[0].key == "heavy" && (400..=500).contains(&top[0].count),
        "{:?}",
        top[0]
    );
}
