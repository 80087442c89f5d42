//! `show`, `report`, and what each answer says of its gaps.

use driftgate_e2e::dice::Dice;
use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, Http, PlayedArgoCd, User, check, objects, until};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{paint, sealed, stage};
use crate::{driftgate_on, set_data};

#[test]
fn an_auditors_questions_are_answered() {
    let cluster = Cluster::start();
    let (argocd, map) = stage(&cluster);
    let mut driftgate = driftgate_on(&cluster).config("ledger: {seal: 2s}").start();
    let mut checks = Checks::default();
    check!(
        checks,
        a_report_tells_of_an_emergency(&cluster, &driftgate, &argocd, &map),
        history_takes_what_people_type(&driftgate),
        each_moment_is_shown_as_a_watch_saw_it(&cluster, &driftgate, &argocd),
        each_answer_names_a_gap(&cluster, &mut driftgate, &map)
    );
}

fn a_report_tells_of_an_emergency(cluster: &Cluster, driftgate: &Driftgate, argocd: &PlayedArgoCd, map: &Value) {
    const REASON: &str = "=INC-7 <script>";
    driftgate
        .cli(User::Alice, &["unlock", "shop", "--for=10m", "--reason", REASON])
        .ok();
    let hotfix = paint(cluster, driftgate, map, "red");
    driftgate.cli(User::Alice, &["unlock", "shop", "--end"]).ok();
    argocd.sync("shop", map, Apply::ClientSide);
    let spare = argocd.sync(
        "shop",
        &objects::config_map("shop", "spare", &[("a", "b")]),
        Apply::ClientSide,
    );
    driftgate
        .cli(User::Bob, &["pause", "shop", "--for=10m", "--reason=INC-8"])
        .ok();
    cluster.client(User::Bob).delete(&spare).ok();
    until("both drifts", || {
        driftgate.json(&["drift", "--all"]).as_array().unwrap().len() == 2
    });
    sealed(driftgate);

    let report = driftgate.json(&["report", "--since=1h", "--project=default"]);
    let has =
        |pointer: &str, value: Value| assert_eq!(report.pointer(pointer), Some(&value), "{pointer} of {report:#}");
    has("/verify/intact", json!(true));
    has("/drifts/0/kind", json!("deleted"));
    has("/drifts/1/user", json!(User::Alice.name()));
    has("/drifts/1/ending", json!("healed"));
    has("/unlocks/0/reason", json!(REASON));
    has("/unlocks/0/entries/0/id", json!(hotfix));
    has("/pauses/0/reason", json!("INC-8"));
    has("/pauses/0/entries/0/object/name", json!("spare"));
    has("/deletions/0/user", json!(User::Bob.name()));
    assert_eq!(report["unlocks"][0]["entries"].as_array().unwrap().len(), 1);
    assert!(report["unlocks"][0]["ending"].as_str().unwrap().contains("ended early"));

    let printed = |format| driftgate.cli(User::Admin, &["report", "-o", format]).ok();
    assert!(printed("text").contains(r#"data.colour: "blue" → "red""#));
    assert!(printed("csv").contains(",'=INC-7"));
    let html = printed("html");
    assert!(html.contains("INC-7") && !html.contains("<script") && !html.contains("http://"));
    let before = driftgate.json(&["report", "--since=3h", "--until=2h"]);
    assert!(
        ["drifts", "unlocks", "pauses", "deletions"]
            .iter()
            .all(|section| before[section] == json!([]))
    );
    assert!(
        driftgate
            .cli(User::Admin, &["report", "--project=defualt"])
            .stderr
            .contains("no project defualt")
    );
}

fn history_takes_what_people_type(driftgate: &Driftgate) {
    let count = |args: &[&str]| driftgate.history(args).len();
    assert!(count(&["--user=alice*", "--app=sh?p", "cm/sett*"]) == 1 && count(&["--user=al_ce*"]) == 0);
    assert_ne!(
        count(&["--user=sa:argocd:argocd-application-controller", "--project=default"]),
        0
    );
    let people = driftgate.history(&["--people"]);
    assert!(
        !people.is_empty()
            && people
                .iter()
                .all(|entry| entry.is_by(User::Alice) || entry.is_by(User::Bob))
    );
    assert!(
        driftgate
            .cli(User::Admin, &["history", "--app=shpo"])
            .stderr
            .contains("no Application argocd/shpo")
    );
    assert!(
        driftgate
            .cli(User::Admin, &["history", "deploy"])
            .stderr
            .contains("no entry of the kind Deployment")
    );
    let text = |args: &[&str]| driftgate.cli(User::Admin, &[&["history"], args].concat()).ok();
    assert!(!text(&[]).contains("Seal 1") && text(&["--all"]).contains("Seal 1"));
}

fn edit(dice: &mut Dice, object: &mut Value) {
    let word = dice.pick(&["a", "b", "c", "d"]);
    let value = dice.below(3).to_string();
    let pod = &mut object["spec"]["template"]["spec"];
    match dice.below(6) {
        0 => {
            pod["nodeSelector"] = if dice.one_in(3) {
                Value::Null
            } else {
                json!({word: value})
            }
        }
        1 => pod["containers"][0]["args"] = json!([word, value]),
        2 => {
            pod["volumes"] = if dice.one_in(3) {
                Value::Null
            } else {
                json!([{"name": word, "emptyDir": {}}])
            }
        }
        3 => object["metadata"]["labels"][word] = if dice.one_in(2) { Value::Null } else { value.into() },
        _ => {
            let mut names = vec!["A", "B", "C", "D", "E"];
            let mut next =
                || json!({"name": names.remove(dice.below(names.len())), "value": dice.below(2).to_string()});
            pod["containers"][0]["env"] = json!([next(), next(), next()]);
        }
    }
}

/// What `show` gives of an object.
fn content(object: &Value) -> Value {
    let mut content = object.clone();
    let metadata = json!({"resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null,
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": null}});
    json_patch::merge(&mut content, &json!({"status": null, "metadata": metadata}));
    content
}

fn each_moment_is_shown_as_a_watch_saw_it(cluster: &Cluster, driftgate: &Driftgate, argocd: &PlayedArgoCd) {
    let web = objects::deployment("shop", "web", "web:1");
    let mut moments = vec![(Timestamp::now(), None)];
    let mut dice = Dice(23);
    for is_deleted in [true, false] {
        let created = argocd.sync("shop", &web, dice.pick(&[Apply::ClientSide, Apply::ServerSide]));
        moments.push((Timestamp::now(), Some(content(&created))));
        let mut watch = cluster.admin().watch(&web);
        for _ in 0..15 {
            let mut object = cluster.admin().get(&web);
            let version = object["metadata"]["resourceVersion"].clone();
            for _ in 0..=dice.below(3) {
                edit(&mut dice, &mut object);
            }
            let stored = cluster.client(User::Alice).put(&object).ok();
            if stored["metadata"]["resourceVersion"] != version {
                let seen = &watch.events_through(&stored).last().unwrap().object;
                moments.push((Timestamp::now(), Some(content(seen))));
            }
        }
        if is_deleted {
            cluster.client(User::Alice).delete(&web).ok();
            moments.push((Timestamp::now(), None));
        }
    }
    driftgate.settled_history();
    for (time, seen) in &moments {
        let args = [
            "show",
            "deploy/web",
            "-n",
            "shop",
            "-o",
            "json",
            "--at",
            &time.to_string(),
        ];
        let output = driftgate.cli(User::Admin, &args);
        assert_eq!(&serde_json::from_str::<Value>(&output.stdout).ok(), seen, "at {time}");
        assert_eq!(output.status.success(), seen.is_some());
        assert!(!output.stderr.contains("warning"), "at {time}: {}", output.stderr);
    }
    let yaml = driftgate
        .cli(User::Admin, &["show", "deploy/web", "-n", "shop", "--at=now"])
        .ok();
    assert_eq!(
        serde_saphyr::from_str::<Option<Value>>(&yaml).unwrap(),
        moments.last().unwrap().1
    );
}

fn each_answer_names_a_gap(cluster: &Cluster, driftgate: &mut Driftgate, map: &Value) {
    let before = Timestamp::now().to_string();
    driftgate.stop();
    cluster.client(User::Bob).merge(map, &set_data("colour", "unseen")).ok();
    driftgate.start_again();
    driftgate.entry("the gap", driftgate_e2e::Entry::is_gap);
    let object = ["cm/settings", "-n", "shop"];
    for args in [
        [&["history", "-o", "json"][..], &object].concat(),
        [&["blame"][..], &object].concat(),
        [&["show", "--at", &before][..], &object].concat(),
        vec!["drift", "shop"],
        vec!["status", "--no-survey"],
    ] {
        let output = driftgate.cli(User::Admin, &args);
        assert!(output.stderr.contains("Gap from"), "{args:?}: {}", output.stderr);
    }
    assert!(
        !driftgate
            .cli(User::Admin, &["history", "--since=2h", "--until=1h"])
            .stderr
            .contains("Gap")
    );
    cluster
        .client(User::Bob)
        .delete(&objects::application_path("shop"))
        .ok();
    driftgate.stored_entry("the app's deletion", |entry| {
        entry.operation == "delete" && entry.object.kind == "Application"
    });
    let report = driftgate.json(&["report"]);
    assert!(report["gaps"][0].is_object() && report["pauses"][0]["gaps"][0].is_number());
    assert_eq!(report["pauses"][0]["ending"], "The app was deleted");
    let reply = Http::new(&driftgate.server_url()).get("/api/v1/history.csv");
    assert!(reply.header("driftgate-coverage").unwrap().contains("Z/2"));
}
