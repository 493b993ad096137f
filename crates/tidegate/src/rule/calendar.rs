//! Days, weeks, months and years as a time zone's calendar has them.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::error::{Error, ErrorCode, Result, quoted};
use crate::time::{DAY, MONTH, Micros, WEEK, YEAR};

#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    /// `DAY`, `WEEK`, `MONTH` or `YEAR`.
    period: Micros,
    zone: TimeZone,
}

impl Calendar {
    pub(super) fn new(period: Micros, zone: Option<&str>) -> Result<Self> {
        let name = zone.unwrap_or("UTC");
        let Some(zone) = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()) else {
            let name = quoted(name);
            let message =
                format!("unknown time zone {name}; write an IANA name such as Europe/Paris");
            return Err(Error::invalid(ErrorCode::InvalidRule, message));
        };
        Ok(Self { period, zone })
    }

    /// The period's nominal length.
    pub fn period(&self) -> Micros {
        self.period
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// When the period that holds `now` ends.
    pub fn end_of_period(&self, now: Micros) -> Micros {
        // The calendar reaches the year 9999, far past any `now` that is accepted.
        self.next_start(now as i64)
            .map_or(now + self.period, |start| start as Micros)
    }

    fn next_start(&self, now: i64) -> Result<i64, jiff::Error> {
        let mut day = self
            .zone
            .to_datetime(Timestamp::from_microsecond(now)?)
            .date();
        // Clocks that are set back across midnight show the old date again after the new began.
        loop {
            day = self.next_first_day(day)?;
            let start = self.zone.to_timestamp(day.into())?.as_microsecond();
            if start > now {
                return Ok(start);
            }
        }
    }

    fn next_first_day(&self, day: Date) -> Result<Date, jiff::Error> {
        match self.period {
            WEEK => day.checked_add((7 - day.weekday().to_monday_zero_offset()).days()),
            MONTH => day.last_of_month().tomorrow(),
            YEAR => day.last_of_year().tomorrow(),
            _ => day.tomorrow(),
        }
    }

    /// Whether a calendar has periods of this nominal length.
    pub(super) fn has_period(period: Micros) -> bool {
        [DAY, WEEK, MONTH, YEAR].contains(&period)
    }
}

impl PartialEq for Calendar {
    fn eq(&self, other: &Self) -> bool {
        self.period == other.period && self.zone_name() == other.zone_name()
    }
}

impl Eq for Calendar {}
