//! Every Application, those that need a look first.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::State;
use jiff::{SignedDuration, Timestamp};

use super::chart::{Counts, USUAL_SPAN};
use super::{Page, app_link};
use crate::argocd::{Application, SyncStatus, names};
use crate::config::Config;
use crate::cures::unlock::Unlock;
use crate::ledger::{Filter, in_time};
use crate::runtime::Context;
use crate::web::html::{Html, html};

const MAX_ROWS: usize = 2000;

pub(super) async fn view(State(context): State<Arc<Context>>) -> Result<Page, Page> {
    let now = Timestamp::now();
    let recent = Filter {
        since: now.checked_sub(USUAL_SPAN).ok(),
        ..Filter::default()
    };
    let tallies = in_time(
        context
            .ledger
            .tally_drift(&recent, SignedDuration::from_hours(365 * 24)),
    )
    .await?;
    let drift = Counts::by(&tallies, |tally| tally.app.as_str());
    let drift = |app: &Application| drift.get(app.id.as_str()).map_or(0, |counts| counts.total());

    let mut apps: Vec<_> = context.snapshot.read().apps.iter().cloned().collect();
    apps.sort_by_cached_key(|app| Reverse((Unlock::active(app, now).is_some(), drift(app))));
    let row = |app: &Arc<Application>| {
        html!(
            r#"<tr><th scope="row">{}</th><td>{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>"#,
            app_link(&app.id),
            app.project,
            sync(app),
            guard(app, &context.config, now),
            if app.annotation(names::OVERRIDES).is_some() {
                "yes"
            } else {
                ""
            },
            drift(app),
        )
    };
    let more = apps.len().saturating_sub(MAX_ROWS);
    let main = html!(
        r#"<h1>Applications</h1><div class="card"><table><thead><tr><th>Application</th><th>Project</th><th>Sync</th>
<th>Guard</th><th>Overrides</th><th>Drift in 7 days</th></tr></thead><tbody>{}</tbody></table></div>{}"#,
        apps.iter().take(MAX_ROWS).map(row).collect::<Html>(),
        html!(
            r#"<p>{} more have less drift. <a href="/">Search for one</a>.</p>"#,
            more
        )
        .when(more > 0),
    );
    Ok(Page::new("Applications", main))
}

pub(super) fn sync(app: &Application) -> Html {
    match app.sync {
        SyncStatus::Synced => html!("Synced"),
        SyncStatus::OutOfSync => html!(r#"<span class="badge admitted">OutOfSync</span>"#),
        SyncStatus::Unknown => html!("Unknown"),
    }
}

/// The mode for the app's destination namespace. Another cluster's driftgate has its own settings.
pub(super) fn guard(app: &Application, config: &Config, now: Timestamp) -> Html {
    let mode = if app.deploys_here(config) {
        config.guard_mode(&app.subject("")).to_string()
    } else {
        "set in its cluster".into()
    };
    html!(
        "{}{}",
        mode,
        html!(r#" <span class="badge denied">unlocked</span>"#).when(Unlock::active(app, now).is_some())
    )
}
