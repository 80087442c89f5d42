//! Tells a database that is away from one that refuses what it was given, and names the causes that are obscure.

use std::borrow::Cow;

/// PostgreSQL: a read-only transaction, as on a standby; and the classes for connections, resources and shutdowns.
const POSTGRES_OUTAGES: [&str; 4] = ["25006", "08", "53", "57P"];
/// PostgreSQL: a prepared statement that this session made is missing, or one that it did not make is there.
const POSTGRES_OTHER_SESSION: [&str; 2] = ["26000", "42P05"];

const POSTGRES_FORBIDDEN: &str = "42501";
const SQLITE_BUSY: u32 = 5;
const SQLITE_IOERR: u32 = 10;
const SQLITE_CORRUPT: u32 = 11;
const SQLITE_FULL: u32 = 13;
const SQLITE_NOTADB: u32 = 26;

pub(super) const DAMAGED: &str = "the SQLite file is damaged. Delete it to begin anew, \
    or stop driftgate and put a backup in place of it and its -wal and -shm files";
const POOLED: &str = "its connections are pooled by transaction, as by PgBouncer. \
    Use pool_mode = session, or connect to PostgreSQL directly";
const STARTUP_PARAMETER: &str = "PgBouncer refuses the connection. \
    Set ignore_startup_parameters = extra_float_digits, and pool_mode = session";

/// Whether the same call can pass later, with no change to it or to the settings.
pub(super) fn is_outage(error: &sqlx::Error) -> bool {
    if cause(error).is_some() {
        return false;
    }
    let is_postgres_outage = |code: Cow<str>| POSTGRES_OUTAGES.iter().any(|start| code.starts_with(start));
    matches!(error, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut)
        || postgres_code(error).is_some_and(is_postgres_outage)
        || matches!(sqlite_code(error), Some(SQLITE_BUSY | SQLITE_IOERR | SQLITE_FULL))
}

pub(super) fn is_forbidden(error: &sqlx::Error) -> bool {
    postgres_code(error).is_some_and(|code| code == POSTGRES_FORBIDDEN)
}

/// The cause and its fix where the driver's own words would give neither, and else those.
pub(super) fn describe(error: &sqlx::Error) -> String {
    cause(error).map_or_else(|| error.to_string(), str::to_owned)
}

fn cause(error: &sqlx::Error) -> Option<&'static str> {
    if matches!(sqlite_code(error), Some(SQLITE_CORRUPT | SQLITE_NOTADB)) {
        Some(DAMAGED)
    } else if postgres_code(error).is_some_and(|code| POSTGRES_OTHER_SESSION.contains(&&*code)) {
        Some(POOLED)
    } else if error.to_string().contains("unsupported startup parameter") {
        Some(STARTUP_PARAMETER)
    } else {
        None
    }
}

fn postgres_code(error: &sqlx::Error) -> Option<Cow<'_, str>> {
    let error = error.as_database_error()?;
    Some(
        error
            .try_downcast_ref::<sqlx::postgres::PgDatabaseError>()?
            .code()
            .into(),
    )
}

/// Without the extended part, which is in the higher bytes.
fn sqlite_code(error: &sqlx::Error) -> Option<u32> {
    let error = error.as_database_error()?;
    error.try_downcast_ref::<sqlx::sqlite::SqliteError>()?;
    Some(error.code()?.parse::<u32>().ok()? & 0xff)
}
