//! A whole cluster of one node: the control plane, a kubelet, containerd and kube-proxy. Its Pods really run.
//!
//! 1. [`obstacle`] says whether this machine can run one, and [`enclose`] moves the program out of the machine's sight.
//! 2. [`Node::start`] starts the programs (`runtime`, `worker`), and waits until the node is ready.
//! 3. Images are made from local files (`image`), since no registry can be reached.
//!
//! It has no cluster DNS, and its network enforces no NetworkPolicy.
//!
//! The mistake to avoid is a kubelet outside the enclosure: it would change the machine's kernel settings, cgroups and
//! firewall.

mod enclosure;
mod image;
mod runtime;
mod worker;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

pub(crate) use self::enclosure::is_inside;
pub use self::enclosure::{enclose, obstacle};
use self::runtime::Runtime;
use crate::{Cluster, Process, run, until};

pub struct Node {
    _programs: Vec<Process>,
    runtime: Runtime,
    pub cluster: Cluster,
}

impl Node {
    /// Where Pods reach the node, and so any server that a test starts.
    pub const ADDRESS: &str = enclosure::ADDRESS;
    /// An image that sleeps, unless it is given one of BusyBox's commands as `args`.
    pub const BUSYBOX: &str = "images.test/busybox:1";

    pub fn start() -> Self {
        Self::start_with_flags(&[])
    }

    /// With more flags for kube-apiserver.
    pub fn start_with_flags(flags: &[&str]) -> Self {
        enclosure::furnish();
        let cluster = Cluster::start_for_pods(Self::ADDRESS, flags).with_controllers(&["*"]);
        let runtime = Runtime::installed();
        let mut programs = vec![worker::start_containerd(&runtime, Self::BUSYBOX)];
        image::import(&runtime, Self::BUSYBOX, &runtime.busybox(), &["sleep", "infinity"]);
        programs.extend(worker::start_kubernetes(&cluster));
        until("the node to be ready", || {
            // A kubelet exits if it comes before containerd is ready, and counts on a service manager to start it again.
            for program in &mut programs {
                if !program.is_running() {
                    program.restart();
                }
            }
            let node = cluster.admin().find("/api/v1/nodes/node");
            node.is_some_and(|node| node["spec"]["taints"].is_null())
        });
        Self {
            _programs: programs,
            runtime,
            cluster,
        }
    }

    /// Makes an image of a program and its libraries, as a distroless image would hold them.
    pub fn import_program(&self, image: &str, program: &Path) {
        image::import(&self.runtime, image, program, &[]);
    }

    /// Stops a container's process with SIGSTOP. `id` is as in a Pod's status.
    pub fn hang(&self, id: &str) {
        let mut ctr = self.runtime.command("ctr");
        ctr.args(["--namespace=k8s.io", "tasks", "kill", "--signal=SIGSTOP"]);
        run(ctr.arg(id.trim_start_matches("containerd://")), "").ok();
    }

    /// Makes a PersistentVolume for one claim that names no StorageClass.
    pub fn add_volume(&self) {
        let folder = tempfile::tempdir_in(enclosure::FOLDER)
            .expect("cannot make a volume")
            .keep();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).expect("cannot open a volume to Pods");
        let any_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"generateName": "local-"},
            "spec": {
                "capacity": {"storage": "5Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": folder},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
            },
        });
        self.cluster.admin().create(&volume).ok();
    }
}
