//! What to do to one of Argo CD's writes.

use serde_json::Value;

use super::method::{self, Method};
use super::owners::{Owners, Standing};
use super::prune::{self, Comparison, Tried};
use super::report::Report;
use super::{Edits, Live, breaker, builtin, repeated, replace, stamp};
use crate::argocd::{self, Application, Declared, apply_record, names};
use crate::decide::Write;
use crate::fields::{FieldSet, ManagedEntry, Object, Path};

const LAST_APPLIED: &str = "Argo CD's last-applied annotation";
const APPLY_ENTRY: &str = "Argo CD's Apply entry in managedFields";

pub(super) fn edits(write: &Write, app: &Application, new: &Object, method: Method, observed: bool) -> Option<Edits> {
    let old = write.old();
    if let Some(open) = old.filter(|old| breaker::is_open(old)) {
        // A Replace would wipe the annotation that holds the breaker open.
        let mut edits = Edits::default();
        edits.annotate(new, breaker::IDLE_SYNCS, open.annotation(breaker::IDLE_SYNCS).map(str::to_owned));
        return Some(edits);
    }
    if needs_no_help(method, old, new) {
        return None;
    }
    let live = Live::new(new, old, app, &write.snapshot.settings);
    let owners = Owners::new(&live, old, &write.config().removals.stale_managers)?;
    let report = Report::new(write, new, observed);
    Some(Sync { write, app, method, old, live: &live, owners, report, edits: Edits::default() }.run())
}

/// Most objects have one record and no other owner, and Argo CD removes their fields by itself. This tells them by
/// looking at names and text alone.
fn needs_no_help(method: Method, old: Option<&Object>, new: &Object) -> bool {
    let Some(old) = old else {
        return method == Method::ClientSide || (method != Method::Replace && !new.is("", "Secret"));
    };
    let manifests = [old, new].map(|object| object.annotation(names::LAST_APPLIED));
    let records = [old, new].map(|object| apply_record(object).map(ManagedEntry::fields_text));
    let drops_alias = |[was, now]: [Option<&str>; 2]| {
        let count = |text: Option<&str>, alias| text.unwrap_or_default().matches(&format!("{alias}\"")).count();
        was != now && builtin::ALIASES.iter().any(|alias| count(was, alias) > count(now, alias))
    };
    let is_plain = !new.is("", "Secret") && old.annotation(breaker::IDLE_SYNCS).is_none();
    is_plain
        && match method {
            Method::ClientSide => records[0].is_none() && !drops_alias(manifests) && !may_repeat_keys(old),
            Method::ServerSide | Method::Diff => {
                let others = new.meta.managed_fields.iter().filter(|entry| entry.subresource != "status");
                manifests == [None, None] && others.count() == 1 && !drops_alias(records)
            }
            Method::Replace => false,
        }
}

fn may_repeat_keys(old: &Object) -> bool {
    let has_lists = |text: &str| text.contains("\"ports\"") || text.contains("\"env\"");
    builtin::is_built_in(old)
        && old.annotation(names::LAST_APPLIED).is_some_and(has_lists)
        && argocd::last_applied(old).is_some_and(|manifest| repeated::has_any(&manifest))
}

struct Sync<'s> {
    write: &'s Write<'s>,
    app: &'s Application,
    method: Method,
    old: Option<&'s Object<'s>>,
    live: &'s Live<'s>,
    owners: Owners<'s>,
    report: Report<'s>,
    edits: Edits,
}

/// The record that says what Argo CD declared before this write.
struct Earlier {
    paths: FieldSet,
    manifest: Option<Value>,
    tried: Tried,
}

