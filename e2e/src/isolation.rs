//! Running in a network namespace of our own, which holds only loopback.
//!
//! Argo CD's application controller cannot be told to listen on one interface, so it is started nowhere else.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs, thread};

use rustix::process::geteuid;

use crate::{run, tools};

/// Names the namespace that was left, so that a stray copy of the variable cannot pass for isolation.
const OUTER_NETWORK: &str = "E2E_OUTER_NETWORK";

pub fn is_active() -> bool {
    env::var(OUTER_NETWORK).is_ok_and(|outer| outer.starts_with("net:") && outer != current_network())
}

/// Runs `body` isolated, by running the calling test again in a process of its own. Make it the test's only statement.
#[track_caller]
pub fn test(body: impl FnOnce()) {
    if is_active() {
        return body();
    }
    let name = thread::current()
        .name()
        .expect("the test harness names each thread after its test")
        .to_owned();
    let output = run(
        this_program().args([&name, "--exact", "--include-ignored", "--nocapture", "--color=never"]),
        "",
    );
    print!("{}", output.text());
    assert!(
        output.status.success(),
        "{name} failed in its network namespace ({})",
        output.status
    );
    assert!(output.stdout.contains(" 1 passed;"), "no test is named {name}");
}

/// Replaces this process with an isolated run of the same command line. Returns only in that run.
pub fn enter() {
    if !is_active() {
        let error = this_program().args(env::args_os().skip(1)).exec();
        panic!("cannot run unshare: {error}");
    }
}

/// The command that opens a shell in this process's network namespace.
pub fn nsenter_command() -> String {
    let as_user = if geteuid().is_root() {
        ""
    } else {
        " --user --preserve-credentials"
    };
    format!("nsenter --target {} --net{as_user}", std::process::id())
}

fn this_program() -> Command {
    // Nothing can be downloaded from inside.
    tools::install_all();

    let mut command = Command::new("unshare");
    if !geteuid().is_root() {
        command.args(["--user", "--map-current-user", "--keep-caps"]);
    }
    command
        .args([
            "--net",
            "sh",
            "-c",
            r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@""#,
            "isolated",
        ])
        .arg(env::current_exe().expect("cannot find the running program"))
        .env(OUTER_NETWORK, current_network());
    command
}

fn current_network() -> String {
    fs::read_link("/proc/self/ns/net")
        .expect("network namespaces need Linux")
        .display()
        .to_string()
}
