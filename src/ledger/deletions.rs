//! The rows of the brake, which every replica shares.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use super::row::{self, indexable_text, timestamp_from_micros};
use super::{Dialect, Ledger, Result};
use crate::cures::deletions::attempt::{Attempt, Size};
use crate::cures::deletions::brake::{Note, Refused, Standing};
use crate::cures::deletions::hold::{self, Cause, Hold, Row, State, Target, WINDOW};
use crate::drift::object_key;
use crate::entry::ObjectRef;
use crate::time::before;

const ROW_COLUMNS: &str = "object, uid, state, since, time, announced";
const INSERTED_COLUMNS: &str = "owner_uid, object, cause, owner, uid, deleter, state, since, time";
/// Past this many owners, the newest wait for the upkeep of their holds.
const MAX_OWNERS: i64 = 1000;
/// Two DELETEs of one sync would otherwise each list the batch, in their own order, and deadlock.
const ONE_WRITER_FOR_AN_OWNER: &str = "SELECT 1 FROM pg_advisory_xact_lock(hashtext('driftgate deletions ' || $1))";

fn word(value: impl Serialize) -> String {
    row::json(&value).trim_matches('"').to_owned()
}

/// None for a word of a later release.
fn from_word<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Option<T> {
    serde_json::from_value(row.try_get::<&str, _>(column).ok()?.into()).ok()
}

fn key(target: &Target) -> String {
    indexable_text(object_key(target.object.key()))
}

fn target(row: &AnyRow, object: &str, uid: &str) -> Option<Target> {
    let mut parts = row.try_get::<&str, _>(object).ok()?.splitn(4, '/');
    let [group, kind, namespace, name] = std::array::from_fn(|_| parts.next().unwrap_or_default().to_owned());
    Some(Target {
        object: ObjectRef {
            group,
            kind,
            namespace,
            name,
        },
        uid: row.try_get(uid).ok()?,
    })
}

fn read_row(row: &AnyRow) -> Option<Row> {
    Some(Row {
        target: target(row, "object", "uid")?,
        state: from_word(row, "state")?,
        since: timestamp_from_micros(row.try_get("since").ok()?),
        time: timestamp_from_micros(row.try_get("time").ok()?),
        is_announced: row.try_get::<i64, _>("announced").ok()? != 0,
    })
}

