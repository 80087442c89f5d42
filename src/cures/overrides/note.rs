//! The override note: the annotation that says which keys to keep, and what the template had for them.
//!
//! It holds no override's value. That is the live one, so an update made while driftgate was down is kept too.
//! Fields that came after the first release are optional, and that release passes over them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::argocd::Tool;

const VERSION: u32 = 1;

/// What the template has for a key.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Base {
    /// The owner has not written since the override began.
    Unknown,
    Absent,
    Entry(Value),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Override {
    /// Names the source within the Application that carries the note.
    pub source: String,
    pub tool: Tool,
    pub key: String,
    pub base: Base,
    /// The template's Kustomize entry that the updater replaced with one under another key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub displaced: Option<String>,
    /// Keys of one image in one source end together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// What the latest change replaced, unless that was the template's value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Base>,
    pub by: String,
    pub at: Timestamp,
}

/// What an updater may not write. It can outlast the override, as after a rollback to the template's value.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Restriction {
    pub kind: RestrictionKind,
    pub source: String,
    pub tool: Tool,
    /// By key. An image's name and tag are rejected only together.
    pub values: BTreeMap<String, String>,
    pub by: String,
    pub reason: String,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RestrictionKind {
    /// Any other value.
    Pinned,
    /// These values, which were rolled back.
    Rejected,
}

impl Override {
    /// Whether the two are for the same key or the same image, in one source.
    pub fn ends_together_with(&self, other: &Self) -> bool {
        self.source == other.source
            && self.tool == other.tool
            && (self.key == other.key || (self.image.is_some() && self.image == other.image))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadNote {
    #[error("the override note is damaged")]
    Damaged,
    #[error("the override note has format {0}, from a later driftgate")]
    Newer(u32),
}

#[derive(Deserialize, Serialize)]
struct Note<T> {
    v: u32,
    #[serde(default)]
    overrides: T,
    #[serde(default, skip_serializing_if = "Vec::is_empty", skip_deserializing)]
    restrictions: Vec<Restriction>,
}

/// Empty if the note cannot be read.
pub fn read_restrictions(text: &str) -> Vec<Restriction> {
    let note: Value = serde_json::from_str(text).unwrap_or_default();
    let listed = note.get("restrictions").filter(|_| read(text).is_ok());
    listed
        .and_then(|listed| Vec::deserialize(listed).ok())
        .unwrap_or_default()
}

pub fn read(text: &str) -> Result<Vec<Override>, BadNote> {
    let note: Note<Value> = serde_json::from_str(text).map_err(|_| BadNote::Damaged)?;
    match note.v {
        VERSION => serde_json::from_value(note.overrides).map_err(|_| BadNote::Damaged),
        0 => Err(BadNote::Damaged),
        newer => Err(BadNote::Newer(newer)),
    }
}

/// The same overrides always give the same text. If it changed, the owner would write again, without end.
pub fn write(overrides: &[Override], restrictions: Vec<Restriction>) -> Option<String> {
    if overrides.is_empty() && restrictions.is_empty() {
        return None;
    }
    serde_json::to_string(&Note {
        v: VERSION,
        overrides,
        restrictions,
    })
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored in users' clusters. It must read for ever.
    const FORMAT_1: &str = r#"{"v":1,"overrides":[{"source":"name=web","tool":"kustomize","key":"a.io/web","base":"absent","displaced":"web:1","image":"a.io/web","by":"u","at":"2027-01-05T09:30:00Z"},{"source":"ref=x","tool":"helm","key":"image.tag","base":{"entry":{"name":"image.tag","value":"1"}},"by":"u","at":"2027-01-05T09:30:00Z"}]}"#;

    #[test]
    fn format_1_reads_and_writes_back_the_same() {
        assert_eq!(write(&read(FORMAT_1).unwrap(), Vec::new()).as_deref(), Some(FORMAT_1));
    }

    #[test]
    fn a_later_format_is_not_mistaken_for_damage() {
        assert_eq!(read(r#"{"v":2,"other":[]}"#), Err(BadNote::Newer(2)));
        for text in ["", "[]", r#"{"v":1,"overrides":[{}]}"#] {
            assert_eq!(read(text), Err(BadNote::Damaged));
        }
    }
}
