use jiff::Timestamp;
use tidegate::Call;

use crate::stores::{TestStore, at};

on_every_store!(
    a_quota_renews_when_its_calendar_period_ends,
    the_stores_own_clock_follows_the_calendar
);

fn micros(time: &str) -> u64 {
    time.parse::<Timestamp>().unwrap().as_microsecond() as u64
}

fn a_quota_renews_when_its_calendar_period_ends(store: &TestStore) {
    let periods = [
        ("1/month calendar", "2027-01-31T23:00Z", "2027-02-01T00:00Z"),
        ("1/month calendar", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("1/year calendar", "2028-01-01T00:00Z", "2029-01-01T00:00Z"),
        ("1/week calendar", "2027-01-03T12:00Z", "2027-01-04T00:00Z"),
        ("1/week calendar", "2027-01-04T00:00Z", "2027-01-11T00:00Z"),
        (
            "1/day calendar Asia/Ho_Chi_Minh",
            "2027-01-02T16:59Z",
            "2027-01-02T17:00Z",
        ),
        // A day of 23 hours, one of 25, and one that begins at 01:00.
        (
            "1/day calendar america/new_york",
            "2027-03-14T00:00-05:00",
            "2027-03-15T00:00-04:00",
        ),
        (
            "1/day calendar America/New_York",
            "2027-11-07T00:00-04:00",
            "2027-11-08T00:00-05:00",
        ),
        (
            "1/day calendar America/Sao_Paulo",
            "2018-11-03T12:00-03:00",
            "2018-11-04T01:00-02:00",
        ),
    ];
    for (rule, now, renewal) in periods {
        let (limiter, now, renewal) = (store.limiter(rule), micros(now), micros(renewal));
        let waits = [now, now, renewal - 1, renewal].map(|now| {
            limiter
                .hit_with("key", at(now))
                .unwrap()
                .summary()
                .retry_after
        });
        assert_eq!(waits, [0, renewal - now, 1, 0], "{rule}");
    }
}

fn the_stores_own_clock_follows_the_calendar(store: &TestStore) {
    let decision = store
        .limiter("1/day calendar")
        .hit_with("key", Call::new())
        .unwrap();
    let renewal = (Timestamp::now().as_second() as u64 + decision.reset_after().as_secs()) % 86_400;
    assert!(
        renewal.min(86_400 - renewal) < 30,
        "{renewal} s after midnight"
    );
}
