//! An Application's `status.resources`, packed: a large installation lists half a million of them.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

use crate::fields::Object;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum SyncStatus {
    Synced,
    OutOfSync,
    /// Also a hook, which has no status.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Names an object as Argo CD does: without a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceKey<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> ResourceKey<'a> {
    pub fn of(object: &'a Object) -> Self {
        Self {
            group: object.group(),
            kind: &object.kind,
            namespace: &object.meta.namespace,
            name: &object.meta.name,
        }
    }
}

impl fmt::Display for ResourceKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.namespace {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// One item of `status.resources`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed<'a> {
    pub key: ResourceKey<'a>,
    pub version: &'a str,
    pub status: SyncStatus,
    /// It is live but no longer in git.
    pub requires_pruning: bool,
}

/// A [`Listed`] whose names lie between two offsets of [`Resources::text`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Packed {
    start: u32,
    end: u32,
    status: SyncStatus,
    requires_pruning: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// `group/version/kind/namespace/name` of each, end to end.
    text: Box<str>,
    /// Sorted by key.
    items: Box<[Packed]>,
}

impl Resources {
    fn unpack(&self, item: &Packed) -> Listed<'_> {
        let mut parts = self
            .text
            .get(item.start as usize..item.end as usize)
            .unwrap_or_default()
            .splitn(5, '/');
        let [group, version, kind, namespace, name] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let key = ResourceKey {
            group,
            kind,
            namespace,
            name,
        };
        Listed {
            key,
            version,
            status: item.status,
            requires_pruning: item.requires_pruning,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        self.items.iter().map(|item| self.unpack(item))
    }

    pub fn get(&self, key: ResourceKey) -> Option<Listed<'_>> {
        let index = self
            .items
            .binary_search_by(|item| self.unpack(item).key.cmp(&key))
            .ok()?;
        self.items.get(index).map(|item| self.unpack(item))
    }

    pub fn out_of_sync(&self) -> impl Iterator<Item = Listed<'_>> {
        self.items
            .iter()
            .filter(|item| item.status == SyncStatus::OutOfSync)
            .map(|item| self.unpack(item))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct WireResource<'a> {
            #[serde(borrow)]
            group: Cow<'a, str>,
            #[serde(borrow)]
            version: Cow<'a, str>,
            #[serde(borrow)]
            kind: Cow<'a, str>,
            #[serde(borrow)]
            namespace: Cow<'a, str>,
            #[serde(borrow)]
            name: Cow<'a, str>,
            status: SyncStatus,
            requires_pruning: bool,
        }

        let mut all: Vec<WireResource> = super::or_default(input)?;
        all.sort_by(|a, b| (&a.group, &a.kind, &a.namespace, &a.name).cmp(&(&b.group, &b.kind, &b.namespace, &b.name)));
        let mut text = String::new();
        let mut items = Vec::with_capacity(all.len());
        let offset = |text: &String| u32::try_from(text.len()).map_err(serde::de::Error::custom);
        for WireResource {
            group,
            version,
            kind,
            namespace,
            name,
            status,
            requires_pruning,
        } in all
        {
            let start = offset(&text)?;
            text.extend([&*group, "/", &version, "/", &kind, "/", &namespace, "/", &name]);
            items.push(Packed {
                start,
                end: offset(&text)?,
                status,
                requires_pruning,
            });
        }
        Ok(Self {
            text: text.as_str().into(),
            items: items.into(),
        })
    }
}
