//! The five-field schedules of sync windows.
//!
//! Cron dialects differ in how they number weekdays and combine the two day fields. This one is Argo CD's.

use jiff::civil::{Date, DateTime};

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// Argo CD's cron library gives up its search for the next time after five years.
const MAX_DAYS: usize = 5 * 366;

#[derive(Clone, Copy, Debug)]
struct CronField {
    /// Bit `n` is set if the field has the value `n`.
    values: u64,
    /// Whether it was written as `*` or `?`, with no step above 1.
    is_star: bool,
}

impl CronField {
    fn parse(text: &str, min: u8, max: u8, names: &[&str]) -> Option<Self> {
        let number = |text: &str| {
            let named = names
                .iter()
                .zip(min..)
                .find(|(name, _)| name.eq_ignore_ascii_case(text));
            named
                .map(|(_, number)| number)
                .or_else(|| text.parse().ok())
                .filter(|number| (min..=max).contains(number))
        };
        let mut field = Self {
            values: 0,
            is_star: false,
        };
        for part in text.split(',') {
            let (range, step) = part
                .split_once('/')
                .map_or((part, None), |(range, step)| (range, Some(step)));
            let step_size = step.map_or(Some(1), |step| step.parse::<usize>().ok().filter(|step| *step > 0))?;
            let (first, last) = match range.split_once('-') {
                None if matches!(range, "*" | "?") => {
                    field.is_star |= step_size == 1;
                    (min, max)
                }
                None if step.is_some() => (number(range)?, max),
                None => (number(range)?, number(range)?),
                Some((first, last)) => number(first).zip(number(last)).filter(|(first, last)| first <= last)?,
            };
            field.values = (first..=last)
                .step_by(step_size)
                .fold(field.values, |values, value| values | 1 << value);
        }
        Some(field)
    }

    fn has(self, value: i8) -> bool {
        self.values >> value.unsigned_abs() & 1 == 1
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    minute: CronField,
    hour: CronField,
    day: CronField,
    month: CronField,
    weekday: CronField,
}

impl Schedule {
    pub fn parse(text: &str) -> Option<Self> {
        let [minute, hour, day, month, weekday] = text.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            minute: CronField::parse(minute, 0, 59, &[])?,
            hour: CronField::parse(hour, 0, 23, &[])?,
            day: CronField::parse(day, 1, 31, &[])?,
            month: CronField::parse(month, 1, 12, &MONTHS)?,
            weekday: CronField::parse(weekday, 0, 6, &WEEKDAYS)?,
        })
    }

    fn fires_on(&self, date: Date) -> bool {
        let has_day = self.day.has(date.day());
        let has_weekday = self.weekday.has(date.weekday().to_sunday_zero_offset());
        // If both day fields are restricted, cron fires when either matches: `15 * 1` is the 15th and each Monday.
        let is_the_day = if self.day.is_star || self.weekday.is_star {
            has_day && has_weekday
        } else {
            has_day || has_weekday
        };
        is_the_day && self.month.has(date.month())
    }

    /// Whether it fires after `from`, and no later than `to`.
    pub fn fires_between(&self, from: DateTime, to: DateTime) -> bool {
        let dates = std::iter::successors(Some(from.date()), |date| date.tomorrow().ok());
        let times = |date: Date| {
            let hours = (0..24).filter(|hour| self.hour.has(*hour));
            hours.flat_map(move |hour| {
                (0..60)
                    .filter(|minute| self.minute.has(*minute))
                    .map(move |minute| date.at(hour, minute, 0, 0))
            })
        };
        let dates = dates
            .take(MAX_DAYS)
            .take_while(|date| *date <= to.date())
            .filter(|date| self.fires_on(*date));
        dates
            .flat_map(times)
            .find(|time| *time > from)
            .is_some_and(|time| time <= to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_fires_at_the_minutes_that_it_names() {
        let fires = |text, time: &str| {
            let time: DateTime = time.parse().unwrap();
            Schedule::parse(text)
                .unwrap()
                .fires_between(time - jiff::SignedDuration::from_mins(1), time)
        };
        // 4 January 2027 is a Monday.
        for (text, on, off) in [
            ("0 22 * * *", "2027-01-04T22:00", "2027-01-04T22:01"),
            ("*/20 9-17 * * MON-fri", "2027-01-04T17:40", "2027-01-03T17:40"),
            ("5/30 0,12 ? jan 0", "2027-01-03T12:35", "2027-02-07T12:35"),
            ("0 0 15 * 1", "2027-01-04T00:00", "2027-01-05T00:00"),
            ("0 0 15 * 1", "2027-01-15T00:00", "2027-01-16T00:00"),
            ("0 0 */2 * 1", "2027-01-04T00:00", "2027-01-06T00:00"),
        ] {
            assert!(fires(text, on) && !fires(text, off), "{text}");
        }
    }

    #[test]
    fn what_argo_cd_refuses_is_refused() {
        for text in [
            "",
            "* * * *",
            "0 * * * * *",
            "60 * * * *",
            "* * 0 * *",
            "* * * * 7",
            "5-1 * * * *",
            "*/0 * * * *",
        ] {
            assert!(Schedule::parse(text).is_none(), "{text}");
        }
    }
}
