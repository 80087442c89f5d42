//! Between an entry and a row of the table `entries`.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, Row as _};

use super::{Dialect, Result};
use crate::decide::WriteRecords;
use crate::entry::{Cause, Entry, EntryAudit, EntryCascade, FullEntry, JsonValue};

/// A smaller body stays text, which SQL can search.
const COMPRESSED_FROM: usize = 16 << 10;

/// The most rows in one statement. Each number of rows is prepared separately, and the driver keeps 100 statements.
pub(super) const MAX_ROWS: usize = 32;

/// SQL for the person behind a row's cause. One behind Argo CD's UI is inferred only after the cascade has begun.
pub(super) const CAUSE_USER: &str = "CASE WHEN cause = 0 THEN '' ELSE COALESCE(\
    (SELECT NULLIF(origin.inferred, '') FROM entries AS origin WHERE origin.id = entries.cause), cause_user) END";
/// SQL for how many deletions a row has caused.
const CAUSED: &str = "CASE WHEN holder = '' THEN 0 ELSE (SELECT COUNT(*) FROM entries AS part \
    WHERE part.cause = entries.id AND part.cause <> 0 AND part.seq IS NOT NULL \
    AND part.operation = 'delete' AND part.outcome <> 'not-stored') END";

/// An entry that is ready to insert.
pub(super) struct Row {
    pub time: Timestamp,
    numbers: [i64; 5],
    texts: [String; 16],
    /// None where the database compresses by itself.
    compressed: Option<Compressed>,
}

/// It is empty if the body is in its own column.
#[derive(Default)]
struct Compressed {
    uncompressed_bytes: i64,
    body: Vec<u8>,
}

impl Compressed {
    /// Takes the body, if it is large.
    fn take(body: &mut String) -> Option<Self> {
        if body.len() < COMPRESSED_FROM {
            return None;
        }
        let mut compressed = zstd::bulk::compress(body.as_bytes(), zstd::DEFAULT_COMPRESSION_LEVEL).ok()?;
        compressed.shrink_to_fit();
        Some(Self {
            uncompressed_bytes: std::mem::take(body).len().try_into().ok()?,
            body: compressed,
        })
    }
}

impl Row {
    pub fn new(entry: Entry, dialect: Dialect) -> Self {
        Self::with_records(entry, WriteRecords::default(), dialect)
    }

    pub fn with_records(base: Entry, records: WriteRecords, dialect: Dialect) -> Self {
        let audit = EntryAudit {
            places: records.places.clone(),
            ..EntryAudit::default()
        };
        let entry = FullEntry {
            base,
            drift_detail: records.drift.clone(),
            cascade: EntryCascade::default(),
            audit,
        };
        Self::of(entry, records, dialect)
    }

    pub fn of(entry: FullEntry, records: WriteRecords, dialect: Dialect) -> Self {
        let WriteRecords {
            drift_record,
            cascade,
            routine,
            project,
            destination,
            ..
        } = records;
        let numbers = [
            entry.drift.into(),
            entry.drift_detail.kinds.bits(),
            entry.is_by_person().into(),
            routine.map_or(0, |routine| routine.key.0.cast_signed()),
            routine.map_or(0, |routine| routine.kept.into()),
        ];
        let operation = entry.operation();
        let is_plain = !entry.has_drift() && entry.audit.places.is_empty() && entry.audit.seal.is_none();
        let mut body = if is_plain { json(&entry.base) } else { json(&entry) };
        let compressed = match dialect {
            Dialect::Sqlite => Some(Compressed::take(&mut body).unwrap_or_default()),
            Dialect::Postgres => None,
        };
        let evidence = entry.evidence.as_ref().map(json).unwrap_or_default();
        let Entry {
            time,
            cluster,
            user,
            app,
            object,
            outcome,
            ..
        } = entry.base;
        let texts = [
            cluster,
            indexable_text(user.unwrap_or_default()),
            indexable_text(app.map(|app| app.as_str().to_owned()).unwrap_or_default()),
            indexable_text(object.group),
            indexable_text(object.kind),
            indexable_text(object.namespace),
            indexable_text(object.name),
            operation,
            outcome.to_string(),
            body,
            evidence,
            drift_record.as_ref().map(json).unwrap_or_default(),
            cascade.as_ref().map(json).unwrap_or_default(),
            indexable_text(cascade.map(|cascade| cascade.key).unwrap_or_default()),
            indexable_text(project),
            indexable_text(destination),
        ];
        Self {
            time,
            numbers,
            texts,
            compressed,
        }
    }

    pub fn size(&self) -> usize {
        let compressed = self.compressed.as_ref().map_or(0, |it| it.body.capacity());
        size_of::<Self>() + compressed + self.texts.iter().map(String::capacity).sum::<usize>()
    }

    pub fn bind<'q>(&self, query: Query<'q, Any, AnyArguments>) -> Query<'q, Any, AnyArguments> {
        let query = query.bind(self.time.as_microsecond());
        let query = self.numbers.iter().fold(query, |query, number| query.bind(*number));
        let query = self.texts.iter().fold(query, |query, text| query.bind(text.as_str()));
        self.compressed.iter().fold(query, |query, it| {
            query.bind(it.uncompressed_bytes).bind(it.body.as_slice())
        })
    }
}

