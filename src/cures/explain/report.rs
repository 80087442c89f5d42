//! An explanation. Its JSON is a public format: fields may be added, never changed or removed.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::yaml::yaml_scalar;
use crate::argocd::{AppId, IgnoreRule, SyncStatus};
use crate::entry::ObjectRef;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub app: AppId,
    pub status: SyncStatus,
    pub evidence: EvidenceSource,
    /// What limits the explanation, and what to know before following it.
    pub notes: Vec<String>,
    /// Those with something to say.
    pub resources: Vec<Resource>,
    /// The app's own rules with the new ones merged in.
    pub ignore_differences: Vec<IgnoreRule>,
    /// Where the rules go. None if none is new.
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EvidenceSource {
    /// Argo CD's own comparison, which is exact.
    ArgoCd,
    /// The live objects, their schemas and the ledger.
    Inferred,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Placement {
    pub kind: String,
    pub name: String,
    pub field: String,
    /// The app whose git source holds the Application's manifest.
    pub parent: Option<AppId>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Resource {
    pub object: ObjectRef,
    pub findings: Vec<Finding>,
}

/// The differences of one resource that share a cause and an author.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub reason: String,
    pub author: Option<Author>,
    /// Empty if the finding is about the whole resource.
    pub differences: Vec<Difference>,
    /// How many more there are.
    pub omitted: usize,
    /// Best first. Any one is enough.
    pub cures: Vec<Cure>,
}

/// The values are redacted. A side that lacks the path has no value, which is not the same as null.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Difference {
    pub path: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub git: Option<Value>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub live: Option<Value>,
}

/// One side of a difference, for reading. It is JSON, since `1` against `"1"` may be the whole difference.
pub fn shortened(value: Option<&Value>, max_chars: usize) -> String {
    let Some(mut json) = value.map(Value::to_string) else {
        return "(absent)".into();
    };
    match json.char_indices().nth(max_chars) {
        Some((end, _)) => {
            json.truncate(end);
            json + "… (the JSON has all of it)"
        }
        None => json,
    }
}

/// Reads null as a value, where serde would take it for a missing field.
fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

/// Without a ledger entry, only the field manager is known.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Author {
    pub user: Option<String>,
    pub manager: Option<String>,
    pub time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    HandEdit,
    UnknownField,
    NotSynced,
    SyncFailed,
    SharedResource,
    Default,
    FilledIn,
    Added,
    Overwritten,
    DroppedZero,
    Webhook,
    Spelling,
    NullVersusEmpty,
    SecretDiff,
    Reordered,
    Random,
    Leftover,
    Missing,
    NotPruned,
    NamespaceMetadata,
    /// The one that makes no app OutOfSync: Argo CD never sees it.
    HandAdded,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Cure {
    pub kind: Remedy,
    pub text: String,
    /// A key and its value: an annotation of the Application, or an entry of `argocd-cm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setting: Option<Setting>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Remedy {
    Git,
    Sync,
    ServerSideDiff,
    ArgocdCm,
    Ignore,
    #[serde(other)]
    Other,
}

impl EvidenceSource {
    pub fn description(self) -> &'static str {
        match self {
            Self::ArgoCd => "From Argo CD's own comparison.",
            Self::Inferred => "Inferred without Argo CD's API, so git's values are those of the last sync.",
        }
    }
}

impl Setting {
    /// As it stands in a map of annotations, or in a ConfigMap's data.
    pub fn to_yaml_lines(&self) -> Vec<String> {
        let key = yaml_scalar(&self.key);
        if !self.value.contains(": ") {
            return vec![format!("{key}: {}", yaml_scalar(&self.value))];
        }
        [format!("{key}: |")]
            .into_iter()
            .chain(self.value.lines().map(|line| format!("  {line}")))
            .collect()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.user, &self.manager) {
            (Some(user), Some(manager)) if !user.ends_with(manager) => write!(f, "{user} with {manager}"),
            (Some(user), _) => f.write_str(user),
            (None, manager) => write!(f, "field manager {}", manager.as_deref().unwrap_or("unknown")),
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {} {}", self.field, self.kind, self.name)?;
        match &self.parent {
            Some(parent) => write!(f, ", in the git source of {parent}, which would revert a live edit"),
            None if self.kind == "ApplicationSet" => f.write_str(", which would revert an edit of the Application"),
            None => Ok(()),
        }
    }
}

impl Explanation {
    /// The findings that keep the app OutOfSync.
    pub fn problems(&self) -> impl Iterator<Item = (&ObjectRef, &Finding)> {
        let all = self
            .resources
            .iter()
            .flat_map(|resource| resource.findings.iter().map(move |finding| (&resource.object, finding)));
        all.filter(|(_, finding)| finding.cause != Cause::HandAdded)
    }

    pub fn causes(&self) -> BTreeSet<Cause> {
        self.problems().map(|(_, finding)| finding.cause).collect()
    }

    /// One line that names paths and no values, and fits in an Event.
    pub fn headline(&self) -> String {
        const MAX_LIST_BYTES: usize = 600;
        let mut parts = Vec::new();
        for (object, Finding { cause, differences, .. }) in self.problems() {
            if differences.is_empty() {
                parts.push(format!("{} ({cause})", object.key()));
            }
            for Difference { path, .. } in differences {
                parts.push(format!("{} {path} ({cause})", object.key()));
            }
        }
        let mut named = Vec::new();
        let mut bytes = 0;
        for part in &parts {
            bytes += part.len() + "; ".len();
            if bytes > MAX_LIST_BYTES {
                break;
            }
            named.push(part.clone());
        }
        let omitted: usize = self.problems().map(|(_, finding)| finding.omitted).sum();
        let more = parts.len() - named.len() + omitted;
        if more > 0 {
            named.push(format!("{more} more"));
        }
        format!(
            "Still OutOfSync after a sync: {}. For the cure, run `driftgate explain {}`.",
            named.join("; "),
            self.app
        )
    }
}
