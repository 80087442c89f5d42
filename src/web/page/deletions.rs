//! The deletions that the brake holds.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};

use super::layout::Page;
use super::links::{HISTORY, app_link};
use crate::argocd::AppId;
use crate::entry::summary;
use crate::runtime::Context;
use crate::web::deletions::{self, HeldDeletion};
use crate::web::html::Text;

/// Of each hold's objects.
const MAX_LISTED: usize = 200;

pub(super) async fn view(State(context): State<Arc<Context>>) -> Result<Page, Page> {
    let holds = deletions::held(&context.ledger).await?;
    let main = html! {
        h1 { "Held deletions" }
        @for held in &holds { (card(held)) }
        @if holds.is_empty() {
            p class="card quiet" {
                "No deletion is held."
                @if !context.current_config().has_brake() {
                    " The brake holds none until the settings have " code { "deletions: on" } "."
                }
            }
        }
        p { a href={ (HISTORY) "?operation=delete" } { "What has been deleted" } }
    };
    Ok(Page::new("Held deletions", main))
}

fn card(held: &HeldDeletion) -> Markup {
    html! {
        section class="card hold" {
            h2 { (Text(held.headline())) }
            p class="quiet" { "Held since " (Text(summary::time(held.since))) }
            ul {
                @for object in held.objects.iter().take(MAX_LISTED) {
                    li {
                        @if object.is_application() {
                            (app_link(&AppId::new(&object.namespace, &object.name)))
                        } @else {
                            (Text(object.key()))
                        }
                    }
                }
                @if held.objects.len() > MAX_LISTED { li { "and " (held.objects.len() - MAX_LISTED) " more" } }
            }
            p { "If this is a mistake, correct it in git, and the hold ends. To let it happen:" }
            pre class="diff" { span { (Text(held.command())) } }
        }
    }
}
