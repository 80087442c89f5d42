//! Where the certificate comes from: the admin's files, or a Secret that the replicas share.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};

use super::pair::{Chain, Pair, Pems, YEAR};
use crate::config::Config;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub fn secret_name(config: &Config) -> String {
    format!("{}-tls", config.registration.name)
}

/// The name that the API server calls, and so checks the certificate for.
pub fn host(config: &Config) -> String {
    let of_url = |url: &String| {
        Some(
            url.parse::<http::Uri>()
                .ok()?
                .host()?
                .trim_matches(['[', ']'])
                .to_owned(),
        )
    };
    config
        .url
        .as_ref()
        .and_then(of_url)
        .unwrap_or_else(|| service_host(config))
}

fn service_host(config: &Config) -> String {
    format!("{}.{}.svc", config.registration.name, config.namespace)
}

pub fn pems_of(secret: &Secret) -> Pems {
    let text = |key: &str| {
        let bytes = secret.data.as_ref().and_then(|data| data.get(key));
        bytes
            .map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned())
            .unwrap_or_default()
    };
    Pems {
        certificate: text("tls.crt"),
        key: text("tls.key"),
        ca: text("ca.crt"),
    }
}

pub(super) async fn read(path: &Path) -> Result<String> {
    let bytes = tokio::fs::read(path)
        .await
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// When the certificate in driftgate's own Secret is replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Renewal {
    OnlyIfUnusable,
    /// Also when it still works, but is near its end.
    WhenDue,
}

pub(super) enum CertificateSource {
    /// They are polled, since a watch on a file is lost when the kubelet swaps the folder's link.
    Files {
        certificate: PathBuf,
        key: PathBuf,
    },
    Secret(Box<Api<Secret>>),
}

impl CertificateSource {
    pub fn new(config: &Config, client: &kube::Client) -> Self {
        match config.tls_cert.clone().zip(config.tls_key.clone()) {
            Some((certificate, key)) => Self::Files { certificate, key },
            None => Self::Secret(Box::new(Api::namespaced(client.clone(), &config.namespace))),
        }
    }

    pub async fn load(&self, config: &Config, renewal: Renewal) -> Result<Pair> {
        match self {
            Self::Files { certificate, key } => from_files(config, certificate, key).await,
            Self::Secret(secrets) => from_secret(config, secrets, renewal)
                .await
                .with_context(|| format!("cannot use the Secret {}/{}", config.namespace, secret_name(config))),
        }
    }
}

async fn from_files(config: &Config, path: &Path, key: &Path) -> Result<Pair> {
    let certificate = read(path).await?;
    let key = read(key).await?;
    let ca = if let Some(ca) = &config.tls_ca {
        read(ca).await?
    } else {
        // cert-manager puts a `ca.crt` beside the certificate. Without one, the chain itself goes into the `caBundle`.
        let beside = read(&path.with_file_name("ca.crt")).await.ok();
        let signed = |ca: &String| Chain::parse(&certificate).is_ok_and(|chain| chain.is_trusted_by(ca.as_bytes()));
        beside.filter(signed).unwrap_or_else(|| only_certificates(&certificate))
    };
    // An admin who registers by hand may call it by any name.
    let host = if config.register { Some(host(config)) } else { None };
    Pair::check(
        Pems {
            certificate,
            key,
            ca: only_certificates(&ca),
        },
        host.as_deref(),
        Timestamp::now(),
    )
    .with_context(|| format!("cannot use the certificate {}", path.display()))
}

/// Drops all else from a PEM file. It may hold a key as well, which must not reach the public `caBundle`.
pub fn only_certificates(pem: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = pem.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    bodies.flat_map(|(body, _)| [BEGIN, body, END, "\n"]).collect()
}

async fn from_secret(config: &Config, secrets: &Api<Secret>, renewal: Renewal) -> Result<Pair> {
    let name = secret_name(config);
    let host = host(config);
    let now = Timestamp::now();
    let stored = secrets.get_opt(&name).await?;
    if let Some(secret) = &stored {
        let pair = Pair::check(pems_of(secret), Some(&host), now);
        if secret
            .labels()
            .get(MANAGED_BY)
            .is_none_or(|manager| manager != "driftgate")
        {
            return pair.context("driftgate did not make it, so leaves it alone: correct it or delete it");
        }
        if let Ok(pair) = pair
            && !(renewal == Renewal::WhenDue && pair.chain.is_due(now))
        {
            return Ok(pair);
        }
    }

    let mut hosts = vec![host.clone(), service_host(config)];
    hosts.dedup();
    // An admin who registers by hand has to register each new CA, so that one lasts ten years.
    let pems = Pems::issue(&hosts, now, if config.register { YEAR } else { YEAR * 10 })?;
    let data = [
        ("tls.crt", &pems.certificate),
        ("tls.key", &pems.key),
        ("ca.crt", &pems.ca),
    ];
    let metadata = || ObjectMeta {
        name: Some(name.clone()),
        labels: Some([(MANAGED_BY.into(), "driftgate".into())].into()),
        ..ObjectMeta::default()
    };
    let secret = Secret {
        metadata: stored.as_ref().map_or_else(metadata, |stored| stored.metadata.clone()),
        type_: Some("kubernetes.io/tls".into()),
        data: Some(
            data.map(|(key, pem)| (key.into(), ByteString(pem.clone().into_bytes())))
                .into(),
        ),
        ..Secret::default()
    };
    let written = match stored {
        Some(_) => secrets.replace(&name, &PostParams::default(), &secret).await,
        None => secrets.create(&PostParams::default(), &secret).await,
    };
    let secret = match written {
        // Another replica has just written the Secret, and all must serve the same certificate.
        Err(kube::Error::Api(status)) if status.code == 409 => secrets.get(&name).await?,
        written => written.inspect(|_| tracing::info!(secret = name, "issued a new CA and certificate"))?,
    };
    Pair::check(pems_of(&secret), Some(&host), now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_the_certificates_file_never_reaches_the_bundle() {
        let pems = Pems::issue(&["a".into()], Timestamp::now(), YEAR).unwrap();
        let combined = format!("{}{}{}", pems.certificate, pems.key, pems.ca);
        assert_eq!(only_certificates(&combined), pems.certificate + &pems.ca);
    }

    #[test]
    fn the_host_is_the_urls_or_else_the_services() {
        for (file, expected) in [("", "driftgate.driftgate.svc"), ("url: 'https://[::1]:8443/x'", "::1")] {
            assert_eq!(host(&Config::load(Some(file), []).unwrap()), expected);
        }
    }
}
