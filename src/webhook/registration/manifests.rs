//! The two webhook configurations, as they should be.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::conditions::{self, Tracking};
use super::live::Kind;
use super::switch::{OVERRIDE_ENTRIES, Switch};
use crate::argocd::names;
use crate::config::Config;
use crate::webhook::canary;

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const WRITES: &[&str] = &["CREATE", "UPDATE"];
const WRITES_AND_DELETES: &[&str] = &["CREATE", "UPDATE", "DELETE"];

pub struct Manifests<'a> {
    pub config: &'a Config,
    pub tracking: &'a Tracking,
    /// In PEM. Without it, something else must inject one.
    pub ca_bundle: Option<&'a str>,
}

fn rule(groups: impl Into<Value>, resources: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": groups.into(), "apiVersions": ["*"], "resources": resources, "operations": operations})
}

impl Manifests<'_> {
    pub fn render(&self, kind: Kind, switch: Switch) -> Value {
        let mut webhooks = match kind {
            Kind::Mutating => self.mutating(),
            Kind::Validating => self.validating(),
        };
        webhooks.retain(|entry| switch.keeps(entry));
        let registration = &self.config.registration;
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind.name(),
            "metadata": {
                "name": registration.name,
                "labels": {"app.kubernetes.io/name": "driftgate"},
                "annotations": registration.annotations,
            },
            "webhooks": webhooks,
        })
    }

    /// No write matches two of these: a second call would take the first one's patch for the client's wish.
    fn mutating(&self) -> Vec<Value> {
        let entry = |name, rules, condition: &str, extra_fields| {
            let mut entry = self.entry(Kind::Mutating, name, rules, condition);
            json_patch::merge(&mut entry, &json!({"reinvocationPolicy": "Never"}));
            json_patch::merge(&mut entry, &extra_fields);
            entry
        };
        let applications = |operations| vec![rule([names::GROUP], &["applications"], operations)];
        let syncs = conditions::sync(self.config, self.tracking);
        let mut entries = vec![entry(
            "syncs.driftgate.io",
            self.rules(&["*"], WRITES),
            &syncs,
            self.exclusions(),
        )];
        entries.push(self.scales());

        let [fails_open, fails_closed] = OVERRIDE_ENTRIES;
        let changed = conditions::beyond_status_or_sync();
        if self.config.overrides.fail_closed && !self.config.is_spoke() {
            let would_roll_back = conditions::would_roll_back(self.config);
            let fail = json!({"failurePolicy": "Fail"});
            entries.push(entry(
                fails_open,
                applications(WRITES),
                &format!("{changed} && !{would_roll_back}"),
                json!({}),
            ));
            entries.push(entry(
                fails_closed,
                applications(&["UPDATE"]),
                &format!("{would_roll_back} && {}", conditions::beyond_status()),
                fail,
            ));
        } else {
            entries.push(entry(fails_open, applications(WRITES), &changed, json!({})));
        }
        let sets = vec![rule([names::GROUP], &["applicationsets"], &["UPDATE"])];
        let approvals = format!("{} && !({syncs})", conditions::has_approval());
        entries.push(entry("approvals.driftgate.io", sets, &approvals, json!({})));
        entries
    }

    /// It is called in the mutating phase, but changes nothing: it asks for the verdict.
    fn scales(&self) -> Value {
        let mut rules = self.rules(&["*/scale"], &["UPDATE"]);
        // The second, if there is one, is for CRDs themselves.
        rules.truncate(1);
        let condition = conditions::scale_by_service_account();
        let mut entry = self.entry(Kind::Validating, "scales.driftgate.io", rules, condition);
        json_patch::merge(&mut entry, &json!({"reinvocationPolicy": "Never"}));
        json_patch::merge(&mut entry, &self.exclusions());
        entry
    }

    fn validating(&self) -> Vec<Value> {
        let entry = |name, rules, condition: &str, extra_fields| {
            let mut entry = self.entry(Kind::Validating, name, rules, condition);
            json_patch::merge(&mut entry, &extra_fields);
            entry
        };
        let objects = self.rules(&["*", "*/scale"], WRITES_AND_DELETES);
        let argocd_kinds = rule(
            [names::GROUP],
            &["applications", "applicationsets", "appprojects"],
            WRITES_AND_DELETES,
        );
        let leases = rule(["coordination.k8s.io"], &["leases"], &["CREATE"]);
        let only_canaries = json!({
            "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: self.config.namespace}},
            "objectSelector": {"matchLabels": {canary::LABEL: self.config.registration.name}},
        });
        vec![
            entry(
                "objects.driftgate.io",
                objects,
                &conditions::managed_object(self.tracking),
                self.exclusions(),
            ),
            entry(
                "argocd.driftgate.io",
                vec![argocd_kinds],
                &conditions::beyond_status_or_sync(),
                json!({}),
            ),
            entry(
                "canary.driftgate.io",
                vec![leases],
                "request.?dryRun.orValue(false)",
                only_canaries,
            ),
        ]
    }

    fn rules(&self, resources: &[&str], operations: &[&str]) -> Vec<Value> {
        let groups = &self.config.registration.api_groups;
        if groups.iter().any(|group| group == "*") {
            return vec![rule(["*"], resources, operations)];
        }
        let crds = rule(["apiextensions.k8s.io"], &["customresourcedefinitions"], operations);
        vec![rule(groups.clone(), resources, operations), crds]
    }

    fn exclusions(&self) -> Value {
        let excluded = &self.config.registration.exclude_namespaces;
        let outside = json!({"key": NAMESPACE_NAME, "operator": "NotIn", "values": excluded});
        let expressions = if excluded.is_empty() { Vec::new() } else { vec![outside] };
        json!({"namespaceSelector": {"matchExpressions": expressions}})
    }

    fn entry(&self, kind: Kind, name: &str, rules: Vec<Value>, condition: &str) -> Value {
        let Config {
            namespace,
            registration,
            url,
            ..
        } = self.config;
        let mut client = match url {
            Some(url) => json!({"url": format!("{}{}", url.trim_end_matches('/'), kind.route())}),
            None => json!({"service": {
                "namespace": namespace, "name": registration.name, "port": registration.port, "path": kind.route(),
            }}),
        };
        json_patch::merge(
            &mut client,
            &json!({"caBundle": self.ca_bundle.map(|pem| BASE64_STANDARD.encode(pem))}),
        );
        json!({
            "name": name,
            "clientConfig": client,
            "rules": Value::Array(rules),
            "matchConditions": [{"name": "concerns-driftgate", "expression": condition}],
            "matchPolicy": "Equivalent",
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": registration.timeout.0.as_secs(),
            "admissionReviewVersions": ["v1"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(file: &str, switch: Switch) -> Vec<Value> {
        let config = Config::load(Some(file), []).unwrap();
        let manifests = Manifests {
            config: &config,
            tracking: &Tracking::default(),
            ca_bundle: None,
        };
        Kind::ALL
            .iter()
            .flat_map(|kind| manifests.render(*kind, switch)["webhooks"].as_array().unwrap().clone())
            .collect()
    }

    fn names<'v>(entries: impl IntoIterator<Item = &'v Value>) -> Vec<&'v str> {
        entries
            .into_iter()
            .map(|entry| entry["name"].as_str().unwrap())
            .collect()
    }

    #[test]
    fn at_most_one_entry_fails_closed() {
        for (file, expected) in [
            ("", &["overrides.driftgate.io"][..]),
            ("overrides: {failClosed: false}", &[]),
            ("{cluster: edge, argocdKubeconfig: hub}", &[]),
        ] {
            assert_eq!(
                names(
                    entries(file, Switch::On)
                        .iter()
                        .filter(|entry| entry["failurePolicy"] != "Ignore")
                ),
                expected
            );
        }
    }

    #[test]
    fn off_keeps_only_override_protection_and_all_keeps_nothing() {
        assert_eq!(names(&entries("", Switch::Off)), OVERRIDE_ENTRIES);
        assert!(entries("", Switch::AllOff).is_empty());
    }

    #[test]
    fn listed_groups_leave_no_wildcard_group() {
        for entry in entries("registration: {apiGroups: ['', apps]}", Switch::On) {
            assert!(
                entry["rules"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|rule| rule["apiGroups"] != json!(["*"])),
                "{entry}"
            );
        }
    }
}
