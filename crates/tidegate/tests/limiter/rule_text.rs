use std::time::Duration;

use serde_json::Value;
use tidegate::{Rate, Rule, parse_duration};

use crate::{rule, seconds};

fn cases(section: &str) -> serde_json::Map<String, Value> {
    let file: Value =
        serde_json::from_str(include_str!("../../../../tests/cases/rules.json")).unwrap();
    file[section].as_object().unwrap().clone()
}

fn refusal(text: &str) -> String {
    let error = text.parse::<Rule>().unwrap_err();
    assert_eq!(error.code(), "invalid_rule");
    error.to_string()
}

#[test]
fn shared_spellings_mean_the_same() {
    for (plain, spellings) in cases("same") {
        for spelling in spellings.as_array().unwrap() {
            assert_eq!(rule(spelling.as_str().unwrap()), rule(&plain));
        }
    }
}

#[test]
fn shared_refusals_name_the_text() {
    for text in cases("refused").keys() {
        assert!(refusal(text).starts_with(&format!("invalid rule {text:?}: ")));
    }
}

#[test]
fn more_spellings_mean_the_same() {
    let pairs = [
        ("10k/day", "10000/day"),
        ("5 attempts every 15 minutes", "5/900s"),
        ("100 an hour", "100/hour"),
        ("5.0/s", "5/s"),
        ("\u{feff}5/s\r\n100/m\r\n", "5/s; 100/minute"),
        ("1,000,000/day", "1000000/day"),
        ("1000/s burst 1,000", "1000/s burst 1000"),
        ("10/s burst 20,5/minute", "10/s burst 20; 5/minute"),
        ("10/s burst 20, 100/minute", "10/s burst 20; 100/minute"),
        (
            "500/Day Calendar asia/ho_chi_minh, 5/s",
            "500/day calendar Asia/Ho_Chi_Minh; 5/s",
        ),
        ("9/minute; 5/60s; 7/m", "5/minute"),
    ];
    for (typed, plain) in pairs {
        assert_eq!(rule(typed), rule(plain));
    }
}

#[test]
fn a_refusal_gives_the_cause_and_a_spelling_that_works() {
    let hints = [
        ("0.5/s", r#"write "1/2s""#),
        ("1.5/minute", r#"write "3/2 minutes""#),
        ("10.000/month", "write 10000"),
        ("5r/s burst=20", r#""queue 20""#),
        ("10/s burst 20,100/minute", "burst 20; 100/"),
        ("5/mintue", r#"unknown unit "mintue""#),
        ("100/10", r#""10s""#),
        ("5/s burst 20 fixed", "two algorithms"),
        ("2/s queue 5; 60/minute queue 9", "only one queue"),
        ("10/s; 100/minute; fixed", "does not start with a count"),
        ("5/hour calendar", r#"write "fixed""#),
        ("5/30 days calendar", "one day, week, month or year"),
        (
            "5/day calendar Mars/Olympus",
            r#"unknown time zone "Mars/Olympus""#,
        ),
        ("5/day calendar Etc/Unknown", "unknown time zone"),
        ("5/s 100/m", r#"join rules with ";""#),
        ("10k hour", r#"write "10k/hour""#),
        ("5/s burst=1k", r#""queue 1k""#),
        ("5m/day", "could multiply the count"),
        ("2 billion tokens/day", "could multiply the count"),
    ];
    for (text, hint) in hints {
        assert!(refusal(text).contains(hint), "{}", refusal(text));
    }
}

#[test]
fn error_suggests_no_rule_with_another_count_or_period() {
    for text in [
        "500",
        "500-X",
        "10 rpz",
        "1,5/h",
        "ten per hour",
        "1e6/day",
        "7 burst 9",
    ] {
        let message = refusal(text);
        let (_, cause) = message.split_once(": ").unwrap();
        let mut quoted = cause.split('"').skip(1).step_by(2);
        assert!(
            quoted.all(|text| text.parse::<Rule>().is_err()),
            "{message}"
        );
    }
}

#[test]
fn a_rule_prints_as_text_that_parses_to_itself() {
    let texts = [
        "5/minute",
        "1000/2 hours log",
        "7/1500ms fixed",
        "9/week counter; 5/s burst 20",
        "7/11s queue 3",
        "3/1.0010ms",
        "10000/month calendar Europe/Paris",
    ];
    for text in texts {
        assert_eq!(rule(text).to_string(), text);
    }
}

#[test]
fn constructors_make_the_rules_that_text_does() {
    let rate = "5/s".parse().unwrap();
    assert_eq!(
        Rule::fixed_window(5, seconds(60)),
        Ok(rule("5/minute fixed"))
    );
    assert_eq!(
        Rule::sliding_log(500, seconds(60)),
        Ok(rule("500/minute log"))
    );
    assert_eq!(
        Rule::sliding_counter(5, seconds(60)),
        Ok(rule("5/minute counter"))
    );
    assert_eq!(Rule::token_bucket(20, rate), Ok(rule("5/s burst 20")));
    assert_eq!(Rule::leaky_bucket(20, rate), Ok(rule("5/s queue 20")));
}

#[test]
fn a_rate_given_as_a_number_is_the_fraction_that_was_meant() {
    let rates = [
        (5.0, "5/s"),
        (0.1, "1/10s"),
        (1.0 / 3.0, "1/3s"),
        (100.0 / 60.0, "100/m"),
        (1.0 / 86_400.0, "1/day"),
        (1e12, "1000000000000/s"),
    ];
    for (number, text) in rates {
        assert_eq!(Rate::per_second(number), text.parse());
    }
    for number in [0.0, -1.0, f64::NAN, f64::INFINITY, 1e13, 1e-12] {
        assert_eq!(
            Rate::per_second(number).unwrap_err().code(),
            "invalid_rate",
            "{number}"
        );
    }
}

#[test]
fn durations_are_read_in_the_same_units() {
    assert_eq!(parse_duration(" 15 Min"), Ok(seconds(900)));
    assert_eq!(parse_duration("1h 30m"), Ok(seconds(5400)));
    assert_eq!(parse_duration("0.25s"), Ok(Duration::from_millis(250)));
    for text in ["", "15", "-5m", "soon", "5m later"] {
        assert_eq!(
            parse_duration(text).unwrap_err().code(),
            "invalid_duration",
            "{text}"
        );
    }
}
