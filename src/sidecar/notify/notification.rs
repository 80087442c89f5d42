//! Which entries a sink is told of, and what it is told. That is paths, and never values.

use std::net::SocketAddr;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::argocd::{AppId, Apps, names};
use crate::config::{EventKind, Sink};
use crate::entry::{Action, DriftKinds, ObjectRef, Outcome, RawEntry, is_default, summary};
use crate::seal::Seal;
use crate::sidecar::notice;
use crate::text::clipped;

const MAX_TEXT_CHARS: usize = 500;
const MAX_NAME_CHARS: usize = 253;
const MAX_PATHS: usize = 10;
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'/');

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Notification {
    /// The entry's.
    pub id: i64,
    #[serde(skip)]
    pub seq: i64,
    pub event: EventKind,
    pub time: Timestamp,
    /// The start of a gap, or of a controller's repeated writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    pub cluster: String,
    pub app: Option<AppId>,
    pub project: Option<String>,
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inferred_user: Option<String>,
    pub operation: String,
    pub outcome: Outcome,
    pub object: Option<ObjectRef>,
    #[serde(skip_serializing_if = "is_default")]
    pub drift_kinds: DriftKinds,
    #[serde(skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seal: Option<Box<Seal>>,
    pub text: String,
    pub link: Option<String>,
    /// It tells of a write, and so can stand for the same user's other writes in a chat message.
    #[serde(skip)]
    pub is_of_a_write: bool,
}

impl Notification {
    /// None if the sink does not want it. `page` is where driftgate's page listens.
    pub fn of(entry: &RawEntry, sink: &Sink, apps: &Apps, page: SocketAddr) -> Option<Self> {
        let event = kind_for(sink, entry, apps)?;
        let owner = owners(entry, apps).into_iter().next();
        let name = |name: &String| clipped(name, MAX_NAME_CHARS);
        let paths = entry.drift_detail.paths.iter().take(MAX_PATHS);
        Some(Self {
            id: entry.id,
            seq: entry.seq?,
            event,
            time: entry.time,
            since: entry.since,
            cluster: entry.cluster.clone(),
            link: link(sink, entry.id, owner.as_ref().map(|owner| &owner.app), page),
            project: owner.as_ref().map(|it| name(&it.project)).filter(|it| !it.is_empty()),
            app: owner.map(|owner| owner.app),
            user: entry.user.as_ref().map(name),
            inferred_user: entry.inferred_user.as_ref().map(name),
            operation: entry.operation(),
            outcome: entry.outcome,
            object: Some(entry.object.clone()).filter(|object| !object.kind.is_empty()),
            drift_kinds: entry.drift_detail.kinds,
            paths: paths.map(|drifted| name(&drifted.path.to_string())).collect(),
            seal: entry.audit.seal.clone(),
            text: clipped(&text(entry), MAX_TEXT_CHARS),
            is_of_a_write: is_of_a_write(entry),
        })
    }
}

/// The first of the entry's kinds that the sink wants.
pub(super) fn kind_for(sink: &Sink, entry: &RawEntry, apps: &Apps) -> Option<EventKind> {
    let kind = kinds(entry).into_iter().find(|kind| sink.wants(*kind))?;
    let mut owners = owners(entry, apps);
    owners.extend(apps_of_held_set(entry, apps));
    let has_no_filter = sink.projects.is_empty() && sink.apps.is_empty();
    // A gap in the whole cluster is one in every app.
    let concerns_all = owners.is_empty() && matches!(kind, EventKind::Gap | EventKind::Seal);
    let is_wanted = has_no_filter || concerns_all || owners.iter().any(|owner| owner.is_selected_by(sink));
    is_wanted.then_some(kind)
}

fn kinds(entry: &RawEntry) -> Vec<EventKind> {
    if entry.outcome == Outcome::Denied {
        return vec![EventKind::Denied];
    }
    let mut kinds = Vec::new();
    match entry.action {
        _ if entry.audit.seal.is_some() => kinds.push(EventKind::Seal),
        _ if notice::is_of_the_brake(entry) => kinds.push(EventKind::Deletion),
        _ if notice::is_of_an_expiring_pause(entry) => kinds.push(EventKind::Expiry),
        _ if notice::is_about_a_pause(entry) => kinds.push(EventKind::Unlock),
        Action::Unlock => kinds.push(EventKind::Unlock),
        Action::Gap | Action::Off | Action::On => kinds.push(EventKind::Gap),
        Action::Delete if is_notable_deletion(entry) => kinds.push(EventKind::Deletion),
        _ => {}
    }
    // The request for a local sync stands for all its writes.
    if entry.has_drift() && entry.sync.is_none() {
        kinds.push(EventKind::Drift);
    }
    kinds
}

