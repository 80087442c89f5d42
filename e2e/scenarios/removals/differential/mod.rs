//! Removals do no harm: the same random history runs with and without driftgate, and the results are compared.
//!
//! A history has one object in each of two namespaces, and driftgate's webhooks leave one of them out. After each step
//! the two may differ only in what git dropped and passes the test, and no sync may fail on one side only. Half of the
//! histories go on after driftgate has stopped for good.
//!
//! The object is a Secret, a ConfigMap, a Deployment, a Service or a custom resource. The steps include server-side
//! diffs and partial manifests.
//!
//! All histories take a step in each round, so that one run of kubectl makes all their applies.
//! `E2E_HISTORIES` (50) and `E2E_FIRST_HISTORY` (1) choose the seeds.

mod argocd_api;
mod history;
mod kinds;
mod oracle;
mod paths;
mod policies;

use std::thread;

use driftgate_e2e::dice::setting;
use driftgate_e2e::{ApiPath, Cluster, Driftgate, PlayedArgoCd, Reply, User, until};
use serde_json::{Value, json};

use self::argocd_api::PlayedArgoCdApi;
use self::history::{FLUX, History, Options, Step};
use self::oracle::Oracle;
use crate::driftgate_on;

const WITH: &str = "with";
const ALONE: &str = "alone";
const THREADS: usize = 4;
const FAILURES_SHOWN: usize = 20;

#[derive(Clone, Debug, Default)]
struct Sides<T> {
    with: T,
    alone: T,
}

impl<T> Sides<T> {
    fn of(side: impl Fn(&str) -> T) -> Self {
        Self {
            with: side(WITH),
            alone: side(ALONE),
        }
    }
}

/// A history under way.
struct Run {
    history: History,
    oracle: Oracle,
    step: Step,
    /// The Application as it was last written.
    application: Value,
    live: Sides<Value>,
    /// Why this round's step was refused, on each side.
    refusals: Sides<Option<String>>,
    failure: Option<String>,
}

impl Run {
    fn second_app(&self) -> String {
        format!("second-{}", self.history.name)
    }

    /// What Argo CD sends in this round, if anything.
    fn synced(&self, namespace: &str) -> Option<(Value, Options)> {
        let history = &self.history;
        let (app, manifest, options) = match &self.step {
            Step::Sync(options) => (history.name.clone(), &history.git, *options),
            Step::SecondAppSync(manifest) => (
                self.second_app(),
                manifest,
                Options {
                    replace: false,
                    ..history.options
                },
            ),
            _ => return None,
        };
        Some((
            PlayedArgoCd::tracked(&app, &history.render(manifest, namespace)),
            options,
        ))
    }
}

struct Stage {
    driftgate: Driftgate,
    argocd_api: PlayedArgoCdApi,
    cluster: Cluster,
}

impl Stage {
    fn start() -> Self {
        let cluster = Cluster::start_with_flags(&policies::API_SERVER_FLAGS);
        PlayedArgoCd::install(&cluster);
        cluster.install_crd(&super::manifests::widgets());
        cluster.ensure_namespace(WITH);
        cluster.ensure_namespace(ALONE);
        policies::install(&cluster);
        let argocd_api = PlayedArgoCdApi::start();
        let config = json!({
            "argocdUrl": argocd_api.url(), "refresh": "off", "rescue": "off", "explain": "off",
            // A webhook that answered late would be skipped, as if driftgate had stopped.
            "registration": {"excludeNamespaces": [ALONE], "timeout": "30s"},
        });
        let driftgate = driftgate_on(&cluster).config(&config.to_string()).start();
        Self {
            driftgate,
            argocd_api,
            cluster,
        }
    }

    fn round(&self, runs: &mut [&mut Run], has_driftgate: bool) {
        let second = jiff::Timestamp::now().as_second();
        in_parallel(runs, |run| {
            run.step = run.history.next_step();
            run.refusals = Sides::default();
            if has_driftgate {
                self.write_applications(run);
            }
        });
        if has_driftgate {
            self.wait_for_snapshot();
        }
        // `managedFields` tell time to the second, and driftgate goes by who wrote last.
        until("the next second", || jiff::Timestamp::now().as_second() > second);
        self.apply_with_kubectl(runs);
        in_parallel(runs, |run| self.finish_step(run));
    }

    fn write_applications(&self, run: &mut Run) {
        let admin = self.cluster.admin();
        let application = run.history.application(&run.history.name, &run.step);
        if application != run.application {
            admin.apply(&application).ok();
            run.application = application;
        }
        if matches!(run.step, Step::SecondAppSync(_)) {
            admin.apply(&run.history.application(&run.second_app(), &run.step)).ok();
        }
    }

