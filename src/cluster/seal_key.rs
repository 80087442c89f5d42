//! The key that signs seals. It lives in a Secret, out of the reach of whoever can write to the database.

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::Api;
use crate::config::Config;
use crate::seal::key::{PublicKey, SigningKey};

pub(crate) fn secret_name(config: &Config) -> String {
    format!("{}-seal-key", config.registration.name)
}

/// It makes one if there is none.
pub(crate) async fn load(api: &Api, config: &Config) -> anyhow::Result<SigningKey> {
    let secrets = secrets(config);
    let name = secret_name(config);
    let path = format!("{secrets}/{name}");
    if api.get(&path).await?.is_none() {
        let key = SigningKey::generate()?;
        let secret =
            json!({"metadata": {"name": name}, "stringData": {"key": key.to_pem(), "public-key": key.public_pem()}});
        match api.create(&secrets, &secret).await {
            // Another replica has been quicker.
            Err(error) if error.code() == Some(409) => {}
            answer => drop(answer?),
        }
    }
    read(api, config).await
}

/// None if there is none yet, or it cannot be read.
pub(crate) async fn public(api: &Api, config: &Config) -> Option<PublicKey> {
    read(api, config).await.ok().map(|key| key.public())
}

async fn read(api: &Api, config: &Config) -> anyhow::Result<SigningKey> {
    let name = secret_name(config);
    let secret = api.get_as::<Secret>(&format!("{}/{name}", secrets(config))).await?;
    let read = || SigningKey::from_pem(str::from_utf8(&secret?.data?.get("key")?.0).ok()?);
    read().with_context(|| format!("the Secret {name} has no Ed25519 key in PEM under `key`"))
}

fn secrets(config: &Config) -> String {
    format!("/api/v1/namespaces/{}/secrets", config.namespace)
}
