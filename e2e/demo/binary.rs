//! `cargo run --example` builds no binaries, so the demo builds the one that it shows.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use driftgate_e2e::{Driftgate, isolation};

/// Builds driftgate with the demo's own profile, and returns its path.
pub fn build() -> PathBuf {
    let demo = env::current_exe().expect("cannot find the running program");
    let profile_dir = demo.ancestors().nth(2).expect("an example lives in PROFILE/examples");
    let is_needed = env::var_os(Driftgate::BINARY_VARIABLE).is_none() && !isolation::is_active();

    if let Some(cargo) = env::var_os("CARGO").filter(|_| is_needed) {
        let profile = profile_dir
            .file_name()
            .filter(|name| *name != "debug")
            .unwrap_or("dev".as_ref());
        let mut command = Command::new(cargo);
        // Naming the example too keeps the dependencies' features as they are, so none is built again.
        command
            .args(["build", "--bins", "--example", "demo", "--profile"])
            .arg(profile);
        command.current_dir(env!("CARGO_MANIFEST_DIR"));
        // `cargo run` set these for us, and some build scripts run again when they change.
        for (name, _) in env::vars_os() {
            if name
                .to_str()
                .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
            {
                command.env_remove(name);
            }
        }
        assert!(
            command.status().expect("cannot run cargo").success(),
            "driftgate did not build"
        );
    }
    profile_dir.join("driftgate")
}
