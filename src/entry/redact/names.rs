//! What a name says about its value. The name may be that of a field, a file, a variable, a flag or a header.
//!
//! A name is read as words, whatever its case and punctuation, and the last word counts most: a `passwordFile` is a
//! file, and a `filePassword` is a password.

use std::sync::LazyLock;

use super::search::{Words, from, run_end, slice, until};
use crate::config::Globs;

/// These count anywhere in a name, even without a break around them, as in `PGPASSWORD`.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    "password", "passwd", "passphrase", "passcode", "secret", "token", "credential", "authorization", "bearer",
    "apikey", "accesskey", "accountkey", "privatekey", "signingkey", "encryptionkey", "licensekey", "masterkey",
    "connectionstring", "stringdata", "dockerconfig", "dockercfg", "mnemonic", "requirepass", "masterauth",
    "securejsondata",
];

/// These count only as the last word. Each also names harmless things, such as a chart's whole `auth` section.
#[rustfmt::skip]
const AMBIGUOUS: &[&str] = &[
    "key", "keys", "pass", "passin", "passout", "pw", "pwd", "pat", "psk", "dsn", "auth", "basicauth", "cred", "creds",
    "salt", "pepper", "cookie", "jwt", "sig", "signature", "hmac", "otp", "totp", "webhook", "keytab",
    "connstr", "userlist", "authtok", "encrypt",
];

/// These count at the end of the last word too, as in `storepass`, `bindpw` and `authkey`.
const AMBIGUOUS_ENDINGS: &[&str] = &["pass", "pw", "pwd", "key", "community"];

/// Names of products and of other things, which have a credential's name in them by chance.
#[rustfmt::skip]
const LOOKALIKES: &[&str] = &[
    "externalsecret", "sealedsecret", "secretstore", "secretsstore", "secretmanager", "secretsmanager",
    "secretprovider", "secretsoperator", "secretary", "tokeniz", "tokenreview", "tokenrequest", "passwordless",
];

/// Last words of names that look ambiguous and are not.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "bypass", "compass", "monkey", "hotkey", "valkey", "publickey", "pubkey", "topologykey", "labelkey",
    "annotationkey", "selectorkey", "taintkey", "partitionkey", "sortkey", "foreignkey", "cachekey", "logkey",
    "messagekey", "timekey", "timestampkey", "levelkey", "tagkey", "pathkey", "namekey", "usernamekey", "idkey",
    "portkey", "urlkey", "configmapkey", "authorizedkey",
];

/// Last words of names that point at a Secret, or at one of its keys.
#[rustfmt::skip]
const SECRET_REFERENCES: &[&str] = &[
    "pullsecret", "tlssecret", "certsecret", "certificatesecret", "casecret", "fromsecret", "varssecret",
    "imagepullsecret", "credentialssecret", "passwordkey",
];

/// Last words that say how a value is written or where it is used, so the word before them counts as the last.
#[rustfmt::skip]
const QUALIFIERS: &[&str] = &[
    "data", "value", "string", "content", "header", "hash", "b", "base", "hex", "encoded", "plain", "pem", "txt", "v",
    "old", "new", "prod", "production", "staging", "dev", "test",
];

/// Last words of names that point at or describe a thing. They do so even inside a credential.
#[rustfmt::skip]
const DESCRIPTIONS: &[&str] = &[
    "name", "names", "namespace", "namespaces", "ref", "refs", "path", "paths", "file", "dir", "directory", "arn",
    "kind", "type", "mode", "format", "version", "enabled", "optional", "required", "description", "audience",
    "image", "tag", "port", "protocol", "policy", "length", "ttl", "timeout", "seconds", "interval", "duration",
    "filename", "repository", "algorithm", "encoding", "method", "size", "limit", "count", "attempts", "replicas",
];

/// Last words of settings that are about a credential. Inside one they prove nothing: `secrets.url` may be secret.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "url", "uri", "endpoint", "host", "address", "addr", "issuer", "audiences", "scope", "scopes", "methods", "env",
    "provider", "backend", "engine", "store", "class", "source", "location", "region", "role", "selector", "label",
    "labels", "annotations", "mount", "mounts", "volume", "volumes", "prefix", "suffix", "field", "attribute", "claim",
    "alg", "encryption", "authentication", "expiry", "expiration", "expires", "lifetime", "lifespan", "validity", "age",
    "period", "rotation", "schedule", "ms", "minutes", "hours", "days", "total", "level", "strategy", "stdin", "var",
    "command",
];

