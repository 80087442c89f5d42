//! One app's entries, and none of its parent's or its children's.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::caller::CheckedApp;
use crate::entry::line_diff::{Diff, Line};
use crate::entry::{Action, ObjectRef, RawEntry, summary};
use crate::ledger::{Filter, FullFilter, in_time};
use crate::runtime::Context;
use crate::text::clipped;
use crate::web::{Problem, listing};

const PAGE_SIZE: u32 = 25;
/// A parent's pages may hold nothing but its children's entries.
const MAX_PAGES_READ: usize = 20;
const MAX_CHANGES: usize = 12;
const MAX_LINES: usize = 30;
const MAX_CHARS: usize = 300;
const MAX_MESSAGE_CHARS: usize = 2000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HistoryQuery {
    before: Option<i64>,
    id: Option<i64>,
}

#[derive(Default, Serialize)]
pub(super) struct History {
    entries: Vec<ShownEntry>,
    /// The `before` of the next page. Null at the end.
    older: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownEntry {
    id: i64,
    time: Timestamp,
    operation: String,
    object: String,
    user: Option<String>,
    badges: Vec<String>,
    message: String,
    circumstances: Vec<String>,
    changes: Vec<ShownChange>,
    more_changes: usize,
}

#[derive(Serialize)]
struct ShownChange {
    path: String,
    /// Each begins with `+`, `-` or a space.
    lines: Vec<String>,
}

pub(super) async fn get(
    State(context): State<Arc<Context>>,
    app: CheckedApp,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<History>, Problem> {
    let mut filter = FullFilter::from(Filter {
        app: Some(app.view.id.clone()),
        before: query.before,
        limit: Some(PAGE_SIZE + 1),
        ..Filter::default()
    });
    filter.id = query.id;
    let app = Arc::new(app);
    let mut history = History::default();
    for _ in 0..MAX_PAGES_READ {
        let mut matches = in_time(context.ledger.find(&filter)).await?;
        let has_older = matches.truncate(PAGE_SIZE as usize);
        history.older = matches.last().filter(|_| has_older).map(|last| last.id);
        let app = app.clone();
        let show = move |entry: &RawEntry| is_its_own(entry, &app).then(|| shown(entry, &app));
        while let Some(batch) = listing::next_batch(&mut matches, show.clone()).await? {
            history.entries.extend(batch.items.into_iter().flatten());
        }
        filter.base.before = history.older;
        if history.older.is_none() || history.entries.len() >= PAGE_SIZE as usize {
            break;
        }
    }
    Ok(Json(history))
}

/// The ledger files every write to a child Application under its parent. The parent's sync of it is shown to neither.
fn is_its_own(entry: &RawEntry, app: &CheckedApp) -> bool {
    let is_filed_here = entry.app.as_ref() == Some(&app.view.id);
    let belongs = if entry.object == ObjectRef::application(&app.view.id) {
        is_filed_here || (entry.sync.is_none() && !entry.comes_from_git())
    } else {
        let may_see = entry.comes_from_git() || app.may_see(&entry.object);
        is_filed_here && may_see && !entry.object.is_application()
    };
    // An entry that is filed elsewhere has the parent's project.
    let project = if is_filed_here { &entry.audit.project } else { "" };
    belongs && !entry.is_bookkeeping() && app.is_heir_to(project, entry.time)
}

fn shown(entry: &RawEntry, app: &CheckedApp) -> ShownEntry {
    let line = |line: Line| format!("{} {}", line.side.sign(), clipped(&line.text, MAX_CHARS));
    let change = |path: &str, diff: Diff| ShownChange {
        path: clipped(path, MAX_CHARS),
        lines: diff.lines(MAX_LINES).map(line).collect(),
    };
    let all = summary::changes(entry);
    let listed = all
        .iter()
        .take(MAX_CHANGES)
        .map(|it| change(&it.path.to_string(), Diff::of_change(it)));
    let last_state = entry
        .last_state
        .iter()
        .map(|object| change("", Diff::of_removal(object)));
    // The message of a write quotes the unlock that allowed it, which is then the parent's.
    let is_write = matches!(entry.action, Action::Create | Action::Update | Action::Delete);
    let is_parents_message = is_write && entry.app.as_ref() != Some(&app.view.id);
    let mut circumstances = summary::circumstances(entry);
    let causes = entry.cascade.cause.iter();
    circumstances.extend(causes.map(|cause| format!("part of a deletion by {}", summary::short_user(&cause.user))));
    let badges = summary::badges(entry, entry.drift_detail.kinds);
    ShownEntry {
        id: entry.id,
        time: entry.time,
        operation: entry.operation(),
        object: summary::object(entry).unwrap_or_default(),
        user: summary::who(entry),
        badges: badges.into_iter().map(|(_, word)| word).collect(),
        message: clipped(if is_parents_message { "" } else { &entry.message }, MAX_MESSAGE_CHARS),
        circumstances,
        changes: listed.chain(last_state).collect(),
        more_changes: all.len().saturating_sub(MAX_CHANGES) + entry.omitted,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Case, application};

    #[test]
    fn an_app_has_its_objects_and_peoples_writes_to_itself() {
        let mut app = application("shop");
        app["metadata"]["creationTimestamp"] = "2027-01-05T00:00:00Z".into();
        app["spec"]["project"] = "prod".into();
        app["spec"]["destination"]["namespace"] = "shop".into();
        let app = CheckedApp::parse(app.to_string(), &Case::new().snapshot()).unwrap();
        let named = |name| json!({"group": "argoproj.io", "kind": "Application", "namespace": "argocd", "name": name});
        let earlier = "2027-01-01T00:00:00Z";
        let cases: [(Value, bool); _] = [
            (json!({}), true),
            (json!({"app": "argocd/blog"}), false),
            (json!({"app": "team/shop"}), false),
            (json!({"object": named("shop")}), true),
            (json!({"object": named("child")}), false),
            (json!({"object": named("shop"), "app": "argocd/parent"}), true),
            (
                json!({"object": named("shop"), "app": "argocd/parent", "sync": {}}),
                false,
            ),
            (
                json!({"object": named("shop"), "app": "argocd/parent", "time": earlier}),
                false,
            ),
            (json!({"time": earlier}), true),
            (json!({"time": earlier, "project": "dev"}), false),
            (json!({"time": "2027-01-05T00:00:00.5Z", "project": "dev"}), false),
            (json!({"project": "dev"}), true),
            (json!({"object": {"namespace": "bank"}}), false),
            (json!({"object": {"kind": "ClusterRole", "namespace": ""}}), false),
        ];
        for (changes, expected) in cases {
            let mut entry = json!({
                "app": "argocd/shop", "project": "prod", "operation": "update", "time": "2027-01-06T00:00:00Z",
                "object": {"kind": "ConfigMap", "namespace": "shop", "name": "gone"},
            });
            json_patch::merge(&mut entry, &changes);
            let entry = RawEntry::from_json(&entry.to_string()).unwrap();
            assert_eq!(is_its_own(&entry, &app), expected, "{changes}");
        }
    }
}
