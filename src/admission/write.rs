//! A request, with what every decision needs to know about it: whose object it is, and who is writing.

use std::hash::Hash;

use jiff::Timestamp;

use super::{Request, Verb};
use crate::argocd::{AppId, Application, Ignored, ResourceKey, Snapshot, Writer, names};
use crate::config::Config;
use crate::entry::{Action, Entry, Evidence, LOCAL_REVISION, Redactor, Role, SyncOrigin};
use crate::fields::{ManagedEntry, Object, Path};
use crate::k8s::object_url;

/// These are recorded even if no app manages them.
const ARGOCD_KINDS: [&str; 3] = ["Application", "ApplicationSet", "AppProject"];

pub(crate) struct Write<'a> {
    pub request: &'a Request<'a>,
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
    /// The object as it stands, or as it will if it is new. For a Scale, the scaled object.
    pub subject: &'a Object<'a>,
    /// The Application that manages it. Only Argo CD's own kinds and some deletions get this far without one.
    pub app: Option<&'a Application>,
    pub writer: Writer,
    pub manager: Option<&'a str>,
}

/// The manager whose entry this write made or renewed.
fn writing_manager<'a>(request: &'a Request<'a>) -> Option<&'a str> {
    let before = request
        .old_object
        .as_ref()
        .map_or(&[][..], |old| &old.meta.managed_fields);
    let is_renewed = |old: Option<&ManagedEntry>, entry: &ManagedEntry| match old {
        Some(old) if old.time == entry.time => {
            let [_, gained] = ManagedEntry::moves(Some(old), Some(entry));
            !gained.is_empty()
        }
        _ => entry.manager != "before-first-apply",
    };
    let pairs = ManagedEntry::paired(before, &request.object.as_ref()?.meta.managed_fields);
    let renewed = pairs
        .into_iter()
        .filter_map(|(old, new)| new.filter(|entry| is_renewed(old, entry)));
    renewed
        .map(|entry| &*entry.manager)
        .find(|manager| *manager != names::STAMP_MANAGER)
}

/// A Scale has `managedFields` only in the mutating phase, and none for its count if that is zero.
fn scaling_manager<'a>(request: &'a Request<'a>) -> Option<&'a str> {
    let replicas = Path::of(["spec", "replicas"]);
    let mut owners = request.object.as_ref()?.meta.managed_fields.iter();
    owners
        .find(|owner| owner.fields().contains(&replicas))
        .map(|owner| &*owner.manager)
}

/// Whether it deletes a CRD, whose instances go without admission, or a Namespace that an app uses or is in.
fn deletes_holder(request: &Request, subject: &Object, snapshot: &Snapshot) -> bool {
    let name = &*subject.meta.name;
    let is_here = |app: &Application| app.deploys_here(&snapshot.config);
    let has_managed_objects = || {
        snapshot.apps.listing_in(name).any(|app| is_here(app))
            || snapshot
                .apps
                .iter()
                .any(|app| app.id.namespace() == name || (app.destination.namespace == name && is_here(app)))
    };
    request.operation == Verb::Delete
        && (subject.is("apiextensions.k8s.io", "CustomResourceDefinition")
            || (subject.is("", "Namespace") && has_managed_objects()))
}

impl<'a> Write<'a> {
    /// None if the object is none of driftgate's business.
    pub fn new(
        request: &'a Request<'a>,
        parent: Option<&'a Object<'a>>,
        snapshot: &'a Snapshot,
        now: Timestamp,
    ) -> Option<Self> {
        let subject = match &*request.sub_resource {
            "" => request.subject(),
            "scale" => parent,
            _ => None,
        }?;
        let username = &request.user_info.username;
        let inferred_manager = if request.is_scale() {
            scaling_manager
        } else {
            writing_manager
        };
        let manager = request.field_manager().or_else(|| inferred_manager(request));
        let writer_for = |app: Option<&Application>| {
            let impersonated = app.is_some_and(|app| snapshot.impersonates(app, username));
            Writer::classify(&snapshot.config.writers, username, manager, impersonated)
        };
        // The sync that adopts an existing object brings the mark with it.
        let adopting_app = || {
            snapshot
                .app_of(request.object.as_ref()?)
                .filter(|app| writer_for(Some(app)).sends_git())
        };
        // A sync whose mark names an app that the watch has yet to bring must not get another app's rules.
        let listing_app = || {
            let mark = |object| snapshot.settings.mark(object, &snapshot.config.argocd_namespace);
            let is_marked = mark(request.object.as_ref().unwrap_or(subject)).is_some();
            let app = snapshot.app_declaring(ResourceKey::of(subject))?;
            if is_marked && writer_for(Some(app)).sends_git() {
                None
            } else {
                Some(app)
            }
        };
        let app = snapshot.app_of(subject).or_else(adopting_app).or_else(listing_app);
        let is_argocds_own = ARGOCD_KINDS.iter().any(|kind| subject.is(names::GROUP, kind));
        if app.is_none() && !is_argocds_own && !deletes_holder(request, subject, snapshot) {
            return None;
        }
        Some(Self {
            request,
            snapshot,
            now,
            subject,
            app,
            writer: writer_for(app),
            manager,
        })
    }

