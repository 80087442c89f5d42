//! Puts one cause of OutOfSync before real Argo CD, asks for the explanation, and follows each cure in turn.

use std::collections::BTreeSet;

use driftgate_e2e::{ArgoCd, Checks, Cluster, Driftgate, Repo, User, objects, until};
use serde_json::{Value, json};

use super::{causes, finding};
use crate::driftgate_on;

pub const SERVER_SIDE_APPLY: &str = "ServerSideApply=true";
const COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";
const SETTINGS: &str = "/api/v1/namespaces/argocd/configmaps/argocd-cm";

/// An app with one resource. Its name is also its namespace.
#[derive(Clone)]
pub struct Trial {
    pub name: &'static str,
    pub manifest: Value,
    pub sync_options: &'static [&'static str],
    pub server_side_diff: bool,
    /// What a controller does to the live object after each sync.
    pub controller: Option<fn(&mut Value)>,
    pub cause: &'static str,
    /// Whether the cause can be told without Argo CD's API too.
    pub inferable: bool,
    /// False where it depends on the version of Argo CD.
    pub always_reproduces: bool,
    /// The cure in git.
    pub mend: fn(&mut Value),
    /// A real change, as near to the difference as can be, which no cure may hide.
    pub change: fn(&mut Value),
}

impl Trial {
    pub fn of(name: &'static str, cause: &'static str, manifest: Value) -> Self {
        Self {
            name,
            manifest,
            sync_options: &[SERVER_SIDE_APPLY],
            server_side_diff: false,
            controller: None,
            cause,
            inferable: true,
            always_reproduces: true,
            mend: |_| {},
            change: |manifest| manifest["metadata"]["labels"]["changed"] = "yes".into(),
        }
    }
}

pub struct Stage {
    /// It has Argo CD's API.
    pub exact: Driftgate,
    /// A second replica, which has not.
    pub inferring: Driftgate,
    pub argocd: ArgoCd,
    pub cluster: Cluster,
}

/// An app on the stage.
pub struct Staged<'a> {
    stage: &'a Stage,
    pub name: &'a str,
    pub repo: Repo,
}

impl Stage {
    pub fn start() -> Self {
        let policies = [
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ];
        let cluster = Cluster::start_with_flags(&policies).with_controllers(&["clusterrole-aggregation"]);
        let argocd = ArgoCd::on(&cluster).with_api_server().start();
        let exact = driftgate_on(&cluster)
            .flag(format!("--argocd-url={}", argocd.api_url()))
            .start();
        let ledger = format!("sqlite://{}", exact.dir().join("ledger.db").display());
        let inferring = driftgate_on(&cluster).ledger(&ledger).flag("--register=false").start();
        Self {
            exact,
            inferring,
            argocd,
            cluster,
        }
    }

    /// Creates an app that syncs only when told, and has not yet.
    pub fn app<'a>(&'a self, name: &'a str, sync_options: &[&str], fill: impl FnOnce(&Repo)) -> Staged<'a> {
        let repo = Repo::init();
        fill(&repo);
        repo.commit("Add the app");
        let mut app = objects::application(name, &repo.url());
        app["spec"]["syncPolicy"] = json!({"syncOptions": sync_options});
        // When the request for a refresh is the only annotation, Argo CD removes the whole map, with any new key.
        app["metadata"]["annotations"] = json!({"example.com/team": "shop"});
        self.cluster.ensure_namespace(name);
        self.cluster.admin().create(&app).ok();
        self.argocd.wait_for(name, "to be compared", |app| {
            app["status"]["sync"]["status"].is_string()
        });
        Staged {
            stage: self,
            name,
            repo,
        }
    }

    /// Runs every trial, or those whose name holds `E2E_TRIAL`, and fails at the end if any did.
    pub fn try_all(&self, trials: &[Trial]) {
        let wanted = std::env::var("E2E_TRIAL").unwrap_or_default();
        let chosen = trials
            .iter()
            .filter(|trial| wanted.split(',').any(|part| trial.name.contains(part)));
        let mut checks = Checks::default();
        for trial in chosen {
            checks.run(trial.name, || self.try_one(trial));
        }
    }

    fn try_one(&self, trial: &Trial) {
        let app = self.app(trial.name, trial.sync_options, |repo| {
            write(repo, trial.name, &trial.manifest);
        });
        app.compare_options(trial.server_side_diff.then_some("ServerSideDiff=true"));
        app.deploy(trial, &trial.manifest);
        if app.status() != "OutOfSync" {
            assert!(
                !trial.always_reproduces,
                "{} does not reproduce: {:#}",
                trial.name,
                self.argocd.app(trial.name)
            );
            return println!("{:28} does not reproduce", trial.name);
        }
        let (exact, inferred) = (app.explain(&self.exact), app.explain(&self.inferring));
        assert_eq!(exact["evidence"], "argocd", "{exact:#}");
        assert_eq!(BTreeSet::from_iter(causes(&exact)), [trial.cause].into(), "{exact:#}");
        let expected = if trial.inferable { trial.cause } else { "unknown" };
        assert_eq!(
            BTreeSet::from_iter(causes(&inferred)),
            [expected].into(),
            "{inferred:#}"
        );

        let cures = finding(&exact, trial.cause)["cures"].as_array().unwrap();
        let mut followed = Vec::new();
        // The cure in git changes the live object, so it comes last.
        for cure in cures
            .iter()
            .filter(|cure| cure["kind"] != "git")
            .chain(cures.iter().filter(|cure| cure["kind"] == "git"))
        {
            let rules = [&exact, &inferred].map(|it| &it["ignoreDifferences"]);
            if app.follow(trial, cure, &rules[..=usize::from(trial.inferable)]) {
                followed.push(cure["kind"].as_str().unwrap());
            }
        }
        assert!(!followed.is_empty(), "no cure could be followed: {exact:#}");
        println!(
            "{:28} {:18} without the API: {:18} cured by {followed:?}",
            trial.name,
            trial.cause,
            causes(&inferred)[0]
        );
    }
}

