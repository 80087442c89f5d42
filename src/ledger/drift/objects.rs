//! Reading and saving one object's drift.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row as _};

use super::{cursor_name, version_name};
use crate::argocd::AppId;
use crate::clock;
use crate::drift::{Drift, EndedDrift, ObjectDrift, Place, object_key};
use crate::entry::ObjectRef;
use crate::ledger::row::{indexable_text, json};
use crate::ledger::{Ledger, Result};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct DriftedObject {
    pub object: ObjectRef,
    pub project: String,
    pub drift: ObjectDrift,
    /// Of its row, and zero if it has none.
    #[serde(skip)]
    pub id: i64,
    #[serde(skip)]
    pub(super) version: i64,
}

impl DriftedObject {
    pub(super) const COLUMNS: &str = "id, version, body";

    pub(super) fn read(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            version: row.try_get("version")?,
            ..serde_json::from_str(row.try_get("body")?).unwrap_or_default()
        })
    }

    /// The object itself if it is an Application, and otherwise the app that manages it.
    pub fn app(&self) -> AppId {
        match &self.drift.app {
            Some(manager) if !self.object.is_application() => manager.clone(),
            _ => AppId::new(&self.object.namespace, &self.object.name),
        }
    }

    /// False if it had no row, and needs none.
    pub fn needs_row(&self) -> bool {
        self.id != 0 || !self.drift.is_empty()
    }

    pub(super) fn report_open(&self, cluster: &str) -> Vec<Drift> {
        self.drift.report_open(&self.place(cluster))
    }

    fn place<'a>(&'a self, cluster: &'a str) -> Place<'a> {
        Place {
            cluster,
            object: &self.object,
            app: self.app(),
            project: &self.project,
        }
    }

    /// What both tables are searched by: the object, the app, the manager and the project.
    fn columns(&self) -> [String; 4] {
        let manager = self.drift.app.as_ref().map(AppId::to_string).unwrap_or_default();
        [
            object_key(self.object.key()),
            self.app().to_string(),
            manager,
            self.project.clone(),
        ]
        .map(indexable_text)
    }
}

/// An object's new state, and the drift that has ended on the way there.
#[derive(Debug)]
pub(crate) struct DriftUpdate {
    pub object: DriftedObject,
    pub ended: Vec<EndedDrift>,
}

impl Ledger {
    /// Its drift is empty if it has none.
    pub(crate) async fn drifted_object(&self, cluster: &str, object: &ObjectRef) -> Result<DriftedObject> {
        let query = sqlx::query("SELECT id, version, body FROM drifted_objects WHERE cluster = $1 AND object = $2");
        let query = query.bind(cluster).bind(indexable_text(object_key(object.key())));
        let found = query.fetch_optional(&self.reader).await?;
        Ok(DriftedObject {
            object: object.clone(),
            ..found.as_ref().map(DriftedObject::read).transpose()?.unwrap_or_default()
        })
    }

    /// Saves what the writes from `seq` `from` to `to` have done, whole or not at all. False if one of the objects or the
    /// cursor has been saved by somebody else meanwhile.
    pub(crate) async fn save_drift_of_writes(
        &self,
        cluster: &str,
        updates: &[DriftUpdate],
        (from, to): (i64, i64),
    ) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        let sql = "INSERT INTO cursors (name, seq) VALUES ($1, $2) \
            ON CONFLICT (name) DO UPDATE SET seq = excluded.seq WHERE cursors.seq = $3";
        let moved = sqlx::query(sql).bind(cursor_name(cluster)).bind(to).bind(from);
        let is_saved = moved.execute(&mut *transaction).await?.rows_affected() > 0
            && save(&mut transaction, cluster, updates).await?;
        if is_saved {
            transaction.commit().await?;
            self.drift_saves.fetch_add(1, Ordering::Relaxed);
        }
        Ok(is_saved)
    }

    /// Saves each object that nobody has saved since it was read. False if that leaves one out.
    pub(crate) async fn save_drift(&self, cluster: &str, updates: &[DriftUpdate]) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        let are_all_saved = save(&mut transaction, cluster, updates).await?;
        transaction.commit().await?;
        self.drift_saves.fetch_add(1, Ordering::Relaxed);
        Ok(are_all_saved)
    }

    /// It changes when this process has saved drift.
    pub(crate) fn drift_saves(&self) -> u64 {
        self.drift_saves.load(Ordering::Relaxed)
    }
}

async fn save(connection: &mut AnyConnection, cluster: &str, updates: &[DriftUpdate]) -> Result<bool> {
    if updates.is_empty() {
        return Ok(true);
    }
    // The row's lock is held to the commit, so each version becomes visible after all lower ones.
    let sql = "INSERT INTO cursors (name, seq) VALUES ($1, $2) \
        ON CONFLICT (name) DO UPDATE SET seq = cursors.seq + excluded.seq RETURNING seq";
    let count = i64::try_from(updates.len()).unwrap_or_default();
    let reserve = sqlx::query_scalar(sql).bind(version_name(cluster)).bind(count);
    let last: i64 = reserve.fetch_one(&mut *connection).await?;

    let mut are_all_saved = true;
    for (DriftUpdate { object, ended }, version) in updates.iter().zip(last - count + 1..) {
        if !save_object(connection, cluster, object, version).await? {
            are_all_saved = false;
            continue;
        }
        for ended in ended {
            let sql = "INSERT INTO ended_drifts (cluster, time, body, object, app, manager, project) \
                VALUES ($1, $2, $3, $4, $5, $6, $7)";
            let report = object.drift.report_ended(ended, &object.place(cluster));
            let query = sqlx::query(sql)
                .bind(cluster)
                .bind(ended.time.as_microsecond())
                .bind(json(&report));
            let query = object.columns().into_iter().fold(query, sqlx::query::Query::bind);
            query.execute(&mut *connection).await?;
        }
    }
    Ok(are_all_saved)
}

async fn save_object(
    connection: &mut AnyConnection,
    cluster: &str,
    object: &DriftedObject,
    version: i64,
) -> Result<bool> {
    let sql = "INSERT INTO drifted_objects (cluster, version, time, open_count, summary, body, object, app, manager, project) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (cluster, object) DO UPDATE SET \
        version = excluded.version, time = excluded.time, open_count = excluded.open_count, summary = excluded.summary, \
        body = excluded.body, app = excluded.app, manager = excluded.manager, project = excluded.project \
        WHERE drifted_objects.version = $11";
    let body = if object.drift.is_empty() {
        "{}".into()
    } else {
        json(object)
    };
    let query = sqlx::query(sql)
        .bind(cluster)
        .bind(version)
        .bind(clock::now().as_microsecond())
        .bind(i64::try_from(object.drift.open_count()).unwrap_or_default())
        .bind(object.drift.summary())
        .bind(body);
    let query = object.columns().into_iter().fold(query, sqlx::query::Query::bind);
    Ok(query.bind(object.version).execute(connection).await?.rows_affected() > 0)
}
