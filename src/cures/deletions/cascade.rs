//! Ties a deletion to the one that caused it.
//!
//! Admission knows only what may have caused it: the object's Namespace, its owners or its app. Settling looks in the
//! ledger for a deletion of one of those **holders**.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::admission::{Verb, Write};
use crate::argocd::{AppId, Application, SyncStatus, Writer};
use crate::drift::{Compared, DriftRecord, Effect};
use crate::entry::{Action, Entry, ObjectRef, Outcome, is_default};
use crate::fields::Path;
use crate::k8s::{Resource, object_url};

const MAX_OWNERS: usize = 4;
/// Past this many, a gap stands for the rest.
const MAX_INSTANCES: usize = 20_000;

/// The ledger keeps it beside an entry until that is settled, and never shows it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CascadeRecord {
    /// What other records call the object, if this entry deletes it.
    #[serde(skip)]
    pub key: String,
    /// The keys of what may have caused it, the likeliest first.
    pub holders: Vec<String>,
    /// When the object was made. A Namespace that was deleted before then is another of the same name.
    pub created: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub instances: Instances,
}

/// The managed objects that go with a CRD.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Instances {
    group: String,
    kind: String,
    resource: String,
    listed: Vec<Instance>,
    omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    app: AppId,
    project: String,
    version: String,
    namespace: String,
    name: String,
    is_declared: bool,
    compared: Compared,
}

fn namespace_key(cluster: &str, name: &str) -> String {
    format!("{name} in {cluster}")
}

impl CascadeRecord {
    /// None unless the write deletes its object, or is a controller's part in that.
    pub fn of(write: &Write) -> Option<Self> {
        let meta = &write.subject.meta;
        if write.request.operation != Verb::Delete {
            let is_clean_up = meta.terminating && !write.is_by_person();
            return Some(Self {
                holders: vec![own_key(write)],
                ..Self::default()
            })
            .filter(|_| is_clean_up);
        }
        Some(Self {
            key: own_key(write),
            holders: holders(write),
            created: write.subject.created().unwrap_or_default(),
            instances: instances(write).unwrap_or_default(),
        })
    }

    /// For an object that went with the holder of this key.
    pub fn caused_by(key: &str) -> Self {
        Self {
            holders: vec![key.to_owned()],
            ..Self::default()
        }
    }
}

/// A Namespace's objects know only its name.
fn own_key(write: &Write) -> String {
    let meta = &write.subject.meta;
    if write.subject.is("", "Namespace") {
        namespace_key(&write.config().cluster, &meta.name)
    } else {
        meta.uid.to_string()
    }
}

fn holders(write: &Write) -> Vec<String> {
    let owners = write.subject.owners().iter().take(MAX_OWNERS);
    let mut keys: Vec<_> = owners
        .filter_map(|owner| Some(owner.get("uid")?.as_str()?.to_owned()))
        .collect();
    match write.writer {
        // The garbage collector or the namespace controller, which may share one user.
        Writer::System if !write.subject.meta.namespace.is_empty() => {
            keys.push(namespace_key(&write.config().cluster, &write.subject.meta.namespace));
            keys
        }
        Writer::System | Writer::ApplicationSet => keys,
        Writer::ArgoCd => write.app.iter().map(|app| app.uid.clone()).collect(),
        Writer::Updater | Writer::Driftgate | Writer::Other => Vec::new(),
    }
}

fn instances(write: &Write) -> Option<Instances> {
    if !write.subject.is("apiextensions.k8s.io", "CustomResourceDefinition") {
        return None;
    }
    let text = |path: &[&str]| write.subject.get(&Path::of(path.iter().copied()))?.as_str();
    let group = text(&["spec", "group"])?;
    let kind = text(&["spec", "names", "kind"])?;
    let of_app = |app: &Application| -> Vec<Instance> {
        let of_kind = app
            .resources
            .iter()
            .filter(|listed| (listed.key.group, listed.key.kind) == (group, kind));
        let instances = of_kind.map(|listed| Instance {
            app: app.id.clone(),
            project: app.project.clone(),
            version: listed.version.into(),
            namespace: listed.key.namespace.into(),
            name: listed.key.name.into(),
            is_declared: !listed.requires_pruning,
            compared: Compared {
                revisions: app.revisions.clone(),
                was_listed: true,
                was_out_of_sync: listed.status != SyncStatus::Synced,
            },
        });
        instances.collect()
    };
    let apps = write
        .snapshot
        .apps
        .iter()
        .filter(|app| app.deploys_here(write.config()));
    let mut all = apps.flat_map(|app| of_app(app));
    Some(Instances {
        group: group.into(),
        kind: kind.into(),
        resource: text(&["spec", "names", "plural"])?.into(),
        listed: all.by_ref().take(MAX_INSTANCES).collect(),
        omitted: all.count(),
    })
}

impl Instances {
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    /// An entry for each, with its project. The API server deletes them without admission. `crd` is the entry of the CRD's deletion.
    pub fn entries<V>(&self, crd: &Entry<V>) -> impl Iterator<Item = (Entry, &str, Option<DriftRecord>)> {
        let why = "More objects went with a CRD than can be listed";
        let gap = Some(Entry::gap(&crd.cluster, crd.time, crd.time, why)).filter(|_| self.omitted > 0);
        let entries = self.listed.iter().map(|instance| {
            (
                self.entry(instance, crd),
                &*instance.project,
                Some(self.drift(instance, crd)),
            )
        });
        entries.chain(gap.map(|gap| (gap, "", None)))
    }

    fn entry<V>(&self, instance: &Instance, crd: &Entry<V>) -> Entry {
        // An app also lists what git declares and the cluster lacks.
        let may_have_been_missing = instance.is_declared && instance.compared.was_out_of_sync;
        Entry {
            time: crd.time,
            cluster: crd.cluster.clone(),
            user: crd.user.clone(),
            groups: crd.groups.clone(),
            writer: crd.writer,
            app: Some(instance.app.clone()),
            action: Action::Delete,
            outcome: if may_have_been_missing {
                Outcome::Unknown
            } else {
                crd.outcome
            },
            drift: instance.is_declared,
            object: ObjectRef {
                group: self.group.clone(),
                kind: self.kind.clone(),
                namespace: instance.namespace.clone(),
                name: instance.name.clone(),
            },
            ..Entry::default()
        }
    }

    fn drift<V>(&self, instance: &Instance, crd: &Entry<V>) -> DriftRecord {
        let resource = Resource {
            group: self.group.as_str().into(),
            version: instance.version.as_str().into(),
            resource: self.resource.as_str().into(),
        };
        DriftRecord {
            effect: if instance.is_declared {
                Effect::DeleteDeclared
            } else {
                Effect::Delete
            },
            is_by_person: crd.is_by_person(),
            api_version: format!("{}/{}", self.group, instance.version),
            url: object_url(&resource, &instance.namespace, &instance.name),
            compared: instance.compared.clone(),
            ..DriftRecord::default()
        }
    }
}
