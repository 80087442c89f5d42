//! The connections to each database, and when one is no longer fit to use.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::any::AnyPoolOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AnyConnection, AnyPool, Connection, Executor, Row};

use super::failovers::Failovers;
use super::sqlite_file::SqliteFile;

/// A commit survives the process's death. A power cut may lose the last ones, and the downtime's gap covers those.
pub(super) const SQLITE_SETUP: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; \
    PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864";
const POSTGRES_SETUP: &str = "SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s'";
/// Planning a spoke's polls under row security costs the database more than running them, and a fleet multiplies that.
const SPOKES_SETUP: &str = "SET plan_cache_mode = force_generic_plan";
/// To check its connection before each use would double a spoke's queries.
const SPOKES_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A read-only connection is used this long, so that reads do not each make a new one while there is no other sort.
const MAX_READ_ONLY_AGE: Duration = Duration::from_secs(1);

fn options(size: u32) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
}

pub(super) fn sqlite(file: &Arc<SqliteFile>, size: u32) -> sqlx::Result<AnyPool> {
    let url = sqlite_url(file.path());
    let file = file.clone();
    options(size)
        .after_connect(|connection, _| Box::pin(async move { connection.execute(SQLITE_SETUP).await.map(drop) }))
        .before_acquire(move |connection, about| {
            // On a full disk SQLite rolls back by itself, and the driver then believes that the transaction goes on.
            let is_fit = !connection.is_in_transaction() && file.has_been_there_for(about.age);
            Box::pin(async move { Ok(is_fit) })
        })
        .connect_lazy(&url)
}

/// The driver reads a URL, and a path may hold any character. A connection never makes the file: `SqliteFile` does.
fn sqlite_url(path: &Path) -> String {
    let path = path
        .to_string_lossy()
        .replace('%', "%25")
        .replace('?', "%3F")
        .replace('#', "%23");
    format!("sqlite:{path}?mode=rw")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Client {
    Hub,
    Spoke,
}

pub(super) fn postgres(url: &str, size: u32, client: Client, failovers: &Arc<Failovers>) -> sqlx::Result<AnyPool> {
    // A connection that was found writable is not asked again within this time.
    let check_interval = match client {
        Client::Hub => Duration::ZERO,
        Client::Spoke => SPOKES_CHECK_INTERVAL,
    };
    let has_ca_variable = std::env::var_os("PGSSLROOTCERT").is_some_and(|path| !path.is_empty());
    let [on_connect, on_acquire] = [failovers.clone(), failovers.clone()];
    let next_check = Arc::new(Mutex::new(Instant::now()));
    options(size)
        .after_connect(move |connection, _| {
            let failovers = on_connect.clone();
            Box::pin(async move {
                connection.execute(POSTGRES_SETUP).await?;
                if client == Client::Spoke {
                    connection.execute(SPOKES_SETUP).await?;
                }
                is_writable(connection, &failovers).await.map(drop)
            })
        })
        // After a failover the old primary keeps its connections, read-only, and only a new one finds the new primary.
        // The question also shows whether the connection is still alive.
        .before_acquire(move |connection, about| {
            let failovers = on_acquire.clone();
            let next_check = next_check.clone();
            Box::pin(async move {
                // A new connection is checked a few times, since it may have been made to a standby.
                if Instant::now() < *next_check.lock() && about.age > MAX_READ_ONLY_AGE * 5 {
                    return Ok(true);
                }
                let is_writable = is_writable(connection, &failovers).await?;
                if is_writable {
                    *next_check.lock() = Instant::now() + check_interval;
                }
                Ok(is_writable || about.age < MAX_READ_ONLY_AGE)
            })
        })
        .connect_lazy(&verifying(url, has_ca_variable)?)
}

/// No connection to another primary is used before that has been checked for a failover.
async fn is_writable(connection: &mut AnyConnection, failovers: &Failovers) -> sqlx::Result<bool> {
    let sql =
        "SELECT current_setting('transaction_read_only'), CAST(extract(epoch FROM pg_postmaster_start_time()) AS TEXT)";
    let answer = connection.fetch_one(sql).await?;
    let is_writable = answer.try_get::<&str, _>(0)? == "off";
    if is_writable {
        failovers.check(connection, answer.try_get(1)?).await?;
    }
    Ok(is_writable)
}

/// With a CA, libpq checks the server's certificate even under `sslmode=require`. The driver would ignore the CA.
fn verifying(url: &str, has_ca_variable: bool) -> sqlx::Result<String> {
    let mode = url.parse::<PgConnectOptions>()?.get_ssl_mode();
    let has_ca = has_ca_variable
        || ["sslrootcert=", "ssl-root-cert=", "ssl-ca="]
            .iter()
            .any(|key| url.contains(key));
    if !has_ca || !matches!(mode, PgSslMode::Prefer | PgSslMode::Require) {
        return Ok(url.to_owned());
    }
    let separator = if url.contains('?') { '&' } else { '?' };
    Ok(format!("{}{separator}sslmode=verify-ca", url.trim_end()))
}
