//! A search of the history as it stands in a URL. The page, the API and the CLI share it.

use std::ops::{Deref, DerefMut};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use super::times::Span;
pub use super::times::{Edge, moment};
use crate::argocd::{AppId, Snapshot};
use crate::entry::{Action, DriftKinds, SEAL, is_default, summary};
use crate::ledger::{Filter, FullFilter};

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::web_params::*;

/// The most entries in one answer. The CLI asks again for more.
pub const MAX_PAGE: u32 = 1000;
const MAX_PROJECT_APPS: usize = 1000;

/// Empty text matches all, since that is what a form sends for a field left blank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    #[serde(skip_serializing_if = "is_default")]
    pub app: String,
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    /// `Kind`, or `Kind.group`. The core group is the empty one: `Service.`.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// `.` is the cluster that this driftgate reviews.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub operation: String,
    #[serde(skip_serializing_if = "is_default")]
    pub since: String,
    #[serde(skip_serializing_if = "is_default")]
    pub until: String,
    #[serde(skip_serializing_if = "is_default")]
    pub drift: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub all: bool,
    pub before: Option<i64>,
    /// Only for the feed.
    pub cursor: Option<i64>,
    pub limit: Option<u32>,
}

impl Params {
    pub const THIS_CLUSTER: &str = ".";

    pub fn parse(query: Option<&str>) -> Result<Self, String> {
        let query = query.unwrap_or_default();
        serde_urlencoded::from_str(query).map_err(|error| {
            let bad_pair = query
                .split('&')
                .find(|pair| serde_urlencoded::from_str::<Self>(pair).is_err());
            format!("Cannot read {:?} in the query: {error}", bad_pair.unwrap_or(query))
        })
    }

    pub fn url(&self, path: &str) -> String {
        match serde_urlencoded::to_string(self).unwrap_or_default().as_str() {
            "" => path.to_owned(),
            query => format!("{path}?{query}"),
        }
    }

    pub fn filter(&self, snapshot: &Snapshot, now: Timestamp) -> Result<Filter, String> {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        if self.limit.is_some_and(|limit| !(1..=MAX_PAGE).contains(&limit)) {
            return Err(format!("The limit must be from 1 to {MAX_PAGE}: ask again for more"));
        }
        let (kind, group) = self
            .kind
            .split_once('.')
            .map_or((&*self.kind, None), |(kind, group)| (kind, Some(group)));
        let cluster = if self.cluster == Self::THIS_CLUSTER {
            &snapshot.config.cluster
        } else {
            &self.cluster
        };
        let Span { since, until } = Span::read(&self.since, &self.until, now)?;
        Ok(Filter {
            cluster: given(cluster),
            group: group.map(|group| group.trim().to_lowercase()),
            kind: given(kind),
            namespace: given(&self.namespace),
            name: given(&self.name),
            app: given(&self.app).map(|app| app_named(&app, snapshot)),
            user: given(&self.user).map(|user| summary::full_user(&user)),
            action: given(&self.operation).map(|word| action(&word)).transpose()?,
            since,
            until,
            drift: self.drift,
            all: self.all,
            before: self.before,
            limit: self.limit,
        })
    }
}

/// [`Params`], which is public and so cannot grow, with what came after it.
#[derive(Clone, Debug, Default)]
pub(crate) struct FullParams {
    pub base: Params,
    /// Given as `drift=all` or `drift=added,parameters`. They take the place of `drift=true`.
    pub drift_kinds: DriftKinds,
    pub later: LaterParams,
}

/// The parameters that the first release lacks.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct LaterParams {
    pub id: Option<i64>,
    /// Only what the deletion with this id has caused.
    pub cause: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub project: String,
    /// Only what people did.
    #[serde(skip_serializing_if = "is_default")]
    pub people: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub denied: bool,
}

impl LaterParams {
    const KEYS: [&str; 5] = ["id", "cause", "project", "people", "denied"];
}

impl FullParams {
    pub fn parse(query: Option<&str>) -> Result<Self, String> {
        let names_kinds = |pair: &&str| pair.starts_with("drift=") && !["drift=true", "drift=false"].contains(pair);
        let is_later = |pair: &&str| {
            pair.split_once('=')
                .is_some_and(|(key, _)| LaterParams::KEYS.contains(&key))
        };
        let (kinds, rest): (Vec<_>, Vec<_>) = query.unwrap_or_default().split('&').partition(names_kinds);
        let (later, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_later);
        let kinds: Vec<(String, String)> = serde_urlencoded::from_str(&kinds.join("&")).unwrap_or_default();
        let later = later.join("&");
        Ok(Self {
            base: Params::parse(Some(&rest.join("&")))?,
            drift_kinds: kinds
                .last()
                .map(|(_, words)| words.parse())
                .transpose()?
                .unwrap_or_default(),
            later: serde_urlencoded::from_str(&later)
                .map_err(|error| format!("Cannot read {later:?} in the query: {error}"))?,
        })
    }

