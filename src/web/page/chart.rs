//! Drift over time, as bars that lead to their entries.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::app_link;
use super::search::Search;
use crate::argocd::AppId;
use crate::config::Period;
use crate::entry::{Outcome, summary};
use crate::ledger::{Filter, Tally};
use crate::web::html::{Html, html};

pub(super) const USUAL_SPAN: SignedDuration = SignedDuration::from_hours(7 * 24);
const MAX_BARS: i64 = 60;
const STEPS_IN_MINUTES: [i64; 9] = [1, 5, 15, 30, 60, 180, 360, 720, 1440];
const MAX_APPS: usize = 5;
/// Of the plot, in pixels. Across, everything is in percent, so that the text keeps its size.
const TOP: i64 = 8;
const HEIGHT: i64 = 120;

pub(super) struct Window {
    pub since: Timestamp,
    until: Timestamp,
    pub step: SignedDuration,
}

impl Window {
    pub fn of(filter: &Filter, now: Timestamp) -> Self {
        let until = filter.until.unwrap_or(now).max(Timestamp::UNIX_EPOCH);
        let since = filter.since.or(until.checked_sub(USUAL_SPAN).ok()).unwrap_or(until);
        let since = since.clamp(Timestamp::UNIX_EPOCH, until);
        let least = (until.duration_since(since).as_mins() + MAX_BARS - 1) / MAX_BARS;
        let minutes = STEPS_IN_MINUTES
            .into_iter()
            .find(|step| *step >= least)
            .unwrap_or((least / 1440 + 1) * 1440);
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

    /// Where a step begins, as a length in SVG.
    fn across(&self, step: i64, tenths: i64) -> String {
        let (first, last) = self.steps().into_inner();
        let hundredths = ((step - first) * 10 + tenths) * 1000 / (last - first + 1);
        format!("{}.{:02}%", hundredths / 100, hundredths % 100)
    }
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
            *if tally.outcome == Outcome::Denied {
                &mut sum.denied
            } else {
                &mut sum.admitted
            } += tally.count;
        }
        sums
    }
}

pub(super) fn view(window: &Window, tallies: &[Tally], search: &Search, with_apps: bool) -> Html {
    let all = Counts::by(tallies, |_| ()).remove(&()).unwrap_or_default();
    let range = |span: &str| {
        let url = search.url(|params| (params.since, params.until) = (span.into(), String::new()));
        html!(r#"<a href="{}">{}</a>"#, url, span)
    };
    html!(
        r#"<div class="columns"><section class="card wide" aria-labelledby="drift">
<div class="heading"><h2 id="drift">Drift</h2>
<span class="key admitted">{} admitted</span><span class="key denied">{} denied</span>
<span class="quiet">in bars of {}</span><nav aria-label="Time range">{}</nav></div>
<a class="skip" href="{}">Skip the chart</a>{}</section>{}</div>"#,
        all.admitted,
        all.denied,
        Period(window.step.unsigned_abs()),
        ["1h", "24h", "7d", "30d"].into_iter().map(range).collect::<Html>(),
        "#timeline",
        plot(window, &Counts::by(tallies, |tally| tally.step), search),
        leaders(tallies).when(with_apps),
    )
}

fn plot(window: &Window, bars: &BTreeMap<i64, Counts>, search: &Search) -> Html {
    // An even number, so that the middle line is at a whole one.
    let top = (bars
        .values()
        .map(|counts| counts.total())
        .max()
        .unwrap_or_default()
        .max(1)
        + 1)
        / 2
        * 2;
    let y = |count: i64| TOP + HEIGHT - (count * HEIGHT + top - 1) / top;
    let rule = |count| {
        html!(
            r#"<line x2="100%" y1="{0}" y2="{0}"/><text x="-8" y="{0}" dy="4" text-anchor="end">{1}</text>"#,
            y(count),
            count
        )
    };
    let bar = |(&step, counts): (&i64, &Counts)| {
        let (since, next) = (window.start(step), window.start(step + 1));
        let until = next.checked_sub(SignedDuration::from_micros(1)).unwrap_or(next);
        let url = search.url(|it| (it.since, it.until, it.drift) = (since.to_string(), until.to_string(), true));
        let part = |class: &str, from: i64, to: i64| {
            let (x, width) = (window.across(step, 1), window.across(*window.steps().start(), 8));
            let rect = html!(
                r#"<rect class="{}" x="{}" y="{}" width="{}" height="{}"/>"#,
                class,
                x,
                y(to),
                width,
                y(from) - y(to)
            );
            rect.when(to > from)
        };
        html!(
            r#"<a href="{}"><title>From {}: {} admitted, {} denied</title>{}{}</a>"#,
            url,
            summary::time(since),
            counts.admitted,
            counts.denied,
            part("admitted", 0, counts.admitted),
            part("denied", counts.admitted, counts.total()),
        )
    };
    let (every, format) = match window.step.as_mins() {
        ..60 => (12, "%R"),
        60 => (12, "%a %R"),
        minutes @ 61..720 => (1440 / minutes * (1 + minutes / 360), "%b %-d"),
        720..=1440 => (10, "%b %-d"),
        _ => (12, "%F"),
    };
    let label = |step| {
        let time = window.start(step).strftime(format);
        html!(
            r#"<text x="{}" y="{}" text-anchor="middle">{}</text>"#,
            window.across(step, 0),
            TOP + HEIGHT + 18,
            time
        )
    };
    html!(
        r#"<svg class="chart" height="{}" role="group" aria-label="Drift from {} to {}">{}{}{}</svg>"#,
        TOP + HEIGHT + 24,
        summary::time(window.since),
        summary::time(window.until),
        [0, top / 2, top].into_iter().map(rule).collect::<Html>(),
        bars.iter()
            .filter(|(step, _)| window.steps().contains(step))
            .map(bar)
            .collect::<Html>(),
        window
            .steps()
            .filter(|step| step % every == 0)
            .map(label)
            .collect::<Html>(),
    )
}

fn leaders(tallies: &[Tally]) -> Html {
    let mut apps: Vec<_> = Counts::by(tallies, |tally| tally.app.as_str()).into_iter().collect();
    apps.sort_by_key(|(_, counts)| Reverse(counts.total()));
    let row = |(app, counts): &(&str, Counts)| {
        html!("<li>{}<b>{}</b></li>", app_link(&AppId::parse(app, "")), counts.total())
    };
    html!(
        r#"<section class="card" aria-labelledby="leaders"><h2 id="leaders">Most drift</h2><ol class="ranking">{}</ol>{}</section>"#,
        apps.iter().take(MAX_APPS).map(row).collect::<Html>(),
        html!(r#"<p class="quiet">None in this time.</p>"#).when(apps.is_empty()),
    )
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
                now,
            );
            assert!((1..=62).contains(&window.steps().count()), "{since:?} to {until:?}");
            assert_eq!(window.across(window.steps().end() + 1, 0), "100.00%");
        }
    }
}
