//! An AppProject's sync windows, as they apply to automated syncs.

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
    /// Whether the window is about this app. A pattern that cannot be read counts as `if_unreadable`.
    fn applies_to(&self, app: &Application, if_unreadable: bool) -> bool {
        // None for a selector that the window does not use.
        let selects = |patterns: &[String], texts: &[&str]| {
            if patterns.is_empty() {
                return None;
            }
            let matches = |pattern: &String| {
                texts
                    .iter()
                    .any(|text| glob::matches(pattern, text).unwrap_or(if_unreadable))
            };
            Some(patterns.iter().any(matches))
        };
        let destination = &app.destination;
        let mut cluster = vec![destination.name.as_str(), &destination.server];
        cluster.retain(|name| !name.is_empty());
        let selected = [
            selects(&self.applications, &[app.id.name()]),
            selects(&self.clusters, &cluster),
            selects(&self.namespaces, &[&destination.namespace]),
        ];
        selected.contains(&Some(true)) && !(self.and_operator && selected.contains(&Some(false)))
    }

    /// None if its schedule, duration or time zone cannot be read.
    fn is_active(&self, now: Timestamp) -> Option<bool> {
        let zone = match self.time_zone.as_str() {
            "" | "UTC" => TimeZone::UTC,
            name => TimeZone::get(name).ok()?,
        };
        let local = zone.to_datetime(now);
        let Period(duration) = self.duration.parse().ok()?;
        Some(Schedule::parse(&self.schedule)?.fires_between(local.checked_sub(duration).ok()?, local))
    }
}

/// Whether no deny window is active and, if the app has allow windows, one of those is.
///
/// A window whose pattern or schedule cannot be read may be a freeze, so it can forbid a sync and never allows one.
pub(super) fn allow_auto_sync(windows: &[Window], app: &Application, now: Timestamp) -> bool {
    let of_kind = |kind| windows.iter().filter(move |window| window.kind == kind);
    let may_apply = |window: &Window| window.applies_to(app, true);
    let surely_applies = |window: &Window| window.applies_to(app, false);
    if of_kind("deny").any(|window| may_apply(window) && window.is_active(now) != Some(false)) {
        return false;
    }
    !of_kind("allow").any(may_apply)
        || of_kind("allow").any(|window| surely_applies(window) && window.is_active(now) == Some(true))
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
        let [deny, allow] = ["deny", "allow"].map(|kind| nightly(kind, &json!({})));
        let times = ["21:59:59", "22:00:01", "01:59:59", "02:00:01"];
        assert_eq!(times.map(|time| allows(&[], time)), [true; 4]);
        assert_eq!(times.map(|time| allows(&[&deny], time)), [true, false, false, true]);
        assert_eq!(times.map(|time| allows(&[&allow], time)), [false, true, true, false]);
        assert_eq!(times.map(|time| allows(&[&allow, &deny], time)), [false; 4]);
    }

    #[test]
    fn a_window_applies_by_app_cluster_or_namespace() {
        let applies = |more| !allows(&[&nightly("deny", &more)], "23:00:00");
        assert!(!applies(json!({"applications": null})));
        assert!(!applies(json!({"applications": ["other"]})));
        assert!(applies(json!({"applications": ["other"], "clusters": ["prod-*"]})));
        assert!(applies(json!({"applications": null, "namespaces": ["web"]})));
        assert!(!applies(json!({"andOperator": true, "clusters": ["dev-*"]})));
        assert!(applies(json!({"andOperator": true, "clusters": ["prod-*"]})));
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
