//! What each kind of write pays for driftgate's registration, whether or not it reaches the webhook.

use std::thread::sleep;
use std::time::Duration;

use driftgate_e2e::{Apply, Client, Cluster, PlayedArgoCd, User, objects};
use serde_json::{Value, json};

use crate::driftgate_on;
use crate::load::{self, web};
use crate::measure::{header, percentile, timed};

const ROUNDS: usize = 10;
const WARM_UP_WRITES: usize = 5;
const WRITES: usize = 80;
/// For the API server to take up a changed registration.
const SWITCH_TIME: Duration = Duration::from_secs(2);
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

struct Write {
    name: &'static str,
    client: Client,
    object: Value,
    /// The merge patch for a serial number.
    patch: fn(usize) -> Value,
}

pub fn run() {
    let (cluster, argocd) = load::stage();
    let writes = writes(&cluster, &argocd);
    let driftgate = driftgate_on(&cluster).start();
    let mut serial = 0;
    let mut medians = |command: &[&str]| -> Vec<f64> {
        driftgate.cli(User::Admin, command).ok();
        sleep(SWITCH_TIME);
        let median = |write: &Write| {
            let times = [(); WARM_UP_WRITES + WRITES].map(|()| {
                serial += 1;
                let patch = (write.patch)(serial);
                timed(|| assert!(write.client.merge(&write.object, &patch).is_success()))
            });
            percentile(&times[WARM_UP_WRITES..], 50)
        };
        writes.iter().map(median).collect()
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let off = medians(&["off", "--all", "--yes"]);
        rounds.push((medians(&["on"]), off));
    }
    header(&["Write", "Without driftgate, ms", "With it, times that"]);
    for (index, write) in writes.iter().enumerate() {
        let off: Vec<_> = rounds.iter().map(|(_, off)| off[index]).collect();
        let ratios: Vec<_> = rounds.iter().map(|(on, off)| on[index] / off[index]).collect();
        println!(
            "| {} | {:.1} | {:.2} |",
            write.name,
            percentile(&off, 50),
            percentile(&ratios, 50)
        );
    }
}

fn writes(cluster: &Cluster, argocd: &PlayedArgoCd) -> Vec<Write> {
    let [edited, with_image, with_variable] =
        ["edited", "image", "variable"].map(|name| argocd.sync("shop", &web(name), Apply::ClientSide));
    let spec = &edited["spec"]["template"]["spec"];
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
    cluster.admin().create(&pod).ok();
    let sync = cluster.client(User::ArgoCd).manager("argocd-controller");
    let write = |name, client, object, patch| Write {
        name,
        client,
        object,
        patch,
    };
    vec![
        write("A Pod", cluster.client(User::ControllerManager), pod, note),
        write(
            "An Application's status",
            cluster.client(User::ArgoCd).manager("argocd-application-controller"),
            objects::application("shop", ""),
            |serial| json!({"status": {"summary": {"images": [serial.to_string()]}}}),
        ),
        write("A person's edit", cluster.client(User::Alice), edited, note),
        write("A sync of a new image", sync.clone(), with_image, |serial| {
            sync_of("image", "/image", format!("shop/web:{serial}"))
        }),
        write("A sync of a changed variable", sync, with_variable, |serial| {
            sync_of("variable", "/env/0/value", serial.to_string())
        }),
    ]
}

fn note(serial: usize) -> Value {
    json!({"metadata": {"annotations": {"example.com/note": serial.to_string()}}})
}

/// What a client-side apply stores when git changes this value of the first container.
fn sync_of(name: &str, pointer: &str, value: String) -> Value {
    let mut manifest = PlayedArgoCd::tracked("shop", &web(name));
    *manifest
        .pointer_mut(&format!("/spec/template/spec/containers/0{pointer}"))
        .unwrap() = value.into();
    json!({"metadata": {"annotations": {LAST_APPLIED: manifest.to_string()}}, "spec": manifest["spec"]})
}
