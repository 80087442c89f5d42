//! Credentials in addresses: a URL's login, a DSN without a scheme, and a webhook's path.
//!
//! A query such as `?token=` is an assignment like any other, and is read as one.

use std::sync::LazyLock;

use super::search::{Span, Words, from, run_end, slice, until};
use super::values::{is_placeholder, looks_random};

/// What follows one of these lets anybody call the service.
#[rustfmt::skip]
const WEBHOOKS: &[&str] = &[
    "hooks.slack.com/", "discord.com/api/webhooks/", "discordapp.com/api/webhooks/", "webhook.office.com/",
    "outlook.office.com/webhook/", "api.telegram.org/bot", "hooks.zapier.com/", "events.pagerduty.com/integration/",
    "/open-apis/bot/v2/hook/", "hc-ping.com/", "nosnch.in/",
];

/// Self-hosted chats have these in any host's path, and so do other things. What follows must look generated.
const COMMON_WEBHOOKS: &[&str] = &["/hooks/", "/webhook/", "/webhooks/"];

/// `group:ops@example.com` names a principal, and has no password in it.
const PRINCIPALS: &[&str] = &["mailto", "user", "group", "serviceAccount", "oidc", "sip", "email"];

static WEBHOOK_HOSTS: LazyLock<Words> = LazyLock::new(|| Words::exact(WEBHOOKS.iter().chain(COMMON_WEBHOOKS).copied()));

fn is_in_address(c: char) -> bool {
    !c.is_whitespace() && c != '"'
}

pub(super) fn find(text: &str, found: &mut Vec<Span>) {
    let mut at = 0;
    while let Some(host) = WEBHOOK_HOSTS.find(text, at) {
        at = run_end(text, host.end, |c| is_in_address(c) && c != '\'' && c != '<');
        let path = host.end..at;
        if !COMMON_WEBHOOKS.contains(&slice(text, &host)) || looks_random(slice(text, &path)) {
            found.push(path);
        }
    }
    let mut at = 0;
    while let Some(distance) = from(text, at).find('@') {
        let start = until(text, at + distance).trim_end_matches(is_in_address).len();
        at = run_end(text, at + distance, is_in_address);
        logins(slice(text, &(start..at)), |login| {
            found.push(start + login.start..start + login.end);
        });
    }
}

/// `word` has an `@` in it, and may be several URLs joined by commas.
fn logins(word: &str, mut hide: impl FnMut(Span)) {
    let mut start = 0;
    let mut previous = None;
    for piece in word.split("://") {
        let login = match previous {
            Some(scheme) => url_login(scheme, piece),
            None => dsn_password(piece),
        };
        if let Some(login) = login.filter(|login| !is_placeholder(slice(piece, login))) {
            hide(start + login.start..start + login.end);
        }
        start += piece.len() + "://".len();
        previous = Some(piece);
    }
}

/// The password, or the token that stands as a user's name. `rest` is what follows `://`.
fn url_login(scheme: &str, rest: &str) -> Option<Span> {
    let authority = rest.split('/').next()?;
    let Some(password) = url_password(scheme, authority, rest) else {
        let end = authority.rfind('@')?;
        return if until(authority, end) == "git" {
            None
        } else {
            Some(0..end)
        };
    };
    let user_is_token = matches!(slice(rest, &password), "" | "x-oauth-basic");
    Some(if user_is_token { 0..password.end } else { password })
}

/// People do not escape a `/` or an `@` in a password. So only the last `@` surely ends it, even one in the path.
fn url_password(scheme: &str, authority: &str, rest: &str) -> Option<Span> {
    let (user, after_colon) = authority.split_once(':')?;
    let end = rest.rfind('@')?;
    // In `https://example.com:8443/users/a@b`, what looks like a user and a password is a host and its port.
    let is_host = user.contains('.') || scheme.ends_with("http") || scheme.ends_with("https");
    let is_port = is_host && after_colon.parse::<u16>().is_ok();
    let is_ipv6 = user.starts_with('[');
    if end > user.len() && !is_port && !is_ipv6 {
        Some(user.len() + 1..end)
    } else {
        None
    }
}

/// In `user:password@tcp(host)/db`, and in Oracle's `jdbc:oracle:thin:user/password@host`.
fn dsn_password(word: &str) -> Option<Span> {
    let (login, host) = word.rsplit_once('@')?;
    let separator = if login.contains("jdbc:oracle:") { '/' } else { ':' };
    let (user, _) = login.split_once(separator)?;
    let is_image = host.starts_with("sha256:") || host.starts_with("sha512:");
    let is_email = host.contains('.') && !host.contains([':', '/', '(']);
    let is_principal = is_email && PRINCIPALS.iter().any(|kind| user.ends_with(kind));
    let has_host = host.starts_with(|c: char| c.is_ascii_alphanumeric() || "([/$".contains(c));
    if has_host && !is_image && !is_principal {
        Some(user.len() + 1..login.len())
    } else {
        None
    }
}
