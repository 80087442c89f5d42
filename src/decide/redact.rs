//! Hides secret values before anything is written down. Keys and paths stay, so a reader still sees what changed.

use std::borrow::Cow;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::argocd::{ResourceKey, names};
use crate::config::Redact;
use crate::fields::{Object, Path, Scalar, Shape, Step};

pub(super) const HIDDEN: &str = "(redacted)";

/// Looked for in a name after it has lost its case and punctuation.
const CREDENTIAL_WORDS: [&str; 16] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "signingkey",
    "encryptionkey",
    "licensekey",
    "connectionstring",
    "authorization",
    "stringdata",
    "dockerconfig",
];
/// Too short to look for inside other words.
const CREDENTIAL_ENDINGS: [&str; 6] = ["_key", "_pass", "_pwd", "_dsn", "_auth", ".key"];
/// A name that ends like this points at a secret without holding it.
const POINTER_ENDINGS: [&str; 5] = ["name", "namespace", "ref", "path", "file"];

/// How much of a value may be shown. It only ever shrinks on the way down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exposure {
    Open,
    /// Under a credential-like name: text is hidden, except names of other things.
    Credential,
    Hidden,
}

#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    config: &'a Redact,
    whole_kind: bool,
    /// Versions of the object that the values come from.
    sources: [Option<&'a Object<'a>>; 2],
}

fn has_credential_word(name: &str) -> bool {
    static ALPHABETS: LazyLock<[u32; CREDENTIAL_WORDS.len()]> = LazyLock::new(|| CREDENTIAL_WORDS.map(alphabet));
    // Most names lack a letter of each word, which is quicker to see.
    let has = alphabet(name);
    CREDENTIAL_WORDS.iter().zip(*ALPHABETS).filter(|(_, needs)| needs & !has == 0).any(|(word, _)| {
        let letters = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase());
        letters.collect::<String>().contains(word)
    })
}

/// One bit for each letter that the text has, in either case.
fn alphabet(text: &str) -> u32 {
    text.bytes().filter(u8::is_ascii_alphabetic).fold(0, |bits, letter| bits | 1 << (letter % 32))
}

fn ends_with(name: &str, endings: &[&str]) -> bool {
    let name = name.as_bytes();
    let tail = |ending: &&str| name.get(name.len().checked_sub(ending.len())?..);
    endings.iter().any(|ending| tail(ending).is_some_and(|tail| tail.eq_ignore_ascii_case(ending.as_bytes())))
}

/// Drops the password, or the lone token, from each URL in a text.
pub(super) fn without_password(text: &str) -> Cow<'_, str> {
    if !text.contains('@') {
        return text.into();
    }
    let mut pieces = text.split("://");
    let first = pieces.next().unwrap_or_default().to_owned();
    let cleaned = pieces.fold(first, |done, rest| {
        let authority = rest.split(|c: char| c == '/' || c == '"' || c.is_whitespace()).next().unwrap_or_default();
        let Some((login, _)) = authority.rsplit_once('@').filter(|(login, _)| *login != "git") else {
            return format!("{done}://{rest}");
        };
        let user = login.split_once(':').map(|(user, _)| format!("{user}:")).unwrap_or_default();
        format!("{done}://{user}{HIDDEN}{}", rest.get(login.len()..).unwrap_or_default())
    });
    cleaned.into()
}

impl<'a> Redactor<'a> {
    pub fn new(config: &'a Redact, object: ResourceKey) -> Self {
        let whole_kind = (object.group, object.kind) == ("", "Secret") || config.kinds.matches(object.kind);
        Self { config, whole_kind, sources: [None; 2] }
    }

    /// A path alone does not show that it leads into an embedded Secret. The object does.
    pub fn within(self, sources: [Option<&'a Object<'a>>; 2]) -> Self {
        Self { sources, ..self }
    }

    /// The value at `path`, fit to be shown. Null if there is none.
    pub fn value(&self, path: &Path, value: Option<&Value>) -> Value {
        let Some(value) = value else { return Value::Null };
        let (mut at, mut exposure) = (Path::default(), Exposure::Open);
        for step in path.steps() {
            if let Some(field @ ("value" | "string" | "data")) = step.as_field()
                && self.sources.iter().flatten().any(|source| self.is_hidden_in(source, &at, field))
            {
                exposure = Exposure::Hidden;
            }
            at.push(step.clone());
            exposure = exposure.max(self.exposure(&at));
        }
        self.walk(&mut at, value, exposure)
    }