impl Ledger {
    pub(crate) async fn standing(&self, attempt: &Attempt, allowed_apps: u32) -> Result<Standing> {
        let owner = attempt.owner.uid.as_str();
        let sql = format!(
            "SELECT {ROW_COLUMNS}, earlier_attempt FROM deletions WHERE owner_uid = $1 AND object = $2 \
            AND (cause = $3 OR state = 'approved') ORDER BY CASE state WHEN 'approved' THEN 0 ELSE 1 END LIMIT 1"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(owner)
            .bind(key(&attempt.target))
            .bind(word(attempt.cause));
        let own = query.fetch_optional(&self.reader).await?;
        let mut standing = Standing {
            own: own.as_ref().and_then(read_row),
            ..Standing::default()
        };

        let max_released = match &attempt.size {
            Size::Objects { .. } | Size::Unknown { .. } => return Ok(standing),
            Size::Apps { .. } if attempt.cause == Cause::SetDeletion => hold::MAX_ROWS,
            Size::Apps { apps, .. } | Size::Uncounted { apps } => apps.len() + allowed_apps as usize + 1,
        };
        if attempt.cause == Cause::Generator {
            let earlier_attempt = own.map(|row| row.try_get("earlier_attempt")).transpose()?;
            standing.refused = self.refused(owner, earlier_attempt.unwrap_or_default()).await?;
        }
        // This comes second, so that an app which passes meanwhile is counted twice and not never.
        let sql = format!(
            "SELECT {ROW_COLUMNS} FROM deletions WHERE owner_uid = $1 AND state NOT IN ('waiting', 'held') \
            AND object LIKE 'argoproj.io/Application/%' ORDER BY time DESC LIMIT $2"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(owner)
            .bind(i64::try_from(max_released).unwrap_or(i64::MAX));
        standing.released = query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .filter_map(read_row)
            .collect();
        Ok(standing)
    }

    /// A whole pass of the controller lies between an app's attempt before last and its next. An app that was not tried
    /// in that time is generated again.
    async fn refused(&self, owner: &str, earlier_attempt: i64) -> Result<Option<Refused>> {
        let sql = "SELECT COUNT(*), COALESCE(MIN(since), 0), COALESCE(MAX(since), 0) FROM deletions \
            WHERE owner_uid = $1 AND cause = 'generator' AND state IN ('waiting', 'held') AND attempt >= $2";
        let query = sqlx::query_as(sql).bind(owner).bind(earlier_attempt);
        let (count, first, last): (i64, i64, i64) = query.fetch_one(&self.reader).await?;
        let refused = Refused {
            count: count.try_into().unwrap_or_default(),
            first: timestamp_from_micros(first),
            last: timestamp_from_micros(last),
        };
        Ok(Some(refused).filter(|_| count > 0))
    }

    pub(crate) async fn note_deletion(&self, attempt: &Attempt, note: Note, now: Timestamp) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        if self.dialect == Dialect::Postgres {
            sqlx::query(ONE_WRITER_FOR_AN_OWNER)
                .bind(&attempt.owner.uid)
                .execute(&mut *transaction)
                .await?;
        }
        let mut writer = Writer {
            connection: &mut transaction,
            dialect: self.dialect,
            attempt,
            now,
        };
        match note {
            Note::Own(state) => writer.note_own(state).await?,
            Note::Batch(state) => writer.note_batch(state).await?,
        }
        Ok(transaction.commit().await?)
    }

    /// The uids of the owners that have rows, the oldest first.
    pub(crate) async fn deletion_owners(&self) -> Result<Vec<String>> {
        let sql = "SELECT owner_uid FROM deletions GROUP BY owner_uid ORDER BY MIN(since) LIMIT $1";
        Ok(sqlx::query_scalar(sql).bind(MAX_OWNERS).fetch_all(&self.reader).await?)
    }

    /// One for each cause.
    pub(crate) async fn holds(&self, owner_uid: &str) -> Result<Vec<Hold>> {
        let sql = format!(
            "SELECT {ROW_COLUMNS}, owner, owner_uid, cause, deleter FROM deletions WHERE owner_uid = $1 \
            ORDER BY cause, time DESC, object LIMIT {}",
            hold::MAX_ROWS * 2
        );
        let rows = sqlx::query(AssertSqlSafe(sql))
            .bind(indexable_text(owner_uid.into()))
            .fetch_all(&self.reader)
            .await?;
        let hold = |rows: &[AnyRow]| {
            let newest = rows.first()?;
            Some(Hold {
                owner: target(newest, "owner", "owner_uid")?,
                cause: from_word(newest, "cause")?,
                deleter: serde_json::from_str(newest.try_get("deleter").ok()?).ok()?,
                rows: rows.iter().filter_map(read_row).collect(),
            })
        };
        let has_same_cause = |a: &AnyRow, b: &AnyRow| from_word::<Cause>(a, "cause") == from_word(b, "cause");
        Ok(rows.chunk_by(has_same_cause).filter_map(hold).collect())
    }

    /// Changes the rows that are still as `rows` has them.
    pub(crate) async fn change_deletions(&self, hold: &Hold, rows: &[&Row], change: RowChange) -> Result<()> {
        let statement = match change {
            RowChange::Approve(now) => {
                format!(
                    "UPDATE deletions SET state = 'approved', time = {}",
                    now.as_microsecond()
                )
            }
            RowChange::Announce => "UPDATE deletions SET announced = 1".into(),
            RowChange::KeepRefusing => "UPDATE deletions SET state = 'waiting', announced = 0".into(),
            RowChange::Forget => "DELETE FROM deletions".into(),
        };
        let mut transaction = self.writer.begin().await?;
        if self.dialect == Dialect::Postgres {
            sqlx::query(ONE_WRITER_FOR_AN_OWNER)
                .bind(&hold.owner.uid)
                .execute(&mut *transaction)
                .await?;
        }
        for rows in rows
            .chunk_by(|a, b| a.state == b.state)
            .flat_map(|rows| rows.chunks(row::MAX_ROWS))
        {
            let places: Vec<_> = (4..rows.len() + 4).map(|number| format!("${number}")).collect();
            let sql = format!(
                "{statement} WHERE owner_uid = $1 AND cause = $2 AND state = $3 AND object IN ({})",
                places.join(", ")
            );
            let query = sqlx::query(AssertSqlSafe(sql))
                .persistent(false)
                .bind(&hold.owner.uid)
                .bind(word(hold.cause));
            let query = query.bind(rows.first().map(|row| word(row.state)));
            rows.iter()
                .fold(query, |query, row| query.bind(key(&row.target)))
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum RowChange {
    Approve(Timestamp),
    Announce,
    KeepRefusing,
    Forget,
}

/// Writes one attempt's note.
struct Writer<'w> {
    connection: &'w mut sqlx::AnyConnection,
    dialect: Dialect,
    attempt: &'w Attempt,
    now: Timestamp,
}

impl Writer<'_> {
    async fn insert(&mut self, targets: &[Target], state: State, on_conflict: &str) -> Result<u64> {
        let Attempt {
            owner, cause, deleter, ..
        } = self.attempt;
        let now = self.now.as_microsecond();
        let mut changed = 0;
        for targets in targets.chunks(row::MAX_ROWS) {
            let values = self
                .dialect
                .placeholders(targets.len(), INSERTED_COLUMNS.split(',').count());
            let sql = format!(
                "INSERT INTO deletions ({INSERTED_COLUMNS}) VALUES {values} ON CONFLICT (owner_uid, object, cause) \
                DO UPDATE SET uid = excluded.uid, deleter = excluded.deleter, state = excluded.state, \
                time = excluded.time, since = CASE WHEN deletions.state IN ('waiting', 'held') \
                THEN deletions.since ELSE excluded.since END, \
                announced = CASE WHEN excluded.state IN (deletions.state, 'unchecked') THEN deletions.announced ELSE 0 END \
                WHERE {on_conflict}"
            );
            let mut query = sqlx::query(AssertSqlSafe(sql));
            for target in targets {
                query = query
                    .bind(&owner.uid)
                    .bind(key(target))
                    .bind(word(cause))
                    .bind(key(owner))
                    .bind(&target.uid)
                    .bind(row::json(deleter))
                    .bind(word(state))
                    .bind(now)
                    .bind(now);
            }
            changed += query.execute(&mut *self.connection).await?.rows_affected();
        }
        Ok(changed)
    }

    /// An approval may have come since the attempt was judged.
    const UNLESS_APPROVED: &'static str = "(deletions.state <> 'approved' OR excluded.state = 'passed' \
        OR (deletions.uid <> excluded.uid AND deletions.uid <> '' AND excluded.uid <> ''))";

    async fn note_batch(&mut self, state: State) -> Result<()> {
        let attempt = self.attempt;
        if attempt.cause == Cause::Prune {
            // Of a sync's many DELETEs, only the first lists them all.
            let if_new = format!("deletions.state <> excluded.state AND {}", Self::UNLESS_APPROVED);
            if self
                .insert(std::slice::from_ref(&attempt.target), state, &if_new)
                .await?
                == 0
            {
                return Ok(());
            }
        }
        self.insert(attempt.batch(), state, Self::UNLESS_APPROVED)
            .await
            .map(drop)
    }

    async fn note_own(&mut self, state: State) -> Result<()> {
        let attempt = self.attempt;
        self.insert(std::slice::from_ref(&attempt.target), state, Self::UNLESS_APPROVED)
            .await?;
        if attempt.cause != Cause::Generator {
            return Ok(());
        }
        let of_generator = "owner_uid = $1 AND cause = 'generator'";
        let mut statements = vec![
            format!(
                "DELETE FROM deletions WHERE {of_generator} AND state IN ('waiting', 'held') \
                AND attempt < (SELECT earlier_attempt FROM deletions WHERE {of_generator} AND object = $2)"
            ),
            format!(
                "UPDATE deletions SET earlier_attempt = attempt, \
                attempt = (SELECT MAX(attempt) + 1 FROM deletions WHERE {of_generator}) \
                WHERE {of_generator} AND object = $2"
            ),
        ];
        // It is all of them or none.
        let minute_ago = before(self.now, WINDOW).as_microsecond();
        let others = format!("{of_generator} AND object <> $2");
        match state {
            State::Held => statements.push(format!(
                "UPDATE deletions SET state = 'held' WHERE {others} AND state = 'waiting'"
            )),
            State::Observed => statements.push(format!(
                "UPDATE deletions SET state = 'observed' WHERE {others} AND state = 'passed' AND time >= {minute_ago}"
            )),
            State::Waiting | State::Approved | State::Passed | State::Unchecked => {}
        }
        for sql in statements {
            let query = sqlx::query(AssertSqlSafe(sql))
                .persistent(false)
                .bind(&attempt.owner.uid)
                .bind(key(&attempt.target));
            query.execute(&mut *self.connection).await?;
        }
        Ok(())
    }
}