    /// A watch keeps its order, so once driftgate has seen a new Application it has seen every earlier change.
    fn wait_for_snapshot(&self) {
        let admin = self.cluster.admin();
        let mut marker = PlayedArgoCd::application("");
        marker["metadata"] = json!({"namespace": "argocd", "generateName": "marker-"});
        admin.create(&marker).ok();
        let page = admin.get("/apis/argoproj.io/v1alpha1/applications?limit=1");
        let count = 1.0 + page["metadata"]["remainingItemCount"].as_f64().unwrap();
        until("driftgate to see every Application", || {
            self.driftgate.metrics().sum("driftgate_applications", &[]) >= count
        });
    }

    /// Argo CD links kubectl's apply, with its patches and its migration.
    fn apply_with_kubectl(&self, runs: &mut [&mut Run]) {
        let apply = |namespace: &str, server_side: bool| {
            let synced = runs.iter().filter_map(|run| run.synced(namespace));
            let is_due = |(_, options): &(Value, Options)| !options.replace && options.server_side == server_side;
            let items: Vec<_> = synced.filter(is_due).map(|(manifest, _)| manifest).collect();
            let mut args = vec![
                "apply",
                "--field-manager=argocd-controller",
                "--validate=false",
                "--output=name",
            ];
            args.extend(if server_side {
                &["--server-side", "--force-conflicts"][..]
            } else {
                &[]
            });
            self.cluster.kubectl_with(
                User::ArgoCd,
                &args,
                &json!({"apiVersion": "v1", "kind": "List", "items": items}),
            )
        };
        let outputs = thread::scope(|scope| {
            let start = |namespace| [false, true].map(|server_side| scope.spawn(move || apply(namespace, server_side)));
            let [with, alone] = [start(WITH), start(ALONE)].map(|started| started.map(|it| it.join().unwrap()));
            Sides { with, alone }
        });
        for run in runs
            .iter_mut()
            .filter(|run| run.synced(WITH).is_some_and(|(_, options)| !options.replace))
        {
            let name = &run.history.name;
            run.refusals = Sides::of(|namespace| {
                let outputs = if namespace == WITH {
                    &outputs.with
                } else {
                    &outputs.alone
                };
                let is_applied = outputs
                    .iter()
                    .flat_map(|it| it.stdout.lines())
                    .any(|it| it.ends_with(&format!("/{name}")));
                let errors = outputs
                    .iter()
                    .flat_map(|it| it.stderr.lines())
                    .filter(|it| it.contains(&format!("\"{name}\"")));
                (!is_applied).then(|| errors.collect())
            });
        }
    }

    fn finish_step(&self, run: &mut Run) {
        let replies = Sides::of(|namespace| self.write(run, namespace));
        let refusal = |reply: &Option<Reply>| reply.as_ref().filter(|it| !it.is_success()).map(|it| it.text.clone());
        if replies.with.is_some() {
            run.refusals = Sides {
                with: refusal(&replies.with),
                alone: refusal(&replies.alone),
            };
        }
        if matches!(run.step, Step::Repair) {
            run.failure = self.repair(run).err();
        }
        let left = Sides::of(|namespace| {
            match if namespace == WITH {
                &replies.with
            } else {
                &replies.alone
            } {
                Some(reply) if reply.is_success() => reply.json(),
                _ => self
                    .cluster
                    .admin()
                    .find(&run.history.kind.bare(namespace, &run.history.name))
                    .unwrap_or_default(),
            }
        });
        let verdict = if run.refusals.with.is_some() == run.refusals.alone.is_some() {
            run.oracle.judge(&run.history, &run.step, &run.live, &left)
        } else {
            run.oracle
                .judge_refusal(&run.history, &run.step, &run.refusals, &run.live.with, &left.with)
        };
        if let Err(why) = verdict {
            run.failure = Some(format!(
                "{why}\n  found: {}\n  left:  {}\n  alone: {}",
                run.live.with, left.with, run.live.alone
            ));
        }
        if !matches!(run.step, Step::Diff) {
            run.live = left;
        }
    }

