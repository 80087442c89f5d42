//! Runs a kubeconfig's exec plugin, such as `aws eks get-token`.

use std::io::{ErrorKind, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

/// A person may have to log in with a browser.
const TIMEOUT: Duration = Duration::from_mins(5);

/// The `status` of an ExecCredential: a token, a certificate in PEM, or both.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

impl Credential {
    /// Plugins in Go print what they leave unset as an empty string, or as a time in the year 1.
    fn without_zero_values(mut self) -> Self {
        self.token.take_if(|token| token.is_empty());
        self.client_certificate_data.take_if(|pem| pem.is_empty());
        self.expiration_timestamp.take_if(|time| *time < Timestamp::UNIX_EPOCH);
        self
    }
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

/// What the plugin says on standard error goes to the user. An error never quotes its standard output.
pub(super) async fn run(plugin: &ExecConfig) -> Result<Credential> {
    let program = plugin.command.as_deref().context("the exec plugin has no command")?;
    let child = command(program, plugin).spawn().map_err(|error| {
        if error.kind() == ErrorKind::NotFound {
            let hint = plugin.install_hint.as_deref().unwrap_or("Put it on PATH.");
            anyhow!("the kubeconfig's exec plugin {program} is not installed. {hint}")
        } else {
            anyhow!("cannot run the kubeconfig's exec plugin {program}: {error}")
        }
    })?;
    let output = tokio::time::timeout(TIMEOUT, child.wait_with_output()).await;
    let output = output.map_err(|_| anyhow!("the kubeconfig's exec plugin {program} did not end in 5 minutes"))??;
    ensure!(
        output.status.success(),
        "the kubeconfig's exec plugin {program} failed ({}): log in again",
        output.status
    );
    let printed = serde_saphyr::from_slice::<ExecCredential>(&output.stdout).ok();
    printed
        .map(|printed| printed.status.without_zero_values())
        .filter(|credential| credential.token.is_some() || credential.client_certificate_data.is_some())
        .with_context(|| format!("the kubeconfig's exec plugin {program} printed no token and no certificate"))
}

fn command(program: &str, plugin: &ExecConfig) -> Command {
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": is_interactive, "cluster": cluster},
    });
    let variables = plugin.env.iter().flatten();
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    command
}
