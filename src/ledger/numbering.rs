//! A transaction that gives entries their `seq`, or changes entries that have one.
//!
//! It needs the lock on the row that counts `seq`. Then each `seq` becomes visible after all lower ones, and no entry is
//! frozen while it changes. The hub takes that lock first. A spoke's link may freeze, so it does all else first, and then
//! takes the lock, numbers its entries and commits in one message, which the server runs to its end by itself.

use sqlx::{Any, AnyConnection, AssertSqlSafe, Row as _, Transaction};

use super::{Ledger, Result};

/// SQL for a row of `entries` that may still change.
pub(super) const IS_NOT_FROZEN: &str =
    "(entries.seq IS NULL OR entries.seq > (SELECT cursors.seq FROM cursors WHERE cursors.name = 'frozen'))";

pub(super) struct Numbering {
    pub transaction: Transaction<'static, Any>,
    /// The last `seq` that it has reserved. None on a spoke, whose entries get theirs at the commit.
    pub reserved: Option<i64>,
    /// On a spoke, it fails if this `seq` has been frozen by then.
    lowest_changed: i64,
}

impl Ledger {
    /// `count` is how many entries it may number.
    pub(super) async fn begin_numbering(&self, count: i64) -> Result<Numbering> {
        let mut transaction = self.writer.begin().await?;
        let reserved = if self.is_spoke() {
            None
        } else {
            Some(reserve_seq(&mut transaction, count).await?)
        };
        Ok(Numbering {
            transaction,
            reserved,
            lowest_changed: i64::MAX,
        })
    }
}

impl Numbering {
    /// Call it before these entries are changed or deleted.
    pub async fn will_change(&mut self, ids: impl Iterator<Item = i64>) -> Result<()> {
        if self.reserved.is_none() {
            let sql = format!(
                "SELECT COALESCE(min(seq), {}) FROM entries WHERE id = ANY ({}) AND {IS_NOT_FROZEN}",
                i64::MAX,
                array(ids)
            );
            let lowest = sqlx::raw_sql(AssertSqlSafe(sql))
                .fetch_one(&mut *self.transaction)
                .await?;
            self.will_change_from(lowest.try_get(0)?);
        }
        Ok(())
    }

    pub fn will_change_from(&mut self, seq: i64) {
        self.lowest_changed = self.lowest_changed.min(seq);
    }

    /// On a spoke, the entries with these ids get the next values of `seq`. Returns the last that was given out.
    pub async fn commit(mut self, ids: &[i64]) -> Result<i64> {
        let last = match self.reserved {
            Some(last) => last,
            None => self.number_and_commit(ids).await?,
        };
        self.transaction.commit().await?;
        Ok(last)
    }

    /// `AND CHAIN` leaves an empty transaction open, as the driver expects.
    async fn number_and_commit(&mut self, ids: &[i64]) -> Result<i64> {
        let count = ids.len();
        let sql = format!(
            "SELECT driftgate_reserve_seq({count}, {}); \
            UPDATE entries SET seq = (SELECT cursors.seq FROM cursors WHERE cursors.name = 'seq') - {count} + place \
            FROM unnest({}) WITH ORDINALITY AS settled (id, place) WHERE entries.id = settled.id; \
            COMMIT AND CHAIN",
            self.lowest_changed,
            array(ids.iter().copied())
        );
        let rows = sqlx::raw_sql(AssertSqlSafe(sql))
            .fetch_all(&mut *self.transaction)
            .await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
    }
}

/// PostgreSQL's literal for these numbers.
pub(super) fn array(numbers: impl Iterator<Item = i64>) -> String {
    let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
    format!("CAST('{{{}}}' AS BIGINT[])", numbers.join(","))
}

/// Takes the lock, and returns the last of the next `count` values of `seq`. It is not for a spoke.
pub(super) async fn reserve_seq(connection: &mut AnyConnection, count: i64) -> Result<i64> {
    let reserve = sqlx::query_scalar("UPDATE cursors SET seq = seq + $1 WHERE name = 'seq' RETURNING seq");
    Ok(reserve.bind(count).fetch_one(connection).await?)
}
