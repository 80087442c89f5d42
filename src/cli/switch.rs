//! `driftgate off` and `driftgate on`. They need only the Kubernetes API, and no webhook sees their writes.

use std::fmt::Write as _;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::{Value, json};

use super::output::warn;
use super::{Global, overrides};
use crate::cluster::{Api, describe};
use crate::config::Config;
use crate::cures::overrides::Listed;
use crate::webhook::canary;
use crate::webhook::registration::{Claim, Kind, OFF, OFF_BY, Switch};

/// Not the server's field manager, whose next apply would then take the annotation off again.
const MANAGER: &str = "driftgate-switch";
const WHO_AM_I_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS: usize = 10;
/// For changing each configuration, and for the webhook to answer after `on`.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate off --reason 'INC-812: writes time out'    # image overrides stay protected
  driftgate off --all --yes --reason 'INC-812'         # they do not")]
pub struct OffArgs {
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// End override protection too, so that ApplicationSets roll updated images back
    #[arg(long)]
    all: bool,
    /// With --all in a terminal, do not ask before letting images roll back
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct OnArgs {
    /// Do not wait until the webhook is answering again
    #[arg(long)]
    no_wait: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Switched {
    state: &'static str,
    rolling_back: Vec<Listed>,
}

pub async fn off(global: &Global, args: OffArgs) -> Result<ExitCode> {
    let config = global.config()?;
    let api = global.api().await?;
    let rolling_back = if args.all {
        confirm(&api, &config, args.yes).await?
    } else {
        Vec::new()
    };
    let (switch, state) = if args.all {
        (Switch::AllOff, "all-off")
    } else {
        (Switch::Off, "off")
    };
    // In an emergency, nothing but the switch itself may fail.
    let user = tokio::time::timeout(WHO_AM_I_TIMEOUT, api.own_user())
        .await
        .ok()
        .flatten();
    if args.reason.is_none() {
        warn("the ledger will have no reason for this: next time, give --reason");
    }
    let claim = Claim {
        user: user.and_then(|user| user.username),
        reason: args.reason,
    };
    set(&api, &config, switch, Some(&json!(claim).to_string())).await?;
    global.output.print(&Switched { state, rolling_back }, |_| {
        let mut text = String::from("driftgate is off: nothing is recorded, guarded or cured.\n");
        if !args.all {
            text.push_str(
                "Image overrides and pauses stay protected while it runs; `driftgate off --all` ends that too.\n",
            );
        }
        let _ = writeln!(text, "`driftgate on` undoes this.");
        text
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Shows the images that will roll back. In an emergency, failing to list them must not stop the switch.
async fn confirm(api: &Api, config: &Config, yes: bool) -> Result<Vec<Listed>> {
    let listed = overrides::of_every_app(api, config).await.unwrap_or_else(|error| {
        warn(&format!("cannot list the images that will roll back: {error:#}"));
        Vec::new()
    });
    if listed.is_empty() {
        return Ok(listed);
    }
    anstream::eprintln!(
        "These images will roll back to their templates:\n{}",
        overrides::rows(&listed)
    );
    if !yes {
        super::output::confirm()?;
    }
    Ok(listed)
}

pub async fn on(global: &Global, args: OnArgs) -> Result<ExitCode> {
    let config = global.config()?;
    let api = global.api().await?;
    set(&api, &config, Switch::On, None).await?;
    let answering = async {
        while canary::send(api.client(), &config.namespace, &config.registration.name)
            .await
            .is_err()
        {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    ensure!(
        args.no_wait || tokio::time::timeout(SWITCH_TIMEOUT, answering).await.is_ok(),
        "the switch is on, but the webhook is not answering: run `driftgate doctor`. \
         If you register by hand, apply `driftgate manifests` again"
    );
    let text = if args.no_wait {
        "driftgate will register its webhooks again.\n"
    } else {
        "driftgate is on.\n"
    };
    global.output.print(
        &Switched {
            state: "on",
            rolling_back: Vec::new(),
        },
        |_| text.into(),
    )?;
    Ok(ExitCode::SUCCESS)
}

async fn set(api: &Api, config: &Config, switch: Switch, claim: Option<&str>) -> Result<()> {
    let name = &config.registration.name;
    let mut found = false;
    for kind in Kind::ALL {
        let outcome = tokio::time::timeout(SWITCH_TIMEOUT, set_one(api.client(), kind, name, switch, claim)).await;
        found |= outcome
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(|error| anyhow!("cannot change the {}: {}", kind.name(), describe(error)))?;
    }
    ensure!(
        found,
        "this cluster has no webhook configuration named {name}: check the kubeconfig's context"
    );
    Ok(())
}

/// False if there is no such configuration.
async fn set_one(client: &kube::Client, kind: Kind, name: &str, switch: Switch, claim: Option<&str>) -> Result<bool> {
    for _ in 0..MAX_ATTEMPTS {
        let Some(live) = kind.get(client, name).await? else {
            return Ok(false);
        };
        let kept: Vec<&Value> = live.entries().iter().filter(|entry| switch.keeps(entry)).collect();
        let patch = json!({
            "metadata": {"resourceVersion": live.0.resource_version(), "annotations": {OFF: switch.annotation(), OFF_BY: claim}},
            "webhooks": kept,
        });
        let params = PatchParams {
            field_manager: Some(MANAGER.into()),
            ..PatchParams::default()
        };
        match kind.api(client).patch(name, &params, &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            answer => {
                answer?;
                let stored = kind.get(client, name).await?;
                ensure!(
                    stored.is_some_and(
                        |stored| stored.0.annotations().get(OFF).map(String::as_str) == switch.annotation()
                    ),
                    "something has changed it back"
                );
                return Ok(true);
            }
        }
    }
    bail!("something else keeps changing it")
}
