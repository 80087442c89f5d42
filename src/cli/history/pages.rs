//! Walks back through the history, a page at a time.

use crate::cli::connect::Server;
use crate::entry::{FullEntry, JsonValue, RawEntry};
use crate::web::api;
use crate::web::params::{FullParams, MAX_PAGE};

pub struct Pages {
    params: FullParams,
    left: usize,
    has_more: bool,
}

impl Pages {
    /// A `limit` of zero is none.
    pub fn new(params: FullParams, limit: usize) -> Self {
        Self {
            params,
            left: if limit == 0 { usize::MAX } else { limit },
            has_more: true,
        }
    }

    /// The `before` of the next page, if there is one after this.
    pub fn next_before(&self) -> Option<i64> {
        if self.has_more { self.params.before } else { None }
    }

    /// Raises the limit, for entries that were not shown.
    pub fn allow_more(&mut self, count: usize) {
        self.left = self.left.saturating_add(count);
    }

    pub async fn next<V: JsonValue>(&mut self, server: &Server) -> anyhow::Result<Option<Vec<FullEntry<V>>>> {
        if self.left == 0 || !self.has_more {
            return Ok(None);
        }
        // One more than is wanted tells whether there are older ones.
        let wanted = self.left.min(MAX_PAGE as usize - 1);
        self.params.limit = Some(u32::try_from(wanted + 1)?);
        let answer = server
            .get_response::<Vec<FullEntry<V>>>(&self.params.url(api::HISTORY))
            .await?;
        self.has_more = answer.body().len() > wanted || answer.headers().contains_key(api::CUT_SHORT);
        let mut page = answer.into_body();
        page.truncate(wanted);
        self.left -= page.len();
        self.params.before = page.last().map(|entry| entry.id).or(self.params.before);
        Ok(Some(page))
    }
}

pub async fn entry_with_id(server: &Server, id: i64) -> anyhow::Result<Option<RawEntry>> {
    let params = FullParams::default().edited(|params| {
        params.later.id = Some(id);
        params.all = true;
    });
    Ok(server.get::<Vec<RawEntry>>(&params.url(api::HISTORY)).await?.pop())
}
