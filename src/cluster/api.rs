//! A thin client for the Kubernetes API: paths in, text out, every call bounded in time.

use std::time::Duration;

use futures::TryStreamExt;
use http::{Method, Request, header};
use http_body_util::BodyExt;
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Kubeconfig;
use crate::argocd::{AppId, names};
use crate::config::Config;
use crate::k8s::{Resource, object_url};

const TIMEOUT: Duration = Duration::from_secs(10);
/// An answer that grows past this size waits for its caller's turn, so that few large ones are in memory at once.
const MAX_SMALL_ANSWER_BYTES: usize = 128 << 10;
const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON: &str = "application/json";

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// Holds the path. The parser's own message is left out, since it may quote a value.
    #[error("the API server's answer for {0} is not what was expected")]
    Unreadable(String),
}

impl ApiError {
    /// The HTTP status, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }
}

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Clone, Copy, Debug)]
pub enum Patch {
    Merge,
    Json,
}

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub async fn connect(kubeconfig: &Kubeconfig) -> anyhow::Result<Self> {
        Ok(Self(kubeconfig.client().await?))
    }

    /// The cluster that Argo CD runs in: this one, unless it is a spoke.
    pub(crate) async fn hub(&self, config: &Config) -> anyhow::Result<Self> {
        match &config.argocd_kubeconfig {
            Some(path) => {
                Self::connect(&Kubeconfig {
                    path: Some(path.clone()),
                    context: None,
                })
                .await
            }
            None => Ok(self.clone()),
        }
    }

    /// For watches and port-forwards.
    pub fn client(&self) -> &kube::Client {
        &self.0
    }

    /// None if there is no such object.
    pub async fn get(&self, path: &str) -> ApiResult<Option<String>> {
        self.get_in_turn(path, async {}).await
    }

    /// Like [`Self::get`], but it reads the rest of a large object only once `turn` has come.
    pub(crate) async fn get_in_turn(&self, path: &str, turn: impl Future<Output = ()>) -> ApiResult<Option<String>> {
        match self
            .exchange_in_turn(request(Method::GET, path, JSON, None)?, turn)
            .await
        {
            Err(ApiError::Refused { code: 404, .. }) => Ok(None),
            other => Ok(Some(other?.into_body())),
        }
    }

    pub async fn get_as<T: DeserializeOwned>(&self, path: &str) -> ApiResult<Option<T>> {
        let parse = |text: String| serde_json::from_str(&text).map_err(|_| ApiError::Unreadable(path.to_owned()));
        self.get(path).await?.map(parse).transpose()
    }

    /// Whom the API server takes these credentials for.
    pub(crate) async fn own_user(&self) -> Option<UserInfo> {
        let answer = self
            .create(
                "/apis/authentication.k8s.io/v1/selfsubjectreviews",
                &serde_json::json!({}),
            )
            .await
            .ok()?;
        serde_json::from_value(
            serde_json::from_str::<Value>(&answer)
                .ok()?
                .pointer_mut("/status/userInfo")?
                .take(),
        )
        .ok()
    }

    /// Whether the API server has this kind. Every user may ask that.
    pub(crate) async fn serves(&self, group: &str, version: &str, kind: &str) -> ApiResult<bool> {
        if !is_safe_in_url(group) || !is_safe_in_url(version) {
            return Ok(false);
        }
        let path = if group.is_empty() {
            format!("/api/{version}")
        } else {
            format!("/apis/{group}/{version}")
        };
        let list = self.get_as::<APIResourceList>(&path).await?;
        Ok(list.is_some_and(|list| list.resources.iter().any(|resource| resource.kind == kind)))
    }

    /// Hands each item of a collection to `visit`, a page at a time. False if the API has no such collection.
    pub async fn list(&self, path: &str, mut visit: impl FnMut(&str)) -> ApiResult<bool> {
        #[derive(serde::Deserialize)]
        struct Page {
            metadata: Value,
            items: Option<Vec<Box<serde_json::value::RawValue>>>,
        }
        let mut token = String::new();
        loop {
            let query = serde_urlencoded::to_string([("limit", "200"), ("continue", &token)]).unwrap_or_default();
            let Some(page) = self.get_as::<Page>(&with_query(path, &query)).await? else {
                return Ok(false);
            };
            page.items.iter().flatten().for_each(|item| visit(item.get()));
            match page.metadata.get("continue").and_then(Value::as_str) {
                Some(next) if !next.is_empty() => next.clone_into(&mut token),
                _ => return Ok(true),
            }
        }
    }

    pub async fn create(&self, collection: &str, object: &Value) -> ApiResult<String> {
        self.send(Method::POST, &with_field_manager(collection), JSON, Some(object))
            .await
    }

    pub async fn patch(&self, path: &str, kind: Patch, patch: &Value) -> ApiResult<String> {
        let content_type = match kind {
            Patch::Merge => MERGE_PATCH,
            Patch::Json => "application/json-patch+json",
        };
        self.send(Method::PATCH, &with_field_manager(path), content_type, Some(patch))
            .await
    }

    pub(crate) async fn delete(&self, path: &str, options: &Value) -> ApiResult<String> {
        self.send(Method::DELETE, path, JSON, Some(options)).await
    }

    /// A merge patch, for a caller that needs the answer's warnings.
    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> ApiResult<http::Response<String>> {
        let path = with_field_manager(path);
        self.exchange(request(Method::PATCH, &path, MERGE_PATCH, Some(patch))?)
            .await
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> ApiResult<String> {
        Ok(self
            .exchange(request(method, path, content_type, body)?)
            .await?
            .into_body())
    }

    /// For a call that needs its own headers, or those of the answer.
    pub async fn exchange(&self, request: Request<Vec<u8>>) -> ApiResult<http::Response<String>> {
        self.exchange_in_turn(request, async {}).await
    }

    async fn exchange_in_turn(
        &self,
        request: Request<Vec<u8>>,
        turn: impl Future<Output = ()>,
    ) -> ApiResult<http::Response<String>> {
        let path = request.uri().path().to_owned();
        let call = async {
            let (head, body) = self
                .0
                .send(request.map(Into::into))
                .await
                .map_err(unreachable)?
                .into_parts();
            let mut chunks = body.into_data_stream();
            let mut turn = Some(turn);
            let mut bytes = Vec::new();
            while let Some(chunk) = chunks.try_next().await.map_err(unreachable)? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() > MAX_SMALL_ANSWER_BYTES
                    && let Some(turn) = turn.take()
                {
                    turn.await;
                }
            }
            ApiResult::Ok((head, bytes))
        };
        let timed_out = |_| ApiError::Unreachable(format!("no answer in {} s", TIMEOUT.as_secs()));
        let (head, body) = tokio::time::timeout(TIMEOUT, call).await.map_err(timed_out)??;
        if !head.status.is_success() {
            return Err(refusal(&path, head.status, &body));
        }
        let text = String::from_utf8(body).map_err(|_| ApiError::Unreadable(path))?;
        Ok(http::Response::from_parts(head, text))
    }
}

