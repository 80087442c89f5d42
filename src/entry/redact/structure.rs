//! The rules for maps and lists. They are the same for an object and for YAML or JSON inside one of its strings.
//!
//! A walk carries a [`Context`] down from the root, and each scalar is treated as its context's [`Rule`] says.

use std::collections::HashSet;

use serde_json::Value;

use super::commands::{self, Command, PasswordArgument};
use super::encoded::is_encoded_text;
use super::names::{self, Meaning};
use crate::argocd::names::LAST_APPLIED;
use crate::config::Redact;

/// Hides the values of the object that has it, as if that were a Secret.
pub(super) const ANNOTATION: &str = "driftgate.io/redact";
use crate::fields::{Key, Scalar};

/// The fields that hold the value in a pair such as `{name: DB_PASSWORD, value: x}`.
const PAIR_VALUES: &[&str] = &["value", "Value", "string", "array", "map", "default", "defaultValue"];
/// The fields that name it.
const PAIR_NAMES: &[&str] = &["name", "Name", "key", "Key", "header", "envName"];

/// How far into a container's `command` its program is looked for.
const MAX_COMMAND_WORDS: usize = 16;

/// A text needs one of these words, or a credential's name, for any rule here to apply to it.
pub(super) const SIGNS: &[&str] = &[
    "binaryData",
    "Opaque",
    "kubernetes.io/",
    "/env/",
    "/data/",
    "patch",
    ANNOTATION,
];

/// A map, a list or a scalar.
pub(super) trait Node: Sized {
    fn field(&self, name: &str) -> Option<&Self>;
    fn text(&self) -> Option<&str>;
    fn items(&self) -> &[Self];

    fn text_at(&self, fields: &[&str]) -> Option<&str> {
        fields.iter().try_fold(self, |node, name| node.field(name))?.text()
    }
}

impl Node for Value {
    fn field(&self, name: &str) -> Option<&Self> {
        self.get(name)
    }

    fn text(&self) -> Option<&str> {
        self.as_str()
    }

    fn items(&self) -> &[Self] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

/// Whether the value of the annotation asks to hide the object's values. A misspelt `true` does too.
pub(super) fn asks_to_hide(annotation: Option<&str>) -> bool {
    annotation.is_some_and(|value| value != "false")
}

pub(super) fn is_annotated(manifest: &impl Node) -> bool {
    asks_to_hide(manifest.text_at(&["metadata", "annotations", ANNOTATION]))
}

/// What to do with a scalar. A later rule hides more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    /// Hide what a reading of its text finds.
    #[default]
    Read,
    /// The same, but hide it whole if it looks generated.
    HideIfRandom,
    /// The same, but hide it whole if it has several lines: a `passwordFile` may hold the file itself.
    HideIfLines,
    /// Hide it from this byte on, unless it is a placeholder.
    HideFrom(usize),
    /// Hide it, and every scalar below it, whatever they are.
    HideAll,
}

const HIDE: Rule = Rule::HideFrom(0);

/// What a node is to its parent, where that changes how its children are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum NodeRole {
    #[default]
    Field,
    Item,
    /// An item whose `value` another item has shown to be a credential.
    CredentialPair,
    SecretMetadata,
    /// A container's `args`, for the program in its `command` or its image.
    Arguments(PasswordArgument),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Context {
    /// For the node itself, or for its items if it is a list.
    pub rule: Rule,
    /// Some field above has a credential's name, so fields with ordinary names are hidden too.
    in_credential: bool,
    role: NodeRole,
}

/// What the fields of one map say about each other.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct Siblings {
    /// Of the name in a pair, or of the `path` in a JSON patch.
    value: Meaning,
    is_secret: bool,
    /// It is a manifest of a kind in `redact.kinds`, or has the annotation.
    is_hidden_manifest: bool,
    /// It is a Kustomize patch whose `target` is, or may be, a Secret.
    patches_secret: bool,
    /// Its `key` selects one of a Secret's keys.
    selects_key: bool,
    /// It is an item of an `ExternalSecret`'s `data`, whose `secretKey` names the key to make.
    has_remote_ref: bool,
    program: Option<PasswordArgument>,
}

