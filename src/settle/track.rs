//! One object's unsettled attempts, taken version by version.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use jiff::{SignedDuration, Timestamp};

use super::judge::{Aftermath, Attempt, Finding, Live};
use super::{FoldedRun, LastKnownState, Settled, Settlement};
use crate::entry::{Outcome, Role};
use crate::fields::{DigestKey, Object};

/// A write is stored some milliseconds after its review, and a burst should cost one GET.
const QUIET: SignedDuration = SignedDuration::from_millis(60);
/// An object that is never quiet is looked at anyway after this long.
const RESTLESS: SignedDuration = SignedDuration::from_secs(1);
/// No attempt is called lost, and no change unexplained, before a slow write or a late entry has had this long.
const GRACE: SignedDuration = SignedDuration::from_secs(3);
/// The API server gives up on a write after 34 s. Until then, one that was written off may still be stored.
const FINAL: SignedDuration = SignedDuration::from_secs(35);
/// What cannot be looked at for this long is unknown.
const HOPELESS: SignedDuration = SignedDuration::from_mins(15);
const MAX_WRITTEN_OFF: usize = 8;
const MAX_RUNS: usize = 4;
const MAX_RUN: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Default)]
pub struct Track {
    /// By the resourceVersion that they started from.
    attempts: BTreeMap<u64, Vec<Attempt>>,
    /// Attempts that lost, held back in case the API server's retry of the same request is stored.
    losers: Vec<Attempt>,
    /// Attempts that reached the ledger only after later ones were settled.
    overtaken: Vec<Attempt>,
    head: Option<LastKnownState>,
    /// What a GET found, and when it was sent.
    live: Option<(Timestamp, Live)>,
    /// When the last GET was sent, even if it failed.
    asked: Option<Timestamp>,
    newest: Timestamp,
    /// When this process first had to wait for the oldest attempts. They may be far older, after downtime.
    waiting_since: Option<Timestamp>,
}

impl Track {
    pub fn new(head: Option<LastKnownState>) -> Self {
        Self {
            head,
            ..Self::default()
        }
    }

    pub fn count(&self) -> usize {
        self.losers.len() + self.overtaken.len() + self.attempts.values().map(Vec::len).sum::<usize>()
    }

    pub fn mark_bytes(&self) -> usize {
        let all = self
            .attempts
            .values()
            .flatten()
            .chain(&self.losers)
            .chain(&self.overtaken);
        all.map(|attempt| attempt.mark_bytes).sum()
    }

    /// The lowest is looked at first: drift, and then whatever has waited longest.
    pub fn urgency(&self) -> (bool, Timestamp) {
        let has_drift = self
            .attempts
            .values()
            .flatten()
            .any(|attempt| attempt.drift && !attempt.written_off);
        (!has_drift, self.asked.unwrap_or(self.newest))
    }

    pub fn add(&mut self, attempt: Attempt) {
        self.newest = self.newest.max(attempt.time);
        match &self.head {
            // Its review came after the race was over.
            Some(head) if attempt.evidence.version == head.version => self.losers.push(attempt),
            // Another replica's entry was held up, and it may be the write that led on.
            Some(head) if attempt.evidence.version < head.version && attempt.time < head.time => {
                self.overtaken.push(attempt);
            }
            Some(head) if attempt.evidence.version < head.version && attempt.time < head.time + FINAL => {
                self.losers.push(attempt);
            }
            _ => self.attempts.entry(attempt.evidence.version).or_default().push(attempt),
        }
    }

    /// The URL to GET, if it is time to. Each wait is about as long as all before it.
    pub fn wants_look(&self, now: Timestamp) -> Option<&str> {
        let first = self.attempts.values().next()?;
        let (oldest, newest) = (first.first()?, first.last()?);
        let due = match self.asked.filter(|asked| *asked > newest.time) {
            None => (self.newest + QUIET).min(self.asked.unwrap_or_default().max(oldest.time) + RESTLESS),
            Some(asked) if asked < newest.time + GRACE => {
                (asked + asked.duration_since(newest.time).max(QUIET) * 2).min(newest.time + GRACE)
            }
            Some(asked) if first.iter().all(|it| it.written_off) => (newest.time + FINAL).max(asked + GRACE),
            Some(asked) => asked + asked.duration_since(newest.time).min(FINAL),
        };
        (now >= due).then_some(&newest.evidence.url)
    }

