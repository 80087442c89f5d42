//! Reads an app's objects, plans each, and carries the plans out.

use std::collections::BTreeMap;

use anyhow::{Context as _, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::Removal;
use crate::argocd::{AppId, Application, Listed, Settings, names};
use crate::cli::connect::Server;
use crate::cli::kinds::Urls;
use crate::cli::output::warn;
use crate::cli::{Global, apps};
use crate::cluster::{self, Api, Patch, application_path};
use crate::config::{Config, Cure, CureMode, Globs};
use crate::decide::ObjectRef;
use crate::decide::removals::repair::{self, Briefing, Manifest, Plan, Subject};
use crate::fields::{Object, Path};

const OBJECTS_AT_ONCE: usize = 4;
/// A controller may write an object's status between our read and our write.
const MOST_ATTEMPTS: usize = 5;

#[derive(Serialize)]
pub(super) struct AppPlan {
    pub app: AppId,
    /// What limited the survey, or what is left to do.
    pub note: Option<String>,
    pub objects: Vec<ObjectPlan>,
    #[serde(skip)]
    pub examined: usize,
    #[serde(skip)]
    application: Application,
    #[serde(skip)]
    stale_managers: Globs,
}

impl AppPlan {
    pub fn self_heals(&self) -> bool {
        self.application.self_heals()
    }
}

#[derive(Default, Serialize)]
pub(super) struct ObjectPlan {
    pub object: ObjectRef,
    #[serde(flatten)]
    pub plan: Plan,
    pub written: bool,
    pub error: Option<String>,
    #[serde(skip)]
    url: String,
    #[serde(skip)]
    manifest: Option<Manifest>,
}

pub(super) struct Surveyor {
    config: Config,
    settings: Settings,
    local: Api,
    hub: Api,
    server: anyhow::Result<Server>,
    removals: Vec<Removal>,
    urls: Urls,
}

impl Surveyor {
    pub async fn connect(global: &Global, config: Config, removals: Vec<Removal>) -> anyhow::Result<Self> {
        let local = global.api().await?;
        let hub = local.hub(&config).await?;
        // Its ignore rules say what must be left alone, so this cannot go on without them.
        let data = apps::argocd_cm(&hub, &config).await.context("cannot read argocd-cm")?;
        let (settings, server) = (Settings::from_data(&data.unwrap_or_default()), Server::connect(global).await);
        Ok(Self { config, settings, local, hub, server, removals, urls: Urls::default() })
    }

    pub async fn apps(&self, named: Option<&AppId>) -> anyhow::Result<Vec<Application>> {
        if let Some(id) = named {
            return Ok(vec![self.app(id).await?]);
        }
        let mut apps = Vec::new();
        let add = |text: &str| apps.extend(serde_json::from_str::<Application>(text));
        let found = apps::list(&self.hub, &self.config, add).await;
        ensure!(found?, "this cluster has no Applications: on a spoke, give --argocd-kubeconfig and --cluster");
        apps.retain(|app| app.is_ours(&self.config) && app.deploys_here(&self.config) && !app.deleting);
        Ok(apps)
    }

    async fn app(&self, id: &AppId) -> anyhow::Result<Application> {
        let app = apps::get(&self.hub, id).await?;
        ensure!(
            app.deploys_here(&self.config),
            "{id} deploys to another cluster: use that cluster's kubeconfig, with --argocd-kubeconfig and --cluster"
        );
        for removal in &self.removals {
            match app.resources.iter().filter(|listed| removal.names(listed.key)).count() {
                1 => {}
                0 => bail!("{id} has no {}: `driftgate repair {id}` lists what can be removed", removal.object),
                _ => bail!("{id} has more than one {}: name it as KIND/NAMESPACE/NAME", removal.object),
            }
        }
        Ok(app)
    }

    /// The server's settings count if it answers. Without it, the command's own do.
    async fn briefing(&self, app: &AppId) -> Briefing {
        let ask = async || {
            let server = self.server.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            let query = serde_urlencoded::to_string([("app", app.as_str())])?;
            server.get::<Briefing>(&format!("/api/v1/repair?{query}")).await
        };
        match (ask().await, self.config.argocd_url.is_some()) {
            (Ok(served), false) => served,
            (Ok(Briefing { removals, scopes, .. }), true) => {
                Briefing { removals, scopes, ..cluster::briefing(&self.config, app).await }
            }
            (Err(_), true) => cluster::briefing(&self.config, app).await,
            (Err(error), false) => {
                Briefing { no_manifests: Some(format!("{error:#}")), ..cluster::briefing(&self.config, app).await }
            }
        }
    }

    pub async fn survey(&self, app: Application) -> AppPlan {
        let Briefing { removals, scopes, manifests, no_manifests } = self.briefing(&app.id).await;
        let config = Config { removals, scopes, ..Config::default() };
        let mut manifests: BTreeMap<_, _> = manifests.into_iter().map(|it| (it.object.clone(), it)).collect();
        let stale_managers = config.removals.stale_managers.clone();

        let is_on = |listed: &Listed| config.mode(Cure::Removals, &app.subject(listed.key.namespace)) != CureMode::Off;
        let (wanted, off): (Vec<_>, Vec<_>) = app.resources.iter().filter(|it| !it.requires_pruning).partition(is_on);
        let note = match no_manifests {
            _ if !off.is_empty() => Some("objects for which removals are off were left out".into()),
            Some(why) => Some(format!("git was not compared, so only the objects' own records count: {why}")),
            None => None,
        };
        let examined = wanted.len();
        let plans = wanted.into_iter().map(|listed| {
            let manifest = manifests.remove(&listed.key.into());
            self.examine(&app, &stale_managers, listed, manifest)
        });
        let mut objects: Vec<_> = stream::iter(plans).buffered(OBJECTS_AT_ONCE).collect().await;
        objects.retain(|it| it.error.is_some() || it.plan != Plan::default());
        AppPlan { app: app.id.clone(), note, objects, examined, application: app, stale_managers }
    }

    async fn examine(&self, app: &Application, stale: &Globs, listed: Listed<'_>, git: Option<Manifest>) -> ObjectPlan {
        let mut found = ObjectPlan { object: listed.key.into(), manifest: git, ..ObjectPlan::default() };
        let mut plan = async || {
            let Some(url) = self.urls.of(&self.local, listed).await? else { return Ok(Plan::default()) };
            found.url = url;
            self.plan(app, stale, &found).await
        };
        match plan().await {
            Ok(plan) => found.plan = plan,
            Err(error) => found.error = Some(format!("{error:#}")),
        }
        found
    }

    /// Plans from the object as it is now.
    async fn plan(&self, app: &Application, stale_managers: &Globs, target: &ObjectPlan) -> anyhow::Result<Plan> {
        let Some(text) = self.local.get(&target.url).await? else { return Ok(Plan::default()) };
        let object = Object::parse(&text).ok().context("the API server sent something that is not an object")?;
        let owner = self.settings.mark(&object, &self.config.argocd_namespace).filter(|mark| !mark.needs_listing);
        if let Some(mark) = owner.filter(|mark| mark.app != app.id) {
            bail!("{} lists it, but it is marked as {}'s: take it out of one of the two", app.id, mark.app);
        }
        let git = target.manifest.as_ref().and_then(|manifest| manifest.for_object(&object));
        let asked = self.removals.iter().filter(|removal| removal.names(target.object.key()));
        let remove: Vec<Path> = asked.map(|removal| removal.path.clone()).collect();
        let subject = Subject { object: &object, git: git.as_ref(), app, settings: &self.settings, stale_managers };
        Ok(repair::plan(&subject, &remove)?)
    }

    pub async fn apply(&self, plan: &mut AppPlan) {
        for object in plan.objects.iter_mut().filter(|object| object.plan.patch.is_some()) {
            match self.write(&plan.application, &plan.stale_managers, object).await {
                Ok(()) => object.written = true,
                Err(error) => object.error = Some(format!("{error:#}")),
            }
        }
        // Argo CD does not compare again for a change to an object's records alone.
        if plan.objects.iter().any(|object| object.written) {
            let refresh = json!({"metadata": {"annotations": {names::REFRESH: "normal"}}});
            if let Err(error) = self.hub.patch(&application_path(&plan.app), Patch::Merge, &refresh).await {
                warn(&format!("refresh {} yourself: {error}", plan.app));
            }
        }
    }

    /// After a conflict it plans again, and writes only if that comes to what was shown.
    async fn write(&self, app: &Application, stale_managers: &Globs, shown: &ObjectPlan) -> anyhow::Result<()> {
        let mut patch = json!(shown.plan.patch);
        for _ in 0..MOST_ATTEMPTS {
            match self.local.patch(&shown.url, Patch::Json, &patch).await {
                // A patch for an earlier version may also fail to apply.
                Err(error) if error.code() == Some(409) || error.code() == Some(422) => {
                    let again = self.plan(app, stale_managers, shown).await?;
                    ensure!(json!(again) == json!(shown.plan), "it changed after the plan was made: run this again");
                    ensure!(json!(again.patch) != patch, error);
                    patch = json!(again.patch);
                }
                other => return Ok(other.map(drop)?),
            }
        }
        bail!("something keeps writing it: run this again")
    }
}
