//! `repair`'s plans without its output, for the survey of `status`.

use super::planner::Planner;
use crate::argocd::AppId;
use crate::cli::Global;
use crate::cures::removals::repair::Plan;
use crate::entry::ObjectRef;

pub struct Examiner(Planner);

impl Examiner {
    pub async fn connect(global: &Global) -> anyhow::Result<Self> {
        Ok(Self(Planner::connect(global, global.config()?, Vec::new()).await?))
    }

    /// For each object that there is something to say of: its plan, or why there is none.
    pub async fn plans(&self, app: &AppId) -> anyhow::Result<Vec<Result<(ObjectRef, Plan), String>>> {
        let objects = self.0.plan_app(self.0.app(app).await?).await.objects.into_iter();
        let plans = objects.map(|object| match object.error {
            Some(error) => Err(format!("{}: {error}", object.object.key())),
            None => Ok((object.object, object.repair.plan)),
        });
        Ok(plans.collect())
    }
}