    pub fn note_asked(&mut self, now: Timestamp) {
        self.asked = Some(now);
    }

    pub fn see_object(&mut self, asked: Timestamp, object: &Object, key: &DigestKey) {
        let mut all = self
            .attempts
            .values()
            .flatten()
            .map(|attempt| &attempt.evidence)
            .peekable();
        let Some(uid) = all.peek().map(|evidence| evidence.uid.as_str()) else {
            return;
        };
        let paths = all.flat_map(|evidence| &evidence.marks).map(|mark| &mark.path);
        self.live = Some((asked, Live::of(object, uid, paths, key)));
    }

    pub fn see(&mut self, asked: Timestamp, live: Live) {
        self.live = Some((asked, live));
    }

    /// Settles all that can be settled. Returns the head, if it moved.
    pub fn step(&mut self, now: Timestamp, out: &mut Settlement) -> Option<LastKnownState> {
        let mut moved = false;
        while let Some(finding) = self.conclude_first(now, out) {
            let Some((version, attempts)) = self.attempts.pop_first() else {
                break;
            };
            moved |= self.close(version, attempts, finding, out);
            self.waiting_since = None;
        }
        out.settled.extend(
            self.overtaken
                .drain(..)
                .map(|attempt| settled(&attempt, Outcome::Unknown)),
        );
        let overdue = self.losers.extract_if(.., |loser| now >= loser.time + GRACE);
        out.settled.extend(
            overdue
                .filter(|loser| !loser.written_off)
                .map(|loser| settled(&loser, Outcome::NotStored)),
        );
        self.head.clone().filter(|_| moved)
    }

    /// The finding on the oldest version, once it is safe to act on.
    fn conclude_first(&mut self, now: Timestamp, out: &mut Settlement) -> Option<Finding> {
        let (version, attempts) = self.attempts.first_key_value()?;
        let newest = attempts.last()?.time;
        let later = self
            .attempts
            .range((Bound::Excluded(version), Bound::Unbounded))
            .map(|(_, later)| later);
        let (asked, live) = self
            .live
            .as_ref()
            .filter(|(asked, _)| *asked > newest)
            .map(|(at, live)| (*at, live))
            .unzip();
        let has_later = later.clone().flatten().any(|attempt| !attempt.is_rider());
        let finding = Aftermath { later, live }.judge(*version, attempts);
        let looked_after = |wait| asked.is_some_and(|asked| asked >= newest + wait);
        let waiting_since = *self.waiting_since.get_or_insert(now);
        let is_ripe = now >= waiting_since + GRACE;
        match finding {
            _ if !is_ripe && self.unexplained(attempts).is_some() => None,
            Finding::Stored(_) => Some(finding),
            Finding::Unchanged if has_later => Some(finding),
            // A creation that is found missing only long after may have been stored and deleted unseen.
            Finding::NotYet if *version == 0 && looked_after(FINAL) && !attempts.iter().any(|it| it.written_off) => {
                Some(Finding::Unclear)
            }
            Finding::NotYet if looked_after(FINAL) => Some(finding),
            Finding::NotYet if looked_after(GRACE) => {
                self.write_off_first(out);
                None
            }
            // Without a look, only the object's next review can tell, so that is worth a longer wait.
            Finding::Unclear if matches!(live, Some(Live::Hidden)) && !has_later => {
                (now >= newest + GRACE * 3).then_some(finding)
            }
            _ if looked_after(GRACE) => Some(finding),
            _ => (now >= waiting_since + HOPELESS).then_some(Finding::Unclear),
        }
    }

    fn write_off_first(&mut self, out: &mut Settlement) {
        let Some(attempts) = self.attempts.values_mut().next() else {
            return;
        };
        for attempt in attempts.iter_mut().filter(|attempt| !attempt.written_off) {
            attempt.written_off = true;
            out.settled.push(settled(attempt, Outcome::NotStored));
        }
        attempts.drain(..attempts.len().saturating_sub(MAX_WRITTEN_OFF));
        attempts.shrink_to_fit();
    }

    /// An attempt that found declared fields other than the ledger left them, and since when they may have been.
    fn unexplained(&self, attempts: &[Attempt]) -> Option<(i64, Timestamp)> {
        let head = self.head.as_ref()?;
        let comparable = |it: &&Attempt| it.evidence.basis == head.basis && !it.evidence.was_terminating;
        let (id, before) = attempts
            .iter()
            .filter(comparable)
            .find_map(|it| Some((it.id, it.evidence.before?)))?;
        before.was_edited_since(&head.state?).then_some((id, head.time))
    }

