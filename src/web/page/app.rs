//! One Application: its state, what driftgate keeps and did for it, and its history.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use maud::{Markup, html};

use super::layout::{Page, Segments, alert, table};
use super::links::{DRIFT, SearchUrl, Subject};
use super::search::Search;
use super::{apps, drift, explanation, timeline};
use crate::argocd::{AppId, Application, names};
use crate::clock;
use crate::cluster::application_path;
use crate::cures::overrides;
use crate::cures::pause::Pause;
use crate::entry::{Action, summary};
use crate::fields::Object;
use crate::ledger::{Filter, in_time};
use crate::runtime::Context;
use crate::web::deletions::{self, HeldDeletion};
use crate::web::drift::{DriftQuery, find};
use crate::web::html::Text;
use crate::web::{listing, notices};

const MAX_DRIFTS_SHOWN: usize = 20;
/// How many of the newest prunes and rescues are shown.
const MAX_CURES_SHOWN: u32 = 3;

pub(super) async fn view(
    State(context): State<Arc<Context>>,
    Segments((namespace, name)): Segments<(String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Page, Page> {
    let id = AppId::new(&namespace, &name);
    let search = Search::read(&context, query.as_deref(), Subject::App(id.clone())).await?;
    let state = match context.snapshot.app(&id) {
        Some(app) => {
            let facts = facts(&context, &app, &deletions::held(&context.ledger).await?);
            let drift = open_drift(&context, &id).await?;
            let explanation = explanation::section(&context, &id).await;
            let overrides = kept_overrides(&context, &app).await;
            html! { (facts) (drift) (explanation) (overrides) }
        }
        None => alert("There is no such Application now. Whatever the ledger still has of it follows."),
    };
    let prunes = cures(&context, &id, &search.url, Action::Prune, "Prunes").await?;
    let rescues = cures(&context, &id, &search.url, Action::Rescue, "Rescues").await?;
    let main = html! {
        h1 { (Text(&id)) }
        (state)
        (prunes)
        (rescues)
        h2 { "History" }
    };
    Ok(Page::new(id.to_string(), main).followed_by(search.results(&context).await?))
}

fn facts(context: &Context, app: &Application, holds: &[HeldDeletion]) -> Markup {
    let now = clock::now();
    let auto_sync = match (Pause::noted(app), app.automated) {
        (Some(_), _) => "paused",
        (_, Some(_)) if app.self_heals() => "on, with self-heal",
        (_, Some(_)) => "on",
        (_, None) => "off",
    };
    html! {
        dl class="card facts" {
            div { dt { "Project" } dd { (Text(&app.project)) } }
            div { dt { "Namespace" } dd { (Text(&app.destination.namespace)) } }
            div { dt { "Sync" } dd { (apps::sync(app)) } }
            div { dt { "Auto-sync" } dd { (auto_sync) } }
            div { dt { "Guard" } dd { (apps::guard(app, &context.current_config(), now)) } }
        }
        @for notice in notices::of(app, holds, &context.config, now) { p class="alert" { (Text(notice.text)) } }
    }
}

async fn open_drift(context: &Context, app: &AppId) -> Result<Markup, Page> {
    let found = find(context, &DriftQuery::of_app(app)).await?;
    let mut drifts = found.page.drifts;
    drifts.truncate(MAX_DRIFTS_SHOWN);
    if drifts.is_empty() {
        return Ok(empty_section("Open drift"));
    }
    let query = serde_urlencoded::to_string(DriftQuery::of_app(app)).unwrap_or_default();
    let label = if drifts.len() < MAX_DRIFTS_SHOWN {
        "How to keep or undo it"
    } else {
        "There may be more: see all"
    };
    Ok(html! {
        section {
            div class="heading" { h2 { "Open drift" } a href={ (DRIFT) "?" (Text(query)) } { (label) } }
            (drift::list(&drifts))
        }
    })
}

async fn kept_overrides(context: &Context, app: &Application) -> Markup {
    let content = match read_overrides(context, app).await {
        Err(error) => alert(&format!("The overrides cannot be read: {error}")),
        Ok(listed) if listed.is_empty() => return empty_section("Overrides"),
        Ok(listed) => overrides_table(&listed),
    };
    html! { section { h2 { "Overrides" } (content) } }
}

/// The snapshot holds the note but not the values, so an app that has one is read afresh.
async fn read_overrides(context: &Context, app: &Application) -> anyhow::Result<Vec<overrides::Listed>> {
    if app.annotation(names::OVERRIDES).is_none() {
        return Ok(Vec::new());
    }
    let text = context.hub.get(&application_path(&app.id)).await?.unwrap_or_default();
    let live = Object::parse(&text).map_err(|_| anyhow::anyhow!("the Application has just gone"))?;
    Ok(overrides::list(&live, &context.current_config())?)
}

fn overrides_table(listed: &[overrides::Listed]) -> Markup {
    let row = |kept: &overrides::Listed| {
        let template = if kept.template_known {
            kept.template.as_str().unwrap_or("none")
        } else {
            "not yet known"
        };
        [
            html! { (Text(&kept.key)) },
            html! { code { (Text(kept.live.as_str().unwrap_or("none"))) } },
            html! { code { (Text(template)) } },
            html! { (Text(summary::short_user(&kept.by))) },
            html! { time { (Text(summary::time(kept.at))) } },
        ]
    };
    table(["Key", "Live", "Template", "By", "Since"], listed.iter().map(row))
}

fn empty_section(title: &'static str) -> Markup {
    html! { section class="none" { h2 { (title) } span class="quiet" { "none" } } }
}

/// The app's newest entries with this action, and a link to them all.
async fn cures(
    context: &Context,
    app: &AppId,
    search: &SearchUrl,
    action: Action,
    title: &'static str,
) -> Result<Markup, Page> {
    let filter = Filter {
        app: Some(app.clone()),
        action: Some(action),
        limit: Some(MAX_CURES_SHOWN),
        ..Filter::default()
    };
    let mut matches = in_time(context.ledger.find(&filter.into())).await?;
    let mut items = Vec::new();
    while let Some(batch) = listing::next_batch(&mut matches, timeline::list_item).await? {
        items.extend(batch.items);
    }
    if items.is_empty() {
        return Ok(empty_section(title));
    }
    let all = search.edited(|params| params.operation = action.to_string());
    Ok(html! {
        section {
            div class="heading" {
                h2 { (title) }
                a href={ (Text(all)) "#timeline" } { "All " (title.to_lowercase()) }
            }
            ol class="timeline" { @for item in items { (item) } }
        }
    })
}