    /// An object's identity and content, fit to be shown.
    pub fn object(&self, object: &Object) -> Value {
        let mut shown = self.value(&Path::default(), Some(&object.content()));
        Path::annotation(names::LAST_APPLIED).remove(&mut shown);
        for path in
            [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"], &["metadata", "uid"]]
        {
            let path = Path::of(path.iter().copied());
            if let Some(value) = object.get(&path) {
                path.set(&mut shown, value.clone());
            }
        }
        shown
    }

    fn is_credential(&self, name: &str) -> bool {
        let looks_it = has_credential_word(name) || ends_with(name, &CREDENTIAL_ENDINGS);
        (looks_it && !ends_with(name, &POINTER_ENDINGS)) || self.config.names.matches(name)
    }

    /// What the last step of `at` implies, whatever is above it.
    fn exposure(&self, at: &Path) -> Exposure {
        let is_plain = |name: &str| matches!(name, "metadata" | "type" | "immutable");
        let by_kind = match at.steps() {
            [top] => !top.as_field().is_some_and(is_plain),
            _ => at.is_under(&["metadata", "annotations"]),
        };
        // Both of these hold whole manifests, and so perhaps a Secret.
        let is_manifest =
            at.as_annotation() == Some(names::LAST_APPLIED) || at.is_under(&["operation", "sync", "manifests"]);
        let is_configured = !self.config.paths.is_empty() && self.config.paths.matches(&at.to_string());
        if (self.whole_kind && by_kind) || is_manifest || is_configured {
            return Exposure::Hidden;
        }
        let is_credential = match at.steps().last() {
            Some(Step::Field(name)) => self.is_credential(name),
            Some(Step::Item(key)) => {
                key.fields().any(|(_, it)| matches!(it, Scalar::Text(name) if self.is_credential(name)))
            }
            _ => false,
        };
        if is_credential { Exposure::Credential } else { Exposure::Open }
    }

    fn below(&self, at: &mut Path, step: Step, value: &Value, exposure: Exposure) -> Value {
        at.push(step);
        let shown = self.walk(at, value, exposure.max(self.exposure(at)));
        at.pop();
        shown
    }

    fn walk(&self, at: &mut Path, value: &Value, exposure: Exposure) -> Value {
        let field = at.steps().last().and_then(Step::as_field).unwrap_or_default();
        let hide = match (exposure, value) {
            (Exposure::Hidden, _) => true,
            (Exposure::Credential, Value::Number(_)) => self.is_credential(field),
            (Exposure::Credential, Value::String(_)) => {
                !ends_with(field, &POINTER_ENDINGS) || self.is_credential(field)
            }
            _ => false,
        };
        match value {
            Value::Object(map) => self.map(at, map, exposure),
            Value::Array(items) => self.list(at, items, exposure),
            Value::Null => Value::Null,
            _ if hide => HIDDEN.into(),
            Value::String(text) => self.text(text).into(),
            _ => value.clone(),
        }
    }

    /// In `{name: DB_PASSWORD, value: …}` and in an embedded Secret, a sibling says that a field is secret.
    fn is_hidden_by_sibling(&self, map: &Map<String, Value>, field: &str) -> bool {
        let text = |field: &str| map.get(field).and_then(Value::as_str);
        match field {
            "value" | "string" => text("name").is_some_and(|name| self.is_credential(name)),
            "data" => text("kind") == Some("Secret"),
            _ => false,
        }
    }

    /// Siblings that cannot be read may say anything.
    fn is_hidden_in(&self, source: &Object, parent: &Path, field: &str) -> bool {
        let siblings = source.get(parent).and_then(Value::as_object);
        siblings.map_or_else(|| source.is_opaque_at(parent), |siblings| self.is_hidden_by_sibling(siblings, field))
    }

    fn map(&self, at: &mut Path, map: &Map<String, Value>, exposure: Exposure) -> Value {
        let child = |(name, value): (&String, _)| {
            let exposure = if self.is_hidden_by_sibling(map, name) { Exposure::Hidden } else { exposure };
            (name.clone(), self.below(at, Step::field(name), value, exposure))
        };
        map.iter().map(child).collect()
    }

    fn list(&self, at: &mut Path, items: &[Value], exposure: Exposure) -> Value {
        let keys = at.steps().last().and_then(|step| Shape::default().child(step).steps(items));
        if let Some(keys) = keys {
            return keys.into_iter().zip(items).map(|(key, item)| self.below(at, key, item, exposure)).collect();
        }
        // In `[--password, hunter2]` the item before says so.
        let is_flag = |item: &Value| {
            item.as_str().is_some_and(|it| it.starts_with('-') && !it.contains('=') && self.is_credential(it))
        };
        let after_flag = std::iter::once(false).chain(items.iter().map(is_flag));
        let item = |(item, hide)| self.walk(at, item, if hide { Exposure::Hidden } else { exposure });
        items.iter().zip(after_flag).map(item).collect()
    }

    /// Files in ConfigMaps, Helm values and command lines hold `name: value` pairs of their own.
    fn text(&self, text: &str) -> String {
        if text.contains("PRIVATE KEY-----") {
            return HIDDEN.into();
        }
        let mut shown = String::with_capacity(text.len());
        let (mut hidden_below, mut is_named_credential) = (None, false);
        for line in without_password(text).split_inclusive('\n') {
            let indent = line.len() - line.trim_start().len();
            if hidden_below.is_some_and(|level| indent > level) {
                continue;
            }
            let kept = self.up_to_credential(line, &mut is_named_credential);
            hidden_below = kept.map(|_| indent);
            match kept {
                Some(kept) => shown.extend([kept, HIDDEN, if line.ends_with('\n') { "\n" } else { "" }]),
                None => shown.push_str(line),
            }
        }
        shown
    }

    /// The start of a line, as far as the `:` or `=` after its first credential-like name.
    /// After `name: DB_PASSWORD`, on this line or an earlier one, `value` is such a name.
    fn up_to_credential<'t>(&self, line: &'t str, is_named_credential: &mut bool) -> Option<&'t str> {
        let is_separator = |c: char| !c.is_alphanumeric() && !"_-.".contains(c);
        let mut end = 0;
        for piece in line.split_inclusive([':', '=']) {
            end += piece.len();
            let before = piece.strip_suffix([':', '='])?.trim_end_matches([' ', '"', '\'', '\\']);
            let name = before.rsplit(is_separator).next()?;
            if name == "name" {
                let named = line.get(end..)?.split(is_separator).find(|word| !word.is_empty());
                *is_named_credential = named.is_some_and(|named| self.is_credential(named));
            }
            if self.is_credential(name) || (name == "value" && *is_named_credential) {
                return line.get(..end + usize::from(line.get(end..)?.starts_with(' ')));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Config;

    fn shown(config: &str, kind: &str, path: &str, value: &Value) -> Value {
        let config = Config::load(Some(config), []).unwrap();
        let key = ResourceKey { group: "", kind, namespace: "shop", name: "o" };
        Redactor::new(&config.redact, key).value(&path.parse().unwrap(), Some(value))
    }

    #[test]
    fn a_secret_keeps_its_keys_labels_and_type() {
        let secret = |value| json!({"data": {"name": value}, "metadata": {"annotations": {"a": value}, "labels": {"b": "c"}}, "type": "Opaque"});
        assert_eq!(shown("", "Secret", "", &secret("hunter2")), secret(HIDDEN));
    }

    #[test]
    fn credentials_are_hidden_wherever_they_stand() {
        for (path, value) in [
            ("spec.env[name=DB_PASSWORD].value", json!("hunter2")),
            ("spec.containers[name=web]", json!({"env": [{"name": "STRIPE_KEY", "value": "hunter2"}]})),
            ("spec.sources", json!([{"helm": {"parameters": [{"name": "auth.apiKey", "value": "hunter2"}]}}])),
            ("spec.source.helm.values", json!("db:\n  password: |\n    hunter2\n  host: db\n")),
            ("spec.source.helm.values", json!("env:\n- name: DB_PASSWORD\n  value: hunter2\n")),
            ("data.json", json!(r#"{"entry":{"name":"auth.token","value":"hunter2"}}"#)),
            ("spec.extra", json!([{"kind": "Secret", "data": {"a": "hunter2"}}])),
            ("spec.args", json!(["--token", "hunter2", "--client-secret=hunter2"])),
            ("data.url", json!("postgres://shop:hunter2@db/shop")),
            ("data.json", json!(r#"{"user":"a","password":"hunter2"}"#)),
            ("data.credentials.user", json!("hunter2")),
            (r#"metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]"#, json!("hunter2")),
        ] {
            let shown = shown("", "Any", path, &value).to_string();
            assert!(!shown.contains("hunter2") && shown.contains(HIDDEN), "{path}: {shown}");
        }
    }

    #[test]
    fn references_to_secrets_and_ordinary_text_stay() {
        let pod = json!({
            "automountServiceAccountToken": false,
            "imagePullSecrets": [{"name": "registry"}],
            "volumes": [{"name": "tls", "secret": {"secretName": "tls", "defaultMode": 420}}],
            "args": ["--token-file=/run/token", "ssh://git@example.com/a", "a: b\r\nc=d"],
        });
        assert_eq!(shown("", "Pod", "spec", &pod), pod);
    }

    #[test]
    fn admins_can_hide_more_by_kind_name_and_path() {
        let config = "redact: {kinds: Sealed*, names: '*_PIN', paths: 'spec.db.*'}";
        assert_eq!(shown(config, "SealedSecret", "spec.a", &json!(1)), HIDDEN);
        assert_eq!(shown(config, "Any", "data.CARD_PIN", &json!("1")), HIDDEN);
        assert_eq!(
            shown(config, "Any", "spec", &json!({"db": {"a": 1}, "b": 2})),
            json!({"db": {"a": HIDDEN}, "b": 2})
        );
    }
}