/// Of a longer name, only the end is read. Kubernetes allows a key about 300 characters.
const MAX_NAME_LENGTH: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    #[default]
    Ordinary,
    /// It points at a credential or describes one: `existingSecret`, `passwordFile`, `TOKEN_TTL`.
    Reference,
    /// `key` alone, which in Kubernetes is nearly always the key of a map.
    Key,
    /// A credential if it holds text, and perhaps not if it holds a map: `auth`, `DB_PASS`, `tls.key`.
    Ambiguous,
    /// A credential, going by a word that is not its last: `secrets.yaml`, `TOKEN_FOR_CI`.
    Probable,
    /// `password`, `apiKey`, `GITHUB_TOKEN`, or a name in `redact.names`.
    Credential,
}

impl Meaning {
    pub fn is_credential(self) -> bool {
        self >= Self::Ambiguous
    }
}

/// Whether a name that stands in a text can have this character.
pub(super) fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// Every name that is not ordinary has one of these in it. The last three are for words that a name may split.
static STEMS: LazyLock<Words> = LazyLock::new(|| {
    Words::in_any_case(
        CREDENTIALS
            .iter()
            .chain(AMBIGUOUS)
            .chain(AMBIGUOUS_ENDINGS)
            .copied()
            .chain(["conn", "string", "docker"]),
    )
});

/// `configured` is `redact.names`.
pub(super) fn meaning(name: &str, configured: &Globs) -> Meaning {
    let name = end_of(name);
    if configured.matches(name) {
        return Meaning::Credential;
    }
    if !STEMS.are_in(name) {
        return Meaning::Ordinary;
    }
    // Kubernetes' own annotations name Secrets, as an Ingress's `auth-secret` does, and never hold one.
    if name.contains("kubernetes.io/") && name.ends_with("-secret") {
        return Meaning::Reference;
    }
    // A Helm parameter spells out a path, and `secrets.url` is as secret as `url` in a map called `secrets`.
    let is_inside_credential = |(map, field)| Name::new(map).meaning() == Meaning::Credential && !is_description(field);
    match Name::new(name).meaning() {
        Meaning::Reference if name.rsplit_once('.').is_some_and(is_inside_credential) => Meaning::Probable,
        meaning => meaning,
    }
}

/// Whether the name is one like `name`, `path` or `type`, whose value is no secret even inside a credential.
pub(super) fn is_description(name: &str) -> bool {
    Name::new(end_of(name)).ends_in(DESCRIPTIONS)
}

fn end_of(name: &str) -> &str {
    from(
        name,
        name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_LENGTH)),
    )
}

/// Whether any word of the text might be a credential's name. It is much quicker than reading the text.
pub(super) fn may_be_in(text: &str, configured: &Globs) -> bool {
    if !configured.is_empty() {
        return true;
    }
    let mut at = 0;
    while let Some(stem) = STEMS.find(text, at) {
        let before = until(text, stem.start).trim_end_matches(is_in_name);
        at = run_end(text, stem.end, is_in_name);
        // After a backslash, the first letter may be the `n` of a line break inside a JSON string.
        if before.ends_with('\\') || meaning(slice(text, &(before.len()..at)), configured) != Meaning::Ordinary {
            return true;
        }
    }
    false
}

struct Name {
    /// In lower case, without digits.
    words: Vec<String>,
}

impl Name {
    fn new(name: &str) -> Self {
        // The domain of a label or an annotation says who reads it, not what it holds.
        let name = match name.split_once('/') {
            Some((domain, rest)) if domain.contains('.') => rest,
            _ => name,
        };
        let mut words = Vec::<String>::new();
        let mut previous = ' ';
        let mut letters = name.chars().peekable();
        while let Some(letter) = letters.next() {
            // Both `apiKey` and `APIKey` break before the K.
            let is_hump = letter.is_ascii_uppercase()
                && (previous.is_ascii_lowercase() || letters.peek().is_some_and(char::is_ascii_lowercase));
            if letter.is_ascii_alphabetic() {
                match words.last_mut() {
                    Some(word) if previous.is_ascii_alphabetic() && !is_hump => word.push(letter.to_ascii_lowercase()),
                    _ => words.push(letter.to_ascii_lowercase().into()),
                }
            }
            previous = letter;
        }
        Self { words }
    }

    fn ends_in(&self, list: &[&str]) -> bool {
        self.words.last().is_some_and(|last| list.contains(&last.as_str()))
    }

