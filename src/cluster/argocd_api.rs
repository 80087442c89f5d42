//! Argo CD's own API, for the one thing that the cluster does not hold: what git declares now.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use http::header::{AUTHORIZATION, HeaderValue};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::http_client::{self, read_authorities};
use super::is_safe_in_url;
use crate::argocd::{AppId, Application};
use crate::config::Config;
use crate::entry::ObjectRef;

/// The variable that Argo CD's own CLI reads.
const TOKEN_VARIABLE: &str = "ARGOCD_AUTH_TOKEN";
/// On a cache miss, Argo CD compares the app before it answers.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// None of these quotes Argo CD's answer, which can hold a manifest.
#[derive(Debug, thiserror::Error)]
pub enum ArgoCdError {
    #[error("--argocd-url is not a plain address: write it like https://argocd-server.argocd, with no user or query")]
    BadUrl,
    #[error("cannot read a PEM certificate from --argocd-ca {}: {reason}", path.display())]
    BadCa { path: PathBuf, reason: String },
    #[error("{TOKEN_VARIABLE} has characters that no token has: set it to the token alone")]
    MalformedToken,
    #[error("Argo CD wants a token: set {TOKEN_VARIABLE} to one from `argocd account generate-token`")]
    NoToken,
    #[error("the token in {TOKEN_VARIABLE} has expired: make a new one with `argocd account generate-token`")]
    ExpiredToken,
    #[error("Argo CD refuses the token in {TOKEN_VARIABLE}: make a new one with `argocd account generate-token`")]
    RefusedToken,
    #[error(
        "the token in {TOKEN_VARIABLE} may not read {0}, or Argo CD has no such app: \
         add `p, ACCOUNT, applications, get, */*, allow` to policy.csv in argocd-rbac-cm"
    )]
    Forbidden(AppId),
    #[error("argocd-server does not serve the namespace of {0}: add it to its --application-namespaces")]
    NamespaceNotServed(AppId),
    #[error("Argo CD has no stored comparison of {0}: run `argocd app get {0} --hard-refresh`")]
    NotCompared(AppId),
    #[error("the certificate of {url} is not trusted ({reason}): give its CA with --argocd-ca, and use a name it has")]
    Untrusted { url: String, reason: String },
    #[error("{0} redirects: give --argocd-url the final address, usually with https://")]
    Redirected(String),
    #[error("cannot reach Argo CD at {url}: {reason}")]
    Unreachable { url: String, reason: String },
    #[error("{url} answered {status}, not as Argo CD's API does: check --argocd-url and the log of argocd-server")]
    Unexpected { url: String, status: StatusCode },
}

/// One resource in Argo CD's last comparison. Each state is JSON text, with a Secret's values turned to plus signs.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ManagedResource {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// What git declares. None if git no longer has the resource.
    #[serde(rename = "targetState", deserialize_with = "state")]
    pub target: Option<String>,
    /// The object from Argo CD's cache. None if it does not exist.
    #[serde(rename = "liveState", deserialize_with = "state")]
    pub live: Option<String>,
    /// The live object, less what is ignored.
    #[serde(rename = "normalizedLiveState", deserialize_with = "state")]
    pub normalized_live: Option<String>,
    /// What Argo CD expects a sync to make of it.
    #[serde(rename = "predictedLiveState", deserialize_with = "state")]
    pub predicted_live: Option<String>,
}

fn state<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.filter(|text| !matches!(text.as_str(), "" | "null")))
}

pub struct ArgoCdApi {
    client: kube::Client,
    url: String,
    authorization: Option<HeaderValue>,
}

impl ArgoCdApi {
    /// None unless `--argocd-url` is set. It reads the CA file, so make one for each task and a renewal is seen.
    pub fn from_config(config: &Config) -> Result<Option<Self>, ArgoCdError> {
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        config
            .argocd_url
            .as_deref()
            .map(|url| Self::new(url, config.argocd_ca.clone(), token.trim()))
            .transpose()
    }

    fn new(url: &str, ca: Option<PathBuf>, token: &str) -> Result<Self, ArgoCdError> {
        let url = url.trim_end_matches('/').to_owned();
        let is_plain = |uri: &Uri| {
            uri.query().is_none()
                && uri
                    .authority()
                    .is_some_and(|authority| !authority.as_str().contains('@'))
        };
        let server = url.parse().ok().filter(is_plain).ok_or(ArgoCdError::BadUrl)?;
        let read = |path: PathBuf| read_authorities(&path).map_err(|reason| ArgoCdError::BadCa { path, reason });
        let settings = http_client::settings(server, ca.map(read).transpose()?);
        let client = kube::Client::try_from(settings).map_err(|error| failure(&url, &error))?;
        let authorization = if token.is_empty() { None } else { Some(bearer(token)?) };
        Ok(Self {
            client,
            url,
            authorization,
        })
    }