    pub fn config(&self) -> &'a Config {
        &self.snapshot.config
    }

    pub fn username(&self) -> &'a str {
        &self.request.user_info.username
    }

    pub fn old(&self) -> Option<&'a Object<'a>> {
        self.request.old_object.as_ref()
    }

    /// Whether it starts from an old resourceVersion. Mutation still sees such a write, before it fails with a conflict.
    pub fn is_stale(&self) -> bool {
        let sent = self
            .request
            .object
            .as_ref()
            .map_or("", |new| &new.meta.resource_version);
        !sent.is_empty() && self.old().is_some_and(|old| old.meta.resource_version != sent)
    }

    pub fn key(&self) -> ResourceKey<'a> {
        ResourceKey::of(self.subject)
    }

    pub fn is_application(&self) -> bool {
        self.subject.is(names::GROUP, "Application")
    }

    /// Whether it comes through Argo CD's UI, CLI or API.
    pub fn is_through_argocd_server(&self) -> bool {
        let writers = &self.config().writers;
        writers.argocd_server.matches(self.username())
            || (self.manager == Some(names::SERVER_MANAGER) && writers.argocd.matches(self.username()))
    }

    /// The object itself, if it is one of the Applications that driftgate serves.
    pub fn own_app(&self) -> Option<&'a Application> {
        if !self.is_application() {
            return None;
        }
        let id = AppId::new(&self.subject.meta.namespace, &self.subject.meta.name);
        self.snapshot
            .apps
            .get(&id)
            .map(|app| &**app)
            .filter(|app| !app.deleting)
    }

    /// The API server calls the manager `unknown` if the client has no user agent.
    pub fn named_manager(&self) -> Option<&'a str> {
        self.manager.filter(|manager| *manager != "unknown")
    }

    /// Whether it is a person's or a pipeline's, and not a controller's.
    pub fn is_by_person(&self) -> bool {
        let manager = if self.is_through_argocd_server() {
            Some(names::SERVER_MANAGER)
        } else {
            self.manager
        };
        self.writer.is_person(self.username(), manager)
    }

    /// Like [`Self::is_by_person`], without the pipelines.
    pub fn is_by_human(&self) -> bool {
        self.is_by_person() && (self.is_through_argocd_server() || self.writer.is_person(self.username(), None))
    }

    /// Whether it is part of a sync whose manifests came with the request.
    pub fn is_local_sync(&self) -> bool {
        let running = self.app.and_then(Application::running);
        self.is_sync_or_template() && running.is_some_and(|operation| operation.sync.is_local())
    }

    /// Whether it sets the object to what git or a template has.
    pub fn comes_from_git(&self) -> bool {
        self.is_sync_or_template() && !self.is_local_sync()
    }

    fn is_sync_or_template(&self) -> bool {
        // Whatever Argo CD creates comes from git, under either of its field managers.
        let manager = self.old().and(self.manager);
        self.writer.renders(self.is_application(), manager)
    }

    pub fn ignored(&self) -> Ignored<'a> {
        self.app
            .map(|app| Ignored::of(app, &self.snapshot.settings, self.key()))
            .unwrap_or_default()
    }

    pub fn redactor(&self) -> Redactor<'a> {
        Redactor::new(&self.config().redact, self.key()).within([Some(self.subject), self.request.object.as_ref()])
    }

    /// A pending entry that says who did what to which object.
    pub fn entry(&self, action: Action) -> Entry {
        let app = match self.app {
            Some(app) => Some(app.id.clone()),
            None if self.is_application() => Some(AppId::new(&self.subject.meta.namespace, &self.subject.meta.name)),
            None => None,
        };
        Entry {
            time: self.now,
            cluster: self.config().cluster.clone(),
            user: Some(self.username().to_owned()),
            groups: self.request.user_info.groups.clone(),
            manager: self.manager.map(str::to_owned),
            writer: Some(self.writer),
            app,
            action,
            object: self.key().into(),
            subresource: self.request.sub_resource.to_string(),
            sync: self.sync_origin(),
            review: self.request.uid.to_string(),
            ..Entry::default()
        }
    }

    /// None unless this write is part of a sync.
    fn sync_origin(&self) -> Option<SyncOrigin> {
        if !self.writer.sends_git() {
            return None;
        }
        let app = self.app?;
        let started_by = app.running()?.started_by().to_owned();
        // Argo CD gives a local sync the revision that git happens to be at.
        let revision = if self.is_local_sync() {
            LOCAL_REVISION.into()
        } else {
            app.running_revisions().join(",")
        };
        Some(SyncOrigin { revision, started_by })
    }

    /// `intent` is whatever makes this request differ from the same user's others.
    pub fn evidence(&self, role: Role, intent: impl Hash) -> Evidence {
        let key = &self.snapshot.digest_key;
        let meta = &self.subject.meta;
        Evidence {
            role,
            uid: meta.uid.to_string(),
            version: self
                .old()
                .and_then(|old| old.meta.resource_version.parse().ok())
                .unwrap_or_default(),
            url: object_url(&self.request.resource, &meta.namespace, &meta.name),
            basis: key.of(&self.subject.api_version),
            user: key.of(self.username()),
            intent: key.of((self.username(), self.request.field_manager(), role, intent)),
            was_terminating: meta.terminating,
            before: None,
            after: None,
            marks: Vec::new(),
            routine: None,
        }
    }
}
