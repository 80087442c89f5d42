//! Whether Argo CD is set up for driftgate's tab: the proxy, the secret, the right to call it, and the script.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec, Secret};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::finding::Finding;
use super::installation::Installation;
use crate::cluster::is_safe_in_url;
use crate::config::parse_yaml;
use crate::web::extension::TOKEN_HEADER;
use crate::web::status::token_digest;

const PROXY_KEY: &str = "extension.config.driftgate";
const PROXY_SWITCH: &str = "server.enable.proxy.extension";
const USE_THE_VALUES: &str = "give the argo-cd chart the values in docs/argocd-ui.md";

type Data = BTreeMap<String, String>;

pub(super) async fn check(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation { config, .. } = installation;
    if config.is_spoke() {
        return Ok(Vec::new());
    }
    let settings = config_map(installation, "argocd-cm").await;
    if config.reach.extension.token_file.is_none() {
        let is_expected = settings.is_ok_and(|data| data.contains_key(PROXY_KEY)) && installation.server.is_ok();
        let off = Finding::warning(
            "Argo CD is set up for the extension, but it is off in driftgate",
            "set the chart's extension.tokenSecret",
        );
        return Ok(Vec::from_iter(Some(off).filter(|_| is_expected)));
    }
    let mut findings = Vec::new();
    match settings?.get(PROXY_KEY).and_then(|text| backend(text)) {
        Some(backend) => {
            findings.extend(address(installation, &backend.url));
            findings.extend(token(installation, &backend).await?);
        }
        None => findings.push(Finding::warning(
            format!("argocd-cm has no {PROXY_KEY} with a service"),
            USE_THE_VALUES,
        )),
    }
    let parameters = config_map(installation, "argocd-cmd-params-cm").await?;
    if parameters
        .get(PROXY_SWITCH)
        .is_none_or(|value| !value.eq_ignore_ascii_case("true"))
    {
        findings.push(Finding::warning(
            format!("argocd-cmd-params-cm does not set {PROXY_SWITCH}"),
            "set it to \"true\", and restart argocd-server",
        ));
    }
    if !may_anybody_invoke(&config_map(installation, "argocd-rbac-cm").await?) {
        findings.push(Finding::warning(
            "no role in Argo CD may call the extension, not even admin",
            "add `p, ROLE, extensions, invoke, driftgate, allow` to the policy in argocd-rbac-cm",
        ));
    }
    findings.extend(script(installation).await?);
    if findings.is_empty() {
        findings.push(Finding::ok(
            "Argo CD has the script, the proxy, the secret and a role for it",
        ));
    }
    Ok(findings)
}

/// In Argo CD's namespace. Empty if there is none.
async fn config_map(Installation { api, config, .. }: &Installation, name: &str) -> Result<Data> {
    let path = format!("/api/v1/namespaces/{}/configmaps/{name}", config.argocd_namespace);
    let found: Option<ConfigMap> = api.get_as(&path).await?;
    Ok(found.and_then(|map| map.data).unwrap_or_default())
}

#[derive(Deserialize)]
struct Backend {
    url: String,
    #[serde(default)]
    headers: Vec<Header>,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: String,
}

fn backend(text: &str) -> Option<Backend> {
    Backend::deserialize(parse_yaml(text).ok()?.first()?.pointer("/services/0")?).ok()
}

/// Only a Service's name can be judged.
fn address(Installation { config, .. }: &Installation, url: &str) -> Option<Finding> {
    let own = format!("http://{}.{}.svc", config.registration.name, config.namespace);
    let wrong = Finding::warning(
        format!("argocd-cm sends the extension's calls to {url}"),
        format!("change the url in {PROXY_KEY} to {own}:8081"),
    );
    let is_own = url.starts_with(&own) && url.trim_end_matches('/').ends_with(":8081");
    Some(wrong).filter(|_| url.contains(".svc") && !is_own)
}

