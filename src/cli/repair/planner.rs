//! Reads an app's objects, plans each, and carries the plans out.

use std::collections::BTreeMap;

use anyhow::{Context as _, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use serde_json::json;

use super::removal::Removal;
use super::report::{AppPlan, ObjectPlan};
use crate::argocd::{AppId, Application, Listed, Settings, names};
use crate::cli::connect::Server;
use crate::cli::output::warn;
use crate::cli::{Global, apps};
use crate::cluster::kinds::Urls;
use crate::cluster::{self, Api, Crds, Patch, application_path};
use crate::config::{Config, Cure, CureMode, FullConfig, Globs};
use crate::cures::removals;
use crate::cures::removals::repair::{self, Circumstances, Repair, RepairInputs, ServerAnswer, Subject};
use crate::entry::ObjectRef;
use crate::fields::{Object, Path};
use crate::k8s::object_url;
use crate::web::status::{self, Status};

const OBJECTS_AT_ONCE: usize = 4;
/// A controller may write an object's status between our read and our write.
const MAX_ATTEMPTS: usize = 5;

pub(super) struct Planner {
    config: Config,
    settings: Settings,
    local: Api,
    hub: Api,
    server: anyhow::Result<Server>,
    removals: Vec<Removal>,
    urls: Urls,
    crds: Crds,
    /// The caller has said what the settings are.
    has_config_file: bool,
}

/// All the names of the server's own cluster, if this is one of them.
async fn names_known_to(server: &Server, cluster: &str) -> Option<Vec<String>> {
    let status: Status = server.get(status::PATH).await.ok()?;
    let theirs = FullConfig::load(Some(&status.config.to_string()), []).ok()?;
    let names = [&theirs.cluster_aliases[..], std::slice::from_ref(&theirs.cluster)].concat();
    Some(names).filter(|_| theirs.is_this_cluster(cluster))
}

impl Planner {
    pub async fn connect(global: &Global, mut config: Config, removals: Vec<Removal>) -> anyhow::Result<Self> {
        let local = global.api().await?;
        let hub = local.hub(&config).await?;
        // Its ignore rules say what must be left alone, so this cannot go on without them.
        let data = apps::argocd_cm(&hub, &config).await.context("cannot read argocd-cm")?;
        let settings = Settings::from_data(&data.unwrap_or_default());
        let server = Server::connect(global).await;
        if let Some(server) = server.as_ref().ok().filter(|_| config.is_spoke()) {
            let names = names_known_to(server, &config.cluster).await;
            config.cluster_aliases.extend(names.unwrap_or_default());
        }
        let has_config_file = global.has_config_file();
        Ok(Self {
            config,
            settings,
            local,
            hub,
            server,
            removals,
            urls: Urls::default(),
            crds: Crds::default(),
            has_config_file,
        })
    }

    pub async fn apps(&self, named: Option<&AppId>) -> anyhow::Result<Vec<Application>> {
        if let Some(id) = named {
            return Ok(vec![self.app(id).await?]);
        }
        let mut apps = Vec::new();
        let add = |text: &str| apps.extend(serde_json::from_str::<Application>(text));
        let found = apps::list(&self.hub, &self.config, add).await;
        ensure!(
            found?,
            "this cluster has no Applications: on a spoke, give --argocd-kubeconfig and --cluster"
        );
        apps.retain(|app| app.is_ours(&self.config) && app.deploys_here(&self.config) && !app.deleting);
        ensure!(
            !(apps.is_empty() && self.config.is_spoke()),
            "no app deploys to {}: give --cluster as their destinations have it",
            self.config.cluster
        );
        Ok(apps)
    }

    pub async fn app(&self, id: &AppId) -> anyhow::Result<Application> {
        let app = apps::get(&self.hub, id).await?;
        ensure!(
            app.deploys_here(&self.config),
            "{id} deploys to another cluster: use that cluster's kubeconfig, with --argocd-kubeconfig and --cluster"
        );
        for removal in &self.removals {
            match app.resources.iter().filter(|listed| removal.names(listed.key)).count() {
                1 => {}
                0 => bail!(
                    "{id} has no {}: `driftgate repair {id}` lists what can be removed",
                    removal.object
                ),
                _ => bail!(
                    "{id} has more than one {}: name it as KIND/NAMESPACE/NAME",
                    removal.object
                ),
            }
        }
        Ok(app)
    }

    async fn ask_server(&self, app: &AppId) -> anyhow::Result<ServerAnswer> {
        let server = self.server.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let query = serde_urlencoded::to_string([("app", app.as_str())])?;
        server.get(&format!("/api/v1/repair?{query}")).await
    }

    /// The server's settings count if it answers. Without it the command's own do, and the error says why.
    async fn inputs(&self, app: &AppId) -> (ServerAnswer, Option<String>) {
        let asks_argocd = self.config.argocd_url.is_some();
        match self.ask_server(app).await {
            Ok(mut answer) => {
                if asks_argocd {
                    let RepairInputs {
                        manifests,
                        no_manifests,
                        ..
                    } = cluster::repair_inputs(&self.config, app).await;
                    answer.repair_inputs = RepairInputs {
                        manifests,
                        no_manifests,
                        ..answer.repair_inputs
                    };
                }
                (answer, None)
            }
            Err(error) => {
                let mut repair_inputs = cluster::repair_inputs(&self.config, app).await;
                if !asks_argocd {
                    repair_inputs.no_manifests = Some(format!("{error:#}"));
                }
                (
                    ServerAnswer {
                        repair_inputs,
                        shared: Vec::new(),
                    },
                    Some(format!("{error:#}")),
                )
            }
        }
    }

    pub async fn plan_app(&self, app: Application) -> AppPlan {
        let (ServerAnswer { repair_inputs, shared }, no_server) = self.inputs(&app.id).await;
        let RepairInputs {
            removals,
            scopes,
            manifests,
            no_manifests,
        } = repair_inputs;
        let config = Config {
            removals,
            scopes,
            ..Config::default()
        };
        let mut manifests: BTreeMap<_, _> = manifests
            .into_iter()
            .map(|manifest| (manifest.object.clone(), manifest))
            .collect();
        let mut shared: BTreeMap<_, _> = shared.into_iter().map(|shared| (shared.object, shared.app)).collect();
        let stale_managers = config.removals.stale_managers.clone();

        let plans = app
            .resources
            .iter()
            .filter(|listed| !listed.requires_pruning)
            .map(|listed| {
                let object = ObjectRef::from(listed.key);
                let target = ObjectPlan {
                    manifest: manifests.remove(&object),
                    other_app: shared.remove(&object),
                    is_off: config.mode(Cure::Removals, &app.subject(listed.key.namespace)) == CureMode::Off,
                    object,
                    ..ObjectPlan::default()
                };
                self.examine(&app, &stale_managers, listed, target)
            });
        let mut objects: Vec<_> = stream::iter(plans).buffered(OBJECTS_AT_ONCE).collect().await;
        let note = if objects.iter().any(|object| object.is_off) {
            Some("objects for which removals are off were left out, except to take their stamps back".into())
        } else if let Some(why) = no_manifests {
            Some(format!(
                "git was not compared, so only the objects' own records count: {why}"
            ))
        } else if objects.iter().any(|object| object.is_crd_unreadable) {
            Some("custom resources were not stamped: that needs `get` on customresourcedefinitions".into())
        } else {
            None
        };
        let examined = objects
            .iter()
            .filter(|object| !object.is_off || object.repair.plan.patch.is_some())
            .count();
        objects.retain(|object| object.error.is_some() || object.repair != Repair::default());
        let no_settings = if self.has_config_file { None } else { no_server };
        AppPlan {
            app: app.id.clone(),
            note,
            objects,
            examined,
            application: app,
            stale_managers,
            no_settings,
        }
    }

    /// Fills in the rest of `target`: where the object is, its schema, and its repair or else the error.
    async fn examine(
        &self,
        app: &Application,
        stale: &Globs,
        listed: Listed<'_>,
        mut target: ObjectPlan,
    ) -> ObjectPlan {
        let mut plan = async || {
            let Some(resource) = self.urls.resource(&self.local, listed).await? else {
                return Ok(Repair::default());
            };
            target.url = object_url(&resource, listed.key.namespace, listed.key.name);
            if removals::is_custom_group(listed.key.group) {
                match self.crds.schema(&resource, &self.local).await {
                    Err(error) if error.code() == Some(403) => target.is_crd_unreadable = true,
                    schema => target.schema = schema?,
                }
            }
            self.plan(app, stale, &target).await
        };
        match plan().await {
            Ok(repair) => target.repair = repair,
            Err(error) => target.error = Some(format!("{error:#}")),
        }
        target
    }

    /// Plans from the object as it is now.
    async fn plan(&self, app: &Application, stale_managers: &Globs, target: &ObjectPlan) -> anyhow::Result<Repair> {
        let Some(text) = self.local.get(&target.url).await? else {
            return Ok(Repair::default());
        };
        let object = Object::parse(&text)
            .ok()
            .context("the API server sent something that is not an object")?;
        let owner = self
            .settings
            .mark(&object, &self.config.argocd_namespace)
            .filter(|mark| !mark.needs_listing);
        if let Some(mark) = owner.filter(|mark| mark.app != app.id) {
            bail!(
                "{} lists it, but it is marked as {}'s: take it out of one of the two",
                app.id,
                mark.app
            );
        }
        let git = target
            .manifest
            .as_ref()
            .and_then(|manifest| manifest.for_object(&object));
        let asked = self
            .removals
            .iter()
            .filter(|removal| removal.names(target.object.key()));
        let remove: Vec<Path> = asked.map(|removal| removal.path.clone()).collect();
        let subject = Subject {
            object: &object,
            git: git.as_ref(),
            app,
            settings: &self.settings,
            stale_managers,
        };
        let circumstances = Circumstances {
            schema: target.schema.as_deref(),
            other_app: target.other_app.clone(),
            is_off: target.is_off,
            is_crd_unreadable: target.is_crd_unreadable,
        };
        Ok(repair::plan_with(&subject, &circumstances, &remove)?)
    }

    pub async fn apply(&self, plan: &mut AppPlan) {
        for object in plan
            .objects
            .iter_mut()
            .filter(|object| object.repair.plan.patch.is_some())
        {
            if let Some(why) = &plan.no_settings {
                object.error = Some(format!(
                    "not written, because only driftgate's server knows where removals are off ({why}): \
                     give --server, or the server's settings with --config"
                ));
                continue;
            }
            match self.write(&plan.application, &plan.stale_managers, object).await {
                Ok(()) => object.written = true,
                Err(error) => object.error = Some(format!("{error:#}")),
            }
        }
        // Argo CD does not compare again for a change to an object's records alone.
        if plan.objects.iter().any(|object| object.written) {
            let refresh = json!({"metadata": {"annotations": {names::REFRESH: "normal"}}});
            if let Err(error) = self
                .hub
                .patch(&application_path(&plan.app), Patch::Merge, &refresh)
                .await
            {
                warn(&format!("refresh {} yourself: {error}", plan.app));
            }
        }
    }

    /// After a conflict it plans again, and writes only if that comes to what was shown.
    async fn write(&self, app: &Application, stale_managers: &Globs, shown: &ObjectPlan) -> anyhow::Result<()> {
        let mut patch = json!(shown.repair.plan.patch);
        for _ in 0..MAX_ATTEMPTS {
            match self.local.patch(&shown.url, Patch::Json, &patch).await {
                // A patch for an earlier version may also fail to apply.
                Err(error) if error.code() == Some(409) || error.code() == Some(422) => {
                    let again = self.plan(app, stale_managers, shown).await?;
                    ensure!(
                        json!(again) == json!(shown.repair),
                        "it changed after the plan was made: run this again"
                    );
                    ensure!(json!(again.plan.patch) != patch, error);
                    patch = json!(again.plan.patch);
                }
                answer => return check_written(shown, &answer?, &self.plan(app, stale_managers, shown).await?),
            }
        }
        bail!("something keeps writing it: run this again")
    }
}

/// The API server puts defaults back, and a webhook may undo anything. `again` is the plan for the stored object.
fn check_written(shown: &ObjectPlan, answer: &str, again: &Repair) -> anyhow::Result<()> {
    let stored = Object::parse(answer).ok().context("the answer is not an object")?;
    let plan = &shown.repair.plan;
    if let Some(path) = plan.removes.iter().find(|path| stored.get(path).is_some()) {
        bail!("the API server or a webhook has put {path} back: if it is a default, only a value in git replaces it");
    }
    ensure!(
        again.plan.patch.is_none() || json!(again) != json!(shown.repair),
        "the API server or a webhook has undone the repair"
    );
    Ok(())
}