fn write(repo: &Repo, app: &str, manifest: &Value) {
    repo.write_manifest(&format!("{app}/resource.json"), manifest);
}

impl Staged<'_> {
    pub fn commit(&self, manifest: &Value) {
        write(&self.repo, self.name, manifest);
        self.repo.commit("Change the resource");
    }

    pub fn patch(&self, patch: &Value) {
        self.stage
            .cluster
            .admin()
            .merge(&objects::application_path(self.name), patch)
            .ok();
    }

    pub fn compare_options(&self, options: Option<&str>) {
        self.patch(&json!({"metadata": {"annotations": {COMPARE_OPTIONS: options}}}));
    }

    pub fn explain(&self, server: &Driftgate) -> Value {
        server.json(&["explain", self.name])
    }

    #[track_caller]
    pub fn sync(&self) {
        let state = self.stage.argocd.sync(self.name, &[]);
        assert_eq!(state["phase"], "Succeeded", "{state:#}");
    }

    /// The status after two comparisons, since the first may come before Argo CD's cache has the last write.
    pub fn status(&self) -> String {
        self.stage.argocd.refresh(self.name);
        self.stage.argocd.refresh(self.name)["status"]["sync"]["status"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn becomes(&self, status: &str, why: &str) {
        let reached = (0..5).any(|_| self.status() == status);
        assert!(
            reached,
            "{} is not {status} {why}: {:#}",
            self.name,
            self.explain(&self.stage.exact)
        );
    }

    /// Syncs, and lets the controller have its turn.
    fn deploy(&self, trial: &Trial, manifest: &Value) {
        self.commit(manifest);
        self.sync();
        let Some(controller) = trial.controller else { return };
        let operator = self.stage.cluster.client(User::Operator);
        until("the controller's write to meet no conflict", || {
            let mut live = operator.get(manifest);
            controller(&mut live);
            Some(operator.put(&live))
                .filter(|reply| reply.status != 409)
                .map(driftgate_e2e::Reply::ok)
                .is_some()
        });
    }

    /// Applies a cure, checks it, and takes it back. False for one that a test cannot follow.
    fn follow(&self, trial: &Trial, cure: &Value, rules: &[&Value]) -> bool {
        let (key, value) = (
            cure["setting"]["key"].as_str().unwrap_or_default(),
            &cure["setting"]["value"],
        );
        match cure["kind"].as_str().unwrap() {
            "ignore" => {
                for rules in rules {
                    self.patch(&json!({"spec": {"ignoreDifferences": rules}}));
                    self.is_cured(trial, &trial.manifest, &format!("with {rules}"));
                }
                self.patch(&json!({"spec": {"ignoreDifferences": null}}));
            }
            "server-side-diff" => {
                self.patch(&json!({"metadata": {"annotations": {key: value}}}));
                self.is_cured(trial, &trial.manifest, "with server-side diff");
                self.compare_options(None);
            }
            "argocd-cm" => {
                self.stage
                    .cluster
                    .admin()
                    .merge(SETTINGS, &json!({"data": {key: value}}))
                    .ok();
                self.is_cured(trial, &trial.manifest, &format!("with {key}"));
                self.stage
                    .cluster
                    .admin()
                    .merge(SETTINGS, &json!({"data": {key: null}}))
                    .ok();
            }
            "git" => {
                let mut mended = trial.manifest.clone();
                (trial.mend)(&mut mended);
                self.deploy(trial, &mended);
                self.is_cured(trial, &mended, "once git is mended");
                return true;
            }
            _ => return false,
        }
        self.becomes("OutOfSync", "again without the cure");
        true
    }

    fn is_cured(&self, trial: &Trial, manifest: &Value, how: &str) {
        self.becomes("Synced", how);
        let mut changed = manifest.clone();
        (trial.change)(&mut changed);
        self.commit(&changed);
        self.becomes("OutOfSync", &format!("after a real change, {how}"));
        self.commit(manifest);
    }
}

/// Takes the field at a JSON pointer out of a manifest.
pub fn omit(manifest: &mut Value, pointer: &str) {
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    manifest
        .pointer_mut(parent)
        .and_then(Value::as_object_mut)
        .map(|parent| parent.remove(field));
}
