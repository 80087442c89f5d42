//! An entry with all its fields: those of [`Entry`], which is public and so cannot grow, and those that came after it.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Action, Entry, EntryDrift, JsonValue, Outcome, is_default};
use crate::argocd::Writer;
use crate::seal::Seal;

/// An entry whose values are still JSON text. Parsed, a value can take eighty times as much memory.
pub(crate) type RawEntry = FullEntry<Box<RawValue>>;

/// The operation of an entry that has a seal. To [`Action`], which cannot grow, it is another.
pub(crate) const SEAL: &str = "seal";

#[derive(Clone, Debug)]
pub(crate) struct FullEntry<V = Value> {
    pub base: Entry<V>,
    pub drift_detail: EntryDrift,
    pub cascade: EntryCascade,
    pub audit: EntryAudit,
}

/// What an auditor needs beside the write itself.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct EntryAudit {
    /// Its app's, at that time.
    #[serde(skip_serializing_if = "is_default")]
    pub project: String,
    #[serde(skip_serializing_if = "is_default")]
    pub places: Vec<Place>,
    /// The sealed entry of the same write, whose outcome has turned out wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrects: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seal: Option<Box<Seal>>,
}

/// What it takes to undo a change exactly, beside its values. `change` is an index of the entry's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(untagged)]
pub(crate) enum Place {
    /// Where its list had the item that was removed.
    Removed { change: usize, index: usize },
    /// The field was added below an empty map or list, whose path has this many steps.
    Added { change: usize, depth: usize },
}

impl<V: JsonValue> Serialize for FullEntry<V> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(bound = "V: JsonValue")]
        struct Parts<'e, V> {
            #[serde(flatten)]
            base: &'e Entry<V>,
            #[serde(flatten)]
            drift_detail: &'e EntryDrift,
            #[serde(flatten)]
            cascade: &'e EntryCascade,
            #[serde(flatten)]
            audit: &'e EntryAudit,
        }
        let Self {
            base,
            drift_detail,
            cascade,
            audit,
        } = self;
        let parts = Parts {
            base,
            drift_detail,
            cascade,
            audit,
        };
        if audit.seal.is_none() {
            return parts.serialize(output);
        }
        let mut json = serde_json::to_value(parts).map_err(ser::Error::custom)?;
        json_patch::merge(&mut json, &serde_json::json!({"operation": SEAL}));
        json.serialize(output)
    }
}

/// Its place among the deletions that one deletion brought about.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct EntryCascade {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// How many deletions have this entry as their cause.
    #[serde(skip_serializing_if = "is_default")]
    pub caused: i64,
}

/// The deletion that began a cascade.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Cause {
    pub id: i64,
    /// Its inferred user, if it has one.
    pub user: String,
}

impl<V> FullEntry<V> {
    pub fn operation(&self) -> String {
        if self.audit.seal.is_some() {
            SEAL.into()
        } else {
            self.base.action.to_string()
        }
    }

    /// A seal, or Argo CD's controller setting and clearing an Application's `operation`. A person's sync is none.
    pub fn is_bookkeeping(&self) -> bool {
        let is_of_a_sync = self.object.is_application()
            && self.action == Action::Update
            && self.writer == Some(Writer::ArgoCd)
            && self.outcome != Outcome::Denied
            && self.changes.iter().all(|change| change.path.is_under(&["operation"]));
        is_of_a_sync || self.audit.seal.is_some()
    }

    /// Whether it is drift of any kind. The field `drift` stands for only two of them.
    pub fn has_drift(&self) -> bool {
        !self.drift_detail.kinds.is_empty()
    }
}

impl<V: JsonValue> FullEntry<V> {
    /// serde's `flatten` cannot leave a value as text, so each part reads the JSON for itself.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        let mut entry = Self::from(serde_json::from_str::<Entry<V>>(json)?);
        // Few entries have these parts, and a search is far quicker than a second reading.
        if json.contains(r#""driftKinds":[""#)
            && let Ok(drift_detail) = serde_json::from_str(json)
        {
            entry.drift_detail = drift_detail;
        }
        if json.contains(r#""cause"#) {
            entry.cascade = serde_json::from_str(json).unwrap_or_default();
        }
        if [r#""project":"#, r#""places":"#, r#""seal":"#, r#""corrects":"#]
            .iter()
            .any(|key| json.contains(key))
        {
            entry.audit = serde_json::from_str(json).unwrap_or_default();
        }
        Ok(entry)
    }
}

impl<V> From<Entry<V>> for FullEntry<V> {
    fn from(base: Entry<V>) -> Self {
        Self {
            drift_detail: EntryDrift::implied_by(&base),
            cascade: EntryCascade::default(),
            audit: EntryAudit::default(),
            base,
        }
    }
}

impl<V> Deref for FullEntry<V> {
    type Target = Entry<V>;

    fn deref(&self) -> &Entry<V> {
        &self.base
    }
}

impl<V> DerefMut for FullEntry<V> {
    fn deref_mut(&mut self) -> &mut Entry<V> {
        &mut self.base
    }
}

impl<'de, V: JsonValue> Deserialize<'de> for FullEntry<V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::from_json(Box::<RawValue>::deserialize(input)?.get()).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_back(entry: &Value) -> Value {
        json!(RawEntry::from_json(&entry.to_string()).unwrap())
    }

    #[test]
    fn kinds_and_paths_read_back() {
        let paths = json!([{"kind": "added", "path": "data.b"}]);
        let entry = read_back(&json!({"driftKinds": ["added"], "driftPaths": paths}));
        assert_eq!(
            (&entry["driftKinds"], &entry["driftPaths"]),
            (&json!(["added"]), &paths)
        );
    }

    #[test]
    fn an_entry_of_the_first_release_gets_its_kinds_from_its_flag() {
        let kinds = |entry| read_back(&entry)["driftKinds"].take();
        assert_eq!(kinds(json!({"operation": "delete", "drift": true})), json!(["deleted"]));
        assert_eq!(kinds(json!({"operation": "update", "drift": true})), json!(["changed"]));
        assert_eq!(kinds(json!({"operation": "update"})), json!([]));
    }
}
