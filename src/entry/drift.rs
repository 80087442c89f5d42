//! What an entry says of drift: its kinds, and the paths of each.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Action, Entry};
use crate::fields::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DriftKind {
    /// A field that git declares.
    Changed,
    /// A person's value in a field that git lacks.
    Added,
    /// An object that git declares.
    Deleted,
    /// An Application's Helm, Kustomize or plugin settings.
    Parameters,
    /// A sync of manifests that came with the request.
    LocalSync,
}

impl DriftKind {
    const ALL: [Self; 5] = [
        Self::Changed,
        Self::Added,
        Self::Deleted,
        Self::Parameters,
        Self::LocalSync,
    ];

    /// The ledger stores these.
    const fn bit(self) -> u8 {
        match self {
            Self::Changed => 1,
            Self::Added => 2,
            Self::Deleted => 4,
            Self::Parameters => 8,
            Self::LocalSync => 16,
        }
    }

    /// Whether it is about the whole object, and not one path. Only git has that, so it takes a sync to undo it.
    pub fn is_of_whole_object(self) -> bool {
        matches!(self, Self::Deleted | Self::LocalSync)
    }

    fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.to_string() == word)
    }
}

impl fmt::Display for DriftKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A set of kinds. In JSON it is a list, and in a flag or a URL `all` or words with commas between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DriftKinds(u8);

impl DriftKinds {
    /// What `deny` refuses, and what an entry's `drift` stands for.
    pub const DECLARED: Self = Self(DriftKind::Changed.bit() | DriftKind::Deleted.bit());

    pub fn all() -> Self {
        DriftKind::ALL.into_iter().collect()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, kind: DriftKind) -> bool {
        self.0 & kind.bit() != 0
    }

    pub fn has_any_of(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn iter(self) -> impl Iterator<Item = DriftKind> {
        DriftKind::ALL.into_iter().filter(move |kind| self.contains(*kind))
    }

    pub fn bits(self) -> i64 {
        self.0.into()
    }
}

impl FromIterator<DriftKind> for DriftKinds {
    fn from_iter<I: IntoIterator<Item = DriftKind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |bits, kind| bits | kind.bit()))
    }
}

impl From<DriftKind> for DriftKinds {
    fn from(kind: DriftKind) -> Self {
        Self(kind.bit())
    }
}

impl FromStr for DriftKinds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut kinds = Self::default();
        for word in text.split(',').map(|word| word.trim().to_lowercase()) {
            kinds.0 |= match DriftKind::named(&word) {
                Some(kind) => kind.bit(),
                None if word == "all" => Self::all().0,
                None => {
                    return Err(format!(
                        "{word:?} is not a kind of drift: use all, or some of changed, added, deleted, parameters and \
                         local-sync"
                    ));
                }
            };
        }
        Ok(kinds)
    }
}

impl fmt::Display for DriftKinds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::all() {
            return f.write_str("all");
        }
        let words: Vec<_> = self.iter().map(|kind| kind.to_string()).collect();
        f.write_str(&words.join(","))
    }
}

impl Serialize for DriftKinds {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_seq(self.iter())
    }
}

/// A kind that only a later release knows is left out.
impl<'de> Deserialize<'de> for DriftKinds {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let words = Vec::<String>::deserialize(input)?;
        Ok(words.iter().filter_map(|word| DriftKind::named(word)).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct DriftPath {
    pub kind: DriftKind,
    pub path: Path,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct EntryDrift {
    #[serde(rename = "driftKinds")]
    pub kinds: DriftKinds,
    /// Without the defaults that followed. An Application's may lie inside a list that `changes` has whole.
    #[serde(rename = "driftPaths", skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<DriftPath>,
}

impl EntryDrift {
    /// For an entry that lists no kinds, as those of release 0.1.0 do.
    pub fn implied_by<V>(entry: &Entry<V>) -> Self {
        if !entry.drift {
            return Self::default();
        }
        let kind = if entry.action == Action::Delete {
            DriftKind::Deleted
        } else {
            DriftKind::Changed
        };
        let declared = entry.changes.iter().filter(|change| change.declared);
        let paths = declared.map(|change| DriftPath {
            kind,
            path: change.path.clone(),
        });
        Self {
            kinds: kind.into(),
            paths: paths.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_read_as_people_type_them() {
        let read = |text: &str| text.parse::<DriftKinds>().map(|kinds| kinds.to_string());
        assert_eq!(read("Local-Sync, added").unwrap(), "added,local-sync");
        assert_eq!(read("all").unwrap(), "all");
        assert!(read("add").unwrap_err().contains("changed, added"));
    }

    #[test]
    fn a_later_releases_kind_does_not_hide_the_others() {
        let kinds: DriftKinds = serde_json::from_str(r#"["melted", "added"]"#).unwrap();
        assert_eq!(kinds, DriftKind::Added.into());
    }
}