    /// The step's write, unless kubectl makes it.
    fn write(&self, run: &Run, namespace: &str) -> Option<Reply> {
        let history = &run.history;
        let client = |manager| self.cluster.client(User::Operator).manager(manager);
        let argocd = self.cluster.client(User::ArgoCd);
        match &run.step {
            Step::Install {
                manager: FLUX,
                manifest,
            } => Some(client(FLUX).apply(&history.render(manifest, namespace))),
            Step::Install { manager, manifest } => Some(client(manager).create(&history.render(manifest, namespace))),
            Step::Apply { manager, manifest } => Some(client(manager).apply(&history.render(manifest, namespace))),
            Step::Edit { manager, change } => {
                let mut object = if namespace == WITH {
                    run.live.with.clone()
                } else {
                    run.live.alone.clone()
                };
                paths::merge(&mut object, change);
                object.get("kind").is_some().then(|| client(manager).put(&object))
            }
            Step::Diff => {
                let normalized = history.render(&history.git.normalized(), namespace);
                Some(
                    argocd
                        .dry_run()
                        .apply(&PlayedArgoCd::tracked(&history.name, &normalized)),
                )
            }
            _ => match run.synced(namespace)? {
                (manifest, Options { replace: true, .. }) => Some(super::replace(&argocd, &manifest)),
                _ => None,
            },
        }
    }

    /// A second repair must find nothing to write.
    fn repair(&self, run: &Run) -> Result<(), String> {
        let history = &run.history;
        let manifest = PlayedArgoCd::tracked(&history.name, &history.render(&history.git, WITH));
        self.argocd_api
            .declare(&history.name, history.kind.group, manifest.clone());
        let first = self
            .driftgate
            .cli(User::Admin, &["repair", &history.name, "--yes"])
            .text();
        if first.contains("take it out of one of the two") || first.contains("Nothing to repair") {
            return Ok(());
        }
        let second = self.driftgate.cli(User::Admin, &["repair", &history.name]).text();
        if first.contains("Repaired 1 of 1") && second.contains("Nothing to repair") {
            return Ok(());
        }
        Err(format!(
            "{first}\nand then\n{second}\n{}",
            self.cluster.admin().get(&manifest.api_path())
        ))
    }
}

fn in_parallel(runs: &mut [&mut Run], work: impl Fn(&mut Run) + Sync) {
    let share = runs.len().div_ceil(THREADS);
    thread::scope(|scope| {
        for runs in runs.chunks_mut(share) {
            scope.spawn(|| runs.iter_mut().for_each(|run| work(run)));
        }
    });
}

#[test]
fn random_histories_differ_only_in_what_git_dropped() {
    let mut stage = Stage::start();
    let first = setting("E2E_FIRST_HISTORY", 1);
    let start = |seed| Run {
        history: History::new(seed),
        oracle: Oracle::default(),
        step: Step::Wait,
        application: Value::Null,
        live: Sides::default(),
        refusals: Sides::default(),
        failure: None,
    };
    let mut runs: Vec<_> = (first..first + setting("E2E_HISTORIES", 50)).map(start).collect();
    for has_driftgate in [true, false] {
        loop {
            let last_step = |run: &Run| {
                if has_driftgate {
                    run.history.steps_with_driftgate
                } else {
                    History::STEPS
                }
            };
            let is_due =
                |run: &&mut Run| run.failure.is_none() && !run.oracle.is_over && run.history.log.len() < last_step(run);
            let mut due: Vec<_> = runs.iter_mut().filter(is_due).collect();
            if due.is_empty() {
                break;
            }
            stage.round(&mut due, has_driftgate);
        }
        if has_driftgate {
            stage.driftgate.stop();
        }
    }

    let failed: Vec<_> = runs.iter().filter(|run| run.failure.is_some()).collect();
    for Run { history, failure, .. } in failed.iter().take(FAILURES_SHOWN) {
        let steps = history.log.join("\n  ");
        let History {
            name,
            kind,
            steps_with_driftgate,
            options,
            ..
        } = history;
        println!(
            "\n{} {name}, {options:?}, with driftgate for {steps_with_driftgate} steps:\n  {steps}",
            kind.name
        );
        println!("  {}", failure.as_deref().unwrap_or_default());
    }
    for Run { history, failure, .. } in &failed {
        println!(
            "{}: {}",
            history.name,
            failure
                .as_deref()
                .and_then(|why| why.lines().next())
                .unwrap_or_default()
        );
    }
    let removals: usize = runs.iter().map(|run| run.oracle.removals()).sum();
    println!(
        "{} histories, {} failed; driftgate removed {removals} parts that Argo CD alone left",
        runs.len(),
        failed.len()
    );
    println!("{} ended early", runs.iter().filter(|run| run.oracle.is_over).count());
    assert!(failed.is_empty());
    assert!(
        removals >= runs.len() / 5,
        "a driftgate that removes nothing does no harm either"
    );
}
