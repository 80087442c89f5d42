//! A small HTTP client for servers on loopback.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{HeaderMap, Request, Response};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body};

const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);

/// A client of one server.
#[derive(Clone)]
pub struct Http {
    agent: Agent,
    base: String,
    headers: Vec<(String, String)>,
}

impl Http {
    /// A client of `base`, such as `http://127.0.0.1:8080`.
    pub fn new(base: &str) -> Self {
        Self::trusting(base, "")
    }

    /// A client of an `https` server whose certificate one of the `authorities` (PEM) has signed.
    pub fn trusting(base: &str, authorities: &str) -> Self {
        let roots: Vec<_> = parse_pem(authorities.as_bytes())
            .filter_map(|item| match item.expect("invalid PEM") {
                PemItem::Certificate(certificate) => Some(certificate),
                _ => None,
            })
            .collect();
        #[expect(
            deprecated,
            reason = "the workspace builds only ring, and loopback needs no post-quantum keys"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false)
            .timeout_await_100(Some(REQUEST_TIMEOUT));
        Self {
            agent: config.build().new_agent(),
            base: base.to_owned(),
            headers: Vec::new(),
        }
    }

    /// The same client, with one more header on each request.
    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, None)
    }

    #[track_caller]
    pub fn post_json(&self, path: &str, body: &str) -> Reply {
        self.send("POST", path, Some(("application/json", body)))
    }

    /// Whether the server is up and answers `path` with success.
    pub fn answers(&self, path: &str) -> bool {
        self.try_send("GET", path, None).is_ok_and(|reply| reply.is_success())
    }

    /// Sends a request, whose `body` is a content type and the content. Any status is a reply; silence is a panic.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: Option<(&str, &str)>) -> Reply {
        match self.try_send(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {}{path}: {error}", self.base),
        }
    }

    /// Like [`Http::send`], for a server that may be down.
    pub fn try_send(&self, method: &str, path: &str, body: Option<(&str, &str)>) -> Result<Reply, ureq::Error> {
        let (head, mut body) = self.open(method, path, body, Some(REQUEST_TIMEOUT))?.into_parts();
        Ok(Reply {
            request: format!("{method} {path}"),
            status: head.status.as_u16(),
            headers: head.headers,
            text: body.with_config().read_to_string()?,
        })
    }

    /// The body of a response that has no set end, or is too large to hold.
    #[track_caller]
    pub fn stream(&self, path: &str) -> impl Read + Send + use<> {
        let response = self
            .open("GET", path, None, None)
            .unwrap_or_else(|error| panic!("GET {path}: {error}"));
        assert!(response.status().is_success(), "GET {path}: {}", response.status());
        response.into_body().into_reader()
    }

    fn open(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &str)>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        match body {
            Some((kind, content)) => self.run(request.header("Content-Type", kind).body(content)?, timeout),
            None => self.run(request.body(())?, timeout),
        }
    }

    fn run(
        &self,
        request: Request<impl ureq::AsSendBody>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        // With one limit for the whole call, ureq would start a thread each time to resolve the address.
        let sending = self
            .agent
            .configure_request(request)
            .timeout_connect(timeout)
            .timeout_send_body(timeout);
        self.agent.run(
            sending
                .timeout_recv_response(timeout)
                .timeout_recv_body(timeout)
                .build(),
        )
    }
}

/// A server's answer, whatever its status.
#[derive(Debug)]
#[must_use = "the request may have been refused; call `ok`"]
pub struct Reply {
    request: String,
    headers: HeaderMap,
    pub status: u16,
    pub text: String,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The JSON body of a request that must have succeeded. An empty body is `null`.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(
            self.is_success(),
            "{} was answered with {}: {}",
            self.request,
            self.status,
            self.text
        );
        if self.text.is_empty() { Value::Null } else { self.json() }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.text) {
            Ok(json) => json,
            Err(error) => panic!("{} was not answered with JSON ({error}): {}", self.request, self.text),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The warnings that kubectl would print.
    pub fn warnings(&self) -> Vec<String> {
        let text = |header: &ureq::http::HeaderValue| {
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.trim_start_matches("299 - ");
            serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned())
        };
        self.headers.get_all("Warning").iter().map(text).collect()
    }
}
