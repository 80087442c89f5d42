//! Shows a cascade as its cause, in the place of its newest part.

use std::collections::HashMap;

use super::pages::entry_with_id;
use crate::cli::connect::Server;
use crate::entry::RawEntry;

/// Past this many, the parts of further cascades are listed.
const MAX_CASCADES: usize = 100_000;

/// For each cause so far, whether it has been shown. Retention may have taken it before its parts.
#[derive(Default)]
pub(super) struct Cascades(HashMap<i64, bool>);

impl Cascades {
    pub async fn fold(&mut self, server: &Server, page: Vec<RawEntry>) -> anyhow::Result<Vec<RawEntry>> {
        let mut shown = Vec::new();
        for entry in page {
            let cause = entry.cascade.cause.as_ref().map(|cause| cause.id);
            match (self.0.get(&cause.unwrap_or(entry.id)), cause) {
                (Some(true), _) => {}
                (None, Some(id)) if self.0.len() < MAX_CASCADES => {
                    let cause = entry_with_id(server, id).await?;
                    self.0.insert(id, cause.is_some());
                    shown.push(cause.unwrap_or(entry));
                }
                // Its parts may come after it, if they have the same time or another clock's.
                (None, None) if entry.cascade.caused > 0 && self.0.len() < MAX_CASCADES => {
                    self.0.insert(entry.id, true);
                    shown.push(entry);
                }
                _ => shown.push(entry),
            }
        }
        Ok(shown)
    }
}
