//! What a validation takes and gives beyond its released form.

use crate::admission::Decision;
use crate::config::FullConfig;
use crate::drift::{DriftRecord, ObjectDrift};
use crate::entry::EntryDrift;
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
}

/// `drift` and `record` are those of the one entry of a validation.
#[derive(Debug, Default)]
pub(crate) struct FullDecision {
    pub base: Decision,
    pub drift: EntryDrift,
    pub record: Option<DriftRecord>,
}

impl From<Decision> for FullDecision {
    fn from(base: Decision) -> Self {
        Self {
            base,
            ..Self::default()
        }
    }
}
