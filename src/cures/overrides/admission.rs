//! Takes one write to an Application through the steps, under the mode that holds for that app.

use serde_json::Value;

use super::events::ledger_entry;
use super::note::{self, BadNote, Base};
use super::parent::{PARENT_WOULD_LOOP, stays_synced};
use super::permitted::Permitted;
use super::pin::PinRequest;
use super::rollback::RollbackRequest;
use super::rules::{OverrideEdit, Setter};
use super::sources::{AppSource, is_too_large, sources};
use crate::admission::{Draft, Write};
use crate::argocd::{self, Application, ResourceKey, Tool, names};
use crate::config::{Config, Cure, CureMode, Globs};
use crate::cures::request;
use crate::entry::{Action, Entry};
use crate::fields::Path;

pub(crate) fn apply(write: &Write, draft: &mut Draft) {
    // A release is a request, and is never stored. The note comes from the old object, so no client can forge one.
    let release = draft.annotation(names::RELEASE).map(str::to_owned);
    draft.set_annotation(names::RELEASE, None);
    let requests = Requests {
        rollback: request::take(write, draft, names::ROLLBACK, RollbackRequest::read),
        pin: request::take(write, draft, names::PIN, PinRequest::read),
    };
    draft.set_annotation(
        names::OVERRIDES,
        write.old().and_then(|old| old.annotation(names::OVERRIDES)),
    );
    let Some((object, old)) = write.old().and_then(|old| Some((old, old.to_value_without_status()?))) else {
        return;
    };
    let Some(app) = object
        .read_as::<Application>()
        .filter(|app| app.is_ours(write.config()) && !app.deleting)
    else {
        return;
    };
    if is_too_large(&old) || is_too_large(&draft.object) {
        if write.writer.updates_images() || object.annotation(names::OVERRIDES).is_some() {
            draft
                .warnings
                .push("This app has too many sources or parameters, so no override is kept".into());
        }
        return;
    }
    let overrides = match object.annotation(names::OVERRIDES).map(note::read).transpose() {
        Ok(overrides) => overrides.unwrap_or_default(),
        Err(newer @ BadNote::Newer(_)) => return draft.warnings.push(format!("{newer}, so no override is kept")),
        Err(damaged) => {
            let message = format!("{damaged} and was dropped: its overrides start again at the updater's next write");
            draft.warnings.push(message.clone());
            draft.entries.push(Entry {
                message,
                ..write.entry(Action::Override).about_app(&app.id)
            });
            Vec::new()
        }
    };

    let mode = write.config().mode(Cure::Overrides, &app.subject(""));
    let mut edit = OverrideEdit {
        old: &old,
        new: draft.object.clone(),
        overrides,
        restrictions: object
            .annotation(names::OVERRIDES)
            .map(note::read_restrictions)
            .unwrap_or_default(),
        events: Vec::new(),
    };
    let is_off = mode == CureMode::Off || installs_driftgate(&app, write.config());
    if is_off {
        edit.end_all("overrides are off for this app");
        edit.restrictions.clear();
    } else {
        // A release that the old object already has was stored while the webhook was down, and is not this user's.
        let release = release.filter(|keys| Some(keys.as_str()) != object.annotation(names::RELEASE));
        apply_rules(write, &app, &mut edit, release);
        edit.follow_restrictions(write.now);
    }
    if mode == CureMode::On && !is_off {
        draft.warnings.extend(requests.apply(write, &app, &mut edit));
    } else {
        draft
            .warnings
            .extend(requests.dropped(&"overrides are not on for this app"));
    }
    let entry = ledger_entry(write, &app, &edit.events);
    draft.entries.extend(entry.map(|entry| Entry {
        observed: mode == CureMode::Observe,
        ..entry
    }));
    let mut note = None;
    if mode == CureMode::On {
        note = note::write(&edit.overrides, edit.restrictions);
        draft.object = edit.new;
    }
    draft.set_annotation(names::OVERRIDES, note.as_deref());
    if write
        .request
        .object
        .as_ref()
        .is_some_and(|new| new.status_text() == object.status_text())
    {
        draft.make_no_op_if_undone(&old);
    }
}

/// A note on this app would make its ApplicationSet unable to mend a driftgate that is down.
fn installs_driftgate(app: &Application, config: &Config) -> bool {
    let is_ours = |key: ResourceKey| key.kind == "Deployment" && key.namespace == config.namespace;
    app.deploys_here(config)
        && (app.destination.namespace == config.namespace || app.resources.iter().any(|listed| is_ours(listed.key)))
}

