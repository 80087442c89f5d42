//! The addresses of the page's views.

use maud::{Markup, html};

use crate::argocd::AppId;
use crate::web::html::Text;
use crate::web::params::FullParams;

/// The path of an app's view. A name that no Application could have leads to none.
pub fn app_path(app: &AppId) -> String {
    let segment = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
    format!("/apps/{}/{}", segment(app.namespace()), segment(app.name()))
}

pub(super) fn app_link(app: &AppId) -> Markup {
    html! { a href=(Text(app_path(app))) { (Text(app)) } }
}

/// A search as the visitor wrote it.
pub(super) struct SearchUrl {
    pub params: FullParams,
    /// On an app's view, the app is in the path and not among the `params`.
    pub app: Option<AppId>,
}

impl SearchUrl {
    pub fn path(&self) -> String {
        self.app.as_ref().map_or_else(|| "/".into(), app_path)
    }

    /// The same search for the API, which takes the app only as a parameter.
    pub fn params_with_app(&self) -> FullParams {
        self.params.edited(|params| {
            if let Some(app) = &self.app {
                params.app = app.to_string();
            }
        })
    }

    /// The first page of this search, after an edit.
    pub fn edited(&self, edit: impl FnOnce(&mut FullParams)) -> String {
        let first_page = self.params.edited(|params| params.before = None);
        first_page.edited(edit).url(&self.path())
    }
}