    /// False if the object never left this version, so that the head stays.
    fn close(&mut self, version: u64, attempts: Vec<Attempt>, finding: Finding, out: &mut Settlement) -> bool {
        out.gaps.extend(self.unexplained(&attempts));
        let winner = attempts.iter().find(|attempt| finding == Finding::Stored(attempt.id));
        let witness = winner.or_else(|| attempts.iter().find(|attempt| !attempt.is_rider() && version > 0));
        let moved = witness
            .map(|witness| self.move_head(version, witness, finding))
            .is_some();

        let stored_ids = winner.map(|winner| with_riders(winner, &attempts)).unwrap_or_default();
        let (stored, rest): (Vec<_>, Vec<_>) = attempts.into_iter().partition(|it| stored_ids.contains(&it.id));
        for attempt in rest {
            if finding == Finding::Unclear && !attempt.written_off {
                out.settled.push(settled(&attempt, Outcome::Unknown));
            } else {
                self.losers.push(attempt);
            }
        }
        for attempt in &stored {
            self.store(attempt, out);
        }
        moved
    }

    fn move_head(&mut self, version: u64, Attempt { time, evidence, .. }: &Attempt, finding: Finding) {
        let state = match finding {
            Finding::Stored(_) => evidence.after,
            Finding::Unclear => None,
            Finding::Unchanged | Finding::Bypassed | Finding::NotYet => evidence.before,
        };
        // Somebody may yet write to a version that has not moved.
        let version = if finding == Finding::NotYet {
            version.saturating_sub(1)
        } else {
            version
        };
        let runs = self.head.take().map(|it| it.runs).unwrap_or_default();
        self.head = Some(LastKnownState {
            version,
            time: *time,
            basis: evidence.basis,
            state,
            runs,
        });
    }

    fn store(&mut self, attempt: &Attempt, out: &mut Settlement) {
        let is_retried = |loser: &mut Attempt| !loser.written_off && loser.evidence.intent == attempt.evidence.intent;
        let folded = out.folded.len();
        out.folded
            .extend(self.losers.extract_if(.., is_retried).map(|loser| loser.id));
        let retries = i64::try_from(out.folded.len() - folded).unwrap_or_default();
        let run = self.continue_run(attempt, out).filter(|run| run.count > 1);
        out.settled.push(Settled {
            retries,
            run,
            ..settled(attempt, Outcome::Stored)
        });
    }

    /// Lets the newest of a controller's like writes stand for them all, for up to a day.
    fn continue_run(&mut self, attempt: &Attempt, out: &mut Settlement) -> Option<FoldedRun> {
        let routine = attempt
            .evidence
            .routine
            .filter(|_| attempt.evidence.role != Role::Finalize)?;
        let runs = &mut self.head.as_mut()?.runs;
        let before = runs.extract_if(.., |run| run.routine == routine).next();
        let before = before.filter(|run| attempt.time < run.since + MAX_RUN);
        out.folded.extend(before.map(|run| run.id));
        let (count, since) = before.map_or((1, attempt.time), |run| (run.count + 1, run.since));
        runs.truncate(MAX_RUNS - 1);
        runs.insert(
            0,
            FoldedRun {
                routine,
                id: attempt.id,
                count,
                since,
            },
        );
        runs.first().copied()
    }
}

/// The ids of a stored write and of the mutations' entries that share its fate: the last of each kind before it.
fn with_riders(winner: &Attempt, attempts: &[Attempt]) -> Vec<i64> {
    let own = attempts
        .iter()
        .rev()
        .filter(|it| it.evidence.user == winner.evidence.user && it.id < winner.id);
    let riders = own
        .take_while(|it| it.is_rider())
        .filter(|it| it.written_off == winner.written_off);
    let mut kinds = HashSet::new();
    riders
        .filter(|it| kinds.insert(it.evidence.intent))
        .chain([winner])
        .map(|it| it.id)
        .collect()
}

fn settled(attempt: &Attempt, outcome: Outcome) -> Settled {
    Settled {
        id: attempt.id,
        outcome,
        ..Settled::default()
    }
}
