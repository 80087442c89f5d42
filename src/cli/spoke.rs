//! `driftgate spoke`: what a new spoke needs from the hub.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde_json::{Value, json};

use super::Global;
use super::output::warn;
use crate::cluster::Api;
use crate::config::Config;

const LOOKS_FOR_TOKEN: usize = 40;
const TIME_BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// PostgreSQL cuts a role's name at 63 bytes.
const MAX_NAME_BYTES: usize = 53;
/// For two replicas of both containers, during a rolling update.
const CONNECTION_LIMIT: u32 = 16;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate spoke edge --hub-url https://hub.example.com:6443 \\
    --database 'postgres://db.example.com/driftgate?sslmode=verify-full'")]
pub struct Args {
    /// As the chart's hub.spokes has it
    name: String,
    /// The hub's API server, as the spoke reaches it
    #[arg(long, value_name = "URL")]
    hub_url: Uri,
    /// The hub's PostgreSQL, as the spoke reaches it, without a user
    #[arg(long, value_name = "URL")]
    database: String,
    /// Another name or server URL that Applications use for it. May be repeated [default: from Argo CD's cluster Secret]
    #[arg(long, value_name = "NAME")]
    alias: Vec<String>,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Setup {
    sql: String,
    kubeconfig: String,
    ledger_url: String,
    values: String,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let name = args.name.trim();
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte));
    ensure!(
        is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
        "name the spoke with up to {MAX_NAME_BYTES} lower-case letters, digits and dashes, and give its URL as --alias"
    );
    ensure!(
        args.hub_url.scheme_str() == Some("https"),
        "write --hub-url like https://hub.example.com:6443"
    );
    let role = format!("driftgate_{name}");
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
    let password = hex::encode(random);
    let ledger_url = with_user(args.database.trim(), &role, &password)?;

    let config = global.config()?;
    let api = global.api().await?;
    let token = token(&api, &config, name).await?;
    let mut aliases = BTreeSet::from_iter(args.alias);
    aliases.extend(names_in_argocd(&api, &config, name, &aliases).await);
    aliases.remove(name);
    if aliases.is_empty() {
        warn("no server URL of this cluster is known: if Applications use one, give it as --alias");
    }
    let values = json!({
        "spoke": {"cluster": name, "kubeconfigSecret": "hub"},
        "ledger": {"postgres": {"urlSecret": "ledger"}},
        "argocd": {"namespace": config.argocd_namespace},
        "config": {"clusterAliases": aliases},
    });
    let setup = Setup {
        sql: sql(&role, &password, name),
        kubeconfig: serde_saphyr::to_string(&kubeconfig(&args.hub_url, &token).context("its token is not text")?)?,
        ledger_url,
        values: serde_saphyr::to_string(&values)?,
    };
    global.output.print(&setup, text)?;
    Ok(ExitCode::SUCCESS)
}

fn with_user(database: &str, role: &str, password: &str) -> anyhow::Result<String> {
    match database.split_once("://") {
        Some((scheme @ ("postgres" | "postgresql"), rest)) if !rest.contains('@') => {
            Ok(format!("{scheme}://{role}:{password}@{rest}"))
        }
        _ => bail!("write --database like postgres://db.example.com/driftgate?sslmode=verify-full, without a user"),
    }
}

/// It can be run again, which changes the password.
fn sql(role: &str, password: &str, cluster: &str) -> String {
    format!(
        "DO $$ BEGIN CREATE ROLE \"{role}\"; EXCEPTION WHEN duplicate_object THEN NULL; END $$;\n\
        ALTER ROLE \"{role}\" LOGIN PASSWORD '{password}' CONNECTION LIMIT {CONNECTION_LIMIT};\n\
        SELECT driftgate_confine('{role}', '{cluster}');\n"
    )
}

/// The Secret with the token of the spoke's ServiceAccount. It makes one if there is none.
async fn token(api: &Api, config: &Config, spoke: &str) -> anyhow::Result<Secret> {
    let name = format!("{}-spoke-{spoke}", config.registration.name);
    let namespace = format!("/api/v1/namespaces/{}", config.namespace);
    ensure!(
        api.get(&format!("{namespace}/serviceaccounts/{name}")).await?.is_some(),
        "there is no ServiceAccount {name}: add {spoke} to the chart's hub.spokes, and upgrade the hub"
    );
    let path = format!("{namespace}/secrets/{name}");
    if api.get(&path).await?.is_none() {
        let metadata = json!({"name": name, "annotations": {"kubernetes.io/service-account.name": name}});
        let secret = json!({"type": "kubernetes.io/service-account-token", "metadata": metadata});
        api.create(&format!("{namespace}/secrets"), &secret).await?;
    }
    for _ in 0..LOOKS_FOR_TOKEN {
        if let Some(secret) = api
            .get_as(&path)
            .await?
            .filter(|secret| field(secret, "token").is_some())
        {
            return Ok(secret);
        }
        tokio::time::sleep(TIME_BETWEEN_LOOKS).await;
    }
    bail!("the Secret {name} has got no token: check that the hub's controller manager runs")
}

fn field<'s>(secret: &'s Secret, key: &str) -> Option<&'s str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

fn kubeconfig(hub_url: &Uri, token: &Secret) -> Option<Value> {
    let authority = field(token, "ca.crt").map(|pem| BASE64_STANDARD.encode(pem));
    let server = hub_url.to_string();
    Some(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "hub", "cluster": {"server": server.trim_end_matches('/'), "certificate-authority-data": authority}}],
        "users": [{"name": "spoke", "user": {"token": field(token, "token")?}}],
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "spoke"}}],
        "current-context": "hub",
    }))
}

/// The name and the server of each of Argo CD's clusters that has this name or one of the aliases.
async fn names_in_argocd(api: &Api, config: &Config, name: &str, aliases: &BTreeSet<String>) -> Vec<String> {
    let mut found = Vec::new();
    let add = |text: &str| {
        let secret: Secret = serde_json::from_str(text).unwrap_or_default();
        let labels = secret.metadata.labels.as_ref();
        let is_cluster = labels
            .and_then(|labels| labels.get("argocd.argoproj.io/secret-type"))
            .is_some_and(|kind| kind == "cluster");
        let names: Vec<_> = ["name", "server"]
            .iter()
            .filter_map(|key| field(&secret, key))
            .collect();
        if is_cluster && names.iter().any(|known| *known == name || aliases.contains(*known)) {
            found.extend(names.into_iter().map(str::to_owned));
        }
    };
    if let Err(error) = api
        .list(&format!("/api/v1/namespaces/{}/secrets", config.argocd_namespace), add)
        .await
    {
        warn(&format!("Argo CD's cluster Secrets cannot be read: {error}"));
    }
    found
}

fn text(
    Setup {
        sql,
        kubeconfig,
        ledger_url,
        values,
    }: &Setup,
) -> String {
    format!(
        "# This holds two credentials. Keep it out of git.\n\n\
        # 1. Run this in the ledger's database, as a role that may create roles and owns the tables.\n{sql}\n\
        # 2. On the spoke, make the Secret `hub` with this as its key `kubeconfig`.\n{kubeconfig}\n\
        # 3. On the spoke, make the Secret `ledger` with this as its key `url`.\n{ledger_url}\n\n\
        # 4. Install the chart there with these values, beside your image.\n{values}"
    )
}
