//! One OutOfSync resource that is both in git and live, from its evidence to its findings.

mod cause;
mod evidence;

use serde_json::Value;

use super::app::{App, Strategy};
use super::compare::{Delta, Sides};
use super::diff_path::{DiffPath, Side};
use super::history::{Edit, History};
use super::report::{Author, Cause, Difference, Finding};
use super::rule::{self, Reach, Target};
use super::schema::Schema;
use super::{cure, spelling};
use crate::argocd::{IgnoreRule, ResourceKey, Settings};
use crate::fields::{Object, Shape};
use crate::k8s;

const MAX_DIFFERENCES: usize = 100;

pub struct Case<'a> {
    pub app: &'a App,
    pub key: ResourceKey<'a>,
    pub strategy: Strategy,
    pub schema: Option<Schema<'a>>,
    pub sides: Sides<'a>,
    pub live: &'a Object<'a>,
    settings: &'a Settings,
    shape: Shape<'a>,
    history: &'a History<'a>,
    basis: Basis,
    /// The manifest of the last sync, if that was client-side.
    sent: Option<Value>,
}

/// Where git's side comes from.
enum Basis {
    /// Argo CD's prediction.
    Predicted {
        /// The manifest that it was made from.
        target: Value,
        /// Argo CD stored a legacy diff in place of the one that decided the status.
        recomputed: bool,
    },
    /// The last-applied annotation.
    LastSent,
    /// The live object, less what others changed and less the fields that `defaults` lists.
    Undone { defaults: Vec<DiffPath> },
}

/// Differences with one cause and one author.
pub struct Group {
    pub cause: Cause,
    pub author: Option<Author>,
    pub deltas: Vec<Delta>,
    /// How much the rule hides of them. None if it leaves them alone.
    pub reach: Option<Reach>,
}

impl Case<'_> {
    pub fn explain(&self) -> (Vec<Finding>, Option<IgnoreRule>) {
        let mut groups = self.groups();
        let rule = self.rule(&groups);
        for group in &mut groups {
            group.reach.take_if(|_| rule.is_none());
        }
        let mut findings: Vec<_> = groups.iter().map(|group| self.finding(group)).collect();
        let is_waiting = !self.is_exact() && !self.app.has_synced(self.key);
        if findings.is_empty() || (is_waiting && self.app.failed_to_sync(self.key)) {
            findings.push(cure::no_difference(self));
        }
        (findings, rule)
    }

    pub fn is_exact(&self) -> bool {
        matches!(self.basis, Basis::Predicted { .. })
    }

    pub fn is_secret(&self) -> bool {
        self.live.is("", "Secret")
    }

    /// Whether the defaults are only those that git might have left out.
    pub fn guesses_defaults(&self) -> bool {
        matches!(self.basis, Basis::Undone { .. })
    }

    fn groups(&self) -> Vec<Group> {
        let mut groups = Vec::<Group>::new();
        for delta in self.deltas() {
            let (cause, edit) = self.cause_of(&delta);
            let author = edit.map(|Edit { author, .. }| author);
            let reach = self.target(cause, &delta).map(|target| target.reach);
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
    fn target(&self, cause: Cause, Delta { spot, .. }: &Delta) -> Option<Target> {
        let [git, live] = [Side::Git, Side::Live].map(|side| self.sides.get(side, spot));
        let reach = match cause {
            Cause::Default | Cause::DroppedZero => Reach::TheseValues,
            Cause::Webhook if git.is_some() => Reach::TheseValues,
            Cause::Added | Cause::Webhook if live.is_some_and(k8s::is_zero_throughout) => Reach::TheseValues,
            Cause::Added | Cause::Webhook | Cause::Overwritten | Cause::FilledIn => Reach::AnyValue,
            Cause::SecretDiff if git.is_some() => Reach::AnyValue,
            _ => return None,
        };
        let target = Target {
            spot: spot.clone(),
            reach,
        };
        (target.can_be_named(&self.sides) && !self.settings.is_mark(&spot.path(), self.live)).then_some(target)
    }

    fn rule(&self, groups: &[Group]) -> Option<IgnoreRule> {
        let deltas = |ignorable: bool| {
            let chosen = groups.iter().filter(move |group| group.reach.is_some() == ignorable);
            chosen.flat_map(|group| group.deltas.iter().map(|delta| (group.cause, delta)))
        };
        let mut targets: Vec<_> = deltas(true)
            .filter_map(|(cause, delta)| self.target(cause, delta))
            .collect();
        if targets.is_empty() {
            return None;
        }
        let hidden: Vec<_> = targets.iter().map(|target| target.spot.clone()).collect();
        let kept: Vec<_> = deltas(false).map(|(_, delta)| delta.spot.clone()).collect();
        if let Basis::Undone { defaults } = &self.basis {
            let inner = self.inner_defaults(&targets, defaults);
            targets.extend(inner);
        }
        let rule = rule::write(self.key, &targets, &self.sides, &self.shape)?;
        rule::holds(&rule, &hidden, &kept, &self.sides, &self.shape).then_some(rule)
    }

    /// Git may spell out a part of a default. With the inner defaults deleted first, every spelling comes out the same.
    fn inner_defaults(&self, targets: &[Target], defaults: &[DiffPath]) -> Vec<Target> {
        let inside = |outer: &DiffPath, inner: &DiffPath| {
            let rest = inner.0.get(outer.0.len()..).filter(|rest| !rest.is_empty())?;
            inner
                .pattern()
                .starts_with(&outer.pattern())
                .then(|| DiffPath([&outer.0[..], rest].concat()))
        };
        let outer = targets.iter().filter(|target| self.is_default(&target.spot));
        let inner = outer.flat_map(|outer| defaults.iter().filter_map(|inner| inside(&outer.spot, inner)));
        inner
            .filter(|spot| self.is_default(spot))
            .map(|spot| Target {
                spot,
                reach: Reach::TheseValues,
            })
            .collect()
    }

    fn finding(&self, group: &Group) -> Finding {
        let listed = group.deltas.iter().take(MAX_DIFFERENCES);
        Finding {
            author: group.author.clone(),
            differences: listed.map(|delta| self.difference(&delta.spot)).collect(),
            omitted: group.deltas.len().saturating_sub(MAX_DIFFERENCES),
            ..cure::of_group(self, group)
        }
    }

    fn difference(&self, spot: &DiffPath) -> Difference {
        let blank = self.target_at(spot).filter(|written| spelling::is_blank(written));
        let git = blank.cloned().or_else(|| self.sides.shown(Side::Git, spot));
        Difference {
            path: self.sides.shown_spot(spot).to_string(),
            git,
            live: self.sides.shown(Side::Live, spot),
        }
    }
}
