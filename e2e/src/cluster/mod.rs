//! A real Kubernetes control plane on loopback. Unless it is a `Node`'s, Pods are created and never run.

mod client;
mod control_plane;
mod path;
mod user;
mod watch;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub use self::client::Client;
use self::control_plane::Etcd;
pub use self::path::ApiPath;
pub(crate) use self::path::{plural, required};
pub use self::user::User;
pub use self::watch::{Event, Watch};
use crate::{Authority, Http, Output, Port, Process, Scratch, objects, run, tools, until};

/// A handle to a control plane, which stops when the last clone is dropped.
#[derive(Clone)]
pub struct Cluster(Arc<ControlPlane>);

/// Fields are dropped in order: clients before their servers, and the directory last.
struct ControlPlane {
    controller_manager: OnceLock<Process>,
    api_server: Mutex<Process>,
    _etcd: Etcd,
    http: Http,
    ca_certificate: String,
    port: Port,
    dir: Scratch,
}

impl Cluster {
    /// Starts etcd and kube-apiserver.
    pub fn start() -> Self {
        Self::start_with_flags(&[])
    }

    /// Like [`Cluster::start`], with more flags for kube-apiserver.
    pub fn start_with_flags(flags: &[&str]) -> Self {
        Self::launch(&[&control_plane::ON_LOOPBACK, flags].concat())
    }

    /// An API server that Pods reach at `address`. It listens on every interface of the node's enclosure.
    pub(crate) fn start_for_pods(address: &str, flags: &[&str]) -> Self {
        let own = [
            "--advertise-address",
            address,
            "--kubelet-preferred-address-types=InternalIP",
        ];
        Self::launch(&[&own, flags].concat())
    }

    fn launch(flags: &[&str]) -> Self {
        let (dir, port, ca) = (Scratch::new("cluster"), Port::reserve(), Authority::new("cluster"));
        let etcd = Etcd::start(&dir);
        let cluster = Self(Arc::new(ControlPlane {
            controller_manager: OnceLock::new(),
            api_server: Mutex::new(control_plane::start_api_server(&dir, &port, &etcd, &ca, flags)),
            _etcd: etcd,
            http: Http::trusting(&format!("https://{port}"), &ca.certificate()),
            ca_certificate: ca.certificate(),
            port,
            dir,
        }));
        cluster.wait_for_api_server();
        cluster.authorize_everyone();
        cluster
    }

    /// Adds kube-controller-manager with these controllers, such as `deployment` and `garbagecollector`.
    pub fn with_controllers(self, controllers: &[&str]) -> Self {
        let kubeconfig = self.kubeconfig(User::ControllerManager);
        let process = control_plane::start_controller_manager(&self.0.dir, &kubeconfig, controllers);
        assert!(
            self.0.controller_manager.set(process).is_ok(),
            "this cluster has its controllers already"
        );
        self
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.0.port)
    }

    /// The certificate, in PEM, of the authority that signed the API server's.
    pub fn ca_certificate(&self) -> &str {
        &self.0.ca_certificate
    }

    pub fn client(&self, user: User) -> Client {
        Client::new(&self.0.http, &user.token(), user.field_manager())
    }

    pub fn admin(&self) -> Client {
        self.client(User::Admin)
    }

    /// Creates a namespace unless it exists.
    #[track_caller]
    pub fn ensure_namespace(&self, name: &str) {
        let namespace = objects::namespace(name);
        if self.admin().find(&namespace).is_none() {
            self.admin().create(&namespace).ok();
        }
    }

    /// Applies a CRD and waits until its resource is served.
    #[track_caller]
    pub fn install_crd(&self, crd: &Value) {
        let admin = self.admin();
        admin.apply(crd).ok();
        let [group, version, resource] =
            ["/spec/group", "/spec/versions/0/name", "/spec/names/plural"].map(|pointer| required(crd, pointer));
        until(&format!("{resource} to be served"), || {
            let discovery = admin.find(&format!("/apis/{group}/{version}")).unwrap_or_default();
            discovery["resources"]
                .as_array()
                .is_some_and(|served| served.iter().any(|it| it["name"] == resource))
        });
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.write_kubeconfig(&format!("{user:?}").to_lowercase(), &user.token(), user.namespace())
    }

    /// A kubeconfig for an existing ServiceAccount. Unlike a [`User`], it has only the rights that are bound to it.
    #[track_caller]
    pub fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let grant = self
            .admin()
            .http()
            .post_json(&path, r#"{"spec": {"expirationSeconds": 86400}}"#)
            .ok();
        self.write_kubeconfig(
            &format!("{namespace}.{name}"),
            required(&grant, "/status/token"),
            namespace,
        )
    }

    #[track_caller]
    pub fn kubectl(&self, user: User, args: &[&str]) -> Output {
        run(self.tool("kubectl", user).args(args), "")
    }

    /// Runs kubectl on a manifest, as with `--filename`.
    #[track_caller]
    pub fn kubectl_with(&self, user: User, args: &[&str], manifest: &Value) -> Output {
        run(
            self.tool("kubectl", user).args(args).arg("--filename=-"),
            &manifest.to_string(),
        )
    }

    #[track_caller]
    pub fn helm(&self, user: User, args: &[&str]) -> Output {
        run(self.tool("helm", user).args(args), "")
    }

    /// The API server's process, to stop it, hang it or read its log.
    pub fn api_server(&self) -> MutexGuard<'_, Process> {
        self.0.api_server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Kills the API server if it runs, starts it on the same port and data, and waits until it is ready.
    pub fn restart_api_server(&self) {
        self.api_server().restart();
        self.wait_for_api_server();
    }

    fn wait_for_api_server(&self) {
        let admin = self.admin();
        self.api_server().wait_until_ready(|| admin.http().answers("/readyz"));
    }

    fn authorize_everyone(&self) {
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": user::EVERYONE},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": user::EVERYONE}],
        });
        self.admin().create(&binding).ok();
        let alice = self.client(User::Alice);
        until("the role binding to take effect", || {
            alice.http().answers("/api/v1/namespaces/default")
        });
    }

    /// A command that sees this cluster, and none of the caller's own settings or caches.
    fn tool(&self, name: &str, user: User) -> Command {
        let mut command = Command::new(tools::find(name));
        command
            .env_clear()
            .env("HOME", &*self.0.dir)
            .env("KUBECONFIG", self.kubeconfig(user));
        command
    }

    fn write_kubeconfig(&self, name: &str, token: &str, namespace: &str) -> PathBuf {
        let authority = BASE64_STANDARD.encode(self.ca_certificate());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "e2e", "cluster": {"server": self.url(), "certificate-authority-data": authority}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": name, "namespace": namespace}}],
            "current-context": "e2e",
        });
        self.0.dir.write(&format!("{name}.kubeconfig"), kubeconfig.to_string())
    }
}
