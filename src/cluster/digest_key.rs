//! The key of the ledger's digests. It lives in a Secret, so that a copy of the ledger helps nobody guess a value.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Api, ApiError, ApiResult, random};
use crate::config::Config;
use crate::fields::DigestKey;

const MAX_TRIES: usize = 60;

/// The key that all replicas share. Where the API server refuses that, one for this process alone.
pub(crate) async fn load(api: &Api, config: &Config) -> anyhow::Result<DigestKey> {
    let own_key = DigestKey(random()?);
    let mut tries = 1;
    loop {
        match get_or_create(api, config, own_key).await {
            Ok(key) => return Ok(key),
            Err(error @ (ApiError::Refused { code: 403 | 404, .. } | ApiError::Unreadable(_))) => {
                tracing::warn!(%error, "cannot share a digest key, so some outcomes will be unknown");
                return Ok(own_key);
            }
            Err(error) if tries == MAX_TRIES || error.code() == Some(401) => return Err(error.into()),
            // Another replica has just created the Secret, so the next try reads it.
            Err(error) if error.code() == Some(409) => {}
            Err(error) => {
                tracing::warn!(%error, "waiting for the API server");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        tries += 1;
    }
}

async fn get_or_create(api: &Api, config: &Config, own_key: DigestKey) -> ApiResult<DigestKey> {
    let secrets = format!("/api/v1/namespaces/{}/secrets", config.namespace);
    let name = format!("{}-digest-key", config.registration.name);
    let path = format!("{secrets}/{name}");
    let Some(secret) = api.get_as::<Value>(&path).await? else {
        api.create(
            &secrets,
            &json!({"metadata": {"name": name}, "data": {"key": STANDARD.encode(own_key.0)}}),
        )
        .await?;
        return Ok(own_key);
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
