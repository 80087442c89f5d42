//! The other clusters that share the ledger: their names, their versions, and their last signs of life.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::row::{self, MAX_ROWS, indexable_text, timestamp_from_micros};
use super::{Ledger, Result, spokes_key};
use crate::config::Config;

const MAX_SPOKES: usize = 10_000;

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spoke {
    pub cluster: String,
    pub aliases: Vec<String>,
    /// Null for release 0.1.0, which does not say.
    pub version: Option<String>,
    /// Its webhook's last heartbeat. Null if it has had none.
    pub last_seen: Option<Timestamp>,
}

impl Spoke {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.aliases
            .iter()
            .chain([&self.cluster])
            .map(|name| name.trim_end_matches('/'))
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names().any(|own| own == name.trim_end_matches('/'))
    }
}

impl Ledger {
    pub(crate) async fn announce_spoke(&self, config: &Config) -> Result<()> {
        let sql = "INSERT INTO spokes (cluster, aliases, version) VALUES ($1, $2, $3) \
            ON CONFLICT (cluster) DO UPDATE SET aliases = excluded.aliases, version = excluded.version";
        let query = sqlx::query(sql)
            .bind(&config.cluster)
            .bind(row::json(&config.cluster_aliases));
        query.bind(env!("CARGO_PKG_VERSION")).execute(&self.writer).await?;
        Ok(())
    }

    /// Every cluster but `own`, by name.
    pub(crate) async fn spokes(&self, own: &str) -> Result<Vec<Spoke>> {
        if !self.is_shared() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT cluster, COALESCE(aliases, ''), version, COALESCE(seen, 0) FROM spokes \
            FULL JOIN (SELECT cluster, max(time) AS seen FROM replicas GROUP BY cluster) AS heartbeats USING (cluster) \
            WHERE cluster <> $1 ORDER BY cluster LIMIT {MAX_SPOKES}"
        );
        let spoke = |(cluster, aliases, version, seen): (String, String, Option<String>, i64)| Spoke {
            cluster,
            aliases: serde_json::from_str(&aliases).unwrap_or_default(),
            version,
            last_seen: Some(seen).filter(|seen| *seen != 0).map(timestamp_from_micros),
        };
        let rows = sqlx::query_as(AssertSqlSafe(sql))
            .bind(own)
            .fetch_all(&self.reader)
            .await?;
        Ok(rows.into_iter().map(spoke).collect())
    }

    /// The cluster that a destination's name or server URL stands for, as its entries call it.
    pub(crate) async fn cluster_called(&self, name: &str, config: &Config) -> Result<String> {
        if config.is_this_cluster(name) {
            return Ok(config.cluster.clone());
        }
        let spoke = self
            .spokes(&config.cluster)
            .await?
            .into_iter()
            .find(|spoke| spoke.is_called(name));
        Ok(spoke.map_or_else(|| name.to_owned(), |spoke| spoke.cluster))
    }

    /// Those of the spokes that have settled a write to the object with this uid.
    pub(crate) async fn spokes_with_object(&self, spokes: Vec<Spoke>, uid: &str) -> Result<Vec<Spoke>> {
        let key = |spoke: &Spoke| indexable_text(spokes_key(&spoke.cluster, uid));
        let mut found: Vec<String> = Vec::new();
        for spokes in spokes.chunks(MAX_ROWS) {
            let sql = format!(
                "SELECT uid FROM heads WHERE uid IN {}",
                self.dialect.placeholders(1, spokes.len())
            );
            let query = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql));
            let query = spokes.iter().fold(query, |query, spoke| query.bind(key(spoke)));
            found.extend(query.fetch_all(&self.reader).await?);
        }
        Ok(spokes.into_iter().filter(|spoke| found.contains(&key(spoke))).collect())
    }

    /// On the hub: a counter that this spoke has set.
    pub(crate) async fn spokes_counter(&self, cluster: &str, name: &str) -> Result<i64> {
        self.counter(&spokes_key(cluster, name)).await
    }
}
