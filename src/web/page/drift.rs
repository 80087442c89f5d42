//! What departs from git now, or did.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{RawQuery, State};
use maud::{Markup, html};

use super::form::{Field, checkbox, form};
use super::gaps;
use super::layout::{Page, alert, table};
use super::links::{DELETIONS, DRIFT, app_link, object_url};
use crate::drift::Drift;
use crate::runtime::Context;
use crate::text::{clipped, counted};
use crate::web::drift::{self, DriftQuery};
use crate::web::html::Text;
use crate::web::{Problem, coverage, deletions};

/// One page of the ledger can hold far more, since an object may have a thousand.
const MAX_ROWS: usize = 2000;
const MAX_VALUE_CHARS: usize = 300;

pub(super) async fn view(State(context): State<Arc<Context>>, RawQuery(query): RawQuery) -> Result<Page, Page> {
    let query = DriftQuery::parse(query.as_deref())?;
    let title = if query.ended { "Ended drift" } else { "Open drift" };
    let holds = deletions::held(&context.ledger).await?;
    let top = html! {
        h1 { (title) }
        @for held in holds.iter().take(gaps::MAX_LISTED) {
            p class="alert" { (Text(held.headline())) ". " a href=(DELETIONS) { "That is held." } }
        }
        (filters(&context, &query))
    };
    match section(&context, &query).await {
        Ok(section) => Ok(Page::new(title, html! { (top) (section) })),
        Err(problem) => {
            let main = html! { (top) (alert(&problem.message)) };
            Err(Page::from(problem).with_main(main))
        }
    }
}

fn filters(context: &Context, query: &DriftQuery) -> Markup {
    let snapshot = context.snapshot.read();
    let fields = [
        Field::app(&query.app, &snapshot),
        Field::project(&query.project, &snapshot),
    ];
    form(
        DRIFT,
        &fields,
        &checkbox("Drift that has ended", "ended", "true", query.ended),
    )
}

async fn section(context: &Context, query: &DriftQuery) -> Result<Markup, Problem> {
    let found = drift::find(context, query).await?;
    let coverage = coverage::find(context, &found.search, gaps::MAX_LISTED).await?;
    let drifts = &found.page.drifts;
    let apps: BTreeSet<_> = drifts.iter().map(|drift| drift.app.as_str()).collect();
    let app = apps.first().filter(|_| apps.len() == 1).unwrap_or(&"APP");
    let mut main = html! {
        (gaps::notice(&coverage))
        @if drifts.is_empty() {
            p class="card quiet" { @if query.ended { "No drift has ended." } @else { "No drift is open." } }
        } @else {
            p class="quiet" { (Text(counted(drifts.len(), "drift"))) " in " (Text(counted(apps.len(), "app"))) }
            (list(drifts))
            @if !query.ended {
                p class="quiet" {
                    "To keep it, commit what " code { "driftgate drift " (Text(app)) " -o patch" } " prints."
                    @if drifts.iter().any(|drift| !drift.kind.is_of_whole_object()) {
                        " To undo it: " code { "driftgate revert " (Text(app)) } "."
                    }
                    @if drifts.iter().any(|drift| drift.kind.is_of_whole_object()) {
                        " To undo a deletion or a local sync: " code { "argocd app sync " (Text(app)) } "."
                    }
                }
            }
        }
        (gaps::beginning(&coverage))
    };
    let next = DriftQuery {
        cursor: found.page.next,
        ..query.clone()
    };
    drop(found);
    // The ledger says only by an empty page that there is no more.
    if next.cursor.is_some() && !drift::find(context, &next).await?.page.drifts.is_empty() {
        let url = format!("{DRIFT}?{}", serde_urlencoded::to_string(next).unwrap_or_default());
        main = html! { p class="alert" { "There is more. " a href=(Text(url)) rel="next" { "Next page" } } (main) };
    }
    Ok(main)
}

pub(super) fn list(drifts: &[Drift]) -> Markup {
    let columns = ["Object", "Application", "Difference", "By", "Since"];
    html! {
        (table(columns, drifts.iter().take(MAX_ROWS).map(row)))
        @if drifts.len() > MAX_ROWS {
            p class="alert" { (drifts.len() - MAX_ROWS) " more are left out: see " code { "driftgate drift" } "." }
        }
    }
}

fn row(drift: &Drift) -> [Markup; 5] {
    let since = Text(drift.since.strftime("%F %R"));
    [
        html! {
            a href=(Text(object_url(&drift.object, &drift.cluster, String::new()))) { (Text(drift.object.key())) }
            @if drift.cluster != "in-cluster" { span class="quiet" { " on " (Text(&drift.cluster)) } }
        },
        app_link(&drift.app),
        html! {
            span class="badge admitted" { (Text(drift.kind)) }
            @if let Some(ending) = drift.ending { " " span class="badge" { (Text(ending)) } }
            @if drift.recreated { " " span class="badge" { "made again by hand" } }
            @if let Some(difference) = drift.shown_difference(MAX_VALUE_CHARS) {
                " " code { (Text(clipped(&difference.path, MAX_VALUE_CHARS))) }
                pre class="diff" { del { "git:  " (Text(difference.git)) } ins { "live: " (Text(difference.live)) } }
            }
        },
        html! {
            (Text(drift.shown_users()))
            @if let Some(why) = &drift.allowed_by { div class="quiet" { (Text(why)) } }
        },
        html! {
            @match drift.entries.first() {
                Some(id) => { a href={ "/entries/" (id) } { time { (since) } } }
                None => { time { (since) } }
            }
            @if let Some(ended) = drift.ended { div class="quiet" { "to " time { (Text(ended.strftime("%F %R"))) } } }
        },
    ]
}
