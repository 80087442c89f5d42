//! An AppProject's sync windows, as they bind automated syncs.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::cron::Schedule;
use super::{Application, glob, or_default};
use crate::config::Period;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Window {
    kind: String,
    schedule: String,
    duration: String,
    time_zone: String,
    and_operator: bool,
    #[serde(deserialize_with = "or_default")]
    applications: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    clusters: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<String>,
}

impl Window {
    /// A pattern that cannot be read counts as `if_unsure`.
    fn holds_for(&self, app: &Application, if_unsure: bool) -> bool {
        let matches = |pattern: &String, text: &str| glob::matches(pattern, text).unwrap_or(if_unsure);
        let to = &app.destination;
        let cluster = [to.name.as_str(), &to.server]
            .into_iter()
            .filter(|it| !it.is_empty())
            .collect();
        let selectors = [
            (&self.applications, vec![app.id.name()]),
            (&self.clusters, cluster),
            (&self.namespaces, vec![&to.namespace]),
        ];
        let given = selectors.iter().filter(|(patterns, _)| !patterns.is_empty());
        let met: Vec<_> = given
            .map(|(patterns, texts)| patterns.iter().any(|it| texts.iter().any(|text| matches(it, text))))
            .collect();
        met.contains(&true) && !(self.and_operator && met.contains(&false))
    }

    /// None if its schedule, duration or time zone cannot be read.
    fn is_active(&self, now: Timestamp) -> Option<bool> {
        let is_utc = matches!(self.time_zone.as_str(), "" | "UTC");
        let local = if is_utc {
            TimeZone::UTC
        } else {
            TimeZone::get(&self.time_zone).ok()?
        }
        .to_datetime(now);
        let Period(duration) = self.duration.parse().ok()?;
        Some(Schedule::parse(&self.schedule)?.fires_between(local.checked_sub(duration).ok()?, local))
    }
}

/// Every doubt counts against the sync.
pub(super) fn allow_auto_sync(windows: &[Window], app: &Application, now: Timestamp) -> bool {
    let holding = |kind, if_unsure| {
        windows
            .iter()
            .filter(move |it| it.kind == kind && it.holds_for(app, if_unsure))
    };
    let is_restricted = holding("allow", true).next().is_some();
    holding("deny", true).all(|window| window.is_active(now) == Some(false))
        && (!is_restricted || holding("allow", false).any(|window| window.is_active(now) == Some(true)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn allows(windows: &[&Value], time: &str) -> bool {
        let destination = json!({"name": "prod-eu", "namespace": "web"});
        let app = json!({"metadata": {"name": "shop"}, "spec": {"destination": destination}}).to_string();
        let windows: Vec<Window> = serde_json::from_value(json!(windows)).unwrap();
        allow_auto_sync(
            &windows,
            &serde_json::from_str(&app).unwrap(),
            format!("2027-01-04T{time}Z").parse().unwrap(),
        )
    }

    /// From 22:00 to 02:00, unless `more` says otherwise.
    fn nightly(kind: &str, more: &Value) -> Value {
        let mut window = json!({"kind": kind, "schedule": "0 22 * * *", "duration": "4h", "applications": ["sh*"]});
        json_patch::merge(&mut window, more);
        window
    }

    #[test]
    fn deny_beats_allow_and_an_allow_window_closes_the_rest_of_the_day() {
        let (deny, allow) = (nightly("deny", &json!({})), nightly("allow", &json!({})));
        let times = ["21:59:59", "22:00:01", "01:59:59", "02:00:01"];
        assert_eq!(times.map(|time| allows(&[], time)), [true; 4]);
        assert_eq!(times.map(|time| allows(&[&deny], time)), [true, false, false, true]);
        assert_eq!(times.map(|time| allows(&[&allow], time)), [false, true, true, false]);
        assert_eq!(times.map(|time| allows(&[&allow, &deny], time)), [false; 4]);
    }

    #[test]
    fn a_window_holds_by_app_cluster_or_namespace() {
        let holds = |more| !allows(&[&nightly("deny", &more)], "23:00:00");
        assert!(!holds(json!({"applications": null})));
        assert!(!holds(json!({"applications": ["other"]})));
        assert!(holds(json!({"applications": ["other"], "clusters": ["prod-*"]})));
        assert!(holds(json!({"applications": null, "namespaces": ["web"]})));
        assert!(!holds(json!({"andOperator": true, "clusters": ["dev-*"]})));
        assert!(holds(json!({"andOperator": true, "clusters": ["prod-*"]})));
    }

    #[test]
    fn a_schedule_is_in_its_time_zone() {
        let tokyo = nightly("allow", &json!({"timeZone": "Asia/Tokyo"}));
        let is_known = TimeZone::get("Asia/Tokyo").is_ok();
        assert_eq!(
            ["13:30:00", "22:30:00"].map(|time| allows(&[&tokyo], time)),
            [is_known, false]
        );
    }

    #[test]
    fn what_cannot_be_read_allows_nothing() {
        for kind in ["allow", "deny"] {
            for fault in [
                json!({"schedule": "nightly"}),
                json!({"duration": ""}),
                json!({"timeZone": "Nowhere"}),
            ] {
                assert_eq!(
                    ["12:00:00", "23:00:00"].map(|time| allows(&[&nightly(kind, &fault)], time)),
                    [false; 2]
                );
            }
            assert!(!allows(
                &[&nightly(kind, &json!({"applications": ["{a,b"]}))],
                "23:00:00"
            ));
        }
    }
}
