//! The rule grammar: `N [nouns] (/ | per) [M] unit [modifier]`, several joined by `;` `,` or `|`.

use std::time::Duration;

use num_integer::Integer;

use super::quota::{FINE_LOG, PLAIN_LOG};
use super::scan::{Cause, Decimal, Scanner};
use super::units::{self, Span};
use super::{AlgorithmSpec, Calendar, MAX_RULES, Quota, Rate, Rule, too_many_rules};
use crate::error::{Error, ErrorCode, Result, quoted};
use crate::time::Micros;
use crate::validate::MAX_COUNT;

const MAX_TEXT: usize = 4096;
const SEPARATORS: &[char] = &[';', ',', '|'];
/// Words that may scale a count, so that ignoring one as a noun would change the rate.
const UNSUPPORTED_MULTIPLIERS: &[&str] = &[
    "m",
    "mm",
    "mn",
    "mil",
    "mln",
    "mio",
    "million",
    "millions",
    "b",
    "bn",
    "billion",
    "billions",
    "g",
    "t",
    "trillion",
    "k",
    "thousand",
    "thousands",
    "hundred",
    "hundreds",
    "dozen",
    "lakh",
    "crore",
    "千",
    "万",
    "亿",
    "億",
];
const PER: &[&str] = &["per", "every", "each", "in", "a", "an"];
const MODIFIERS: &[&str] = &["fixed", "counter", "log", "burst", "queue", "calendar"];

pub(super) fn rule(text: &str) -> Result<Rule> {
    read("rule", ErrorCode::InvalidRule, text, |scanner| {
        let mut quotas = Vec::new();
        while scanner.symbol(SEPARATORS) {}
        while !scanner.at_end() {
            if quotas.len() == MAX_RULES {
                return Err(too_many_rules().to_string());
            }
            quotas.push(quota(scanner)?);
            if !(scanner.at_line_end() || scanner.symbol(SEPARATORS) || scanner.at_end()) {
                let rest = quoted(scanner.rest());
                return Err(format!(
                    "unexpected {rest}; join rules with \";\", and end one with {} or nothing",
                    MODIFIERS.join(", ")
                ));
            }
            while scanner.symbol(SEPARATORS) {}
        }
        if quotas.is_empty() {
            return Err("it is empty; write a rule such as \"5/minute\"".into());
        }
        Rule::of(quotas).map_err(cause)
    })
}

pub(super) fn rate(text: &str) -> Result<Rate> {
    read("rate", ErrorCode::InvalidRate, text, |scanner| {
        let (count, period) = count_per_period(scanner)?;
        Rate::reduced(count, period.length).map_err(cause)
    })
}

/// Reads a span of time in the units of rule text: `"15m"`, `"1 hour"`, `"1h 30min"`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    read("duration", ErrorCode::InvalidDuration, text, |scanner| {
        let mut total = period(scanner)?.length;
        while scanner.at_number() {
            total = total.saturating_add(period(scanner)?.length);
        }
        Ok(Duration::from_micros(total))
    })
}

/// Reads the whole of `text` as a `what`.
fn read<T>(
    what: &str,
    code: ErrorCode,
    text: &str,
    grammar: impl FnOnce(&mut Scanner) -> Result<T, Cause>,
) -> Result<T> {
    let refuse =
        |cause: Cause| Error::invalid(code, format!("invalid {what} {}: {cause}", quoted(text)));
    if text.len() > MAX_TEXT {
        return Err(refuse(format!(
            "it is {} bytes long, and 4 KiB is the most",
            text.len()
        )));
    }
    let mut scanner = Scanner::new(text).strip_quotes();
    let value = grammar(&mut scanner).map_err(refuse)?;
    if !scanner.at_end() {
        return Err(refuse(format!("unexpected {}", quoted(scanner.rest()))));
    }
    Ok(value)
}

fn cause(error: Error) -> Cause {
    error.to_string()
}

