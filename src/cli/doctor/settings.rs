//! Whether the settings in force are those that the admin wrote, and mean something.

use anyhow::Result;

use super::finding::Finding;
use super::installation::{Installation, charts_config};
use crate::config::{self, FullConfig};

pub(super) async fn check(installation: &Installation) -> Result<Vec<Finding>> {
    let Ok((_, status)) = &installation.server else {
        return Ok(Vec::new());
    };
    let file = &status.config_file;
    let mut findings = Vec::new();
    if let Some(why) = &file.refusal {
        findings.push(Finding::warning(
            format!("the last good settings hold: {why}"),
            "correct the file, before a restart has to use it",
        ));
    } else {
        findings.extend(not_yet_in_force(installation).await);
    }
    if let lagging @ 1.. = status.webhooks.with_other_settings {
        findings.push(Finding::warning(
            format!("webhooks with other settings than the sidecar: {lagging}"),
            "give the kubelet up to two minutes to reach each pod. Then read the webhooks' logs",
        ));
    }
    if file.is_empty {
        findings.push(Finding::warning(
            "the config file is empty, so every setting has its default",
            "check what wrote it. If you want the defaults, write {}",
        ));
    }
    if !file.awaiting_restart.is_empty() {
        findings.push(Finding::warning(
            format!("these changes are not in force: {}", file.awaiting_restart.join(", ")),
            "restart driftgate",
        ));
    }
    findings.extend(status.unmatched_scopes.iter().map(|index| {
        Finding::warning(
            format!("scopes[{index}] matches no Application"),
            "check its projects, apps, labels and namespaces: all that are given must hold",
        )
    }));
    if findings.is_empty() {
        let config = &installation.config;
        findings.push(Finding::ok(format!(
            "guard: {}; scopes: {}",
            config.default_guard_mode(),
            config.base.scopes.len()
        )));
    }
    Ok(findings)
}

/// After `helm upgrade`, the kubelet takes a while to update the file from its ConfigMap.
async fn not_yet_in_force(Installation { api, config, .. }: &Installation) -> Option<Finding> {
    let wanted = FullConfig::load(Some(&charts_config(api, config).await?), []).ok()?;
    let mut keys = config.differing_keys(&wanted);
    keys.retain(|key| config::is_reloaded(key));
    if keys.is_empty() {
        return None;
    }
    Some(Finding::warning(
        format!(
            "the ConfigMap has values that are not in force yet: {}",
            keys.join(", ")
        ),
        "give the kubelet up to two minutes to pass them on. A variable in the chart's `env` wins over them",
    ))
}
