//! A request, with what every decision needs to know about it: whose object it is, and who is writing.

use std::hash::Hash;

use jiff::Timestamp;

use super::Request;
use crate::argocd::{AppId, Application, Ignored, ResourceKey, Snapshot, Writer, names};
use crate::config::Config;
use crate::entry::{Action, Entry, Evidence, Redactor, Role, SyncOrigin};
use crate::fields::{ManagedEntry, Object};
use crate::k8s::object_url;

/// These are recorded even if no app manages them.
const ARGOCD_KINDS: [&str; 3] = ["Application", "ApplicationSet", "AppProject"];

pub(crate) struct Write<'a> {
    pub request: &'a Request<'a>,
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
    /// The object as it stands, or as it will if it is new. For a Scale, the scaled object.
    pub subject: &'a Object<'a>,
    /// The Application that manages it. Only Argo CD's own kinds get this far without one.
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
        let manager = request.field_manager().or_else(|| writing_manager(request));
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
        let app = snapshot.app_of(subject).or_else(adopting_app);
        let is_argocds_own = ARGOCD_KINDS.iter().any(|kind| subject.is(names::GROUP, kind));
        if app.is_none() && !is_argocds_own {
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

    /// Whether somebody is likely to be reading the answer.
    pub fn is_by_person(&self) -> bool {
        self.writer.is_person(self.username()) || (self.writer.may_be_person() && self.is_through_argocd_server())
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
        Some(SyncOrigin {
            revision: app.running_revisions().join(","),
            started_by,
        })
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
