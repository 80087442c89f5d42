//! What a query has found. A page of entries can be gigabytes, so a query finds only their ids and sizes, and the
//! entries are then read a batch at a time.

use std::collections::{HashMap, VecDeque};

use sqlx::AssertSqlSafe;

use super::FullFilter;
use super::search::{Match, SEARCHES};
use crate::entry::{Entry, FullEntry, JsonValue, Outcome};
use crate::ledger::{BATCH_BYTES, Ledger, Result, row};

pub(crate) struct Matches {
    ledger: Ledger,
    filter: FullFilter,
    unread: VecDeque<Match>,
    /// For a full page of history, how many of its entries were gone when their turn came. A short page tells a client
    /// that the history has ended, so older entries take their place.
    to_replace: Option<usize>,
}

impl Matches {
    pub(super) fn new(ledger: &Ledger, filter: &FullFilter, found: Vec<Match>) -> Self {
        Self {
            ledger: ledger.clone(),
            filter: filter.clone(),
            unread: found.into(),
            to_replace: None,
        }
    }

    pub(super) fn newest_first(ledger: &Ledger, filter: &FullFilter, found: Vec<Match>) -> Self {
        let is_full = found.len() == filter.limit() as usize;
        Self {
            to_replace: if is_full { Some(0) } else { None },
            ..Self::new(ledger, filter, found)
        }
    }

    /// The last that is still to be read. None once all have been.
    pub fn last(&self) -> Option<Match> {
        self.unread.back().copied()
    }

    /// Keeps the first `count`. True if there were more.
    pub fn truncate(&mut self, count: usize) -> bool {
        let has_more = self.unread.len() > count;
        if has_more {
            self.unread.truncate(count);
            self.to_replace = None;
        }
        has_more
    }

    /// How many it takes to reach `bytes` of JSON, counting the one that does.
    pub fn count_within(&self, bytes: usize) -> usize {
        let mut total = 0;
        let reaching = self.unread.iter().position(|it| {
            total += it.bytes;
            total >= bytes
        });
        reaching.map_or(self.unread.len(), |index| index + 1)
    }

    pub fn next_batch_bytes(&self) -> usize {
        self.unread
            .iter()
            .take(self.count_within(BATCH_BYTES))
            .map(|it| it.bytes)
            .sum()
    }

    /// None at the end. An entry that has been deleted or folded since the query is left out.
    pub async fn next_batch<V: JsonValue>(&mut self) -> Result<Option<Vec<FullEntry<V>>>> {
        let batch: Vec<_> = self.unread.drain(..self.count_within(BATCH_BYTES)).collect();
        let Some(last) = batch.last().copied() else {
            return Ok(None);
        };
        let mut entries = self.read(&batch).await?;
        entries.retain(|entry| self.filter.all || entry.outcome != Outcome::NotStored);

        self.to_replace = self.to_replace.map(|count| count + batch.len() - entries.len());
        if self.unread.is_empty()
            && let Some(count @ 1..) = self.to_replace
        {
            let filter = self.filter.edited(|filter| filter.limit = count.try_into().ok());
            *self = Self::newest_first(
                &self.ledger,
                &filter,
                self.ledger.find_older(&filter, Some(last)).await?,
            );
        }
        Ok(Some(entries))
    }

    pub(super) async fn read_all(mut self) -> Result<Vec<Entry>> {
        let mut all = Vec::new();
        while let Some(batch) = self.next_batch().await? {
            all.extend(batch.into_iter().map(|entry| entry.base));
        }
        Ok(all)
    }

    async fn read<V: JsonValue>(&self, batch: &[Match]) -> Result<Vec<FullEntry<V>>> {
        let _turn = SEARCHES.acquire().await;
        let ids = batch.iter().map(|it| it.id.to_string()).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "SELECT {} FROM entries WHERE id IN ({ids})",
            self.ledger.dialect.entry_columns()
        );
        let mut by_id = HashMap::new();
        for row in sqlx::query(AssertSqlSafe(sql))
            .persistent(false)
            .fetch_all(&self.ledger.reader)
            .await?
        {
            let entry = row::entry(&row)?;
            by_id.insert(entry.id, entry);
        }
        Ok(batch.iter().filter_map(|it| by_id.remove(&it.id)).collect())
    }
}
