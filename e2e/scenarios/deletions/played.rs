//! The brake, with the test as the ApplicationSet controller. Two replicas answer in turn, and then one has no ledger.

use std::thread::sleep;
use std::time::Duration;

use driftgate_e2e::dice::Dice;
use driftgate_e2e::{Checks, Cluster, Driftgate, PlayedArgoCd, Postgres, User, check, objects, until};
use serde_json::{Value, json};

use super::{FINALIZER, approve, hold};
use crate::driftgate_on;

const CONFIG: &str = "{deletions: on, scopes: [{apps: watched-*, deletions: observe}]}";
const SETS: [&str; 5] = ["dropped", "mended", "watched", "slipped", "doomed"];

struct Stage {
    replicas: [Driftgate; 2],
    postgres: Postgres,
    cluster: Cluster,
}

#[test]
fn a_mass_deletion_is_held_whole_across_replicas() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    for name in SETS {
        let set = cluster.admin().create(&set(name)).ok();
        let owner =
            json!({"apiVersion": set["apiVersion"], "kind": set["kind"], "name": name, "uid": set["metadata"]["uid"]});
        for number in 0..8 {
            let mut app = PlayedArgoCd::application(&format!("{name}-{number}"));
            app["metadata"]["ownerReferences"] = json!([owner]);
            app["metadata"]["finalizers"] = json!([FINALIZER]);
            cluster.admin().create(&app).ok();
            argocd.report(
                &format!("{name}-{number}"),
                &[&objects::config_map(name, "a", &[])],
                &[],
            );
        }
    }
    let postgres = Postgres::start();
    let first = driftgate_on(&cluster).ledger(postgres.url()).config(CONFIG).start();
    let url = format!("https://{}", first.webhook_address());
    let mut second = driftgate_on(&cluster)
        .ledger(postgres.url())
        .config(CONFIG)
        .url(&url)
        .spawn();
    second.wait_for_probes();
    let mut stage = Stage {
        replicas: [first, second],
        postgres,
        cluster,
    };

    let mut checks = Checks::default();
    check!(
        checks,
        stage.an_approval_covers_what_was_listed(),
        stage.a_partly_mended_generator_needs_no_approval(),
        stage.observe_announces_what_it_would_have_held(),
        stage.an_app_that_passed_unchecked_still_counts(),
        stage.a_set_is_held_until_its_ledger_fails()
    );
}

fn set(name: &str) -> Value {
    objects::application_set(&PlayedArgoCd::application(name))
}

impl Stage {
    /// One pass over these of a set's apps, in any order and through either replica. Returns those that may go.
    fn pass(&self, set: &str, numbers: std::ops::Range<usize>, dice: &mut Dice) -> Vec<usize> {
        let mut left: Vec<_> = numbers.collect();
        let mut passed = Vec::new();
        while !left.is_empty() {
            let number = left.swap_remove(dice.below(left.len()));
            let app = self
                .cluster
                .admin()
                .get(&objects::application_path(&format!("{set}-{number}")));
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
                "uid": "r",
                "operation": "DELETE",
                "resource": {"group": "argoproj.io", "version": "v1alpha1", "resource": "applications"},
                "userInfo": {"username": User::ApplicationSetController.name()},
                "oldObject": app,
            }});
            let webhook = self.replicas[dice.below(2)].webhook();
            let answer = webhook
                .send("POST", "/validate", Some(("application/json", &review.to_string())))
                .ok();
            passed.extend(Some(number).filter(|_| answer["response"]["allowed"] == true));
        }
        passed.sort_unstable();
        passed
    }

    fn an_approval_covers_what_was_listed(&self) {
        let [driftgate, _] = &self.replicas;
        let dice = &mut Dice(22);
        for _ in 0..6 {
            assert!(self.pass("dropped", 0..4, dice).is_empty());
            sleep(Duration::from_millis(500));
        }
        let listed = hold(driftgate, "dropped", 4);
        assert!(self.pass("dropped", 0..5, dice).is_empty());
        let outdated = [
            "approve",
            "dropped",
            "--reason=it is retired",
            "--yes",
            "--hold",
            listed["id"].as_str().unwrap(),
        ];
        assert!(driftgate.cli(User::Bob, &outdated).stderr.contains("has changed"));
        assert!(
            driftgate
                .cli(User::Bob, &["status", "--no-survey"])
                .ok()
                .contains("The brake holds 5 deletions")
        );

        approve(driftgate, "dropped");
        assert_eq!(self.pass("dropped", 0..8, dice), [0, 1, 2, 3, 4]);
        hold(driftgate, "dropped", 3);
        let entry = driftgate.entry("the approval", |entry| entry.is_by(User::Bob));
        assert!(entry.rest["message"].as_str().unwrap().ends_with("it is retired"));
    }

    fn a_partly_mended_generator_needs_no_approval(&self) {
        let dice = &mut Dice(23);
        assert!(self.pass("mended", 0..8, dice).is_empty());
        hold(&self.replicas[0], "mended", 8);
        until("the one that is still dropped to pass", || {
            self.pass("mended", 3..4, dice) == [3]
        });
    }

    fn observe_announces_what_it_would_have_held(&self) {
        assert_eq!(self.pass("watched", 0..8, &mut Dice(24)).len(), 8);
        let entry = self.replicas[0].entry("the announcement", |entry| entry.is_about(&set("watched")));
        assert!(entry.rest["observed"] == true && entry.rest["count"] == 8, "{entry:?}");
        until("its Event", || {
            let events = self
                .cluster
                .admin()
                .get("/api/v1/namespaces/argocd/events?fieldSelector=involvedObject.name=watched");
            events.to_string().contains("Would have held")
        });
    }

    /// Three apps alone would be within the limit.
    fn an_app_that_passed_unchecked_still_counts(&self) {
        let dice = &mut Dice(25);
        self.postgres.query("ALTER TABLE deletions RENAME TO out_of_reach");
        assert_eq!(self.pass("slipped", 0..1, dice), [0]);
        self.postgres.query("ALTER TABLE out_of_reach RENAME TO deletions");
        for _ in 0..8 {
            assert!(self.pass("slipped", 1..4, dice).is_empty());
            sleep(Duration::from_millis(500));
        }
        hold(&self.replicas[0], "slipped", 3);
    }

    fn a_set_is_held_until_its_ledger_fails(&mut self) {
        let alice = self.cluster.client(User::Alice);
        let refusal = alice.delete(&set("doomed"));
        assert!(
            refusal.status == 403 && refusal.text.contains("driftgate approve argocd/doomed"),
            "{}",
            refusal.text
        );
        self.replicas[0].entry("the attempt", |entry| {
            entry.is_by(User::Alice) && entry.outcome == "denied"
        });
        self.postgres.stop();
        alice.delete(&set("doomed")).ok();
        assert!(
            self.replicas[0]
                .metrics()
                .sum("driftgate_brake_answers_total", &[("result", "failed-open")])
                > 0.0
        );
    }
}
