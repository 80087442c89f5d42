//! The upgrade from release 0.1.0, whose chart and binary come from this repository's history.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use driftgate_e2e::{Apply, run};

use crate::install::{Install, paints};
use crate::shop::{REPOSITORY, Shop};

const COMMIT: &str = "7a235b0";

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(env!("CARGO_MANIFEST_DIR"));
    git
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(COMMIT)
}

fn binary() -> PathBuf {
    folder().join("target/debug/driftgate")
}

pub fn obstacle() -> Option<&'static str> {
    if run(git().args(["cat-file", "-e", &format!("{COMMIT}^{{commit}}")]), "")
        .status
        .success()
    {
        None
    } else {
        Some("this clone lacks the released commit: run `git fetch --unshallow`")
    }
}

pub fn build() {
    if binary().exists() {
        return;
    }
    println!("Building release 0.1.0, once");
    let folder = folder();
    let archive = folder.join("source.tar");
    fs::create_dir_all(&folder).unwrap();
    run(git().args(["archive", COMMIT, "--output"]).arg(&archive), "").ok();
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&folder), "").ok();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--locked",
        "--workspace",
        "--bin=driftgate",
        "--target-dir=target",
    ]);
    // The dependencies that have not changed since are built already.
    cargo.env(
        "CARGO_BUILD_BUILD_DIR",
        Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap(),
    );
    run(cargo.current_dir(&folder), "").ok();
}

pub fn test(shop: &Shop) {
    shop.node.import_program(&format!("{REPOSITORY}:released"), &binary());
    shop.node.add_volume();
    let chart = folder().join("charts/driftgate");
    let install = Install::of(&shop.cluster, chart.to_str().unwrap(), "image.tag=released");
    shop.argocd.sync("shop", &shop.settings, Apply::ClientSide);
    install.cli("doctor").ok();
    shop.paint("before").ok();
    let before = install.stored_entry("the release's entry", |entry| paints(entry, "before"));

    install.upgrade("image.tag=").ok();
    install.await_rollout("driftgate");
    install.cli("doctor").ok();
    shop.paint("after").ok();
    let after = install.stored_entry("the new entry", |entry| paints(entry, "after"));

    let history = install.history();
    assert!(
        history
            .iter()
            .any(|entry| entry.id == before.id && paints(entry, "before"))
    );
    let downtime = before.id..after.id;
    assert!(
        history
            .iter()
            .any(|entry| entry.is_gap() && downtime.contains(&entry.id))
    );
}
