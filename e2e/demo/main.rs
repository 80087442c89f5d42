//! driftgate's main job, shown on a local control plane: `cargo run --example demo`.

mod binary;
mod screen;
mod shop;

use std::process::ExitCode;
use std::{env, thread};

use driftgate_e2e::{Cluster, Driftgate, Peer, PlayedArgoCd, User, isolation, until};
use serde_json::json;

use crate::shop::{APP, Shop};

const USAGE: &str = "\
Shows driftgate at work on a local Kubernetes control plane, then stays up until Ctrl-C.

Usage: cargo run --example demo [-- --exit]

  --exit  End after the tour";

fn main() -> ExitCode {
    let stay = match env::args().skip(1).collect::<Vec<_>>().join(" ").as_str() {
        "" => true,
        "--exit" => false,
        "--help" | "-h" => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let binary = binary::build();
    if Peer::ArgoCd.is_available() {
        isolation::enter();
    }

    screen::heading("Setting up");
    let cluster = Cluster::start();
    screen::done(&format!("etcd and kube-apiserver, on {}", cluster.url()));
    let shop = Shop::deploy(&cluster);
    screen::done(&shop.describe_argocd());
    let driftgate = Driftgate::on(&cluster, binary).start();
    screen::done("driftgate, registered as an admission webhook");

    show_deletion_and_refresh(&cluster, &shop, &driftgate);
    show_hand_edit(&cluster, &driftgate);
    show_override(&cluster, &shop, &driftgate);

    if stay {
        screen::invitation(&cluster, &driftgate);
        // Ctrl-C needs no handler: the harness cleans up after a process that dies.
        loop {
            thread::park();
        }
    }
    ExitCode::SUCCESS
}

fn show_deletion_and_refresh(cluster: &Cluster, shop: &Shop, driftgate: &Driftgate) {
    screen::heading("1. Bob deletes a CRD that git declares");
    kubectl(cluster, User::Bob, &["delete", "crd", "coupons.example.com"]);
    let deletion = driftgate.stored_entry("the deletion", |entry| entry.is_by(User::Bob));
    screen::entry(&deletion);

    screen::heading("2. Argo CD can miss that for minutes, so driftgate tells it to look");
    until("Argo CD to notice", || shop.has_noticed_the_deletion());
    let history = driftgate.settled_history();
    match history
        .iter()
        .find(|entry| entry.operation == "refresh" && entry.id > deletion.id)
    {
        Some(signal) => screen::entry(signal),
        None => screen::done("this time it saw for itself, so no signal was needed"),
    }
    screen::done(&format!("Argo CD now shows {APP} as OutOfSync"));
}

fn show_hand_edit(cluster: &Cluster, driftgate: &Driftgate) {
    screen::heading("3. Alice edits the Deployment by hand");
    kubectl(
        cluster,
        User::Alice,
        &["-n", APP, "set", "env", "deployment/web", "LOG_LEVEL=debug"],
    );
    screen::entry(&driftgate.stored_entry("the edit", |entry| entry.is_by(User::Alice)));
}

fn show_override(cluster: &Cluster, shop: &Shop, driftgate: &Driftgate) {
    const NEW_IMAGE: &str = "registry.test/web:1.1.0";
    screen::heading("4. An image update (played) meets the ApplicationSet, whose template would undo it");
    PlayedArgoCd::update_image(cluster, APP, |spec| {
        spec["source"]["kustomize"]["images"] = json!([NEW_IMAGE]);
    });
    screen::entry(&driftgate.entry("the override", |entry| entry.operation == "override"));

    let application = shop.label_through_the_template("team", "checkout");
    assert_eq!(
        application["spec"]["source"]["kustomize"]["images"],
        json!([NEW_IMAGE]),
        "the override was lost"
    );
    screen::done("the ApplicationSet rewrote the Application, and its new label team=checkout landed");
    screen::done(&format!("the image is still {NEW_IMAGE}"));
}

fn kubectl(cluster: &Cluster, user: User, args: &[&str]) {
    screen::command(&format!("kubectl {}", args.join(" ")));
    let output = cluster.kubectl(user, args);
    output.stderr.lines().for_each(screen::warning);
    output.ok();
}
