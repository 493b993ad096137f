//! The units of time in rule text.

use std::fmt;

use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, MONTH, Micros, SECOND, WEEK, YEAR};

/// Each unit's spellings, longest unit first. The first spelling is the one written out.
const UNITS: [(Micros, &[&str]); 8] = [
    (YEAR, &["year", "years", "y", "yr", "yrs"]),
    (MONTH, &["month", "months", "mo", "mon", "mos"]),
    (WEEK, &["week", "weeks", "w", "wk", "wks"]),
    (DAY, &["day", "days", "d"]),
    (HOUR, &["hour", "hours", "h", "hr", "hrs"]),
    (MINUTE, &["minute", "minutes", "m", "min", "mins"]),
    (SECOND, &["s", "second", "seconds", "sec", "secs"]),
    (
        MILLISECOND,
        &[
            "ms",
            "millisecond",
            "milliseconds",
            "msec",
            "msecs",
            "millis",
        ],
    ),
];

/// The length of the unit that a lower-case `word` names.
pub(super) fn length_of(word: &str) -> Option<Micros> {
    let unit = UNITS
        .iter()
        .find(|(_, spellings)| spellings.contains(&word));
    unit.map(|(length, _)| *length)
}

/// The length of the unit in a lower-case `rps`, `qpm`, `tpd` or the like: requests, queries or
/// tokens per second, minute, hour or day.
pub(super) fn length_of_rate_abbreviation(word: &str) -> Option<Micros> {
    let unit = word.strip_prefix(['r', 'q', 't'])?.strip_prefix('p')?;
    length_of(unit).filter(|_| ["s", "m", "h", "d"].contains(&unit))
}

/// A span as rule text spells it: `minute`, `2s`, `12 hours`.
#[derive(Clone, Copy)]
pub(super) struct Span(pub Micros);

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS
            .iter()
            .find(|(length, _)| self.0.is_multiple_of(*length))
        {
            Some(&(length, spellings)) => match (self.0 / length, spellings[0]) {
                (1, name) => out.write_str(name),
                (many, name) if length <= SECOND => write!(out, "{many}{name}"),
                (many, name) => write!(out, "{many} {name}s"),
            },
            // Four decimals, since three could be read as thousands.
            None => write!(
                out,
                "{}.{:03}0ms",
                self.0 / MILLISECOND,
                self.0 % MILLISECOND
            ),
        }
    }
}
