//! A place in the two versions of an object. Unlike a [`Path`], it goes on into lists that have no keys.

use std::fmt;

use serde_json::Value;

use crate::fields::{Path, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Git,
    Live,
}

/// A list item, which may stand at different places on the two sides, or be on only one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub git: Option<usize>,
    pub live: Option<usize>,
    /// What tells it from its siblings, if anything does.
    pub name: Option<Step>,
    /// Whether Kubernetes merges the list item by item. If not, the list is atomic.
    pub keyed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiffStep {
    Field(String),
    Item(Item),
}

impl DiffStep {
    pub fn get<'v>(&self, side: Side, parent: &'v Value) -> Option<&'v Value> {
        match (self, side) {
            (Self::Field(name), _) => parent.get(name),
            (Self::Item(item), Side::Git) => parent.get(item.git?),
            (Self::Item(item), Side::Live) => parent.get(item.live?),
        }
    }

    /// Like [`DiffStep::get`], in another version of that side, where the item may have moved.
    pub fn find<'v>(&self, side: Side, parent: &'v Value) -> Option<&'v Value> {
        match self {
            Self::Item(Item { name: Some(name), .. }) => name.get(parent),
            _ => self.get(side, parent),
        }
    }

    pub fn as_field(&self) -> Option<&str> {
        match self {
            Self::Field(name) => Some(name),
            Self::Item(_) => None,
        }
    }

    fn as_step(&self) -> Option<Step> {
        match self {
            Self::Field(name) => Some(Step::field(name)),
            Self::Item(item) if item.keyed => item.name.clone(),
            Self::Item(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiffPath(pub Vec<DiffStep>);

impl DiffPath {
    pub fn get<'v>(&self, side: Side, root: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(root, |value, step| step.get(side, value))
    }

    pub fn find<'v>(&self, side: Side, root: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(root, |value, step| step.find(side, value))
    }

    pub fn join(&self, step: DiffStep) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    /// What `managedFields` and the ledger know it by: its own path, or that of the atomic list that it is in.
    pub fn field_path(&self) -> Path {
        self.0.iter().map_while(DiffStep::as_step).collect()
    }

    pub fn is_in_atomic_list(&self) -> bool {
        self.0
            .iter()
            .any(|step| matches!(step, DiffStep::Item(item) if !item.keyed))
    }

    pub fn is_in_list(&self) -> bool {
        self.0.iter().any(|step| matches!(step, DiffStep::Item(_)))
    }

    /// The last field's name. None for a whole list item.
    pub fn field(&self) -> Option<&str> {
        self.0.last()?.as_field()
    }

    /// Its fields, with None for any item of a list.
    pub fn pattern(&self) -> Vec<Option<&str>> {
        self.0.iter().map(DiffStep::as_field).collect()
    }
}

impl fmt::Display for DiffPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            let text = match step {
                DiffStep::Field(name) => Step::field(name).to_string(),
                DiffStep::Item(Item { name: Some(name), .. }) => name.to_string(),
                DiffStep::Item(item) => format!("[{}]", item.live.or(item.git).unwrap_or_default()),
            };
            if index > 0 && !text.starts_with('[') {
                f.write_str(".")?;
            }
            f.write_str(&text)?;
        }
        Ok(())
    }
}
