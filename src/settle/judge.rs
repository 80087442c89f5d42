//! Which of the attempts on one version of an object was stored.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::entry::{Evidence, MAX_MARKS, Mark, Role, State};
use crate::fields::{Digest, DigestKey, Object, Path};

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: i64,
    pub time: Timestamp,
    pub drift: bool,
    pub evidence: Evidence,
    /// The memory that the paths of its marks take.
    pub mark_bytes: usize,
    /// The ledger already shows it as not stored, in the belief that no write will follow.
    pub written_off: bool,
}

impl Attempt {
    pub fn is_rider(&self) -> bool {
        self.evidence.role == Role::Rider
    }
}

/// What a GET found.
#[derive(Clone, Debug)]
pub enum Live {
    At(Version),
    /// Nothing, or another object of the same name.
    Gone,
    /// driftgate may not look, or is set not to.
    Hidden,
}

#[derive(Clone, Debug)]
pub struct Version {
    pub number: u64,
    pub basis: Digest,
    pub terminating: bool,
    pub state: State,
    /// Of the paths that the attempts change.
    pub values: HashMap<Path, Digest>,
}

impl Live {
    pub fn of<'p>(object: &Object, uid: &str, paths: impl Iterator<Item = &'p Path>, key: &DigestKey) -> Self {
        if object.meta.uid != uid {
            return Self::Gone;
        }
        let mut values = HashMap::new();
        for path in paths {
            if !values.contains_key(path) && !object.is_opaque_at(path) {
                // A Scale says zero where its parent may say nothing.
                let zero = Value::from(0);
                let value = object
                    .get(path)
                    .or_else(|| path.is_under(&["spec", "replicas"]).then_some(&zero));
                values.insert(path.clone(), Mark::digest(value, key));
            }
        }
        Self::At(Version {
            number: object.meta.resource_version.parse().unwrap_or_default(),
            basis: key.of(&object.api_version),
            terminating: object.meta.terminating,
            state: State::of(object, Digest::default(), key),
            values,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The attempt with this id.
    Stored(i64),
    /// The object moved on, and is as it was.
    Unchanged,
    /// The object moved on in a way that none of the attempts explains.
    Bypassed,
    /// The object has not moved, or does not exist yet.
    NotYet,
    Unclear,
}

/// What came after the attempts: the reviews at later versions, oldest first, and the live object.
pub struct Aftermath<'a, I> {
    pub later: I,
    pub live: Option<&'a Live>,
}

impl<'a, I: Iterator<Item = &'a Vec<Attempt>> + Clone> Aftermath<'a, I> {
    /// `attempts` all started from `version`.
    pub fn judge(&self, version: u64, attempts: &[Attempt]) -> Finding {
        let writes = || attempts.iter().filter(|attempt| !attempt.is_rider());
        let last_as = |role| {
            writes()
                .rfind(|it| it.evidence.role == role)
                .map(|it| Finding::Stored(it.id))
        };
        // A uid is made afresh for each attempt to create, so any sign of it is proof.
        if let Some(created) = last_as(Role::Create) {
            return match self.live {
                _ if self.later.clone().next().is_some() => created,
                Some(Live::At(_)) => created,
                Some(Live::Gone) => Finding::NotYet,
                Some(Live::Hidden) | None => Finding::Unclear,
            };
        }
        let next = self
            .later
            .clone()
            .flatten()
            .find(|attempt| !attempt.is_rider())
            .map(|it| &it.evidence);
        let (terminating, after) = match (next, self.live) {
            (Some(next), _) => (next.was_terminating, next.before.map(|state| (next.basis, state))),
            (None, Some(Live::At(live))) if live.number <= version => return Finding::NotYet,
            (None, Some(Live::At(live))) => (live.terminating, Some((live.basis, live.state))),
            (None, Some(Live::Gone)) => {
                return last_as(Role::Delete)
                    .or(last_as(Role::Finalize))
                    .unwrap_or(Finding::Unclear);
            }
            (None, Some(Live::Hidden) | None) => return Finding::Unclear,
        };
        if let Some(deleted) = last_as(Role::Delete).filter(|_| terminating) {
            return deleted;
        }
        let edits: Vec<_> = writes()
            .filter(|attempt| attempt.evidence.role != Role::Delete)
            .collect();
        after
            .and_then(|(basis, after)| by_state(&edits, basis, after))
            .unwrap_or_else(|| self.by_marks(version, &edits))
    }

    /// Path by path, for when a write that we do not see, such as one to `/status`, came in between.
    fn by_marks(&self, version: u64, edits: &[&Attempt]) -> Finding {
        let mut known = HashMap::new();
        let (mut shown, mut all_refuted) = (Vec::new(), true);
        for attempt in edits {
            let Evidence { marks, basis, .. } = &attempt.evidence;
            let values: Vec<_> = (marks.iter())
                .map(|mark| {
                    *known
                        .entry((&mark.path, basis))
                        .or_insert_with(|| self.value(version, &mark.path, *basis))
                })
                .collect();
            let telling = || marks.iter().zip(&values).filter(|(mark, _)| mark.before != mark.after);
            let all = |side: fn(&Mark) -> Digest| {
                telling().next().is_some()
                    && telling().all(|(mark, value)| value.is_some_and(|it| it.digest == side(mark)))
            };
            if all(|mark| mark.after) {
                shown.push(*attempt);
            }
            all_refuted &= all(|mark| mark.before) && values.iter().flatten().all(|value| value.is_certain);
        }
        match one_of(&shown) {
            Some(finding) => finding,
            None if edits.is_empty() => Finding::Unchanged,
            None if all_refuted => Finding::Bypassed,
            None => Finding::Unclear,
        }
    }

    /// The value that `path` had just after `version`: what its next editor found, or else what is live.
    fn value(&self, version: u64, path: &Path, basis: Digest) -> Option<Reading> {
        let mut is_certain = true;
        for Attempt { evidence, .. } in self.later.clone().flatten() {
            let mark = evidence.marks.iter().find(|mark| mark.path == *path);
            if let Some(mark) = mark.filter(|_| evidence.basis == basis) {
                return Some(Reading {
                    digest: mark.before,
                    is_certain,
                });
            }
            let may_overlap =
                evidence.marks.len() == MAX_MARKS || evidence.marks.iter().any(|it| it.path.overlaps(path));
            is_certain &= evidence.basis == basis && !may_overlap;
        }
        let Some(Live::At(live)) = self.live else { return None };
        let digest = live
            .values
            .get(path)
            .filter(|_| live.basis == basis && live.number > version)?;
        Some(Reading {
            digest: *digest,
            is_certain,
        })
    }
}

