//! The command lines and settings of a node's programs.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::enclosure::{ADDRESS, BRIDGE, FOLDER, POD_NETWORK};
use super::runtime::Runtime;
use crate::{Cluster, Process, User, tools};

const SOCKET: &str = "/run/containerd/containerd.sock";

fn write(name: &str, content: &str) -> String {
    let path = format!("{FOLDER}/{name}");
    fs::write(&path, content).expect("cannot write to the node's folder");
    path
}

/// `sandbox` is the image that holds each Pod's namespaces open.
pub(super) fn start_containerd(runtime: &Runtime, sandbox: &str) -> Process {
    let addresses = json!({"type": "host-local", "subnet": POD_NETWORK, "gateway": ADDRESS});
    let bridge =
        json!({"type": "bridge", "bridge": BRIDGE, "isDefaultGateway": true, "hairpinMode": true, "ipam": addresses});
    fs::create_dir(format!("{FOLDER}/cni")).expect("cannot write to the node's folder");
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
    write("cni/pods.conflist", &network.to_string());
    let plugins = runtime.cni_plugins();
    let plugins = plugins.display();
    let settings = format!(
        r#"version = 2
        # It would write to the machine's /opt.
        disabled_plugins = ["io.containerd.internal.v1.opt"]

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{sandbox}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{plugins}", conf_dir = "{FOLDER}/cni" }}"#
    );
    let mut command = runtime.command("containerd");
    command.args(["--config", &write("containerd.toml", &settings)]);
    let mut containerd = Process::spawn("containerd", Path::new(FOLDER), command);
    containerd.wait_until_ready(|| Path::new(SOCKET).exists());
    containerd
}

/// The scheduler, the kubelet and kube-proxy.
pub(super) fn start_kubernetes(cluster: &Cluster) -> [Process; 3] {
    let spawn = |program: &str, flags: &[&str]| {
        let mut command = Command::new(tools::find(program));
        command
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig(User::Admin))
            .args(flags);
        Process::spawn(program, Path::new(FOLDER), command)
    };
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "volumePluginDir": format!("{FOLDER}/flex"),
        "resolvConf": "",
        // A changed ConfigMap reaches its Pods at the next sync, by default after a minute.
        "syncFrequency": "3s",
        // Nothing outside the enclosure can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // The rest keep it from changing the machine, or minding its swap and disks.
        "featureGates": {"KubeletInUserNamespace": true},
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": false,
        "failSwapOn": false,
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    });
    let kubelet = write("kubelet.json", &kubelet.to_string());
    let proxy = [
        "--proxy-mode=nftables",
        "--cluster-cidr",
        POD_NETWORK,
        // With these it leaves the kernel's settings alone.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
    ];
    [
        spawn("kube-scheduler", &["--secure-port=0", "--leader-elect=false"]),
        spawn("kubelet", &["--config", &kubelet, "--node-ip", ADDRESS]),
        spawn("kube-proxy", &proxy),
    ]
}