impl Siblings {
    /// Whether [`Context::field`] reads the siblings of this field. Finding them can mean parsing a whole object.
    pub fn matter_to(field: &str) -> bool {
        PAIR_VALUES.contains(&field) || matches!(field, "data" | "items" | "patch" | "key" | "secretKey" | "args")
    }

    /// Whether it reads them only if one of them is a `kind`.
    pub fn matter_in_manifest_to(field: &str) -> bool {
        matches!(field, "spec" | "metadata")
    }

    pub fn of(map: &impl Node, context: Context, config: &Redact) -> Self {
        let text = |field| map.text_at(&[field]);
        let has = |field| map.field(field).is_some();
        let is_secret_kind = |kind| matches!(kind, "Secret" | "SecretList");
        let is_secret = match text("kind") {
            Some(kind) => is_secret_kind(kind),
            // Charts leave the kind to their template, and YAML's merge key may bring one.
            None => has("<<") || text("type").is_some_and(|it| it == "Opaque" || it.starts_with("kubernetes.io/")),
        };
        let patches_secret = match map.text_at(&["target", "kind"]) {
            // The kind is a regular expression.
            Some(kind) => kind.contains("Secret") || kind.contains('*') || config.kinds.matches(kind),
            None => has("target") && text("patch").is_some_and(|patch| patch.contains("data")),
        };
        let named = PAIR_NAMES
            .iter()
            .filter_map(|field| text(field))
            .map(|name| names::meaning(name, &config.names));
        let patched = match text("path") {
            Some(pointer) if has("op") => Some(meaning_of_patch(pointer, text("value"), config)),
            _ => None,
        };
        let command = map.field("command").map(Node::items).unwrap_or_default();
        Self {
            value: named.chain(patched).max().unwrap_or_default(),
            is_secret,
            is_hidden_manifest: text("kind").is_some_and(|kind| config.kinds.matches(kind) || is_annotated(map)),
            patches_secret,
            // An item of `apiKeys` also has a `name` and a `key`, but there the key is the credential.
            selects_key: has("path") || has("operator") || (has("name") && context.role == NodeRole::Field),
            has_remote_ref: has("remoteRef"),
            program: command
                .iter()
                .take(MAX_COMMAND_WORDS)
                .filter_map(Node::text)
                .chain(text("image"))
                .find_map(commands::program),
        }
    }
}

/// What the `path` of a JSON patch says about its value.
fn meaning_of_patch(pointer: &str, value: Option<&str>, config: &Redact) -> Meaning {
    // A patch does not say which kind it is for, nor which variable `/env/3/value` is.
    let may_be_secret = pointer.starts_with("/data/") && value.is_some_and(is_encoded_text);
    let may_be_password = pointer.contains("/env/") && pointer.ends_with("/value");
    if may_be_secret || may_be_password || pointer.starts_with("/stringData") {
        return Meaning::Credential;
    }
    names::meaning(pointer.trim_start_matches('/'), &config.names)
}

impl Context {
    pub const HIDDEN: Self = Self {
        rule: Rule::HideAll,
        in_credential: true,
        role: NodeRole::Field,
    };

    /// Of two readings of one place, the one that hides more.
    pub fn stricter(self, other: Self) -> Self {
        let role = if self.role == NodeRole::Field {
            other.role
        } else {
            self.role
        };
        Self {
            rule: self.rule.max(other.rule),
            in_credential: self.in_credential || other.in_credential,
            role,
        }
    }

    /// For the fields that identify a list's item. They are keys, so a `name` stays even where all values are hidden.
    pub fn of_item_key(self) -> Self {
        Self {
            rule: Rule::Read,
            role: NodeRole::Item,
            ..self
        }
    }

