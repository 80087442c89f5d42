//! One object's unsettled attempts, settled version by version from the oldest.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use jiff::{SignedDuration, Timestamp};

use super::attempt::Attempt;
use super::judge::{Afterwards, Finding};
use super::schedule::{self, GIVE_UP_AFTER, GRACE, WRITE_TIMEOUT};
use super::{FoldedRun, GetResult, LastKnownState, Settled, Settlement};
use crate::entry::{Outcome, Role};
use crate::fields::{DigestKey, Object};

/// How many attempts on one version stay held once they are presumed lost. Older ones remain `not-stored` for good.
const MAX_PRESUMED_LOST: usize = 8;
/// How many different kinds of a controller's writes are folded at once.
const MAX_RUNS: usize = 4;
const MAX_RUN_TIME: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug)]
struct AnsweredGet {
    sent: Timestamp,
    result: GetResult,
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
            // Its review came after the race for that version was over.
            Some(known) if version == known.version => &mut self.losers,
            // Another replica's entry was held up, and it may be the write that led on.
            Some(known) if version < known.version && attempt.time < known.time => &mut self.late_arrivals,
            // It started from a stale copy. One that comes much later shows that etcd was restored, and is judged.
            Some(known) if version < known.version && attempt.time < known.time + WRITE_TIMEOUT => &mut self.losers,
            _ => self.by_version.entry(version).or_default(),
        };
        list.push(attempt);
    }

    /// The URL to GET, if it is time to.
    pub(super) fn due_get(&self, now: Timestamp) -> Option<&str> {
        let attempts = self.by_version.values().next()?;
        if now < schedule::next_get(attempts, self.last_write, self.last_get)? {
            return None;
        }
        Some(&attempts.last()?.evidence.url)
    }

    pub(super) fn note_get_sent(&mut self, now: Timestamp) {
        self.last_get = Some(now);
    }

    /// Takes in the object that a GET found. The GET was `sent` at that time.
    pub fn note_object(&mut self, sent: Timestamp, object: &Object, key: &DigestKey) {
        let Some(first) = self.undecided().next() else { return };
        let paths = self
            .undecided()
            .flat_map(|attempt| &attempt.evidence.marks)
            .map(|mark| &mark.path);
        let result = GetResult::of(object, &first.evidence.uid, paths, key);
        self.note_result(sent, result);
    }

    pub fn note_result(&mut self, sent: Timestamp, result: GetResult) {
        self.last_answer = Some(AnsweredGet { sent, result });
    }

    /// Settles all that can be settled. Returns the object's last known state, if that has changed.
    pub(super) fn step(&mut self, now: Timestamp, out: &mut Settlement) -> Option<LastKnownState> {
        let mut has_new_state = false;
        while let Some(finding) = self.judge_oldest_version(now, out) {
            let Some((version, attempts)) = self.by_version.pop_first() else {
                break;
            };
            has_new_state |= self.close_version(version, attempts, finding, out);
            self.waiting_since = None;
        }
        for attempt in self.late_arrivals.drain(..) {
            out.settled.push(attempt.settled_as(Outcome::Unknown));
        }
        for loser in self.losers.extract_if(.., |loser| now >= loser.time + GRACE) {
            if !loser.is_presumed_lost {
                out.settled.push(loser.settled_as(Outcome::NotStored));
            }
        }
        if has_new_state { self.last_known.clone() } else { None }
    }

    /// None until the finding is safe to act on.
    fn judge_oldest_version(&mut self, now: Timestamp, out: &mut Settlement) -> Option<Finding> {
        let (&version, attempts) = self.by_version.first_key_value()?;
        let newest = attempts.last()?.time;
        let answer = self.last_answer.as_ref().filter(|answer| answer.sent > newest);
        let later = self.by_version.range((Bound::Excluded(version), Bound::Unbounded));
        let afterwards = Afterwards {
            later: later.flat_map(|(_, attempts)| attempts),
            get: answer.map(|answer| &answer.result),
        };
        let finding = afterwards.judge(version, attempts);

        let waiting_since = *self.waiting_since.get_or_insert(now);
        // The entry that explains the change may still be on its way from another replica.
        if now < waiting_since + GRACE && self.unexplained_change(attempts).is_some() {
            return None;
        }
        let has_later_write = afterwards.next_write().is_some();
        let was_fetched_after = |wait| answer.is_some_and(|answer| answer.sent >= newest + wait);
        let is_final = match finding {
            Finding::Stored(_) => true,
            Finding::Unchanged if has_later_write => true,
            Finding::NotYet if was_fetched_after(WRITE_TIMEOUT) => {
                // A creation that is first found missing this late may have been stored, and deleted unseen.
                if version == 0 && !attempts.iter().any(|attempt| attempt.is_presumed_lost) {
                    return Some(Finding::Unclear);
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
            _ if now >= waiting_since + GIVE_UP_AFTER => return Some(Finding::Unclear),
            _ => false,
        };
        if is_final { Some(finding) } else { None }
    }

    fn presume_oldest_version_lost(&mut self, out: &mut Settlement) {
        let Some(attempts) = self.by_version.values_mut().next() else {
            return;
        };
        for attempt in attempts.iter_mut().filter(|attempt| !attempt.is_presumed_lost) {
            attempt.is_presumed_lost = true;
            out.settled.push(attempt.settled_as(Outcome::NotStored));
        }
        attempts.drain(..attempts.len().saturating_sub(MAX_PRESUMED_LOST));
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
    fn close_version(&mut self, version: u64, attempts: Vec<Attempt>, finding: Finding, out: &mut Settlement) -> bool {
        if let Some(UnexplainedChange { id, since }) = self.unexplained_change(&attempts) {
            out.gaps.push((id, since));
        }
        let winner = attempts.iter().find(|attempt| finding == Finding::Stored(attempt.id));
        // Even an attempt that lost has seen the object, unless it was to create it.
        let informant = winner.or_else(|| attempts.iter().find(|attempt| !attempt.is_cure_entry() && version > 0));
        let has_new_state = informant.is_some();
        if let Some(informant) = informant {
            self.update_last_known(version, informant, finding);
        }

        let stored_ids = winner
            .map(|winner| with_its_cure_entries(winner, &attempts))
            .unwrap_or_default();
        let (stored, others): (Vec<_>, Vec<_>) = attempts
            .into_iter()
            .partition(|attempt| stored_ids.contains(&attempt.id));
        for attempt in others {
            if finding == Finding::Unclear && !attempt.is_presumed_lost {
                out.settled.push(attempt.settled_as(Outcome::Unknown));
            } else {
                self.losers.push(attempt);
            }
        }
        for attempt in &stored {
            self.settle_as_stored(attempt, out);
        }
        has_new_state
    }

    fn update_last_known(&mut self, version: u64, Attempt { time, evidence, .. }: &Attempt, finding: Finding) {
        let state = match finding {
            Finding::Stored(_) => evidence.after,
            Finding::Unclear => None,
            Finding::Unchanged | Finding::Bypassed | Finding::NotYet => evidence.before,
        };
        // If the object is still at this version, the next attempt on it must not be taken for a loser.
        let version = if finding == Finding::NotYet {
            version.saturating_sub(1)
        } else {
            version
        };
        let runs = self.last_known.take().map(|known| known.runs).unwrap_or_default();
        self.last_known = Some(LastKnownState {
            version,
            time: *time,
            basis: evidence.basis,
            state,
            runs,
        });
    }

    /// Its entry replaces those of the API server's earlier tries of the same request.
    fn settle_as_stored(&mut self, attempt: &Attempt, out: &mut Settlement) {
        let is_earlier_try =
            |loser: &mut Attempt| !loser.is_presumed_lost && loser.evidence.intent == attempt.evidence.intent;
        let mut retries = 0;
        for earlier_try in self.losers.extract_if(.., is_earlier_try) {
            out.folded.push(earlier_try.id);
            retries += 1;
        }
        let run = self.continue_run(attempt, out).filter(|run| run.count > 1);
        out.settled.push(Settled {
            retries,
            run,
            ..attempt.settled_as(Outcome::Stored)
        });
    }

    /// Lets the newest of a controller's like writes stand for them all, for up to a day.
    fn continue_run(&mut self, attempt: &Attempt, out: &mut Settlement) -> Option<FoldedRun> {
        // The write that lets an object go must keep an entry of its own.
        if attempt.evidence.role == Role::Finalize {
            return None;
        }
        let fold_key = attempt.evidence.routine?;
        let runs = &mut self.last_known.as_mut()?.runs;
        let mut run = FoldedRun {
            routine: fold_key,
            id: attempt.id,
            count: 1,
            since: attempt.time,
        };
        let so_far = runs.extract_if(.., |run| run.routine == fold_key).next();
        if let Some(so_far) = so_far.filter(|so_far| attempt.time < so_far.since + MAX_RUN_TIME) {
            out.folded.push(so_far.id);
            run.count += so_far.count;
            run.since = so_far.since;
        }
        runs.truncate(MAX_RUNS - 1);
        runs.insert(0, run);
        Some(run)
    }
}

/// The ids of a stored write and of the cures' entries that came just before it from the same user.
///
/// The API server may call the mutating webhook more than once for one write, so of like entries only the last counts.
fn with_its_cure_entries(winner: &Attempt, attempts: &[Attempt]) -> Vec<i64> {
    let is_earlier_of_user =
        |attempt: &&Attempt| attempt.evidence.user == winner.evidence.user && attempt.id < winner.id;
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
