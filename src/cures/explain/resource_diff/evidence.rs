//! The two sides of a resource, and which of their differences Argo CD counts.

use serde_json::Value;

use super::{GitSide, ResourceDiff};
use crate::argocd::{Declared, Ignored, Settings, names};
use crate::cures::explain::app::{App, Strategy};
use crate::cures::explain::compare::{Delta, Sides};
use crate::cures::explain::diff_path::{DiffPath, DiffStep, Side};
use crate::cures::explain::facts::{Comparison, Facts};
use crate::cures::explain::history::History;
use crate::cures::explain::{infer, spelling};
use crate::entry::Redactor;
use crate::fields::{FieldSet, Object, Path, Shape};
use crate::k8s;

/// A [`Comparison`], parsed.
struct ParsedComparison {
    target: Value,
    predicted: Value,
    normalized: Value,
}

fn parse(comparison: Comparison) -> Option<ParsedComparison> {
    Some(ParsedComparison {
        target: serde_json::from_str(comparison.target).ok()?,
        predicted: serde_json::from_str(comparison.predicted).ok()?,
        normalized: serde_json::from_str(comparison.normalized).ok()?,
    })
}

/// These follow from other differences, so they count only when there is nothing else.
fn is_side_effect(path: &DiffPath) -> bool {
    let path = path.field_path();
    path.as_annotation() == Some(names::LAST_APPLIED)
        || ["generation", "managedFields", "resourceVersion"]
            .iter()
            .any(|field| path.is_under(&["metadata", field]))
}

impl<'a> ResourceDiff<'a> {
    pub fn new(
        app: &'a App,
        settings: &'a Settings,
        facts: &Facts<'a>,
        live: &'a Object<'a>,
        history: &'a History<'a>,
        redactor: Redactor<'a>,
    ) -> Self {
        let key = facts.listed.key;
        let shape = Shape::of([live]);
        let mut strategy = app.strategy(live);
        let schema = facts.openapi.and_then(|openapi| openapi.schema(key.group, key.kind));
        let is_client_side = !app.applies_server_side(live) && !app.replaces(live);
        let sent = if is_client_side { infer::last_sent(live) } else { None };

        let (git_side, git, live_side) = if let Some(comparison) = facts.comparison.and_then(parse) {
            let ParsedComparison {
                target,
                mut predicted,
                normalized,
            } = comparison;
            // Only server-side diff takes `managedFields` out. That shows it to be on even where the controller's own
            // setting chose it, which cannot be read from here.
            let is_server_side =
                !live.meta.managed_fields.is_empty() && normalized.pointer("/metadata/managedFields").is_none();
            let recomputed = live.is("", "Secret") && strategy != Strategy::Legacy && !is_server_side;
            if is_server_side {
                strategy = Strategy::ServerSide;
            } else if recomputed {
                drop_removed_keys(&mut predicted, &target, live);
            }
            (GitSide::Predicted { target, recomputed }, predicted, normalized)
        } else {
            let (git_side, mut git) = if let Some(sent) = sent.clone() {
                (GitSide::LastSent, sent)
            } else {
                let mut git = infer::undone(live, history, &shape);
                let mut defaults = Vec::new();
                if strategy == Strategy::StructuredMerge && app.has_synced(key) {
                    defaults = infer::defaults(&git, &declared_at_sync(live, history), &shape, schema);
                    for path in &defaults {
                        infer::remove(&mut git, path);
                    }
                }
                (GitSide::Undone { defaults }, git)
            };
            let ignored = Ignored::of(&app.view, settings, key);
            let mut live_side = live.content();
            ignored.strip(&mut git);
            ignored.strip(&mut live_side);
            (git_side, git, live_side)
        };
        let sides = Sides::new(git, live_side, redactor);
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
            git_side,
            sent,
        }
    }

    pub(super) fn deltas(&self) -> Vec<Delta> {
        let mut deltas = self.sides.deltas(&self.shape);
        deltas.retain(|delta| delta.reordered || self.counts(&delta.path));
        if !self.is_exact() || !deltas.iter().all(|delta| is_side_effect(&delta.path)) {
            deltas.retain(|delta| !is_side_effect(&delta.path));
        }
        deltas
    }

    pub(super) fn has_go_type(&self) -> bool {
        // Argo CD has no Go type for these two.
        k8s::is_built_in(self.key.group) && !matches!(self.key.kind, "CustomResourceDefinition" | "APIService")
    }

    /// Whether Argo CD's diff counts the difference at `path`.
    fn counts(&self, path: &DiffPath) -> bool {
        let [git, live] = [Side::Git, Side::Live].map(|side| self.sides.get(side, path));
        let is_extra_field = git.is_none() && path.field().is_some();
        // The legacy diff of a custom resource looks past added fields, though its prediction then lacks them.
        let looks_past = self.strategy == Strategy::Legacy && !self.has_go_type();
        let is_ignored = || {
            Ignored::of(&self.app.view, self.settings, self.key).by_manager(self.live, &path.field_path(), &self.shape)
        };
        match &self.git_side {
            GitSide::Predicted { .. } => {
                let was_sent = || {
                    self.sent
                        .as_ref()
                        .is_some_and(|sent| path.find(Side::Live, sent).is_some())
                };
                !(looks_past && is_extra_field && path.is_in_list()) || was_sent()
            }
            _ if git.is_some() && live.is_some() && is_ignored() => false,
            GitSide::LastSent => {
                let was_edited = || self.history.edit_of(path, false).is_some();
                // Go's types drop a struct's empty fields before Argo CD compares, but not a map's.
                let is_dropped = || {
                    self.has_go_type() && !self.schema.is_some_and(|schema| schema.is_map_key(path)) && !was_edited()
                };
                match (git, live) {
                    (None, _) if is_extra_field => !looks_past && path.is_in_atomic_list() && was_edited(),
                    (None, _) => looks_past || matches!(path.0.last(), Some(DiffStep::Item(item)) if !item.keyed),
                    (Some(Value::Null), None) if !self.has_go_type() => false,
                    (Some(git), None) => !(k8s::is_zero_throughout(git) && is_dropped()),
                    (Some(git), Some(_)) if spelling::is_blank(git) => !is_dropped(),
                    (Some(git), Some(live)) => !(self.has_go_type() && spelling::shared_type(git, live).is_some()),
                }
            }
            // What the ledger gave back is redacted, which alone is no difference.
            GitSide::Undone { .. } => {
                let is_changed_path = || {
                    self.history
                        .since_sync()
                        .flat_map(|entry| &entry.changes)
                        .any(|change| change.path == path.field_path())
                };
                git != self.sides.shown(Side::Live, path).as_ref() || (!path.is_in_atomic_list() && is_changed_path())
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
