use std::time::Duration;

use tidegate::binding::validate::{self, MAX_COUNT, Unit};
use tidegate::{Call, Limiter, Rule};

use crate::{limiter, rule, seconds};

#[test]
fn rules_at_the_stated_limits_work_and_those_past_them_are_refused() {
    let many = |count: u64| {
        (1..=count)
            .map(|window| format!("1/{window}s;"))
            .collect::<String>()
    };
    let padded = |length: usize| format!("{:length$}", "1/s");
    let pairs = [
        ("1000000000000/s".into(), "1000000000001/s".into(), "10^12"),
        (
            "1000000/s burst 1000000000000".into(),
            "1000000/s burst 1000000000001".into(),
            "10^12",
        ),
        ("1/1ms".into(), "1/0.999ms".into(), "from 1 ms to 10 years"),
        (
            "1/10 years".into(),
            "1/3651 days".into(),
            "from 1 ms to 10 years",
        ),
        (
            "1000/s burst 1".into(),
            "1001/s burst 1".into(),
            "from 1 ms to 10 years",
        ),
        (
            "1/year queue 10".into(),
            "1/year queue 11".into(),
            "from 1 ms to 10 years",
        ),
        (many(16), many(17), "at most 16"),
        (padded(4096), padded(4097), "4 KiB"),
    ];
    for (within, past, cause) in pairs {
        assert!(
            limiter(&within)
                .allow("key", seconds(7_258_118_400))
                .is_allowed()
        );
        let message = past.parse::<Rule>().unwrap_err().to_string();
        assert!(message.contains(cause) && message.len() < 300, "{message}");
    }
    assert!(Rule::fixed_window(u64::MAX, seconds(1)).is_err());
    assert!(Rule::sliding_log(1, Duration::MAX).is_err());
}

#[test]
fn a_call_past_the_limits_is_denied_with_its_cause_and_changes_nothing() {
    let limiter = limiter("5/minute");
    let calls = [
        (Call::new().at(seconds(1_798_900_000_000)), "wrong unit"),
        (Call::new().at(Duration::MAX), "year 2200"),
        (Call::new().cost(MAX_COUNT + 1), "10^12"),
    ];
    for (call, cause) in calls {
        let decision = limiter.hit_with("key", call);
        assert!(!decision.is_allowed() && !limiter.check_with("key", call).allowed);
        assert!(decision.error().unwrap().to_string().contains(cause));
    }
    assert!(limiter.sweep_at(Duration::MAX).is_err());
    assert_eq!(limiter.stats(), tidegate::Stats::default());

    let mut decision = limiter.hit("key");
    assert!(limiter.settle("key", &mut decision, u64::MAX).is_err());
    assert_eq!(limiter.settle("key", &mut decision, 2), Ok(()));
    assert_eq!(limiter.peek("key").remaining(), 3);
}

#[test]
fn bad_options_are_refused_by_name() {
    let builder = || Limiter::builder(rule("5/minute"));
    let errors = [
        (builder().max_keys(0).build().unwrap_err(), "max_keys"),
        (builder().ban(Duration::ZERO).build().unwrap_err(), "ban"),
        (
            builder().timeout(Duration::ZERO).build().unwrap_err(),
            "timeout",
        ),
        (builder().name(" ").build().unwrap_err(), "name"),
        (
            builder().store("redis://localhost").build().unwrap_err(),
            "needs a name",
        ),
        (
            builder()
                .name("a")
                .store("mongo://user:secret@host")
                .build()
                .unwrap_err(),
            "\"mongo\"",
        ),
        (
            builder()
                .name("a")
                .store("user:secret@host")
                .build()
                .unwrap_err(),
            "redis://HOST",
        ),
    ];
    for (error, cause) in errors {
        let message = error.to_string();
        assert!(
            message.contains(cause) && !message.contains("secret"),
            "{message}"
        );
    }
}

#[test]
fn numbers_from_other_languages_are_checked_and_rounded() {
    for bad in [f64::NAN, -1.0, 0.5, f64::INFINITY, 1e12 + 1.0] {
        assert_eq!(
            validate::count("cost", bad).unwrap_err().code(),
            "invalid_count"
        );
    }
    for bad in [f64::NAN, -0.001, f64::INFINITY, 1.8e12] {
        assert_eq!(
            validate::now(bad, Unit::Seconds).unwrap_err().code(),
            "invalid_now"
        );
    }
    assert_eq!(
        validate::now(1_802_235_380.952_381, Unit::Seconds),
        Ok(1_802_235_380_952_381)
    );
    assert_eq!(validate::now(0.001_6, Unit::Milliseconds), Ok(2));
}

#[test]
fn an_unknown_store_is_shown_by_its_scheme_alone() {
    let refusal = |url: &str| {
        let builder = Limiter::builder("1/s".parse().unwrap()).name("a");
        let error = builder.store(url).build().unwrap_err();
        assert_eq!(error.code(), "invalid_store");
        error.to_string()
    };
    for url in [
        "cache.example.net,password=s3cret,ssl=True",
        "cache.example.net,password=s3cret://",
        "s3cret@host:6379",
        "s3cret",
        "mysql://user:s3cret@db",
    ] {
        assert!(!refusal(url).contains("s3cret"), "{url}");
    }
    assert!(refusal("memry://").contains(r#"starting "memry""#));
    assert!(refusal("memry").contains(r#"write "memory://""#));
    assert!(refusal("redis").contains(r#""redis://HOST""#));
}

#[test]
fn now_over_a_day_behind_a_clock_in_use_is_an_error_that_names_cost() {
    let day = seconds(86_400);
    for text in ["10/minute", "10/minute; 99/hour"] {
        let limiter = Limiter::builder(rule(text))
            .clock(move || 9 * day)
            .build()
            .unwrap();
        assert!(limiter.peek("a").is_allowed());
        assert!(limiter.allow("a", seconds(5)).is_allowed());
        assert!(limiter.hit("b").is_allowed());
        assert!(limiter.allow("a", 8 * day).is_allowed());

        let decision = limiter.allow("a", 8 * day - seconds(1));
        let error = decision.error().unwrap();
        assert_eq!(error.code(), "invalid_now");
        assert!(error.to_string().contains("cost"), "{error}");
        assert_eq!(limiter.stats().allowed, 3);
    }
}
