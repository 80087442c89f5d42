//! The parts of an AppProject that decisions need.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::window::{self, Window};
use super::{Application, Destination, Settings, glob, or_default};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DestinationAccount {
    server: String,
    namespace: String,
    default_service_account: String,
}

impl DestinationAccount {
    fn username(&self, namespace: &str) -> String {
        match self.default_service_account.trim() {
            qualified if qualified.contains(':') => format!("system:serviceaccount:{qualified}"),
            name => format!("system:serviceaccount:{namespace}:{name}"),
        }
    }
}

/// An AppProject's `spec`, and its labels.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Project {
    #[serde(deserialize_with = "or_default")]
    destinations: Vec<Destination>,
    #[serde(deserialize_with = "or_default")]
    destination_service_accounts: Vec<DestinationAccount>,
    #[serde(deserialize_with = "or_default")]
    sync_windows: Vec<Window>,
    #[serde(skip)]
    labels: Value,
    #[serde(skip)]
    lists_digest: u64,
}

/// What a sync checks each of its resources against.
const LISTS: [&str; 6] = [
    "destinations",
    "permitOnlyProjectScopedClusters",
    "clusterResourceWhitelist",
    "clusterResourceBlacklist",
    "namespaceResourceWhitelist",
    "namespaceResourceBlacklist",
];

impl Project {
    /// From the whole object.
    pub fn of(object: &Value) -> serde_json::Result<Self> {
        let spec: Self = or_default(object.get("spec").unwrap_or(&Value::Null))?;
        let lists = LISTS.map(|list| object.get("spec").and_then(|spec| spec.get(list)));
        Ok(Self {
            lists_digest: BuildHasherDefault::<DefaultHasher>::default().hash_one(lists),
            labels: object.pointer("/metadata/labels").cloned().unwrap_or_default(),
            ..spec
        })
    }

    /// The project of this name, with what its global projects add.
    pub fn in_effect<'p>(name: &str, all: &'p BTreeMap<String, Self>, settings: &Settings) -> Option<Cow<'p, Self>> {
        let own = all.get(name)?;
        let mut project = Cow::Borrowed(own);
        for global in &settings.global_projects {
            if global.project_name != name
                && global.label_selector.matches(&own.labels)
                && let Some(inherited) = all.get(&global.project_name)
            {
                let merged = project.to_mut();
                merged.lists_digest = merged.lists_digest.wrapping_add(inherited.lists_digest);
                merged.destinations.extend_from_slice(&inherited.destinations);
                merged.sync_windows.extend_from_slice(&inherited.sync_windows);
                merged
                    .destination_service_accounts
                    .extend_from_slice(&inherited.destination_service_accounts);
            }
        }
        Some(project)
    }

    /// It changes when the kinds or destinations that the project permits do.
    pub(crate) fn lists_digest(&self) -> u64 {
        self.lists_digest
    }

    /// Whether the app may deploy to this namespace of its cluster.
    pub(crate) fn permits_namespace(&self, app: &Application, namespace: &str) -> bool {
        let may_be_its_cluster = |permitted: &&Destination| {
            let (pattern, cluster) = if app.destination.name.is_empty() {
                (&permitted.server, &app.destination.server)
            } else {
                (&permitted.name, &app.destination.name)
            };
            // Only the cluster's Secret, which driftgate may not read, maps a name to its server.
            pattern.is_empty() || admits(pattern, cluster)
        };
        let destinations = self.destinations.iter().filter(may_be_its_cluster);
        let mut patterns = destinations.map(|permitted| &permitted.namespace);
        let is_excluded = |pattern: &String| pattern.starts_with('!') && !admits(pattern, namespace);
        !patterns.clone().any(is_excluded) && patterns.any(|pattern| admits(pattern, namespace))
    }

    /// Whether the sync windows let auto-sync run. A window that cannot be read does not.
    pub fn allows_auto_sync(&self, app: &Application, now: Timestamp) -> bool {
        window::allow_auto_sync(&self.sync_windows, app, now)
    }

    /// Whether Argo CD, with impersonation on, may be syncing this app under `username`.
    ///
    /// Argo CD takes the first account that matches the app's destination. Whether one does may be unknown here, so
    /// each that might is accepted, up to the first that surely does.
    pub fn impersonates(&self, app: &Application, username: &str) -> bool {
        let destination = &app.destination;
        let namespace = if destination.namespace.is_empty() {
            app.id.namespace()
        } else {
            &destination.namespace
        };
        for account in &self.destination_service_accounts {
            // Only the cluster's Secret, which driftgate may not read, maps a destination's name to its server.
            let is_server_unknown = destination.server.is_empty() && account.server != "*";
            let server_matches = if is_server_unknown {
                None
            } else {
                glob::matches(&account.server, &destination.server)
            };
            let namespace_matches = glob::matches(&account.namespace, &destination.namespace);
            let matches = glob::both(server_matches, namespace_matches);
            if matches != Some(false) && account.username(namespace) == username {
                return true;
            }
            if matches == Some(true) {
                break;
            }
        }
        false
    }

    /// Patterns that match every username which [`Self::impersonates`] can accept.
    pub fn impersonated_patterns(&self) -> impl Iterator<Item = String> {
        self.destination_service_accounts
            .iter()
            .map(|account| account.username("*"))
    }
}