#[derive(Clone, Copy)]
struct Reading {
    digest: Digest,
    /// False if a later write may have changed the value in a way that its marks do not show.
    is_certain: bool,
}

/// The usual case: the next version is exactly what one attempt asked for, or exactly what there was.
fn by_state(edits: &[&Attempt], basis: Digest, next: State) -> Option<Finding> {
    let comparable = || edits.iter().copied().filter(|attempt| attempt.evidence.basis == basis);
    let has_content = |state: Option<State>| state.is_some_and(|state| state.content == next.content);
    let has_owners = |state: Option<State>| state.is_some_and(|state| state.owners == next.owners);
    let alike: Vec<_> = comparable()
        .filter(|attempt| has_content(attempt.evidence.after))
        .collect();
    let same: Vec<_> = alike
        .iter()
        .copied()
        .filter(|attempt| has_owners(attempt.evidence.after))
        .collect();
    if comparable().any(|attempt| has_content(attempt.evidence.before)) {
        // Only a change of owners can have been stored.
        let changed_owners = !comparable().any(|attempt| has_owners(attempt.evidence.before));
        return Some(one_of(&same).filter(|_| changed_owners).unwrap_or(Finding::Unchanged));
    }
    one_of(&same).or_else(|| one_of(&alike))
}

/// Picks among attempts that would all have left the object as it is. Two users cannot be told apart.
fn one_of(fitting: &[&Attempt]) -> Option<Finding> {
    let any_fresh = fitting.iter().any(|attempt| !attempt.written_off);
    let mut likely = fitting.iter().filter(|attempt| !(any_fresh && attempt.written_off));
    let last = likely.next_back()?;
    let is_one_request = likely.all(|attempt| attempt.evidence.intent == last.evidence.intent);
    Some(if is_one_request {
        Finding::Stored(last.id)
    } else {
        Finding::Unclear
    })
}
