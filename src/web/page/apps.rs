//! Every Application, those that need a look first.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::State;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::chart::{Counts, DEFAULT_SPAN};
use super::layout::Page;
use super::links::app_link;
use crate::argocd::{Application, SyncStatus, names};
use crate::clock;
use crate::config::FullConfig;
use crate::cures::unlock::Unlock;
use crate::ledger::{Filter, in_time};
use crate::runtime::Context;
use crate::web::html::Text;

const MAX_ROWS: usize = 2000;

pub(super) async fn view(State(context): State<Arc<Context>>) -> Result<Page, Page> {
    let now = clock::now();
    let recent = Filter {
        since: now.checked_sub(DEFAULT_SPAN).ok(),
        ..Filter::default()
    };
    let tallies = in_time(
        context
            .ledger
            .tally(&recent.into(), SignedDuration::from_hours(365 * 24)),
    )
    .await?;
    let drift = Counts::by(&tallies, |tally| tally.app.as_str());
    let drift = |app: &Application| drift.get(app.id.as_str()).map_or(0, |counts| counts.total());

    let mut apps: Vec<_> = context.snapshot.read().apps.iter().cloned().collect();
    apps.sort_by_cached_key(|app| Reverse((Unlock::active(app, now).is_some(), drift(app))));
    let more = apps.len().saturating_sub(MAX_ROWS);
    let main = html! {
        h1 { "Applications" }
        div class="card" {
            table {
                thead {
                    tr {
                        th { "Application" } th { "Project" } th { "Sync" }
                        th { "Guard" } th { "Overrides" } th { "Drift in 7 days" }
                    }
                }
                tbody {
                    @for app in apps.iter().take(MAX_ROWS) {
                        tr {
                            th scope="row" { (app_link(&app.id)) }
                            td { (Text(&app.project)) }
                            td { (sync(app)) }
                            td { (guard(app, &context.current_config(), now)) }
                            td { @if app.annotation(names::OVERRIDES).is_some() { "yes" } }
                            td { (drift(app)) }
                        }
                    }
                }
            }
        }
        @if more > 0 { p { (more) " more have less drift. " a href="/" { "Search for one" } "." } }
    };
    Ok(Page::new("Applications", main))
}

pub(super) fn sync(app: &Application) -> Markup {
    match app.sync {
        SyncStatus::Synced => html! { "Synced" },
        SyncStatus::OutOfSync => html! { span class="badge admitted" { "OutOfSync" } },
        SyncStatus::Unknown => html! { "Unknown" },
    }
}

/// The mode for the app's destination namespace. Another cluster's driftgate has its own settings.
pub(super) fn guard(app: &Application, config: &FullConfig, now: Timestamp) -> Markup {
    html! {
        @if app.deploys_here(config) {
            (Text(config.guard_for(&app.subject("")).mode()))
        } @else {
            "set in its cluster"
        }
        @if Unlock::active(app, now).is_some() { " " span class="badge denied" { "unlocked" } }
    }
}