/// Not a sync's ordinary prune, nor the end of a hook.
fn is_notable_deletion(entry: &RawEntry) -> bool {
    let holds_others = matches!(
        (entry.object.group.as_str(), entry.object.kind.as_str()),
        ("", "Namespace")
            | ("apiextensions.k8s.io", "CustomResourceDefinition")
            | (names::GROUP, "Application" | "ApplicationSet")
    );
    holds_others || entry.has_drift()
}

struct Owner {
    app: AppId,
    project: String,
}

impl Owner {
    fn is_selected_by(&self, sink: &Sink) -> bool {
        let is_named = sink.apps.matches(self.app.name()) || sink.apps.matches(self.app.as_str());
        (sink.apps.is_empty() || is_named) && (sink.projects.is_empty() || sink.projects.matches(&self.project))
    }
}

/// The entry of a child Application is filed under its parent, but concerns the child first.
fn owners(entry: &RawEntry, apps: &Apps) -> Vec<Owner> {
    let project_now = |app: &AppId| apps.get(app).map(|app| app.project.clone());
    let mut owners = Vec::new();
    let itself = AppId::new(&entry.object.namespace, &entry.object.name);
    if entry.object.is_application() && entry.app.as_ref() != Some(&itself) {
        let project = project_now(&itself).or_else(|| last_project(entry));
        owners.push(Owner {
            project: project.unwrap_or_default(),
            app: itself,
        });
    }
    if let Some(app) = &entry.app {
        let recorded = Some(entry.audit.project.clone()).filter(|project| !project.is_empty());
        owners.push(Owner {
            project: recorded.or_else(|| project_now(app)).unwrap_or_default(),
            app: app.clone(),
        });
    }
    owners
}

/// An ApplicationSet has no project, so a hold on it concerns the teams of its apps.
fn apps_of_held_set(entry: &RawEntry, apps: &Apps) -> Vec<Owner> {
    let set = &entry.object;
    if !notice::is_of_the_brake(entry) || set.is_application() {
        return Vec::new();
    }
    apps.iter()
        .filter(|app| app.id.namespace() == set.namespace && app.owning_set() == Some(&set.name))
        .map(|app| Owner {
            app: app.id.clone(),
            project: app.project.clone(),
        })
        .collect()
}

/// Of an Application that the entry deleted.
fn last_project(entry: &RawEntry) -> Option<String> {
    let app: crate::argocd::Application = serde_json::from_str(entry.last_state.as_ref()?.get()).ok()?;
    Some(app.project)
}

fn is_of_a_write(entry: &RawEntry) -> bool {
    entry.has_drift() || entry.action == Action::Delete
}

fn text(entry: &RawEntry) -> String {
    if let Some(seal) = &entry.audit.seal {
        return format!("Seal {} of the ledger has the head {}", seal.number, seal.head);
    }
    match entry.action {
        Action::Gap => format!(
            "Changes may be missing from {} to {}: {}",
            summary::time(entry.since.unwrap_or(entry.time)),
            summary::time(entry.time),
            notice::own_message(entry)
        ),
        Action::Off | Action::On => entry.message.replacen("Switched", "driftgate was switched", 1),
        _ if !is_of_a_write(entry) => notice::own_message(entry),
        _ if entry.outcome == Outcome::Unknown => {
            format!("Not known to have been stored: {}", notice::drift_message(entry))
        }
        _ => notice::drift_message(entry),
    }
}

fn link(sink: &Sink, id: i64, app: Option<&AppId>, page: SocketAddr) -> Option<String> {
    let Some(template) = &sink.link else {
        return Some(format!("http://localhost:{}/entries/{id}", page.port()));
    };
    let link = template.replace("{id}", &id.to_string());
    if !link.contains("{app}") {
        return Some(link);
    }
    Some(link.replace("{app}", &utf8_percent_encode(app?.as_str(), NOT_IN_A_NAME).to_string()))
}
