//! The ledger's entry. Its JSON is a public format: fields may be added, never changed or removed.

use std::fmt;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Evidence, JsonValue};
use crate::argocd::{AppId, ResourceKey, Writer, names};
use crate::fields::Path;

/// Stands in a [`SyncOrigin`] for manifests that came with the request.
pub(crate) const LOCAL_REVISION: &str = "local";

pub(crate) type RawChange = Change<Box<RawValue>>;

/// What an entry is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
    Override,
    Prune,
    Stamp,
    Refresh,
    Rescue,
    Explain,
    Unlock,
    Gap,
    Start,
    Stop,
    Off,
    On,
    /// Written by a later release.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Admitted, and not yet settled.
    #[default]
    Pending,
    Stored,
    Denied,
    NotStored,
    /// Something happened that driftgate did not see.
    Gap,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Allowed,
    Warned,
    Denied,
}

macro_rules! display_as_json {
    ($($type:ty),+) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

display_as_json!(Action, Outcome, Verdict);

/// Its strings are all empty in an entry that is about no object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct ObjectRef {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn application(app: &AppId) -> Self {
        ResourceKey {
            group: names::GROUP,
            kind: "Application",
            namespace: app.namespace(),
            name: app.name(),
        }
        .into()
    }

    pub(crate) fn is_application(&self) -> bool {
        self.group == names::GROUP && self.kind == "Application"
    }

    pub fn key(&self) -> ResourceKey<'_> {
        ResourceKey {
            group: &self.group,
            kind: &self.kind,
            namespace: &self.namespace,
            name: &self.name,
        }
    }
}

impl From<ResourceKey<'_>> for ObjectRef {
    fn from(
        ResourceKey {
            group,
            kind,
            namespace,
            name,
        }: ResourceKey,
    ) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

/// One changed path. The values are redacted, and null where the path is absent.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default = "Change::empty", bound = "V: JsonValue")]
pub struct Change<V = Value> {
    pub path: Path,
    pub before: V,
    pub after: V,
    pub declared: bool,
}

impl Change {
    /// Names the path that a cure's entry is about, without values.
    pub(crate) fn at(path: Path) -> Self {
        Self {
            path,
            before: Value::Null,
            after: Value::Null,
            declared: false,
        }
    }
}

impl<V: JsonValue> Change<V> {
    fn empty() -> Self {
        Self {
            path: Path::default(),
            before: V::default(),
            after: V::default(),
            declared: false,
        }
    }
}

/// For parsed values only, so that `Change::default()` needs no type.
impl Default for Change {
    fn default() -> Self {
        Self::empty()
    }
}

/// The paths that one field manager gained and lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct OwnerChange {
    pub manager: String,
    pub operation: String,
    pub gained: Vec<Path>,
    pub lost: Vec<Path>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncOrigin {
    /// One for each source, joined by commas.
    pub revision: String,
    pub started_by: String,
}

impl SyncOrigin {
    /// Argo CD names nobody if it runs without authentication.
    pub(crate) fn starter(&self) -> &str {
        if self.started_by.is_empty() {
            "an unknown user"
        } else {
            &self.started_by
        }
    }
}

/// A later release may have more kinds of writer or verdict, and shares the ledger during an upgrade.
fn default_if_unknown<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(input: D) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(input)?).unwrap_or_default())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default = "Entry::empty", rename_all = "camelCase", bound = "V: JsonValue")]
pub struct Entry<V = Value> {
    /// Zero until the ledger has it.
    pub id: i64,
    /// Its place in the order in which entries were settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<i64>,
    pub time: Timestamp,
    pub cluster: String,
    pub user: Option<String>,
    /// The person behind a write by `argocd-server`, going by Argo CD's Events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inferred_user: Option<String>,
    pub groups: Vec<String>,
    pub manager: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "default_if_unknown")]
    pub writer: Option<Writer>,
    pub app: Option<AppId>,
    #[serde(rename = "operation")]
    pub action: Action,
    pub outcome: Outcome,
    #[serde(deserialize_with = "default_if_unknown")]
    pub verdict: Verdict,
    /// It changes a field that git declares, or deletes such an object.
    pub drift: bool,
    pub object: ObjectRef,
    #[serde(skip_serializing_if = "is_default")]
    pub subresource: String,
    pub changes: Vec<Change<V>>,
    /// How many more changes there were than the entry lists.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub owners: Vec<OwnerChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync: Option<SyncOrigin>,
    /// A deleted object, redacted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_state: Option<V>,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// The cure was in `observe`: this is what it would have done.
    #[serde(skip_serializing_if = "is_default")]
    pub observed: bool,
    /// The uid of the review, which the Kubernetes audit log has too.
    #[serde(skip_serializing_if = "is_default")]
    pub review: String,
    /// How many admission calls it took, if the API server retried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<i64>,
    /// How many of a controller's like writes it stands for, if several, or how many entries a gap lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<i64>,
    /// When the gap, or the first of the like writes, began. It ends at `time`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// What settling needs. It stays in the ledger only until then.
    #[serde(skip)]
    pub evidence: Option<Evidence>,
}