impl Sync<'_> {
    fn run(mut self) -> Edits {
        let renews_stamp = match self.method {
            Method::Replace => self.stamp_replace(),
            Method::ClientSide | Method::Diff => {
                self.prune();
                false
            }
            Method::ServerSide => {
                let (was, now) = self.prune();
                self.stamp_apply(&was, &now)
            }
        };
        // A diff's result is thrown away, and Argo CD reads its owners to tell its own changes from a webhook's.
        if self.method != Method::Diff {
            self.edits.managed_fields = self.owners.edited(self.live.object);
            self.count_idle_sync(renews_stamp);
        }
        Edits { entries: self.report.entries, ..self.edits }
    }

    /// A record is compared with its own earlier self, and with the other record only when it first appears.
    fn earlier(&self) -> Option<Earlier> {
        // After a migration the Apply entry also holds defaults, and whatever a person applied.
        let old = self.old.filter(|old| !method::applies_last_applied(old))?;
        let Declared { last_applied, applied } = Declared::of(old);
        let (by_patch, by_apply) = match self.method {
            Method::ClientSide => (Tried::Patch, Tried::Nothing),
            _ => (Tried::Nothing, Tried::Apply),
        };
        // A diff must show only what the sync will go on to remove.
        let is_client_side = self.method == Method::ClientSide
            || (self.method == Method::Diff && !method::applies_server_side(self.app, self.live.object));
        match (last_applied, applied) {
            (Some(paths), applied) if is_client_side || applied.is_none() => {
                Some(Earlier { paths, manifest: Some(argocd::last_applied(old)?), tried: by_patch })
            }
            (_, applied) => Some(Earlier { paths: applied?, manifest: None, tried: by_apply }),
        }
    }

    /// Returns what was declared before, and what is now.
    fn prune(&mut self) -> (FieldSet, FieldSet) {
        let Declared { last_applied, applied } = Declared::of(self.live.object);
        let now = if self.method == Method::ClientSide { last_applied } else { applied };
        let (Some(now), earlier) = (now, self.earlier()) else { return Default::default() };
        let Some(Earlier { paths: was, manifest, tried }) = earlier else { return (FieldSet::EMPTY, now) };

        let normalized = self.method == Method::Diff;
        let comparison = Comparison { was: &was, now: &now, tried, manifest: manifest.as_ref(), normalized };
        let dropped = prune::find(&comparison, self.live, &self.owners);
        let retries = breaker::retries(self.app);
        if retries >= breaker::MOST_RETRIES && !normalized && !dropped.pruned.is_empty() {
            self.report.withheld(&dropped.pruned, retries);
            return (was, now);
        }
        self.report.dropped(&dropped, if manifest.is_some() { LAST_APPLIED } else { APPLY_ENTRY });
        let removed = [dropped.pruned, dropped.emptied].concat();
        self.owners.forget(&removed, self.live.object);
        self.edits.removed.extend(removed);
        if let (Tried::Patch, Some(manifest)) = (tried, &manifest) {
            self.mend_repeated_keys(manifest);
        }
        (was, now)
    }

    fn mend_repeated_keys(&mut self, was: &Value) {
        let new = self.live.object;
        let old = self.old.filter(|_| builtin::is_built_in(new) && repeated::has_any(was));
        let Some((old, now)) = old.and_then(|old| Some((old, argocd::last_applied(new)?))) else { return };
        self.edits.lists = repeated::mended(self.live, old, was, &now);
        self.edits.lists.iter().for_each(|(path, list)| self.report.mended(path, list));
    }

    /// True if this is a stamp that each sync undoes and needs again.
    fn stamp_apply(&mut self, was: &FieldSet, now: &FieldSet) -> bool {
        let new = self.live.object;
        let moved = stamp::own_secret_keys(self.live, &mut self.owners);
        if !moved.is_empty() {
            stamp::hold_unowned_keys(self.live, &mut self.owners, &self.edits.removed);
        }
        let before = self.old.and_then(|old| apply_record(old)).map(ManagedEntry::fields);
        if !moved.is_empty() && !before.is_some_and(|before| moved.iter().any(|path| before.contains(path))) {
            self.report.stamped("its Apply entry now owns the keys that git gives as stringData", &[]);
        }
        let releases = stamp::release(self.live, &mut self.owners, was, now);
        let others = releases.iter().map(|it| it.manager.as_str()).filter(|name| !names::may_write_records(name));
        let others: Vec<_> = others.map(|name| format!("{name:?}")).collect();
        if !others.is_empty() {
            self.report.stamped(&format!("took the declared fields from {}", others.join(", ")), &releases);
        }
        // Nobody owns the annotation that a Replace was given, so no migration would ever remove it.
        let annotation = Path::annotation(names::LAST_APPLIED);
        if !self.owners.iter().any(|owner| owner.fields.contains(&annotation)) {
            self.edits.annotate(new, names::LAST_APPLIED, None);
        }
        !moved.is_empty()
    }

    fn stamp_replace(&mut self) -> bool {
        let (new, declared) = (self.live.object, replace::declared(self.live));
        if declared.is_empty() || new.annotation(names::LAST_APPLIED).is_some() {
            return false;
        }
        let had_record = if method::applies_server_side(self.app, new) {
            self.owners.record().merge(&declared);
            let others = self.owners.iter_mut().filter(|it| matches!(it.standing, Standing::Own | Standing::Stale));
            others.for_each(|owner| owner.give_up(&declared));
            self.old.and_then(|old| apply_record(old)).is_some()
        } else {
            let Some(manifest) = replace::last_applied(new, &declared) else { return false };
            self.edits.annotate(new, names::LAST_APPLIED, Some(manifest));
            self.old.and_then(|old| old.annotation(names::LAST_APPLIED)).is_some()
        };
        if !had_record {
            self.report.stamped("a Replace leaves no record, so it got one with its keys and list items", &[]);
        }
        true
    }

    fn count_idle_sync(&mut self, renews_stamp: bool) {
        let (Some(old), new) = (self.old, self.live.object) else { return };
        let is_idle = renews_stamp
            && self.edits.removed.is_empty()
            && breaker::is_idle(self.write, self.app, self.method, old, new);
        let count = is_idle.then(|| breaker::idle_syncs(old) + 1);
        if count.is_some_and(|count| count >= breaker::MOST_IDLE_SYNCS) {
            self.take_stamp_off();
        }
        self.edits.annotate(new, breaker::IDLE_SYNCS, count.map(|count| count.to_string()));
    }

    /// Argo CD's write has already undone the stamp, except for the Apply entry that a Replace keeps.
    fn take_stamp_off(&mut self) {
        self.edits = Edits::default();
        self.report.entries.clear();
        self.report.tripped();
        if self.method == Method::Replace && method::applies_server_side(self.app, self.live.object) {
            self.owners.dissolve_record();
            self.edits.managed_fields = self.owners.edited(self.live.object);
        }
    }
}
