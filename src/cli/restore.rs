//! `driftgate restore`: recreates what a deletion took, from the ledger and with the caller's credentials.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::Global;
use super::connect::Server;
use super::history::{Pages, entry_with_id};
use super::kinds::Urls;
use super::output::{DIM, GREEN, RED, YELLOW, plain};
use crate::argocd::{AppId, Application, Listed, SyncStatus};
use crate::cluster::{Api, application_path};
use crate::cures::deletions::restore::{self, Planner};
use crate::entry::{Action, Entry, ObjectRef, Outcome, RawEntry};
use crate::fields::Object;
use crate::web::params::{FullParams, LaterParams, Params};

/// Its name makes it a person's tool, whose fields Argo CD takes over at the next sync.
const FIELD_MANAGER: &str = "kubectl-driftgate";
/// The manifests are kept as text until their turn.
const MAX_BYTES: usize = 512 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate history --operation delete --since 1h
  driftgate restore 812
  driftgate restore 812 --yes")]
pub struct Args {
    /// The id of a deletion, as `history` prints it
    #[arg(value_parser = super::history::parse_id)]
    id: i64,
    /// Carry out the plan. Without this, nothing is written
    #[arg(short, long)]
    yes: bool,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
struct Report {
    id: i64,
    applied: bool,
    /// In the order in which they are created.
    objects: Vec<ObjectReport>,
}

#[derive(Serialize)]
struct ObjectReport {
    object: ObjectRef,
    entry: i64,
    action: Step,
    /// Why it is not created, or what to know if it is.
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Create,
    Exists,
    /// Something else recreates it.
    Leave,
    Cannot,
    Error,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let deletions = deletions(&Server::connect(global).await?, args.id).await?;
    let api = global.api().await?;
    let mut restorer = Restorer {
        hub: api.hub(&global.config()?).await?,
        api,
        urls: Urls::default(),
        apps: BTreeMap::new(),
        planner: Planner::default(),
        writes: args.yes,
    };
    let mut objects = Vec::new();
    for deletion in deletions {
        let (action, reason) = match restorer.restore(&deletion).await {
            Ok(done) => done,
            Err(error) => (Step::Error, Some(format!("{error:#}"))),
        };
        objects.push(ObjectReport {
            entry: deletion.id,
            object: deletion.base.object,
            action,
            reason,
        });
    }
    let has_failed = objects.iter().any(|object| object.action == Step::Error);
    global.output.print(
        &Report {
            id: args.id,
            applied: args.yes,
            objects,
        },
        text,
    )?;
    Ok(if has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// The entry and those that it caused, holders first.
async fn deletions(server: &Server, id: i64) -> anyhow::Result<Vec<RawEntry>> {
    let has_happened =
        |entry: &RawEntry| matches!(entry.outcome, Outcome::Stored | Outcome::Unknown | Outcome::Pending);
    let first = entry_with_id(server, id)
        .await?
        .with_context(|| format!("the ledger has no entry {id}"))?;
    ensure!(
        first.action == Action::Delete,
        "entry {id} is no deletion: find one with `driftgate history --operation delete`"
    );
    ensure!(
        has_happened(&first),
        "the deletion in entry {id} is {}, so nothing went",
        first.outcome
    );

    let here = Params {
        cluster: Params::THIS_CLUSTER.into(),
        operation: "delete".into(),
        ..Params::default()
    };
    let mut found = Vec::new();
    let mut bytes = 0;
    for later in [
        LaterParams {
            id: Some(id),
            ..LaterParams::default()
        },
        LaterParams {
            cause: Some(id),
            ..LaterParams::default()
        },
    ] {
        let mut pages = Pages::new(
            FullParams {
                later,
                ..here.clone().into()
            },
            0,
        );
        while let Some(page) = pages.next(server).await? {
            found.extend(page.into_iter().filter(has_happened).inspect(|entry: &RawEntry| {
                bytes += entry.last_state.as_ref().map_or(0, |state| state.get().len());
            }));
            ensure!(
                bytes <= MAX_BYTES,
                "entry {id} took more than 512 MiB: restore its parts, which `history --cause {id}` lists"
            );
        }
    }
    ensure!(
        !found.is_empty(),
        "entry {id} is of the cluster {}: run this there",
        first.cluster
    );
    if i64::try_from(found.len()).is_ok_and(|count| count <= first.cascade.caused) {
        super::output::warn("the deletion reached other clusters too: run this in each, with its kubeconfig");
    }
    // The sort keeps the order of the pages, so an object that went twice is restored as it was last.
    found.sort_by(|a, b| (restore::rank(&a.object), &a.object).cmp(&(restore::rank(&b.object), &b.object)));
    found.dedup_by(|a, b| a.object == b.object);
    Ok(found)
}

struct Restorer {
    api: Api,
    hub: Api,
    urls: Urls,
    apps: BTreeMap<AppId, Option<Application>>,
    planner: Planner,
    writes: bool,
}

impl Restorer {
    async fn restore(&mut self, deletion: &RawEntry) -> anyhow::Result<(Step, Option<String>)> {
        let entry = deletion.parse().context("it is nested too deeply")?;
        let url = self.url(&entry).await?;
        let live = match &url {
            Some(url) => self.api.get(url).await?,
            None => None,
        };
        if let Some(live) = live {
            ensure!(
                Object::parse(&live).is_ok_and(|live| !live.meta.terminating),
                "it is still being deleted: run this again when it has gone"
            );
            self.planner.note_back(&entry);
            return Ok((Step::Exists, None));
        }

        self.fetch_app(&entry).await?;
        let app = entry.app.as_ref().and_then(|id| self.apps.get(id)?.as_ref());
        let caveat = restore::caveat(&entry, app).map(str::to_owned);
        let done = match self.planner.plan(&entry, app) {
            Ok(manifest) if self.writes => {
                self.create(&url.context("the cluster does not serve its kind")?, &manifest)
                    .await?;
                (Step::Create, caveat)
            }
            Ok(_) => (Step::Create, caveat),
            Err(why) if why.is_recreated() => (Step::Leave, Some(why.to_string())),
            Err(why) => return Ok((Step::Cannot, Some(why.to_string()))),
        };
        self.planner.note_back(&entry);
        Ok(done)
    }

    /// None if the cluster does not serve the kind.
    async fn url(&self, entry: &Entry) -> anyhow::Result<Option<String>> {
        let key = entry.object.key();
        let api_version = entry.last_state.as_ref().and_then(|state| state["apiVersion"].as_str());
        let version = match api_version {
            Some(api_version) => api_version.rsplit('/').next().unwrap_or_default().to_owned(),
            None => Urls::preferred_version(&self.api, key.group).await?,
        };
        let listed = Listed {
            key,
            version: &version,
            status: SyncStatus::Unknown,
            requires_pruning: false,
        };
        self.urls.of(&self.api, listed).await
    }

    /// An app is read once, as it was before any of its objects came back. An app's own entry does not count.
    async fn fetch_app(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let Some(id) = entry
            .app
            .as_ref()
            .filter(|id| ObjectRef::application(id) != entry.object)
        else {
            return Ok(());
        };
        if let Slot::Vacant(slot) = self.apps.entry(id.clone()) {
            slot.insert(
                self.hub
                    .get_as(&application_path(id))
                    .await
                    .context("cannot read its Application")?,
            );
        }
        Ok(())
    }

    async fn create(&self, url: &str, manifest: &Value) -> anyhow::Result<()> {
        let (collection, _) = url.rsplit_once('/').unwrap_or_default();
        match self
            .api
            .create(&format!("{collection}?fieldManager={FIELD_MANAGER}"), manifest)
            .await
        {
            // A controller has been quicker, as it is with a Namespace's default ServiceAccount.
            Err(error) if error.code() == Some(409) => {}
            answer => drop(answer?),
        }
        if self.api.get(url).await?.is_none() {
            bail!("something has deleted it again");
        }
        Ok(())
    }
}

fn text(Report { applied, objects, .. }: &Report) -> String {
    let mut text = String::new();
    for ObjectReport {
        object, action, reason, ..
    } in objects
    {
        let word = match action {
            Step::Create => format!("{GREEN}create{GREEN:#}"),
            Step::Exists => format!("{DIM}exists{DIM:#}"),
            Step::Leave => format!("{DIM}leave{DIM:#} "),
            Step::Cannot => format!("{YELLOW}cannot{YELLOW:#}"),
            Step::Error => format!("{RED}error{RED:#} "),
        };
        let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let _ = writeln!(text, "{word}  {}", plain(&format!("{}{reason}", object.key())));
    }
    let count = |step| objects.iter().filter(|object| object.action == step).count();
    let lost = count(Step::Cannot) + count(Step::Error);
    let lost = if lost > 0 {
        format!(" {lost} cannot be restored.")
    } else {
        String::new()
    };
    let _ = match count(Step::Create) {
        0 => writeln!(text, "There is nothing to create.{lost}"),
        created if *applied => writeln!(text, "Created {created} of {}.{lost}", objects.len()),
        created => writeln!(
            text,
            "{created} of {} to create.{lost} Nothing was written: add --yes.",
            objects.len()
        ),
    };
    text
}
