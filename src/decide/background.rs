//! What a validation takes and gives beyond its released form.

use super::WriteRecords;
use crate::admission::Decision;
use crate::config::FullConfig;
use crate::drift::ObjectDrift;
use crate::entry::{Entry, Outcome, Verdict};
use crate::fields::{Object, Path};

/// What is known of one write's object, beside the snapshot.
pub(crate) struct Background<'a> {
    pub config: &'a FullConfig,
    /// Its open drift.
    pub drift: &'a ObjectDrift,
    /// For a Scale, the scaled object.
    pub parent: Option<&'a Object<'a>>,
    /// Where that has its replicas, if it is a custom resource and its CRD could be read.
    pub replicas_path: Option<&'a Path>,
    /// The API server may have stopped waiting, and then stores the write whatever the answer is.
    pub may_be_late: bool,
}

#[derive(Debug, Default)]
pub(crate) struct FullDecision {
    pub base: Decision,
    /// Those of the one entry of a validation.
    pub records: WriteRecords,
}

impl FullDecision {
    /// Refuses a write that the guard has allowed. A controller's retries leave no entries.
    pub fn refused(mut self, why: String) -> Self {
        self.base.entries.retain(Entry::is_by_person);
        for entry in &mut self.base.entries {
            entry.verdict = Verdict::Denied;
            entry.outcome = Outcome::Denied;
            entry.evidence = None;
        }
        Self {
            base: Decision {
                denial: Some(why),
                entries: self.base.entries,
                ..Decision::default()
            },
            records: WriteRecords {
                drift_record: None,
                cascade: None,
                ..self.records
            },
        }
    }
}

impl From<Decision> for FullDecision {
    fn from(base: Decision) -> Self {
        Self {
            base,
            ..Self::default()
        }
    }
}
