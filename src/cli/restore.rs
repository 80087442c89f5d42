//! `driftgate restore`: recreates what a deletion took, from the ledger and with the caller's credentials.

use std::collections::btree_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::Global;
use super::connect::Server;
use super::history::{Pages, entry_with_id};
use super::output::{DIM, GREEN, RED, YELLOW, plain};
use crate::argocd::{AppId, Application, Listed, SyncStatus};
use crate::cluster::kinds::Urls;
use crate::cluster::{Api, application_path};
use crate::cures::deletions::restore::{self, Planner};
use crate::entry::{Action, Entry, ObjectRef, Outcome, RawEntry};
use crate::fields::Object;
use crate::text::first_few;
use crate::web::params::{FullParams, Params, Span};

/// Its name makes it a person's tool, whose fields Argo CD takes over at the next sync.
const FIELD_MANAGER: &str = "kubectl-driftgate";
/// The manifests are kept as text until their turn.
const MAX_BYTES: usize = 512 << 20;
const MAX_APPS_NAMED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate history --operation delete --since 1h
  driftgate restore 812
  driftgate restore 812 --yes
  driftgate restore --app shop --since 30m")]
pub struct Args {
    /// The id of a deletion, as `history` prints it
    #[arg(value_parser = super::history::parse_id, required_unless_present = "app", conflicts_with = "app")]
    id: Option<i64>,
    /// Or all that was deleted of these apps, as after a prune. `*` and `?` match
    #[arg(long, requires = "since")]
    app: Option<String>,
    /// For --app: 90m, 03:00 or 2027-01-05T09:30:00Z
    #[arg(long, value_name = "TIME", requires = "app")]
    since: Option<String>,
    /// Carry out the plan. Without this, nothing is written
    #[arg(short, long)]
    yes: bool,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
struct Report {
    id: Option<i64>,
    applied: bool,
    /// Those that have objects among the created.
    apps: BTreeSet<AppId>,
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
    let server = Server::connect(global).await?;
    let mut deletions = match args.id {
        Some(id) => cascade(&server, id).await?,
        None => of_apps(&server, args.app.unwrap_or_default(), &args.since.unwrap_or_default()).await?,
    };
    // The sort keeps the order of the pages, so an object that went twice is restored as it was last.
    deletions.sort_by(|a, b| (restore::rank(&a.object), &a.object).cmp(&(restore::rank(&b.object), &b.object)));
    deletions.dedup_by(|a, b| a.object == b.object);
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
    let mut apps = BTreeSet::new();
    for deletion in deletions {
        let (action, reason) = match restorer.restore(&deletion).await {
            Ok(done) => done,
            Err(error) => (Step::Error, Some(format!("{error:#}"))),
        };
        let is_created = |app: &AppId| action == Step::Create && ObjectRef::application(app) != deletion.object;
        apps.extend(deletion.app.clone().filter(is_created));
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
            apps,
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

fn has_happened(entry: &RawEntry) -> bool {
    matches!(entry.outcome, Outcome::Stored | Outcome::Unknown | Outcome::Pending)
}

/// The deletions in this cluster that the search finds, once it has been edited.
async fn find(server: &Server, edit: impl FnOnce(&mut FullParams)) -> anyhow::Result<Vec<RawEntry>> {
    let here = FullParams::from(Params {
        cluster: Params::THIS_CLUSTER.into(),
        operation: "delete".into(),
        ..Params::default()
    });
    let mut pages = Pages::new(here.edited(edit), 0);
    let mut found = Vec::new();
    let mut bytes = 0;
    while let Some(page) = pages.next(server).await? {
        found.extend(page.into_iter().filter(has_happened).inspect(|entry: &RawEntry| {
            bytes += entry.last_state.as_ref().map_or(0, |state| state.get().len());
        }));
        ensure!(
            bytes <= MAX_BYTES,
            "that is more than 512 MiB: restore its parts, which `history --full` lists"
        );
    }
    Ok(found)
}

async fn of_apps(server: &Server, app: String, since: &str) -> anyhow::Result<Vec<RawEntry>> {
    let [since, _] = Span::read(since, "", Timestamp::now())
        .map_err(anyhow::Error::msg)?
        .texts();
    let edit = |search: &mut FullParams| {
        search.app = app;
        search.since = since;
    };
    let found = find(server, edit).await?;
    ensure!(
        !found.is_empty(),
        "nothing of that app was deleted in that time: see `driftgate history --operation delete`"
    );
    Ok(found)
}

/// The entry and those that it caused.
async fn cascade(server: &Server, id: i64) -> anyhow::Result<Vec<RawEntry>> {
    let first = entry_with_id(server, id)
        .await?
        .with_context(|| format!("the ledger has no entry {id}"))?;
    ensure!(
        first.action == Action::Delete,
        "entry {id} is no deletion: find one with `driftgate history --operation delete`, or give --app and --since"
    );
    ensure!(
        has_happened(&first),
        "the deletion in entry {id} is {}, so nothing went",
        first.outcome
    );

    let mut found = find(server, |search| search.later.id = Some(id)).await?;
    found.extend(find(server, |search| search.later.cause = Some(id)).await?);
    ensure!(
        !found.is_empty(),
        "entry {id} is of the cluster {}: run this there",
        first.cluster
    );
    if i64::try_from(found.len()).is_ok_and(|count| count <= first.cascade.caused) {
        super::output::warn("the deletion reached other clusters too: run this in each, with its kubeconfig");
    }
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

fn text(
    Report {
        applied, apps, objects, ..
    }: &Report,
) -> String {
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
    if *applied && !apps.is_empty() {
        let apps = first_few(apps.iter(), MAX_APPS_NAMED);
        let _ = writeln!(
            text,
            "Sync {} before the next commit. Until then, a field that git drops would stay.",
            plain(&apps)
        );
    }
    text
}
