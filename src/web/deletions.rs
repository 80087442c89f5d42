//! The deletions that the brake holds, as JSON.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Problem;
use crate::argocd::AppId;
use crate::cures::deletions::hold::{Cause, Hold};
use crate::entry::{ObjectRef, summary};
use crate::ledger::{self, Ledger, in_time};
use crate::runtime::Context;
use crate::text::counted;

pub(crate) const PATH: &str = "/api/v1/deletions";
/// Past this many objects, the later holds are left out until the earlier ones have ended.
const MAX_OBJECTS: usize = 100_000;

pub(super) fn routes() -> Router<Arc<Context>> {
    let list = async |State(context): State<Arc<Context>>| Ok::<_, Problem>(Json(held(&context.ledger).await?));
    Router::new().route(PATH, get(list))
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HeldDeletion {
    /// It changes with `objects`.
    pub id: String,
    /// The owner's `namespace/name`.
    pub name: AppId,
    pub owner: ObjectRef,
    pub owner_uid: String,
    pub cause: Cause,
    pub user: String,
    /// Whether Argo CD tries the deletion again by itself.
    pub retried: bool,
    /// The app whose sync or deletion it is part of.
    pub app: Option<AppId>,
    pub since: Timestamp,
    pub objects: Vec<ObjectRef>,
}

impl HeldDeletion {
    fn of(hold: Hold) -> Option<Self> {
        let held = hold.held();
        let mut objects: Vec<_> = held.iter().map(|row| row.target.object.clone()).collect();
        objects.sort();
        Some(Self {
            id: hold.id(),
            since: held.iter().map(|row| row.since).min()?,
            name: hold.owner.id(),
            owner: hold.owner.object,
            owner_uid: hold.owner.uid,
            cause: hold.cause,
            user: hold.deleter.user,
            retried: hold.deleter.retries,
            app: hold.deleter.app,
            objects,
        })
    }

    pub fn headline(&self) -> String {
        let owner = self.owner.key();
        let count = self.objects.len();
        match self.cause {
            Cause::Generator => format!("{owner} no longer generates {}", counted(count, "app")),
            Cause::SetDeletion => {
                let user = summary::short_user(&self.user);
                format!("{user} deletes {owner} with {}", counted(count, "app"))
            }
            Cause::Prune => format!("A sync of {owner} prunes {}", counted(count, "object")),
        }
    }

    /// What approves exactly these objects.
    pub fn command(&self) -> String {
        format!("driftgate approve {} --reason TEXT --hold {} --yes", self.name, self.id)
    }

    /// The apps that prune, or would be deleted.
    pub fn apps(&self) -> impl Iterator<Item = AppId> {
        let all = self.objects.iter().chain([&self.owner]);
        all.filter(|object| object.is_application())
            .map(|object| AppId::new(&object.namespace, &object.name))
    }
}

/// The oldest first.
pub(super) async fn held(ledger: &Ledger) -> ledger::Result<Vec<HeldDeletion>> {
    let mut all = Vec::new();
    let mut objects = 0;
    for owner in in_time(ledger.deletion_owners()).await? {
        for held in in_time(ledger.holds(&owner))
            .await?
            .into_iter()
            .filter_map(HeldDeletion::of)
        {
            objects += held.objects.len();
            all.push(held);
        }
        if objects > MAX_OBJECTS {
            break;
        }
    }
    Ok(all)
}
