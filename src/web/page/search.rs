//! A search of the history: its form, its chart and its timeline.

use jiff::Timestamp;

use super::{Page, alert, app_path, chart, timeline};
use crate::argocd::AppId;
use crate::ledger::{Filter, in_time};
use crate::runtime::Context;
use crate::web::html::{Html, html};
use crate::web::listing::Listing;
use crate::web::params::{MAX_PAGE, Params};
use crate::web::{Problem, api};

const PAGE: u32 = 50;

pub(super) struct Search {
    /// As the visitor wrote them. On an app's view, the app is in the path instead.
    params: Params,
    app: Option<AppId>,
    filter: Filter,
}

impl Search {
    /// A mistake in a field gives the form back as it was filled in.
    pub fn read(context: &Context, query: Option<&str>, app: Option<AppId>) -> Result<Self, Page> {
        let params = Params::parse(query).map_err(Problem::bad_request)?;
        let search = Self {
            params,
            app,
            filter: Filter::default(),
        };
        match search.with_app().filter(&context.snapshot.read(), Timestamp::now()) {
            Ok(filter) => Ok(Self { filter, ..search }),
            Err(why) => {
                let main = html!("<h1>History</h1>{}{}", search.form(), alert(&why));
                Err(Page {
                    main,
                    ..Problem::bad_request(why).into()
                })
            }
        }
    }

    fn with_app(&self) -> Params {
        Params {
            app: self.app.as_ref().map_or(self.params.app.clone(), AppId::to_string),
            ..self.params.clone()
        }
    }

    fn path(&self) -> String {
        self.app.as_ref().map_or_else(|| "/".into(), app_path)
    }

    /// The first page of this search, after an edit.
    pub fn url(&self, edit: impl FnOnce(&mut Params)) -> String {
        let mut params = Params {
            before: None,
            ..self.params.clone()
        };
        edit(&mut params);
        params.url(&self.path())
    }

    pub async fn results(&self, context: &Context) -> Result<Listing, Page> {
        let window = chart::Window::of(&self.filter, Timestamp::now());
        let counted = Filter {
            since: Some(window.since),
            ..self.filter.clone()
        };
        let size = self.filter.limit.unwrap_or(PAGE);
        let listed = Filter {
            limit: Some(size + 1),
            ..self.filter.clone()
        };
        let (tallies, mut matches) = tokio::try_join!(
            in_time(context.ledger.tally_drift(&counted, window.step)),
            in_time(context.ledger.find(&listed)),
        )?;
        let has_older = matches.truncate(size as usize);

        let csv = Params {
            limit: Some(MAX_PAGE),
            ..self.with_app()
        }
        .url(api::HISTORY_CSV);
        let head = html!(
            r#"{}{}<section aria-labelledby="timeline">
<div class="heading"><h2 id="timeline">Timeline</h2><a href="{}">Up to {} entries as CSV</a></div>
{}<ol class="timeline">"#,
            self.form(),
            chart::view(&window, &tallies, self, self.app.is_none()),
            csv,
            MAX_PAGE,
            html!(r#"<p class="card quiet">No entries match.</p>"#).when(matches.last().is_none()),
        );
        let older = self.url(|params| params.before = matches.last().map(|last| last.id));
        let tail = html!(
            r#"</ol><nav class="pages" aria-label="Pages">{}{}</nav></section>"#,
            html!(r#"<a href="{}">Newest</a>"#, self.url(|_| ())).when(self.params.before.is_some()),
            html!(r#"<a href="{}" rel="next">Older</a>"#, older).when(has_older),
        );
        let show = |entry: &_| timeline::list_item(entry).into_string();
        Ok(Listing {
            head: head.into_string(),
            matches,
            show,
            separator: "",
            tail: tail.into_string(),
        })
    }

    fn form(&self) -> Html {
        let params = &self.params;
        let field = |label: &str, name: &str, value: &str, example: &str| {
            html!(
                r#"<label>{}<input name="{}" value="{}" placeholder="{}" spellcheck="false" autocapitalize="off"></label>"#,
                label,
                name,
                value,
                example,
            )
        };
        let switch = |label: &str, name: &str, on: bool| {
            let checked = html!(" checked").when(on);
            html!(
                r#"<label class="switch"><input type="checkbox" name="{}" value="true"{}>{}</label>"#,
                name,
                checked,
                label
            )
        };
        let fields = [
            field("Application", "app", &params.app, "any").when(self.app.is_none()),
            field("User", "user", &params.user, "any"),
            field("Operation", "operation", &params.operation, "any"),
            field("Kind", "kind", &params.kind, "any"),
            field("Namespace", "namespace", &params.namespace, "any"),
            field("Name", "name", &params.name, "any"),
            field("Cluster", "cluster", &params.cluster, "any").when(!params.cluster.is_empty()),
            field("Since", "since", &params.since, "90m or a date"),
            field("Until", "until", &params.until, "now"),
        ];
        html!(
            r#"<form class="card" action="{}" role="search"><div class="fields">{}</div>
<div class="actions">{}{}<a href="{}">Clear</a><button>Filter</button></div></form>"#,
            self.path(),
            fields.into_iter().collect::<Html>(),
            switch("Only drift", "drift", params.drift),
            switch("Also attempts that were not stored", "all", params.all),
            self.path(),
        )
    }
}
