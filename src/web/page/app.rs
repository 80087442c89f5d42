//! One Application: its state, what driftgate keeps and did for it, and its history.

use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use jiff::Timestamp;
use serde_json::Value;

use super::search::Search;
use super::{Page, alert, apps, timeline};
use crate::argocd::{AppId, Application, names};
use crate::cluster::application_path;
use crate::cures::overrides;
use crate::cures::unlock::Unlock;
use crate::entry::{Action, summary};
use crate::fields::Object;
use crate::ledger::{Filter, in_time};
use crate::runtime::Context;
use crate::web::html::{Html, html};
use crate::web::{explain, listing};

/// How many of the newest prunes and rescues are shown.
const NEWEST: u32 = 3;

pub(super) async fn view(
    State(context): State<Arc<Context>>,
    Path((namespace, name)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Page, Page> {
    let id = AppId::new(&namespace, &name);
    let search = Search::read(&context, query.as_deref(), Some(id.clone()))?;
    let state = match context.snapshot.app(&id) {
        Some(app) => html!(
            "{}{}{}",
            facts(&context, &app),
            explain::section(&context, &id).await,
            kept_overrides(&context, &app).await
        ),
        None => alert("There is no such Application now. Whatever the ledger still has of it follows."),
    };
    let main = html!(
        "<h1>{}</h1>{}{}{}<h2>History</h2>",
        id,
        state,
        cures(&context, &id, &search, Action::Prune, "Prunes").await?,
        cures(&context, &id, &search, Action::Rescue, "Rescues").await?,
    );
    Ok(Page::new(id.to_string(), main).followed_by(search.results(&context).await?))
}

fn facts(context: &Context, app: &Application) -> Html {
    let now = Timestamp::now();
    let unlock = Unlock::active(app, now);
    let auto_sync = match (&unlock, app.automated) {
        (Some(Unlock { pause: Some(_), .. }), _) => "paused",
        (_, Some(_)) if app.self_heals() => "on, with self-heal",
        (_, Some(_)) => "on",
        (_, None) => "off",
    };
    let facts = [
        ("Project", html!("{}", app.project)),
        ("Namespace", html!("{}", app.destination.namespace)),
        ("Sync", apps::sync(app)),
        ("Auto-sync", html!("{}", auto_sync)),
        ("Guard", apps::guard(app, &context.config, now)),
    ];
    let notice = |it: Unlock| {
        html!(
            r#"<p class="alert">Unlocked by {} until {}: {}</p>"#,
            it.by,
            summary::time(it.until),
            it.reason
        )
    };
    html!(
        r#"<dl class="card facts">{}</dl>{}"#,
        facts
            .into_iter()
            .map(|(name, value)| html!("<div><dt>{}</dt><dd>{}</dd></div>", name, value))
            .collect::<Html>(),
        unlock.map(notice).unwrap_or_default(),
    )
}

/// The snapshot holds the note but not the values, so an app that has one is read afresh.
async fn kept_overrides(context: &Context, app: &Application) -> Html {
    let read = async {
        let text = context.hub.get(&application_path(&app.id)).await?.unwrap_or_default();
        let live = Object::parse(&text).map_err(|_| anyhow::anyhow!("the Application has just gone"))?;
        anyhow::Ok(overrides::list(&live, &context.config)?)
    };
    let listed = if app.annotation(names::OVERRIDES).is_some() {
        read.await
    } else {
        Ok(Vec::new())
    };
    let row = |it: &overrides::Listed| {
        let shown = |value: &Value| value.as_str().unwrap_or("none").to_owned();
        html!(
            r#"<tr><th scope="row">{}</th><td><code>{}</code></td><td><code>{}</code></td><td>{}</td><td>{}</td></tr>"#,
            it.key,
            shown(&it.live),
            if it.template_known {
                shown(&it.template)
            } else {
                "not yet known".into()
            },
            summary::short_user(&it.by),
            summary::time(it.at),
        )
    };
    let content = match listed {
        Err(error) => alert(&format!("The overrides cannot be read: {error}")),
        Ok(listed) if listed.is_empty() => return none("Overrides"),
        Ok(listed) => html!(
            r#"<div class="card"><table><thead><tr><th>Key</th><th>Live</th><th>Template</th><th>By</th><th>Since</th></tr>
</thead><tbody>{}</tbody></table></div>"#,
            listed.iter().map(row).collect::<Html>(),
        ),
    };
    html!("<section><h2>Overrides</h2>{}</section>", content)
}

fn none(title: &str) -> Html {
    html!(
        r#"<section class="none"><h2>{}</h2><span class="quiet">none</span></section>"#,
        title
    )
}

async fn cures(context: &Context, app: &AppId, search: &Search, action: Action, title: &str) -> Result<Html, Page> {
    let filter = Filter {
        app: Some(app.clone()),
        action: Some(action),
        limit: Some(NEWEST),
        ..Filter::default()
    };
    let mut matches = in_time(context.ledger.find(&filter)).await?;
    let mut items = Vec::new();
    while let Some(batch) = listing::next_batch(&mut matches, timeline::list_item).await? {
        items.extend(batch.items);
    }
    if items.is_empty() {
        return Ok(none(title));
    }
    let all = html!(
        r#"<a href="{}#timeline">All {}</a>"#,
        search.url(|it| it.operation = action.to_string()),
        title.to_lowercase()
    );
    let list = html!(r#"<ol class="timeline">{}</ol>"#, items.into_iter().collect::<Html>());
    Ok(html!(
        r#"<section><div class="heading"><h2>{}</h2>{}</div>{}</section>"#,
        title,
        all,
        list
    ))
}