pub(super) fn json(value: &impl serde::Serialize) -> String {
    // Only a map with keys that are not strings could fail, and these types have none.
    let mut bytes = Vec::with_capacity(768);
    serde_json::to_writer(&mut bytes, value)
        .ok()
        .and_then(|()| String::from_utf8(bytes).ok())
        .unwrap_or_default()
}

/// PostgreSQL refuses a NUL in text, and a long value in an index. The body keeps the whole text.
pub(super) fn indexable_text(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(600));
    if text.contains('\0') {
        text.replace('\0', "\u{fffd}")
    } else {
        text
    }
}

impl Dialect {
    /// What [`Row::bind`] fills.
    pub(super) fn inserted_columns(self) -> String {
        let compressed = if self == Self::Sqlite {
            ", uncompressed_bytes, compressed_body"
        } else {
            ""
        };
        format!(
            "time, drift, drift_kinds, person, routine, routine_kept, cluster, username, app, api_group, kind, namespace, \
            name, operation, outcome, body, evidence, drift_record, cascade_record, holder, project, destination{compressed}"
        )
    }

    /// What [`entry`] reads.
    pub(super) fn entry_columns(self) -> String {
        let compressed = if self == Self::Sqlite { ", compressed_body" } else { "" };
        format!(
            "id, seq, outcome, attempts, count, since, inferred, project, corrects, cause, {CAUSE_USER} AS cause_user, \
            CAST({CAUSED} AS BIGINT) AS caused, body{compressed}"
        )
    }

    /// SQL for the length of an entry's JSON. Neither database reads the text for it.
    pub(super) fn body_bytes(self) -> &'static str {
        match self {
            Self::Sqlite => "CASE octet_length(body) WHEN 0 THEN uncompressed_bytes ELSE octet_length(body) END",
            Self::Postgres => "CAST(octet_length(body) AS BIGINT)",
        }
    }

    /// SQL for the room that an entry's JSON takes on disk.
    pub(super) fn stored_bytes(self) -> &'static str {
        match self {
            Self::Sqlite => "octet_length(body) + length(compressed_body)",
            Self::Postgres => "CAST(pg_column_size(body) AS BIGINT)",
        }
    }

    /// `($1, $2), ($3, $4)` for two rows of two. SQLite reads those too, but searches for each by name as it binds.
    pub(super) fn placeholders(self, rows: usize, width: usize) -> String {
        let mut text = String::with_capacity(rows * width * 6);
        for index in 0..rows * width {
            text.push_str(match (index, index % width) {
                (0, _) => "(",
                (_, 0) => "), (",
                _ => ", ",
            });
            match self {
                Self::Sqlite => text.push('?'),
                Self::Postgres => text.extend(["$", &(index + 1).to_string()]),
            }
        }
        text + ")"
    }
}

pub(super) fn timestamp_from_micros(microseconds: i64) -> Timestamp {
    Timestamp::from_microsecond(microseconds).unwrap_or_default()
}

pub(super) fn enum_from_text<T: DeserializeOwned + Default>(text: String) -> T {
    serde_json::from_value(text.into()).unwrap_or_default()
}

fn body<V: JsonValue>(row: &AnyRow) -> Option<FullEntry<V>> {
    match row.try_get("body").ok()? {
        "" => {
            let bytes = zstd::decode_all(row.try_get::<&[u8], _>("compressed_body").ok()?).ok()?;
            FullEntry::from_json(str::from_utf8(&bytes).ok()?).ok()
        }
        text => FullEntry::from_json(text).ok(),
    }
}

/// A body that cannot be read still gives an entry, which says so.
pub(super) fn entry<V: JsonValue>(row: &AnyRow) -> Result<FullEntry<V>> {
    let unreadable = || Entry {
        message: "This entry's body cannot be read".into(),
        ..Entry::empty()
    };
    let FullEntry {
        base: entry,
        drift_detail,
        mut audit,
        ..
    } = body(row).unwrap_or_else(|| unreadable().into());
    let number = |name| {
        row.try_get::<i64, _>(name)
            .map(|number| Some(number).filter(|number| *number != 0))
    };
    let base = Entry {
        id: row.try_get("id")?,
        seq: row.try_get("seq")?,
        outcome: enum_from_text(row.try_get("outcome")?),
        attempts: number("attempts")?,
        count: number("count")?.or(entry.count),
        since: number("since")?.map(timestamp_from_micros).or(entry.since),
        inferred_user: Some(row.try_get("inferred")?).filter(|user: &String| !user.is_empty()),
        ..entry
    };
    audit.project = row.try_get("project")?;
    audit.corrects = number("corrects")?;
    let user: String = row.try_get("cause_user")?;
    let cascade = EntryCascade {
        cause: number("cause")?.map(|id| Cause { id, user }),
        caused: row.try_get("caused")?,
    };
    Ok(FullEntry {
        base,
        drift_detail,
        cascade,
        audit,
    })
}
