//! Storing seals, and taking the digests of the rows that they cover.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use super::numbering::reserve_seq;
use super::row::{self, Row};
use super::{Dialect, Ledger, Result};
use crate::decide::WriteRecords;
use crate::entry::{Entry, FullEntry, RawEntry};
use crate::seal::Seal;
use crate::seal::chain::{Checked, MAX_FAULTS};
use crate::seal::members::{self, EntryFault, MAX_MEMBERS, Member, RowHasher, Tampering};
use crate::time::before;

/// What a digest covers, in this order: every column that an answer or a search goes by. Seals exist, so none may be added.
const NUMBERS: [&str; 10] = [
    "id",
    "time",
    "drift",
    "drift_kinds",
    "attempts",
    "count",
    "since",
    "cause",
    "person",
    "corrects",
];
const TEXTS: [&str; 15] = [
    "cluster",
    "username",
    "inferred",
    "app",
    "api_group",
    "kind",
    "namespace",
    "name",
    "operation",
    "outcome",
    "holder",
    "cause_user",
    "project",
    "destination",
    "body",
];
/// An earlier release folds an entry for up to a day.
const OPEN_TIME: Duration = Duration::from_hours(25);

/// The next entries to seal.
#[derive(Default)]
pub(crate) struct NewSeal {
    pub members: Vec<Member>,
    pub found: usize,
    pub through: i64,
    /// Not all of them are the entries of seals.
    pub has_news: bool,
}

fn member(row: &AnyRow, dialect: Dialect) -> Member {
    let number = |name: &str| row.try_get::<i64, _>(name).ok();
    let mut hasher = RowHasher::new();
    for index in 0..NUMBERS.len() {
        let bytes = row.try_get::<i64, _>(index).ok().map(i64::to_be_bytes);
        hasher.column(bytes.as_ref().map(<[u8; 8]>::as_slice));
    }
    for index in NUMBERS.len()..NUMBERS.len() + TEXTS.len() {
        hasher.column(row.try_get::<&str, _>(index).ok().map(str::as_bytes));
    }
    if dialect == Dialect::Sqlite {
        hasher.column(row.try_get("compressed_body").ok());
    }
    Member {
        seq: number("seq").unwrap_or_default(),
        id: number("id").unwrap_or_default(),
        time: number("time").unwrap_or_default(),
        digest: hasher.finish(),
    }
}

/// The copy that a seal's own entry has.
fn seal_in(row: &AnyRow) -> Option<Seal> {
    if row.try_get::<&str, _>("operation").ok()? != crate::entry::SEAL {
        return None;
    }
    RawEntry::from_json(row.try_get("body").ok()?)
        .ok()?
        .audit
        .seal
        .map(|seal| *seal)
}

/// Whether a spoke of an earlier release may yet fold or correct it.
fn is_open(row: &AnyRow, hub: &str, now: Timestamp) -> Result<bool> {
    let text = |name| row.try_get::<&str, _>(name);
    let may_change =
        text("outcome")? == "not-stored" || (text("operation")? == "update" && row.try_get::<i64, _>("drift")? == 0);
    Ok(may_change
        && text("cluster")? != hub
        && row.try_get::<i64, _>("time")? > before(now, OPEN_TIME).as_microsecond())
}

impl Ledger {
    /// From now on no entry up to `seq` changes. Returns how far that holds.
    pub(crate) async fn freeze(&self, seq: i64) -> Result<i64> {
        let mut transaction = self.writer.begin().await?;
        let seq = seq.min(reserve_seq(&mut transaction, 0).await?);
        let sql = "UPDATE cursors SET seq = CASE WHEN seq < $1 THEN $1 ELSE seq END WHERE name = 'frozen'";
        sqlx::query(sql).bind(seq).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(seq)
    }

    /// Hands the next batch of the rows in this range to `visit`. Returns the `seq` at which that batch ends.
    async fn next_rows(&self, after: i64, through: i64, mut visit: impl FnMut(&AnyRow) -> Result<()>) -> Result<i64> {
        let end = match self.end_of_batch(after, None).await? {
            end if end > after => end.min(through),
            _ => through,
        };
        let compressed = if self.is_shared() { "" } else { ", compressed_body" };
        let sql = format!(
            "SELECT {}, {}, seq{compressed} FROM entries WHERE seq > $1 AND seq <= $2 ORDER BY seq",
            NUMBERS.join(", "),
            TEXTS.join(", ")
        );
        let rows = sqlx::query(AssertSqlSafe(sql))
            .bind(after)
            .bind(end)
            .fetch_all(&self.reader)
            .await?;
        rows.iter().try_for_each(&mut visit)?;
        Ok(end)
    }

