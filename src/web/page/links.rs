//! The addresses of the page's views.

use maud::{Markup, html};

use crate::argocd::AppId;
use crate::web::html::Text;
use crate::web::params::Params;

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
    pub params: Params,
    /// On an app's view, the app is in the path and not among the `params`.
    pub app: Option<AppId>,
}

impl SearchUrl {
    pub fn path(&self) -> String {
        self.app.as_ref().map_or_else(|| "/".into(), app_path)
    }

    /// The same search for the API, which takes the app only as a parameter.
    pub fn params_with_app(&self) -> Params {
        Params {
            app: self.app.as_ref().map_or(self.params.app.clone(), AppId::to_string),
            ..self.params.clone()
        }
    }

    /// The first page of this search, after an edit.
    pub fn edited(&self, edit: impl FnOnce(&mut Params)) -> String {
        let mut params = Params {
            before: None,
            ..self.params.clone()
        };
        edit(&mut params);
        params.url(&self.path())
    }
}