/// Applies the rules for this kind of writer, and then the `release` annotation's list of keys.
fn apply_rules(write: &Write, app: &Application, edit: &mut OverrideEdit, release: Option<String>) {
    let parent = if write.writer.sends_git() { write.app } else { None };
    if write.writer.generates_applications() || parent.is_some() {
        // The owner's write may be the one that withdraws the declaration.
        let permitted = if write.snapshot.updaters_known {
            Some(Permitted::of(write.snapshot, &app.id, &edit.new))
        } else {
            None
        };
        let sent = edit.new.clone();
        let overrides = edit.overrides.clone();
        edit.by_owner(permitted.as_ref());
        if parent.is_some_and(|parent| !stays_synced(parent, write.snapshot, write.key(), &sent, &edit.new)) {
            *edit = OverrideEdit {
                old: edit.old,
                new: sent,
                overrides,
                restrictions: std::mem::take(&mut edit.restrictions),
                events: Vec::new(),
            };
            edit.end_all(PARENT_WOULD_LOOP);
        }
        return;
    }
    let permitted = Permitted::of(write.snapshot, &app.id, edit.old);
    let setter = Setter {
        user: write.username(),
        now: write.now,
        base: &|old, tool, key| template_value(write, app, old, tool, key),
    };
    let trusts_server = write.config().overrides.trust_argocd_server && write.is_through_argocd_server();
    if !write.is_by_human() || trusts_server {
        edit.discard_forbidden(&permitted, write.now);
    }
    if write.writer.updates_images() {
        edit.by_updater(&permitted, &setter);
        if !has_owner(write, app) && write.snapshot.updaters_known {
            edit.release_abandoned(&permitted);
        }
    } else {
        edit.by_other(&permitted, &setter, trusts_server);
    }
    if let Some(keys) = release {
        let keys = Globs::of(keys.split(',').map(str::trim));
        edit.release(&keys);
        edit.lift(&keys);
    }
}

fn has_owner(write: &Write, app: &Application) -> bool {
    write.app.is_some() || app.owning_set().is_some()
}

/// A person's, in this write.
struct Requests {
    rollback: Option<RollbackRequest>,
    pin: Option<PinRequest>,
}

impl Requests {
    fn dropped(&self, why: &dyn std::fmt::Display) -> Option<String> {
        let annotation = self
            .rollback
            .as_ref()
            .map(|_| names::ROLLBACK)
            .or(self.pin.as_ref().map(|_| names::PIN))?;
        Some(request::dropped(annotation, why))
    }

    /// All or nothing. Gives the warning if it is nothing.
    fn apply(&self, write: &Write, app: &Application, edit: &mut OverrideEdit) -> Option<String> {
        self.dropped(&"")?;
        // The guard lets a rollback through, so no edit may come along with one.
        if edit.new.get("spec") != edit.old.get("spec") || (self.rollback.is_some() && self.pin.is_some()) {
            return self.dropped(&"send it by itself, with no other change");
        }
        let permitted = Permitted::of(write.snapshot, &app.id, edit.old);
        let setter = Setter {
            user: write.username(),
            now: write.now,
            base: &|old, tool, key| template_value(write, app, old, tool, key),
        };
        let history = write
            .subject
            .get(&Path::of(["status", "history"]))
            .and_then(Value::as_array);
        let mut tried = edit.clone();
        let result = match (&self.rollback, &self.pin) {
            (Some(request), _) => tried.roll_back(request, history.map_or(&[], Vec::as_slice), &permitted, &setter),
            (None, request) => tried.pin(request.as_ref()?, &permitted, &setter),
        };
        if let Err(obstacle) = result {
            return self.dropped(&obstacle);
        }
        *edit = tried;
        None
    }
}

/// What the template has for a key that is about to be overridden. The live value may be an earlier override, so it
/// counts only if the owner wrote it.
fn template_value(write: &Write, view: &Application, old: &AppSource, tool: Tool, key: &str) -> Base {
    let app = write.subject;
    let base_in = |source: &AppSource| source.entry(tool, key).cloned().map_or(Base::Absent, Base::Entry);
    if let Some(manifest) = argocd::last_applied(app) {
        return old.find_in(&sources(&manifest)).map_or(Base::Unknown, base_in);
    }
    let owned = old.owned_path(tool);
    let mut owners = app
        .meta
        .managed_fields
        .iter()
        .filter(|entry| entry.fields().contains(&owned));
    let by_owner = owners.any(|entry| [names::APPLICATION_SET_MANAGER, names::SYNC_MANAGER].contains(&&*entry.manager));
    // Without an owner, a key that is not there was never asked for.
    let is_new_key = !has_owner(write, view) && old.entry(tool, key).is_none();
    if by_owner || is_new_key {
        base_in(old)
    } else {
        Base::Unknown
    }
}
