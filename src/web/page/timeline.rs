//! Entries, with their diffs.

use maud::{Markup, PreEscaped, Render, html};

use super::links::{HISTORY, app_link, object_url};
use crate::entry::line_diff::{Diff, Line, Side};
use crate::entry::summary::{self, Tone};
use crate::entry::{Action, RawChange, RawEntry};
use crate::text::{clipped, listed};
use crate::web::html::{Html, Text};
use crate::web::params::Params;

/// How much of an entry is shown. A list stays small whatever is in it, and links to the whole.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Limits {
    changes: usize,
    lines: usize,
    characters: usize,
}

const IN_A_LIST: Limits = Limits {
    changes: 12,
    lines: 30,
    characters: 300,
};
const UNLIMITED: Limits = Limits {
    changes: usize::MAX,
    lines: usize::MAX,
    characters: usize::MAX,
};

/// One item of an `<ol class="timeline">`.
pub(super) fn list_item(entry: &RawEntry) -> Markup {
    let is_routine = !entry.has_drift() && matches!(entry.action, Action::Create | Action::Update | Action::Refresh);
    let is_open = !is_routine && entry.action != Action::Delete;
    item(entry, &differences(entry, &summary::changes(entry), IN_A_LIST), is_open)
}

/// An entry on a view of its own, with nothing left out.
pub(super) fn whole(entry: &RawEntry) -> Markup {
    let groups = entry.groups.join(", ");
    let mut facts = vec![
        ("User", entry.user.as_deref().unwrap_or_default()),
        ("Groups", &groups),
        ("Review", &entry.review),
    ];
    facts.retain(|(_, value)| !value.is_empty());
    // Users' text is escaped, so it cannot hold this.
    let slot = "<!--differences-->";
    let frame = html! {
        @if !facts.is_empty() {
            dl class="card facts" {
                @for (name, value) in facts { div { dt { (name) } dd { (Text(value)) } } }
            }
        }
        ol class="timeline" { (item(entry, &PreEscaped(slot.to_owned()), true)) }
    };
    // The differences can be many megabytes, so the frame is put around them instead of copying them into it.
    let (start, end) = frame.0.split_once(slot).unwrap_or_default();
    let changes: Vec<_> = entry.changes.iter().collect();
    let mut whole = differences(entry, &changes, UNLIMITED);
    whole.0.insert_str(0, start);
    whole.0.push_str(end);
    whole
}

fn item(entry: &RawEntry, differences: &Markup, is_open: bool) -> Markup {
    let object = summary::object(entry).unwrap_or_else(|| clipped(&entry.message, 80));
    html! {
        li {
            details open[is_open] {
                summary {
                    time datetime=(Text(format!("{:.0}", entry.time))) { (Text(entry.time.strftime("%F %T"))) }
                    span class="operation" { (Text(entry.operation())) }
                    span class="object" {
                        (Text(object)) " "
                        @for (tone, word) in summary::badges(entry, entry.drift_detail.kinds) { (badge(tone, &word)) }
                    }
                    span class="who" { (Text(summary::who(entry).unwrap_or_default())) }
                }
                div class="body" {
                    @if let Some(since) = entry.since.filter(|_| entry.action == Action::Gap) {
                        p {
                            "Changes may be missing from " (Text(summary::time(since)))
                            " to " (Text(summary::time(entry.time))) "."
                        }
                    }
                    @if !entry.message.is_empty() { p { (Text(&entry.message)) } }
                    (differences)
                    p class="quiet" { (footer(entry)) }
                }
            }
        }
    }
}

fn badge(tone: Tone, word: &str) -> Markup {
    let class = match tone {
        Tone::Drift => "admitted",
        Tone::Denied => "denied",
        Tone::Quiet => "",
    };
    html! { span class={ "badge " (class) } { (Text(word)) } }
}

fn differences(entry: &RawEntry, changes: &[&RawChange], limits: Limits) -> Markup {
    let block = |diff| DiffBlock { diff, limits };
    let hidden = changes.len().saturating_sub(limits.changes);
    html! {
        @for change in changes.iter().take(limits.changes) {
            p {
                code { (Text(&change.path)) }
                @if summary::is_undeclared(entry, change) { " " span class="badge" { "not in git" } }
            }
            (block(Diff::of_change(change)))
        }
        @if hidden > 0 { p { a href={ "/entries/" (entry.id) } { (hidden) " more changes" } } }
        @if entry.omitted > 0 { p { (entry.omitted) " more changes were not kept." } }
        @if let Some(object) = &entry.last_state { (block(Diff::of_removal(object))) }
        @if changes.is_empty() || limits == UNLIMITED {
            @for owner in &entry.owners {
                @for (verb, paths) in [("gained", &owner.gained), ("lost", &owner.lost)] {
                    @if !paths.is_empty() {
                        p { (Text(&owner.manager)) " " (verb) " " code { (Text(listed(paths, limits.characters))) } }
                    }
                }
            }
        }
    }
}

fn footer(entry: &RawEntry) -> Markup {
    let object_then = object_url(&entry.object, &entry.cluster, format!("{:.9}", entry.time));
    let user = entry.inferred_user.as_ref().or(entry.user.as_ref());
    let of_user = user.map(|user| Params {
        user: user.clone(),
        ..Params::default()
    });
    html! {
        a href={ "/entries/" (entry.id) } { "#" (entry.id) }
        @if let Some(app) = &entry.app { (app_link(app)) }
        @if !entry.object.name.is_empty() { a href=(Text(object_then)) { "this object" } }
        @if let Some(of_user) = of_user { a href=(Text(of_user.url(HISTORY))) { "this user" } }
        @if let Some(cause) = &entry.cascade.cause {
            a href={ "/entries/" (cause.id) } { "caused by #" (cause.id) " of " (Text(summary::short_user(&cause.user))) }
        }
        @if entry.cascade.caused > 0 { a href={ (HISTORY) "?cause=" (entry.id) } { (entry.cascade.caused) " went with it" } }
        @for text in summary::circumstances(entry) { span { (Text(text)) } }
    }
}

/// It writes its lines straight into the markup around it.
struct DiffBlock {
    diff: Diff,
    limits: Limits,
}

impl Render for DiffBlock {
    fn render_to(&self, markup: &mut String) {
        let clip = |line: Line| Line {
            text: clipped(&line.text, self.limits.characters),
            ..line
        };
        write_diff(self.diff.lines(self.limits.lines).map(clip), markup);
    }
}

fn write_diff(lines: impl Iterator<Item = Line>, markup: &mut String) {
    markup.push_str(r#"<pre class="diff">"#);
    for line in lines {
        let text = Text(&line.text);
        let element = match line.side {
            Side::Before => html! { del { "- " (text) } },
            Side::After => html! { ins { "+ " (text) } },
            Side::Both | Side::Skipped => html! { span { "  " (text) } },
        };
        element.render_to(markup);
    }
    markup.push_str("</pre>");
}

pub(crate) fn diff_block(lines: impl Iterator<Item = Line>) -> Html {
    let mut markup = String::new();
    write_diff(lines, &mut markup);
    Html::new(PreEscaped(markup))
}
