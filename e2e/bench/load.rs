//! Sending reviews straight to the webhook, as the API server would: TLS, HTTP/1.1, kept alive.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use driftgate_e2e::{Apply, Cluster, Driftgate, PlayedArgoCd, User, objects};
use serde_json::{Value, json};

use crate::measure::{self, percentile, timed};

/// Counts objects, so that each run has its own.
static OBJECTS: AtomicU64 = AtomicU64::new(0);

/// A review of Alice's edit, with a hole for each part that differs from one to the next.
pub struct Template {
    /// Text and the names of holes, in turns.
    pieces: Vec<String>,
    pub bytes: usize,
}

impl Template {
    /// Syncs `manifest` and has Alice set the string at `pointer`, so that both objects are the API server's own.
    pub fn capture(cluster: &Cluster, argocd: &PlayedArgoCd, manifest: &Value, how: Apply, pointer: &str) -> Self {
        argocd.sync("shop", manifest, how);
        let edit = |value: &str| {
            let patch = json!([{"op": "add", "path": pointer, "value": value}]);
            let mut object = cluster.client(User::Alice).json_patch(manifest, &patch).ok();
            object["metadata"]["uid"] = "~object~".into();
            object["metadata"]["resourceVersion"] = "~version~".into();
            object
        };
        let (old, new) = (edit("~before~"), edit("~after~"));
        let (api_version, kind) = (old["apiVersion"].as_str().unwrap(), old["kind"].as_str().unwrap());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "~object~-~after~",
            "operation": "UPDATE",
            "resource": {"group": group, "version": version, "resource": kind.to_lowercase() + "s"},
            "userInfo": {"username": User::Alice.name(), "groups": ["system:authenticated"]},
            "options": {"fieldManager": "kubectl-edit"},
            "oldObject": old,
            "object": new,
        }});
        let text = review.to_string();
        Self {
            pieces: text.split('~').map(str::to_owned).collect(),
            bytes: text.len(),
        }
    }

    /// The `step`th edit of an object. Each starts from what the one before left, so each settles as stored.
    pub fn fill(&self, object: u64, step: u64) -> String {
        let mut text = String::with_capacity(self.bytes + 64);
        for piece in &self.pieces {
            match piece.as_str() {
                "object" => text += &object.to_string(),
                "version" | "before" => text += &(step + 1).to_string(),
                "after" => text += &(step + 2).to_string(),
                literal => text += literal,
            }
        }
        text
    }
}

/// A Deployment of the usual size, with a note that git declares.
pub fn web(name: &str) -> Value {
    let mut web = objects::deployment("shop", name, "shop/web:1.4.2");
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}});
    web["spec"]["template"]["metadata"]["annotations"] = json!({"note": "declared"});
    web["spec"]["template"]["spec"]["containers"] = json!([{
        "name": "web",
        "image": "shop/web:1.4.2",
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "CACHE_SIZE", "value": "512"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": probe,
        "livenessProbe": probe,
    }]);
    web
}

pub const UNDECLARED: &str = "/metadata/annotations/note";
pub const DECLARED: &str = "/spec/template/metadata/annotations/note";

#[derive(Clone, Copy)]
pub struct Load {
    pub connections: u64,
    pub objects_each: u64,
    pub time: Duration,
    /// Reviews a second, over all connections. Without it, as fast as they are answered.
    pub pace: Option<u64>,
    pub allowed: bool,
}

pub struct Figures {
    pub count: usize,
    pub per_second: f64,
    pub p50: f64,
    pub p99: f64,
    pub slowest: f64,
    /// Microseconds of driftgate's CPU for each review, recording and settling included.
    pub cpu: f64,
}

impl Load {
    pub const USUAL: Self = Self {
        connections: 16,
        objects_each: 1,
        time: Duration::from_secs(5),
        pace: None,
        allowed: true,
    };

    pub fn run(self, driftgate: &mut Driftgate, template: &Template) -> Figures {
        let clients: Vec<_> = (0..self.connections).map(|_| driftgate.webhook()).collect();
        let (cpu, start) = (measure::cpu(driftgate), Instant::now());
        let send = |client: &driftgate_e2e::Http| {
            let (first, mut times) = (OBJECTS.fetch_add(self.objects_each, Ordering::Relaxed), Vec::new());
            let verdict = format!(r#""allowed":{}"#, self.allowed);
            for sent in (0..).take_while(|_| start.elapsed() < self.time) {
                if let Some(pace) = self.pace {
                    let due = Duration::from_micros(sent * self.connections * 1_000_000 / pace);
                    thread::sleep(due.saturating_sub(start.elapsed()));
                }
                let body = template.fill(first + sent % self.objects_each, sent / self.objects_each);
                times.push(timed(|| {
                    let reply = client.post_json("/validate", &body);
                    assert!(
                        reply.text.contains(&verdict) && reply.text.contains("auditAnnotations"),
                        "{reply:?}"
                    );
                }));
            }
            times
        };
        let times: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = clients.iter().map(|client| scope.spawn(|| send(client))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        let per_second = times.len() as f64 / start.elapsed().as_secs_f64();
        // Time for the last entries to be settled, which is part of the cost.
        thread::sleep(Duration::from_millis(500));
        let cpu = measure::cpu(driftgate).saturating_sub(cpu).as_secs_f64() * 1e6 / times.len() as f64;
        let [p50, p99, slowest] = [50, 99, 100].map(|percent| percentile(&times, percent));
        Figures {
            count: times.len(),
            per_second,
            p50,
            p99,
            slowest,
            cpu,
        }
    }
}

/// A cluster with the app `shop`, and no driftgate yet.
pub fn stage() -> (Cluster, PlayedArgoCd) {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    argocd.create_app("shop", &[]);
    (cluster, argocd)
}

pub fn dropped(driftgate: &Driftgate) -> f64 {
    driftgate.metrics().sum("driftgate_ledger_dropped_total", &[])
}
