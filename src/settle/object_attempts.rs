//! One object's unsettled attempts, settled version by version from the oldest.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use jiff::Timestamp;

use super::attempt::Attempt;
use super::judge::{Afterwards, Finding};
use super::schedule::{self, GIVE_UP_AFTER, GRACE, WRITE_TIMEOUT};
use super::sight::{MAX_CLOCK_SKEW, Sight};
use super::{FullSettlement, GetResult, GetTimes, LastKnownState, Settled};
use crate::entry::Outcome;
use crate::fields::{DigestKey, Object};

/// How many attempts on one version stay held once they are presumed lost. Older ones remain `not-stored` for good.
const MAX_PRESUMED_LOST: usize = 8;

#[derive(Debug)]
struct AnsweredGet {
    times: GetTimes,
    result: GetResult,
}

/// What became of the attempts on one version.
#[derive(Clone, Copy)]
struct Conclusion {
    finding: Finding,
    /// A write may have gone unrecorded meanwhile, so an attempt that left no trace may still have been stored.
    is_blind: bool,
    /// The object is known to be past this version.
    passed_version: u64,
    /// When the object was seen after the attempts. None if its state then may be an unseen write's.
    seen: Option<Timestamp>,
}

/// An object whose declared fields are not as the ledger left them.
struct UnexplainedChange {
    /// The entry of the attempt that found it so.
    id: i64,
    /// When it was last known to be right.
    since: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct ObjectAttempts {
    /// By the resourceVersion that they started from.
    by_version: BTreeMap<u64, Vec<Attempt>>,
    /// Attempts that lost. They are held back, since the API server's retry of the same request would replace them.
    losers: Vec<Attempt>,
    /// Attempts that reached the ledger only after later ones were settled.
    late_arrivals: Vec<Attempt>,
    last_known: Option<LastKnownState>,
    last_answer: Option<AnsweredGet>,
    /// When the last GET was sent, even if it failed.
    last_get: Option<Timestamp>,
    last_write: Timestamp,
    /// The last answer cannot be used until every replica has reported past it.
    awaits_reports: bool,
    /// When this process first had to wait for the oldest attempts. They may be far older, after downtime.
    waiting_since: Option<Timestamp>,
}

impl ObjectAttempts {
    pub(super) fn with_last_known(last_known: LastKnownState) -> Self {
        Self {
            last_known: Some(last_known),
            ..Self::default()
        }
    }

    pub(super) fn count(&self) -> usize {
        self.losers.len() + self.late_arrivals.len() + self.by_version.values().map(Vec::len).sum::<usize>()
    }

    pub(super) fn mark_bytes(&self) -> usize {
        let all = self.undecided().chain(&self.losers).chain(&self.late_arrivals);
        all.map(|attempt| attempt.mark_bytes).sum()
    }

    fn undecided(&self) -> impl Iterator<Item = &Attempt> {
        self.by_version.values().flatten()
    }

    pub(super) fn has_drift(&self) -> bool {
        self.undecided()
            .any(|attempt| attempt.is_drift && !attempt.is_presumed_lost)
    }

    /// Since when it has been without a GET.
    pub(super) fn unfetched_since(&self) -> Timestamp {
        self.last_get.unwrap_or(self.last_write)
    }

    pub(super) fn add(&mut self, attempt: Attempt) {
        self.last_write = self.last_write.max(attempt.time);
        let version = attempt.evidence.version;
        let list = match &self.last_known {
            Some(known) if version <= known.version && !self.by_version.contains_key(&version) => {
                if attempt.time <= known.time + MAX_CLOCK_SKEW {
                    // Its entry was held up, and it may be the write that led on.
                    &mut self.late_arrivals
                } else if version == known.version || attempt.time < known.time + WRITE_TIMEOUT {
                    // Its review came after the race for that version was over.
                    &mut self.losers
                } else {
                    // A stale copy that comes this much later shows that etcd was restored.
                    self.by_version.entry(version).or_default()
                }
            }
            _ => self.by_version.entry(version).or_default(),
        };
        list.push(attempt);
    }

