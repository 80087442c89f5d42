//! The namespaces and cgroups that a node runs in. They have no link to the outside, and end with the program.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use rustix::process::geteuid;

use super::runtime::Runtime;
use crate::process::Watchdog;
use crate::{run, tools};

pub(super) const ADDRESS: &str = "10.200.0.1";
pub(super) const POD_NETWORK: &str = "10.200.0.0/24";
pub(super) const BRIDGE: &str = "cni0";
/// For the node's own files. It is in memory, and only inside the enclosure.
pub(super) const FOLDER: &str = "/var/lib/node";

const CGROUPS: &str = "/sys/fs/cgroup";
/// Names the mount namespace that was left, so that a stray copy of the variable cannot pass for the enclosure.
const OUTER_MOUNTS: &str = "E2E_OUTER_MOUNTS";
const UNSHARE: [&str; 8] = [
    "--net",
    "--mount",
    "--uts",
    "--ipc",
    "--cgroup",
    "--pid",
    "--kill-child",
    "--mount-proc",
];
/// A kubelet sets these for the whole kernel, unless it finds them at these values.
const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];
/// A cgroup can be removed only once its last process has gone, which is a moment after the enclosure's end.
const REMOVE_CGROUPS: &str =
    r#"for _ in $(seq 30); do find "$@" -depth -type d -delete; ls -d "$@" | grep -q . || break; sleep 1; done"#;

/// One hierarchy of cgroup v1, and this process's place in it.
struct Hierarchy {
    /// Such as `cpu,cpuacct` or `name=systemd`.
    controllers: String,
    own_cgroup: String,
}

impl Hierarchy {
    fn all() -> Vec<Self> {
        let table = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let parse = |line: &str| {
            let (_, rest) = line.split_once(':')?;
            let (controllers, path) = rest.split_once(":/")?;
            Some(Self {
                controllers: controllers.to_owned(),
                own_cgroup: path.to_owned(),
            })
        };
        let rows = table.lines().filter_map(parse);
        rows.filter(|row| !row.controllers.is_empty()).collect()
    }

    fn mount_point(&self) -> PathBuf {
        Path::new(CGROUPS).join(self.controllers.trim_start_matches("name="))
    }

    fn own_folder(&self) -> PathBuf {
        self.mount_point().join(&self.own_cgroup)
    }
}

/// Why this machine cannot run a node, if it cannot.
pub fn obstacle() -> Option<&'static str> {
    if is_inside() {
        return None;
    }
    if !geteuid().is_root() {
        return Some("a kubelet needs root");
    }
    let hierarchies = Hierarchy::all();
    if !hierarchies.iter().any(|hierarchy| hierarchy.controllers == "memory") {
        return Some("the node's enclosure is written for cgroup v1, which this machine does not use");
    }
    if hierarchies
        .iter()
        .any(|hierarchy| tempfile::tempdir_in(hierarchy.own_folder()).is_err())
    {
        return Some("this machine does not allow new cgroups");
    }
    if ["apt-get", "nft", "iptables", "ip", "unshare"]
        .iter()
        .any(|name| tools::on_path(name).is_none())
    {
        return Some("a node needs Debian's apt-get, nftables, iptables and iproute2");
    }
    if !run(Command::new("unshare").args(UNSHARE).arg("true"), "")
        .status
        .success()
    {
        return Some("this machine does not allow new namespaces");
    }
    None
}

fn current_mounts() -> String {
    let link = fs::read_link("/proc/self/ns/mnt").unwrap_or_default();
    link.display().to_string()
}

pub(crate) fn is_inside() -> bool {
    env::var(OUTER_MOUNTS).is_ok_and(|outer| outer.starts_with("mnt:") && outer != current_mounts())
}

/// Runs the same command line again in the enclosure, and exits as that does. Returns only in that run.
///
/// `prepare` runs first, and only outside, where things can still be downloaded.
pub fn enclose(prepare: impl FnOnce()) {
    if is_inside() {
        return;
    }
    prepare();
    tools::install_all();
    tools::find("kubelet");
    tools::postgres();
    Runtime::installed();

    let name = format!("driftgate-e2e-{}", process::id());
    let cgroups: Vec<_> = Hierarchy::all().iter().map(|it| it.own_folder().join(&name)).collect();
    let paths: Vec<&OsStr> = cgroups.iter().map(AsRef::as_ref).collect();
    let remover = Watchdog::arm(REMOVE_CGROUPS, &paths);
    for cgroup in &cgroups {
        make_cgroup(cgroup);
    }

    // The cgroup namespace has its root where the process is when it is made, so the shell joins first.
    let join = r#"for cgroup in $E2E_CGROUPS; do echo $$ >"$cgroup/cgroup.procs" || exit; done; exec "$@""#;
    // A shell stays as process 1 to reap orphans. Its end ends every Pod.
    let init = ["sh", "-c", r#""$@"; exit $?"#, "init"];
    let killer = Watchdog::arm("kill -s KILL 0", &[]);
    let status = Command::new("sh")
        .args(["-c", join, "join", "unshare"])
        .args(UNSHARE)
        .args(init)
        .arg(env::current_exe().expect("cannot find the running program"))
        .args(env::args_os().skip(1))
        .env("E2E_CGROUPS", paths.join(OsStr::new(" ")))
        .env(OUTER_MOUNTS, current_mounts())
        .process_group(killer.group())
        .status();
    drop(killer);
    drop(remover);
    process::exit(status.expect("cannot run sh").code().unwrap_or(1));
}

fn make_cgroup(cgroup: &Path) {
    fs::create_dir(cgroup).expect("cannot make a cgroup");
    // A new cpuset has no CPU and no memory, and so takes no process.
    for setting in ["cpuset.cpus", "cpuset.mems"] {
        if let Ok(inherited) = fs::read(cgroup.with_file_name(setting)) {
            fs::write(cgroup.join(setting), inherited).expect("cannot fill a cpuset");
        }
    }
}

/// Gives the enclosure its own folders, cgroups, kernel settings and network.
pub(super) fn furnish() {
    assert!(is_inside(), "call `enclose` before starting a node");
    let mount = |arguments: &[&str], place: &Path| drop(run(Command::new("mount").args(arguments).arg(place), "").ok());
    for folder in ["/run", "/var/log", "/var/lib", CGROUPS] {
        mount(&["-t", "tmpfs", "tmpfs"], Path::new(folder));
    }
    fs::create_dir(FOLDER).expect("cannot make the node's folder");
    for hierarchy in Hierarchy::all() {
        let controllers = &hierarchy.controllers;
        let none = if controllers.starts_with("name=") { "none," } else { "" };
        fs::create_dir(hierarchy.mount_point()).expect("cannot make a mount point");
        mount(
            &["-t", "cgroup", "-o", &format!("{none}{controllers}"), "cgroup"],
            &hierarchy.mount_point(),
        );
    }
    for (name, value) in KERNEL_SETTINGS {
        let real = Path::new("/proc/sys").join(name);
        let stand_in = format!("{FOLDER}/{}", name.replace('/', "."));
        if real.exists() {
            fs::write(&stand_in, value).expect("cannot write to the node's folder");
            mount(&["--bind", &stand_in], &real);
        }
    }
    mount(&["--make-rshared"], Path::new("/"));
    run(Command::new("hostname").arg("node"), "").ok();
    let network = format!(
        "link set lo up
         link add {BRIDGE} type bridge
         address add {ADDRESS}/24 dev {BRIDGE}
         link set {BRIDGE} up
         route add default dev {BRIDGE}\n"
    );
    run(Command::new("ip").args(["-batch", "-"]), &network).ok();
}