impl<V> Entry<V> {
    pub(crate) fn is_by_person(&self) -> bool {
        let username = self.user.as_deref().unwrap_or_default();
        self.writer
            .is_some_and(|writer| writer.is_person(username, self.manager.as_deref()))
    }

    /// Whether the write set its object to what git or a template has.
    pub(crate) fn comes_from_git(&self) -> bool {
        let is_application = self.object.is_application();
        // Whatever Argo CD creates comes from git, under either of its field managers.
        let manager = self.manager.as_deref().filter(|_| self.action != Action::Create);
        self.writer
            .is_some_and(|writer| writer.renders(is_application, manager))
    }

    pub(crate) fn empty() -> Self {
        Self {
            id: 0,
            seq: None,
            time: Timestamp::default(),
            cluster: String::new(),
            user: None,
            inferred_user: None,
            groups: Vec::new(),
            manager: None,
            writer: None,
            app: None,
            action: Action::default(),
            outcome: Outcome::default(),
            verdict: Verdict::default(),
            drift: false,
            object: ObjectRef::default(),
            subresource: String::new(),
            changes: Vec::new(),
            omitted: 0,
            owners: Vec::new(),
            sync: None,
            last_state: None,
            message: String::new(),
            observed: false,
            review: String::new(),
            attempts: None,
            count: None,
            since: None,
            evidence: None,
        }
    }
}

/// For parsed values only, so that `Entry::default()` needs no type.
impl Default for Entry {
    fn default() -> Self {
        Self::empty()
    }
}

impl Entry<Box<RawValue>> {
    /// About how much memory its values take once they are parsed.
    pub(crate) fn parsed_bytes(&self) -> usize {
        let values = self.changes.iter().flat_map(|change| [&change.before, &change.after]);
        values.chain(&self.last_state).map(JsonValue::parsed_bytes).sum()
    }

    /// None if a value is nested too deeply.
    pub(crate) fn parse(&self) -> Option<Entry> {
        serde_json::from_slice(&serde_json::to_vec(self).ok()?).ok()
    }
}

impl Entry {
    /// Something that driftgate itself did, so there is nothing to settle.
    pub fn own(action: Action, cluster: &str, time: Timestamp, message: impl Into<String>) -> Self {
        Self {
            time,
            cluster: cluster.to_owned(),
            user: Some(names::DRIFTGATE_MANAGER.into()),
            writer: Some(Writer::Driftgate),
            action,
            outcome: Outcome::Stored,
            message: message.into(),
            ..Self::default()
        }
    }

    /// A time in which writes may have gone unrecorded.
    pub fn gap(cluster: &str, since: Timestamp, until: Timestamp, why: impl Into<String>) -> Self {
        let own = Self::own(Action::Gap, cluster, until, why);
        Self {
            user: None,
            writer: None,
            outcome: Outcome::Gap,
            since: Some(since),
            ..own
        }
    }

    pub fn about_app(self, app: &AppId) -> Self {
        Self {
            app: Some(app.clone()),
            object: ObjectRef::application(app),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_of_a_later_release_leave_the_rest_readable() {
        let json = r#"{"user":"alice","writer":"new","operation":"new","outcome":"new","verdict":"new","new":1}"#;
        let entry: Entry = serde_json::from_str(json).unwrap();
        assert_eq!(entry.user.as_deref(), Some("alice"));
        assert_eq!(
            (entry.writer, entry.action, entry.outcome),
            (None, Action::Other, Outcome::Unknown)
        );
    }
}
