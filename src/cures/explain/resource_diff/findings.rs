//! Groups a resource's differences into findings, and writes the rule for those that may be ignored.

use super::{GitSide, Group, ResourceDiff};
use crate::argocd::IgnoreRule;
use crate::cures::explain::compare::Delta;
use crate::cures::explain::diff_path::{DiffPath, Side};
use crate::cures::explain::history::Edit;
use crate::cures::explain::report::{Cause, Difference, Finding};
use crate::cures::explain::rule::{self, IgnoreTarget, Reach};
use crate::cures::explain::{cure, spelling};
use crate::k8s;

const MAX_DIFFERENCES: usize = 100;

impl ResourceDiff<'_> {
    pub fn explain(&self) -> (Vec<Finding>, Option<IgnoreRule>) {
        let mut groups = self.groups();
        let rule = self.rule(&groups);
        if rule.is_none() {
            for group in &mut groups {
                group.reach = None;
            }
        }
        let mut findings: Vec<_> = groups.iter().map(|group| self.finding(group)).collect();
        let is_waiting = !self.is_exact() && !self.app.has_synced(self.key);
        if findings.is_empty() || (is_waiting && self.app.failed_to_sync(self.key)) {
            findings.push(cure::no_difference(self));
        }
        (findings, rule)
    }

    fn groups(&self) -> Vec<Group> {
        let mut groups = Vec::<Group>::new();
        for delta in self.deltas() {
            let (cause, edit) = self.cause_of(&delta);
            let author = edit.map(|Edit { author, .. }| author);
            let reach = self.ignore_target(cause, &delta).map(|target| target.reach);
            let is_like = |group: &&mut Group| (group.cause, &group.author, group.reach) == (cause, &author, reach);
            match groups.iter_mut().find(is_like) {
                Some(group) => group.deltas.push(delta),
                None => groups.push(Group {
                    cause,
                    author,
                    deltas: vec![delta],
                    reach,
                }),
            }
        }
        // A hand edit is enough to explain the status, so nothing is guessed beside one.
        if self.guesses_defaults() && groups.iter().any(|group| group.cause == Cause::HandEdit) {
            groups.retain(|group| group.cause != Cause::Default);
        }
        groups.sort_by_key(|group| group.cause);
        groups
    }

    /// What a rule would hide of this difference. None where ignoring is wrong or cannot be done safely.
    fn ignore_target(&self, cause: Cause, Delta { path, .. }: &Delta) -> Option<IgnoreTarget> {
        let [git, live] = [Side::Git, Side::Live].map(|side| self.sides.get(side, path));
        let reach = match cause {
            Cause::Default | Cause::DroppedZero => Reach::TheseValues,
            Cause::Webhook if git.is_some() => Reach::TheseValues,
            Cause::Added | Cause::Webhook if live.is_some_and(k8s::is_zero_throughout) => Reach::TheseValues,
            Cause::Added | Cause::Webhook | Cause::Overwritten | Cause::FilledIn => Reach::AnyValue,
            Cause::SecretDiff if git.is_some() => Reach::AnyValue,
            _ => return None,
        };
        let target = IgnoreTarget {
            path: path.clone(),
            reach,
        };
        if !target.can_be_named(&self.sides) || self.settings.is_mark(&path.field_path(), self.live) {
            return None;
        }
        Some(target)
    }

    fn rule(&self, groups: &[Group]) -> Option<IgnoreRule> {
        let deltas = |ignorable: bool| {
            let chosen = groups.iter().filter(move |group| group.reach.is_some() == ignorable);
            chosen.flat_map(|group| group.deltas.iter().map(|delta| (group.cause, delta)))
        };
        let mut targets: Vec<_> = deltas(true)
            .filter_map(|(cause, delta)| self.ignore_target(cause, delta))
            .collect();
        if targets.is_empty() {
            return None;
        }
        let hidden: Vec<_> = targets.iter().map(|target| target.path.clone()).collect();
        let kept: Vec<_> = deltas(false).map(|(_, delta)| delta.path.clone()).collect();
        if let GitSide::Undone { defaults } = &self.git_side {
            let inner = self.inner_defaults(&targets, defaults);
            targets.extend(inner);
        }
        let rule = rule::write(self.key, &targets, &self.sides, &self.shape)?;
        if rule::holds(&rule, &hidden, &kept, &self.sides, &self.shape) {
            Some(rule)
        } else {
            None
        }
    }

    /// Git may spell out a part of a default. With the inner defaults deleted first, every spelling comes out the same.
    fn inner_defaults(&self, targets: &[IgnoreTarget], defaults: &[DiffPath]) -> Vec<IgnoreTarget> {
        let inside = |outer: &DiffPath, inner: &DiffPath| {
            let rest = inner.0.get(outer.0.len()..).filter(|rest| !rest.is_empty())?;
            if !inner.pattern().starts_with(&outer.pattern()) {
                return None;
            }
            Some(DiffPath([&outer.0[..], rest].concat()))
        };
        let outer = targets.iter().filter(|target| self.is_default(&target.path));
        let inner = outer.flat_map(|outer| defaults.iter().filter_map(|inner| inside(&outer.path, inner)));
        inner
            .filter(|path| self.is_default(path))
            .map(|path| IgnoreTarget {
                path,
                reach: Reach::TheseValues,
            })
            .collect()
    }

    fn finding(&self, group: &Group) -> Finding {
        let listed = group.deltas.iter().take(MAX_DIFFERENCES);
        Finding {
            author: group.author.clone(),
            differences: listed.map(|delta| self.difference(&delta.path)).collect(),
            omitted: group.deltas.len().saturating_sub(MAX_DIFFERENCES),
            ..cure::of_group(self, group)
        }
    }

    fn difference(&self, path: &DiffPath) -> Difference {
        let blank = self.target_at(path).filter(|written| spelling::is_blank(written));
        let git = blank.cloned().or_else(|| self.sides.shown(Side::Git, path));
        Difference {
            path: self.sides.shown_path(path).to_string(),
            git,
            live: self.sides.shown(Side::Live, path),
        }
    }
}