    /// The entries past `after`, up to `frozen` or until there are enough for one seal.
    pub(crate) async fn entries_to_seal(&self, after: i64, frozen: i64, hub: &str, now: Timestamp) -> Result<NewSeal> {
        let mut new = NewSeal {
            through: after,
            ..NewSeal::default()
        };
        while new.through < frozen && new.members.len() < MAX_MEMBERS {
            let add = |row: &AnyRow| {
                let mut member = member(row, self.dialect);
                if row.try_get::<i64, _>("person").is_err() {
                    new.found += 1;
                    if is_open(row, hub, now)? {
                        member.digest = members::OPEN;
                    }
                }
                new.has_news |= row.try_get::<&str, _>("operation")? != crate::entry::SEAL;
                new.members.push(member);
                Ok(())
            };
            new.through = self.next_rows(new.through, frozen, add).await?;
        }
        Ok(new)
    }

    /// Whether the oldest entry is from before seals.
    pub(crate) async fn has_entries_of_earlier_release(&self) -> Result<bool> {
        let sql =
            "SELECT COUNT(*) FROM (SELECT person FROM entries ORDER BY id LIMIT 1) AS oldest WHERE person IS NULL";
        Ok(sqlx::query_scalar::<_, i64>(sql).fetch_one(&self.reader).await? > 0)
    }

    /// The time of the first entry that waits for a seal, the seals' own aside.
    pub(crate) async fn oldest_unsealed_time(&self) -> Result<Option<Timestamp>> {
        let through = self.last_seal().await?.map_or(0, |(_, through, _)| through);
        let sql = "SELECT time FROM entries WHERE seq > $1 AND operation || '' <> 'seal' ORDER BY seq LIMIT 1";
        Ok(sqlx::query_scalar(sql)
            .bind(through)
            .fetch_optional(&self.reader)
            .await?
            .map(row::timestamp_from_micros))
    }

