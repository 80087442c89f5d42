//! `driftgate revert`: takes an app's open drift out of its live objects, with the caller's credentials.

use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::connect::Server;
use super::drift::{fetch, read_live, shown_value, url_of};
use super::output::{BOLD, GREEN, RED, YELLOW, plain, warn};
use super::{Global, ObjectNamespace, apps};
use crate::argocd::AppId;
use crate::cluster::kinds::{self, Urls};
use crate::cluster::{Api, Patch};
use crate::drift::Drift;
use crate::drift::undo::{self, Obstacle};
use crate::entry::{DriftKind, ObjectRef};
use crate::fields::{Object, Path};
use crate::web::drift::DriftQuery;
use crate::web::params::Params;

const MAX_DRIFTS: usize = 10_000;
/// A controller may write an object's status between our read and our write.
const MAX_ATTEMPTS: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate revert shop
  driftgate revert shop deploy/web --yes")]
pub struct Args {
    /// NAME or NAMESPACE/NAME
    app: String,
    /// Only this object, as kubectl takes it: deploy/web, or cm settings
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    namespace: ObjectNamespace,
    /// Carry out the plan. Without this, nothing is written
    #[arg(short, long)]
    yes: bool,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
struct Report {
    app: AppId,
    applied: bool,
    objects: Vec<ObjectReport>,
}

#[derive(Serialize)]
struct ObjectReport {
    object: ObjectRef,
    steps: Vec<Step>,
    /// It was written, and the API server's answer has the values.
    reverted: bool,
    error: Option<String>,
}

/// The values are redacted.
#[derive(Serialize)]
struct Step {
    kind: DriftKind,
    path: Path,
    from: Value,
    to: Value,
    /// Why it is not reverted.
    skipped: Option<String>,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let drifts = chosen(global, &args).await?;
    let api = global.api().await?;
    let urls = Urls::default();
    warn_if_git_has_moved(&api, &drifts).await;
    let mut report = Report {
        app: AppId::parse(&args.app, &global.config()?.argocd_namespace),
        applied: args.yes,
        objects: Vec::new(),
    };
    for of_object in drifts.chunk_by(|a, b| (&a.object, &a.api_version) == (&b.object, &b.api_version)) {
        let Some(first) = of_object.first() else { continue };
        let mut object = ObjectReport {
            object: first.object.clone(),
            steps: of_object.iter().map(Step::of).collect(),
            reverted: false,
            error: None,
        };
        if let Err(error) = revert(&api, &urls, of_object, &mut object, args.yes).await {
            object.error = Some(format!("{error:#}"));
        }
        report.objects.push(object);
    }
    global.output.print(&report, text)?;
    let has_failed = |object: &ObjectReport| object.error.is_some() || (args.yes && object.skips_some());
    Ok(if report.objects.iter().any(has_failed) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// The open drift that the arguments name, sorted by object.
async fn chosen(global: &Global, args: &Args) -> anyhow::Result<Vec<Drift>> {
    ensure!(!args.app.trim().is_empty(), "name the app, as NAME or NAMESPACE/NAME");
    let server = Server::connect(global).await?;
    let everywhere = DriftQuery {
        app: args.app.clone(),
        ..DriftQuery::default()
    };
    let here = DriftQuery {
        cluster: Params::THIS_CLUSTER.into(),
        ..everywhere.clone()
    };
    let found = fetch(&server, here, MAX_DRIFTS).await?;
    let mut drifts = found.drifts;
    if found.has_more {
        warn(&format!(
            "this is the first {MAX_DRIFTS} drifts: run it again for the rest"
        ));
    } else if fetch(&server, everywhere, MAX_DRIFTS).await?.drifts.len() > drifts.len() {
        warn("the app has drift in another cluster too: run this there, with that cluster's kubeconfig");
    }
    if let Some(namespace) = &args.namespace.object_namespace {
        drifts.retain(|drift| drift.object.namespace == *namespace || drift.object.namespace.is_empty());
    }
    if let Some(object) = &args.object {
        let (word, name) = kinds::split(object, args.name.as_deref())?;
        let served = kinds::served(&global.api().await?).await?;
        let kind = kinds::find(&served, word).with_context(|| kinds::unknown(&served, word))?;
        let has_other_drift = !drifts.is_empty();
        drifts.retain(|Drift { object, .. }| {
            (&object.group, &object.kind) == (&kind.group, &kind.kind) && name.is_none_or(|name| object.name == name)
        });
        let app = &args.app;
        ensure!(
            !drifts.is_empty() || !has_other_drift,
            "{object} has no open drift: `driftgate drift {app}` lists what has"
        );
    }
    drifts.sort_by(|a, b| (&a.object, &a.api_version, &a.path).cmp(&(&b.object, &b.api_version, &b.path)));
    Ok(drifts)
}

/// The ledger has git's values as they were at the last sync. On a spoke the Application is out of reach.
async fn warn_if_git_has_moved(api: &Api, drifts: &[Drift]) {
    let Some(first) = drifts.first() else { return };
    if let Ok(app) = apps::get(api, &first.app).await
        && app.has_unsynced_commits()
        && drifts
            .iter()
            .any(|drift| drift.app == app.id && drift.revisions != app.revisions)
    {
        warn(&format!(
            "git has moved since these edits, and this puts back the values of the last sync. If one of them has been \
             committed, run `argocd app sync {}` instead",
            app.id
        ));
    }
}

/// Plans from the object as it is now, and writes that if `writes`. `drifts` are those of `report.steps`.
async fn revert(
    api: &Api,
    urls: &Urls,
    drifts: &[Drift],
    report: &mut ObjectReport,
    writes: bool,
) -> anyhow::Result<()> {
    let Some(first) = drifts.iter().find(|drift| drift.kind != DriftKind::Deleted) else {
        for step in &mut report.steps {
            step.skipped = Some(Obstacle::Deleted.to_string());
        }
        return Ok(());
    };
    let url = url_of(first, api, urls).await?;
    for _ in 0..MAX_ATTEMPTS {
        let text = read_live(api, &url).await?;
        let live = Object::parse(&text).ok().context("it is not an object")?;
        let mut originals = Vec::new();
        for (drift, step) in drifts.iter().zip(&mut report.steps) {
            let original = undo::original(drift, &live);
            step.skipped = original.as_ref().err().map(Obstacle::to_string);
            originals.extend(original.map(|original| (drift, original)));
        }
        if !writes || originals.is_empty() {
            return Ok(());
        }
        let patch = undo::patch(&live, &originals).context("it is nested too deeply")?;
        match api.patch(&url, Patch::Json, &json!(patch)).await {
            // A patch for an earlier version may also fail to apply.
            Err(error) if matches!(error.code(), Some(409 | 422)) && read_live(api, &url).await? != text => {}
            answer => {
                let answer = answer?;
                let written = Object::parse(&answer).ok().context("the answer is not an object")?;
                let mut paths = originals.iter().map(|(drift, _)| &drift.path);
                if let Some(path) = paths.find(|path| written.get(path) == live.get(path)) {
                    bail!("the API server or a webhook has put {path} back");
                }
                report.reverted = true;
                return Ok(());
            }
        }
    }
    bail!("something keeps writing it: run this again")
}

impl Step {
    fn of(drift: &Drift) -> Self {
        Self {
            kind: drift.kind,
            path: drift.path.clone(),
            from: drift.live.clone(),
            to: drift.original().clone(),
            skipped: None,
        }
    }

    fn line(&self) -> String {
        let path = self.path.to_string();
        let path = if path.is_empty() {
            self.kind.to_string().into()
        } else {
            plain(&path)
        };
        let from = plain(&shown_value(&self.from)).into_owned();
        match &self.skipped {
            Some(why) => format!("{YELLOW}skip{YELLOW:#}    {path}: {why}"),
            None if self.to.is_null() => format!("{RED}remove{RED:#}  {path}: {from}"),
            None => format!(
                "{GREEN}set{GREEN:#}     {path}: {from} -> {}",
                plain(&shown_value(&self.to))
            ),
        }
    }
}

impl ObjectReport {
    fn skips_some(&self) -> bool {
        self.steps.iter().any(|step| step.skipped.is_some())
    }
}

fn text(Report { app, applied, objects }: &Report) -> String {
    let app = plain(app.as_str());
    if objects.is_empty() {
        return format!("{app} has no open drift.\n");
    }
    let mut text = String::new();
    for object in objects {
        let _ = writeln!(text, "{BOLD}{}{BOLD:#}", plain(&object.object.key().to_string()));
        for step in &object.steps {
            let _ = writeln!(text, "  {}", step.line());
        }
        if let Some(error) = &object.error {
            let _ = writeln!(text, "  {RED}error{RED:#}   {}", plain(error));
        }
    }
    if *applied {
        let reverted = objects.iter().filter(|object| object.reverted).count();
        let _ = writeln!(text, "Objects reverted: {reverted} of {}.", objects.len());
    } else {
        text.push_str("Nothing was written: add --yes.\n");
    }
    if objects.iter().any(ObjectReport::skips_some) {
        let _ = writeln!(text, "A sync puts back what git declares: argocd app sync {app}");
    }
    text
}