    /// The URL to GET, if it is time to.
    pub(super) fn due_get(&self, now: Timestamp) -> Option<&str> {
        let attempts = self.by_version.values().next()?;
        if self.awaits_reports || now < schedule::next_get(attempts, self.last_write, self.last_get)? {
            return None;
        }
        Some(&attempts.last()?.evidence.url)
    }

    pub(super) fn note_get_sent(&mut self, now: Timestamp) {
        self.last_get = Some(now);
    }

    /// Takes in the object that a GET found.
    pub fn note_object(&mut self, times: GetTimes, object: &Object, key: &DigestKey) {
        let Some(first) = self.undecided().next() else { return };
        let paths = self
            .undecided()
            .flat_map(|attempt| &attempt.evidence.marks)
            .map(|mark| &mark.path);
        let result = GetResult::of(object, &first.evidence.uid, paths, key);
        self.note_result(times, result);
    }

    pub fn note_result(&mut self, times: GetTimes, result: GetResult) {
        self.last_answer = Some(AnsweredGet { times, result });
        self.awaits_reports = true;
    }

    /// Settles all that can be settled. Returns the object's last known state, if that has changed.
    pub(super) fn step(&mut self, now: Timestamp, sight: &Sight, out: &mut FullSettlement) -> Option<LastKnownState> {
        self.awaits_reports = self
            .last_answer
            .as_ref()
            .is_some_and(|answer| answer.times.answered > sight.horizon(now));
        let mut has_new_state = false;
        while let Some(conclusion) = self.judge_oldest_version(now, sight, out) {
            let Some((version, attempts)) = self.by_version.pop_first() else {
                break;
            };
            has_new_state |= self.close_version(version, attempts, conclusion, out);
            self.waiting_since = None;
        }
        for attempt in self.late_arrivals.drain(..) {
            out.base.settled.push(attempt.settled_as(Outcome::Unknown));
        }
        for loser in self
            .losers
            .extract_if(.., |loser| loser.is_presumed_lost || now >= loser.time + GRACE)
        {
            if loser.is_presumed_lost {
                out.confirmed.push(loser.id);
            } else {
                out.base.settled.push(loser.settled_as(Outcome::NotStored));
            }
        }
        if has_new_state { self.last_known.clone() } else { None }
    }

    /// None until it is safe to act on.
    fn judge_oldest_version(&mut self, now: Timestamp, sight: &Sight, out: &mut FullSettlement) -> Option<Conclusion> {
        let (&version, attempts) = self.by_version.first_key_value()?;
        let newest = attempts.iter().map(|attempt| attempt.time).max()?;
        let horizon = sight.horizon(now);
        let answer = self
            .last_answer
            .as_ref()
            .filter(|answer| answer.times.sent > newest && !self.awaits_reports);
        let later = self.by_version.range((Bound::Excluded(version), Bound::Unbounded));
        let afterwards = Afterwards {
            later: later
                .flat_map(|(_, attempts)| attempts)
                .filter(move |attempt| attempt.time <= horizon),
            get: answer.map(|answer| &answer.result),
        };
        let conclusion = conclude(
            version,
            attempts,
            &afterwards,
            answer.map(|answer| answer.times.answered),
            sight,
        );

        let waiting_since = *self.waiting_since.get_or_insert(now);
        // The entry that explains the change may still be on its way from another replica.
        if now < waiting_since + GRACE && self.unexplained_change(attempts).is_some() {
            return None;
        }
        let has_later_write = afterwards.next_write().is_some();
        let was_fetched_after = |wait| answer.is_some_and(|answer| answer.times.sent >= newest + wait);
        let unclear = Conclusion {
            finding: Finding::Unclear,
            ..conclusion
        };
        let is_final = match conclusion.finding {
            Finding::Stored(_) => true,
            Finding::Unchanged if has_later_write => true,
            Finding::NotYet if was_fetched_after(WRITE_TIMEOUT) => {
                // A creation that is first found missing this late may have been stored, and deleted unseen.
                if version == 0 && !attempts.iter().any(|attempt| attempt.is_presumed_lost) {
                    return Some(unclear);
                }
                true
            }
            Finding::NotYet if was_fetched_after(GRACE) => {
                self.presume_oldest_version_lost(out);
                false
            }
            // Without a GET only the object's next review can tell, so that is worth a longer wait.
            Finding::Unclear if matches!(afterwards.get, Some(GetResult::Unavailable)) && !has_later_write => {
                now >= newest + GRACE * 3
            }
            _ if was_fetched_after(GRACE) => true,
            _ if now >= waiting_since + GIVE_UP_AFTER => return Some(unclear),
            _ => false,
        };
        if is_final { Some(conclusion) } else { None }
    }

