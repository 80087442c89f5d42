//! One object: its history, and its state at a time.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use jiff::Timestamp;
use maud::{Markup, html};
use tokio::sync::Semaphore;

use super::gaps;
use super::layout::{Page, Segments, alert};
use super::links::{NO_NAMESPACE, Subject};
use super::search::Search;
use crate::clock;
use crate::cluster::kinds;
use crate::entry::{ObjectRef, line_diff, summary};
use crate::fields::Object;
use crate::k8s::{Resource, object_url};
use crate::ledger::{Filter, FullFilter, in_time};
use crate::past::{Past, PastObject};
use crate::runtime::Context;
use crate::web::coverage::CoverageAnswer;
use crate::web::html::Text;
use crate::web::params::MAX_PAGE;

const MAX_PAGES_UNDONE: usize = 10;
/// Going back holds an object and a batch of its entries, parsed.
static AT_ONCE: Semaphore = Semaphore::const_new(1);

pub(super) async fn view(
    State(context): State<Arc<Context>>,
    Segments((kind, namespace, name)): Segments<(String, String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Page, Page> {
    let (kind, group) = kind_and_group(&context, &kind).await;
    let object = ObjectRef {
        group,
        kind,
        namespace: if namespace == NO_NAMESPACE {
            String::new()
        } else {
            namespace
        },
        name,
    };
    let search = Search::read(&context, query.as_deref(), Subject::Object(object.clone())).await?;
    let at = search.filter.until.unwrap_or_else(clock::now);
    let state = match state_at(&context, &object, search.filter.cluster.clone(), at).await {
        Ok(found) => shown(&found),
        Err(error) => alert(&format!("Its state cannot be shown: {error:#}.")),
    };
    let coverage = CoverageAnswer::of(&context, &search.filter, gaps::MAX_LISTED).await?;
    let above = html! {
        (search.form(&context).await)
        @for sentence in &coverage.unknown { (alert(sentence)) }
        section class="state" { h2 { "At " (Text(summary::time(at))) } (state) }
    };
    let title = search.url.subject.title();
    let page = Page::new(&title, html! { h1 { (Text(&title)) } });
    Ok(page.followed_by(search.timeline(&context, &above, &coverage).await?))
}

/// The page's own links have `Kind.group`, which must still work once the CRD is gone.
async fn kind_and_group(context: &Context, word: &str) -> (String, String) {
    if let Some((kind, group)) = word.split_once('.') {
        return (kind.into(), group.into());
    }
    let found = kinds::resolve(&context.local, word).await;
    found.unwrap_or_else(|| (word.into(), String::new()))
}

fn shown(found: &PastObject) -> Markup {
    html! {
        @if !found.doubts.is_empty() {
            div class="gaps" role="note" {
                b { "It may have been otherwise." }
                ul { @for doubt in &found.doubts { li { (Text(doubt)) } } }
            }
        }
        @match &found.object {
            Some(object) => { pre class="card" tabindex="0" { (Text(line_diff::yaml(object))) } }
            None => { p class="card quiet" { "It did not exist." } }
        }
    }
}

async fn state_at(
    context: &Context,
    object: &ObjectRef,
    cluster: Option<String>,
    at: Timestamp,
) -> anyhow::Result<PastObject> {
    let is_here = cluster.as_ref() == Some(&context.config.cluster);
    anyhow::ensure!(is_here, "it is in another cluster, so use `driftgate show`");
    let mut filter = FullFilter::from(Filter {
        cluster,
        group: Some(object.group.clone()),
        kind: Some(object.kind.clone()),
        namespace: Some(object.namespace.clone()),
        name: Some(object.name.clone()),
        limit: Some(MAX_PAGE),
        ..Filter::default()
    });
    let _turn = AT_ONCE.acquire().await;
    let mut matches = in_time(context.ledger.find(&filter)).await?;
    // driftgate may read any object, but a visitor gets only those that the ledger is about.
    anyhow::ensure!(matches.last().is_some(), "the ledger has no entry of this object");
    let live = read_live(context, object).await?;
    let live = live.as_deref().and_then(|json| Object::parse(json).ok());
    let mut past = Past::of(object.key(), live.as_ref(), &context.current_config(), at);
    let since_then = filter.edited(|filter| filter.since = Some(at));
    let coverage = CoverageAnswer::of(context, &since_then, gaps::MAX_LISTED).await;
    for doubt in coverage
        .map_err(|problem| anyhow::Error::msg(problem.message))?
        .doubts_about(at)
    {
        past.doubt(doubt);
    }
    for _ in 0..MAX_PAGES_UNDONE {
        filter.base.before = matches.last().map(|last| last.id);
        while past.wants_more()
            && let Some(batch) = in_time(matches.next_batch()).await?
        {
            for entry in batch {
                past.consider(entry);
            }
        }
        if !past.wants_more() || filter.before.is_none() {
            return Ok(past.finish());
        }
        matches = in_time(context.ledger.find(&filter)).await?;
    }
    anyhow::bail!("it has changed too often since then, so use `driftgate show`")
}

/// None if it does not exist, or its kind no longer does.
async fn read_live(context: &Context, object: &ObjectRef) -> anyhow::Result<Option<String>> {
    anyhow::ensure!(
        context.config.settle.get,
        "driftgate may not read objects, so use `driftgate show`"
    );
    let served = kinds::served(&context.local).await?;
    let is_its_kind = |it: &&kinds::ServedKind| it.group == object.group && it.kind.eq_ignore_ascii_case(&object.kind);
    let Some(kind) = served.iter().find(is_its_kind) else {
        return Ok(None);
    };
    // Redaction goes by the kind's exact name.
    anyhow::ensure!(kind.kind == object.kind, "write its kind as {}", kind.kind);
    let resource = Resource {
        group: kind.group.as_str().into(),
        version: kind.version.as_str().into(),
        resource: kind.resource.as_str().into(),
    };
    Ok(context
        .local
        .get(&object_url(&resource, &object.namespace, &object.name))
        .await?)
}