/// `!` turns a destination's pattern around. One that cannot be read admits nothing.
fn admits(pattern: &str, text: &str) -> bool {
    match pattern.strip_prefix('!') {
        Some(excluded) => glob::matches(excluded, text) == Some(false),
        None => glob::matches(pattern, text) == Some(true),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn app(destination: &Value) -> Application {
        Application::deserialize(json!({"metadata": {"name": "shop"}, "spec": {"destination": destination}})).unwrap()
    }

    #[test]
    fn every_account_that_may_be_the_first_to_fit_is_accepted() {
        let accounts = [
            ("https://a", "*", "a"),
            ("*", "{dev,prod}", "b"),
            ("*", "*", "c"),
            ("*", "*", "d"),
        ];
        let accounts = accounts.map(|(server, namespace, name)| {
            json!({"server": server, "namespace": namespace, "defaultServiceAccount": name})
        });
        let project = Project::of(&json!({"spec": {"destinationServiceAccounts": accounts}})).unwrap();
        let accepted = |to: Value| -> String {
            let accepts = |name: &char| project.impersonates(&app(&to), &format!("system:serviceaccount:dev:{name}"));
            ('a'..='d').filter(accepts).collect()
        };
        assert_eq!(accepted(json!({"server": "https://a", "namespace": "dev"})), "a");
        assert_eq!(accepted(json!({"server": "https://z", "namespace": "dev"})), "b");
        assert_eq!(accepted(json!({"name": "edge", "namespace": "dev"})), "ab");
    }

    #[test]
    fn a_namespace_is_permitted_on_the_apps_own_cluster() {
        let destinations = json!([
            {"server": "https://a", "namespace": "team-*"},
            {"server": "https://b", "namespace": "*"},
            {"server": "https://b", "namespace": "!kube-*"},
        ]);
        let project = Project::of(&json!({"spec": {"destinations": destinations}})).unwrap();
        for (server, namespace, expected) in [
            ("https://a", "team-1", true),
            ("https://a", "bank", false),
            ("https://b", "bank", true),
            ("https://b", "kube-system", false),
            ("https://c", "team-1", false),
        ] {
            let is_permitted = project.permits_namespace(&app(&json!({"server": server})), namespace);
            assert_eq!(is_permitted, expected, "{server} {namespace}");
        }
    }

    #[test]
    fn a_global_projects_freeze_holds_for_the_projects_that_it_selects() {
        let freeze = json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]});
        let labelled = |tier| json!({"metadata": {"labels": {"tier": tier}}});
        let objects = [
            ("global", json!({"spec": {"syncWindows": [freeze]}})),
            ("a", labelled("prod")),
            ("b", labelled("dev")),
        ];
        let all = objects
            .map(|(name, object)| (name.to_owned(), Project::of(&object).unwrap()))
            .into();
        let listed = "- {projectName: global, labelSelector: {matchLabels: {tier: prod}}}";
        let settings = Settings::from_data(&[("globalProjects".to_owned(), listed.to_owned())].into());
        let allows = |name| {
            Project::in_effect(name, &all, &settings)
                .unwrap()
                .allows_auto_sync(&app(&json!({})), Timestamp::UNIX_EPOCH)
        };
        assert_eq!([allows("a"), allows("b")], [false, true]);
    }
}
