//! Connecting, and bringing the schema up to date.

use std::sync::Arc;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, AssertSqlSafe, Executor, SqlSafeStr};

use super::{Dialect, Error, Ledger, Result};

/// A released migration never changes: each ledger holds its checksum.
const ENTRIES: (i64, &str, &str) = (1, "entries", include_str!("migrations/1_entries.sql"));
const COMPRESSED_BODY: (i64, &str, &str) = (2, "compressed body", include_str!("migrations/2_compressed_body.sql"));

/// A commit survives the process's death. A power cut may lose the last ones, and the downtime's gap covers those.
const SQLITE_SETUP: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; \
    PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864";
const POSTGRES_SETUP: &str = "SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s'";

impl Ledger {
    /// Opens `sqlite://PATH`, making the file if need be, or `postgres://…`.
    pub async fn open(url: &str) -> Result<Self> {
        let ledger = Self::at(url)?;
        ledger.migrate().await?;
        Ok(ledger)
    }

    /// Connects to nothing yet. Until [`Self::migrate`] has passed, any other call may fail.
    pub fn at(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let place = place(url);
        let cannot_open = |problem: String| Error::Open {
            place: place.clone(),
            problem,
        };
        let (dialect, url, writers) = match url.strip_prefix("sqlite://") {
            Some(path) => (Dialect::Sqlite, sqlite_url(path).map_err(cannot_open)?, 1),
            None => (Dialect::Postgres, url.to_owned(), 3),
        };
        let [writer, reader] =
            [writers, 3].map(|size| pool(dialect, &url, size).map_err(|it| cannot_open(it.to_string())));
        Ok(Self {
            dialect,
            place: place.into(),
            writer: writer?,
            reader: reader?,
            settled: Arc::default(),
        })
    }

    pub async fn migrate(&self) -> Result<()> {
        let mut tries = 1;
        let problem = loop {
            match migrator(self.dialect).run(&self.writer).await {
                Ok(()) => return Ok(()),
                Err(MigrateError::Execute(sqlx::Error::PoolTimedOut | sqlx::Error::Io(_))) if self.is_shared() => {
                    return Err(Error::Unreachable(self.place.to_string()));
                }
                Err(MigrateError::VersionMissing(_)) => {
                    break "a later release of driftgate has upgraded it: run that release".into();
                }
                Err(error) if tries == 4 => break error.to_string(),
                // A pod's two containers start together, and both try to make the tables.
                Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
            tries += 1;
        };
        Err(Error::Open {
            place: self.place.to_string(),
            problem,
        })
    }
}

/// The driver reads a URL, and a path may hold any character. Its parser takes `sqlite:` and a plain path.
fn sqlite_url(path: &str) -> std::result::Result<String, String> {
    let path = std::path::absolute(path).map_err(|error| format!("{error}: use sqlite://PATH"))?;
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).map_err(|error| format!("cannot make its folder: {error}"))?;
    }
    let path = path
        .to_string_lossy()
        .replace('%', "%25")
        .replace('?', "%3F")
        .replace('#', "%23");
    Ok(format!("sqlite:{path}?mode=rwc"))
}

fn pool(dialect: Dialect, url: &str, size: u32) -> sqlx::Result<AnyPool> {
    let setup = if dialect == Dialect::Sqlite {
        SQLITE_SETUP
    } else {
        POSTGRES_SETUP
    };
    AnyPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(Duration::from_secs(5))
        .test_before_acquire(dialect == Dialect::Postgres)
        .after_connect(move |connection, _| Box::pin(async move { connection.execute(setup).await.map(drop) }))
        .connect_lazy(url)
}

fn migrator(dialect: Dialect) -> Migrator {
    // Neither reuses an id, so a reader's place stays valid after deletions.
    let serial = match dialect {
        Dialect::Sqlite => "INTEGER PRIMARY KEY AUTOINCREMENT",
        Dialect::Postgres => "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    };
    let migration = |(version, name, sql): (i64, &'static str, &str)| {
        let sql = AssertSqlSafe(sql.replace("{serial primary key}", serial)).into_sql_str();
        Migration::new(version, name.into(), MigrationType::Simple, sql, false)
    };
    let migrations = match dialect {
        Dialect::Sqlite => vec![ENTRIES, COMPRESSED_BODY],
        Dialect::Postgres => vec![ENTRIES],
    };
    Migrator::with_migrations(migrations.into_iter().map(migration).collect())
}

/// The URL without its user, password and options.
pub(super) fn place(url: &str) -> String {
    match url.split_once("://") {
        Some((scheme, rest)) if scheme != "sqlite" => {
            let (rest, _) = rest.split_once("password=").unwrap_or((rest, ""));
            let address = rest
                .rsplit('@')
                .next()
                .and_then(|it| it.split('?').next())
                .unwrap_or_default();
            format!("{scheme}://{address}")
        }
        _ => url.to_owned(),
    }
}
