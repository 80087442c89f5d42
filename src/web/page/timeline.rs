//! Entries, with their diffs.

use super::app_link;
use crate::entry::line_diff::{Diff, Line, Side};
use crate::entry::summary::{self, Tone};
use crate::entry::{Action, OwnerChange, RawChange, RawEntry};
use crate::text::{clipped, listed};
use crate::web::html::{Html, html};
use crate::web::params::Params;

/// How much of an entry is shown. A list stays small whatever is in it, and links to the whole.
#[derive(Clone, Copy)]
struct Room {
    changes: usize,
    lines: usize,
    characters: usize,
}

const IN_A_LIST: Room = Room {
    changes: 12,
    lines: 30,
    characters: 300,
};
const ALL: Room = Room {
    changes: usize::MAX,
    lines: usize::MAX,
    characters: usize::MAX,
};

/// One item of an `<ol class="timeline">`.
pub(super) fn list_item(entry: &RawEntry) -> Html {
    let is_news = entry.drift || !matches!(entry.action, Action::Create | Action::Update | Action::Refresh);
    item(
        entry,
        &summary::changes(entry),
        IN_A_LIST,
        is_news && entry.action != Action::Delete,
    )
}

pub(super) fn whole(entry: &RawEntry) -> Html {
    let facts = [
        ("User", entry.user.clone()),
        ("Groups", Some(entry.groups.join(", "))),
        ("Review", Some(entry.review.clone())),
    ];
    let fact = |(name, value): (&str, Option<String>)| {
        Some(html!(
            "<div><dt>{}</dt><dd>{}</dd></div>",
            name,
            value.filter(|it| !it.is_empty())?
        ))
    };
    let facts: Html = facts.into_iter().filter_map(fact).collect();
    html!(
        r#"{}<ol class="timeline">{}</ol>"#,
        html!(r#"<dl class="card facts">{}</dl>"#, facts).when(!facts.is_empty()),
        item(entry, &entry.changes.iter().collect::<Vec<_>>(), ALL, true),
    )
}

fn item(entry: &RawEntry, changes: &[&RawChange], room: Room, open: bool) -> Html {
    let badge = |(tone, word): (Tone, String)| {
        let class = match tone {
            Tone::Drift => "admitted",
            Tone::Denied => "denied",
            Tone::Quiet => "",
        };
        html!(r#"<span class="badge {}">{}</span>"#, class, word)
    };
    html!(
        r#"<li><details{}><summary><time datetime="{}">{}</time><span class="operation">{}</span><span class="object">{} {}</span><span class="who">{}</span></summary>
<div class="body">{}{}<p class="quiet">{}</p></div></details></li>"#,
        html!(" open").when(open),
        format!("{:.0}", entry.time),
        entry.time.strftime("%F %T"),
        entry.action,
        summary::object(entry).unwrap_or_else(|| clipped(&entry.message, 80)),
        summary::badges(entry).into_iter().map(badge).collect::<Html>(),
        summary::who(entry).unwrap_or_default(),
        html!("<p>{}</p>", entry.message).when(!entry.message.is_empty()),
        differences(entry, changes, room),
        footer(entry),
    )
}

fn differences(entry: &RawEntry, changes: &[&RawChange], room: Room) -> Html {
    let block = |diff: Diff| {
        let clip = |line: Line| Line {
            text: clipped(&line.text, room.characters),
            ..line
        };
        diff_block(diff.lines(room.lines).map(clip))
    };
    let change = |change: &&RawChange| {
        let note = html!(r#" <span class="badge">not in git</span>"#).when(summary::is_undeclared(entry, change));
        html!(
            "<p><code>{}</code>{}</p>{}",
            change.path,
            note,
            block(Diff::of_change(change))
        )
    };
    let owner = |OwnerChange {
                     manager, gained, lost, ..
                 }: &OwnerChange| {
        let said = [("gained", gained), ("lost", lost)].map(|(verb, paths)| {
            html!(
                "<p>{} {} <code>{}</code></p>",
                manager,
                verb,
                listed(paths, room.characters)
            )
            .when(!paths.is_empty())
        });
        said.into_iter().collect::<Html>()
    };
    let (hidden, omitted) = (changes.len().saturating_sub(room.changes), entry.omitted);
    let more = html!(r#"<p><a href="/entries/{}">{} more changes</a></p>"#, entry.id, hidden).when(hidden > 0);
    let lost = html!("<p>{} more changes were not kept.</p>", omitted).when(omitted > 0);
    let last_state = entry.last_state.iter().map(|object| block(Diff::of_removal(object)));
    let owners = entry
        .owners
        .iter()
        .filter(|_| changes.is_empty() || room.changes == ALL.changes)
        .map(owner);
    changes
        .iter()
        .take(room.changes)
        .map(change)
        .chain([more, lost])
        .chain(last_state)
        .chain(owners)
        .collect()
}

fn footer(entry: &RawEntry) -> Html {
    let link = |params: Params, text: &str| html!(r#"<a href="{}">{}</a>"#, params.url("/"), text);
    let object = (!entry.object.kind.is_empty()).then(|| {
        let it = entry.object.clone();
        link(
            Params {
                kind: it.kind,
                namespace: it.namespace,
                name: it.name,
                ..Params::default()
            },
            "this object",
        )
    });
    let user = entry.inferred_user.clone().or(entry.user.clone());
    let links = [
        Some(html!(r#"<a href="/entries/{0}">#{0}</a>"#, entry.id)),
        entry.app.as_ref().map(app_link),
        object,
        user.map(|user| {
            link(
                Params {
                    user,
                    ..Params::default()
                },
                "this user",
            )
        }),
    ];
    let circumstances = summary::circumstances(entry)
        .into_iter()
        .map(|text| html!("<span>{}</span>", text));
    links.into_iter().flatten().chain(circumstances).collect()
}

pub(crate) fn diff_block(lines: impl Iterator<Item = Line>) -> Html {
    let line = |Line { side, text }| match side {
        Side::Before => html!("<del>- {}</del>", text),
        Side::After => html!("<ins>+ {}</ins>", text),
        Side::Both | Side::Skipped => html!("<span>  {}</span>", text),
    };
    html!(r#"<pre class="diff">{}</pre>"#, lines.map(line).collect::<Html>())
}
