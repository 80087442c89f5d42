//! `driftgate blame`.
//!
//! 1. The live object is read with the caller's credentials, and `managedFields` give each field a manager.
//! 2. `fields` goes through the object's entries, newest first, until each field has its user or can have none.
//!    The object's drift then says which values depart from git.
//! 3. `text` prints the object with that in a margin.
//!
//! The mistake to avoid is to name a user for a value that the ledger did not see them write, as after a gap.

mod fields;
mod text;

use std::process::ExitCode;

use anyhow::{Context as _, bail};

use self::fields::Blame;
use super::connect::Server;
use super::history::Pages;
use super::output::warn;
use super::{Global, ObjectNamespace, drift, kinds};
use crate::argocd::ResourceKey;
use crate::drift::object_key;
use crate::entry::Redactor;
use crate::fields::Object;
use crate::k8s::{Resource, object_url};
use crate::web::drift::DriftQuery;
use crate::web::params::Params;

/// How far back the ledger is read, for an object that a controller keeps rewriting.
const MAX_ENTRIES: usize = 20_000;
const MAX_DRIFTS: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate blame deploy/web -n shop
  driftgate blame cm settings -n shop -o json")]
pub struct Args {
    /// As kubectl takes it: deploy/web, or cm settings
    #[arg(value_name = "KIND/NAME")]
    object: String,
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    namespace: ObjectNamespace,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let (word, Some(name)) = kinds::split(&args.object, args.name.as_deref())? else {
        bail!("name the object as KIND/NAME, like deploy/web");
    };
    let config = global.config()?;
    let api = global.api().await?;
    let served = kinds::served(&api).await?;
    let kind = kinds::find(&served, word).with_context(|| kinds::unknown(&served, word))?;
    let namespace = args
        .namespace
        .object_namespace
        .as_deref()
        .unwrap_or(api.client().default_namespace());
    let namespace = if kind.namespaced { namespace } else { "" };
    let key = ResourceKey {
        group: &kind.group,
        kind: &kind.kind,
        namespace,
        name,
    };

    let resource = Resource {
        group: key.group.into(),
        version: (&kind.version).into(),
        resource: (&kind.resource).into(),
    };
    let missing = || format!("there is no {key}: check -n, or see its past with `driftgate history {word}/{name}`");
    let live = api
        .get(&object_url(&resource, namespace, name))
        .await?
        .with_context(missing)?;
    let live = Object::parse(&live)
        .ok()
        .context("the API server sent something that is not an object")?;

    let mut blame = Blame::new(&live, Redactor::new(&config.redact, key).within([Some(&live), None]));
    // In an outage, what the object itself knows is still worth showing.
    if let Err(error) = consult_ledger(global, &mut blame, key).await {
        warn(&format!("users are missing, for want of the ledger: {error:#}"));
    }
    global
        .output
        .print(&blame.report(), |report| text::annotated(&live, report))?;
    Ok(ExitCode::SUCCESS)
}

async fn consult_ledger(global: &Global, blame: &mut Blame, key: ResourceKey<'_>) -> anyhow::Result<()> {
    let params = Params {
        kind: format!("{}.{}", key.kind, key.group),
        namespace: key.namespace.into(),
        name: key.name.into(),
        cluster: Params::THIS_CLUSTER.into(),
        ..Params::default()
    };
    let server = Server::connect(global).await?;
    let mut pages = Pages::new(params.into(), MAX_ENTRIES);
    while blame.wants_more()
        && let Some(page) = pages.next(&server).await?
    {
        let entries: Vec<_> = page.into_iter().map(|entry| entry.base).collect();
        blame.consider(&entries);
    }
    for ended in [true, false] {
        let query = DriftQuery {
            cluster: Params::THIS_CLUSTER.into(),
            object: object_key(key),
            ended,
            ..DriftQuery::default()
        };
        blame.consider_drift(&drift::fetch(&server, query, MAX_DRIFTS).await?.drifts);
    }
    Ok(())
}