fn request(method: Method, path: &str, content_type: &str, body: Option<&Value>) -> ApiResult<Request<Vec<u8>>> {
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(header::CONTENT_TYPE, content_type);
    let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
    request.header(header::ACCEPT, JSON).body(body).map_err(unreachable)
}

/// A complaint about a Secret's content may quote it, so only its reason is kept.
fn refusal(path: &str, status: http::StatusCode, body: &[u8]) -> ApiError {
    let may_quote = path.split('/').any(|segment| segment == "secrets") && !matches!(status.as_u16(), 401 | 403 | 404);
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let message = body
        .get(if may_quote { "reason" } else { "message" })
        .and_then(Value::as_str);
    ApiError::Refused {
        code: status.as_u16(),
        message: message.or(status.canonical_reason()).unwrap_or_default().into(),
    }
}

fn unreachable(error: impl std::error::Error + Send + Sync + 'static) -> ApiError {
    ApiError::Unreachable(anyhow::Error::new(error).root_cause().to_string())
}

/// An error and its causes on one line. kube's own errors repeat their cause, with a dump of the whole status.
pub fn describe(error: impl Into<anyhow::Error>) -> String {
    let error = error.into();
    let causes = error
        .chain()
        .filter(|cause| !cause.is::<kube::Error>() || cause.source().is_none());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn with_query(path: &str, query: &str) -> String {
    format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })
}

/// Names driftgate as the write's field manager, unless the path names one already.
fn with_field_manager(path: &str) -> String {
    if path.contains("fieldManager=") {
        path.to_owned()
    } else {
        with_query(path, &format!("fieldManager={}", names::DRIFTGATE_MANAGER))
    }
}

/// Whether a name can stand in a URL without escapes.
pub(crate) fn is_safe_in_url(name: &str) -> bool {
    name.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

pub fn application_path(app: &AppId) -> String {
    argocd_path("applications", app)
}

pub(crate) fn application_set_path(set: &AppId) -> String {
    argocd_path("applicationsets", set)
}

fn argocd_path(resource: &str, id: &AppId) -> String {
    let resource = Resource {
        group: names::GROUP.into(),
        version: "v1alpha1".into(),
        resource: resource.into(),
    };
    object_url(&resource, id.namespace(), id.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_never_quotes_a_secret() {
        let body = br#"{"reason": "Invalid", "message": "Invalid value: hunter2"}"#;
        let message = |path| refusal(path, http::StatusCode::UNPROCESSABLE_ENTITY, body).to_string();
        assert_eq!(
            message("/api/v1/namespaces/a/secrets/b"),
            "the API server answered 422: Invalid"
        );
        assert!(message("/api/v1/namespaces/a/services/b").contains("hunter2"));
    }
}
