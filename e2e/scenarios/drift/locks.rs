//! A field is locked again when an unlock ends, whatever was done to the object's records meanwhile.

use driftgate_e2e::dice::Dice;
use driftgate_e2e::{
    Apply, ArgoCd, Balancer, Cluster, Driftgate, Peer, PlayedArgoCd, Postgres, Repo, User, objects, until, with_peers,
};
use serde_json::{Value, json};

use super::{assert_denied, drift_like};
use crate::{driftgate_on, set_data};

const APPS: [(&str, Apply); 2] = [("client", Apply::ClientSide), ("server", Apply::ServerSide)];
const OBJECTS: u64 = 6;
const EDITS: usize = 5;
const KEYS: [&str; 2] = ["colour", "size"];

fn manifests(app: &str) -> Vec<Value> {
    let manifest = |number| objects::config_map(app, &format!("cm-{number}"), &[("colour", "blue"), ("size", "1")]);
    (0..OBJECTS).map(manifest).collect()
}

#[test]
fn a_field_is_locked_again_after_an_unlock() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    for (app, how) in APPS {
        let manifests = manifests(app);
        argocd.create_app(app, &Vec::from_iter(&manifests));
        for manifest in &manifests {
            argocd.sync(app, manifest, how);
        }
    }
    edit_and_check(&cluster);
}

#[test]
#[ignore = "needs real Argo CD"]
fn a_field_is_locked_again_after_an_unlock_on_real_argocd() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).start();
        let repo = Repo::init();
        for (app, how) in APPS {
            for (number, manifest) in manifests(app).iter().enumerate() {
                repo.write_manifest(&format!("{app}/{number}.json"), manifest);
            }
            repo.commit("Add an app");
            cluster.ensure_namespace(app);
            let mut application = objects::application(app, &repo.url());
            if matches!(how, Apply::ServerSide) {
                application["spec"]["syncPolicy"]["syncOptions"] = json!(["ServerSideApply=true"]);
            }
            cluster.admin().create(&application).ok();
        }
        for (app, _) in APPS {
            argocd.refresh(app);
            argocd.wait_until_idle(app, "Synced");
        }
        edit_and_check(&cluster);
    });
}

fn edit_and_check(cluster: &Cluster) {
    let service = Balancer::start();
    let postgres = Postgres::start();
    let replica = || {
        let builder = driftgate_on(cluster).config("guard: deny");
        builder.ledger(postgres.url()).url(&service.url()).spawn()
    };
    // Only the first gets the edits, so the second can know of them only through the ledger.
    let mut first = replica();
    service.add(first.webhook_port());
    first.wait_until_ready();
    let mut second = replica();
    second.wait_for_probes();

    let mut dice = Dice(19);
    for (app, _) in APPS {
        unlock(&first, cluster, app, &["--for=10m", "--reason=a test of locks"]);
        for manifest in manifests(app) {
            for number in 0..EDITS {
                edit(cluster, &manifest, &mut dice, &number.to_string());
            }
            cluster
                .client(User::Alice)
                .merge(&manifest, &set_data("colour", "red"))
                .ok();
        }
        unlock(&first, cluster, app, &["--end"]);
    }
    assert_locked(cluster, "at once");
    for (app, _) in APPS {
        for manifest in manifests(app) {
            let object = json!({"name": manifest["metadata"]["name"]});
            let open = json!({"object": object, "path": "data.colour", "git": "blue", "live": "red", "ended": null});
            drift_like(&first, app, &open);
        }
    }

    first.restart();
    assert_locked(cluster, "after a restart");

    service.add(second.webhook_port());
    first.stop();
    second.wait_until_ready();
    assert_locked(cluster, "on the second replica");
    for (app, _) in APPS {
        for manifest in manifests(app) {
            cluster
                .client(User::Alice)
                .merge(&manifest, &set_data("colour", "blue"))
                .ok();
        }
    }
    assert_locked(cluster, "with git's value back");
}

/// Returns once the webhook has seen the Application change.
fn unlock(driftgate: &Driftgate, cluster: &Cluster, app: &str, flags: &[&str]) {
    driftgate.cli(User::Alice, &[&["unlock", app], flags].concat()).ok();
    let probe = cluster.client(User::Alice).dry_run();
    let is_ending = flags == ["--end"];
    until("the unlock to count", || {
        probe.delete(&manifests(app)[0]).is_success() != is_ending
    });
}

/// One of the ways in which people edit, each of which does something else to Argo CD's records.
fn edit(cluster: &Cluster, manifest: &Value, dice: &mut Dice, value: &str) {
    let key = dice.pick(&KEYS);
    let alice = cluster.client(User::Alice);
    let mut file = manifest.clone();
    file["data"][key] = value.into();
    match dice.below(6) {
        0 => drop(alice.merge(manifest, &set_data(key, value)).ok()),
        1 => drop(alice.merge(manifest, &json!({"data": {key: null}})).ok()),
        2 => drop(
            alice
                .merge(manifest, &json!({"metadata": {"managedFields": [{}]}}))
                .ok(),
        ),
        3 => drop(cluster.kubectl_with(User::Alice, &["apply"], &file).ok()),
        4 => drop(cluster.kubectl_with(User::Alice, &["replace"], &file).ok()),
        _ => drop(
            cluster
                .kubectl_with(User::Alice, &["apply", "--server-side", "--force-conflicts"], &file)
                .ok(),
        ),
    }
}

#[track_caller]
fn assert_locked(cluster: &Cluster, when: &str) {
    let alice = cluster.client(User::Alice);
    for manifest in APPS.into_iter().flat_map(|(app, _)| manifests(app)) {
        eprintln!("{when}: {}", manifest["metadata"]);
        for key in KEYS {
            assert_denied(&alice.merge(&manifest, &set_data(key, "unheard of")));
        }
        assert_denied(&alice.delete(&manifest));
    }
}