    fn presume_oldest_version_lost(&mut self, out: &mut FullSettlement) {
        let Some(attempts) = self.by_version.values_mut().next() else {
            return;
        };
        for attempt in attempts.iter_mut().filter(|attempt| !attempt.is_presumed_lost) {
            attempt.is_presumed_lost = true;
            out.base.settled.push(attempt.settled_as(Outcome::NotStored));
            out.presumed.push(attempt.id);
        }
        let too_many = attempts.len().saturating_sub(MAX_PRESUMED_LOST);
        out.confirmed
            .extend(attempts.drain(..too_many).map(|attempt| attempt.id));
        attempts.shrink_to_fit();
    }

    fn unexplained_change(&self, attempts: &[Attempt]) -> Option<UnexplainedChange> {
        let known = self.last_known.as_ref()?;
        let is_comparable =
            |attempt: &&Attempt| attempt.evidence.basis == known.basis && !attempt.evidence.was_terminating;
        let mut comparable = attempts.iter().filter(is_comparable);
        let (id, found) = comparable.find_map(|attempt| Some((attempt.id, attempt.evidence.before?)))?;
        if found.was_edited_since(&known.state?) {
            Some(UnexplainedChange { id, since: known.time })
        } else {
            None
        }
    }

    /// Gives each attempt on `version` its outcome. True if they tell something of the object's state.
    fn close_version(
        &mut self,
        version: u64,
        attempts: Vec<Attempt>,
        conclusion: Conclusion,
        out: &mut FullSettlement,
    ) -> bool {
        let Conclusion { finding, is_blind, .. } = conclusion;
        if let Some(UnexplainedChange { id, since }) = self.unexplained_change(&attempts) {
            out.base.gaps.push((id, since));
        }
        let winner = attempts.iter().find(|attempt| finding == Finding::Stored(attempt.id));
        // Even an attempt that lost has seen the object, unless it was to create it.
        let informant = winner.or_else(|| attempts.iter().find(|attempt| !attempt.is_cure_entry() && version > 0));
        let has_new_state = informant.is_some();
        if let Some(informant) = informant {
            self.last_known = Some(last_known_state(informant, conclusion));
        }

        let stored_ids = winner
            .map(|winner| with_its_cure_entries(winner, &attempts))
            .unwrap_or_default();
        let (stored, others): (Vec<_>, Vec<_>) = attempts
            .into_iter()
            .partition(|attempt| stored_ids.contains(&attempt.id));
        for attempt in others {
            if is_blind || (finding == Finding::Unclear && !attempt.is_presumed_lost) {
                out.base.settled.push(attempt.settled_as(Outcome::Unknown));
            } else {
                self.losers.push(attempt);
            }
        }
        for attempt in &stored {
            self.settle_as_stored(attempt, out);
        }
        has_new_state
    }

