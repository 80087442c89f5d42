//! The addresses of the page's views.

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::argocd::AppId;
use crate::entry::ObjectRef;
use crate::web::html::Text;
use crate::web::params::{FullParams, Params};

pub(super) const DRIFT: &str = "/drift";
pub(super) const HISTORY: &str = "/history";
pub(super) const DELETIONS: &str = "/deletions";
/// Stands in an object's path where it has no namespace. No Namespace can have this name.
pub(super) const NO_NAMESPACE: &str = "-";

const NOT_IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// The path of an app's view. A name that no Application could have leads to none.
pub fn app_path(app: &AppId) -> String {
    let segment = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
    format!("/apps/{}/{}", segment(app.namespace()), segment(app.name()))
}

pub(super) fn app_link(app: &AppId) -> Markup {
    html! { a href=(Text(app_path(app))) { (Text(app)) } }
}

/// The address of an object's view, as it was at `time` if that is not empty.
pub(super) fn object_url(object: &ObjectRef, cluster: &str, time: String) -> String {
    let params = Params {
        cluster: if cluster == "in-cluster" { "" } else { cluster }.into(),
        until: time,
        ..Params::default()
    };
    params.url(&object_path(object))
}

fn object_path(object: &ObjectRef) -> String {
    let kind = format!("{}.{}", object.kind, object.group);
    let namespace = if object.namespace.is_empty() {
        NO_NAMESPACE
    } else {
        &object.namespace
    };
    let [kind, namespace, name] =
        [kind.trim_end_matches('.'), namespace, &object.name].map(|part| utf8_percent_encode(part, NOT_IN_A_SEGMENT));
    format!("/objects/{kind}/{namespace}/{name}")
}

/// What a view's path says that its history is about.
#[derive(Clone)]
pub(super) enum Subject {
    All,
    App(AppId),
    Object(ObjectRef),
}

impl Subject {
    pub fn title(&self) -> String {
        match self {
            Self::All => "History".into(),
            Self::App(app) => app.to_string(),
            Self::Object(object) => object.key().to_string(),
        }
    }
}

/// A search as the visitor wrote it.
pub(super) struct SearchUrl {
    pub params: FullParams,
    pub subject: Subject,
}

impl SearchUrl {
    pub fn path(&self) -> String {
        match &self.subject {
            Subject::All => HISTORY.into(),
            Subject::App(app) => app_path(app),
            Subject::Object(object) => object_path(object),
        }
    }

    /// The same search for the API, which takes the subject only as parameters.
    pub fn params_with_subject(&self) -> FullParams {
        let mut params = self.params.clone();
        match &self.subject {
            Subject::All => {}
            Subject::App(app) => params.app = app.to_string(),
            Subject::Object(object) => {
                params.kind = format!("{}.{}", object.kind, object.group);
                params.namespace.clone_from(&object.namespace);
                params.name.clone_from(&object.name);
                if params.cluster.trim().is_empty() {
                    params.cluster = Params::THIS_CLUSTER.into();
                }
            }
        }
        params
    }

    /// The first page of this search, after an edit.
    pub fn edited(&self, edit: impl FnOnce(&mut FullParams)) -> String {
        let first_page = self.params.edited(|params| params.before = None);
        first_page.edited(edit).url(&self.path())
    }
}
