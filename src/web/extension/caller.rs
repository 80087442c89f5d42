//! Whether a call comes from argocd-server, and which app that has checked.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;

use crate::argocd::{AppId, Application, Project, Snapshot};
use crate::cluster::application_path;
use crate::config::FullConfig;
use crate::entry::ObjectRef;
use crate::fields::Object;
use crate::runtime::Context;
use crate::time::after;
use crate::web::{Problem, access};

pub(crate) const TOKEN_HEADER: &str = "Driftgate-Token";

pub(super) async fn require_token(
    State(context): State<Arc<Context>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let file = context.current_config().reach.extension.token_file.clone();
    let token = access::read_token(&file.unwrap_or_default(), "extension.tokenFile").await?;
    // Not 401, which the extension must take for Argo CD's own refusal of the user.
    let refuse = |why| Err(Problem::new(StatusCode::FORBIDDEN, why));
    match single(request.headers(), TOKEN_HEADER) {
        Ok(offered) if access::is_token(offered, &token) => Ok(next.run(request).await),
        Ok(offered) if offered.starts_with('$') => refuse(
            "Argo CD has not found the Secret that argocd-cm names for driftgate. An admin should run `driftgate doctor`",
        ),
        _ => refuse("This needs the secret that driftgate shares with Argo CD. An admin should run `driftgate doctor`"),
    }
}

/// Argo CD checks only a header's first value, and a client can have any header dropped on the way.
fn single<'h>(headers: &'h HeaderMap, name: &str) -> Result<&'h str, Problem> {
    let values: Vec<_> = headers.get_all(name).iter().map(|value| value.to_str()).collect();
    match values[..] {
        [Ok(only)] => Ok(only),
        _ => Err(Problem::bad_request(format!("This needs the header {name}, once"))),
    }
}

struct Claim<'h> {
    app: AppId,
    project: &'h str,
}

fn claim<'h>(headers: &'h HeaderMap, config: &FullConfig) -> Result<Claim<'h>, Problem> {
    let forbidden = |why: &str| Err(Problem::new(StatusCode::FORBIDDEN, why));
    let name = single(headers, "Argocd-Application-Name")?;
    let Some((namespace, name)) = name.split_once(':').filter(|_| !name.contains('/')) else {
        return Err(Problem::bad_request("Write Argocd-Application-Name as NAMESPACE:NAME"));
    };
    if single(headers, "Argocd-Namespace")? != config.argocd_namespace {
        return forbidden("This driftgate belongs to the Argo CD in another namespace");
    }
    if namespace != config.argocd_namespace && !config.reach.extension.any_namespace {
        return forbidden(
            "Argo CD checks an app for extensions without its namespace, so driftgate shows only the apps in Argo CD's \
             own. An admin can set extension.anyNamespace",
        );
    }
    Ok(Claim {
        app: AppId::new(namespace, name),
        project: single(headers, "Argocd-Project-Name")?,
    })
}

/// The one Application that the user may read, as it is now.
pub(super) struct CheckedApp {
    pub view: Application,
    pub json: String,
    created: Option<Timestamp>,
    project: Project,
}

impl CheckedApp {
    pub fn parse(json: String, snapshot: &Snapshot) -> Option<Self> {
        let view = serde_json::from_str(&json).ok()?;
        Some(Self {
            project: snapshot.project_of(&view).unwrap_or_default().into_owned(),
            view,
            created: Object::parse(&json).ok().and_then(|object| object.created()),
            json,
        })
    }

    /// A name can be used again, and the earlier app of that name may have been another project's.
    pub fn is_heir_to(&self, project: &str, time: Timestamp) -> bool {
        // `creationTimestamp` drops the fraction of its second.
        let is_surely_later = |created| after(created, Duration::from_secs(1)) <= time;
        project == self.view.project || self.created.is_some_and(is_surely_later)
    }

    /// What such an earlier app left behind still has its tracking mark, so the mark alone gives no right to see it.
    pub fn may_see(&self, object: &ObjectRef) -> bool {
        let namespace = &object.namespace;
        let is_permitted =
            || *namespace == self.view.destination.namespace || self.project.permits_namespace(&self.view, namespace);
        *object == ObjectRef::application(&self.view.id)
            || self.view.resources.get(object.key()).is_some()
            || (!namespace.is_empty() && is_permitted())
    }
}

impl FromRequestParts<Arc<Context>> for CheckedApp {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, context: &Arc<Context>) -> Result<Self, Problem> {
        let Claim { app, project } = claim(&parts.headers, &context.current_config())?;
        let unknown = || Problem::new(StatusCode::NOT_FOUND, "driftgate knows no such app in this project");
        context.snapshot.app(&app).ok_or_else(unknown)?;
        let json = context.hub.get(&application_path(&app)).await;
        let json = json.map_err(|error| Problem::new(StatusCode::BAD_GATEWAY, error.to_string()))?;
        let checked = json.and_then(|json| Self::parse(json, &context.snapshot.read()));
        checked.filter(|app| app.view.project == project).ok_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const APP: &str = "Argocd-Application-Name";

    fn status(file: &str, edit: impl FnOnce(&mut Vec<(&'static str, &'static str)>)) -> u16 {
        let mut pairs = vec![
            (APP, "argocd:shop"),
            ("Argocd-Project-Name", "prod"),
            ("Argocd-Namespace", "argocd"),
        ];
        edit(&mut pairs);
        let headers = pairs
            .into_iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let config = FullConfig::load(Some(file), []).unwrap();
        claim(&headers.collect(), &config).map_or_else(|problem| problem.status.as_u16(), |_| 200)
    }

    #[test]
    fn each_header_must_come_exactly_once() {
        assert_eq!(status("", |_| ()), 200);
        for index in 0..3 {
            assert_eq!(status("", |pairs| pairs.push(pairs[index])), 400);
            assert_eq!(status("", |pairs| _ = pairs.remove(index)), 400);
        }
    }

    #[test]
    fn only_what_argocd_checks_in_full_is_served_by_default() {
        let elsewhere = |pairs: &mut Vec<_>| pairs[0] = (APP, "team:shop");
        assert_eq!(status("", elsewhere), 403);
        assert_eq!(status("extension: {anyNamespace: true}", elsewhere), 200);
        assert_eq!(
            status("{argocdNamespace: team, extension: {anyNamespace: true}}", elsewhere),
            403
        );
    }
}
