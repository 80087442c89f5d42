//! What `argocd-cm` says about tracking, impersonation, global projects and ignored fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::selector::Selector;
use super::{IgnoreRule, names};
use crate::config::parse_yaml;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum TrackingMethod {
    #[serde(rename = "annotation")]
    Annotation,
    #[serde(rename = "annotation+label")]
    AnnotationAndLabel,
    #[serde(rename = "label")]
    Label,
    /// `argocd-cm` names no method. The default then depends on Argo CD's version, which the cluster does not tell.
    #[default]
    #[serde(other, rename = "unnamed")]
    Unnamed,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub tracking: TrackingMethod,
    pub instance_label: String,
    pub installation_id: String,
    pub impersonation: bool,
    pub ignore_differences: Vec<IgnoreRule>,
    pub global_projects: Vec<GlobalProject>,
}

/// A project whose windows and accounts hold for other projects too.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GlobalProject {
    pub(super) project_name: String,
    pub(super) label_selector: Selector,
}

impl Default for Settings {
    fn default() -> Self {
        Self::from_data(&BTreeMap::new())
    }
}

impl Settings {
    pub fn from_data(data: &BTreeMap<String, String>) -> Self {
        let value = |key: &str| {
            data.get(key)
                .map(|value| value.trim())
                .filter(|value| !value.is_empty())
        };
        let method = value("application.resourceTrackingMethod").map(Value::from);
        Self {
            tracking: method
                .and_then(|method| serde_json::from_value(method).ok())
                .unwrap_or_default(),
            instance_label: value("application.instanceLabelKey")
                .unwrap_or(names::INSTANCE_LABEL)
                .to_owned(),
            installation_id: value("installationID").unwrap_or_default().to_owned(),
            impersonation: value("application.sync.impersonation.enabled") == Some("true"),
            ignore_differences: ignore_rules(data),
            global_projects: value("globalProjects").map(global_projects).unwrap_or_default(),
        }
    }

    /// While `argocd-cm` cannot be read, it may hold any rule about any kind.
    pub(crate) fn set_known(&mut self, is_known: bool) {
        // Spelled with two stars, to tell it from an unreadable `resource.customizations`.
        let any_rule = IgnoreRule::unreadable("**", "**");
        self.ignore_differences.retain(|rule| *rule != any_rule);
        if !is_known {
            self.ignore_differences.push(any_rule);
        }
    }
}

/// An empty text is null. None if it is not YAML.
fn first_document(yaml: &str) -> Option<Value> {
    Some(parse_yaml(yaml).ok()?.into_iter().next().unwrap_or_default())
}

