//! The explanation on an app's view.

use std::time::Duration;

use maud::{Markup, html};

use crate::argocd::AppId;
use crate::cures::explain::{Difference, Explanation, Finding, shortened, to_yaml};
use crate::entry::summary;
use crate::runtime::Context;
use crate::runtime::explain::Extent;
use crate::web::explain::in_turn;
use crate::web::html::Text;

/// The rest of the view waits for the explanation, and so for Argo CD's API.
const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_VALUE_CHARS: usize = 2000;

/// Empty if there is nothing to say.
pub(super) async fn section(context: &Context, app: &AppId) -> Markup {
    let content = match tokio::time::timeout(EXPLAIN_TIMEOUT, in_turn(context, app, Extent::All, &|_| true)).await {
        Ok(Ok(explanation)) if explanation.resources.is_empty() && explanation.notes.is_empty() => return html! {},
        Ok(Ok(explanation)) => in_full(&explanation),
        Ok(Err(error)) => note(&error.to_string()),
        Err(_) => note(&format!(
            "This takes too long for the page. Run `driftgate explain {app}`."
        )),
    };
    html! {
        section {
            h2 { "Differences from git" }
            (content)
        }
    }
}

fn note(text: &str) -> Markup {
    html! { p class="alert" { (Text(text)) } }
}

fn in_full(explanation: &Explanation) -> Markup {
    html! {
        div class="card" {
            div class="quiet" { (Text(explanation.evidence.description())) }
            @for resource in &explanation.resources {
                h3 { (Text(resource.object.key())) }
                @for found in &resource.findings { (finding(found)) }
            }
            @if let Some(placement) = &explanation.placement {
                h3 { "The ignore rule" }
                p { "It goes in " (Text(placement)) "." }
                pre { (Text(to_yaml(&explanation.ignore_differences))) }
            }
        }
        @for text in &explanation.notes { (note(text)) }
    }
}

fn finding(finding: &Finding) -> Markup {
    html! {
        p {
            span class="badge admitted" { (Text(finding.cause)) }
            " " (Text(&finding.reason))
            @if let Some(author) = &finding.author {
                " "
                span class="quiet" {
                    "By " (Text(author))
                    @if let Some(time) = author.time { ", " (Text(summary::time(time))) }
                    "."
                }
            }
        }
        @for Difference { path, git, live } in &finding.differences {
            pre class="diff" {
                b { (Text(path)) }
                @if git.is_some() || live.is_some() {
                    del { "git:  " (Text(shortened(git.as_ref(), MAX_VALUE_CHARS))) }
                    ins { "live: " (Text(shortened(live.as_ref(), MAX_VALUE_CHARS))) }
                }
            }
        }
        @if finding.omitted > 0 { p { "And " (finding.omitted) " more." } }
        p class="quiet" { "Cures, best first:" }
        ol {
            @for cure in &finding.cures {
                li {
                    (Text(&cure.text))
                    @if let Some(setting) = &cure.setting { pre { (Text(setting.to_yaml_lines().join("\n"))) } }
                }
            }
        }
    }
}
