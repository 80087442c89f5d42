//! The projects' own release archives, for a Linux machine without conda.

use std::env::consts::{ARCH, OS};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use ring::digest::{Algorithm, SHA256, SHA512, digest};

use super::KUBERNETES_VERSION;
use crate::{Scratch, run};

const ETCD_VERSION: &str = "3.6.14";
const HELM_VERSION: &str = "3.18.4";

/// Kubernetes' sums are from its changelog for 1.34; those of etcd and Helm are from Kubespray's list of checksums.
struct Platform {
    arch: &'static str,
    kubernetes_sha512: &'static str,
    etcd_sha256: &'static str,
    helm_sha256: &'static str,
}

const AMD64: Platform = Platform {
    arch: "amd64",
    kubernetes_sha512: "6dacc62cf3def4873c680bd308fa88eb0ee857e4ca4e19723921172f7e6d4f7f\
                        774ea7742d59fa051807856896affb4fe86e55fc2612e2c3f729e5e10cde3200",
    etcd_sha256: "ffe840ff9295808e88cce2794a18a5ac87f12a5203c8314d0bf6aa119b41bac5",
    helm_sha256: "f8180838c23d7c7d797b208861fecb591d9ce1690d8704ed1e4cb8e2add966c1",
};

const ARM64: Platform = Platform {
    arch: "arm64",
    kubernetes_sha512: "788e89509219b22e08ec436bc4ba39ccf47237b78253bdb26b1d2287c22d2eda\
                        bacb8f2102d657fd259e3c7d2d2b671ba33ca60383beabd480873bcc30773d7b",
    etcd_sha256: "fa1b80565ee6fc2df1ae6f57a508b221f3ecc7d591c317c581cd8281b0842b3e",
    helm_sha256: "c0a45e67eef0c7416a8a8c9e9d5d2d30d70e4f4d3f7bea5de28241fffa8f3b89",
};

struct Archive {
    url: String,
    algorithm: &'static Algorithm,
    checksum: String,
    /// Where in the archive the programs are.
    folder: String,
    programs: &'static [&'static str],
}

pub(super) fn install(prefix: &Path) {
    let Platform {
        arch,
        kubernetes_sha512,
        etcd_sha256,
        helm_sha256,
    } = match (OS, ARCH) {
        ("linux", "x86_64") => AMD64,
        ("linux", "aarch64") => ARM64,
        _ => panic!("Kubernetes releases no servers for {OS} on {ARCH}: install micromamba, or set KUBEBUILDER_ASSETS"),
    };
    let etcd = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
    let archives = [
        Archive {
            url: format!("https://dl.k8s.io/v{KUBERNETES_VERSION}/kubernetes-server-linux-{arch}.tar.gz"),
            algorithm: &SHA512,
            checksum: kubernetes_sha512.into(),
            folder: "kubernetes/server/bin".into(),
            programs: &[
                "kube-apiserver",
                "kube-controller-manager",
                "kube-proxy",
                "kube-scheduler",
                "kubectl",
                "kubelet",
            ],
        },
        Archive {
            url: format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}/{etcd}.tar.gz"),
            algorithm: &SHA256,
            checksum: etcd_sha256.into(),
            folder: etcd,
            programs: &["etcd"],
        },
        Archive {
            url: format!("https://get.helm.sh/helm-v{HELM_VERSION}-linux-{arch}.tar.gz"),
            algorithm: &SHA256,
            checksum: helm_sha256.into(),
            folder: format!("linux-{arch}"),
            programs: &["helm"],
        },
    ];
    for archive in archives {
        archive.install(&prefix.join("bin"));
    }
}

impl Archive {
    fn install(&self, bin: &Path) {
        let dir = Scratch::new("download");
        let file = dir.join("archive.tar.gz");
        let options = [
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--retry",
            "3",
            "--output",
        ];
        run(Command::new("curl").args(options).arg(&file).arg(&self.url), "").ok();

        let checksum = hex_digest(self.algorithm, &fs::read(&file).expect("cannot read a download"));
        assert_eq!(
            checksum, self.checksum,
            "{} does not have the pinned checksum",
            self.url
        );

        fs::create_dir_all(bin).expect("cannot write to the cache");
        let strip = format!("--strip-components={}", self.folder.split('/').count());
        let members = self.programs.iter().map(|program| format!("{}/{program}", self.folder));
        run(
            Command::new("tar")
                .arg("-xzf")
                .arg(&file)
                .arg("-C")
                .arg(bin)
                .arg(strip)
                .args(members),
            "",
        )
        .ok();
    }
}

pub(crate) fn hex_digest(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    digest(algorithm, bytes)
        .as_ref()
        .iter()
        .fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local_archive(dir: &Scratch) -> Archive {
        dir.write("release/bin/tool", "the program");
        run(
            Command::new("tar")
                .args(["-czf", "release.tar.gz", "release"])
                .current_dir(&**dir),
            "",
        )
        .ok();
        let file = dir.join("release.tar.gz");
        Archive {
            url: format!("file://{}", file.display()),
            algorithm: &SHA256,
            checksum: hex_digest(&SHA256, &fs::read(file).unwrap()),
            folder: "release/bin".into(),
            programs: &["tool"],
        }
    }

    #[test]
    fn unpacks_the_programs_of_an_archive() {
        let dir = Scratch::new("release");
        local_archive(&dir).install(&dir.join("bin"));
        assert_eq!(fs::read_to_string(dir.join("bin/tool")).unwrap(), "the program");
    }

    #[test]
    #[should_panic(expected = "does not have the pinned checksum")]
    fn refuses_an_archive_with_another_checksum() {
        let dir = Scratch::new("release");
        Archive {
            checksum: hex_digest(&SHA256, b"another"),
            ..local_archive(&dir)
        }
        .install(&dir.join("bin"));
    }
}
