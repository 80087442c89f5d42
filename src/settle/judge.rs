//! Which of the attempts on one version of an object was stored.

use std::collections::HashMap;

use super::GetResult;
use super::attempt::Attempt;
use crate::entry::{Evidence, MAX_MARKS, Mark, Role, State};
use crate::fields::{Digest, Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// The attempt with this id was stored.
    Stored(i64),
    /// None was stored: the next version has the same content, or none of the attempts was an edit.
    Unchanged,
    /// The object has changed in a way that none of the attempts explains, so none was.
    Bypassed,
    /// The object is still at that version, or does not exist yet.
    NotYet,
    Unclear,
}

/// What is known of the object after the attempts.
pub(super) struct Afterwards<'a, I> {
    /// The attempts on later versions, oldest first.
    pub later: I,
    /// A GET that was sent after the attempts.
    pub get: Option<&'a GetResult>,
}

/// The object's next known version.
struct NextVersion {
    is_terminating: bool,
    digest_scope: Digest,
    state: Option<State>,
}

/// What one path held in the next version.
#[derive(Clone, Copy)]
struct NextValue {
    digest: Digest,
    /// False if a later write may have changed the value in a way that its marks do not show.
    is_certain: bool,
}

impl<'a, I: Iterator<Item = &'a Attempt> + Clone> Afterwards<'a, I> {
    /// `attempts` all started from `version`.
    pub fn judge(&self, version: u64, attempts: &[Attempt]) -> Finding {
        let writes = || attempts.iter().filter(|attempt| !attempt.is_cure_entry());
        let last_with = |role| writes().rfind(|attempt| attempt.evidence.role == role);
        if let Some(creation) = last_with(Role::Create) {
            return self.judge_creation(creation);
        }

        let next = match (self.next_write(), self.get) {
            (Some(Attempt { evidence, .. }), _) => NextVersion {
                is_terminating: evidence.was_terminating,
                digest_scope: evidence.basis,
                state: evidence.before,
            },
            (None, Some(GetResult::Found(live))) if live.version <= version => return Finding::NotYet,
            (None, Some(GetResult::Found(live))) => NextVersion {
                is_terminating: live.is_terminating,
                digest_scope: live.digest_scope,
                state: Some(live.state),
            },
            (None, Some(GetResult::Gone)) => {
                let remover = last_with(Role::Delete).or(last_with(Role::Finalize));
                return remover.map_or(Finding::Unclear, |attempt| Finding::Stored(attempt.id));
            }
            (None, Some(GetResult::Unavailable) | None) => return Finding::Unclear,
        };
        if next.is_terminating
            && let Some(deletion) = last_with(Role::Delete)
        {
            return Finding::Stored(deletion.id);
        }
        let edits: Vec<_> = writes()
            .filter(|attempt| attempt.evidence.role != Role::Delete)
            .collect();
        by_state(&edits, &next).unwrap_or_else(|| self.by_marks(version, &edits))
    }

    /// Whether the next version is this attempt's to the letter, so that it needs no other attempt to be ruled out.
    pub fn shows_exactly(&self, attempt: &Attempt) -> bool {
        let next = match (self.next_write(), self.get) {
            (Some(next), _) => next.evidence.before,
            (None, Some(GetResult::Found(live))) => Some(live.state),
            (None, _) => None,
        };
        let is_next = |(after, next): (State, State)| (after.content, after.owners) == (next.content, next.owners);
        matches!(attempt.evidence.role, Role::Create | Role::Delete | Role::Finalize)
            || attempt.evidence.after.zip(next).is_some_and(is_next)
    }

    /// The first later attempt that is a write of its own.
    pub fn next_write(&self) -> Option<&'a Attempt> {
        self.later.clone().find(|attempt| !attempt.is_cure_entry())
    }

    /// The API server makes a new uid for each attempt to create, so any later sign of that uid is proof.
    fn judge_creation(&self, creation: &Attempt) -> Finding {
        match self.get {
            _ if self.later.clone().next().is_some() => Finding::Stored(creation.id),
            Some(GetResult::Found(_)) => Finding::Stored(creation.id),
            Some(GetResult::Gone) => Finding::NotYet,
            Some(GetResult::Unavailable) | None => Finding::Unclear,
        }
    }

    /// Path by path, for when a write that driftgate does not see, such as one to `/status`, came in between.
    fn by_marks(&self, version: u64, edits: &[&Attempt]) -> Finding {
        if edits.is_empty() {
            return Finding::Unchanged;
        }
        let mut next_values = HashMap::new();
        let mut matching = Vec::new();
        let mut are_all_refuted = true;
        for attempt in edits {
            let Evidence {
                marks,
                basis: digest_scope,
                ..
            } = &attempt.evidence;
            let mut compared = Vec::new();
            for mark in marks {
                let known = next_values.entry((&mark.path, digest_scope));
                compared.push((
                    mark,
                    *known.or_insert_with(|| self.next_value(version, &mark.path, *digest_scope)),
                ));
            }
            if next_values_match(&compared, |mark| mark.after) {
                matching.push(*attempt);
            }
            let is_certain = compared.iter().all(|(_, next)| next.is_none_or(|next| next.is_certain));
            are_all_refuted &= is_certain && next_values_match(&compared, |mark| mark.before);
        }
        match choose(&matching) {
            Some(finding) => finding,
            None if are_all_refuted => Finding::Bypassed,
            None => Finding::Unclear,
        }
    }

    /// The value that `path` had just after `version`: what its next editor found, or else what is live.
    fn next_value(&self, version: u64, path: &Path, digest_scope: Digest) -> Option<NextValue> {
        let mut is_certain = true;
        for Attempt { evidence, .. } in self.later.clone() {
            let is_comparable = evidence.basis == digest_scope;
            if is_comparable && let Some(mark) = evidence.marks.iter().find(|mark| mark.path == *path) {
                return Some(NextValue {
                    digest: mark.before,
                    is_certain,
                });
            }
            let may_have_more_changes = evidence.marks.len() == MAX_MARKS;
            let may_overlap = may_have_more_changes || evidence.marks.iter().any(|mark| mark.path.overlaps(path));
            is_certain &= is_comparable && !may_overlap;
        }
        match self.get {
            Some(GetResult::Found(live)) if live.digest_scope == digest_scope && live.version > version => {
                Some(NextValue {
                    digest: *live.values.get(path)?,
                    is_certain,
                })
            }
            _ => None,
        }
    }
}

