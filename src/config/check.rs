//! Refuses settings that have the right type but cannot work.

use std::time::Duration;

use super::settings::IN_CLUSTER;
use super::{AllowRule, Config, ConfigError, FullConfig, FullGuard, Ledger, Sink, SinkFormat};

const SECOND: Duration = Duration::from_secs(1);
/// The API server cuts a warning at 256 characters.
const MAX_LINK_BYTES: usize = 200;
const MAX_SINKS: usize = 64;

/// The first problem, with its key and its fix.
pub(super) fn check(config: &Config) -> Result<(), ConfigError> {
    for (key, name) in [
        ("namespace", &config.namespace),
        ("argocdNamespace", &config.argocd_namespace),
        ("registration.name", &config.registration.name),
    ] {
        require(
            key,
            is_dns_label(name),
            "use up to 63 lower-case letters, digits and dashes",
        )?;
    }
    require(
        "tlsKey",
        config.tls_cert.is_some() == config.tls_key.is_some(),
        "give both tlsCert and tlsKey, or neither",
    )?;
    if let Some(url) = &config.url {
        require("url", has_scheme(url, &["https://"]), "it must begin with https://")?;
    }
    if let Some(url) = &config.argocd_url {
        require(
            "argocdUrl",
            has_scheme(url, &["https://", "http://"]),
            "it must begin with https:// or http://",
        )?;
    }
    if config.is_spoke() {
        require(
            "cluster",
            !IN_CLUSTER.contains(&config.cluster.as_str()),
            "with argocdKubeconfig, give the name or server URL that Argo CD knows this cluster by",
        )?;
    }
    check_ledger(&config.ledger)?;
    require(
        "registration.timeout",
        (SECOND..=30 * SECOND).contains(&config.registration.timeout.0),
        "use 1s to 30s",
    )?;
    require(
        "registration.apiGroups",
        !config.registration.api_groups.is_empty(),
        "list some groups, or \"*\"",
    )?;
    if let Some(every) = config.refresh.every {
        require(
            "refresh.every",
            every.0 >= SECOND,
            "use at least 1s, or leave it out to turn it off",
        )?;
    }
    Ok(())
}

pub(super) fn check_full_sections(config: &FullConfig) -> Result<(), ConfigError> {
    let seconds = config.pause_period().0.as_secs();
    require(
        "pause.for",
        (1..=7 * 24 * 3600).contains(&seconds),
        "give a time from 1s to 7d",
    )?;
    require("rescue.stall", config.cures.rescue.stall.0 >= SECOND, "use at least 1s")?;
    require("ledger.seal", config.seal_interval.0 >= SECOND, "use at least 1s")?;
    check_guard("guard", &config.guard)?;
    for (index, scope) in config.scopes.iter().enumerate() {
        if let Some(guard) = &scope.guard {
            check_guard(&format!("scopes[{index}].guard"), guard)?;
        }
    }
    check_reach(config)
}

fn check_reach(config: &FullConfig) -> Result<(), ConfigError> {
    let sinks = &config.reach.notify;
    let on_the_hub = "set it on the hub, which does this for its spokes too";
    if config.is_spoke() {
        require("notify", sinks.is_empty(), on_the_hub)?;
        require("extension", config.reach.extension.token_file.is_none(), on_the_hub)?;
    }
    require("notify", sinks.len() <= MAX_SINKS, "list at most 64 sinks")?;
    for (index, sink) in sinks.iter().enumerate() {
        let key = format!("notify[{index}]");
        check_sink(&key, sink)?;
        let is_taken = sinks.iter().take(index).any(|earlier| earlier.name == sink.name);
        require(&format!("{key}.name"), !is_taken, "an earlier sink has this name")?;
    }
    Ok(())
}

fn check_sink(key: &str, sink: &Sink) -> Result<(), ConfigError> {
    let is_url = |text: &str| has_scheme(text.trim(), &["https://", "http://"]);
    let is_link = |link: &String| {
        let rest = link.replace("{id}", "").replace("{app}", "");
        let has_markup = rest.contains(['{', '}', '<', '>', '|']) || rest.contains(char::is_whitespace);
        is_url(link) && link.len() <= MAX_LINK_BYTES && !has_markup
    };
    require(
        key,
        sink.url.is_some() != sink.url_file.is_some(),
        "give either url or urlFile",
    )?;
    require(
        &format!("{key}.name"),
        is_dns_label(&sink.name),
        "use up to 63 lower-case letters, digits and dashes",
    )?;
    require(
        &format!("{key}.url"),
        sink.url.as_deref().is_none_or(is_url),
        "it must begin with https:// or http://",
    )?;
    require(
        &format!("{key}.urlFile"),
        !sink.url_file.iter().any(|path| is_url(&path.to_string_lossy())),
        "give the path of a file that holds the URL",
    )?;
    require(
        &format!("{key}.signingKeyFile"),
        sink.signing_key_file.is_none() || sink.format == SinkFormat::Json,
        "only the format json is signed",
    )?;
    require(
        &format!("{key}.link"),
        sink.link.iter().all(is_link),
        "give a URL of up to 200 characters, in which only {id} and {app} are filled in",
    )
}

fn check_guard(key: &str, guard: &FullGuard) -> Result<(), ConfigError> {
    for (index, rule) in guard.allow.iter().enumerate() {
        require(
            &format!("{key}.allow[{index}]"),
            *rule != AllowRule::default(),
            "it would allow every write: give it users, groups, kinds or paths",
        )?;
    }
    let is_link = |link: &String| has_scheme(link, &["https://", "http://"]) && link.len() <= MAX_LINK_BYTES;
    require(
        &format!("{key}.link"),
        guard.link.iter().all(is_link),
        "give a URL of up to 200 characters that begins with https:// or http://",
    )
}

fn check_ledger(ledger: &Ledger) -> Result<(), ConfigError> {
    require(
        "ledger.url",
        has_scheme(&ledger.url, &["sqlite://", "postgres://", "postgresql://"]),
        "use sqlite://PATH or postgres://USER@HOST/DATABASE",
    )?;
    require(
        "ledger.wait",
        ledger.wait.0 <= SECOND,
        "it delays writes to the cluster: use at most 1s",
    )?;
    require(
        "ledger.retention",
        ledger.retention.0 >= SECOND,
        "use at least 1s; the default is 400d",
    )?;
    require("ledger.maxSize", ledger.max_size.0 >= 1 << 20, "use at least 1Mi")?;
    require(
        "ledger.queue",
        (64 << 10..=1 << 30).contains(&ledger.queue.0),
        "use 64Ki to 1Gi",
    )
}

fn require(key: &str, is_valid: bool, fix: &str) -> Result<(), ConfigError> {
    if is_valid {
        Ok(())
    } else {
        Err(ConfigError::at_key(key, fix))
    }
}

fn has_scheme(url: &str, schemes: &[&str]) -> bool {
    schemes.iter().any(|scheme| url.starts_with(scheme))
}

/// Whether it has the length and the characters of a Namespace's name.
pub(crate) fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
