//! What a value says about itself, where its name leaves a doubt.

use super::names::is_in_name;

const SWITCHES: &[&str] = &[
    "", "true", "false", "yes", "no", "on", "off", "none", "null", "~", "[]", "{}",
];

/// A random password may begin with a slash, so only paths below these directories count as paths.
#[rustfmt::skip]
const DIRECTORIES: &[&str] = &[
    "/etc/", "/var/", "/run/", "/mnt/", "/opt/", "/usr/", "/tmp/", "/home/", "/app/", "/data/", "/config/", "/certs/",
    "/tls/", "/secret/", "/secrets/", "/vault/",
];

/// The shortest run of letters and digits that is taken for a generated value.
const MIN_RANDOM_RUN: usize = 16;

/// Whether the value stands where a credential could, but only turns something on or says where the credential is.
pub(super) fn is_placeholder(value: &str) -> bool {
    let value = value.trim();
    let is_file = DIRECTORIES.iter().any(|directory| value.starts_with(directory))
        && value.chars().all(|c| is_in_name(c) || c == '/');
    is_file || is_variable(value) || SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch))
}

/// One with a default, such as `${PASSWORD:-x}` or `{{ .Values.a | default "x" }}`, holds a value and does not count.
fn is_variable(value: &str) -> bool {
    let between = |open, close| value.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
    if let Some(name) = between("${", "}").or(between("$(", ")")) {
        return name.chars().all(is_in_name);
    }
    if let Some(template) = between("{{", "}}") {
        return template.chars().all(|c| is_in_name(c) || " |$".contains(c));
    }
    // Passwords begin with a dollar sign too: `$uper5ecret`.
    value
        .strip_prefix('$')
        .is_some_and(|name| name.chars().all(|c| c.is_ascii_uppercase() || c == '_'))
}

/// Whether it looks generated, as a key does, and not chosen, as a name does.
pub(super) fn looks_random(value: &str) -> bool {
    let is_uuid = value.len() == 36 && value.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_random = |run: &str| run.len() >= MIN_RANDOM_RUN && run.contains(|c: char| c.is_ascii_digit());
    is_uuid || value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}
