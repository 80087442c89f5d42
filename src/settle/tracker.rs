//! Every object that has unsettled attempts.

use std::collections::HashMap;

use jiff::Timestamp;

use super::judge::Attempt;
use super::track::Track;
use super::{LastKnownState, Settled, Settlement, Unsettled};
use crate::entry::Outcome;

/// Past either of these, entries wait in the ledger. An attempt takes about half a kilobyte, and its marks.
const MAX_ATTEMPTS: usize = 40_000;
const MAX_MARK_BYTES: usize = 16 << 20;

#[derive(Debug, Default)]
pub struct Tracker {
    /// By uid.
    tracks: HashMap<String, Track>,
    /// Entries that have nothing to wait for.
    ready: Vec<Settled>,
    held: usize,
    mark_bytes: usize,
    last_id: i64,
}

impl Tracker {
    pub fn last_id(&self) -> i64 {
        self.last_id
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn room(&self) -> usize {
        if self.mark_bytes < MAX_MARK_BYTES {
            MAX_ATTEMPTS.saturating_sub(self.held)
        } else {
            0
        }
    }

    /// The objects among `entries` whose heads must be fetched before [`Self::add`].
    pub fn unknown_uids(&self, entries: &[Unsettled]) -> Vec<String> {
        let uids = entries
            .iter()
            .filter_map(|entry| entry.evidence.as_ref())
            .filter(|it| it.version > 0);
        let mut uids: Vec<_> = uids
            .map(|it| &it.uid)
            .filter(|uid| !self.tracks.contains_key(*uid))
            .collect();
        uids.sort_unstable();
        uids.dedup();
        uids.into_iter().cloned().collect()
    }

    pub fn add(&mut self, entries: Vec<Unsettled>, heads: Vec<(String, LastKnownState)>) {
        for (uid, head) in heads {
            self.tracks.entry(uid).or_insert_with(|| Track::new(Some(head)));
        }
        for Unsettled {
            id,
            time,
            outcome,
            drift,
            evidence,
        } in entries
        {
            self.last_id = self.last_id.max(id);
            match evidence.filter(|it| outcome == Outcome::Pending && !it.uid.is_empty()) {
                Some(evidence) => {
                    let track = self.tracks.entry(evidence.uid.clone()).or_default();
                    let mark_bytes = evidence.marks.iter().map(|mark| mark.path.bytes()).sum();
                    track.add(Attempt {
                        id,
                        time,
                        drift,
                        evidence,
                        mark_bytes,
                        written_off: false,
                    });
                    self.mark_bytes += mark_bytes;
                    self.held += 1;
                }
                None if outcome == Outcome::Pending => {
                    self.ready.push(Settled {
                        id,
                        outcome: Outcome::Unknown,
                        ..Settled::default()
                    });
                }
                None => self.ready.push(Settled {
                    id,
                    outcome,
                    ..Settled::default()
                }),
            }
        }
    }

    pub fn track(&mut self, uid: &str) -> Option<&mut Track> {
        self.tracks.get_mut(uid)
    }

    pub fn step(&mut self, now: Timestamp) -> Settlement {
        let mut out = Settlement {
            settled: std::mem::take(&mut self.ready),
            ..Settlement::default()
        };
        self.held = 0;
        self.mark_bytes = 0;
        self.tracks.retain(|uid, track| {
            let head = track.step(now, &mut out);
            out.heads.extend(head.map(|head| (uid.clone(), head)));
            self.held += track.count();
            self.mark_bytes += track.mark_bytes();
            track.count() > 0
        });
        self.tracks.shrink_to(self.tracks.len() * 2);
        // One statement cannot change a row twice, and the later word is the right one.
        out.settled.reverse();
        out.settled.sort_by_key(|settled| settled.id);
        out.settled.dedup_by_key(|settled| settled.id);
        out
    }

    /// The uid and URL of up to `most` objects to GET now. Drift comes first, since a refresh waits for it.
    pub fn looks(&mut self, now: Timestamp, most: usize, is_busy: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let due = self
            .tracks
            .iter_mut()
            .filter(|(uid, track)| track.wants_look(now).is_some() && !is_busy(uid));
        let mut due: Vec<_> = due.collect();
        due.sort_by_cached_key(|(_, track)| track.urgency());
        let look = |(uid, track): (&String, &mut Track)| {
            let url = track.wants_look(now)?.to_owned();
            track.note_asked(now);
            Some((uid.clone(), url))
        };
        due.into_iter().take(most).filter_map(look).collect()
    }
}
