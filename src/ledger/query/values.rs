//! The values that a search can ask for.

use sqlx::AssertSqlSafe;

use super::search::SEARCHES;
use crate::ledger::{Ledger, Result};

const MAX_VALUES: usize = 200;

/// Each list has the first ones in alphabetical order.
#[derive(Debug, Default)]
pub(crate) struct KnownValues {
    pub users: Vec<String>,
    pub kinds: Vec<String>,
    pub namespaces: Vec<String>,
}

impl Ledger {
    pub(crate) async fn known_values(&self) -> Result<KnownValues> {
        let _turn = SEARCHES.acquire().await;
        Ok(KnownValues {
            users: self.distinct("username", "username").await?,
            kinds: self.distinct("kind", "lower(kind)").await?,
            namespaces: self.distinct("namespace", "namespace").await?,
        })
    }

    /// `DISTINCT` would read every entry. This jumps from each value of the column's index to the next.
    async fn distinct(&self, column: &str, indexed: &str) -> Result<Vec<String>> {
        let next = |column: &str, after: &str| {
            format!(
                "(SELECT {column} FROM entries WHERE seq IS NOT NULL AND {indexed} > {after} ORDER BY {indexed} LIMIT 1)"
            )
        };
        let sql = format!(
            "WITH RECURSIVE known (shown, place, number) AS (SELECT {}, {}, 1 UNION ALL SELECT {}, {}, number + 1 \
            FROM known WHERE place IS NOT NULL AND number < {MAX_VALUES}) SELECT shown FROM known WHERE place IS NOT NULL",
            next(column, "''"),
            next(indexed, "''"),
            next(column, "place"),
            next(indexed, "place"),
        );
        Ok(sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&self.reader).await?)
    }
}