    /// The highest `seq` up to this one that an entry has.
    pub(crate) async fn last_entry_seq(&self, seq: i64) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT seq FROM entries WHERE seq <= $1 ORDER BY seq DESC LIMIT 1").bind(seq);
        Ok(query.fetch_optional(&self.reader).await?.unwrap_or_default())
    }

    /// Its number and its `through`, and the seal itself if that can be read.
    pub(crate) async fn last_seal(&self) -> Result<Option<(i64, i64, Option<Seal>)>> {
        let query = sqlx::query_as::<_, (i64, i64, String)>(
            "SELECT number, through, body FROM seals ORDER BY number DESC LIMIT 1",
        );
        let last = query.fetch_optional(&self.reader).await?;
        Ok(last.map(|(number, through, body)| (number, through, serde_json::from_str(&body).ok())))
    }

    pub(crate) async fn seal(&self, number: i64) -> Result<Option<Seal>> {
        let query = sqlx::query_scalar::<_, String>("SELECT body FROM seals WHERE number = $1").bind(number);
        Ok(query
            .fetch_optional(&self.reader)
            .await?
            .and_then(|body| serde_json::from_str(&body).ok()))
    }

    /// It fails if another leader has just added that number. The entry is settled at once, even at shutdown.
    pub(crate) async fn add_seal(&self, seal: &Seal, members: &str, entry: Option<Entry>) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let seq = reserve_seq(&mut transaction, 1).await?;
        let query = sqlx::query("INSERT INTO seals (number, through, body, members) VALUES ($1, $2, $3, $4)");
        let query = query
            .bind(seal.number)
            .bind(seal.through)
            .bind(row::json(seal))
            .bind(members);
        query.execute(&mut *transaction).await?;
        sqlx::query("DELETE FROM seals WHERE number < $1")
            .bind(seal.first)
            .execute(&mut *transaction)
            .await?;
        if let Some(entry) = entry {
            let cluster = entry.cluster.clone();
            let mut entry = FullEntry::from(entry);
            entry.audit.seal = Some(Box::new(seal.clone()));
            self.insert(
                &mut transaction,
                &[Row::of(entry, WriteRecords::default(), self.dialect)],
            )
            .await?;
            // The lock for adding entries is the cluster's own, so a spoke may have added a later one.
            let sql = "UPDATE entries SET seq = $1 \
                WHERE id = (SELECT MAX(id) FROM entries WHERE seq IS NULL AND cluster = $2)";
            sqlx::query(sql)
                .bind(seq)
                .bind(cluster)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await?;
        self.settled.notify_waiters();
        Ok(())
    }

    /// Compares the first seal past this number with the entries as they are now. None after the last.
    pub(crate) async fn check_seal_after(&self, number: i64) -> Result<Option<Checked>> {
        let sql = "SELECT number, body, members FROM seals WHERE number > $1 ORDER BY number LIMIT 1";
        let query = sqlx::query_as::<_, (i64, String, String)>(sql).bind(number);
        let Some((number, body, list)) = query.fetch_optional(&self.reader).await? else {
            return Ok(None);
        };
        let seal = serde_json::from_str::<Seal>(&body).ok();
        let Some((sealed, seal)) = seal.and_then(|seal| Some((members::decode(&list, &seal)?, seal))) else {
            return Ok(Some(Checked {
                number,
                ..Checked::default()
            }));
        };
        let mut present = Vec::new();
        let mut copies = Vec::new();
        let mut position = seal.after;
        while position < seal.through && present.len() < MAX_MEMBERS * 10 {
            let add = |row: &AnyRow| {
                present.push(member(row, self.dialect));
                copies.extend(seal_in(row).map(|copy| (copy.number, copy.head)));
                Ok(())
            };
            position = self.next_rows(position, seal.through, add).await?;
        }

        let mut checked = Checked {
            number,
            copies,
            ..Checked::default()
        };
        checked.faults = members::compare(&sealed, &present, i64::MIN);
        if !checked.faults.is_empty() {
            // Retention seals its cut before it deletes, so the cut is read after the entries.
            checked.cut = self
                .last_seal()
                .await?
                .and_then(|(.., last)| last)
                .map(|last| last.cut)
                .unwrap_or_default();
            checked.faults = members::compare(&sealed, &present, checked.cut.as_microsecond());
        }
        checked.omitted_faults = checked.faults.len().saturating_sub(MAX_FAULTS);
        checked.faults.truncate(MAX_FAULTS);
        self.tell_moved_from_deleted(&mut checked.faults).await?;
        checked.open = sealed.iter().filter(|member| member.digest == members::OPEN).count();
        checked.seal = Some(seal);
        Ok(Some(checked))
    }

    async fn tell_moved_from_deleted(&self, faults: &mut [EntryFault]) -> Result<()> {
        for fault in faults.iter_mut().filter(|fault| fault.kind == Tampering::Deleted) {
            let query = sqlx::query("SELECT id FROM entries WHERE id = $1").bind(fault.id);
            if query.fetch_optional(&self.reader).await?.is_some() {
                fault.kind = Tampering::Reordered;
            }
        }
        Ok(())
    }

    /// The copy in the newest entry of a seal.
    pub(crate) async fn last_seal_in_an_entry(&self) -> Result<Option<Seal>> {
        let sql = "SELECT operation, body FROM entries WHERE seq IS NOT NULL AND operation = 'seal' \
            AND operation <> 'update' ORDER BY time DESC LIMIT 1";
        Ok(sqlx::query(sql)
            .fetch_optional(&self.reader)
            .await?
            .as_ref()
            .and_then(seal_in))
    }

    /// The entries that claim to be from before the oldest seal.
    pub(crate) async fn entries_up_to(&self, seq: i64) -> Result<Vec<EntryFault>> {
        let sql = format!("SELECT id FROM entries WHERE seq <= $1 ORDER BY seq LIMIT {MAX_FAULTS}");
        let ids = sqlx::query_scalar(AssertSqlSafe(sql))
            .bind(seq)
            .fetch_all(&self.reader)
            .await?;
        Ok(ids
            .into_iter()
            .map(|id| EntryFault {
                id,
                kind: Tampering::Inserted,
            })
            .collect())
    }

    /// Without the seals' own.
    pub(crate) async fn count_unsealed(&self, through: i64) -> Result<usize> {
        let sql = "SELECT (SELECT COUNT(*) FROM entries WHERE seq > $1 AND operation || '' <> 'seal') \
            + (SELECT COUNT(*) FROM entries WHERE seq IS NULL)";
        let count: i64 = sqlx::query_scalar(sql).bind(through).fetch_one(&self.reader).await?;
        Ok(count.try_into().unwrap_or_default())
    }
}
