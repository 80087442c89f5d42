//! Which proxy leads to a cluster, by the rules of Go's HTTP client.

use std::net::IpAddr;

use anyhow::{Context as _, Result, ensure};
use http::Uri;
use http::uri::InvalidUri;
use ipnet::IpNet;

/// `configured` is the kubeconfig's `proxy-url`, to which `NO_PROXY` does not apply.
pub(crate) fn for_server(server: &Uri, configured: Option<&str>) -> Result<Option<Uri>> {
    if let Some(url) = configured {
        return parse(url, "its proxy-url").map(Some);
    }
    let name = if is_plain(server) { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    match variable(name) {
        Some(url) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => parse(&url, name).map(Some),
        _ => Ok(None),
    }
}

/// Servers and proxies may both be written as a bare `host:port`.
pub(super) fn with_scheme(url: &str, default: &str) -> Result<Uri, InvalidUri> {
    if url.contains("://") {
        url.parse()
    } else {
        format!("{default}://{url}").parse()
    }
}

fn is_plain(server: &Uri) -> bool {
    server.scheme_str() == Some("http")
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.is_empty())
}

/// An error does not quote the URL, which may hold a password.
fn parse(url: &str, source: &str) -> Result<Uri> {
    let url = with_scheme(url.trim(), "http").with_context(|| format!("{source} is not a URL"))?;
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")),
        "{source} must begin with http://, https:// or socks5://"
    );
    Ok(url)
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let port = server.port_u16().unwrap_or(if is_plain(server) { 80 } else { 443 });
    let is_loopback = host == "localhost" || address(&host).is_some_and(|address| address.is_loopback());
    let no_proxy = no_proxy.to_lowercase();
    is_loopback || no_proxy.split(',').any(|entry| covers(entry.trim(), &host, port))
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// Whether one entry of `NO_PROXY` covers this host.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let entry = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    if let Some(host) = address(host) {
        return address(entry) == Some(host) || entry.parse().is_ok_and(|network: IpNet| network.contains(&host));
    }
    // `example.com` covers itself and its subdomains. `.example.com` and `*.example.com` cover only the latter.
    let domain = entry.trim_start_matches(['*', '.']);
    entry == host || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_does_to_kubectl() {
        for (server, no_proxy, expected) in [
            ("https://127.0.0.1:6443", "", true),
            ("https://localhost", "", true),
            ("https://[::1]", "", true),
            ("https://api.example.com", "", false),
            ("https://api.example.com", "a,, Example.COM ,", true),
            ("https://api.example.com", "*.example.com", true),
            ("https://example.com", ".example.com", false),
            ("https://badexample.com", "example.com", false),
            ("https://api.example.com", "example.com:443", true),
            ("https://api.example.com:6443", "example.com:443", false),
            ("https://10.1.2.3:6443", "<local>,10.0.0.0/8", true),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3", "2.3,192.168.0.0/16", false),
            ("https://10.1.2.3", "*", true),
            ("https://[fd00::1]:6443", "fd00::/8", true),
        ] {
            assert_eq!(
                is_exempt(&server.parse().unwrap(), no_proxy),
                expected,
                "{server} with {no_proxy:?}"
            );
        }
    }

    #[test]
    fn a_proxy_needs_no_scheme_and_a_bad_one_is_not_quoted() {
        assert_eq!(parse("proxy:3128", "it").unwrap(), "http://proxy:3128");
        for url in ["ftp://a:hunter2@proxy", "http://a:hunter2@pro xy"] {
            let error = format!("{:#}", parse(url, "HTTPS_PROXY").unwrap_err());
            assert!(error.contains("HTTPS_PROXY") && !error.contains("hunter2"), "{error}");
        }
    }
}
