//! A drift as people get it. Its JSON is a public format: fields may be added, never changed or removed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::OpenDrift;
use super::{EndedDrift, Ending, ObjectDrift};
use crate::argocd::AppId;
use crate::entry::{DriftKind, ObjectRef, is_default, summary};
use crate::fields::Path;
use crate::text::clipped;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Drift {
    pub app: AppId,
    pub project: String,
    pub cluster: String,
    pub kind: DriftKind,
    pub object: ObjectRef,
    /// The version of the API that the path is in.
    pub api_version: String,
    /// Empty for `deleted` and `local-sync`.
    pub path: Path,
    /// The values are the keys of a list's items, in their order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: bool,
    /// Redacted, and null where the path is absent.
    pub git: Value,
    pub live: Value,
    /// For `added`: the default or the controller's value that was there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: Value,
    /// Where a list had the item that was removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub index: Option<usize>,
    /// For `deleted`: somebody has made the object again by hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recreated: bool,
    /// What git was at when it was last written.
    #[serde(default)]
    pub revisions: Vec<String>,
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred_user: Option<String>,
    pub later_users: Vec<String>,
    /// The unlock or the break-glass group, in the words of the entry.
    pub allowed_by: Option<String>,
    pub since: Timestamp,
    pub ended: Option<Timestamp>,
    pub ending: Option<Ending>,
    pub entries: Vec<i64>,
}

/// Where an object is, and whose.
pub(crate) struct Place<'a> {
    pub cluster: &'a str,
    pub object: &'a ObjectRef,
    /// The Application itself, or else the app that manages the object.
    pub app: AppId,
    pub project: &'a str,
}

#[derive(Serialize)]
pub(crate) struct ShownDifference {
    pub path: String,
    pub git: String,
    pub live: String,
}

/// As JSON, since `1` against `"1"` may be the whole difference.
pub(crate) fn shown_value(value: &Value, max_chars: usize) -> String {
    if value.is_null() {
        "(absent)".into()
    } else {
        clipped(&value.to_string(), max_chars)
    }
}

impl Drift {
    /// The value that ends it.
    pub fn original(&self) -> &Value {
        if self.kind == DriftKind::Added {
            &self.before
        } else {
            &self.git
        }
    }

    /// What differs, as people read it. None if it is about the whole object.
    pub fn shown_difference(&self, max_value_chars: usize) -> Option<ShownDifference> {
        if self.kind.is_of_whole_object() {
            return None;
        }
        let prefix = if self.order { "the order of " } else { "" };
        Some(ShownDifference {
            path: format!("{prefix}{}", self.path),
            git: shown_value(&self.git, max_value_chars),
            live: shown_value(&self.live, max_value_chars),
        })
    }

    pub fn shown_users(&self) -> String {
        let first = match (&self.inferred_user, &self.user) {
            (Some(person), _) => format!("{person} (inferred)"),
            (None, Some(user)) => summary::short_user(user),
            (None, None) => "-".into(),
        };
        match &self.later_users[..] {
            [] => first,
            [later] => format!("{first}, {}", summary::short_user(later)),
            later => format!("{first} and {} more", later.len()),
        }
    }
}

impl ObjectDrift {
    pub fn report_open(&self, place: &Place) -> Vec<Drift> {
        self.open.iter().map(|drift| self.report(drift, place)).collect()
    }

    pub fn report_ended(&self, ended: &EndedDrift, place: &Place) -> Drift {
        Drift {
            ended: Some(ended.time),
            ending: Some(ended.ending),
            ..self.report(&ended.drift, place)
        }
    }

    fn report(&self, drift: &OpenDrift, place: &Place) -> Drift {
        let story = drift.story.clone();
        // A child Application's fields are declared by its parent. Its parameters and its syncs are its own.
        let app = match (drift.kind, &self.app) {
            (DriftKind::Parameters | DriftKind::LocalSync, _) | (_, None) => &place.app,
            (_, Some(manager)) => manager,
        };
        let mut report = Drift {
            app: app.clone(),
            project: place.project.to_owned(),
            cluster: place.cluster.to_owned(),
            kind: drift.kind,
            object: place.object.clone(),
            api_version: story.api_version,
            path: drift.path.clone(),
            order: drift.is_order,
            git: story.original,
            live: story.live,
            before: Value::Null,
            index: story.index,
            recreated: story.is_recreated,
            revisions: story.compared.revisions,
            user: story.user,
            inferred_user: None,
            later_users: story.later_users,
            allowed_by: story.allowed_by,
            since: story.since,
            ended: None,
            ending: None,
            entries: story.entries,
        };
        if drift.kind == DriftKind::Added {
            report.before = report.git.take();
        }
        report
    }
}