fn quota(scanner: &mut Scanner) -> Result<Quota, Cause> {
    let (count, period) = count_per_period(scanner)?;
    let window = period.length;
    let bucket = |capacity, spec| Quota::bucket(capacity, Rate::reduced(count, window)?, spec);
    let first = modifier(scanner);
    let quota = match first {
        None => Quota::log(count, window, PLAIN_LOG),
        Some("log") => Quota::log(count, window, FINE_LOG),
        Some("fixed") => Quota::fixed(count, window),
        Some("counter") => Quota::counter(count, window),
        Some("burst") => bucket(capacity(scanner, "burst")?, AlgorithmSpec::Tokens),
        Some("queue") => bucket(capacity(scanner, "queue")?, AlgorithmSpec::Queue),
        Some(_) => Quota::calendar(count, calendar(scanner, period)?),
    };
    if let (Some(first), Some(second)) = (first, modifier(scanner)) {
        return Err(format!(
            "\"{first}\" and \"{second}\" are two algorithms; keep one"
        ));
    }
    quota.map_err(cause)
}

/// A modifier cannot start a rule, so a comma before one is harmless: `5/s, burst 20`.
fn modifier(scanner: &mut Scanner) -> Option<&'static str> {
    let mut after = *scanner;
    after.symbol(&[',']);
    let modifier = after.keyword(MODIFIERS)?;
    *scanner = after;
    Some(modifier)
}

fn count_per_period(scanner: &mut Scanner) -> Result<(u64, Period), Cause> {
    if scanner.rest().starts_with('-') {
        return Err("the count cannot be negative".into());
    }
    if !scanner.at_number() {
        return Err(format!(
            "{} does not start with a count; a rule is a count in digits, \"/\" and a period",
            quoted(scanner.rest())
        ));
    }
    let (count, text) = amount(scanner)?;
    let mut after_count = *scanner;
    if after_count.symbol(&[',']) && after_count.at_number() {
        return Err(
            "a comma in a count must separate thousands, and a count must be a whole number".into(),
        );
    }
    let period = match skip_to_period(scanner) {
        Ok(Some(unit)) => Period { length: unit, unit },
        Ok(None) => period(scanner)?,
        Err(word) => return Err(describe_missing_period(text, &word, *scanner)),
    };
    match count.times(1) {
        Some(count) if count <= MAX_COUNT => Ok((count, period)),
        Some(_) => Err(format!("the count {text} is above 10^12")),
        None => {
            let divisor = count.numerator.gcd(&count.denominator);
            let times = u64::try_from(count.denominator / divisor).unwrap_or(u64::MAX);
            let (count, window) = (
                count.numerator / divisor,
                Span(period.length.saturating_mul(times)),
            );
            Err(format!(
                "the count must be a whole number; write \"{count}/{window}\""
            ))
        }
    }
}

/// A number, which may be in thousands or millions, and its text: `10k`, `1.5M`, `2 million`.
fn amount<'a>(scanner: &mut Scanner<'a>) -> Result<(Decimal, &'a str), Cause> {
    let start = scanner.rest();
    let (mut amount, digits) = scanner.number()?;
    // Elsewhere `m` is a minute, so only `M` directly after the digits is a million.
    let has_million_suffix = start[digits.len()..].starts_with('M');
    if scanner.keyword(&["k", "thousand"]).is_some() {
        amount.numerator *= 1_000;
    } else if scanner.keyword(&["million"]).is_some()
        || has_million_suffix && scanner.keyword(&["m"]).is_some()
    {
        amount.numerator *= 1_000_000;
    }
    Ok((
        amount,
        start[..start.len() - scanner.rest().len()].trim_end(),
    ))
}

