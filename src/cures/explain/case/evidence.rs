//! The two sides of a case, and which of their differences Argo CD counts.

use serde_json::Value;

use super::{Basis, Case};
use crate::argocd::{Declared, Ignored, Settings, names};
use crate::cures::explain::app::{App, Strategy};
use crate::cures::explain::compare::{Delta, Sides};
use crate::cures::explain::diff_path::{DiffPath, DiffStep, Side};
use crate::cures::explain::history::History;
use crate::cures::explain::{Comparison, Facts, infer, spelling};
use crate::entry::Redactor;
use crate::fields::{FieldSet, Object, Path, Shape};
use crate::k8s;
use crate::k8s::is_built_in;

fn parse(comparison: Comparison) -> Option<[Value; 3]> {
    let [target, predicted, normalized] =
        [comparison.target, comparison.predicted, comparison.normalized].map(|json| serde_json::from_str(json).ok());
    Some([target?, predicted?, normalized?])
}

/// These follow from other differences, so they count only when there is nothing else.
fn is_side_effect(spot: &DiffPath) -> bool {
    let path = spot.path();
    path.as_annotation() == Some(names::LAST_APPLIED)
        || ["generation", "managedFields", "resourceVersion"]
            .iter()
            .any(|field| path.is_under(&["metadata", field]))
}

impl<'a> Case<'a> {
    pub fn new(
        app: &'a App,
        settings: &'a Settings,
        facts: &Facts<'a>,
        live: &'a Object<'a>,
        history: &'a History<'a>,
        redactor: Redactor<'a>,
    ) -> Self {
        let (key, shape, mut strategy) = (facts.listed.key, Shape::of([live]), app.strategy(live));
        let schema = facts.openapi.and_then(|openapi| openapi.schema(key.group, key.kind));
        let is_client_side = !app.applies_server_side(live) && !app.replaces(live);
        let sent = is_client_side.then(|| infer::last_sent(live)).flatten();

        let (basis, git, now) = if let Some([target, mut predicted, normalized]) = facts.comparison.and_then(parse) {
            // Only server-side diff takes these out, which gives it away when the controller's own setting chose it.
            let is_server_side =
                !live.meta.managed_fields.is_empty() && normalized.pointer("/metadata/managedFields").is_none();
            let recomputed = live.is("", "Secret") && strategy != Strategy::Legacy && !is_server_side;
            if is_server_side {
                strategy = Strategy::ServerSide;
            } else if recomputed {
                drop_removed_keys(&mut predicted, &target, live);
            }
            (Basis::Predicted { target, recomputed }, predicted, normalized)
        } else {
            let (basis, mut git) = if let Some(sent) = sent.clone() {
                (Basis::LastSent, sent)
            } else {
                let mut git = infer::undone(live, history, &shape);
                let mut defaults = Vec::new();
                if strategy == Strategy::StructuredMerge && app.has_synced(key) {
                    defaults = infer::defaults(&git, &declared_at_sync(live, history), &shape, schema);
                    for spot in &defaults {
                        infer::remove(&mut git, spot);
                    }
                }
                (Basis::Undone { defaults }, git)
            };
            let (ignored, mut now) = (Ignored::of(&app.view, settings, key), live.content());
            ignored.strip(&mut git);
            ignored.strip(&mut now);
            (basis, git, now)
        };
        let sides = Sides::new(git, now, redactor);
        Self {
            app,
            key,
            strategy,
            schema,
            sides,
            live,
            settings,
            shape,
            history,
            basis,
            sent,
        }
    }

    pub(super) fn deltas(&self) -> Vec<Delta> {
        let mut deltas = self.sides.deltas(&self.shape);
        deltas.retain(|delta| delta.reordered || self.counts(&delta.spot));
        if !self.is_exact() || !deltas.iter().all(|delta| is_side_effect(&delta.spot)) {
            deltas.retain(|delta| !is_side_effect(&delta.spot));
        }
        deltas
    }

    pub(super) fn has_go_type(&self) -> bool {
        // Argo CD has no Go type for these two.
        is_built_in(self.key.group) && !matches!(self.key.kind, "CustomResourceDefinition" | "APIService")
    }

    fn counts(&self, spot: &DiffPath) -> bool {
        let [git, live] = [Side::Git, Side::Live].map(|side| self.sides.get(side, spot));
        let is_extra_field = git.is_none() && spot.field().is_some();
        // The legacy diff of a custom resource looks past added fields, though its prediction then lacks them.
        let looks_past = self.strategy == Strategy::Legacy && !self.has_go_type();
        let is_ignored =
            || Ignored::of(&self.app.view, self.settings, self.key).by_manager(self.live, &spot.path(), &self.shape);
        match &self.basis {
            Basis::Predicted { .. } => {
                let was_sent = || {
                    self.sent
                        .as_ref()
                        .is_some_and(|sent| spot.find(Side::Live, sent).is_some())
                };
                !(looks_past && is_extra_field && spot.is_in_list()) || was_sent()
            }
            _ if git.is_some() && live.is_some() && is_ignored() => false,
            Basis::LastSent => {
                let was_edited = || self.history.edit_of(spot, false).is_some();
                // Go's types drop a struct's empty fields before Argo CD compares, but not a map's.
                let is_dropped =
                    || self.has_go_type() && !self.schema.is_some_and(|it| it.is_map_key(spot)) && !was_edited();
                match (git, live) {
                    (None, _) if is_extra_field => !looks_past && spot.is_in_atomic_list() && was_edited(),
                    (None, _) => looks_past || matches!(spot.0.last(), Some(DiffStep::Item(item)) if !item.keyed),
                    (Some(Value::Null), None) if !self.has_go_type() => false,
                    (Some(git), None) => !(k8s::is_zero_throughout(git) && is_dropped()),
                    (Some(git), Some(_)) if spelling::is_blank(git) => !is_dropped(),
                    (Some(git), Some(live)) => !(self.has_go_type() && spelling::shared_type(git, live).is_some()),
                }
            }
            // What the ledger gave back is redacted, which alone is no difference.
            Basis::Undone { .. } => {
                let is_changed_path = || {
                    self.history
                        .since_sync()
                        .flat_map(|it| &it.changes)
                        .any(|it| it.path == spot.path())
                };
                git != self.sides.shown(Side::Live, spot).as_ref() || (!spot.is_in_atomic_list() && is_changed_path())
            }
        }
    }
}

/// Whoever rewrites an atomic list takes it out of Argo CD's record, but the ledger knows that it was there.
fn declared_at_sync(live: &Object, history: &History) -> FieldSet {
    let mut declared = Declared::of(live).union().into_owned();
    let changes = history.since_sync().flat_map(|entry| &entry.changes);
    changes
        .filter(|change| change.declared)
        .for_each(|change| declared.insert(&change.path));
    declared
}

/// A legacy diff cannot see that git has dropped a key which Argo CD applied server-side.
fn drop_removed_keys(predicted: &mut Value, target: &Value, live: &Object) {
    let applied = Declared::of(live).applied.unwrap_or_default().paths();
    let is_key = |path: &&Path| path.is_under(&["data"]) && path.steps().len() == 2;
    for path in applied.iter().filter(is_key).filter(|path| path.get(target).is_none()) {
        path.remove(predicted);
    }
}