    /// Whether the last one, two or three words spell one of the phrases. `SENDGRID_KEY` does not spell `idkey`.
    fn ends_in_phrase(&self, phrases: &[&str]) -> bool {
        (1..=3)
            .filter_map(|count| self.words.get(self.words.len().checked_sub(count)?..))
            .any(|last| {
                let spelt = last.concat();
                phrases.contains(&spelt.strip_suffix('s').unwrap_or(&spelt)) || phrases.contains(&spelt.as_str())
            })
    }

    fn has(&self, word: &str) -> bool {
        self.words.iter().any(|own| own == word)
    }

    fn meaning(mut self) -> Meaning {
        let mut letters = self.words.concat();
        for lookalike in LOOKALIKES {
            if letters.contains(lookalike) {
                letters = letters.replace(lookalike, " ");
            }
        }
        let has_credential = CREDENTIALS.iter().any(|word| letters.contains(word));
        // Whoever has a chat's webhook URL can post to it.
        if ends_with_any(&letters, &["webhookurl", "webhookuri", "secreturl", "secreturi"]) {
            return Meaning::Ambiguous;
        }
        if has_credential && self.is_reference(&letters) {
            return Meaning::Reference;
        }
        if ends_with_any(&letters, CREDENTIALS) {
            return Meaning::Credential;
        }
        while self.words.len() > 1 && self.ends_in(QUALIFIERS) {
            self.words.pop();
        }
        let letters = self.words.concat();
        if has_credential {
            let is_last = ends_with_any(&letters, CREDENTIALS) || self.is_ambiguous(&letters);
            return if is_last {
                Meaning::Credential
            } else {
                Meaning::Probable
            };
        }
        match letters.as_str() {
            "key" | "keys" => Meaning::Key,
            _ if self.is_ambiguous(&letters) => Meaning::Ambiguous,
            _ => Meaning::Ordinary,
        }
    }

    fn is_reference(&self, letters: &str) -> bool {
        let is_quantity = ["max", "min", "num", "per"].iter().any(|word| self.has(word)) && self.has("tokens");
        is_quantity
            || self.ends_in(DESCRIPTIONS)
            || self.ends_in(SETTINGS)
            || ends_with_any(letters, &["name", "file", "path"])
            || self.ends_in_phrase(SECRET_REFERENCES)
            || (self.has("existing") && (self.has("secret") || self.has("secrets")))
    }

    fn is_ambiguous(&self, letters: &str) -> bool {
        let has_ending = AMBIGUOUS_ENDINGS.iter().any(|ending| letters.ends_with(ending));
        (has_ending || self.ends_in(AMBIGUOUS)) && !self.ends_in_phrase(HARMLESS)
    }
}

/// In the singular or the plural.
fn ends_with_any(letters: &str, endings: &[&str]) -> bool {
    let singular = letters.strip_suffix('s').unwrap_or(letters);
    endings
        .iter()
        .any(|ending| letters.ends_with(ending) || singular.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_counts_most() {
        for (expected, names) in [
            (
                Meaning::Credential,
                "password PGPASSWORD filePassword X-Api-Key APIKey api_key_2 clientSecret tokens",
            ),
            (
                Meaning::Credential,
                "SECRET_KEY_BASE secretKey .dockerconfigs token.txt example.com/token MIN_IO_TOKEN",
            ),
            (
                Meaning::Probable,
                "secrets.url secrets.yaml TOKEN_FOR_CI secret_id .dockerconfigjson",
            ),
            (
                Meaning::Ambiguous,
                "auth bindPW storepass GITHUB_PAT tls.key client-key-data SLACK_WEBHOOK_URL DB_PASS2",
            ),
            (
                Meaning::Ambiguous,
                "SENDGRID_KEY GRAYLOG_KEY COMMON_KEY PROXY_PASS SSHPASS",
            ),
            (Meaning::Credential, "ALPACA_SECRET password_secret"),
            (Meaning::Key, "key keys"),
            (
                Meaning::Reference,
                "passwordFile secretName MAX_TOKENS tokenUrl existingSecretKey imagePullSecrets",
            ),
            (
                Meaning::Ordinary,
                "path topologyKey bypass author external-secrets tokenizer secrets.example.com/a",
            ),
        ] {
            for name in names.split(' ') {
                assert_eq!(meaning(name, &Globs::default()), expected, "{name}");
            }
        }
    }
}
