//! An Application's sources: telling which is which, and reading and writing their image entries.

use serde_json::{Map, Value};

use crate::argocd::{Image, Tool};
use crate::entry::redact::without_credentials;
use crate::fields::{Key, MAX_SEARCHED_ITEMS, Path, Scalar, Step};

const REVISION: &str = "targetRevision";
const MAX_SOURCES: usize = 100;

/// One source of one version of an Application.
#[derive(Clone, Debug)]
pub struct AppSource<'a> {
    /// The JSON pointer to it in the Application.
    pub pointer: String,
    pub value: &'a Value,
    /// What tells it from the other sources, best first. Its index and its revision change, so neither is a name.
    names: Vec<String>,
}

/// An Application's sources, each with the names that tell it from the others.
pub fn sources(app: &Value) -> Vec<AppSource<'_>> {
    let mut sources: Vec<_> = source_pointers(app)
        .into_iter()
        .filter_map(|pointer| {
            let value = app.pointer(&pointer)?;
            Some(AppSource {
                pointer,
                value,
                names: Vec::new(),
            })
        })
        .collect();
    let candidates: Vec<_> = sources.iter().map(|source| candidate_names(source.value)).collect();
    for (index, source) in sources.iter_mut().enumerate() {
        source.names = unique_names(&candidates, index);
    }
    sources
}

/// Where sources may be. Argo CD ignores the single `source` if `sources` has any.
fn source_pointers(app: &Value) -> Vec<String> {
    match app
        .pointer("/spec/sources")
        .and_then(Value::as_array)
        .map_or(0, Vec::len)
    {
        0 => vec!["/spec/source".into(), "/spec/sourceHydrator/drySource".into()],
        count => (0..count).map(|index| format!("/spec/sources/{index}")).collect(),
    }
}

/// The names of the source at `index` that no other source has. `candidates` has every source's possible names.
///
/// A source that shares all its names is numbered among its duplicates, as in `… 2 of 3`. The total is part of that
/// name, so adding or removing a duplicate ends their overrides instead of moving one to the wrong source.
fn unique_names(candidates: &[Vec<String>], index: usize) -> Vec<String> {
    let Some(own) = candidates.get(index) else {
        return Vec::new();
    };
    let sources_with = |name: &String, among: &[Vec<String>]| among.iter().filter(|names| names.contains(name)).count();
    let mut names: Vec<_> = own
        .iter()
        .filter(|name| sources_with(name, candidates) == 1)
        .cloned()
        .collect();
    if names.is_empty()
        && let Some(shared) = own.last()
    {
        let number = sources_with(shared, candidates.get(..=index).unwrap_or_default());
        let total = sources_with(shared, candidates);
        names.push(format!("{shared} {number} of {total}"));
    }
    names
}

/// Each of the old sources that is still there, with its new version.
pub fn pairs<'s, 'o, 'n>(
    old: &'s [AppSource<'o>],
    new: &'s [AppSource<'n>],
) -> impl Iterator<Item = (&'s AppSource<'o>, &'s AppSource<'n>)> {
    old.iter().filter_map(|source| Some((source, source.find_in(new)?)))
}

/// Sources and their entries are matched by comparing each with every other, so their numbers are limited.
pub fn is_too_large(app: &Value) -> bool {
    if app
        .pointer("/spec/sources")
        .and_then(Value::as_array)
        .is_some_and(|all| all.len() > MAX_SOURCES)
    {
        return true;
    }
    let entries =
        |source: &AppSource| [Tool::Kustomize, Tool::Helm, Tool::Plugin].map(|tool| source.entries(tool).len());
    sources(app).iter().flat_map(entries).sum::<usize>() > MAX_SEARCHED_ITEMS
}