/// Takes the nouns and the separator between a count and its period. `Some` is the unit of a
/// spelling that includes the period: `-H`, `rps`. An error has the last word that was read.
fn skip_to_period(scanner: &mut Scanner) -> Result<Option<Micros>, String> {
    let mut after_dash = *scanner;
    if after_dash.symbol(&['-'])
        && let Some(unit) = units::length_of(&after_dash.word())
    {
        *scanner = after_dash;
        return Ok(Some(unit));
    }
    let mut noun = String::new();
    while !scanner.symbol(&['/']) {
        let mut after = *scanner;
        let word = after.word();
        if noun.is_empty() && UNSUPPORTED_MULTIPLIERS.contains(&&*word) {
            return Err(word);
        }
        let is_separator = PER.contains(&&*word);
        if word.is_empty() || MODIFIERS.contains(&&*word) || scanner.at_line_end() && !is_separator
        {
            return Err(noun);
        }
        *scanner = after;
        if let Some(unit) = units::length_of_rate_abbreviation(&word) {
            return Ok(Some(unit));
        }
        // "in" and "a" can also be part of a noun, as in "5 sign in attempts per hour".
        let at_period = after.at_number() || units::length_of(&after.word()).is_some();
        if is_separator && (at_period || word.len() > 2) {
            break;
        }
        scanner.symbol(&['-', '_']);
        noun = word;
    }
    Ok(None)
}

/// Why no period follows `count`. `word` is the last one that was read before `scanner`.
fn describe_missing_period(count: &str, word: &str, scanner: Scanner) -> Cause {
    if UNSUPPORTED_MULTIPLIERS.contains(&word) {
        let word = quoted(word);
        format!(
            "{word} could multiply the count; write the count in digits, then \"/\" and a period"
        )
    } else if let Some(unit) = units::length_of(word).filter(|_| scanner.at_end()) {
        format!("\"/\" is missing; write \"{count}/{}\"", Span(unit))
    } else {
        format!("{count} has no period; add \"/\" and a unit of time")
    }
}

#[derive(Clone, Copy)]
struct Period {
    length: Micros,
    unit: Micros,
}

fn period(scanner: &mut Scanner) -> Result<Period, Cause> {
    if scanner.rest().starts_with('-') {
        return Err("a span of time cannot be negative".into());
    }
    let (multiple, text) = if scanner.at_number() {
        scanner.number()?
    } else {
        (Decimal::ONE, "1")
    };
    let word = scanner.word();
    if word.is_empty() {
        return Err(format!(
            "the unit of time is missing; write \"{text}s\", \"{text}m\" or the like"
        ));
    }
    let unit = units::length_of(&word).ok_or_else(|| {
        format!(
            "unknown unit {}; write ms, second, minute, hour, day, week, month or year",
            quoted(&word)
        )
    })?;
    let length = multiple
        .times(unit)
        .ok_or("a span of time must be whole microseconds")?;
    Ok(Period { length, unit })
}

fn capacity(scanner: &mut Scanner, modifier: &str) -> Result<u64, Cause> {
    let assigned = scanner.symbol(&['=']);
    if !scanner.at_number() {
        return Err(format!(
            "\"{modifier}\" needs a capacity; write \"{modifier} 20\" or the like"
        ));
    }
    let (capacity, text) = amount(scanner)?;
    if assigned && modifier == "burst" {
        return Err(format!(
            "in nginx \"burst={text}\" delays requests; write \"burst {text}\" to let them \
             through at once, or \"queue {text}\" to delay them"
        ));
    }
    if skip_to_period(&mut scanner.clone()).is_ok() {
        return Err(match text.rsplit_once(',') {
            Some((capacity, count)) => format!(
                "the comma in \"{text}\" could separate thousands or start a second rule; \
                 write \"{modifier} {capacity}; {count}/…\""
            ),
            None => format!("a capacity has no period; write \"{modifier} {text}\""),
        });
    }
    capacity
        .times(1)
        .ok_or_else(|| format!("the capacity {text} must be a whole number"))
}

fn calendar(scanner: &mut Scanner, period: Period) -> Result<Calendar, Cause> {
    if period.length != period.unit || !Calendar::has_period(period.unit) {
        return Err("a calendar rule counts by one day, week, month or year; write \"fixed\" for other windows".into());
    }
    let has_zone = !scanner.at_line_end()
        && scanner.rest().starts_with(char::is_alphabetic)
        && scanner.clone().keyword(MODIFIERS).is_none();
    let zone = has_zone
        .then(|| scanner.take_while(|next| !next.is_whitespace() && !SEPARATORS.contains(&next)));
    Calendar::new(period.length, zone).map_err(cause)
}
