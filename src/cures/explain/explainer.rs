//! Takes an app's resources through the steps, and puts the explanation together.

use std::collections::BTreeSet;

use super::app::App;
use super::facts::{Facts, LiveState};
use super::history::History;
use super::report::{EvidenceSource, Explanation, Finding, Resource};
use super::resource_diff::ResourceDiff;
use super::{cure, paused, rule, unreadable, unseen};
use crate::argocd::{AppId, IgnoreRule, ResourceKey, Settings, SyncStatus, names};
use crate::config::Config;
use crate::cures::pause::Pause;
use crate::entry::{JsonValue, ObjectRef, Redactor};
use crate::fields::Object;
use crate::k8s;

/// For the parsed values of one explanation. The resource that takes it past this is the last one.
const MAX_VALUE_BYTES: usize = 8 << 20;

fn pause_of_child(live: &Object) -> Option<Pause> {
    Pause::of_object(live).filter(|_| live.is(names::GROUP, "Application"))
}

/// Builds one app's explanation, a resource at a time.
pub struct Explainer<'a> {
    app: &'a App,
    config: &'a Config,
    settings: &'a Settings,
    source: EvidenceSource,
    resources: Vec<Resource>,
    rules: Vec<IgnoreRule>,
    value_bytes: usize,
}

impl<'a> Explainer<'a> {
    pub fn new(app: &'a App, config: &'a Config, settings: &'a Settings, source: EvidenceSource) -> Self {
        let rules = app.view.ignore_differences.clone();
        Self {
            app,
            config,
            settings,
            source,
            resources: Vec::new(),
            rules,
            value_bytes: 0,
        }
    }

    /// Whether it holds such large values that no more resources should be added.
    pub(crate) fn is_full(&self) -> bool {
        self.value_bytes > MAX_VALUE_BYTES
    }

    pub fn add(&mut self, facts: &Facts) {
        let key = facts.listed.key;
        let history = History::new(facts.entries);
        let is_out_of_sync = facts.listed.status == SyncStatus::OutOfSync;
        let live = if let LiveState::Is(json) = facts.live {
            Object::parse(json).ok()
        } else {
            None
        };
        let mut findings = match (facts.live, &live) {
            _ if !is_out_of_sync => Vec::new(),
            _ if facts.listed.requires_pruning => Vec::from_iter(cure::not_pruned(live.as_ref())),
            (LiveState::Absent, _) => vec![cure::missing(history.deletion(), self.app.failed_to_sync(key))],
            (LiveState::Unreadable(why), _) => vec![unreadable::finding(why, &history)],
            (LiveState::Is(_), None) => vec![cure::unreadable("it is not a Kubernetes object")],
            (LiveState::Is(_), Some(live)) => self.differences(facts, live, &history),
        };
        if let Some(live) = &live
            && !facts.listed.requires_pruning
        {
            let redactor = self.redactor(key, live);
            let unseen = unseen::findings(self.app, live, &history, facts.comparison, &findings, redactor);
            if is_out_of_sync && facts.comparison.is_none() {
                unseen::add_without_git(&mut findings, unseen, self.app, live, &history);
            } else {
                findings.extend(unseen);
            }
        }
        if let Some(pause) = live.as_ref().and_then(pause_of_child) {
            paused::explain_child(&mut findings, &key.into(), &pause, is_out_of_sync);
        }
        self.push(key, findings);
    }

    fn differences(&mut self, facts: &Facts, live: &Object, history: &History) -> Vec<Finding> {
        let mark = self.settings.mark(live, &self.config.argocd_namespace);
        if let Some(other) = mark.filter(|mark| !mark.needs_listing && mark.app != self.app.view.id) {
            return vec![cure::shared(&other.app)];
        }
        let redactor = self.redactor(facts.listed.key, live);
        let (findings, rule) = ResourceDiff::new(self.app, self.settings, facts, live, history, redactor).explain();
        if let Some(rule) = rule.filter(|_| pause_of_child(live).is_none()) {
            rule::merge(&mut self.rules, rule);
        }
        findings
    }

    fn redactor<'o>(&self, key: ResourceKey, live: &'o Object) -> Redactor<'o>
    where
        'a: 'o,
    {
        Redactor::new(&self.config.redact, key).within([Some(live), None])
    }

    fn push(&mut self, key: ResourceKey, findings: Vec<Finding>) {
        let differences = findings.iter().flat_map(|finding| &finding.differences);
        let values = differences.flat_map(|difference| difference.git.iter().chain(&difference.live));
        self.value_bytes += values.map(JsonValue::parsed_bytes).sum::<usize>();
        if !findings.is_empty() {
            self.resources.push(Resource {
                object: key.into(),
                findings,
            });
        }
    }

    /// `parent` is the app that manages this one. `notes` say what kept the facts from being complete.
    pub fn finish(mut self, parent: Option<&AppId>, mut notes: Vec<String>) -> Explanation {
        let app = self.app;
        let view = &app.view;
        if app.has_new_namespace_metadata() {
            let key = ResourceKey {
                group: "",
                kind: "Namespace",
                namespace: "",
                name: &view.destination.namespace,
            };
            self.push(key, vec![cure::namespace_metadata()]);
        }
        let undeclared = app.undeclared_fields();
        if !undeclared.is_empty() {
            self.push(
                ObjectRef::application(&view.id).key(),
                vec![cure::refused_fields(undeclared)],
            );
        } else if view.comparison_error {
            notes.push(format!(
                "Argo CD could not compare the app. `argocd app get {}` shows why.",
                view.id
            ));
        }
        let pause = Pause::noted(view);
        notes.extend(pause.iter().map(|pause| format!("{}.", pause.description())));
        if pause.as_ref().is_some_and(|pause| pause.rollback.is_some()) || app.is_rolled_back() {
            paused::explain_rollback(&mut self.resources, &view.id, pause.as_ref());
        } else if pause.is_some() {
            paused::explain_pause(&mut self.resources, &view.id);
        }
        let has_new_rules = self.rules != view.ignore_differences;
        let mut placement = None;
        if has_new_rules {
            notes.extend(self.warnings_about_rules());
            placement = Some(app.placement(parent));
        }
        Explanation {
            app: view.id.clone(),
            status: view.sync,
            evidence: self.source,
            notes,
            resources: self.resources,
            ignore_differences: self.rules,
            placement,
        }
    }

    fn warnings_about_rules(&self) -> BTreeSet<String> {
        let view = &self.app.view;
        if !view
            .sync_options
            .iter()
            .any(|option| option == "RespectIgnoreDifferences=true")
        {
            return BTreeSet::new();
        }
        let new = self.rules.iter().filter(|rule| !view.ignore_differences.contains(rule));
        let warning = |rule: &IgnoreRule| {
            let enters_list = rule
                .jq_path_expressions
                .iter()
                .any(|expression| expression.contains("[]"));
            if enters_list && !k8s::is_built_in(&rule.group) {
                Some("a rule inside a custom resource's list can make a sync keep the whole live list")
            } else if rule.kind == "Secret" {
                Some("ignoring a key of stringData can make a sync drop the other keys")
            } else {
                None
            }
        };
        let sentence =
            |risk| format!("The app has RespectIgnoreDifferences=true, with which {risk}. Prefer another cure.");
        new.filter_map(warning).map(sentence).collect()
    }
}
