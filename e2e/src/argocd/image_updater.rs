//! Real Image Updater 1.x, and a registry for it to poll.

use std::path::PathBuf;
use std::process::Command;

use ring::digest::SHA256;
use serde_json::{Value, json};

use super::{located_by, read_manifest};
use crate::{Cluster, Http, Port, Process, Scratch, User, tools};

/// Image Updater and a registry, from the folder that `E2E_IMAGE_UPDATER` names.
pub struct ImageUpdater {
    updater: Option<Process>,
    _registry: Process,
    port: Port,
    home: PathBuf,
    dir: Scratch,
    cluster: Cluster,
}

impl ImageUpdater {
    /// The host that image references give for the local registry.
    pub const REGISTRY: &str = "registry.test";

    /// Installs the CRD and starts an empty registry. Nothing is updated before [`ImageUpdater::start`].
    #[track_caller]
    pub fn install(cluster: &Cluster) -> Self {
        let (home, dir, port) = (
            located_by("E2E_IMAGE_UPDATER"),
            Scratch::new("updater"),
            Port::reserve(),
        );
        cluster.install_crd(&read_manifest(&home.join("crd.yaml")));

        let config = json!({
            "version": "0.1",
            "log": {"level": "warn", "accesslog": {"disabled": true}},
            "http": {"addr": port.to_string(), "relativeurls": true},
            "storage": {"filesystem": {"rootdirectory": dir.folder("images")}},
        });
        let mut command = Command::new(home.join("docker-registry"));
        command
            .env_clear()
            .arg("serve")
            .arg(dir.write("registry.yaml", config.to_string()));
        let mut registry = Process::spawn("registry", &dir, command);
        registry.wait_until_ready(|| port.is_listening());
        Self {
            updater: None,
            _registry: registry,
            port,
            home,
            dir,
            cluster: cluster.clone(),
        }
    }

    /// Pushes a new image without layers as `name:tag`, and returns its digest.
    #[track_caller]
    pub fn push(&self, name: &str, tag: &str) -> String {
        const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
        const CONFIG: &str = "application/vnd.docker.container.image.v1+json";
        let registry = Http::new(&format!("http://{}", self.port));

        // The time makes each push a different image.
        let created = jiff::Timestamp::now();
        let rootfs = json!({"type": "layers", "diff_ids": []});
        let config =
            json!({"os": "linux", "architecture": go_arch(), "created": created, "rootfs": rootfs}).to_string();
        let session = registry.post_json(&format!("/v2/{name}/blobs/uploads/"), "");
        let location = session
            .header("Location")
            .unwrap_or_else(|| panic!("no upload was opened: {session:?}"));
        let upload = format!("{location}&digest={}", digest(&config));
        registry
            .send("PUT", &upload, Some(("application/octet-stream", &config)))
            .ok();

        let config = json!({"mediaType": CONFIG, "size": config.len(), "digest": digest(&config)});
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": []}).to_string();
        registry
            .send(
                "PUT",
                &format!("/v2/{name}/manifests/{tag}"),
                Some((MANIFEST, &manifest)),
            )
            .ok();
        digest(&manifest)
    }

    /// Starts updating every Application as its annotations say.
    #[track_caller]
    pub fn start(&mut self) {
        self.start_for(&json!([{"namePattern": "*", "useAnnotations": true}]));
    }

    /// Starts updating, under an ImageUpdater resource with these `applicationRefs`.
    #[track_caller]
    pub fn start_for(&mut self, application_refs: &Value) {
        let resource = json!({
            "apiVersion": "argocd-image-updater.argoproj.io/v1alpha1",
            "kind": "ImageUpdater",
            "metadata": {"namespace": "argocd", "name": "e2e"},
            "spec": {"applicationRefs": application_refs},
        });
        self.cluster.admin().apply(&resource).ok();

        let api_url = format!("http://{}", self.port);
        let registry = json!({"name": "local", "prefix": Self::REGISTRY, "api_url": api_url, "default": true});
        self.dir
            .write("registries.yaml", json!({"registries": [registry]}).to_string());

        let mut command = Command::new(self.home.join("manager"));
        command
            .args([
                "run",
                "--interval=2s",
                "--warmup-cache=false",
                "--registries-conf-path=registries.yaml",
            ])
            .args(["--argocd-namespace=argocd", "--leader-election=false"])
            .args(["--metrics-bind-address=0", "--health-probe-bind-address=0"])
            .env_clear()
            .env("HOME", &*self.dir)
            .env("KUBECONFIG", self.cluster.kubeconfig(User::ImageUpdater))
            .env("POD_NAMESPACE", "argocd")
            .env("ARGOCD_ASK_PASS_SOCK", self.dir.join("askpass.sock"));
        self.stop();
        self.updater = Some(Process::spawn("image-updater", &self.dir, command));
    }

    /// Stops updating. The registry stays up.
    pub fn stop(&mut self) {
        self.updater = None;
    }
}

fn digest(content: &str) -> String {
    format!("sha256:{}", tools::hex_digest(&SHA256, content.as_bytes()))
}

/// Image Updater passes over images that were built for another processor than its own.
fn go_arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
