//! The filters of a view, with the values that they can take.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::links::{SearchUrl, Subject};
use crate::argocd::Snapshot;
use crate::entry::summary;
use crate::ledger::in_time;
use crate::runtime::Context;
use crate::web::html::Text;

const MAX_OFFERED: usize = 1000;
const OPERATIONS: &str =
    "create update delete override prune stamp refresh rescue explain unlock gap start stop off on seal";

/// A text field. A browser offers its `known` values while one types.
pub(super) struct Field<'a> {
    label: &'static str,
    name: &'static str,
    value: &'a str,
    placeholder: &'static str,
    known: Vec<String>,
}

impl<'a> Field<'a> {
    fn new(label: &'static str, name: &'static str, value: &'a str) -> Self {
        Self {
            label,
            name,
            value,
            placeholder: "any",
            known: Vec::new(),
        }
    }

    fn offering(self, known: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            known: known.into_iter().take(MAX_OFFERED).map(Into::into).collect(),
            ..self
        }
    }

    fn showing(self, placeholder: &'static str) -> Self {
        Self { placeholder, ..self }
    }

    pub fn app(value: &'a str, snapshot: &Snapshot) -> Self {
        Self::new("Application", "app", value).offering(snapshot.apps.iter().map(|app| app.id.as_str()))
    }

    pub fn project(value: &'a str, snapshot: &Snapshot) -> Self {
        let projects: BTreeSet<_> = snapshot.apps.iter().map(|app| app.project.as_str()).collect();
        Self::new("Project", "project", value).offering(projects)
    }

    fn markup(&self) -> Markup {
        let list = Some(format!("known-{}", self.name)).filter(|_| !self.known.is_empty());
        html! {
            label {
                (self.label)
                input name=(self.name) value=(Text(self.value)) placeholder=(self.placeholder) list=[&list]
                    spellcheck="false" autocapitalize="off";
            }
            @if let Some(id) = list {
                datalist id=(id) { @for value in &self.known { option value=(Text(value)) {} } }
            }
        }
    }
}

pub(super) fn form(path: &str, fields: &[Field], checkboxes: &Markup) -> Markup {
    html! {
        form class="card" action=(Text(path)) role="search" {
            div class="fields" { @for field in fields { (field.markup()) } }
            div class="actions" {
                (checkboxes)
                a href=(Text(path)) { "Clear" }
                button { "Filter" }
            }
        }
    }
}

pub(super) fn checkbox(label: &'static str, name: &'static str, value: &str, is_checked: bool) -> Markup {
    html! {
        label class="switch" {
            input type="checkbox" name=(name) value=(Text(value)) checked[is_checked];
            (label)
        }
    }
}

/// Without the ledger it offers fewer values, so that a mistake can still be corrected.
pub(super) async fn of_search(context: &Context, url: &SearchUrl) -> Markup {
    let known = in_time(context.ledger.known_values()).await.unwrap_or_default();
    let spokes = in_time(context.ledger.spokes(&context.config.cluster))
        .await
        .unwrap_or_default();
    let params = &url.params;
    let is_of_object = matches!(url.subject, Subject::Object(_));
    let mut fields = Vec::new();
    if matches!(url.subject, Subject::All) {
        let snapshot = context.snapshot.read();
        fields.push(Field::app(&params.app, &snapshot));
        fields.push(Field::project(&params.later.project, &snapshot));
    }
    let users = known.users.iter().map(|user| summary::short_user(user));
    fields.push(Field::new("User", "user", &params.user).offering(users));
    fields.push(Field::new("Operation", "operation", &params.operation).offering(OPERATIONS.split(' ')));
    if !is_of_object {
        fields.push(Field::new("Kind", "kind", &params.kind).offering(known.kinds));
        fields.push(Field::new("Namespace", "namespace", &params.namespace).offering(known.namespaces));
        fields.push(Field::new("Name", "name", &params.name));
    }
    if !params.cluster.is_empty() || !spokes.is_empty() {
        let clusters = spokes.into_iter().map(|spoke| spoke.cluster);
        let own = [context.config.cluster.clone()];
        fields.push(Field::new("Cluster", "cluster", &params.cluster).offering(own.into_iter().chain(clusters)));
    }
    fields.push(Field::new("Since", "since", &params.since).showing("90m or a date"));
    fields.push(
        Field::new(
            if is_of_object { "As it was at" } else { "Until" },
            "until",
            &params.until,
        )
        .showing("now"),
    );

    // A search for some kinds stays one when the form is sent again.
    let drift = match (params.drift_kinds.is_empty(), params.drift) {
        (false, _) => params.drift_kinds.to_string(),
        (true, true) => "true".into(),
        (true, false) => "all".into(),
    };
    let checkboxes = html! {
        (checkbox("Only drift", "drift", &drift, params.drift || !params.drift_kinds.is_empty()))
        (checkbox("Only denied", "denied", "true", params.later.denied))
        (checkbox("Only people", "people", "true", params.later.people))
        (checkbox("Also attempts that were not stored", "all", "true", params.all))
    };
    form(&url.path(), &fields, &checkboxes)
}
