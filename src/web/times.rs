//! Times as people type them.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::config::Period;
use crate::time::after;

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// Which end of a day a date stands for, and which end of a second a time does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Start,
    End,
}

/// Reads `90m` as that long ago, a date, a time, or `03:00` as the last such time of day.
/// Without an offset they are in UTC, as all printed times are.
pub fn moment(text: &str, edge: Edge, now: Timestamp) -> Result<Timestamp, String> {
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let day = || {
        let start = in_utc(Date::strptime("%F", text).ok()?.into())?;
        let rest = DAY - SignedDuration::from_micros(1);
        if edge == Edge::End {
            start.checked_add(rest).ok()
        } else {
            Some(start)
        }
    };
    let ago = || now.checked_sub(text.parse::<Period>().ok()?.0).ok();
    if text.eq_ignore_ascii_case("now") {
        return Ok(now);
    }
    // Times are printed to the second, so an end that was copied from an entry must take that entry in.
    let rest_of_second = if edge == Edge::End && !text.contains(['.', ',']) {
        Duration::from_micros(999_999)
    } else {
        Duration::ZERO
    };
    let exact = |time| after(time, rest_of_second);
    text.parse()
        .ok()
        .or_else(|| last_before(time_of_day(text)?, now))
        .map(exact)
        .or_else(day)
        .or_else(|| in_utc(text.parse().ok()?).map(exact))
        .or_else(ago)
        .ok_or_else(|| {
            format!("{text:?} is not a time: write it like 90m, 7d, 03:00, 2027-01-05 or 2027-01-05T09:30:00Z")
        })
}

fn time_of_day(text: &str) -> Option<Time> {
    let text = text.trim_end_matches(['Z', 'z']);
    Time::strptime("%H:%M:%S", text)
        .or_else(|_| Time::strptime("%H:%M", text))
        .ok()
}

fn last_before(time: Time, limit: Timestamp) -> Option<Timestamp> {
    let that_day = TimeZone::UTC.to_datetime(limit).date().to_datetime(time);
    let that_day = TimeZone::UTC.to_timestamp(that_day).ok()?;
    if that_day <= limit {
        Some(that_day)
    } else {
        that_day.checked_sub(DAY).ok()
    }
}

/// None is an open end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Span {
    /// Empty text is an open end. In `22:00` to `03:00`, the end is the first such time of day after the start.
    pub fn read(since_text: &str, until_text: &str, now: Timestamp) -> Result<Self, String> {
        let read = |text: &str, edge, now| match text.trim() {
            "" => Ok(None),
            text => moment(text, edge, now).map(Some),
        };
        let since = read(since_text, Edge::Start, now)?;
        let follows_start = time_of_day(until_text.trim()).is_some() && since_text.trim().parse::<Period>().is_err();
        let day_later = since
            .filter(|_| follows_start)
            .and_then(|since| since.checked_add(DAY).ok());
        let until = read(until_text, Edge::End, day_later.unwrap_or(now))?;
        match (since, until) {
            (Some(since), Some(until)) if until < since => Err("`since` is later than `until`: swap them".into()),
            _ => Ok(Self { since, until }),
        }
    }

    pub fn overlaps(self, start: Timestamp, end: Option<Timestamp>) -> bool {
        self.until.is_none_or(|until| start <= until) && self.since.zip(end).is_none_or(|(since, end)| since <= end)
    }

    /// For a query, so that `90m` means the same for each page.
    pub fn texts(self) -> [String; 2] {
        [self.since, self.until].map(|time| time.as_ref().map(Timestamp::to_string).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now = "2027-01-05T12:00:00Z".parse().unwrap();
        for (text, edge, expected) in [
            ("90m", Edge::Start, "2027-01-05T10:30:00Z"),
            ("03:00", Edge::Start, "2027-01-05T03:00:00Z"),
            ("3:00", Edge::Start, "2027-01-05T03:00:00Z"),
            ("22:15:30Z", Edge::Start, "2027-01-04T22:15:30Z"),
            ("now", Edge::End, "2027-01-05T12:00:00Z"),
            ("2d", Edge::End, "2027-01-03T12:00:00Z"),
            ("2027-01-04", Edge::Start, "2027-01-04T00:00:00Z"),
            ("2027-01-04", Edge::End, "2027-01-04T23:59:59.999999Z"),
            ("2027-01-04 09:30", Edge::End, "2027-01-04T09:30:00.999999Z"),
            ("2027-01-04 09:30:07Z", Edge::End, "2027-01-04T09:30:07.999999Z"),
            ("2027-01-04T09:30:07.0Z", Edge::End, "2027-01-04T09:30:07Z"),
            ("2027-01-04T09:30:00+02:00", Edge::Start, "2027-01-04T07:30:00Z"),
        ] {
            assert_eq!(moment(text, edge, now).unwrap().to_string(), expected);
        }
        for text in ["30", "yesterday", "2027-13-01", "-5m"] {
            assert!(
                moment(text, Edge::Start, now).unwrap_err().contains("like 90m"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_time_of_day_ends_a_span_that_it_follows() {
        let now = "2027-01-05T12:00:00Z".parse().unwrap();
        for (since, until, expected) in [
            ("22:00", "03:00", "2027-01-05T03:00:00.999999Z"),
            ("11:00", "13:00", "2027-01-05T13:00:00.999999Z"),
            ("2027-01-02 09:00", "10:00", "2027-01-02T10:00:00.999999Z"),
            ("7d", "10:00", "2027-01-05T10:00:00.999999Z"),
        ] {
            assert_eq!(Span::read(since, until, now).unwrap().texts()[1], expected);
        }
    }
}
