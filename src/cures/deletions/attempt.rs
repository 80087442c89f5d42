//! Which DELETEs the brake has a say in, and what is known of their size.

use super::hold::{Cause, Deleter, MAX_ROWS, Target};
pub use super::size::Size;
use super::size::{self, app_target, deleted_app};
use crate::admission::{Verb, Write};
use crate::argocd::{Application, Operation, Writer, is_hook, names};
use crate::config::{CureMode, FullConfig};
use crate::entry::ObjectRef;

/// A DELETE that may be part of a mass deletion.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub owner: Target,
    pub cause: Cause,
    pub deleter: Deleter,
    /// The object of the request.
    pub target: Target,
    pub size: Size,
    /// The brake only observes it.
    pub is_observed: bool,
}

impl Attempt {
    /// What a hold would list.
    pub fn batch(&self) -> &[Target] {
        match &self.size {
            Size::Apps { apps: all, .. } | Size::Objects { objects: all, .. } => all.get(..MAX_ROWS).unwrap_or(all),
            Size::Uncounted { .. } | Size::Unknown { .. } => std::slice::from_ref(&self.target),
        }
    }
}

/// The app whose sync may be sending this DELETE. The snapshot may not show that sync yet.
pub fn pruning_app<'a>(write: &Write<'a>) -> Option<&'a Application> {
    let is_prune = is_first_deletion(write) && write.writer.sends_git() && !is_hook(write.subject);
    write.app.filter(|app| is_prune && !app.deleting)
}

fn is_first_deletion(write: &Write) -> bool {
    write.request.operation == Verb::Delete && !write.subject.meta.terminating
}

/// `pruner` is the newest view of [`pruning_app`]. A pruned ApplicationSet makes two attempts.
pub fn attempts(write: &Write, pruner: Option<&Application>, config: &FullConfig) -> Vec<Attempt> {
    // Kubernetes' own controllers only finish what has begun, such as the deletion of a Namespace.
    if !is_first_deletion(write) || write.writer == Writer::System {
        return Vec::new();
    }
    let found = [
        pruner.and_then(|app| of_prune(write, app, config)),
        of_generator(write, config),
        of_set_deletion(write, config),
    ];
    found.into_iter().flatten().collect()
}

fn target_of(write: &Write) -> Target {
    Target {
        object: write.key().into(),
        uid: write.subject.meta.uid.to_string(),
    }
}

fn of_generator(write: &Write, config: &FullConfig) -> Option<Attempt> {
    if !write.writer.generates_applications() {
        return None;
    }
    let app = deleted_app(write)?;
    let mode = config.brake_mode(&app.subject(""));
    let reference = write
        .subject
        .owners()
        .iter()
        .find(|owner| owner["kind"] == "ApplicationSet")?;
    let set = ObjectRef {
        kind: "ApplicationSet".into(),
        name: app.owning_set()?.into(),
        ..ObjectRef::application(&app.id)
    };
    let enough = config.cures.deletions.apps as usize + 1;
    let apps = write
        .snapshot
        .apps
        .deleted_with_set(&set.namespace, &set.name)
        .take(enough)
        .map(app_target)
        .collect();
    let attempt = Attempt {
        owner: Target {
            object: set,
            uid: reference.get("uid")?.as_str()?.into(),
        },
        cause: Cause::Generator,
        deleter: Deleter {
            user: write.username().into(),
            retries: true,
            app: None,
        },
        target: target_of(write),
        size: Size::Uncounted { apps },
        is_observed: mode == CureMode::Observe,
    };
    Some(attempt).filter(|_| mode != CureMode::Off)
}

/// It is refused at the set. Once that has gone, nothing could take the deletion back.
fn of_set_deletion(write: &Write, config: &FullConfig) -> Option<Attempt> {
    if !write.subject.is(names::GROUP, "ApplicationSet") || write.request.orphans_dependents() {
        return None;
    }
    let set = target_of(write);
    let apps_in = |modes: &[CureMode]| -> Vec<_> {
        let apps = write.snapshot.apps.deleted_with(write.key()).into_iter();
        apps.filter(|app| app.is_ours(config) && modes.contains(&config.brake_mode(&app.subject(""))))
            .map(app_target)
            .collect()
    };
    let allowed = config.cures.deletions.apps as usize;
    let mut apps = apps_in(&[CureMode::On]);
    let is_observed = apps.len() <= allowed;
    if is_observed {
        apps = apps_in(&[CureMode::On, CureMode::Observe]);
    }
    if apps.len() <= allowed {
        return None;
    }
    let app = write.app.filter(|_| write.writer.sends_git());
    Some(Attempt {
        owner: set.clone(),
        cause: Cause::SetDeletion,
        deleter: Deleter {
            user: write.username().into(),
            retries: app.is_some_and(|app| app.deleting || app.running().is_some_and(Operation::is_automated)),
            app: app.map(|app| app.id.clone()),
        },
        target: set,
        size: Size::Apps {
            count: apps.len(),
            apps,
        },
        is_observed,
    })
}

fn of_prune(write: &Write, app: &Application, config: &FullConfig) -> Option<Attempt> {
    let mode = config.brake_mode(&app.subject(""));
    let operation = app.running().filter(|operation| operation.sync.prune)?;
    if mode == CureMode::Off || app.deleting {
        return None;
    }
    Some(Attempt {
        size: size::of_prune(write, app, operation, config.cures.deletions)?,
        owner: app_target(app),
        cause: Cause::Prune,
        deleter: Deleter {
            user: write.username().into(),
            retries: operation.is_automated(),
            app: Some(app.id.clone()),
        },
        target: target_of(write),
        is_observed: mode == CureMode::Observe,
    })
}
