//! A search of the history: its form, its chart and its timeline.

use maud::{Markup, html};

use super::layout::{Page, alert};
use super::links::SearchUrl;
use super::{chart, timeline};
use crate::argocd::AppId;
use crate::clock;
use crate::ledger::{FullFilter, in_time};
use crate::runtime::Context;
use crate::web::coverage::CoverageAnswer;
use crate::web::html::{ENTRIES, Text, split_at_entries};
use crate::web::listing::Listing;
use crate::web::params::{FullParams, MAX_PAGE};
use crate::web::{Problem, api, spokes};

const DEFAULT_PAGE_SIZE: u32 = 50;
const GAPS_SHOWN: usize = 5;

pub(super) struct Search {
    pub url: SearchUrl,
    filter: FullFilter,
}

impl Search {
    /// A mistake in a field gives the form back as it was filled in.
    pub fn read(context: &Context, query: Option<&str>, app: Option<AppId>) -> Result<Self, Page> {
        let params = FullParams::parse(query).map_err(Problem::bad_request)?;
        let url = SearchUrl { params, app };
        match url.params_with_app().filter(&context.snapshot.read(), clock::now()) {
            Ok(filter) => Ok(Self { url, filter }),
            Err(why) => {
                let main = html! { h1 { "History" } (form(&url)) (alert(&why)) };
                Err(Page::from(Problem::bad_request(why)).with_main(main))
            }
        }
    }

    pub async fn results(&self, context: &Context) -> Result<Listing, Page> {
        let filter = spokes::place(context, self.filter.clone()).await?;
        let window = chart::Window::of(&filter, clock::now());
        let counted = filter.edited(|filter| filter.since = Some(window.since));
        let size = filter.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        // One more than is shown tells whether there are older ones.
        let listed = filter.edited(|filter| filter.limit = Some(size + 1));
        let (tallies, mut matches) = tokio::try_join!(
            in_time(context.ledger.tally(&counted, window.step)),
            in_time(context.ledger.find(&listed)),
        )?;
        let has_older = matches.truncate(size as usize);

        let coverage = CoverageAnswer::of(context, &filter, GAPS_SHOWN).await?;
        let url = &self.url;
        let csv = url.params_with_app().edited(|params| params.limit = Some(MAX_PAGE));
        let older = url.edited(|params| params.before = matches.last().map(|last| last.id));
        let (head, tail) = split_at_entries(html! {
            (form(url))
            (chart::view(&window, &tallies, url))
            section aria-labelledby="timeline" {
                div class="heading" {
                    h2 id="timeline" { "Timeline" }
                    a href=(Text(csv.url(api::HISTORY_CSV))) { "Up to " (MAX_PAGE) " entries as CSV" }
                }
                @if matches.last().is_none() { p class="card quiet" { "No entries match." } }
                ol class="timeline" { (ENTRIES) }
                @for sentence in coverage.sentences() { p class="quiet" { (Text(sentence)) } }
                nav class="pages" aria-label="Pages" {
                    @if url.params.before.is_some() { a href=(Text(url.edited(|_| ()))) { "Newest" } }
                    @if has_older { a href=(Text(older)) rel="next" { "Older" } }
                }
            }
        });
        let show = |entry: &_| timeline::list_item(entry).into_string();
        Ok(Listing {
            head,
            matches,
            show,
            separator: "",
            tail,
        })
    }
}

fn form(url: &SearchUrl) -> Markup {
    let params = &url.params;
    // A search for some kinds stays one when the form is sent again.
    let drift = match (params.drift_kinds.is_empty(), params.drift) {
        (false, _) => params.drift_kinds.to_string(),
        (true, true) => "true".into(),
        (true, false) => "all".into(),
    };
    html! {
        form class="card" action=(Text(url.path())) role="search" {
            div class="fields" {
                @if url.app.is_none() { (field("Application", "app", &params.app, "any")) }
                @if url.app.is_none() { (field("Project", "project", &params.later.project, "any")) }
                (field("User", "user", &params.user, "any"))
                (field("Operation", "operation", &params.operation, "any"))
                (field("Kind", "kind", &params.kind, "any"))
                (field("Namespace", "namespace", &params.namespace, "any"))
                (field("Name", "name", &params.name, "any"))
                @if !params.cluster.is_empty() { (field("Cluster", "cluster", &params.cluster, "any")) }
                (field("Since", "since", &params.since, "90m or a date"))
                (field("Until", "until", &params.until, "now"))
            }
            div class="actions" {
                (checkbox("Only drift", "drift", &drift, params.drift || !params.drift_kinds.is_empty()))
                (checkbox("Only people", "people", "true", params.later.people))
                (checkbox("Also attempts that were not stored", "all", "true", params.all))
                a href=(Text(url.path())) { "Clear" }
                button { "Filter" }
            }
        }
    }
}

fn field(label: &'static str, name: &'static str, value: &str, placeholder: &'static str) -> Markup {
    html! {
        label {
            (label)
            input name=(name) value=(Text(value)) placeholder=(placeholder) spellcheck="false" autocapitalize="off";
        }
    }
}

fn checkbox(label: &'static str, name: &'static str, value: &str, is_checked: bool) -> Markup {
    html! {
        label class="switch" {
            input type="checkbox" name=(name) value=(Text(value)) checked[is_checked];
            (label)
        }
    }
}
