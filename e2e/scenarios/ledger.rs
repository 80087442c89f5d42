//! The ledger tells the truth while driftgate is up.

use std::thread;

use driftgate_e2e::{ApiPath, Apply, Checks, Cluster, Driftgate, PlayedArgoCd, User, check, objects, until};
use serde_json::{Value, json};

use crate::{assert_no_gap, driftgate_on, set_data, sets};

const WRITERS: usize = 10;
const WRITES_EACH: usize = 10;
const IMAGE: &str = "spec.template.spec.containers[name=web].image";

#[test]
fn stored_entries_equal_what_a_watch_saw_of_a_race() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let board = objects::config_map("shop", "board", &[("turn", "nobody"), ("constant", "same")]);
    argocd.create_app("shop", &[&board]);
    let driftgate = driftgate_on(&cluster).start();
    let original = argocd.sync("shop", &board, Apply::ServerSide);
    let mut watch = cluster.admin().watch(&board);

    let statuses: Vec<u16> = thread::scope(|scope| {
        let (cluster, original) = (&cluster, &original);
        let writes = move |writer| {
            (0..WRITES_EACH)
                .map(|round| race(cluster, original, writer, round))
                .collect()
        };
        let threads: Vec<_> = (0..WRITERS)
            .map(|writer| scope.spawn(move || -> Vec<_> { writes(writer) }))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(
        statuses.iter().all(|status| matches!(status, 200 | 409)),
        "{statuses:?}"
    );
    assert!(statuses.contains(&409), "no write met a conflict");

    let events = watch.events_through(&cluster.admin().get(&board));
    let versions: Vec<_> = [&original]
        .into_iter()
        .chain(events.iter().map(|event| &event.object))
        .collect();
    let step = |before: &Value, after: &Value| format!("{before} -> {after}");
    let mut seen: Vec<_> = versions
        .windows(2)
        .map(|it| step(&it[0]["data"]["turn"], &it[1]["data"]["turn"]))
        .collect();

    // An answer does not wait for a ledger that is behind, so the last write may not be there yet.
    let last = &versions.last().unwrap()["data"]["turn"];
    driftgate.stored_entry("the last write", |entry| sets(entry, "data.turn", last.clone()));
    let history = driftgate.settled_history();
    let mut recorded = Vec::new();
    for entry in history
        .iter()
        .filter(|entry| entry.is_about(&board) && entry.operation == "update")
    {
        let change = entry
            .change("data.turn")
            .unwrap_or_else(|| panic!("a no-op was recorded: {entry}"));
        let value = change.after.as_str().unwrap();
        assert!(!value.contains("dry run"), "a dry run was recorded: {entry}");
        assert!(
            value.starts_with(entry.user.as_deref().unwrap()),
            "the wrong user is named: {entry}"
        );
        if entry.is_stored() {
            recorded.push(step(&change.before, &change.after));
        }
    }
    seen.sort();
    recorded.sort();
    assert_eq!(recorded, seen);
    assert_no_gap(&history);
    assert!(
        driftgate.history(&[]).iter().all(|entry| entry.outcome != "not-stored"),
        "only --all shows attempts"
    );
}

/// Makes one write of the race, with a value that no other has and that starts with its author. Returns the status.
fn race(cluster: &Cluster, original: &Value, writer: usize, round: usize) -> u16 {
    let user = [User::Alice, User::Bob][writer % 2];
    let client = cluster.client(user);
    let value = format!("{} {writer}.{round}", user.name());
    let put = |mut object: Value| {
        object["data"]["turn"] = value.as_str().into();
        client.put(&object)
    };
    let reply = match (writer + round) % 10 {
        // The API server retries a patch that lost, so admission sees it several times.
        0..4 => client.merge(original, &set_data("turn", &value)),
        4 | 5 => put(client.get(original)),
        // At most one of these can find the original still current.
        6 => put(original.clone()),
        7 => client
            .dry_run()
            .merge(original, &set_data("turn", &format!("{value} dry run"))),
        _ => client.merge(original, &set_data("constant", "same")),
    };
    reply.status
}

#[test]
fn ordinary_life_is_recorded_without_a_gap() {
    let cluster = Cluster::start().with_controllers(&["deployment", "replicaset", "garbagecollector"]);
    let argocd = PlayedArgoCd::install(&cluster);
    let web = objects::deployment("shop", "web", "registry.test/web:1");
    let mut held = objects::config_map("shop", "held", &[("colour", "blue")]);
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    argocd.create_app("shop", &[&web, &held]);
    let driftgate = driftgate_on(&cluster).start();
    argocd.sync("shop", &web, Apply::ClientSide);
    argocd.sync("shop", &held, Apply::ServerSide);

    let mut checks = Checks::default();
    check!(
        checks,
        a_rollout_is_argo_cds_change(&cluster, &argocd, &driftgate, &web),
        a_scale_is_an_update_of_the_parent(&cluster, &driftgate, &web),
        a_finalized_deletion_keeps_the_last_state(&cluster, &driftgate, &held),
        a_hand_edit_says_who_and_what(&cluster, &driftgate, &web)
    );

    let history = driftgate.settled_history();
    assert_no_gap(&history);
    let copies: Vec<_> = history
        .iter()
        .filter(|entry| entry.object.kind == "ReplicaSet")
        .collect();
    assert!(
        copies.is_empty(),
        "a ReplicaSet only inherits its tracking annotation: {copies:#?}"
    );
}

fn a_rollout_is_argo_cds_change(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &Driftgate, web: &Value) {
    // The Deployment controller writes this annotation through `/status`, which admission does not show us.
    let wait_for_revision = |revision: &str| {
        until(&format!("revision {revision} of the Deployment"), || {
            cluster.admin().get(web)["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == revision
        });
    };
    wait_for_revision("1");
    argocd.sync(
        "shop",
        &objects::deployment("shop", "web", "registry.test/web:2"),
        Apply::ClientSide,
    );
    wait_for_revision("2");

    let sync = driftgate.stored_entry("the sync", |it| {
        it.operation == "update" && sets(it, IMAGE, "registry.test/web:2")
    });
    assert!(sync.is_by(User::ArgoCd) && !sync.drift, "{sync:#?}");

    cluster
        .kubectl(User::Bob, &["rollout", "restart", "deployment/web", "--namespace=shop"])
        .ok();
    wait_for_revision("3");
    let restart = driftgate.stored_entry("the restart", |entry| entry.is_by(User::Bob));
    assert!(
        !restart.drift,
        "git declares nothing that a restart changes: {restart:#?}"
    );
}

fn a_scale_is_an_update_of_the_parent(cluster: &Cluster, driftgate: &Driftgate, web: &Value) {
    let scale = format!("{}/scale", web.api_path());
    cluster
        .client(User::Alice)
        .merge(&scale, &json!({"spec": {"replicas": 5}}))
        .ok();

    let entry = driftgate.stored_entry("the scale", |entry| sets(entry, "spec.replicas", 5));
    assert!(
        entry.is_by(User::Alice) && entry.is_about(web) && entry.is_in_app("shop"),
        "{entry:#?}"
    );
    assert_eq!(entry.operation, "update");
    assert_eq!(entry.change("spec.replicas").unwrap().before, 2);
}

fn a_finalized_deletion_keeps_the_last_state(cluster: &Cluster, driftgate: &Driftgate, held: &Value) {
    cluster.client(User::Alice).delete(held).ok();
    let entry = driftgate.stored_entry("the deletion", |entry| {
        entry.is_about(held) && entry.operation == "delete"
    });
    assert!(entry.is_by(User::Alice) && entry.drift, "{entry:#?}");
    assert_eq!(entry.last_state["data"], held["data"]);

    cluster
        .client(User::Operator)
        .merge(held, &json!({"metadata": {"finalizers": null}}))
        .ok();
    assert_eq!(cluster.admin().find(held), None);
}

/// Comes last, because a false gap shows when a review finds an object other than the ledger left it.
fn a_hand_edit_says_who_and_what(cluster: &Cluster, driftgate: &Driftgate, web: &Value) {
    let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "web:hotfix"}]);
    cluster.client(User::Alice).json_patch(web, &patch).ok();

    let entry = driftgate.stored_entry("the edit", |entry| sets(entry, IMAGE, "web:hotfix"));
    assert!(
        entry.is_by(User::Alice) && entry.is_in_app("shop") && entry.drift,
        "{entry:#?}"
    );
    assert_eq!(
        (entry.manager.as_deref(), entry.object.group.as_str()),
        (Some("kubectl-edit"), "apps")
    );
    let [change] = &entry.changes[..] else {
        panic!("one field was changed: {entry}")
    };
    assert_eq!((&change.before, change.declared), (&json!("registry.test/web:2"), true));

    let text = driftgate
        .cli(User::Bob, &["history", "Deployment/web", "-n", "shop", "--drift"])
        .ok();
    for wanted in [User::Alice.name(), IMAGE, "web:hotfix"] {
        assert!(text.contains(wanted), "{wanted} is not in:\n{text}");
    }
}
