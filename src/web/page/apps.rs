//! Every Application, those that need a look first.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::State;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::chart::Counts;
use super::layout::{Page, table};
use super::links::{HISTORY, app_link};
use crate::argocd::{Application, SyncStatus, names};
use crate::clock;
use crate::config::FullConfig;
use crate::cures::pause::Pause;
use crate::cures::unlock::Unlock;
use crate::ledger::{Filter, in_time};
use crate::runtime::Context;
use crate::web::drift::open_counts;
use crate::web::html::Text;

const MAX_ROWS: usize = 2000;
const RECENT: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(super) async fn view(State(context): State<Arc<Context>>) -> Result<Page, Page> {
    let now = clock::now();
    let recent = Filter {
        since: now.checked_sub(RECENT).ok(),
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

    let open = open_counts(&context).await?;
    let open = |app: &Application| open.get(&app.id).copied().unwrap_or_default();

    let mut apps: Vec<_> = context.snapshot.read().apps.iter().cloned().collect();
    apps.sort_by_cached_key(|app| Reverse((Unlock::active(app, now).is_some(), open(app), drift(app))));
    let more = apps.len().saturating_sub(MAX_ROWS);
    let config = context.current_config();
    let row = |app: &Arc<Application>| {
        [
            app_link(&app.id),
            html! { (Text(&app.project)) },
            html! { (sync(app)) @if Pause::noted(app).is_some() { " " span class="badge" { "paused" } } },
            guard(app, &config, now),
            html! { @if app.annotation(names::OVERRIDES).is_some() { "yes" } },
            html! { (open(app)) },
            html! { (drift(app)) },
        ]
    };
    let columns = [
        "Application",
        "Project",
        "Sync",
        "Guard",
        "Overrides",
        "Open drift",
        "Drift in 7 days",
    ];
    let main = html! {
        h1 { "Applications" }
        (table(columns, apps.iter().take(MAX_ROWS).map(row)))
        @if more > 0 { p { (more) " more have less drift. " a href=(HISTORY) { "Search for one" } "." } }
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