async fn token(installation: &Installation, backend: &Backend) -> Result<Option<Finding>> {
    let warning = |message: String, fix: &str| Ok(Some(Finding::warning(message, fix)));
    let Some(header) = backend
        .headers
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(TOKEN_HEADER))
    else {
        return warning(format!("{PROXY_KEY} sets no header {TOKEN_HEADER}"), USE_THE_VALUES);
    };
    let Some(reference) = header.value.strip_prefix('$') else {
        return warning(
            format!("{PROXY_KEY} has the token itself, and not a Secret's name"),
            USE_THE_VALUES,
        );
    };
    let (name, key) = reference.split_once(':').unwrap_or(("argocd-secret", reference));
    anyhow::ensure!(is_safe_in_url(name), "{name} is not the name of a Secret");
    let namespace = &installation.config.argocd_namespace;
    let path = format!("/api/v1/namespaces/{namespace}/secrets/{name}");
    let secret: Secret = installation.api.get_as(&path).await?.unwrap_or_default();
    let Some(token) = secret.data.as_ref().and_then(|data| data.get(key)) else {
        let message = format!("there is no Secret {namespace}/{name} with the key {key}");
        return warning(message, "create it with driftgate's token, and restart argocd-server");
    };
    let labels = secret.metadata.labels.unwrap_or_default();
    if labels
        .get("app.kubernetes.io/part-of")
        .is_none_or(|value| value != "argocd")
    {
        let message = format!("Argo CD ignores the Secret {namespace}/{name}");
        return warning(
            message,
            "label it app.kubernetes.io/part-of=argocd, and restart argocd-server",
        );
    }
    let Ok((_, status)) = &installation.server else {
        anyhow::bail!("driftgate does not answer");
    };
    match &status.extension_token_digest {
        None => warning(
            "driftgate cannot read its own copy of the token".into(),
            "create the Secret that extension.tokenSecret names, with the key token",
        ),
        Some(digest) if *digest != token_digest(&String::from_utf8_lossy(&token.0)) => warning(
            format!("the Secret {namespace}/{name} has another token than driftgate"),
            "make the two the same, and restart argocd-server",
        ),
        Some(_) => Ok(None),
    }
}

/// Argo CD joins `policy.csv` and every `policy.NAME.csv`.
fn may_anybody_invoke(rbac: &Data) -> bool {
    let allows = |line: &str| match line.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        ["p", _, resource, action, name, "allow"] => {
            let wanted = [(resource, "extensions"), (action, "invoke"), (name, "driftgate")];
            wanted
                .into_iter()
                .all(|(glob, word)| WildMatch::new(glob).matches(word))
        }
        _ => false,
    };
    let mut policies = rbac
        .iter()
        .filter(|(key, _)| WildMatch::new("policy.*csv").matches(key));
    policies.any(|(_, text)| text.lines().any(allows))
}

/// None if argocd-server has the script, or is no Deployment here.
async fn script(installation: &Installation) -> Result<Option<Finding>> {
    let Installation { api, config, .. } = installation;
    let name = format!("{}-extension", config.registration.name);
    let path = format!(
        "/apis/apps/v1/namespaces/{}/deployments?labelSelector=app.kubernetes.io/component%3Dserver",
        config.argocd_namespace
    );
    let mut servers = Vec::new();
    api.list(&path, |text| servers.extend(serde_json::from_str::<Deployment>(text)))
        .await?;
    let pods: Vec<_> = servers
        .into_iter()
        .filter_map(|server| server.spec?.template.spec)
        .collect();
    if pods.is_empty() {
        return Ok(None);
    }
    if !pods.iter().any(|pod| mounts_as_extension(pod, &name)) {
        let message = format!("argocd-server does not mount the ConfigMap {name} under /tmp/extensions");
        return Ok(Some(Finding::warning(message, USE_THE_VALUES)));
    }
    let missing = Finding::warning(
        format!(
            "there is no ConfigMap {}/{name} with the script",
            config.argocd_namespace
        ),
        "driftgate's chart makes it, in its argocd.namespace",
    );
    Ok(config_map(installation, &name).await?.is_empty().then_some(missing))
}

fn mounts_as_extension(pod: &PodSpec, config_map: &str) -> bool {
    let volumes = pod.volumes.iter().flatten();
    let mut volumes = volumes.filter(|volume| volume.config_map.as_ref().is_some_and(|map| map.name == config_map));
    volumes.any(|volume| {
        let mut mounts = pod.containers.iter().flat_map(|it| it.volume_mounts.iter().flatten());
        mounts.any(|mount| mount.name == volume.name && mount.mount_path.starts_with("/tmp/extensions"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_allows_this_extension_counts() {
        for (key, line, expected) in [
            ("policy.csv", "p, role:dev, extensions, invoke, driftgate, allow", true),
            (
                "policy.ours.csv",
                "g, a, role:dev\r\np,role:dev,extensions,*,*,allow\r\n",
                true,
            ),
            (
                "policy.csv",
                "# p, role:dev, extensions, invoke, driftgate, allow",
                false,
            ),
            ("policy.csv", "p, role:dev, extensions, invoke, metrics, allow", false),
            ("policy.csv", "p, role:dev, extensions, invoke, driftgate, deny", false),
            (
                "policy.default",
                "p, role:dev, extensions, invoke, driftgate, allow",
                false,
            ),
        ] {
            assert_eq!(
                may_anybody_invoke(&[(key.into(), line.into())].into()),
                expected,
                "{line}"
            );
        }
    }
}
