//! The entries of `metadata.managedFields`, which say who owns each field.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::{BadJson, FieldSet, Scanner, fields_v1};

/// Any number of managers may apply to one object. Work that compares them with each other stops at this many.
pub(crate) const MAX_MANAGERS: usize = 128;

/// One entry of `metadata.managedFields`.
#[derive(Debug, Default)]
pub struct ManagedEntry<'a> {
    pub manager: Cow<'a, str>,
    pub operation: Cow<'a, str>,
    pub api_version: Cow<'a, str>,
    pub subresource: Cow<'a, str>,
    pub time: Option<&'a str>,
    fields_v1: Option<&'a str>,
    parsed: OnceLock<FieldSet>,
}

impl<'a> ManagedEntry<'a> {
    /// `other_version` has the entries of another version of the object. Most are unchanged, and need no scan.
    pub(super) fn read(scanner: &mut Scanner<'a>, other_version: &[Self]) -> Result<Self, BadJson> {
        let mut entry = Self::default();
        scanner.members(|scanner, name| {
            match &*name {
                "manager" => entry.manager = scanner.text()?,
                "operation" => entry.operation = scanner.text()?,
                "apiVersion" => entry.api_version = scanner.text()?,
                "subresource" => entry.subresource = scanner.text()?,
                "time" => entry.time = scanner.parse()?,
                "fieldsV1" => {
                    // `subresource` comes later in the text, so the entry of a subresource matches only by name.
                    let counterpart = other_version
                        .iter()
                        .find(|other| other.is_same_manager(&entry))
                        .or_else(|| other_version.iter().find(|other| other.manager == entry.manager));
                    let expected = counterpart.and_then(|other| other.fields_v1);
                    entry.fields_v1 = scanner.optional(|scanner| scanner.raw_expecting(expected))?;
                }
                _ => scanner.skip()?,
            }
            Ok(())
        })?;
        Ok(entry)
    }

    pub fn is_apply(&self) -> bool {
        self.operation == "Apply"
    }

    /// Whether the API server counts both as the same manager.
    pub fn is_same_manager(&self, other: &ManagedEntry) -> bool {
        self.manager_id() == other.manager_id()
    }

    fn manager_id(&self) -> [&str; 4] {
        let api_version = if self.is_apply() { "" } else { &self.api_version };
        [&self.manager, &self.operation, &self.subresource, api_version]
    }

    /// Each manager's entry before and after a write: first those that have one after, and then those that are gone.
    pub(crate) fn paired<'e>(before: &'e [Self], after: &'e [Self]) -> Vec<(Option<&'e Self>, Option<&'e Self>)> {
        let by_manager = |entries: &'e [Self]| -> BTreeMap<_, _> {
            entries.iter().rev().map(|entry| (entry.manager_id(), entry)).collect()
        };
        let old = by_manager(before);
        let new = by_manager(after);
        let remaining = after
            .iter()
            .map(|entry| (old.get(&entry.manager_id()).copied(), Some(entry)));
        let gone = before.iter().filter(|entry| !new.contains_key(&entry.manager_id()));
        remaining.chain(gone.map(|entry| (Some(entry), None))).collect()
    }

    pub fn fields_text(&self) -> &str {
        self.fields_v1.unwrap_or("{}")
    }

    /// The paths that the entry owns: none, if they cannot be read.
    pub fn fields(&self) -> &FieldSet {
        self.parsed
            .get_or_init(|| FieldSet::parse(self.fields_text()).unwrap_or_default())
    }

    /// The paths that a manager lost and gained from one version of its entry to the next.
    pub(crate) fn moves(old: Option<&Self>, new: Option<&Self>) -> [FieldSet; 2] {
        let [old, new] = [old, new].map(|entry| entry.map_or("{}", Self::fields_text));
        fields_v1::differences(old, new).unwrap_or_default()
    }
}
