//! Credentials that are known by their own form, under any name: tokens, private keys and password hashes.

use std::sync::LazyLock;

use super::search::{Span, Words, from, position_or_end, run_end, slice, until};
use super::values::looks_random;

/// How tokens begin, where nothing else does.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_",                 // GitHub
    "glpat-", "gldt-", "glrt-", "glptt-", "glcbt-", "glagent-",            // GitLab
    "xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xapp-1-",                // Slack
    "AKIA", "AIza", "ya29.", "GOCSPX-", "dop_v1_",                         // AWS, Google, DigitalOcean
    "sk_live_", "sk_test_", "rk_live_", "whsec_", "shpat_",                // Stripe, Shopify
    "sk-ant-", "sk-proj-", "hvs.", "hvb.", "AGE-SECRET-KEY-", "tskey-",    // Anthropic, OpenAI, Vault, age, Tailscale
    "dckr_pat_", "pypi-AgE", "glsa_", "glc_", "NRAK-", "ATATT",            // Docker, PyPI, Grafana, New Relic, Jira
    "$2a$", "$2b$", "$2y$", "$apr1$", "$argon2", "$pbkdf2", "$scrypt$", "SCRAM-SHA-256$", "{SSHA}", "{SHA}",
];

/// How tokens begin, and ordinary words too, such as `npm_config_cache`. What follows must look random.
const COMMON_PREFIXES: &[&str] = &["sk-", "hf_", "npm_", "SG.", "ASIA", "dapi", "$1$", "$5$", "$6$", "$y$"];

/// A JSON Web Token is base64 of `{"`, and has more parts after a dot.
const JWT: &str = "eyJ";
const PEM: &str = "-----BEGIN ";
const PUTTY: &str = "PuTTY-User-Key-File";

/// After its prefix.
const MIN_TOKEN_LENGTH: usize = 12;

static BEGINNINGS: LazyLock<Words> =
    LazyLock::new(|| Words::exact(PREFIXES.iter().chain(COMMON_PREFIXES).copied().chain([JWT, PEM, PUTTY])));

pub(super) fn find(text: &str, found: &mut Vec<Span>) {
    let mut at = 0;
    while let Some(prefix) = BEGINNINGS.find(text, at) {
        let (end, is_credential) = match slice(text, &prefix) {
            PEM => pem_block(text, prefix.end),
            PUTTY => (text.len(), true),
            _ if is_inside_word(until(text, prefix.start)) => (prefix.end, false),
            _ => token(text, &prefix),
        };
        if is_credential {
            found.push(prefix.start..end);
        }
        at = end;
    }
}

/// The `n` of a `\n` that is spelt out does not begin a word.
fn is_inside_word(before: &str) -> bool {
    before.ends_with(|c: char| c.is_ascii_alphanumeric()) && !before.ends_with("\\n")
}

/// Where what begins like a token ends, and whether it is one.
fn token(text: &str, prefix: &Span) -> (usize, bool) {
    let beginning = slice(text, prefix);
    let punctuation = if beginning.contains(['$', '{']) {
        "./+=$,:-"
    } else {
        "._-"
    };
    let end = run_end(text, prefix.end, |c| {
        c.is_ascii_alphanumeric() || punctuation.contains(c)
    });
    let rest = slice(text, &(prefix.end..end));
    let fits = match beginning {
        JWT => rest.contains('.'),
        _ if COMMON_PREFIXES.contains(&beginning) => looks_random(rest),
        _ => true,
    };
    (end, fits && rest.len() >= MIN_TOKEN_LENGTH)
}

/// Where the block with the label at `start` ends, and whether it is a private key. Of others, only the label is read.
fn pem_block(text: &str, start: usize) -> (usize, bool) {
    let label_end = run_end(text, start, is_in_label);
    let label = slice(text, &(start..label_end));
    if !label.contains("PRIVATE") && !label.contains("Static key") {
        return (label_end, false);
    }
    let body = run_end(text, label_end, |c| c == '-');
    let next_armor = position_or_end(text, body, "-----");
    if !from(text, next_armor).trim_start_matches('-').starts_with("END ") {
        // A key that was cut short, or a comment that only quotes the header. A key's lines are one word each.
        let header_end = position_or_end(text, body, "\n");
        let lines = from(text, header_end)
            .split_inclusive('\n')
            .take_while(|line| !line.trim().contains(' '));
        let end = header_end + lines.map(str::len).sum::<usize>();
        return (until(text, end).trim_end().len(), true);
    }
    let footer_label = run_end(text, next_armor, |c| c == '-');
    let footer_label_end = run_end(text, footer_label, is_in_label);
    (run_end(text, footer_label_end, |c| c == '-'), true)
}

fn is_in_label(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == ' '
}
