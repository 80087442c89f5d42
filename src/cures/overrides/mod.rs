//! Overrides: an updater's image stays put when the Application's owner writes. See `docs/overrides.md`.

mod note;
mod rules;
mod sources;

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use note::BadNote;

use self::note::Base;
use self::rules::{Edit, OverrideEvent, Permitted, Setter, Turn};
use self::sources::{Source, is_too_large, sources, value_of};
use crate::admission::{Draft, Write};
use crate::argocd::{self, AppId, Application, Ignored, ResourceKey, Snapshot, Tool, Writer, names};
use crate::config::{Config, Cure, CureMode, Globs};
use crate::entry::redact::without_credentials;
use crate::entry::{Action, Change, Entry, Redactor};
use crate::fields::{Object, Path};

/// What a parent app needs in order to be Synced with a child that has an override.
pub const PARENT_LINE: &str = "argocd.argoproj.io/compare-options: ServerSideDiff=true,IncludeMutationWebhook=true";

pub(crate) fn apply(write: &Write, draft: &mut Draft) {
    // Whatever the client says about these two is discarded: the note comes from the old object alone.
    let release = draft.annotation(names::RELEASE).map(str::to_owned);
    draft.set_annotation(names::RELEASE, None);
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
        if write.writer == Writer::Updater || object.annotation(names::OVERRIDES).is_some() {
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
    let mut edit = Edit {
        old: &old,
        new: draft.object.clone(),
        overrides,
        happenings: Vec::new(),
    };
    if mode == CureMode::Off || installs_driftgate(&app, write.config()) {
        edit.end_all("overrides are off for this app");
    } else {
        // A request that was stored while the webhook was down is not this user's.
        let release = release.filter(|keys| Some(keys.as_str()) != object.annotation(names::RELEASE));
        decide(write, &app, &mut edit, release);
    }
    let entry = entry(write, &app, &edit.happenings);
    draft.entries.extend(entry.map(|entry| Entry {
        observed: mode == CureMode::Observe,
        ..entry
    }));
    let kept = (mode == CureMode::On).then(|| note::write(&edit.overrides)).flatten();
    if mode == CureMode::On {
        draft.object = edit.new;
    }
    draft.set_annotation(names::OVERRIDES, kept.as_deref());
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

fn permitted(snapshot: &Snapshot, id: &AppId, app: &Value) -> Permitted {
    Permitted::new(
        snapshot.declarations(id, app.get("metadata").unwrap_or(&Value::Null)),
        app,
    )
}

fn decide(write: &Write, app: &Application, edit: &mut Edit, release: Option<String>) {
    let parent = write.app.filter(|_| write.writer == Writer::ArgoCd);
    if write.writer == Writer::ApplicationSet || parent.is_some() {
        // The owner's write may be the one that withdraws the declaration.
        let permitted = write
            .snapshot
            .updaters_known
            .then(|| permitted(write.snapshot, &app.id, &edit.new));
        let (sent, overrides) = (edit.new.clone(), edit.overrides.clone());
        edit.by_owner(permitted.as_ref());
        if parent.is_some_and(|parent| !stays_synced(parent, write.snapshot, write.key(), &sent, &edit.new)) {
            *edit = Edit {
                old: edit.old,
                new: sent,
                overrides,
                happenings: Vec::new(),
            };
            edit.end_all(PARENT_WOULD_LOOP);
        }
        return;
    }
    let permitted = permitted(write.snapshot, &app.id, edit.old);
    let setter = Setter {
        user: write.username(),
        now: write.now,
        base: &|old, tool, key| base(write.subject, old, tool, key),
    };
    let trusts_server = write.config().overrides.trust_argocd_server && write.is_through_argocd_server();
    if write.writer == Writer::Updater {
        edit.by_updater(&permitted, &setter);
    } else {
        edit.by_other(&permitted, &setter, trusts_server);
    }
    if let Some(keys) = release {
        edit.release(&Globs::of(keys.split(',').map(str::trim)));
    }
}

const PARENT_WOULD_LOOP: &str = "its parent app would be OutOfSync for ever";

fn sees_mutations(parent: &Application) -> bool {
    parent.has_compare_option("ServerSideDiff=true") && parent.has_compare_option("IncludeMutationWebhook=true")
}

/// Whether the parent can be Synced although the child is `kept` and not as it was `sent`.
fn stays_synced(parent: &Application, snapshot: &Snapshot, child: ResourceKey, sent: &Value, kept: &Value) -> bool {
    let ignored = Ignored::of(parent, &snapshot.settings, child);
    let compared = |child: &Value| {
        let mut child = child.clone();
        ignored.strip(&mut child);
        child.get("spec").and_then(without_hollows)
    };
    sees_mutations(parent) || compared(sent) == compared(kept)
}

/// A block that only the live object has, and that the ignore rules emptied, is no difference.
fn without_hollows(value: &Value) -> Option<Value> {
    match value {
        Value::Object(map) => {
            let filled: Map<_, _> = map
                .iter()
                .filter_map(|(key, it)| Some((key.clone(), without_hollows(it)?)))
                .collect();
            (!filled.is_empty()).then(|| filled.into())
        }
        Value::Array(list) => {
            let filled: Vec<_> = list.iter().filter_map(without_hollows).collect();
            (!filled.is_empty()).then(|| filled.into())
        }
        leaf => Some(leaf.clone()),
    }
}

/// What the template has for a key that is about to be overridden. The live value may be an earlier override.
fn base(app: &Object, old: &Source, tool: Tool, key: &str) -> Base {
    let of = |source: &Source| source.entry(tool, key).cloned().map_or(Base::Absent, Base::Entry);
    if let Some(manifest) = argocd::last_applied(app) {
        return old.find_in(&sources(&manifest)).map_or(Base::Unknown, of);
    }
    let owned = old.owned_path(tool);
    let mut owners = app
        .meta
        .managed_fields
        .iter()
        .filter(|entry| entry.fields().contains(&owned));
    let by_owner = owners.any(|entry| [names::APPLICATION_SET_MANAGER, names::SYNC_MANAGER].contains(&&*entry.manager));
    if by_owner { of(old) } else { Base::Unknown }
}

/// One entry for the whole write, however many keys it touched.
fn entry(write: &Write, app: &Application, happenings: &[OverrideEvent]) -> Option<Entry> {
    let redactor = write.redactor();
    let (mut sentences, mut changes) = (Vec::new(), Vec::new());
    for OverrideEvent {
        turn,
        key,
        path,
        before,
        after,
    } in happenings
    {
        let (before, after) = (
            redactor.value(path, before.as_ref()),
            redactor.value(path, after.as_ref()),
        );
        let value = after.as_str().unwrap_or_default();
        sentences.push(match turn {
            Turn::Started => format!("Override of {key} started: {value}"),
            Turn::Changed => format!("Override of {key} changed: {value}"),
            Turn::Ended(why) => format!("Override of {key} ended: {why}"),
        });
        changes.push(Change {
            path: path.clone(),
            before,
            after,
            declared: false,
        });
    }
    if let Some(parent) = write
        .app
        .filter(|_| happenings.iter().any(|it| it.turn == Turn::Ended(PARENT_WOULD_LOOP)))
    {
        sentences.push(format!("To keep overrides, annotate {} with {PARENT_LINE}", parent.id));
    }
    let entry = Entry {
        message: sentences.join(". "),
        changes,
        ..write.entry(Action::Override).about_app(&app.id)
    };
    (!happenings.is_empty()).then_some(entry)
}

/// One override, as `driftgate overrides` shows it.
#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub app: AppId,
    pub source: String,
    pub tool: Tool,
    pub key: String,
    pub live: Value,
    /// Null where the template has no value, or none is known yet.
    pub template: Value,
    pub template_known: bool,
    pub by: String,
    pub at: Timestamp,
}

/// The overrides that an Application's note lists.
pub fn list(app: &Object, config: &Config) -> Result<Vec<Listed>, BadNote> {
    let overrides = app
        .annotation(names::OVERRIDES)
        .map(note::read)
        .transpose()?
        .unwrap_or_default();
    let content = app.content();
    let redactor = Redactor::new(&config.redact, ResourceKey::of(app)).within([Some(app), None]);
    let sources = sources(&content);
    let listed = |it: note::Override| {
        let source = sources.iter().find(|source| source.is_named(&it.source));
        let path = source.map_or_else(Path::default, |source| source.path(it.tool, &it.key));
        let shown = |text: Option<&str>| redactor.value(&path, text.map(Value::from).as_ref());
        let template = if let Base::Entry(entry) = &it.base {
            value_of(entry)
        } else {
            it.displaced.as_deref()
        };
        Listed {
            app: AppId::new(&app.meta.namespace, &app.meta.name),
            source: without_credentials(&it.source).into_owned(),
            live: shown(
                source
                    .and_then(|source| source.entry(it.tool, &it.key))
                    .and_then(value_of),
            ),
            template: shown(template),
            template_known: it.base != Base::Unknown,
            tool: it.tool,
            key: it.key,
            by: it.by,
            at: it.at,
        }
    };
    Ok(overrides.into_iter().map(listed).collect())
}

/// The parent that needs [`PARENT_LINE`] before this child's overrides can be kept, if there is one.
pub fn parent_to_annotate<'s>(child: &Object, snapshot: &'s Snapshot) -> Option<&'s AppId> {
    let parent = snapshot.app_of(child)?;
    let id = AppId::new(&child.meta.namespace, &child.meta.name);
    let has_rule = Ignored::of(parent, &snapshot.settings, ResourceKey::of(child)).paths() > 0;
    (!sees_mutations(parent) && !has_rule && !permitted(snapshot, &id, &child.content()).is_empty())
        .then_some(&parent.id)
}
