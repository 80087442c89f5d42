//! Listing drift, a page at a time.

use std::collections::HashMap;

use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use super::{DriftedObject, MAX_PAGE_ROWS, PageQuery};
use crate::argocd::AppId;
use crate::drift::{Drift, object_key};
use crate::entry::ObjectRef;
use crate::ledger::row::CAUSE_USER;
use crate::ledger::row::indexable_text;
use crate::ledger::{Ledger, Result};

/// What is left out matches all.
#[derive(Clone, Debug, Default)]
pub(crate) struct DriftFilter {
    pub cluster: Option<String>,
    /// The app's objects, and the Application itself.
    pub app: Option<AppId>,
    pub project: Option<String>,
    pub object: Option<ObjectRef>,
}

impl DriftFilter {
    /// The condition and its arguments, which are numbered from `$2`.
    fn sql(&self) -> (String, Vec<String>) {
        let object = self.object.as_ref().map(|object| object_key(object.key()));
        let given = [
            ("cluster = ?", self.cluster.clone()),
            ("(app = ? OR manager = ?)", self.app.as_ref().map(AppId::to_string)),
            ("project = ?", self.project.clone()),
            ("object = ?", object),
        ];
        let given = given.into_iter().filter_map(|(sql, value)| Some((sql, value?)));
        let numbered = given.zip(2..).map(|((sql, value), number)| {
            (
                format!(" AND {}", sql.replace('?', &format!("${number}"))),
                indexable_text(value),
            )
        });
        numbered.unzip()
    }
}

/// The drifted objects that share an app and a manager.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DriftCount {
    pub app: AppId,
    pub manager: Option<AppId>,
    pub project: String,
    pub open: i64,
    /// The highest among them.
    pub version: i64,
}

/// Drift, and the `id` to go on from. That is None after the last page.
pub(crate) struct DriftPage {
    pub drifts: Vec<Drift>,
    pub next: Option<i64>,
}

impl Ledger {
    async fn drift_rows(&self, page: PageQuery<'_>, filter: &DriftFilter, from: i64) -> Result<Vec<AnyRow>> {
        let (conditions, arguments) = filter.sql();
        let condition = format!("{}{conditions}", page.condition);
        let sql = PageQuery {
            condition: &condition,
            ..page
        }
        .sql();
        let query = arguments
            .into_iter()
            .fold(sqlx::query(AssertSqlSafe(sql)).bind(from), sqlx::query::Query::bind);
        Ok(query.fetch_all(&self.reader).await?)
    }

    /// The next page of objects of which something is remembered, past the row `after`. Empty at the end.
    pub(crate) async fn drifted_objects(&self, filter: &DriftFilter, after: i64) -> Result<Vec<DriftedObject>> {
        let page = PageQuery {
            table: "drifted_objects",
            columns: DriftedObject::COLUMNS,
            measured: "body",
            condition: "id > $1 AND summary <> ''",
            order: "id",
        };
        self.drift_rows(page, filter, after)
            .await?
            .iter()
            .map(DriftedObject::read)
            .collect()
    }

    /// Oldest object first.
    pub(crate) async fn open_drift(&self, filter: &DriftFilter, after: Option<i64>) -> Result<DriftPage> {
        let page = PageQuery {
            table: "drifted_objects",
            columns: &format!("{}, cluster", DriftedObject::COLUMNS),
            measured: "body",
            condition: "id > $1 AND open_count > 0",
            order: "id",
        };
        let rows = self.drift_rows(page, filter, after.unwrap_or_default()).await?;
        let mut drifts = Vec::new();
        for row in &rows {
            drifts.extend(DriftedObject::read(row)?.report_open(row.try_get("cluster")?));
        }
        self.page_of(drifts, &rows).await
    }

    /// The one that ended last comes first.
    pub(crate) async fn ended_drift(&self, filter: &DriftFilter, before: Option<i64>) -> Result<DriftPage> {
        let page = PageQuery {
            table: "ended_drifts",
            columns: "id, body",
            measured: "body",
            condition: "id < $1",
            order: "id DESC",
        };
        let rows = self.drift_rows(page, filter, before.unwrap_or(i64::MAX)).await?;
        let read = |row: &AnyRow| serde_json::from_str(row.try_get("body").ok()?).ok();
        self.page_of(rows.iter().filter_map(read).collect(), &rows).await
    }

    /// The person behind a write through Argo CD's UI, or behind a cascade, is found only after the drift has opened.
    async fn page_of(&self, mut drifts: Vec<Drift>, rows: &[AnyRow]) -> Result<DriftPage> {
        for drifts in drifts.chunks_mut(MAX_PAGE_ROWS) {
            let first = |drift: &Drift| drift.entries.first().copied().unwrap_or_default();
            let ids: Vec<_> = drifts.iter().map(|drift| first(drift).to_string()).collect();
            let sql = format!(
                "SELECT id, COALESCE(NULLIF(inferred, ''), {CAUSE_USER}) FROM entries \
                WHERE id IN ({}) AND (inferred <> '' OR cause <> 0)",
                ids.join(", ")
            );
            let query = sqlx::query_as::<_, (i64, String)>(AssertSqlSafe(sql)).persistent(false);
            let inferred: HashMap<_, _> = query.fetch_all(&self.reader).await?.into_iter().collect();
            for drift in drifts {
                drift.inferred_user = inferred
                    .get(&first(drift))
                    .filter(|user| drift.user.as_ref() != Some(user))
                    .cloned();
            }
        }
        let next = rows.last().map(|row| row.try_get("id")).transpose()?;
        Ok(DriftPage { drifts, next })
    }

    /// For one cluster, or for all. Objects that only have declared paths to remember count with no open drift.
    pub(crate) async fn drift_counts(&self, cluster: Option<&str>) -> Result<Vec<DriftCount>> {
        let sql = "SELECT app, manager, max(project), CAST(sum(open_count) AS BIGINT), max(version) FROM drifted_objects \
            WHERE summary <> '' AND $1 IN ('', cluster) GROUP BY app, manager";
        let query = sqlx::query_as::<_, (String, String, _, _, _)>(sql).bind(cluster.unwrap_or_default());
        let count = |(app, manager, project, open, version): (String, String, _, _, _)| DriftCount {
            app: AppId::parse(&app, ""),
            manager: Some(manager)
                .filter(|id| !id.is_empty())
                .map(|id| AppId::parse(&id, "")),
            project,
            open,
            version,
        };
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(count).collect())
    }
}