    pub fn field(self, name: &str, siblings: &Siblings, config: &Redact) -> Self {
        let is_hidden = match name {
            _ if self.rule == Rule::HideAll => true,
            // Bytes cannot be read for credentials, and the annotation is a second copy of the whole object.
            "stringData" | "binaryData" | LAST_APPLIED => true,
            "data" | "items" => siblings.is_secret || siblings.is_hidden_manifest,
            "spec" => siblings.is_hidden_manifest,
            "annotations" => self.role == NodeRole::SecretMetadata,
            "patch" => siblings.patches_secret,
            "value" => self.role == NodeRole::CredentialPair,
            _ => false,
        };
        if is_hidden {
            return Self::HIDDEN;
        }
        let meaning = match name {
            "key" if siblings.selects_key || self.rule == Rule::HideIfLines => Meaning::Reference,
            "secretKey" if siblings.has_remote_ref => Meaning::Reference,
            _ if PAIR_VALUES.contains(&name) => siblings.value.max(names::meaning(name, &config.names)),
            _ => names::meaning(name, &config.names),
        };
        let rule = match meaning {
            Meaning::Credential | Meaning::Probable | Meaning::Ambiguous => HIDE,
            Meaning::Reference if name != "description" => Rule::HideIfLines,
            _ if self.in_credential && name == "file" => Rule::HideIfLines,
            _ if self.in_credential && !names::is_description(name) => HIDE,
            Meaning::Key => Rule::HideIfRandom,
            _ => Rule::Read,
        };
        let role = match (name, siblings.program) {
            ("metadata", _) if siblings.is_secret || siblings.is_hidden_manifest => NodeRole::SecretMetadata,
            ("args", Some(takes)) => NodeRole::Arguments(takes),
            _ => NodeRole::Field,
        };
        Self {
            rule,
            in_credential: self.in_credential || meaning >= Meaning::Probable,
            role,
        }
    }

    /// For an item that is known only by its key. A Helm parameter's neighbours might have shown it to be secret.
    pub fn lone_item(self, key: &Key) -> Self {
        let depends_on_neighbours = |(field, value): (&str, &Scalar)| match value {
            Scalar::Text(name) if field == "name" => {
                name.ends_with("].value") || name.ends_with(']') || name.contains("].data.")
            }
            _ => false,
        };
        if key.fields().any(depends_on_neighbours) {
            Self {
                role: NodeRole::CredentialPair,
                ..self
            }
        } else {
            self.item()
        }
    }

    pub fn item(self) -> Self {
        Self {
            role: NodeRole::Item,
            ..self
        }
    }

    /// For each item of a list.
    pub fn items<N: Node>(self, items: &[N], config: &Redact) -> Vec<Self> {
        let program = if let NodeRole::Arguments(takes) = self.role {
            Some(takes)
        } else {
            None
        };
        let mut command = Command::new(&config.names, program);
        let parameters = Parameters::of(items, config);
        let context = |item: &N| {
            let mut context = self.item();
            if let Some(name) = item.text_at(&["name"]) {
                // Helm's `args[0]` and `args[1]` are arguments too.
                let is_argument = name.ends_with(']');
                let value = item.text_at(&["value"]).unwrap_or_default();
                if parameters.hides(name) || (is_argument && command.read(value).is_some()) {
                    context.role = NodeRole::CredentialPair;
                }
            } else if let Some(start) = command.read(item.text().unwrap_or_default()) {
                // Under a credential's name, the whole item goes anyway.
                context.rule = if context.rule < HIDE {
                    Rule::HideFrom(start)
                } else {
                    context.rule
                };
            }
            context
        };
        items.iter().map(context).collect()
    }
}

/// Helm parameters spell one map out over several items: `env[0].name` is `DB_PASSWORD`, and `env[0].value` follows.
#[derive(Default)]
struct Parameters<'a> {
    /// What stands before `.name`, where the value is a credential's name.
    credentials: HashSet<&'a str>,
    /// What stands before `.kind`, where the value is `Secret`.
    secrets: HashSet<&'a str>,
}

impl<'a> Parameters<'a> {
    fn of(items: &'a [impl Node], config: &Redact) -> Self {
        let mut parameters = Self::default();
        for item in items {
            let Some(value) = item.text_at(&["value"]) else {
                continue;
            };
            match item.text_at(&["name"]).and_then(|name| name.rsplit_once('.')) {
                Some((map, "name" | "key")) if names::meaning(value, &config.names).is_credential() => {
                    parameters.credentials.insert(map);
                }
                Some((map, "kind")) if value == "Secret" => {
                    parameters.secrets.insert(map);
                }
                _ => {}
            }
        }
        parameters
    }

    fn hides(&self, name: &str) -> bool {
        name.strip_suffix(".value")
            .is_some_and(|map| self.credentials.contains(map))
            || name
                .split_once(".data.")
                .is_some_and(|(map, _)| self.secrets.contains(map))
    }
}
