//! A search of the history: its form, its chart and its timeline.

use maud::{Markup, html};

use super::layout::{Page, alert};
use super::links::{SearchUrl, Subject};
use super::{chart, form, gaps, timeline};
use crate::clock;
use crate::cluster::kinds;
use crate::ledger::{Filter, FullFilter, in_time};
use crate::runtime::Context;
use crate::web::coverage::CoverageAnswer;
use crate::web::html::{ENTRIES, Text, split_at_entries};
use crate::web::listing::Listing;
use crate::web::params::{FullParams, MAX_PAGE};
use crate::web::{Problem, api, spokes};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_GAPS_IN_CHART: usize = 100;

pub(super) struct Search {
    pub url: SearchUrl,
    /// As the API takes it.
    params: FullParams,
    pub filter: FullFilter,
}

impl Search {
    /// A mistake gives the same view's form back, as it was filled in.
    pub async fn read(context: &Context, query: Option<&str>, subject: Subject) -> Result<Self, Page> {
        let parsed = FullParams::parse(query);
        let url = SearchUrl {
            params: parsed.clone().unwrap_or_default(),
            subject,
        };
        let mut params = url.params_with_subject();
        let is_of_one_object = matches!(url.subject, Subject::Object(_));
        if !is_of_one_object {
            resolve_kind(context, &mut params).await;
        }
        match parsed.and_then(|_| params.filter(&context.snapshot.read(), clock::now())) {
            Ok(mut filter) => {
                // The name of a Role may have a `*` in it.
                filter.has_globs &= !is_of_one_object;
                Ok(Self {
                    filter: spokes::with_cluster_names(context, filter).await?,
                    url,
                    params,
                })
            }
            Err(why) => {
                let form = form::of_search(context, &url).await;
                let main = html! { h1 { (Text(url.subject.title())) } (form) (alert(&why)) };
                Err(Page::from(Problem::bad_request(why)).with_main(main))
            }
        }
    }

    pub async fn form(&self, context: &Context) -> Markup {
        form::of_search(context, &self.url).await
    }

    /// The form, the chart and the timeline.
    pub async fn results(&self, context: &Context) -> Result<Listing, Page> {
        let coverage = CoverageAnswer::of(context, &self.filter, MAX_GAPS_IN_CHART).await?;
        let window = chart::Window::of(&self.filter, coverage.coverage.oldest, clock::now());
        let tallies = in_time(context.ledger.tally(&self.filter, window.step)).await?;
        let above = html! {
            (self.form(context).await)
            @for sentence in &coverage.unknown { (alert(sentence)) }
            (chart::view(&window, &tallies, &coverage.coverage.gaps, &self.url))
        };
        self.timeline(context, &above, &coverage).await
    }

    pub async fn timeline(
        &self,
        context: &Context,
        above: &Markup,
        coverage: &CoverageAnswer,
    ) -> Result<Listing, Page> {
        let size = self.filter.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        let page = self.filter.edited(|filter| filter.limit = Some(size));
        // One more than is shown tells whether there are older ones.
        let listed = self.filter.edited(|filter| filter.limit = Some(size + 1));
        let (newer, mut matches) = tokio::try_join!(
            in_time(context.ledger.newer_page(&page)),
            in_time(context.ledger.find(&listed)),
        )?;
        let has_older = matches.truncate(size as usize);
        let page_before = |id| self.url.edited(|params| params.before = id) + "#timeline";
        let pages = html! {
            @if newer.is_some() { a href=(Text(page_before(None))) { "Newest" } }
            @if self.filter.before.is_some() { a href=(Text(page_before(newer))) rel="prev" { "Newer" } }
            @if has_older { a href=(Text(page_before(matches.last().map(|last| last.id)))) rel="next" { "Older" } }
        };
        let csv = self.params.edited(|params| {
            params.before = None;
            params.limit = Some(MAX_PAGE);
        });
        let nothing = match (coverage.unknown.is_empty(), coverage.coverage.gaps.is_empty()) {
            (false, _) => "No entries, since a filter matches nothing that the ledger knows. See above.",
            (true, false) => "No recorded entries match.",
            (true, true) => "No entries match.",
        };
        let (head, tail) = split_at_entries(html! {
            (above)
            section aria-labelledby="timeline" {
                div class="heading" {
                    h2 id="timeline" { "Timeline" }
                    nav aria-label="Pages" { (pages) }
                    a href=(Text(csv.url(api::HISTORY_CSV))) { "The newest " (MAX_PAGE) " entries as CSV" }
                }
                (gaps::notice(&coverage.coverage))
                @if matches.last().is_none() { p class="card quiet" { (nothing) } }
                ol class="timeline" { (ENTRIES) }
                (gaps::beginning(&coverage.coverage))
                nav class="pages" aria-label="Pages, again" { (pages) }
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

/// Takes the kind as kubectl does: `deploy`, `deployments.apps`, or `deploy/web` with the name.
async fn resolve_kind(context: &Context, params: &mut FullParams) {
    let typed = params.kind.trim().to_owned();
    let (word, name) = typed.split_once(['/', ' ']).unwrap_or((&typed, ""));
    if !name.is_empty() {
        params.name = name.into();
    }
    params.kind = word.into();
    // A kind's own name stands for it in every group, and still does once its CRD is gone.
    if word.is_empty() || is_recorded(context, word).await {
        return;
    }
    if let Some((kind, group)) = kinds::resolve(&context.local, word).await {
        params.kind = format!("{kind}.{group}");
    } else if let Some(singular) = word.strip_suffix('s')
        && is_recorded(context, singular).await
    {
        params.kind = singular.into();
    }
}

async fn is_recorded(context: &Context, word: &str) -> bool {
    let (kind, group) = word
        .split_once('.')
        .map_or((word, None), |(kind, group)| (kind, Some(group)));
    let filter = Filter {
        kind: Some(kind.into()),
        group: group.map(str::to_lowercase),
        all: true,
        limit: Some(1),
        ..Filter::default()
    };
    let found = in_time(context.ledger.find(&filter.into())).await;
    found.is_ok_and(|matches| matches.last().is_some())
}
