//! The command lines of the control plane's programs.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use super::User;
use crate::{Authority, Port, Process, Scratch, run, tools};

pub(super) struct Etcd {
    _process: Process,
    client: Port,
    _peer: Port,
}

impl Etcd {
    pub(super) fn start(dir: &Scratch) -> Self {
        static CAN_SKIP_FSYNC: LazyLock<bool> = LazyLock::new(|| {
            run(Command::new(tools::find("etcd")).arg("--help"), "")
                .text()
                .contains("--unsafe-no-fsync")
        });

        let (client, peer) = (Port::reserve(), Port::reserve());
        let mut command = Command::new(tools::find("etcd"));
        command.args(CAN_SKIP_FSYNC.then_some("--unsafe-no-fsync")).args([
            "--name=e2e".to_owned(),
            "--data-dir=etcd".to_owned(),
            format!("--listen-client-urls=http://{client}"),
            format!("--advertise-client-urls=http://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=e2e=http://{peer}"),
        ]);
        let mut process = Process::spawn("etcd", dir, command);
        process.wait_until_ready(|| client.is_listening());
        Self {
            _process: process,
            client,
            _peer: peer,
        }
    }
}

/// For a cluster without a node.
pub(super) const ON_LOOPBACK: [&str; 4] = [
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    // The `kubernetes` Service cannot point at loopback.
    "--endpoint-reconciler-type=none",
    // It refuses Pods until a controller, which most tests do without, has made the default account.
    "--disable-admission-plugins=ServiceAccount",
];

pub(super) fn start_api_server(dir: &Scratch, port: &Port, etcd: &Etcd, ca: &Authority, flags: &[&str]) -> Process {
    // Pods call the first address of the Services' range.
    let identity = ca.issue_also_for("kube-apiserver", &["10.96.0.1"]);
    dir.write("ca.crt", ca.certificate());
    dir.write("apiserver.crt", identity.certificate);
    dir.write("apiserver.key", identity.key);
    dir.write("tokens.csv", User::token_file());

    let mut command = Command::new(tools::find("kube-apiserver"));
    command
        .arg(format!("--etcd-servers=http://{}", etcd.client))
        .arg(format!("--secure-port={}", port.number()))
        .args([
            "--service-cluster-ip-range=10.96.0.0/16",
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=apiserver.crt",
            "--service-account-signing-key-file=apiserver.key",
        ])
        .args(flags);
    Process::spawn("kube-apiserver", dir, command)
}

pub(super) fn start_controller_manager(dir: &Scratch, kubeconfig: &Path, controllers: &[&str]) -> Process {
    let mut command = Command::new(tools::find("kube-controller-manager"));
    command
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .arg(format!("--controllers={}", controllers.join(",")))
        .args([
            "--secure-port=0",
            "--leader-elect=false",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=apiserver.key",
            "--flex-volume-plugin-dir=flex",
            // Each controller then writes under the name that it has in a real cluster.
            "--use-service-account-credentials",
        ]);
    Process::spawn("kube-controller-manager", dir, command)
}