/// The values of the keys that spell `name` in any case, which is how Go finds a struct's field. Argo CD's operator
/// writes `jsonpointers`, for one.
fn fields_named<'v>(map: &'v Value, name: &'v str) -> impl Iterator<Item = &'v Value> {
    let members = map.as_object().into_iter().flatten();
    members
        .filter(move |(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null())
        .map(|(_, value)| value)
}

fn global_projects(yaml: &str) -> Vec<GlobalProject> {
    let read = |project: &Value| {
        let project_name = fields_named(project, "projectName").last()?.as_str()?.to_owned();
        let label_selector = match fields_named(project, "labelSelector").last() {
            Some(selector) => Selector::deserialize(json!({
                "matchLabels": fields_named(selector, "matchLabels").last().unwrap_or(&json!({})),
                "matchExpressions": fields_named(selector, "matchExpressions").last().unwrap_or(&json!([])),
            }))
            .ok()?,
            None => Selector::default(),
        };
        Some(GlobalProject {
            project_name,
            label_selector,
        })
    };
    let listed = first_document(yaml).unwrap_or_default();
    listed.as_array().into_iter().flatten().filter_map(read).collect()
}

/// Rules stand under a key for each kind, or all together in the older `resource.customizations`.
fn ignore_rules(data: &BTreeMap<String, String>) -> Vec<IgnoreRule> {
    let mut rules = Vec::new();
    for (key, yaml) in data {
        match key.strip_prefix("resource.customizations.ignoreDifferences.") {
            Some("all") => rules.push(ignore_rule("*/*", Some(yaml))),
            Some(group_kind) => rules.push(ignore_rule(&group_kind.replacen('_', "/", 1), Some(yaml))),
            None => {}
        }
    }
    match data.get("resource.customizations").map(|yaml| first_document(yaml)) {
        Some(Some(Value::Object(kinds))) => {
            for (group_kind, customization) in &kinds {
                let texts = fields_named(customization, "ignoreDifferences");
                rules.extend(texts.map(|yaml| ignore_rule(group_kind, yaml.as_str())));
            }
        }
        None | Some(Some(Value::Null)) => {}
        Some(_) => rules.push(IgnoreRule::unreadable("*", "*")),
    }
    rules
}

/// `group_kind` is `group/Kind`, or `Kind` in the core group.
fn ignore_rule(group_kind: &str, yaml: Option<&str>) -> IgnoreRule {
    let (group, kind) = group_kind.split_once('/').unwrap_or(("", group_kind));
    let read = || {
        let given = first_document(yaml?).filter(|given| given.is_object() || given.is_null())?;
        let list = |name| {
            let lists: Option<Vec<_>> = fields_named(&given, name)
                .map(|list| Vec::<String>::deserialize(list).ok())
                .collect();
            Some(lists?.concat())
        };
        Some(IgnoreRule {
            group: group.to_owned(),
            kind: kind.to_owned(),
            json_pointers: list("jsonPointers")?,
            jq_path_expressions: list("jqPathExpressions")?,
            managed_fields_managers: list("managedFieldsManagers")?,
            ..IgnoreRule::default()
        })
    };
    read().unwrap_or_else(|| IgnoreRule::unreadable(group, kind))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::argocd::{Ignored, ResourceKey};

    const FOR_DEPLOYMENTS: &str = "resource.customizations.ignoreDifferences.apps_Deployment";
    const WEB: ResourceKey = ResourceKey {
        group: "apps",
        kind: "Deployment",
        namespace: "shop",
        name: "web",
    };
    const KEYS: ResourceKey = ResourceKey {
        group: "",
        kind: "Secret",
        namespace: "shop",
        name: "keys",
    };

    fn settings(key: &str, value: &str) -> Settings {
        Settings::from_data(&[(key.to_owned(), value.to_owned())].into())
    }

    fn has_unreadable_rule(settings: &Settings, key: ResourceKey) -> bool {
        Ignored::new(&settings.ignore_differences, key).has_unreadable_rule()
    }

    #[test]
    fn an_ignore_rule_is_read_in_every_form_that_argo_cd_accepts() {
        for (key, value) in [
            (FOR_DEPLOYMENTS, "jsonPointers:\n- /spec/replicas"),
            (
                FOR_DEPLOYMENTS,
                "jqpathexpressions: []\njsonpointers:\n- /spec/replicas\nmanagedfieldsmanagers:\n",
            ),
            (FOR_DEPLOYMENTS, "JQPathExpressions:\r\n- .spec.replicas\r\n"),
            (FOR_DEPLOYMENTS, "{name: other, jsonPointers: [/spec/replicas]}"),
            (
                "resource.customizations.ignoreDifferences.all",
                r#"{"jsonPointers": ["/spec/replicas"]}"#,
            ),
            (
                "resource.customizations",
                "apps/Deployment:\n  ignoreDifferences: |\n    jsonPointers: [/spec/replicas]",
            ),
            (
                "resource.customizations",
                "'*/{Job,Deployment}': {ignoredifferences: 'jsonpointers: [/spec/replicas]'}",
            ),
        ] {
            let settings = settings(key, value);
            let mut object = json!({"spec": {"replicas": 2, "paused": true}});
            Ignored::new(&settings.ignore_differences, WEB).strip(&mut object);
            assert_eq!(object, json!({"spec": {"paused": true}}), "{value}");
            assert!(!has_unreadable_rule(&settings, WEB), "{value}");
        }
    }

    #[test]
    fn a_rule_that_cannot_be_read_counts_for_its_kind() {
        for value in ["jsonPointers: [", "jsonPointers: /spec/replicas", "- /spec/replicas"] {
            let settings = settings(FOR_DEPLOYMENTS, value);
            assert!(
                has_unreadable_rule(&settings, WEB) && !has_unreadable_rule(&settings, KEYS),
                "{value}"
            );
        }
        assert!(has_unreadable_rule(
            &settings("resource.customizations", "Service: ["),
            KEYS
        ));
        assert!(!has_unreadable_rule(&settings(FOR_DEPLOYMENTS, "# none yet\n"), WEB));
    }

    #[test]
    fn unknown_settings_may_hold_any_rule() {
        let mut settings = settings(FOR_DEPLOYMENTS, "jsonPointers: [");
        settings.set_known(false);
        assert!(has_unreadable_rule(&settings, KEYS));
        settings.set_known(true);
        assert!(has_unreadable_rule(&settings, WEB) && !has_unreadable_rule(&settings, KEYS));
    }

    #[test]
    fn global_projects_are_read_whatever_the_case_of_their_keys() {
        let settings = settings(
            "globalProjects",
            "- {projectname: all, labelselector: {matchlabels: {tier: prod}}}",
        );
        let [global] = &settings.global_projects[..] else {
            panic!("{settings:?}")
        };
        assert_eq!(global.project_name, "all");
        assert!(!global.label_selector.matches(&json!({"tier": "dev"})));
    }
}
