//! Plays the kubelet for the chart's Deployments: its containers become processes, and its volumes folders.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Container, Driftgate, DriftgateBuilder, command_for};
use crate::cluster::required;
use crate::{Port, Process, Scratch};

const NAMESPACE: &str = "/api/v1/namespaces/driftgate";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/driftgate/deployments";

/// The ports that the chart is to give the pod, which has no network of its own here.
pub struct PodPorts {
    pub webhook: Port,
    api: Port,
    webhook_metrics: Port,
    sidecar_metrics: Port,
}

impl PodPorts {
    pub fn reserve() -> Self {
        let [webhook, api, webhook_metrics, sidecar_metrics] = [(); 4].map(|()| Port::reserve());
        Self {
            webhook,
            api,
            webhook_metrics,
            sidecar_metrics,
        }
    }

    /// The chart's values for them.
    pub fn values(&self) -> Value {
        json!({
            "listenAddress": "127.0.0.1",
            "ports": {
                "webhook": self.webhook.number(),
                "api": self.api.number(),
                "webhookMetrics": self.webhook_metrics.number(),
                "sidecarMetrics": self.sidecar_metrics.number(),
            },
        })
    }
}

fn items<'v>(object: &'v Value, key: &str) -> &'v [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

fn decoded(value: &Value) -> String {
    let bytes = BASE64_STANDARD
        .decode(value.as_str().expect("no such key in the Secret"))
        .expect("base64");
    String::from_utf8(bytes).expect("a Secret of text")
}

impl DriftgateBuilder {
    /// Runs the installed chart's containers, under its ServiceAccount. The builder's other settings play no part.
    #[track_caller]
    pub fn start_pod(self, ports: PodPorts) -> Driftgate {
        let deployments = self.cluster.admin().get(DEPLOYMENTS);
        let pods = items(&deployments, "items")
            .iter()
            .map(|it| &it["spec"]["template"]["spec"]);
        let dir = Scratch::new("pod");
        let listeners = [
            ("webhook", Port::reserve(), ports.webhook_metrics),
            ("sidecar", ports.api, ports.sidecar_metrics),
        ];
        let containers = listeners.map(|(role, http_port, metrics_port)| {
            let with_container = |pod| Some((pod, items(pod, "containers").iter().find(|it| it["name"] == role)?));
            let (pod, container) = pods.clone().find_map(with_container).expect("no such container");
            Container {
                role,
                process: self.spawn_as_kubelet(pod, container, &dir),
                http_port,
                metrics_port,
            }
        });
        let Self { binary, cluster, .. } = self;
        let mut driftgate = Driftgate {
            containers: containers.into(),
            webhook_port: ports.webhook,
            binary,
            dir,
            cluster,
        };
        driftgate.wait_until_ready();
        driftgate
    }

    fn spawn_as_kubelet(&self, pod: &Value, container: &Value, dir: &Scratch) -> Process {
        let (admin, mounts) = (self.cluster.admin(), items(container, "volumeMounts"));
        let data = |kind: &str, name: &str| admin.get(&format!("{NAMESPACE}/{kind}/{name}"))["data"].take();
        // Read-only files name paths, so each container gets its own copy of them.
        let role = required(container, "/name");
        let folder = |mount: &Value| {
            let owner = if mount["readOnly"] == true { role } else { "shared" };
            format!("{owner}/{}", required(mount, "/name"))
        };
        // A path that this container does not mount stays as it is, and so leads nowhere.
        let relocate = |text: &str| {
            let moved = |text: String, mount| {
                text.replace(
                    required(mount, "/mountPath"),
                    &dir.folder(&folder(mount)).to_string_lossy(),
                )
            };
            mounts.iter().fold(text.to_owned(), moved)
        };
        for mount in mounts {
            let volume = items(pod, "volumes")
                .iter()
                .find(|it| it["name"] == mount["name"])
                .expect("no such volume");
            let secret = volume["secret"]["secretName"]
                .as_str()
                .map(|name| data("secrets", name));
            let map = volume["configMap"]["name"]
                .as_str()
                .map(|name| data("configmaps", name));
            for (key, value) in secret.iter().filter_map(Value::as_object).flatten() {
                dir.write(&format!("{}/{key}", folder(mount)), decoded(value));
            }
            for (key, value) in map.iter().filter_map(Value::as_object).flatten() {
                dir.write(&format!("{}/{key}", folder(mount)), relocate(required(value, "")));
            }
        }

        let kubeconfig = self
            .cluster
            .service_account_kubeconfig("driftgate", required(pod, "/serviceAccountName"));
        let mut command = command_for(&self.binary, &kubeconfig);
        command.args(
            items(container, "args")
                .iter()
                .map(|argument| relocate(required(argument, ""))),
        );
        for variable in items(container, "env") {
            let value = variable["value"].as_str().map_or_else(
                || {
                    let source = &variable["valueFrom"]["secretKeyRef"];
                    decoded(&data("secrets", required(source, "/name"))[required(source, "/key")])
                },
                relocate,
            );
            command.env(required(variable, "/name"), value);
        }
        Process::spawn(&format!("driftgate-{role}"), dir, command)
    }
}
