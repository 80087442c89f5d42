//! Posts one message to one sink. No error quotes the URL, nor the answer, which may repeat it.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, Request, StatusCode, Uri, header};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use ring::hmac;

use super::message::Message;
use crate::clock;
use crate::cluster::{http_client, proxy};
use crate::config::{Sink, decode_text};
use crate::time::between;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const SIGNATURE: &str = "driftgate-signature";
const NOT_A_URL: &str = "its URL is not one: it must begin with https:// or http://, and have no spaces";

#[derive(Debug)]
pub(super) struct Failure {
    pub why: String,
    pub retry_after: Option<Duration>,
    pub is_too_large: bool,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self {
            why,
            retry_after: None,
            is_too_large: false,
        }
    }
}

/// The files are read each time, so that a changed Secret takes effect.
pub(super) async fn post(sink: &Sink, message: &Message) -> Result<(), Failure> {
    let url = match &sink.url_file {
        Some(path) => read_line(path).await?,
        None => sink.url.clone().unwrap_or_default(),
    };
    let address = Address::parse(url.trim()).ok_or_else(|| NOT_A_URL.to_owned())?;
    let mut request = Request::post(address.path_and_query)
        .header(header::CONTENT_TYPE, message.content_type)
        .header(header::USER_AGENT, concat!("driftgate/", env!("CARGO_PKG_VERSION")));
    if let Some(authorization) = address.authorization {
        request = request.header(header::AUTHORIZATION, authorization);
    }
    if let Some(path) = &sink.signing_key_file {
        request = request.header(SIGNATURE, signature(&read_line(path).await?, &message.body));
    }
    let request = request.body(message.body.clone().into_bytes().into());
    let request = request.map_err(|_| NOT_A_URL.to_owned())?;
    let client = client(address.server, sink.ca.as_deref())?;
    let answer = tokio::time::timeout(TIMEOUT, client.send(request))
        .await
        .map_err(|_| format!("no answer in {} s", TIMEOUT.as_secs()))?
        .map_err(|error| format!("cannot reach it: {}", http_client::innermost(&error)))?;
    let status = answer.status();
    if status.is_success() {
        return Ok(());
    }
    Err(Failure {
        why: format!("it answered {status}{}", advice(status)),
        retry_after: retry_after(answer.headers(), clock::now()),
        is_too_large: status == StatusCode::PAYLOAD_TOO_LARGE,
    })
}

async fn read_line(path: &Path) -> Result<String, String> {
    let failed = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", path.display());
    let bytes = tokio::fs::read(path).await.map_err(|error| failed(&error))?;
    let text = decode_text(&bytes).map_err(|error| failed(&error))?;
    match text.trim() {
        "" => Err(failed(&"it is empty")),
        line => Ok(line.to_owned()),
    }
}

struct Address {
    server: Uri,
    path_and_query: String,
    /// From `user:password@` in the URL.
    authorization: Option<String>,
}

impl Address {
    fn parse(url: &str) -> Option<Self> {
        let url: Uri = url.parse().ok()?;
        let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
        let authority = url.authority()?.as_str();
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let credentials = BASE64_STANDARD.encode(percent_decode_str(user).collect::<Vec<_>>());
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(Self {
            server: format!("{scheme}://{host}").parse().ok()?,
            path_and_query: format!("{}{query}", url.path()),
            authorization: Some(format!("Basic {credentials}")).filter(|_| !user.is_empty()),
        })
    }
}

fn client(server: Uri, ca: Option<&Path>) -> Result<kube::Client, String> {
    let read = |path: &Path| {
        let failed = |why| format!("cannot read a PEM certificate from {}: {why}", path.display());
        http_client::read_authorities(path).map_err(failed)
    };
    let proxy = proxy::for_server(&server, None).map_err(|error| error.to_string())?;
    let mut settings = http_client::settings(server, ca.map(read).transpose()?);
    settings.proxy_url = proxy;
    kube::Client::try_from(settings).map_err(|error| http_client::innermost(&error))
}

fn signature(key: &str, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())))
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..400 => ": give the final address, since redirects are not followed",
        400 | 415 | 422 => ": check the sink's format",
        401 | 403 | 404 | 410 => ": check the URL, which may have been revoked",
        _ => "",
    }
}

/// Seconds, or a date.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => between(now, jiff::fmt::rfc2822::parse(text).ok()?.timestamp()),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_both_forms_and_bounded() {
        let now = "2027-01-05T09:30:00Z".parse().unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("Tue, 05 Jan 2027 09:31:00 GMT", Some(60)),
            ("Tue, 05 Jan 2027 09:00:00 GMT", Some(0)),
            ("99999999", Some(3600)),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{text}");
        }
    }

    #[test]
    fn a_url_keeps_its_query_and_gives_up_its_password() {
        let address = Address::parse("https://a:p%40ss@example.com:444?sp=%2Frun&sig=x").unwrap();
        assert_eq!(address.server, "https://example.com:444/");
        assert_eq!(address.path_and_query, "/?sp=%2Frun&sig=x");
        assert_eq!(address.authorization.unwrap(), "Basic YTpwQHNz");
        assert!(Address::parse("example.com/hook").is_none());
    }

    /// The second test case of RFC 4231.
    #[test]
    fn the_signature_is_hmac_sha256() {
        assert_eq!(
            signature("Jefe", "what do ya want for nothing?"),
            "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}
