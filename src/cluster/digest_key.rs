//! The key of the ledger's digests. It lives in a Secret, so that a copy of the ledger helps nobody guess a value.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Api, ApiError, ApiResult};
use crate::config::Config;
use crate::fields::DigestKey;

const TRIES: usize = 60;

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    #[expect(deprecated, reason = "the provider that kube uses")]
    let generator = rustls::crypto::ring::default_provider().secure_random;
    generator
        .fill(&mut bytes)
        .map_err(|_| anyhow::anyhow!("the operating system gives no random bytes"))?;
    Ok(bytes)
}

/// The key that all replicas share. Where the API server refuses that, one for this process alone.
pub(crate) async fn load(api: &Api, config: &Config) -> anyhow::Result<DigestKey> {
    let (own, mut tries) = (DigestKey(random()?), 1);
    loop {
        match get_or_create(api, config, own).await {
            Ok(key) => return Ok(key),
            Err(error @ (ApiError::Refused { code: 403 | 404, .. } | ApiError::Unreadable(_))) => {
                tracing::warn!(%error, "cannot share a digest key, so some outcomes will be unknown");
                return Ok(own);
            }
            Err(error) if tries == TRIES || error.code() == Some(401) => return Err(error.into()),
            // Another process has just made it.
            Err(error) if error.code() == Some(409) => {}
            Err(error) => {
                tracing::warn!(%error, "waiting for the API server");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        tries += 1;
    }
}

async fn get_or_create(api: &Api, config: &Config, own: DigestKey) -> ApiResult<DigestKey> {
    let secrets = format!("/api/v1/namespaces/{}/secrets", config.namespace);
    let name = format!("{}-digest-key", config.registration.name);
    let path = format!("{secrets}/{name}");
    let Some(secret) = api.get_as::<Value>(&path).await? else {
        api.create(
            &secrets,
            &json!({"metadata": {"name": name}, "data": {"key": STANDARD.encode(own.0)}}),
        )
        .await?;
        return Ok(own);
    };
    let key = || {
        STANDARD
            .decode(secret.pointer("/data/key")?.as_str()?)
            .ok()?
            .try_into()
            .ok()
    };
    key().map(DigestKey).ok_or(ApiError::Unreadable(path))
}