    /// Every resource of the app but its hooks, as of Argo CD's last comparison.
    pub async fn managed_resources(&self, app: &AppId) -> Result<Vec<ManagedResource>, ArgoCdError> {
        #[derive(Deserialize)]
        struct Answer {
            items: Option<Vec<ManagedResource>>,
        }

        let answer: Answer = self.ask(app, "managed-resources", &[]).await?;
        Ok(answer.items.unwrap_or_default())
    }

    /// What the app's sources render at these revisions, hooks included.
    pub(crate) async fn manifests(&self, app: &Application, revisions: &[String]) -> Result<Vec<Value>, ArgoCdError> {
        #[derive(Deserialize)]
        struct Answer {
            manifests: Option<Vec<String>>,
        }

        let mut query = Vec::new();
        for (position, revision) in (1..).zip(revisions) {
            if app.multi_source {
                query.extend([
                    ("sourcePositions", format!("{position}")),
                    ("revisions", revision.clone()),
                ]);
            } else {
                query.push(("revision", revision.clone()));
            }
        }
        let answer: Answer = self.ask(&app.id, "manifests", &query).await?;
        let texts = answer.manifests.iter().flatten();
        Ok(texts.filter_map(|text| serde_json::from_str(text).ok()).collect())
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        app: &AppId,
        part: &str,
        query: &[(&str, String)],
    ) -> Result<T, ArgoCdError> {
        if !is_safe_in_url(app.name()) || !is_safe_in_url(app.namespace()) {
            return Err(ArgoCdError::Forbidden(app.clone()));
        }
        let query = [&[("appNamespace", app.namespace().to_owned())], query].concat();
        let query = serde_urlencoded::to_string(query).unwrap_or_default();
        let path = format!("/api/v1/applications/{}/{part}?{query}", app.name());
        let timed_out = |_| ArgoCdError::Unreachable {
            url: self.url.clone(),
            reason: format!("no answer in {TIMEOUT:?}"),
        };
        let (status, body) = tokio::time::timeout(TIMEOUT, self.get(&path))
            .await
            .map_err(timed_out)??;
        match serde_json::from_slice(&body) {
            Ok(answer) if status.is_success() => Ok(answer),
            _ => Err(self.refusal(app, status, &String::from_utf8_lossy(&body))),
        }
    }

    async fn get(&self, path: &str) -> Result<(StatusCode, hyper::body::Bytes), ArgoCdError> {
        let mut request = Request::get(path)
            .body(Vec::new().into())
            .map_err(|_| ArgoCdError::BadUrl)?;
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let (head, body) = self
            .client
            .send(request)
            .await
            .map_err(|error| failure(&self.url, &error))?
            .into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES)
            .collect()
            .await
            .map_err(|error| failure(&self.url, &*error))?;
        Ok((head.status, body.to_bytes()))
    }

    fn refusal(&self, app: &AppId, status: StatusCode, body: &str) -> ArgoCdError {
        match status {
            StatusCode::UNAUTHORIZED if self.authorization.is_none() => ArgoCdError::NoToken,
            StatusCode::UNAUTHORIZED if body.contains("expired") => ArgoCdError::ExpiredToken,
            StatusCode::UNAUTHORIZED => ArgoCdError::RefusedToken,
            _ if status.is_redirection() => ArgoCdError::Redirected(self.url.clone()),
            _ if body.contains("is not permitted") => ArgoCdError::NamespaceNotServed(app.clone()),
            StatusCode::FORBIDDEN => ArgoCdError::Forbidden(app.clone()),
            _ if body.contains("key is missing") => ArgoCdError::NotCompared(app.clone()),
            _ => ArgoCdError::Unexpected {
                url: self.url.clone(),
                status,
            },
        }
    }
}

fn bearer(token: &str) -> Result<HeaderValue, ArgoCdError> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| ArgoCdError::MalformedToken)?;
    value.set_sensitive(true);
    Ok(value)
}

fn failure(url: &str, error: &(dyn Error + 'static)) -> ArgoCdError {
    let url = url.to_owned();
    let reason = http_client::innermost(error);
    if reason.contains("certificate") {
        ArgoCdError::Untrusted { url, reason }
    } else {
        ArgoCdError::Unreachable { url, reason }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_state_is_none() {
        let item = r#"{"kind":"Secret","name":"db","targetState":"null","liveState":"{}","modified":true}"#;
        let item: ManagedResource = serde_json::from_str(item).unwrap();
        assert_eq!(
            (&*item.object.name, item.target, item.live.as_deref()),
            ("db", None, Some("{}"))
        );
    }

    #[tokio::test]
    async fn bad_settings_are_named_and_never_quoted() {
        let error = |url, ca, token| ArgoCdApi::new(url, ca, token).err().unwrap().to_string();
        let empty = tempfile::NamedTempFile::new().unwrap();
        for (error, names) in [
            (error("https://admin:hunter2@argocd.test", None, ""), "--argocd-url"),
            (error("http://argocd.test", None, "hunter2\nhunter2"), TOKEN_VARIABLE),
            (
                error("https://argocd.test", Some(empty.path().into()), ""),
                "--argocd-ca",
            ),
        ] {
            assert!(error.contains(names) && !error.contains("hunter2"), "{error}");
        }
    }
}
