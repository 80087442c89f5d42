//! An Application's sources: telling which is which, and reading and writing their image entries.

use serde_json::{Map, Value};

use crate::argocd::{Image, Tool};
use crate::fields::{Key, MAX_SEARCHED_ITEMS, Path, Scalar, Step};

const REVISION: &str = "targetRevision";
const MAX_SOURCES: usize = 100;

/// One source of one version of an Application.
#[derive(Clone, Debug)]
pub struct Source<'a> {
    /// The JSON pointer to it in the Application.
    pub pointer: String,
    pub value: &'a Value,
    /// What tells it from its siblings, best first. Never its place or its revision, which both change.
    names: Vec<String>,
}

/// `source` counts as a list of one.
pub fn sources(app: &Value) -> Vec<Source<'_>> {
    let listed = app
        .pointer("/spec/sources")
        .and_then(Value::as_array)
        .map_or(0, Vec::len);
    let pointers: Vec<String> = match listed {
        0 => vec!["/spec/source".into(), "/spec/sourceHydrator/drySource".into()],
        count => (0..count).map(|index| format!("/spec/sources/{index}")).collect(),
    };
    let found: Vec<_> = pointers
        .into_iter()
        .filter_map(|pointer| Some((app.pointer(&pointer)?, pointer)))
        .collect();
    let candidates: Vec<_> = found.iter().map(|(value, _)| candidate_names(value)).collect();
    let count = |among: &[Vec<String>], name: &String| among.iter().filter(|names| names.contains(name)).count();
    let source = |(index, ((value, pointer), own)): (usize, ((_, String), &Vec<String>))| {
        let mut names: Vec<_> = own
            .iter()
            .filter(|name| count(&candidates, name) == 1)
            .cloned()
            .collect();
        // Identical twins go by their order, for as long as there are as many of them.
        if let Some(last) = own.last().filter(|_| names.is_empty()) {
            let place = count(candidates.get(..=index).unwrap_or_default(), last);
            names.push(format!("{last} {place} of {}", count(&candidates, last)));
        }
        Source { pointer, value, names }
    };
    found.into_iter().zip(&candidates).enumerate().map(source).collect()
}

/// Sources are matched by searching, and so are their entries.
pub fn is_too_large(app: &Value) -> bool {
    if app
        .pointer("/spec/sources")
        .and_then(Value::as_array)
        .is_some_and(|all| all.len() > MAX_SOURCES)
    {
        return true;
    }
    let entries = |source: &Source| [Tool::Kustomize, Tool::Helm, Tool::Plugin].map(|tool| source.entries(tool).len());
    sources(app).iter().flat_map(entries).sum::<usize>() > MAX_SEARCHED_ITEMS
}

fn candidate_names(source: &Value) -> Vec<String> {
    let text = |pointer| {
        source
            .pointer(pointer)
            .and_then(Value::as_str)
            .filter(|text| !text.is_empty())
    };
    let labelled = |label: &str, pointer| text(pointer).map(|text| format!("{label}={text}"));
    let place = [
        labelled("repo", "/repoURL"),
        labelled("chart", "/chart"),
        labelled("path", "/path"),
    ];
    let place = place.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let release = format!("{place} release={}", text("/helm/releaseName").unwrap_or_default());
    [
        labelled("name", "/name"),
        labelled("ref", "/ref"),
        Some(place),
        Some(release),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The block and the list that hold a tool's entries.
fn home(tool: Tool) -> Option<(&'static str, &'static str)> {
    match tool {
        Tool::Kustomize => Some(("kustomize", "images")),
        Tool::Helm => Some(("helm", "parameters")),
        Tool::Plugin => Some(("plugin", "env")),
        Tool::Source => None,
    }
}

pub fn key_of(tool: Tool, entry: &Value) -> Option<&str> {
    match tool {
        Tool::Kustomize => entry.as_str().map(|text| Image::parse(text).key()),
        Tool::Helm | Tool::Plugin => entry.get("name")?.as_str(),
        Tool::Source => Some(REVISION),
    }
}

/// An ignore rule can strip an entry's value and leave the entry.
pub fn value_of(entry: &Value) -> Option<&str> {
    entry.as_str().or_else(|| entry.get("value")?.as_str())
}

impl<'a> Source<'a> {
    /// What the note calls it.
    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// The same source in another version of the Application.
    pub fn find_in<'s, 'b>(&self, others: &'s [Source<'b>]) -> Option<&'s Source<'b>> {
        let given = |source: &Source| source.value.get("name").and_then(Value::as_str).map(str::to_owned);
        let renamed = |other: &Source| {
            given(self)
                .zip(given(other))
                .is_some_and(|(mine, theirs)| mine != theirs)
        };
        self.names
            .iter()
            .find_map(|name| others.iter().find(|other| other.is_named(name) && !renamed(other)))
    }

    pub fn entries(&self, tool: Tool) -> &'a [Value] {
        match home(tool) {
            Some((block, list)) => self
                .value
                .get(block)
                .and_then(|it| it.get(list)?.as_array())
                .map_or(&[], Vec::as_slice),
            None => self.value.get(REVISION).map_or(&[], std::slice::from_ref),
        }
    }

    /// Of two entries with one key, the tools take the last.
    pub fn entry(&self, tool: Tool, key: &str) -> Option<&'a Value> {
        self.entries(tool)
            .iter()
            .rev()
            .find(|entry| key_of(tool, entry) == Some(key))
    }

    /// Whether an entry for `tool` would give the source a second tool, which Argo CD refuses.
    pub fn has_other_tool(&self, tool: Tool) -> bool {
        let Some((own, _)) = home(tool) else { return false };
        // Argo CD drops an empty block, except that an empty `plugin` asks it to discover one.
        let is_set = |block: &str| {
            self.value
                .get(block)
                .and_then(Value::as_object)
                .is_some_and(|it| block == "plugin" || !it.is_empty())
        };
        ["kustomize", "helm", "plugin", "directory"]
            .into_iter()
            .any(|block| block != own && is_set(block))
            || (tool == Tool::Kustomize
                && self
                    .value
                    .get("chart")
                    .and_then(Value::as_str)
                    .is_some_and(|it| !it.is_empty()))
    }

    /// The field that the API server gives one owner: `sources` and the tools' lists are all atomic.
    pub fn owned_path(&self, tool: Tool) -> Path {
        let fields = self.pointer.split('/').skip(1);
        if self.pointer.starts_with("/spec/sources/") {
            return Path::of(fields.take(2));
        }
        Path::of(fields.chain(home(tool).map_or(vec![REVISION], |(block, list)| vec![block, list])))
    }

    /// Names an entry for the ledger.
    pub fn path(&self, tool: Tool, key: &str) -> Path {
        let item = |field: &str, value: &str| Step::Item(Key::new([(field.into(), Scalar::Text(value.into()))]));
        let mut path = self.owned_path(tool);
        if self.pointer.starts_with("/spec/sources/") {
            path.push(item("source", &crate::entry::redact::without_credentials(self.name())));
            let fields = home(tool).map_or(vec![REVISION], |(block, list)| vec![block, list]);
            path = fields
                .into_iter()
                .fold(path, |path, field| path.join(Step::field(field)));
        }
        if home(tool).is_some() {
            path.join(item("name", key))
        } else {
            path
        }
    }
}

