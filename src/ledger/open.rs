//! Connecting, and bringing the schema up to date.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AssertSqlSafe, ConnectOptions, Connection, SqlSafeStr};

use super::sqlite_file::SqliteFile;
use super::{Dialect, Error, Ledger, Result, failure, pool};

/// A released migration never changes: each ledger holds its checksum.
const ENTRIES: (i64, &str, &str) = (1, "entries", include_str!("migrations/1_entries.sql"));
const COMPRESSED_BODY: (i64, &str, &str) = (2, "compressed body", include_str!("migrations/2_compressed_body.sql"));

/// These only add what an earlier release can ignore. They are listed in a table of their own, where that release does
/// not look, so it goes on opening the ledger: in a rolling upgrade, or on a spoke that is upgraded later.
const ADDITIONS: [(i64, &str, &str); 5] = [
    (1, "open drift", include_str!("migrations/addition_1_open_drift.sql")),
    (2, "deletions", include_str!("migrations/addition_2_deletions.sql")),
    (3, "evidence", include_str!("migrations/addition_3_evidence.sql")),
    (4, "spokes", include_str!("migrations/addition_4_spokes.sql")),
    (
        SPOKE_ROLES,
        "spoke roles",
        include_str!("migrations/addition_5_spoke_roles.sql"),
    ),
];
/// SQLite has no roles.
const SPOKE_ROLES: i64 = 5;
const ADDITIONS_TABLE: &str = "_sqlx_additions";

/// The driver's own lock belongs to the session, and would stay taken after a failure.
const ONE_MIGRATOR_AT_A_TIME: &str = "SELECT 1 FROM pg_advisory_xact_lock(hashtext('driftgate migrations'))";
const NOT_READY_FOR_SPOKE: &str = "this role cannot use it yet. Upgrade the hub first, \
    and run the SQL that `driftgate spoke` prints";
const MAX_TRIES: u32 = 4;
const READERS: u32 = 3;
const POSTGRES_WRITERS: u32 = 3;

impl Ledger {
    /// Opens `sqlite://PATH`, making the file if need be, or `postgres://…`.
    pub async fn open(url: &str) -> Result<Self> {
        let ledger = Self::at(url)?;
        ledger.migrate().await?;
        Ok(ledger)
    }

    /// Connects to nothing yet. Until [`Self::migrate`] has passed, any other call may fail.
    pub fn at(url: &str) -> Result<Self> {
        Self::of(url, None)
    }

