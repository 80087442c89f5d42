//! `driftgate deletions` and `driftgate approve`.

use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::connect::Server;
use super::output::{BOLD, plain};
use super::{Global, request};
use crate::argocd::{AppId, names};
use crate::cluster::{Api, application_path, application_set_path};
use crate::cures::deletions::approval::Approval;
use crate::cures::deletions::hold::Cause;
use crate::cures::deletions::upkeep;
use crate::cures::rescue::stuck_sync::StuckSync;
use crate::entry::summary;
use crate::fields::Object;
use crate::web::deletions::{HeldDeletion, PATH};

/// `deletions` lists this many of each hold's objects, and `approve` all.
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate approve fleet --reason 'CHG-212: the old region is retired'
  driftgate approve fleet --reason 'CHG-212: the old region is retired' --yes")]
pub struct ApproveArgs {
    /// The ApplicationSet, or the app that prunes: NAME or NAMESPACE/NAME
    name: String,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Only if the list is still the one with this id
    #[arg(long, value_name = "ID")]
    hold: Option<String>,
    /// Approve it. Without this, it is only listed
    #[arg(short, long)]
    yes: bool,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    held: HeldDeletion,
    approved: bool,
}

pub async fn list(global: &Global) -> anyhow::Result<ExitCode> {
    let all: Vec<HeldDeletion> = Server::connect(global).await?.get(PATH).await?;
    global.output.print(&all, |all| {
        let block = |held| {
            format!(
                "{}To let it happen: {}\n",
                listing(held, MAX_LISTED),
                plain(&held.command())
            )
        };
        if all.is_empty() {
            "No deletion is held.\n".into()
        } else {
            all.iter().map(block).collect::<Vec<_>>().join("\n")
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

pub async fn approve(global: &Global, args: ApproveArgs) -> anyhow::Result<ExitCode> {
    let server = Server::connect(global).await?;
    let name = AppId::parse(&args.name, &global.config()?.argocd_namespace);
    let mut held = choose(server.get(PATH).await?, &name, args.hold.as_deref())?;
    let approval = Approval::new(args.reason, Some(held.id.clone()))?;
    if args.yes {
        let api = global.api().await?;
        let path = if held.owner.is_application() {
            application_path(&name)
        } else {
            application_set_path(&name)
        };
        if let Some(app) = held.app.as_ref().filter(|_| held.retried) {
            let text = api.get(&application_path(app)).await.ok().flatten().unwrap_or_default();
            held.retried = StuckSync::read(&text).is_none_or(|stuck| upkeep::will_retry(&stuck, Timestamp::now()));
        }
        request::send_to(&api, &path, names::APPROVE, &json!(approval).to_string()).await?;
        let after: Vec<HeldDeletion> = server.get(PATH).await?;
        let is_same_hold = |other: &&HeldDeletion| (&other.owner_uid, other.cause) == (&held.owner_uid, held.cause);
        let mut still_held = after.iter().filter(is_same_hold).flat_map(|other| &other.objects);
        ensure!(
            !still_held.any(|object| held.objects.binary_search(object).is_ok()),
            "it is still held: look at `driftgate deletions` again"
        );
        if is_left_to_us(&held) {
            delete_set(&api, &held)
                .await
                .context("it is approved, but the ApplicationSet was not deleted")?;
        }
    }
    global.output.print(
        &Report {
            held,
            approved: args.yes,
        },
        text,
    )?;
    Ok(ExitCode::SUCCESS)
}

fn choose(all: Vec<HeldDeletion>, name: &AppId, id: Option<&str>) -> anyhow::Result<HeldDeletion> {
    if let Some(held) = all
        .iter()
        .find(|held| held.name != *name && held.apps().any(|app| app == *name))
        && all.iter().all(|held| held.name != *name)
    {
        bail!(
            "the deletion of {name} is held together with others: approve {}",
            held.name
        );
    }
    let mut named: Vec<_> = all.into_iter().filter(|held| held.name == *name).collect();
    ensure!(
        !named.is_empty(),
        "no deletion by {name} is held: `driftgate deletions` lists what is"
    );
    named.retain(|held| id.is_none_or(|id| held.id == id.trim()));
    let held = named
        .pop()
        .context("the list of held objects has changed: look at it again, without --hold")?;
    ensure!(
        named.is_empty(),
        "{name} has several holds: give --hold, as `driftgate deletions` prints it"
    );
    Ok(held)
}

/// Nobody repeats a person's DELETE.
fn is_left_to_us(held: &HeldDeletion) -> bool {
    held.cause == Cause::SetDeletion && held.app.is_none()
}

async fn delete_set(api: &Api, held: &HeldDeletion) -> anyhow::Result<()> {
    let path = application_set_path(&held.name);
    api.delete(&path, &json!({"preconditions": {"uid": held.owner_uid}}))
        .await?;
    let text = api.get(&path).await?.unwrap_or_default();
    let has_stayed = Object::parse(&text).is_ok_and(|set| set.meta.uid == held.owner_uid && !set.meta.terminating);
    ensure!(!has_stayed, "it is still there");
    Ok(())
}

fn listing(held: &HeldDeletion, max: usize) -> String {
    let count = held.objects.len();
    let mut text = format!(
        "{BOLD}{}{BOLD:#}, held since {}\n",
        plain(&held.headline()),
        summary::time(held.since)
    );
    for object in held.objects.iter().take(max) {
        let _ = writeln!(text, "  {}", plain(&object.key().to_string()));
    }
    if count > max {
        let _ = writeln!(text, "  and {} more, which `approve` lists without --yes", count - max);
    }
    text
}

fn text(Report { held, approved }: &Report) -> String {
    let ending = if !approved {
        format!(
            "Nothing was approved. For exactly these, add: --hold {} --yes",
            plain(&held.id)
        )
    } else if is_left_to_us(held) {
        "Approved, and the ApplicationSet is deleted.".into()
    } else if held.retried {
        "Approved. Argo CD deletes them within seconds.".into()
    } else {
        "Approved for an hour. Start the sync again.".into()
    };
    format!("{}{ending}\n", listing(held, usize::MAX))
}