    pub fn url(&self, path: &str) -> String {
        let has_kinds = !self.drift_kinds.is_empty();
        let base = Params {
            drift: self.drift && !has_kinds,
            ..self.base.clone()
        };
        let mut parts = vec![
            serde_urlencoded::to_string(base).unwrap_or_default(),
            if has_kinds {
                format!("drift={}", self.drift_kinds)
            } else {
                String::new()
            },
            serde_urlencoded::to_string(&self.later).unwrap_or_default(),
        ];
        parts.retain(|part| !part.is_empty());
        if parts.is_empty() {
            path.to_owned()
        } else {
            format!("{path}?{}", parts.join("&"))
        }
    }

    pub fn filter(&self, snapshot: &Snapshot, now: Timestamp) -> Result<FullFilter, String> {
        let only_seals = self.operation.trim().eq_ignore_ascii_case(SEAL);
        let base = Params {
            operation: if only_seals {
                String::new()
            } else {
                self.operation.clone()
            },
            ..self.base.clone()
        };
        let mut filter = FullFilter::from(base.filter(snapshot, now)?);
        if !self.drift_kinds.is_empty() {
            filter.drift_kinds = self.drift_kinds;
        }
        filter.id = self.later.id;
        filter.cause = self.later.cause;
        filter.only_seals = only_seals;
        filter.only_people = self.later.people;
        filter.only_denied = self.later.denied;
        filter.has_globs = true;
        filter.project = Some(self.later.project.trim().to_owned()).filter(|project| !project.is_empty());
        let its_apps = snapshot
            .apps
            .iter()
            .filter(|app| filter.project.as_ref() == Some(&app.project));
        filter.project_apps = its_apps.take(MAX_PROJECT_APPS).map(|app| app.id.clone()).collect();
        Ok(filter)
    }

    pub fn edited(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut params = self.clone();
        edit(&mut params);
        params
    }
}

impl From<Params> for FullParams {
    fn from(base: Params) -> Self {
        Self {
            base,
            ..Self::default()
        }
    }
}

impl Deref for FullParams {
    type Target = Params;

    fn deref(&self) -> &Params {
        &self.base
    }
}

impl DerefMut for FullParams {
    fn deref_mut(&mut self) -> &mut Params {
        &mut self.base
    }
}

/// A bare name means the app in Argo CD's namespace, or else the only one so named.
pub fn app_named(text: &str, snapshot: &Snapshot) -> AppId {
    let id = AppId::parse(text, &snapshot.config.argocd_namespace);
    let mut same_name = snapshot.apps.iter().filter(|app| app.id.name() == text);
    match (snapshot.apps.get(&id), same_name.next(), same_name.next()) {
        (None, Some(only), None) => only.id.clone(),
        _ => id,
    }
}

fn action(word: &str) -> Result<Action, String> {
    let known = serde_json::from_value(word.to_lowercase().into())
        .ok()
        .filter(|action| *action != Action::Other);
    known.ok_or_else(|| format!("{word:?} is not an operation: try update, delete, override, prune, rescue or unlock"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Case, application};

    #[test]
    fn any_text_survives_the_url() {
        let params = Params {
            user: "a+b&c=d #é".into(),
            drift: true,
            before: Some(7),
            ..Params::default()
        };
        assert_eq!(Params::parse(params.url("").strip_prefix('?')), Ok(params));
    }

    #[test]
    fn a_bad_query_says_what_is_wrong() {
        let case = Case::new();
        for (query, cause) in [
            ("usr=alice", "usr"),
            ("limit=many", "limit"),
            ("limit=1001", "1 to 1000"),
            ("operation=edit", "not an operation"),
            ("since=1h&until=2h", "swap"),
        ] {
            let error = Params::parse(Some(query))
                .and_then(|params| params.filter(&case.snapshot(), case.now))
                .unwrap_err();
            assert!(error.contains(cause), "{query}: {error}");
        }
    }

    #[test]
    fn a_user_is_taken_as_it_is_printed() {
        let case = Case::new();
        let user = |text: &str| {
            let params = Params {
                user: text.into(),
                ..Params::default()
            };
            params.filter(&case.snapshot(), case.now).unwrap().user.unwrap()
        };
        assert_eq!(
            ["sa:ci:deployer", "sa:*", "bob (inferred)", "sa:bob"].map(user),
            [
                "system:serviceaccount:ci:deployer",
                "system:serviceaccount:*",
                "bob",
                "sa:bob"
            ]
        );
    }

    #[test]
    fn a_bare_name_finds_an_app_in_another_namespace() {
        let mut case = Case {
            app: application("blog"),
            ..Case::new()
        };
        case.app["metadata"]["namespace"] = "team".into();
        let named = |text| app_named(text, &case.snapshot()).to_string();
        assert_eq!(
            ["blog", "gone", "argocd/blog"].map(named),
            ["team/blog", "argocd/gone", "argocd/blog"]
        );
    }
}