/// What a source could be called, best first: its `name`, its `ref`, where it comes from, and that with its Helm
/// release.
fn candidate_names(source: &Value) -> Vec<String> {
    let text = |pointer| {
        source
            .pointer(pointer)
            .and_then(Value::as_str)
            .filter(|text| !text.is_empty())
    };
    let labelled = |label: &str, pointer| text(pointer).map(|text| format!("{label}={text}"));
    let origin = [
        labelled("repo", "/repoURL"),
        labelled("chart", "/chart"),
        labelled("path", "/path"),
    ];
    let origin = origin.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let release = format!("{origin} release={}", text("/helm/releaseName").unwrap_or_default());
    [
        labelled("name", "/name"),
        labelled("ref", "/ref"),
        Some(origin),
        Some(release),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The block and the list that hold a tool's entries.
fn block_and_list(tool: Tool) -> Option<(&'static str, &'static str)> {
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

impl<'a> AppSource<'a> {
    /// What the note calls it.
    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// The same source in another version of the Application.
    pub fn find_in<'s, 'b>(&self, others: &'s [AppSource<'b>]) -> Option<&'s AppSource<'b>> {
        let given = |source: &AppSource| source.value.get("name").and_then(Value::as_str).map(str::to_owned);
        let renamed = |other: &AppSource| {
            given(self)
                .zip(given(other))
                .is_some_and(|(mine, theirs)| mine != theirs)
        };
        self.names
            .iter()
            .find_map(|name| others.iter().find(|other| other.is_named(name) && !renamed(other)))
    }

    pub fn entries(&self, tool: Tool) -> &'a [Value] {
        match block_and_list(tool) {
            Some((block, list)) => self
                .value
                .get(block)
                .and_then(|settings| settings.get(list)?.as_array())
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
        let Some((own, _)) = block_and_list(tool) else {
            return false;
        };
        // Argo CD drops an empty block, except that an empty `plugin` asks it to discover one.
        let is_set = |block: &str| {
            self.value
                .get(block)
                .and_then(Value::as_object)
                .is_some_and(|settings| block == "plugin" || !settings.is_empty())
        };
        ["kustomize", "helm", "plugin", "directory"]
            .into_iter()
            .any(|block| block != own && is_set(block))
            || (tool == Tool::Kustomize
                && self
                    .value
                    .get("chart")
                    .and_then(Value::as_str)
                    .is_some_and(|chart| !chart.is_empty()))
    }

    /// The field that the API server gives one owner: `sources` and the tools' lists are all atomic.
    pub fn owned_path(&self, tool: Tool) -> Path {
        let fields = self.pointer.split('/').skip(1);
        if self.pointer.starts_with("/spec/sources/") {
            return Path::of(fields.take(2));
        }
        Path::of(fields.chain(block_and_list(tool).map_or(vec![REVISION], |(block, list)| vec![block, list])))
    }

    /// Names an entry for the ledger.
    pub fn path(&self, tool: Tool, key: &str) -> Path {
        let item = |field: &str, value: &str| Step::Item(Key::new([(field.into(), Scalar::Text(value.into()))]));
        let mut path = self.owned_path(tool);
        if self.pointer.starts_with("/spec/sources/") {
            path.push(item("source", &without_credentials(self.name())));
            let fields = block_and_list(tool).map_or(vec![REVISION], |(block, list)| vec![block, list]);
            path = fields
                .into_iter()
                .fold(path, |path, field| path.join(Step::field(field)));
        }
        if block_and_list(tool).is_some() {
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
    let Some((block, list)) = block_and_list(tool) else {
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
    match (
        entries.iter_mut().rev().find(|other| key_of(tool, other) == Some(key)),
        entry,
    ) {
        (Some(slot), Some(entry)) => *slot = entry.clone(),
        (None, Some(entry)) => entries.push(entry.clone()),
        (Some(_), None) => entries.retain(|other| key_of(tool, other) != Some(key)),
        (None, None) => return,
    }
    if entries.is_empty() {
        settings.remove(list);
    } else {
        settings.insert(list.into(), entries.into());
    }
    // An empty `plugin` block still chooses the tool.
    if settings.is_empty() && tool != Tool::Plugin {
        source.remove(block);
    } else {
        source.insert(block.into(), settings.into());
    }
}

/// Replaces a tool's list, which must exist.
pub fn put_all(app: &mut Value, source: &str, tool: Tool, entries: &[Value]) {
    if let Some(slot) =
        block_and_list(tool).and_then(|(block, list)| app.pointer_mut(&format!("{source}/{block}/{list}")))
    {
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
        let old = json!({"spec": {"sources": old}});
        let new = json!({"spec": {"sources": new}});
        sources(&old)[0]
            .find_in(&sources(&new))
            .map(|source| source.pointer.replace("/spec/sources/", ""))
    }

    #[test]
    fn a_source_is_followed_through_moves_and_new_revisions() {
        let web = json!({"repoURL": "r", "path": "web"});
        let db = json!({"repoURL": "r", "path": "db"});
        let named = json!({"repoURL": "r", "path": "web", "name": "w", "targetRevision": "v2"});
        assert_eq!(follow(&json!([web, db]), &json!([db, named])).as_deref(), Some("1"));
        assert_eq!(
            follow(&json!([named]), &json!([db, {"repoURL": "other", "name": "w"}])).as_deref(),
            Some("1")
        );
        assert_eq!(follow(&json!([web, db]), &json!([db])), None);
    }

    #[test]
    fn duplicates_go_by_release_name_or_by_order_while_their_count_holds() {
        let duplicate = json!({"repoURL": "r", "chart": "c"});
        let release = |name| json!({"repoURL": "r", "chart": "c", "helm": {"releaseName": name}});
        assert_eq!(
            follow(&json!([release("a")]), &json!([release("b"), release("a")])).as_deref(),
            Some("1")
        );
        assert_eq!(
            follow(
                &json!([duplicate, duplicate]),
                &json!([{"repoURL": "x"}, duplicate, duplicate])
            )
            .as_deref(),
            Some("1")
        );
        assert_eq!(
            follow(
                &json!([duplicate, duplicate]),
                &json!([duplicate, duplicate, duplicate])
            ),
            None
        );
    }
}
