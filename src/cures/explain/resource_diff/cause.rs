//! Why one value differs.

use serde_json::Value;

use super::{GitSide, ResourceDiff};
use crate::cures::explain::app::Strategy;
use crate::cures::explain::compare::Delta;
use crate::cures::explain::diff_path::{DiffPath, Side};
use crate::cures::explain::history::{Edit, owner_of};
use crate::cures::explain::report::Cause;
use crate::cures::explain::schema::{Schema, is_claim_template_default};
use crate::cures::explain::spelling::{self, is_blank};
use crate::k8s::is_zero_throughout;

impl ResourceDiff<'_> {
    /// The cause, and the write behind it if that was not a sync's.
    pub(super) fn cause_of(&self, Delta { path, reordered }: &Delta) -> (Cause, Option<Edit>) {
        let [git, live] = [Side::Git, Side::Live].map(|side| self.sides.get(side, path));
        if live.is_none() && self.schema.is_some_and(|schema| schema.unknown_field(path).is_some()) {
            return (Cause::UnknownField, None);
        }
        let recorded = self.history.edit_of(path, self.sides.is_hidden(path));
        if git.is_none() && recorded.is_none() && self.is_default(path) {
            return (Cause::Default, None);
        }
        // A controller owns a whole atomic list after changing any part of it. If the ledger has all of its writes, and
        // none of them changed this value, then it is not the author.
        let is_cleared = |owner: &Edit| !owner.by_hand && self.history.has_all_writes_of(&owner.author);
        let edit = recorded.or_else(|| owner_of(path, self.live, &self.shape).filter(|owner| !is_cleared(owner)));
        let is_proven = edit.as_ref().is_some_and(|edit| edit.is_in_ledger);
        let by_hand = edit.as_ref().is_some_and(|edit| edit.by_hand);
        let written = self.target_at(path);
        let cause = match (git, live) {
            (Some(git), Some(live)) if !by_hand && spelling::shared_type(git, live).is_some() => Cause::Spelling,
            (None, _) if self.is_recomputed() && self.sent.is_none() && edit.is_none() => Cause::SecretDiff,
            _ if !is_proven && self.may_await_sync(path) => return (self.waiting(), None),
            _ if by_hand => Cause::HandEdit,
            _ if *reordered => Cause::Reordered,
            (_, None) if written.is_some_and(Value::is_null) => Cause::NullVersusEmpty,
            (Some(git), None) if is_zero_throughout(git) => Cause::DroppedZero,
            (_, Some(live)) if written.is_some_and(is_blank) && (is_zero_throughout(live) || *live == "0") => {
                Cause::NullVersusEmpty
            }
            (_, Some(_)) if written.is_some_and(is_blank) => Cause::FilledIn,
            // The ledger says that the path was declared, and that it had no value.
            (None, _) if self.guesses_defaults() && !path.is_in_atomic_list() => Cause::FilledIn,
            (None, _) if edit.is_some() => Cause::Added,
            _ if edit.is_some() => Cause::Overwritten,
            _ => self.changed_on_the_way_in(path, git, live),
        };
        (cause, edit)
    }

    /// Nobody is known to have written after the sync, so the sync did not store what git says.
    fn changed_on_the_way_in(&self, path: &DiffPath, git: Option<&Value>, live: Option<&Value>) -> Cause {
        let was_sent = self.sent.as_ref().map(|_| self.was_sent_as_git_has_it(path));
        let looks_random = || {
            self.is_secret()
                || git
                    .zip(live)
                    .is_some_and(|(git, live)| spelling::look_random(git, live))
        };
        match (git, live) {
            (None, _) if !path.is_in_atomic_list() => Cause::Leftover,
            (None, _) if path.field().is_some() && self.schema.is_none_or(Schema::is_built_in) => Cause::Default,
            // Removing a field leaves no trace in `managedFields`, so it may have been a person.
            (_, None) if !self.history.is_complete() => Cause::Unknown,
            _ if was_sent == Some(false) => Cause::Random,
            _ if self.is_recomputed() && self.strategy == Strategy::ServerSide => Cause::SecretDiff,
            // A dry run passes through the webhooks too, so only a value that changes by itself can still differ.
            (Some(_), Some(_)) if was_sent.is_none() && (looks_random() || self.strategy == Strategy::ServerSide) => {
                Cause::Random
            }
            _ => Cause::Webhook,
        }
    }

    fn is_recomputed(&self) -> bool {
        matches!(self.git_side, GitSide::Predicted { recomputed: true, .. })
    }

    pub(super) fn is_default(&self, path: &DiffPath) -> bool {
        let by_schema = |value| self.schema.is_some_and(|schema| schema.defaults_to(path, value));
        let is_default = |value| by_schema(value) || is_claim_template_default(path, value);
        path.is_in_atomic_list() && self.sides.get(Side::Live, path).is_some_and(is_default)
    }

    /// The manifest itself, since a prediction has already turned some nulls into something else.
    pub(super) fn target_at(&self, path: &DiffPath) -> Option<&Value> {
        match &self.git_side {
            GitSide::Predicted { target, .. } => path.find(Side::Git, target),
            GitSide::LastSent | GitSide::Undone { .. } => self.sides.get(Side::Git, path),
        }
    }

    fn was_sent_as_git_has_it(&self, path: &DiffPath) -> bool {
        // For an item that only the cluster has, it is the whole list that git must not have changed.
        let mut list = path.clone();
        if path.field().is_none()
            && let Some(at) = path.0.iter().position(|step| step.as_field().is_none())
        {
            list.0.truncate(at);
        }
        self.sent
            .as_ref()
            .is_some_and(|sent| list.find(Side::Git, sent) == self.target_at(&list))
    }

    /// Whether the difference may be a change in git that no sync has applied.
    fn may_await_sync(&self, path: &DiffPath) -> bool {
        self.is_exact() && !self.app.has_synced(self.key) && !self.was_sent_as_git_has_it(path)
    }

    fn waiting(&self) -> Cause {
        if self.app.failed_to_sync(self.key) {
            Cause::SyncFailed
        } else {
            Cause::NotSynced
        }
    }
}
