//! Why one value differs.

use serde_json::Value;

use super::{Basis, Case};
use crate::cures::explain::app::Strategy;
use crate::cures::explain::compare::Delta;
use crate::cures::explain::diff_path::{DiffPath, Side};
use crate::cures::explain::history::{Edit, owner_of};
use crate::cures::explain::report::Cause;
use crate::cures::explain::schema::{Schema, is_claim_template_default};
use crate::cures::explain::spelling::{self, is_blank};
use crate::k8s::is_zero_throughout;

impl Case<'_> {
    /// The cause, and the write behind it if that was not a sync's.
    pub(super) fn cause_of(&self, Delta { spot, reordered }: &Delta) -> (Cause, Option<Edit>) {
        let [git, live] = [Side::Git, Side::Live].map(|side| self.sides.get(side, spot));
        if live.is_none() && self.schema.is_some_and(|schema| schema.stranger(spot).is_some()) {
            return (Cause::UnknownField, None);
        }
        let witnessed = self.history.edit_of(spot, self.sides.is_hidden(spot));
        if git.is_none() && witnessed.is_none() && self.is_default(spot) {
            return (Cause::Default, None);
        }
        // Owning a list does not mean having changed this part of it, if the ledger has the controller's writes.
        let is_cleared = |owner: &Edit| !owner.by_hand && self.history.has_all_writes_of(&owner.author);
        let edit = witnessed.or_else(|| owner_of(spot, self.live, &self.shape).filter(|owner| !is_cleared(owner)));
        let is_proven = edit.as_ref().is_some_and(|edit| edit.witnessed);
        let by_hand = edit.as_ref().is_some_and(|edit| edit.by_hand);
        let written = self.target_at(spot);
        let cause = match (git, live) {
            (Some(git), Some(live)) if !by_hand && spelling::shared_type(git, live).is_some() => Cause::Spelling,
            (None, _) if self.is_recomputed() && self.sent.is_none() && edit.is_none() => Cause::SecretDiff,
            _ if !is_proven && self.may_await_sync(spot) => return (self.waiting(), None),
            _ if by_hand => Cause::HandEdit,
            _ if *reordered => Cause::Reordered,
            (_, None) if written.is_some_and(Value::is_null) => Cause::NullVersusEmpty,
            (Some(git), None) if is_zero_throughout(git) => Cause::DroppedZero,
            (_, Some(live)) if written.is_some_and(is_blank) && (is_zero_throughout(live) || *live == "0") => {
                Cause::NullVersusEmpty
            }
            (_, Some(_)) if written.is_some_and(is_blank) => Cause::FilledIn,
            // The ledger says that the path was declared, and that it had no value.
            (None, _) if self.guesses_defaults() && !spot.is_in_atomic_list() => Cause::FilledIn,
            (None, _) if edit.is_some() => Cause::Added,
            _ if edit.is_some() => Cause::Overwritten,
            _ => self.changed_on_the_way_in(spot, git, live),
        };
        (cause, edit)
    }

    /// Nobody is known to have written after the sync, so the sync did not store what git says.
    fn changed_on_the_way_in(&self, spot: &DiffPath, git: Option<&Value>, live: Option<&Value>) -> Cause {
        let was_sent = self.sent.as_ref().map(|_| self.was_sent_as_git_has_it(spot));
        let looks_random = || {
            self.is_secret()
                || git
                    .zip(live)
                    .is_some_and(|(git, live)| spelling::look_random(git, live))
        };
        match (git, live) {
            (None, _) if !spot.is_in_atomic_list() => Cause::Leftover,
            (None, _) if spot.field().is_some() && self.schema.is_none_or(Schema::is_built_in) => Cause::Default,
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
        matches!(self.basis, Basis::Predicted { recomputed: true, .. })
    }

    pub(super) fn is_default(&self, spot: &DiffPath) -> bool {
        let by_schema = |value| self.schema.is_some_and(|schema| schema.defaults_to(spot, value));
        let live = self.sides.get(Side::Live, spot).filter(|_| spot.is_in_atomic_list());
        live.is_some_and(|value| by_schema(value) || is_claim_template_default(spot, value))
    }

    /// The manifest itself, since a prediction has already turned some nulls into something else.
    pub(super) fn target_at(&self, spot: &DiffPath) -> Option<&Value> {
        match &self.basis {
            Basis::Predicted { target, .. } => spot.find(Side::Git, target),
            Basis::LastSent | Basis::Undone { .. } => self.sides.get(Side::Git, spot),
        }
    }

    fn was_sent_as_git_has_it(&self, spot: &DiffPath) -> bool {
        // For an item that only the cluster has, it is the whole list that git must not have changed.
        let mut list = spot.clone();
        if let Some(at) = spot
            .0
            .iter()
            .position(|hop| hop.as_field().is_none())
            .filter(|_| spot.field().is_none())
        {
            list.0.truncate(at);
        }
        self.sent
            .as_ref()
            .is_some_and(|sent| list.find(Side::Git, sent) == self.target_at(&list))
    }

    /// Whether the difference may be a change in git that no sync has applied.
    fn may_await_sync(&self, spot: &DiffPath) -> bool {
        self.is_exact() && !self.app.has_synced(self.key) && !self.was_sent_as_git_has_it(spot)
    }

    fn waiting(&self) -> Cause {
        if self.app.failed_to_sync(self.key) {
            Cause::SyncFailed
        } else {
            Cause::NotSynced
        }
    }
}
