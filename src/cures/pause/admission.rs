//! Starts, carries on or ends a pause in one write to an Application.

use super::auto_sync::{self, is_on};
use super::note::{Origin, Pause, Rollback, automated_path, short};
use super::request::{Request, Terms};
use super::rollback::{self, PersonsSync};
use crate::admission::{Draft, Write};
use crate::argocd::{Application, Declared, names};
use crate::config::{CureMode, FullConfig, FullGuardMode};
use crate::cures::request::{self, MAX_PERIOD, whole_second};
use crate::cures::unlock::{self, UnlockChange};
use crate::entry::{Action, Change, Entry};
use crate::fields::{Object, Path, SchemaNode};
use crate::text::printable;
use crate::time::after;

/// Whether this write may start a child app's pause, which is held differently if the CRD has `automated.enabled`.
pub(crate) fn needs_schema(write: &Write) -> bool {
    write.is_application()
        && write.app.is_some()
        && write.writer.may_unlock()
        && write.old().is_some_and(|old| is_on(old.get(&automated_path())))
}

/// Whether this change to an Application is the pausing or resuming of its auto-sync, and so no drift from its parent.
pub(crate) fn explains(write: &Write, path: &Path) -> bool {
    let mut sides = write.old().into_iter().chain(&write.request.object);
    write.is_application() && path.overlaps(&automated_path()) && sides.any(|app| Pause::of_object(app).is_some())
}

/// Recomputes the notes of the unlock and the pause from the old object, and keeps auto-sync as they say.
pub(crate) fn apply(write: &Write, draft: &mut Draft, config: &FullConfig, schema: Option<&SchemaNode>) {
    let mut unlock = unlock::decide(write, draft);
    let request = request::take(write, draft, names::PAUSE, Request::read);
    let mut pause = None;
    if let Some((old, app)) = write.old().and_then(|old| Some((old, old.read_as::<Application>()?))) {
        let mut edit = PauseEdit {
            write,
            config,
            old,
            app: &app,
            pause: Pause::of_object(old),
            draft,
        };
        if let Some(pause) = &mut edit.pause {
            pause.learn_revision(&app, write.now);
        }
        edit.follow_unlock(&unlock);
        edit.follow_request(request);
        edit.follow_policy(&unlock);
        edit.follow_sync(&unlock);
        edit.follow_clock();
        pause = edit.pause;
    }

    if let Some(pause) = &pause {
        auto_sync::hold_off(write, draft, &pause.held, schema);
    }
    if let Some(note) = &mut unlock.note {
        let plain = pause.take_if(|pause| *pause == Pause::of_unlock(note, pause.held.clone()));
        note.pause = plain.map(|pause| pause.held);
    }
    draft.set_annotation(names::UNLOCKED, unlock.note.map(|note| note.to_annotation()).as_deref());
    draft.set_annotation(names::PAUSED, pause.map(|pause| pause.to_annotation()).as_deref());
}

/// Each method takes one cause into `pause`, and records what that did.
struct PauseEdit<'a> {
    write: &'a Write<'a>,
    config: &'a FullConfig,
    old: &'a Object<'a>,
    /// As it was before the write.
    app: &'a Application,
    pause: Option<Pause>,
    draft: &'a mut Draft,
}

