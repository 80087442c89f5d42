//! Gives a client its user's credentials, and renews a token that expires.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderValue, Request, header};
use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use kube::config::{AuthInfo, ExecConfig};
use serde_json::Value;
use tokio::sync::Mutex;

use super::plugin::{self, Credential};

/// A token is renewed this long before it expires, so that it outlasts the request that carries it.
const RENEW_EARLY: SignedDuration = SignedDuration::from_secs(10);
/// How long a file's token is used before the file is read again.
const FILE_LIFETIME: SignedDuration = SignedDuration::from_mins(1);

pub(super) async fn client(mut config: kube::Config) -> Result<kube::Client> {
    check_oidc(&config.auth_info, Timestamp::now())?;
    let Some(source) = TokenSource::take_from(&mut config.auth_info) else {
        return Ok(config.try_into()?);
    };
    let credential = source.fetch().await?;
    if let (Some(certificate), Some(key)) = (&credential.client_certificate_data, &credential.client_key_data) {
        let user = &mut config.auth_info;
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    let namespace = config.default_namespace.clone();
    let inner = kube::Client::try_from(config)?;
    if credential.token.is_none() {
        return Ok(inner);
    }
    let token = Arc::new(Token {
        source,
        current: Mutex::new(credential),
    });
    let authorized = tower::service_fn(move |mut request: Request<Body>| {
        let token = token.clone();
        let inner = inner.clone();
        async move {
            request
                .headers_mut()
                .insert(header::AUTHORIZATION, token.header().await?);
            Ok::<_, tower::BoxError>(inner.send(request).await?)
        }
    });
    Ok(kube::Client::new(authorized, namespace))
}

/// Renewing the token here could spend the refresh token, which only kubectl writes back to the file.
fn check_oidc(user: &AuthInfo, now: Timestamp) -> Result<()> {
    let Some(provider) = user.auth_provider.as_ref().filter(|provider| provider.name == "oidc") else {
        return Ok(());
    };
    let token = provider.config.get("id-token");
    ensure!(
        token.is_some_and(|token| expiry(token).is_none_or(|expiry| expiry > now)),
        "the kubeconfig's OIDC token has expired: run any kubectl command, which renews it"
    );
    Ok(())
}

fn expiry(json_web_token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(json_web_token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims.get("exp")?.as_i64()?).ok()
}

enum TokenSource {
    File(String),
    Plugin(Box<ExecConfig>),
}

impl TokenSource {
    /// What is left in `user` never changes, and kube sends that.
    fn take_from(user: &mut AuthInfo) -> Option<Self> {
        let plugin = user.exec.take();
        if let Some(path) = user.token_file.take() {
            // As with kubectl, the file wins over a token beside it.
            if user.token.is_none() || std::path::Path::new(&path).exists() {
                user.token = None;
                return Some(Self::File(path));
            }
        }
        let has_token = user.token.is_some() || user.password.is_some() || user.auth_provider.is_some();
        let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
        if has_token || has_certificate {
            return None;
        }
        plugin.map(|plugin| Self::Plugin(Box::new(plugin)))
    }

    async fn fetch(&self) -> Result<Credential> {
        match self {
            Self::Plugin(plugin) => plugin::run(plugin).await,
            Self::File(path) => {
                let token = tokio::fs::read_to_string(path).await;
                Ok(Credential {
                    token: Some(token.with_context(|| format!("cannot read the token file {path}"))?),
                    expiration_timestamp: Timestamp::now().checked_add(FILE_LIFETIME).ok(),
                    ..Credential::default()
                })
            }
        }
    }
}

struct Token {
    source: TokenSource,
    /// It is locked during a renewal, so that requests which meet there run the plugin once.
    current: Mutex<Credential>,
}

impl Token {
    async fn header(&self) -> Result<HeaderValue> {
        let mut current = self.current.lock().await;
        let expiry = current.expiration_timestamp.unwrap_or(Timestamp::MAX);
        if Timestamp::now().duration_until(expiry) < RENEW_EARLY {
            match (self.source.fetch().await, &self.source) {
                (Ok(renewed), _) => *current = renewed,
                // The file may have been removed on purpose after the start, and its token may still be good.
                (Err(_), TokenSource::File(_)) => {}
                (Err(error), TokenSource::Plugin(_)) => return Err(error),
            }
        }
        let header = HeaderValue::try_from(format!(
            "Bearer {}",
            current.token.as_deref().unwrap_or_default().trim()
        ));
        let mut header = header.context("the kubeconfig's token is not one line")?;
        header.set_sensitive(true);
        Ok(header)
    }
}
