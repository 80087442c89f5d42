//! Messages for people: a few lines that sum a group up, for Slack and for Teams.
//!
//! What users wrote goes only where neither reads markup: Slack's `plain_text`, and an Adaptive Card's `TextRun`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::notification::Notification;
use crate::config::EventKind;
use crate::entry::summary;
use crate::text::clipped;

/// With these, a card stays within Teams' 28 KB.
const MAX_LINES: usize = 10;
const MAX_PLACE_CHARS: usize = 80;

pub(super) struct Summary {
    /// It has none of users' text.
    title: String,
    lines: Vec<Line>,
}

struct Line {
    text: String,
    entry: Option<EntryLink>,
}

struct EntryLink {
    label: String,
    url: Option<String>,
}

impl Summary {
    pub fn saying(title: &str, text: String) -> Self {
        Self {
            title: title.into(),
            lines: vec![Line { text, entry: None }],
        }
    }

    /// One user's writes of one kind in one app make one line.
    pub fn of(group: &[Notification]) -> Self {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for it in group {
            let own_line = if it.is_of_a_write { None } else { Some(it.id) };
            let key = (
                it.event,
                own_line,
                &it.app,
                &it.user,
                &it.inferred_user,
                it.outcome.to_string(),
            );
            alike.entry(key).or_default().push(it);
        }
        let mut lines: Vec<_> = alike.values().take(MAX_LINES).filter_map(|all| line(all)).collect();
        let rest: Vec<_> = alike.into_values().skip(MAX_LINES).flatten().collect();
        if let Some(oldest) = rest.iter().map(|it| it.time).min() {
            let text = format!("And {}: driftgate history --since {oldest:.0}", counts(rest));
            lines.push(Line { text, entry: None });
        }
        Self {
            title: format!("driftgate: {}", counts(group)),
            lines,
        }
    }

    pub fn for_slack(&self) -> Value {
        let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let plain = |text: &str| json!({"type": "plain_text", "text": escaped(text), "emoji": false});
        let mut blocks = Vec::new();
        for Line { text, entry } in &self.lines {
            blocks.push(json!({"type": "section", "text": plain(text)}));
            if let Some(EntryLink { label, url }) = entry {
                let element = match url {
                    Some(url) => json!({"type": "mrkdwn", "text": format!("<{}|{label}>", escaped(url))}),
                    None => plain(label),
                };
                blocks.push(json!({"type": "context", "elements": [element]}));
            }
        }
        json!({"text": self.title, "blocks": blocks, "unfurl_links": false})
    }

    pub fn for_teams(&self) -> Value {
        // Even a `TextRun` fills in `{{DATE(…)}}`, and `<at>` is how a mention begins.
        let inert = |text: &str| text.replace('{', "❴").replace('<', "‹");
        let mut body = vec![json!({"type": "TextBlock", "text": self.title, "weight": "Bolder", "wrap": true})];
        for Line { text, entry } in &self.lines {
            let mut runs = vec![json!({"type": "TextRun", "text": inert(text) + " "})];
            runs.extend(entry.iter().map(|EntryLink { label, url }| match url {
                Some(url) => {
                    json!({"type": "TextRun", "text": label, "selectAction": {"type": "Action.OpenUrl", "url": url}})
                }
                None => json!({"type": "TextRun", "text": label, "isSubtle": true}),
            }));
            body.push(json!({"type": "RichTextBlock", "inlines": runs}));
        }
        let card = json!({"type": "AdaptiveCard", "version": "1.4", "body": body, "msteams": {"width": "Full"}});
        let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
        json!({"type": "message", "attachments": [attachment]})
    }
}

/// The first stands for all, since it is the cause where the others are a cascade.
fn line(alike: &[&Notification]) -> Option<Line> {
    let first = alike.first()?;
    let place = match (&first.app, first.cluster.as_str()) {
        (None, "in-cluster") => String::new(),
        (None, cluster) => format!("{cluster}: "),
        (Some(app), "in-cluster") => format!("{app}: "),
        (Some(app), cluster) => format!("{app} on {cluster}: "),
    };
    let more = match alike.len() - 1 {
        0 => String::new(),
        more => format!(" (and {more} more)"),
    };
    Some(Line {
        text: format!("{}{}{more}", clipped(&place, MAX_PLACE_CHARS), first.text),
        entry: Some(EntryLink {
            label: format!("Entry {}, {}", first.id, summary::time(first.time)),
            url: first.link.clone(),
        }),
    })
}

/// Such as "1 deletion, 12 changes outside git".
fn counts<'n>(notifications: impl IntoIterator<Item = &'n Notification>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for notification in notifications {
        *counts.entry(notification.event).or_default() += 1;
    }
    let words = |(kind, count)| {
        let [one, several] = match kind {
            EventKind::Deletion => ["deletion", "deletions"],
            EventKind::Expiry => ["expiring pause", "expiring pauses"],
            EventKind::Unlock => ["unlock or pause", "unlocks or pauses"],
            EventKind::Drift => ["change outside git", "changes outside git"],
            EventKind::Denied => ["denied write", "denied writes"],
            EventKind::Gap => ["gap", "gaps"],
            EventKind::Seal => ["seal", "seals"],
        };
        format!("{count} {}", if count == 1 { one } else { several })
    };
    counts.into_iter().map(words).collect::<Vec<_>>().join(", ")
}