    /// Like [`Self::at`]. `spoke` is this cluster's name, if it is one.
    pub(crate) fn of(url: &str, spoke: Option<&str>) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let ledger = match url.strip_prefix("sqlite://") {
            Some(path) => Self::in_sqlite(url, Path::new(path)),
            None => Self::in_postgres(url, spoke),
        };
        ledger.map_err(|error| Error::Open {
            place: place(url),
            problem: error.to_string(),
        })
    }

    fn in_sqlite(url: &str, path: &Path) -> anyhow::Result<Self> {
        let file = SqliteFile::at(path).map_err(|error| anyhow::anyhow!("{error}: use sqlite://PATH"))?;
        let file = Arc::new(file);
        Ok(Self {
            dialect: Dialect::Sqlite,
            place: place(url).into(),
            writer: pool::sqlite(&file, 1)?,
            reader: pool::sqlite(&file, READERS)?,
            file: Some(file),
            spoke: None,
            drift_saves: Arc::default(),
            failovers: Arc::default(),
            settled: Arc::default(),
        })
    }

    fn in_postgres(url: &str, spoke: Option<&str>) -> anyhow::Result<Self> {
        let failovers = Arc::default();
        let (writer, reader) = if spoke.is_some() {
            let only = pool::postgres(url, 1, pool::Client::Spoke, &failovers)?;
            (only.clone(), only)
        } else {
            let pool = |size| pool::postgres(url, size, pool::Client::Hub, &failovers);
            (pool(POSTGRES_WRITERS)?, pool(READERS)?)
        };
        Ok(Self {
            dialect: Dialect::Postgres,
            place: place(url).into(),
            writer,
            reader,
            spoke: spoke.map(Arc::from),
            drift_saves: Arc::default(),
            failovers,
            file: None,
            settled: Arc::default(),
        })
    }

    pub async fn migrate(&self) -> Result<()> {
        if let Some(file) = &self.file {
            file.create().map_err(|error| self.cannot_open(error))?;
        }
        let mut tries = 1;
        loop {
            let outcome = match self.dialect {
                Dialect::Sqlite => self.migrate_sqlite().await,
                Dialect::Postgres => self.migrate_postgres().await,
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(MigrateError::VersionMissing(_)) => {
                    return Err(self.cannot_open("a later release of driftgate has upgraded it: run that release"));
                }
                Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _))
                    if self.is_spoke() && failure::is_forbidden(&error) =>
                {
                    return Err(self.cannot_open(NOT_READY_FOR_SPOKE));
                }
                Err(MigrateError::Execute(error)) if self.is_shared() => return Err(self.failure_to_open(error)),
                // A pod's two containers start together, and both try to make the tables.
                Err(_) if tries < MAX_TRIES => tokio::time::sleep(Duration::from_millis(200)).await,
                Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                    return Err(self.failure_to_open(error));
                }
                Err(error) => return Err(self.cannot_open(error)),
            }
            tries += 1;
        }
    }

    async fn migrate_sqlite(&self) -> std::result::Result<(), MigrateError> {
        // The pool would hide why it cannot connect, behind its timeout.
        let mut connection = self.connect().await?;
        sqlx::raw_sql(pool::SQLITE_SETUP).execute(&mut connection).await?;
        let outcome = run_migrations(self.dialect, &mut connection).await;
        connection.close().await?;
        outcome
    }

    async fn migrate_postgres(&self) -> std::result::Result<(), MigrateError> {
        if !(self.is_spoke() && self.has_hub_migrated().await?) {
            self.run_postgres_migrations().await?;
        }
        self.failovers.start_checking();
        Ok(self.refuse_shared_sessions().await?)
    }

    /// A spoke may lack the right to change the schema, and must not hold the lock that others wait for at their start.
    async fn has_hub_migrated(&self) -> std::result::Result<bool, MigrateError> {
        let sql = "SELECT (SELECT max(version) FROM _sqlx_migrations), (SELECT max(version) FROM _sqlx_additions)";
        match sqlx::query_as::<_, (i64, i64)>(sql).fetch_one(&self.writer).await {
            Ok((schema, _)) if schema > ENTRIES.0 => Err(MigrateError::VersionMissing(schema)),
            Ok((_, addition)) => Ok(ADDITIONS.iter().all(|(version, ..)| *version <= addition)),
            Err(error) if failure::is_outage(&error) => Err(error.into()),
            Err(_) => Ok(false),
        }
    }

    async fn run_postgres_migrations(&self) -> std::result::Result<(), MigrateError> {
        let mut transaction = self.writer.begin().await?;
        sqlx::raw_sql(ONE_MIGRATOR_AT_A_TIME).execute(&mut *transaction).await?;
        // An index on a large ledger takes longer to build than any other statement may.
        sqlx::raw_sql("SET LOCAL statement_timeout = '10min'")
            .execute(&mut *transaction)
            .await?;
        run_migrations(self.dialect, &mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// A pooler that gives two connections the same session would otherwise fail some calls, and only under load.
    /// Each new connection gives its first prepared statement the same name, so the second one's fails there.
    async fn refuse_shared_sessions(&self) -> sqlx::Result<()> {
        let mut connections = [self.connect().await?, self.connect().await?];
        for connection in &mut connections {
            sqlx::query("SELECT $1").bind(1_i64).execute(connection).await?;
        }
        for connection in connections {
            connection.close().await?;
        }
        Ok(())
    }

    /// A connection outside the pools.
    pub(super) async fn connect(&self) -> sqlx::Result<AnyConnection> {
        self.writer.connect_options().connect().await
    }

    fn failure_to_open(&self, error: sqlx::Error) -> Error {
        // A certificate that is refused comes as invalid data, and must be named.
        let is_silence = match &error {
            sqlx::Error::Io(error) => error.kind() != ErrorKind::InvalidData,
            other => matches!(other, sqlx::Error::PoolTimedOut),
        };
        if self.is_shared() && is_silence {
            Error::Unreachable(self.place.to_string())
        } else if failure::is_outage(&error) {
            Error::Database(error)
        } else {
            self.cannot_open(failure::describe(&error))
        }
    }

    pub(super) fn cannot_open(&self, problem: impl std::fmt::Display) -> Error {
        Error::Open {
            place: self.place.to_string(),
            problem: problem.to_string(),
        }
    }
}

async fn run_migrations(dialect: Dialect, connection: &mut AnyConnection) -> std::result::Result<(), MigrateError> {
    let versions: &[_] = match dialect {
        Dialect::Sqlite => &[ENTRIES, COMPRESSED_BODY],
        Dialect::Postgres => &[ENTRIES],
    };
    migrator(dialect, versions)
        .run_direct(None, &mut *connection, false)
        .await?;
    let mut additions = ADDITIONS.to_vec();
    additions.retain(|(version, ..)| dialect == Dialect::Postgres || *version != SPOKE_ROLES);
    let mut additions = migrator(dialect, &additions);
    additions.dangerous_set_table_name(ADDITIONS_TABLE);
    additions.set_ignore_missing(true);
    additions.run_direct(None, connection, false).await
}

fn migrator(dialect: Dialect, migrations: &[(i64, &'static str, &str)]) -> Migrator {
    // Neither reuses an id, so a reader's place stays valid after deletions.
    let serial = match dialect {
        Dialect::Sqlite => "INTEGER PRIMARY KEY AUTOINCREMENT",
        Dialect::Postgres => "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    };
    let migration = |(version, name, sql): (i64, &'static str, &str)| {
        let sql = AssertSqlSafe(sql.replace("{serial primary key}", serial)).into_sql_str();
        Migration::new(version, name.into(), MigrationType::Simple, sql, false)
    };
    let mut migrator = Migrator::with_migrations(migrations.iter().copied().map(migration).collect());
    migrator.set_locking(false);
    migrator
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
