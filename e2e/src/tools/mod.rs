//! Finds the programs that the harness runs, and installs the missing ones into the user's cache.

mod releases;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

pub(crate) use self::releases::hex_digest;
use crate::run;

const KUBERNETES_VERSION: &str = "1.34.3";

/// The path of `etcd`, `helm`, or one of Kubernetes' programs.
///
/// `KUBEBUILDER_ASSETS` is tried for each program by itself, since envtest's bundles hold only some of them.
pub fn find(name: &str) -> PathBuf {
    assets()
        .map(|dir| dir.join(name))
        .filter(|path| path.exists())
        .unwrap_or_else(|| kubernetes().join(name))
}

/// Downloads now whatever [`find`] could need later.
pub fn install_all() {
    for name in ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm"] {
        find(name);
    }
}

/// The folders that hold the tools, then those of `PATH`.
pub(crate) fn search_path() -> Vec<PathBuf> {
    let tools = ["kubectl", "helm"]
        .into_iter()
        .filter_map(|name| find(name).parent().map(Path::to_owned));
    tools.chain(path_folders()).collect()
}

/// The folder that holds PostgreSQL's `initdb`, `postgres` and `psql`.
pub(crate) fn postgres() -> PathBuf {
    let debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        versions
            .map(|version| version.path().join("bin"))
            .filter(|bin| bin.join("initdb").exists())
            .max()
    };
    let on_path = || Some(on_path("initdb")?.canonicalize().ok()?.parent()?.to_owned());
    on_path().or_else(debian).unwrap_or_else(|| {
        let conda = conda().expect("PostgreSQL is not installed, and there is no micromamba, mamba or conda to get it");
        cached("postgresql", |prefix| conda_create(&conda, prefix, &["postgresql"]))
    })
}

/// Prints a line that the test harness does not capture.
pub(crate) fn announce(message: &str) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

fn kubernetes() -> PathBuf {
    cached(&format!("kubernetes-{KUBERNETES_VERSION}"), |prefix| {
        let Some(conda) = conda() else {
            return releases::install(prefix);
        };
        let [server, client] = ["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}"));
        conda_create(
            &conda,
            prefix,
            &[&server, &client, "etcd", "kubernetes-helm", "kustomize"],
        );
    })
}

/// The `bin` folder of a cached installation, which `install` makes if no process has yet.
pub(crate) fn cached(name: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let home = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = home.expect("set HOME or XDG_CACHE_HOME").join("driftgate-e2e");
    let prefix = cache.join(name);
    // A conda prefix cannot be renamed into place, so a marker tells a whole installation from an interrupted one.
    let marker = prefix.join(".complete");

    if !marker.exists() {
        let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("lock")));
        let lock = lock.unwrap_or_else(|error| panic!("cannot write to {}: {error}", cache.display()));
        lock.lock().expect("cannot lock the cache");
        if !marker.exists() {
            announce(&format!("Installing {name} into {}, once", cache.display()));
            if prefix.exists() {
                fs::remove_dir_all(&prefix).expect("cannot remove an interrupted installation");
            }
            install(&prefix);
            File::create(marker).expect("cannot write to the cache");
        }
    }
    prefix.join("bin")
}

fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

fn conda_create(conda: &Path, prefix: &Path, packages: &[&str]) {
    let options = [
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ];
    run(Command::new(conda).args(options).arg(prefix).args(packages), "").ok();
}

fn assets() -> Option<PathBuf> {
    path_from_env("KUBEBUILDER_ASSETS")
}

/// The path that a variable names, made absolute because children run in other directories.
pub(crate) fn path_from_env(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}

pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    path_folders()
        .into_iter()
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

fn path_folders() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}
