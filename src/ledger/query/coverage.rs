//! What a search could not see: the gaps in its time, and where the ledger begins.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Filter, FullFilter};
use crate::argocd::AppId;
use crate::entry::{Action, ObjectRef, RawEntry, is_default};
use crate::ledger::{Ledger, Result};

/// Gaps are read newest first, so a search of the distant past reads the later ones too.
const MAX_GAPS_READ: usize = 100_000;
const PAGE: u32 = 1000;

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Coverage {
    /// The time of the ledger's oldest entry.
    pub oldest: Option<Timestamp>,
    /// Newest first.
    pub gaps: Vec<Gap>,
    /// There are older ones than are listed.
    pub more_gaps: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Gap {
    /// Of its entry. While driftgate is still off, that is the entry of the switch, or zero until there is one.
    pub id: i64,
    pub since: Timestamp,
    pub until: Timestamp,
    pub cluster: String,
    /// None if it concerns the whole cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub object: Option<ObjectRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub app: Option<AppId>,
    pub message: String,
}

impl Gap {
    fn of(entry: RawEntry) -> Self {
        let entry = entry.base;
        Self {
            id: entry.id,
            since: entry.since.unwrap_or(entry.time),
            until: entry.time,
            cluster: entry.cluster,
            object: Some(entry.object).filter(|object| !object.kind.is_empty()),
            app: entry.app,
            message: entry.message,
        }
    }
}

impl Ledger {
    /// With up to `limit` of the gaps in which something that the filter asks for may have happened.
    pub(crate) async fn coverage(&self, filter: &FullFilter, limit: usize) -> Result<Coverage> {
        let mut search = FullFilter::from(Filter {
            action: Some(Action::Gap),
            cluster: filter.cluster.clone(),
            since: filter.since,
            limit: Some(PAGE),
            ..Filter::default()
        });
        let mut coverage = Coverage {
            oldest: self.oldest_time().await?,
            ..Coverage::default()
        };
        let mut read = 0;
        while !coverage.more_gaps {
            let mut matches = self.find(&search).await?;
            let is_last_page = !matches.truncate(PAGE as usize - 1);
            search.base.before = matches.last().map(|last| last.id);
            while let Some(batch) = matches.next_batch().await? {
                read += batch.len();
                let wanted = batch.into_iter().filter(|gap| filter.may_be_hidden_by(gap));
                coverage.gaps.extend(wanted.map(Gap::of));
            }
            coverage.more_gaps = coverage.gaps.len() > limit || read > MAX_GAPS_READ;
            if is_last_page {
                break;
            }
        }
        coverage.gaps.truncate(limit);
        Ok(coverage)
    }
}
