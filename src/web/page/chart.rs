//! Drift over time, as bars that lead to their entries.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::links::{SearchUrl, Subject, app_link};
use crate::argocd::AppId;
use crate::config::Period;
use crate::entry::DriftKinds;
use crate::entry::{Outcome, summary};
use crate::ledger::{Filter, Gap, Tally};
use crate::time::before;
use crate::web::html::Text;

const MIN_OPEN_SPAN: Duration = Duration::from_hours(1);
const MAX_BARS: i64 = 60;
const STEPS_IN_MINUTES: [i64; 9] = [1, 5, 15, 30, 60, 180, 360, 720, 1440];
const MAX_APPS: usize = 5;
/// Of the plot, in pixels. Across, everything is in percent, so that the text keeps its size.
const TOP: i64 = 8;
const HEIGHT: i64 = 120;

/// The time that the chart covers, and how much of it each bar does.
pub(super) struct Window {
    since: Timestamp,
    until: Timestamp,
    pub step: SignedDuration,
}

impl Window {
    /// The same time as the list's. Where that has no start, it is the ledger's `oldest` time.
    pub fn of(filter: &Filter, oldest: Option<Timestamp>, now: Timestamp) -> Self {
        let until = filter.until.unwrap_or(now).max(Timestamp::UNIX_EPOCH);
        let since = filter
            .since
            .unwrap_or(oldest.unwrap_or(until).min(before(until, MIN_OPEN_SPAN)));
        let since = since.clamp(Timestamp::UNIX_EPOCH, until);
        let min_minutes = (until.duration_since(since).as_mins() + MAX_BARS - 1) / MAX_BARS;
        let minutes = STEPS_IN_MINUTES
            .into_iter()
            .find(|step| *step >= min_minutes)
            .unwrap_or((min_minutes / 1440 + 1) * 1440);
        Self {
            since,
            until,
            step: SignedDuration::from_mins(minutes),
        }
    }

    fn steps(&self) -> std::ops::RangeInclusive<i64> {
        self.since.as_second() / self.step.as_secs()..=self.until.as_second() / self.step.as_secs()
    }

    fn start(&self, step: i64) -> Timestamp {
        Timestamp::from_second(step * self.step.as_secs()).unwrap_or(Timestamp::MAX)
    }

    /// The point this many tenths of a bar into a step, as a percentage of the plot's width.
    fn across(&self, step: i64, tenths: i64) -> String {
        let (first, last) = self.steps().into_inner();
        percent(((step - first) * 10 + tenths) * 1000 / (last - first + 1))
    }

    /// In hundredths of a percent of the plot's width, and within it.
    fn position(&self, time: Timestamp) -> i64 {
        let (first, last) = self.steps().into_inner();
        let seconds = time.as_second() - first * self.step.as_secs();
        (seconds * 10_000 / ((last - first + 1) * self.step.as_secs())).clamp(0, 10_000)
    }
}

fn percent(hundredths: i64) -> String {
    format!("{}.{:02}%", hundredths / 100, hundredths % 100)
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub admitted: i64,
    pub denied: i64,
}

impl Counts {
    pub fn total(self) -> i64 {
        self.admitted + self.denied
    }

    pub fn by<'t, K: Ord>(tallies: &'t [Tally], key: impl Fn(&'t Tally) -> K) -> BTreeMap<K, Self> {
        let mut sums = BTreeMap::<K, Self>::new();
        for tally in tallies {
            let sum = sums.entry(key(tally)).or_default();
            if tally.outcome == Outcome::Denied {
                sum.denied += tally.count;
            } else {
                sum.admitted += tally.count;
            }
        }
        sums
    }
}

/// The chart, and beside it the apps with the most drift, unless the view is one app's.
pub(super) fn view(window: &Window, tallies: &[Tally], gaps: &[Gap], search: &SearchUrl) -> Markup {
    let all = Counts::by(tallies, |_| ()).remove(&()).unwrap_or_default();
    let url_of_last = |span: &str| {
        search.edited(|params| {
            params.since = span.into();
            params.until.clear();
        })
    };
    html! {
        div class="columns" {
            section class="card wide" aria-labelledby="drift" {
                div class="heading" {
                    h2 id="drift" { "Drift" }
                    span class="key admitted" { (all.admitted) " admitted" }
                    span class="key denied" { (all.denied) " denied" }
                    @if !gaps.is_empty() { span class="key gap" { "not seen" } }
                    span class="quiet" { "in bars of " (Text(Period(window.step.unsigned_abs()))) }
                    nav aria-label="Time range" {
                        @for span in ["1h", "24h", "7d", "30d"] { a href=(Text(url_of_last(span))) { (span) } }
                    }
                }
                a class="skip" href="#timeline" { "Skip the chart" }
                (plot(window, &Counts::by(tallies, |tally| tally.step), gaps, search))
            }
            @if matches!(search.subject, Subject::All) { (most_drift(tallies)) }
        }
    }
}

/// The vertical axis, from zero up to `max`.
#[derive(Clone, Copy)]
struct Scale {
    max: i64,
}

