//! Reaching driftgate's API: at `--server`, or else by a port-forward, so that Kubernetes decides who may.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use http::response::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;

use super::Global;
use super::flags::read_text;
use super::forward::Forward;
use crate::cluster::http_client;
use crate::config::Config;
use crate::web::api;

/// A variable and not a flag, which other users of the machine could read.
const TOKEN_VARIABLE: &str = "DRIFTGATE_TOKEN";
const ANSWER_TIMEOUT: Duration = Duration::from_mins(1);
/// A command holds a page of entries whole, so it asks for pages of about this size.
const PAGE_BYTES: usize = 4 << 20;

/// The server has no such thing, in its own words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NotFound(String);

pub struct Server {
    route: Route,
    authorization: Option<HeaderValue>,
}

enum Route {
    Url(String, kube::Client),
    Forward(Box<Forward>),
}

impl Server {
    pub async fn connect(global: &Global) -> Result<Self> {
        let config = global.config()?;
        let route = match global.server.as_deref().filter(|url| !url.is_empty()) {
            Some(url) => Route::to_url(url)?,
            None => Route::Forward(Box::new(Forward::find(global.api().await?.client(), &config).await?)),
        };
        Ok(Self {
            route,
            authorization: authorization(&config)?,
        })
    }

    /// An error's body is its message, as plain text.
    pub async fn get<T: DeserializeOwned>(&self, path_and_query: &str) -> Result<T> {
        Ok(self.get_response(path_and_query).await?.into_body())
    }

    pub(super) async fn get_response<T: DeserializeOwned>(&self, path_and_query: &str) -> Result<Response<T>> {
        let request = Request::get(path_and_query).header(api::MAX_BYTES, PAGE_BYTES);
        self.ask(request.body(())?).await
    }

    pub(super) async fn post<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        Ok(self.ask(request.body(())?).await?.into_body())
    }

    async fn ask<T: DeserializeOwned>(&self, mut request: Request<()>) -> Result<Response<T>> {
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.route.exchange(request)).await;
        let (head, body) =
            answer.map_err(|_| anyhow!("driftgate did not answer in {} s", ANSWER_TIMEOUT.as_secs()))??;
        match head.status {
            StatusCode::UNAUTHORIZED => bail!("driftgate wants its API token: put that in {TOKEN_VARIABLE}"),
            status if status.is_success() => {
                let unreadable = "that is not an answer of this release of driftgate: check --server, and the versions";
                Ok(Response::from_parts(
                    head,
                    serde_json::from_slice(&body).context(unreadable)?,
                ))
            }
            status if body.is_empty() => bail!("the server answered {status}: check --server, and the versions"),
            StatusCode::NOT_FOUND => Err(NotFound(String::from_utf8_lossy(&body).trim().to_owned()).into()),
            _ => bail!("{}", String::from_utf8_lossy(&body).trim()),
        }
    }

    /// Whether [`Self::local_url`] works only while this process runs.
    pub fn is_forwarded(&self) -> bool {
        matches!(self.route, Route::Forward(_))
    }

    /// An address for a browser, without a last slash. A forward listens on this loopback `port`, or any if it is 0.
    pub async fn local_url(&self, port: u16) -> Result<String> {
        let forward = match &self.route {
            Route::Url(url, _) => return Ok(url.clone()),
            Route::Forward(forward) => forward.clone(),
        };
        // Better to hear of a missing permission here than from a blank page.
        drop(forward.open().await?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}: choose another"))?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(forward.serve(listener));
        Ok(url)
    }
}

fn authorization(config: &Config) -> Result<Option<HeaderValue>> {
    let token = match (std::env::var(TOKEN_VARIABLE), &config.http_token_file) {
        (Ok(token), _) if !token.is_empty() => token,
        (_, Some(path)) => read_text(path)?,
        _ => return Ok(None),
    };
    let mut value =
        HeaderValue::try_from(format!("Bearer {}", token.trim())).context("the API token is not one line")?;
    value.set_sensitive(true);
    Ok(Some(value))
}

impl Route {
    fn to_url(text: &str) -> Result<Self> {
        let text = text.trim().trim_end_matches('/');
        let url = if text.contains("://") {
            text.to_owned()
        } else {
            format!("http://{text}")
        };
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri =
            uri.with_context(|| format!("--server {text:?} is not an address: write it like http://127.0.0.1:8080"))?;
        Ok(Self::Url(url, http_client::settings(uri, None).try_into()?))
    }

    async fn exchange(&self, mut request: Request<()>) -> Result<(Parts, Bytes)> {
        match self {
            Self::Url(url, client) => {
                let response = client
                    .send(request.map(|()| kube::client::Body::empty()))
                    .await
                    .map_err(|error| {
                        anyhow!(
                            "cannot reach driftgate at {url}: {}",
                            anyhow::Error::new(error).root_cause()
                        )
                    })?;
                read_whole(response).await
            }
            Self::Forward(forward) => {
                let stream = TokioIo::new(forward.open().await?);
                let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
                tokio::spawn(connection);
                request
                    .headers_mut()
                    .insert(header::HOST, format!("localhost:{}", forward.port).try_into()?);
                let response = sender.send_request(request.map(|()| Empty::<Bytes>::new())).await;
                let response = response.with_context(|| format!("the sidecar of {} did not answer", forward.pod))?;
                read_whole(response).await
            }
        }
    }
}

async fn read_whole<B>(response: Response<B>) -> Result<(Parts, Bytes)>
where
    B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
{
    let (head, body) = response.into_parts();
    Ok((
        head,
        body.collect()
            .await
            .context("driftgate broke its answer off: see the sidecar's log")?
            .to_bytes(),
    ))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn an_unavailable_server_is_quoted_and_not_asked_again() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let route = Route::to_url(&listener.local_addr().unwrap().to_string()).unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert_ne!(stream.read(&mut [0; 1024]).await.unwrap(), 0);
            let answer = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 9\r\n\r\nno ledger";
            stream.write_all(answer.as_bytes()).await.unwrap();
        });
        let error = Server {
            route,
            authorization: None,
        }
        .get::<()>("/")
        .await
        .unwrap_err();
        assert_eq!(error.to_string(), "no ledger");
    }
}
