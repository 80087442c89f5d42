//! What a validation gives the ledger beside its entry.

use crate::admission::Write;
use crate::cures::deletions::cascade::CascadeRecord;
use crate::drift::DriftRecord;
use crate::entry::{Entry, EntryDrift, Place};
use crate::fields::Digest;

/// Of a loop over what git declares, this many writes in each seal keep entries of their own.
const KEPT_OF_A_LOOP: u8 = 5;

#[derive(Debug, Default)]
pub(crate) struct WriteRecords {
    pub drift: EntryDrift,
    pub drift_record: Option<DriftRecord>,
    pub cascade: Option<CascadeRecord>,
    pub routine: Option<Routine>,
    pub places: Vec<Place>,
    /// Empty if the entry's app is to be asked.
    pub project: String,
    /// For an entry about an Application that deploys elsewhere: what it calls that cluster.
    pub destination: String,
}

/// A controller's like writes have the same, and are folded into one entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Routine {
    pub key: Digest,
    /// How many of the first are not folded.
    pub kept: u8,
}

impl Routine {
    /// None for a person's write, and for Argo CD's.
    pub(super) fn of(write: &Write, entry: &Entry, may_be_pipeline: bool) -> Option<Self> {
        let key = &write.snapshot.digest_key;
        let uid = &write.subject.meta.uid;
        if let Some(routine) = entry.evidence.as_ref().and_then(|evidence| evidence.routine) {
            return Some(Self {
                key: key.of((uid, routine)),
                kept: 0,
            });
        }
        let is_controller = write.writer.may_be_folded() && !write.is_by_person() && !may_be_pipeline;
        // What ends an object's life keeps its own entry.
        let repeats = entry.evidence.is_none()
            || (write.request.object.is_some() && write.old().is_some() && !write.subject.meta.terminating);
        let routine = || Self {
            key: key.of((uid, write.username(), entry.action)),
            kept: KEPT_OF_A_LOOP,
        };
        if is_controller && repeats {
            Some(routine())
        } else {
            None
        }
    }
}