/// Puts `entry` where the one with `key` stands, or else last. With no entry, removes that key and what it empties.
pub fn put(app: &mut Value, source: &str, tool: Tool, key: &str, entry: Option<&Value>) {
    let Some(Value::Object(source)) = app.pointer_mut(source) else {
        return;
    };
    let Some((block, list)) = home(tool) else {
        return set_or_remove(source, REVISION, entry.cloned());
    };
    let mut settings = source
        .get(block)
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    let mut entries = settings
        .get(list)
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    match (entries.iter_mut().rev().find(|it| key_of(tool, it) == Some(key)), entry) {
        (Some(slot), Some(entry)) => *slot = entry.clone(),
        (None, Some(entry)) => entries.push(entry.clone()),
        (Some(_), None) => entries.retain(|it| key_of(tool, it) != Some(key)),
        (None, None) => return,
    }
    set_or_remove(&mut settings, list, (!entries.is_empty()).then(|| entries.into()));
    // An empty `plugin` block still chooses the tool.
    set_or_remove(
        source,
        block,
        (!settings.is_empty() || tool == Tool::Plugin).then(|| settings.into()),
    );
}

/// Replaces a tool's list, which must exist.
pub fn put_all(app: &mut Value, source: &str, tool: Tool, entries: &[Value]) {
    if let Some(slot) = home(tool).and_then(|(block, list)| app.pointer_mut(&format!("{source}/{block}/{list}"))) {
        *slot = entries.into();
    }
}

fn set_or_remove(map: &mut Map<String, Value>, field: &str, value: Option<Value>) {
    match value {
        Some(value) => map.insert(field.into(), value),
        None => map.remove(field),
    };
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Where the first of `old` stands in `new`.
    fn follow(old: &Value, new: &Value) -> Option<String> {
        let (old, new) = (json!({"spec": {"sources": old}}), json!({"spec": {"sources": new}}));
        sources(&old)[0]
            .find_in(&sources(&new))
            .map(|source| source.pointer.replace("/spec/sources/", ""))
    }

    #[test]
    fn a_source_is_followed_through_moves_and_new_revisions() {
        let (web, db) = (
            json!({"repoURL": "r", "path": "web"}),
            json!({"repoURL": "r", "path": "db"}),
        );
        let named = json!({"repoURL": "r", "path": "web", "name": "w", "targetRevision": "v2"});
        assert_eq!(follow(&json!([web, db]), &json!([db, named])).as_deref(), Some("1"));
        assert_eq!(
            follow(&json!([named]), &json!([db, {"repoURL": "other", "name": "w"}])).as_deref(),
            Some("1")
        );
        assert_eq!(follow(&json!([web, db]), &json!([db])), None);
    }

    #[test]
    fn twins_go_by_release_name_or_by_order_while_their_count_holds() {
        let twin = json!({"repoURL": "r", "chart": "c"});
        let release = |name| json!({"repoURL": "r", "chart": "c", "helm": {"releaseName": name}});
        assert_eq!(
            follow(&json!([release("a")]), &json!([release("b"), release("a")])).as_deref(),
            Some("1")
        );
        assert_eq!(
            follow(&json!([twin, twin]), &json!([{"repoURL": "x"}, twin, twin])).as_deref(),
            Some("1")
        );
        assert_eq!(follow(&json!([twin, twin]), &json!([twin, twin, twin])), None);
    }
}
