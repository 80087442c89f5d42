//! Who may read the page and the API.
//!
//! On loopback, whoever can reach the port may: that takes `pods/portforward`. Anywhere else it takes a token.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use subtle::ConstantTimeEq;

use super::Problem;
use crate::config::Config;

/// The page runs no script and loads nothing from elsewhere, so a browser may refuse both.
pub const PROTECTIONS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; \
         frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) fn check_settings(config: &Config) -> anyhow::Result<()> {
    let Some(file) = &config.http_token_file else {
        let address = config.http_listen;
        ensure!(
            address.ip().is_loopback(),
            "--http-listen {address} is beyond loopback, so it needs --http-token-file"
        );
        return Ok(());
    };
    let token =
        std::fs::read_to_string(file).with_context(|| format!("cannot read the token in {}", file.display()))?;
    ensure!(
        !token.trim().is_empty(),
        "{} is empty: put a long random token in it",
        file.display()
    );
    Ok(())
}

pub(super) async fn check(State(config): State<Arc<Config>>, request: Request, next: Next) -> Response {
    let mut response = match admit(&config, request.headers()).await {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="driftgate""#);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    protected(response)
}

pub(super) fn protected(mut response: Response) -> Response {
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// It is read each time, so that a rotated Secret takes effect. `key` is the setting that names the file.
pub(super) async fn read_token(file: &Path, key: &str) -> Result<String, Problem> {
    let token = tokio::fs::read_to_string(file).await.unwrap_or_default();
    if token.trim().is_empty() {
        let message = format!("The server's {key} is missing or empty");
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    Ok(token)
}

pub(super) fn is_token(offered: &str, token: &str) -> bool {
    offered.trim().as_bytes().ct_eq(token.trim().as_bytes()).into()
}

async fn admit(config: &Config, headers: &HeaderMap) -> Result<(), Problem> {
    let Some(file) = &config.http_token_file else {
        return require_local_host(headers);
    };
    let token = read_token(file, "httpTokenFile").await?;
    if offered_token(headers).is_some_and(|offered| is_token(&offered, &token)) {
        return Ok(());
    }
    let advice = "This needs the server's token: as a bearer token, in DRIFTGATE_TOKEN, or as a browser's password";
    Err(Problem::new(StatusCode::UNAUTHORIZED, advice))
}

/// Any site can point a name of its own at 127.0.0.1 and have its visitors' browsers read what listens there.
pub fn require_local_host(headers: &HeaderMap) -> Result<(), Problem> {
    let is_local = |authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        !authority.as_str().contains('@')
            && (host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
    };
    let host = headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let advice = "The Host header must be localhost or a loopback address. To serve another name, set httpTokenFile";
    if host.is_some_and(is_local) {
        Ok(())
    } else {
        Err(Problem::new(StatusCode::FORBIDDEN, advice))
    }
}

fn offered_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.to_owned()),
        "basic" => {
            let decoded = String::from_utf8(STANDARD.decode(credentials).ok()?).ok()?;
            let (_user, password) = decoded.split_once(':')?;
            Some(password.to_owned())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn status(config: &str, name: HeaderName, value: &str) -> u16 {
        let config = serde_saphyr::from_str(config).unwrap();
        let headers = HeaderMap::from_iter([(name, value.parse().unwrap())]);
        admit(&config, &headers)
            .await
            .map_or_else(|problem| problem.status.as_u16(), |()| 200)
    }

    #[tokio::test]
    async fn without_a_token_only_local_names_are_served() {
        for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:8080"] {
            assert_eq!(status("{}", header::HOST, host).await, 200, "{host}");
        }
        for host in [
            "example.com",
            "localhost.example.com",
            "127.0.0.1.example.com:80",
            "a@localhost",
            "0.0.0.0",
            "",
        ] {
            assert_eq!(status("{}", header::HOST, host).await, 403, "{host}");
        }
    }

    #[test]
    fn an_open_address_needs_a_token() {
        let config = Config {
            http_listen: "0.0.0.0:8080".parse().unwrap(),
            ..Config::default()
        };
        assert!(
            check_settings(&config)
                .unwrap_err()
                .to_string()
                .contains("--http-token-file")
        );
    }

    #[tokio::test]
    async fn with_a_token_nothing_else_will_do() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let config = serde_json::json!({"httpTokenFile": file.path()}).to_string();
        assert_eq!(status(&config, header::AUTHORIZATION, "Bearer ").await, 503);
        std::fs::write(&file, "sesame\n").unwrap();
        let basic = format!("Basic {}", STANDARD.encode("anybody:sesame"));
        for (offer, expected) in [
            ("Bearer sesame", 200),
            (&basic, 200),
            ("Bearer sesam", 401),
            ("Bearer ", 401),
        ] {
            assert_eq!(status(&config, header::AUTHORIZATION, offer).await, expected, "{offer}");
        }
        assert_eq!(status(&config, header::HOST, "localhost").await, 401);
    }
}