/// Whether the attempt changes some value, and each that it changes is next as its mark's `side` has it.
fn next_values_match(compared: &[(&Mark, Option<NextValue>)], side: fn(&Mark) -> Digest) -> bool {
    let mut changing = compared.iter().filter(|(mark, _)| mark.before != mark.after).peekable();
    changing.peek().is_some() && changing.all(|(mark, next)| next.is_some_and(|next| next.digest == side(mark)))
}

/// The usual case: the next version is exactly what one attempt asked for, or exactly what there was.
fn by_state(edits: &[&Attempt], next_version: &NextVersion) -> Option<Finding> {
    let next = next_version.state?;
    let has_next_content = |state: Option<State>| state.is_some_and(|state| state.content == next.content);
    let has_next_owners = |state: Option<State>| state.is_some_and(|state| state.owners == next.owners);
    let comparable = || {
        edits
            .iter()
            .copied()
            .filter(|attempt| attempt.evidence.basis == next_version.digest_scope)
    };

    let with_content: Vec<_> = comparable()
        .filter(|attempt| has_next_content(attempt.evidence.after))
        .collect();
    let mut with_content_and_owners = with_content.clone();
    with_content_and_owners.retain(|attempt| has_next_owners(attempt.evidence.after));

    let is_content_unchanged = comparable().any(|attempt| has_next_content(attempt.evidence.before));
    if !is_content_unchanged {
        return choose(&with_content_and_owners).or_else(|| choose(&with_content));
    }
    if comparable().any(|attempt| has_next_owners(attempt.evidence.before)) {
        return Some(Finding::Unchanged);
    }
    // Only a change of owners can have been stored.
    Some(choose(&with_content_and_owners).unwrap_or(Finding::Unchanged))
}

/// Chooses among attempts that each match the next version. None if there are none.
///
/// Of the API server's retries of one request, the last was stored. Different requests cannot be told apart. An attempt
/// that is presumed lost counts only if all are.
fn choose(matching: &[&Attempt]) -> Option<Finding> {
    let has_one_not_presumed_lost = matching.iter().any(|attempt| !attempt.is_presumed_lost);
    let mut likely = matching
        .iter()
        .filter(|attempt| !(has_one_not_presumed_lost && attempt.is_presumed_lost));
    let last = likely.next_back()?;
    if likely.all(|attempt| attempt.evidence.intent == last.evidence.intent) {
        Some(Finding::Stored(last.id))
    } else {
        Some(Finding::Unclear)
    }
}