impl PauseEdit<'_> {
    /// The unlock's own entry tells of these.
    fn follow_unlock(&mut self, change: &UnlockChange) {
        let is_the_unlocks = self
            .pause
            .as_ref()
            .is_some_and(|pause| pause.origin == Origin::Unlock && pause.ending.is_none());
        match &change.note {
            // A renewal keeps a pause: ending it by omission would revert the very hotfix that needs more time.
            Some(note) if change.is_new && (change.asks_pause || is_the_unlocks) => {
                match self
                    .pause
                    .as_mut()
                    .filter(|pause| pause.ending.is_none() && !is_the_unlocks)
                {
                    // It stays its maker's, so the end of the unlock does not end it.
                    Some(other) => other.until = other.until.max(note.until),
                    None => self.start(Pause::of_unlock(note, unlock::Pause::default())),
                }
            }
            None if is_the_unlocks && self.pause.as_ref().is_some_and(|pause| pause.rollback.is_none()) => self.end(),
            _ => {}
        }
    }

    fn follow_request(&mut self, request: Option<Request>) {
        match request {
            Some(Request::Start(Terms { period, reason })) => {
                self.start(self.new_pause(Origin::Request, period.0, reason));
                self.record_start();
            }
            Some(Request::End) => self.end_because("was ended early"),
            None => {}
        }
    }

    fn follow_policy(&mut self, unlock: &UnlockChange) {
        let write = self.write;
        let was_on = is_on(self.old.get(&automated_path()));
        let is_wanted = auto_sync::wanted(write).is_some();
        let Some(pause) = &mut self.pause else {
            if was_on && !is_wanted && write.is_by_person() {
                self.start_by_edit("auto-sync was turned off", unlock);
            }
            return;
        };
        let is_by_edit = pause.origin == Origin::Edit;
        let is_turned_on = is_wanted && !was_on && write.is_by_person();
        // A pipeline that applies the whole Application does not mean to end somebody's pause.
        let ends = is_turned_on && (write.is_through_argocd_server() || (is_by_edit && write.is_by_human()));
        // Argo CD turns it on without `prune` and `selfHeal`, which the pause has hidden from it.
        if !ends || pause.held.automated.is_none() {
            auto_sync::remember(write, &mut pause.held);
        }
        // The set has seen the note, since it removes it, and still does not ask for auto-sync.
        let is_left_alone = write.writer.generates_applications()
            && self.draft.annotation(names::PAUSED).is_none()
            && pause.held.automated.is_none();
        if ends {
            self.end_because("ended, since auto-sync was turned on");
        } else if is_turned_on {
            let warning = format!("Auto-sync is paused {}, and stays off until then", pause.duration());
            self.draft.warnings.push(warning);
        } else if is_left_alone && is_by_edit && pause.rollback.is_none() {
            self.pause = None;
            self.record(
                "No pause is needed: the ApplicationSet leaves auto-sync off, until somebody turns it on".into(),
                automated_path(),
            );
        }
    }

    fn follow_sync(&mut self, unlock: &UnlockChange) {
        match rollback::persons_sync(self.write, self.app) {
            Some(PersonsSync::Back { by, to }) => {
                if self.pause.is_none() && rollback::is_under_rolling_sync(self.old) {
                    self.start_by_edit("the app was rolled back", unlock);
                }
                let Some(pause) = &mut self.pause else { return };
                let start = if to == self.app.revisions {
                    "Rolled back to earlier parameters. To keep a bad image from returning, use `driftgate rollback`"
                        .into()
                } else {
                    format!("Rolled back to {}", short(&to))
                };
                pause.ending = None;
                pause.rollback = Some(Rollback {
                    by,
                    from: self.app.revisions.clone(),
                    to,
                    until: after(whole_second(self.write.now), MAX_PERIOD.0),
                    refreshing: Some(whole_second(self.write.now)),
                    not_before: None,
                });
                let message = format!("{start}. Auto-sync stays paused {}", pause.duration());
                self.ask_for_refresh();
                self.record(message, Path::of(["operation"]));
            }
            Some(PersonsSync::Forward) => {
                if let Some(pause) = self.pause.as_mut().filter(|pause| pause.rollback.is_some()) {
                    pause.rollback = None;
                    let message = format!(
                        "A sync has undone the rollback. Auto-sync stays paused {}",
                        pause.duration()
                    );
                    self.record(message, Path::of(["operation"]));
                }
            }
            None => {}
        }
    }

    fn follow_clock(&mut self) {
        let now = self.write.now;
        if let Some(why) = self.pause.as_ref().and_then(|pause| pause.why_over(self.app, now)) {
            self.end_because(&why);
        }
        let was_ending = Pause::of_object(self.old).is_some_and(|pause| pause.ending.is_some());
        // An app that Argo CD has never compared has no view of git that could be stale.
        let is_new = self.app.reconciled_at.is_none();
        let may_resume =
            |pause: &mut Pause| pause.ending.is_some() && (is_new || (was_ending && pause.may_resume(self.app, now)));
        let ended = self.pause.take_if(may_resume);
        let is_ending = self.pause.as_ref().is_some_and(|pause| pause.ending.is_some());
        if (ended.is_some() || (is_ending && !was_ending)) && !is_new {
            self.ask_for_refresh();
        }
        if let Some(automated) = ended.and_then(|pause| pause.held.automated) {
            automated_path().set(&mut self.draft.object, automated);
        }
    }

    /// A `hard` refresh that somebody has asked for stays one.
    fn ask_for_refresh(&mut self) {
        if self.draft.annotation(names::REFRESH).is_none() {
            self.draft.set_annotation(names::REFRESH, Some("normal"));
        }
    }

    /// A parent that is Synced never writes, so what it wants has to be read from the child's records.
    fn held_for_parent(&self) -> Option<unlock::Pause> {
        let mut compared = self.write.app.map(|_| self.old.content())?;
        self.write.ignored().strip(&mut compared);
        let is_declared = Declared::of(self.old).union().touches(&automated_path());
        automated_path()
            .get(&compared)
            .filter(|automated| is_declared && is_on(Some(automated)))?;
        Some(unlock::Pause {
            automated: self.old.get(&automated_path()).cloned(),
            from_owner: true,
        })
    }

    fn new_pause(&self, origin: Origin, period: std::time::Duration, reason: String) -> Pause {
        let at = whole_second(self.write.now);
        Pause {
            by: self.write.username().to_owned(),
            reason,
            at,
            until: after(at, period),
            origin,
            held: unlock::Pause::default(),
            rollback: None,
            ending: None,
        }
    }

    /// It takes over what an earlier pause held, and that pause's rollback.
    fn start(&mut self, mut pause: Pause) {
        pause.held = self.held_for_parent().unwrap_or_default();
        if let Some(earlier) = self.pause.take() {
            pause.held = earlier.held;
            pause.rollback = earlier
                .rollback
                .filter(|_| earlier.ending.is_none())
                .map(|rollback| Rollback {
                    until: rollback.until.max(pause.until),
                    not_before: Some(pause.until),
                    ..rollback
                });
        }
        self.pause = Some(pause);
    }

    /// Only where an owner would undo the person's edit.
    fn start_by_edit(&mut self, reason: &str, unlock: &UnlockChange) {
        let for_parent = self.held_for_parent();
        let is_owned = for_parent.is_some() || self.app.owning_set().is_some();
        let mode = self.mode(unlock);
        if !is_owned || mode == CureMode::Off || !self.app.is_ours(self.config) || self.app.deleting {
            return;
        }
        let mut pause = self.new_pause(Origin::Edit, self.config.pause_period().0, reason.into());
        // A set may ignore the field. If it does not, it says what it wants within moments.
        pause.held = for_parent.unwrap_or_default();
        self.pause = Some(pause);
        self.record_start();
        if mode == CureMode::Observe {
            self.pause = None;
            self.draft
                .entries
                .last_mut()
                .into_iter()
                .for_each(|entry| entry.observed = true);
        }
    }

    /// Where the guard refuses edits, one that stuck as a pause would be a way around it.
    fn mode(&self, unlock: &UnlockChange) -> CureMode {
        let subjects = [
            Some(self.app.subject("")),
            self.write.app.map(|parent| parent.subject(self.app.id.namespace())),
        ];
        let is_guarded = subjects
            .iter()
            .flatten()
            .any(|subject| self.config.guard_for(subject).mode() >= FullGuardMode::Deny);
        let default = if is_guarded && unlock.note.is_none() {
            CureMode::Off
        } else {
            CureMode::On
        };
        self.config.pause_mode(&self.app.subject("")).unwrap_or(default)
    }

    fn end(&mut self) {
        if let Some(pause) = &mut self.pause {
            pause.ending.get_or_insert(whole_second(self.write.now));
        }
    }

    fn end_because(&mut self, why: &str) {
        if let Some(pause) = self.pause.as_ref().filter(|pause| pause.ending.is_none()) {
            let message = format!("The pause by {} {why}", printable(&pause.by));
            self.record(message, automated_path());
            self.end();
        }
    }

    fn record_start(&mut self) {
        if let Some(pause) = &self.pause {
            let message = format!("Auto-sync is paused {}: {}", pause.duration(), printable(&pause.reason));
            self.record(message, automated_path());
        }
    }

    /// A pause is the override of `spec.syncPolicy.automated`. `path` says what was done, for finding who did it.
    fn record(&mut self, message: String, path: Path) {
        self.draft.entries.push(Entry {
            message,
            changes: vec![Change::at(path)],
            ..self.write.entry(Action::Override).about_app(&self.app.id)
        });
    }
}