    /// Its entry replaces those of the API server's earlier tries of the same request.
    fn settle_as_stored(&mut self, attempt: &Attempt, out: &mut FullSettlement) {
        let is_earlier_try = |loser: &mut Attempt| {
            !loser.is_presumed_lost && !loser.is_denied && loser.evidence.intent == attempt.evidence.intent
        };
        let mut retries = 0;
        for earlier_try in self.losers.extract_if(.., is_earlier_try) {
            out.base.folded.push(earlier_try.id);
            retries += 1;
        }
        out.base.settled.push(Settled {
            retries,
            ..attempt.settled_as(Outcome::Stored)
        });
    }
}

/// The finding, as far as the ledger's completeness bears it out. `answered` is the time of the GET.
fn conclude<'a>(
    version: u64,
    attempts: &[Attempt],
    afterwards: &Afterwards<'a, impl Iterator<Item = &'a Attempt> + Clone>,
    answered: Option<Timestamp>,
    sight: &Sight,
) -> Conclusion {
    let finding = afterwards.judge(version, attempts);
    let next_write = afterwards.next_write();
    let next_version = match (next_write, afterwards.get) {
        (Some(next), _) => next.evidence.version,
        (None, Some(GetResult::Found(live))) => live.version.max(version),
        (None, Some(GetResult::Gone)) => version + 1,
        (None, Some(GetResult::Unavailable) | None) => version,
    };
    let seen = next_write.map(|next| next.time).or(answered);
    let winner = attempts.iter().find(|attempt| finding == Finding::Stored(attempt.id));
    let is_exact = winner.is_some_and(|winner| afterwards.shows_exactly(winner));
    // A finding that goes path by path rests on all later writes too.
    let last_used = if is_exact {
        seen
    } else {
        afterwards.later.clone().map(|attempt| attempt.time).max().max(answered)
    };
    let oldest = attempts.iter().map(|attempt| attempt.time).min().unwrap_or_default();
    let is_blind = finding != Finding::NotYet && last_used.is_some_and(|time| !sight.has_every_write(oldest, time));
    // The last write before a crash, if its changes are still there. Only a write in the gap that made the very same
    // changes could have been stored in its place.
    let is_unrivalled = winner.is_some()
        && attempts.iter().filter(|attempt| !attempt.is_cure_entry()).count() == 1
        && afterwards.next_write().is_none()
        && last_used.is_some_and(|time| time <= sight.reported_until);
    Conclusion {
        finding: if is_blind && !is_exact && !is_unrivalled {
            Finding::Unclear
        } else {
            finding
        },
        is_blind,
        passed_version: next_version.saturating_sub(1),
        seen: seen.filter(|_| is_exact || is_blind),
    }
}

fn last_known_state(Attempt { time, evidence, .. }: &Attempt, conclusion: Conclusion) -> LastKnownState {
    LastKnownState {
        version: conclusion.passed_version,
        time: conclusion.seen.map_or(*time, |seen| seen.max(*time)),
        basis: evidence.basis,
        state: match conclusion.finding {
            Finding::Stored(_) => evidence.after,
            Finding::Unclear => None,
            Finding::Unchanged | Finding::Bypassed | Finding::NotYet => evidence.before,
        },
        runs: Vec::new(),
    }
}

/// The ids of a stored write and of the cures' entries that came just before it from the same user.
///
/// The API server may call the mutating webhook more than once for one write, so of like entries only the last counts.
fn with_its_cure_entries(winner: &Attempt, attempts: &[Attempt]) -> Vec<i64> {
    let is_earlier_of_user = |attempt: &&Attempt| {
        attempt.evidence.user == winner.evidence.user && (attempt.id < winner.id || attempt.time < winner.time)
    };
    let mut intents = HashSet::new();
    let mut ids = vec![winner.id];
    for cure_entry in attempts
        .iter()
        .rev()
        .filter(is_earlier_of_user)
        .take_while(|attempt| attempt.is_cure_entry())
    {
        if cure_entry.is_presumed_lost == winner.is_presumed_lost && intents.insert(cure_entry.evidence.intent) {
            ids.push(cure_entry.id);
        }
    }
    ids
}