impl Scale {
    /// It ends at an even number, so that the middle line is at a whole one.
    fn of(bars: &BTreeMap<i64, Counts>) -> Self {
        let highest = bars.values().map(|counts| counts.total()).max().unwrap_or_default();
        Self {
            max: (highest.max(1) + 1) / 2 * 2,
        }
    }

    fn y(self, count: i64) -> i64 {
        TOP + HEIGHT - (count * HEIGHT + self.max - 1) / self.max
    }
}

fn plot(window: &Window, bars: &BTreeMap<i64, Counts>, gaps: &[Gap], search: &SearchUrl) -> Markup {
    let scale = Scale::of(bars);
    let (steps_per_label, label_format) = match window.step.as_mins() {
        ..60 => (12, "%R"),
        60 => (12, "%a %R"),
        minutes @ 61..720 => (1440 / minutes * (1 + minutes / 360), "%b %-d"),
        720..=1440 => (10, "%b %-d"),
        _ => (12, "%F"),
    };
    let description = format!(
        "Drift from {} to {}",
        summary::time(window.since),
        summary::time(window.until)
    );
    html! {
        svg class="chart" height=(TOP + HEIGHT + 24) role="group" aria-label=(Text(description)) {
            @for count in [0, scale.max / 2, scale.max] {
                @let y = scale.y(count);
                line x2="100%" y1=(y) y2=(y) {}
                text x="-8" y=(y) dy="4" text-anchor="end" { (count) }
            }
            @for gap in gaps { (band(window, gap)) }
            @for (step, counts) in bars {
                @if window.steps().contains(step) { (bar(window, scale, *step, *counts, search)) }
            }
            @for step in window.steps().filter(|step| step % steps_per_label == 0) {
                // A narrow screen has room for every other one.
                text .minor[step / steps_per_label % 2 == 1] x=(Text(window.across(step, 0))) y=(TOP + HEIGHT + 18) text-anchor="middle" {
                    (Text(window.start(step).strftime(label_format)))
                }
            }
        }
    }
}

/// A gap, which shows however short it was.
fn band(window: &Window, gap: &Gap) -> Markup {
    const MIN_WIDTH: i64 = 40;
    let start = window.position(gap.since).min(10_000 - MIN_WIDTH);
    let width = (window.position(gap.until) - start).max(MIN_WIDTH);
    html! {
        rect class="gap" x=(Text(percent(start))) y=(TOP) width=(Text(percent(width))) height=(HEIGHT) {
            title {
                "Changes may be missing from " (Text(summary::time(gap.since))) " to " (Text(summary::time(gap.until)))
            }
        }
    }
}

/// Denied drift on top of admitted, as a link to those entries.
fn bar(window: &Window, scale: Scale, step: i64, counts: Counts, search: &SearchUrl) -> Markup {
    let since = window.start(step);
    let next = window.start(step + 1);
    let until = next.checked_sub(SignedDuration::from_micros(1)).unwrap_or(next);
    let url = search.edited(|params| {
        params.since = since.to_string();
        params.until = until.to_string();
        if !params.drift && params.drift_kinds.is_empty() {
            params.drift_kinds = DriftKinds::all();
        }
    });
    let x = window.across(step, 1);
    let width = window.across(*window.steps().start(), 8);
    let part = |class: &'static str, from: i64, to: i64| {
        let height = scale.y(from) - scale.y(to);
        html! {
            @if to > from { rect class=(class) x=(Text(&x)) y=(scale.y(to)) width=(Text(&width)) height=(height) {} }
        }
    };
    html! {
        a href=(Text(url)) {
            title {
                "From " (Text(summary::time(since))) ": "
                (counts.admitted) " admitted, " (counts.denied) " denied"
            }
            (part("admitted", 0, counts.admitted))
            (part("denied", counts.admitted, counts.total()))
        }
    }
}

fn most_drift(tallies: &[Tally]) -> Markup {
    let mut apps: Vec<_> = Counts::by(tallies, |tally| tally.app.as_str()).into_iter().collect();
    apps.sort_by_key(|(_, counts)| Reverse(counts.total()));
    html! {
        section class="card" aria-labelledby="leaders" {
            h2 id="leaders" { "Most drift" }
            ol class="ranking" {
                @for (app, counts) in apps.iter().take(MAX_APPS) {
                    li { (app_link(&AppId::parse(app, ""))) b { (counts.total()) } }
                }
            }
            @if apps.is_empty() { p class="quiet" { "None in this time." } }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_span_gives_a_bounded_number_of_bars() {
        let now: Timestamp = "2027-01-05T09:30:10Z".parse().unwrap();
        let hour = SignedDuration::from_hours(1);
        let times = [
            Timestamp::MIN,
            now - hour * 2000,
            now - hour,
            now,
            now + hour,
            Timestamp::MAX,
        ];
        let times = || times.into_iter().map(Some).chain([None]);
        for (since, until) in times().flat_map(|since| times().map(move |until| (since, until))) {
            let window = Window::of(
                &Filter {
                    since,
                    until,
                    ..Filter::default()
                },
                Some(now - hour * 9000),
                now,
            );
            assert!((1..=62).contains(&window.steps().count()), "{since:?} to {until:?}");
            assert_eq!(window.across(window.steps().end() + 1, 0), "100.00%");
        }
    }
}
