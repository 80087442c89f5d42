//! Real Argo CD, as local processes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use super::{located_by, read_manifest};
use crate::objects::{self, REFRESH, application_path};
use crate::wait::until_ok;
use crate::{Cluster, Http, Port, Process, Scratch, User, isolation, node, tools};

/// The default list of Argo CD 2.6 has a suite that current Go no longer offers.
const CIPHERS: &str = "--tlsciphers=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384";

/// Chooses what to run beside Redis, the repo server and the application controller.
#[must_use]
pub struct ArgoCdBuilder {
    cluster: Cluster,
    settings: BTreeMap<String, String>,
    controller_flags: Vec<String>,
    application_sets: bool,
    /// Its flags.
    api_server: Option<Vec<String>>,
}

impl ArgoCdBuilder {
    /// Sets a key of `argocd-cm`.
    pub fn setting(mut self, key: &str, value: &str) -> Self {
        self.settings.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn controller_flag(mut self, flag: &str) -> Self {
        self.controller_flags.push(flag.to_owned());
        self
    }

    pub fn with_application_sets(mut self) -> Self {
        self.application_sets = true;
        self
    }

    /// Adds `argocd-server`, without TLS or authentication.
    pub fn with_api_server(self) -> Self {
        self.with_secure_api_server(&["--insecure", "--disable-auth"])
    }

    /// Adds `argocd-server` with these flags. It keeps its certificate and the admin's password in Secrets.
    pub fn with_secure_api_server(mut self, flags: &[&str]) -> Self {
        self.api_server = Some(flags.iter().map(|&flag| flag.to_owned()).collect());
        self
    }

    #[track_caller]
    pub fn start(self) -> ArgoCd {
        assert!(
            isolation::is_active() || node::is_inside(),
            "Argo CD listens on every interface: start it inside `with_peers`"
        );
        let mut argocd = ArgoCd {
            processes: BTreeMap::new(),
            ports: Vec::new(),
            api_url: None,
            home: located_by("E2E_ARGOCD"),
            dir: Scratch::new("argocd"),
            cluster: self.cluster,
        };
        argocd.install(&self.settings);

        let redis = format!("--redis=127.0.0.1:{}", argocd.start_redis());
        let repo_server = format!("127.0.0.1:{}", argocd.start_repo_server(&redis));
        let backends = [redis, format!("--repo-server={repo_server}")];
        argocd.start_controller(&[&backends[..], &self.controller_flags].concat());
        if self.application_sets {
            argocd.start_application_set_controller(&repo_server);
        }
        if let Some(flags) = &self.api_server {
            argocd.start_api_server(&[&backends[..], flags].concat());
        }
        argocd
    }
}

/// Argo CD in the namespace `argocd`, from the folder that `E2E_ARGOCD` names.
pub struct ArgoCd {
    processes: BTreeMap<&'static str, Process>,
    ports: Vec<Port>,
    api_url: Option<String>,
    home: PathBuf,
    dir: Scratch,
    cluster: Cluster,
}

impl ArgoCd {
    pub fn on(cluster: &Cluster) -> ArgoCdBuilder {
        ArgoCdBuilder {
            cluster: cluster.clone(),
            settings: BTreeMap::new(),
            controller_flags: Vec::new(),
            application_sets: false,
            api_server: None,
        }
    }

    /// The address to give to `--argocd-url`.
    #[track_caller]
    pub fn api_url(&self) -> &str {
        self.api_url.as_deref().expect("start Argo CD `with_api_server`")
    }

    /// One of the programs, such as `argocd-application-controller`.
    #[track_caller]
    pub fn process(&mut self, name: &str) -> &mut Process {
        self.processes
            .get_mut(name)
            .unwrap_or_else(|| panic!("{name} was not started"))
    }

    #[track_caller]
    pub fn app(&self, name: &str) -> Value {
        self.cluster.admin().get(&application_path(name))
    }

    /// Waits until the Application exists and passes `check`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, name: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        until_ok(&format!("{name} {what}"), || {
            let app = self
                .cluster
                .admin()
                .find(&application_path(name))
                .ok_or("it does not exist")?;
            if check(&app) {
                Ok(app)
            } else {
                Err(format!("its status is {:#}", app["status"]))
            }
        })
    }

    /// Waits until the Application is `Synced` or `OutOfSync`, as `status` says, with no operation under way.
    #[track_caller]
    pub fn wait_until_idle(&self, name: &str, status: &str) -> Value {
        self.wait_for(name, &format!("to be idle and {status}"), |app| {
            is_idle(app) && app["status"]["sync"]["status"] == status
        })
    }

    /// Has the Application compared with git now, and returns the result.
    #[track_caller]
    pub fn refresh(&self, name: &str) -> Value {
        self.patch_as_person(name, &json!({"metadata": {"annotations": {REFRESH: "normal"}}}));
        self.wait_for(name, "to be refreshed", |app| {
            app["metadata"]["annotations"][REFRESH].is_null()
        })
    }

    /// Runs a person's sync, with the app's own options and `extra_options`. Returns the final `operationState`.
    #[track_caller]
    pub fn sync(&self, name: &str, extra_options: &[&str]) -> Value {
        let app = self.wait_for(name, "to be idle", is_idle);
        let mut options = app["spec"]["syncPolicy"]["syncOptions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        options.extend(extra_options.iter().map(|&option| option.into()));
        let sync = json!({"prune": true, "syncOptions": options});
        let operation = json!({"initiatedBy": {"username": User::Alice.name()}, "sync": sync});
        self.patch_as_person(
            name,
            &json!({"operation": operation, "status": {"operationState": null}}),
        );
        self.wait_for(name, "to finish its sync", is_idle)["status"]["operationState"].take()
    }

    #[track_caller]
    fn patch_as_person(&self, name: &str, patch: &Value) {
        self.cluster
            .client(User::ArgoCdServer)
            .merge(&application_path(name), patch)
            .ok();
    }

    fn install(&self, settings: &BTreeMap<String, String>) {
        for kind in ["application", "applicationset", "appproject"] {
            self.cluster
                .install_crd(&read_manifest(&self.home.join(format!("crds/{kind}-crd.yaml"))));
        }
        self.cluster.ensure_namespace("argocd");

        let mut config = read_manifest(&self.home.join("argocd-cm.yaml"));
        config["metadata"]["namespace"] = "argocd".into();
        for (key, value) in settings {
            config["data"][key] = value.as_str().into();
        }
        let secret = objects::secret(
            "argocd",
            "argocd-secret",
            &[("server.secretkey", "signs sessions in tests only")],
        );
        let empty = ["rbac", "gpg-keys", "tls-certs", "ssh-known-hosts"]
            .map(|topic| objects::config_map("argocd", &format!("argocd-{topic}-cm"), &[]));
        for mut object in empty.into_iter().chain([config, secret, objects::project("default")]) {
            // Argo CD sees only the settings that carry this label.
            object["metadata"]["labels"]["app.kubernetes.io/part-of"] = "argocd".into();
            self.cluster.admin().create(&object).ok();
        }
    }

    fn start_redis(&mut self) -> u16 {
        let port = Port::reserve();
        let mut command = Command::new(located_by("E2E_REDIS"));
        command.args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.number().to_string(),
        ]);
        self.serve("redis", command, port)
    }

    fn start_repo_server(&mut self, redis: &str) -> u16 {
        const NAME: &str = "argocd-repo-server";
        let port = Port::reserve();
        let mut command = self.command(NAME, User::ArgoCd);
        command.args([
            redis,
            &format!("--port={}", port.number()),
            &format!("--metrics-port={}", self.spare_port()),
        ]);
        command.arg(CIPHERS);
        self.serve(NAME, command, port)
    }

    fn start_controller(&mut self, flags: &[String]) {
        const NAME: &str = "argocd-application-controller";
        let metrics = Port::reserve();
        let mut command = self.command(NAME, User::ArgoCd);
        command.args(flags).arg(format!("--metrics-port={}", metrics.number()));
        self.serve(NAME, command, metrics);
    }

    fn start_application_set_controller(&mut self, repo_server: &str) {
        const NAME: &str = "argocd-applicationset-controller";
        let probe = Port::reserve();
        let mut command = self.command(NAME, User::ApplicationSetController);
        command.args([
            "--namespace=argocd".to_owned(),
            format!("--argocd-repo-server={repo_server}"),
            format!("--probe-addr={probe}"),
            format!("--metrics-addr=127.0.0.1:{}", self.spare_port()),
            format!("--webhook-addr=127.0.0.1:{}", self.spare_port()),
        ]);
        // This only lets an ApplicationSet ask for RollingSync.
        command.env("ARGOCD_APPLICATIONSET_CONTROLLER_ENABLE_PROGRESSIVE_SYNCS", "true");
        self.serve(NAME, command, probe);
    }

    fn start_api_server(&mut self, flags: &[String]) {
        const NAME: &str = "argocd-server";
        let port = Port::reserve();
        let is_plain = flags.iter().any(|flag| flag == "--insecure");
        // Its own certificate names no address.
        let url = if is_plain {
            format!("http://{port}")
        } else {
            format!("https://localhost:{}", port.number())
        };
        let mut command = self.command(NAME, User::ArgoCdServer);
        command.args(flags).arg(CIPHERS);
        command.args([
            format!("--port={}", port.number()),
            format!("--metrics-port={}", self.spare_port()),
        ]);
        self.serve(NAME, command, port);
        self.process(NAME)
            .wait_until_ready(|| !is_plain || Http::new(&url).answers("/api/version"));
        self.api_url = Some(url);
    }

    /// Argo CD is one binary that takes its role from the name it is called by.
    fn command(&self, role: &str, user: User) -> Command {
        let link = self.dir.folder("bin").join(role);
        let binary = fs::canonicalize(self.home.join("argocd")).expect("E2E_ARGOCD holds no program named argocd");
        std::os::unix::fs::symlink(binary, &link).expect("cannot link to Argo CD");
        let path = env::join_paths([self.home.clone()].into_iter().chain(tools::search_path())).expect("a valid PATH");

        let mut command = Command::new(link);
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", &*self.dir)
            .env("TMPDIR", self.dir.folder("tmp"))
            .env("KUBECONFIG", self.cluster.kubeconfig(user))
            // Without it git looks up the host's name for each checkout, which takes seconds where no DNS answers.
            .env("GIT_COMMITTER_EMAIL", "argocd@example.com")
            .env("ARGOCD_FAKE_IN_CLUSTER", "true")
            .env("ARGOCD_GPG_ENABLED", "false")
            .env("ARGOCD_TLS_DATA_PATH", self.dir.folder("tls"))
            .env("ARGOCD_SSH_DATA_PATH", self.dir.folder("ssh"))
            .env("ARGOCD_PLUGINSOCKFILEPATH", self.dir.folder("plugins"))
            .env("ARGOCD_ASK_PASS_SOCK", self.dir.join("askpass.sock"));
        command
    }

    /// Starts a program, waits until it listens on `port`, and returns that port's number.
    fn serve(&mut self, name: &'static str, command: Command, port: Port) -> u16 {
        let mut process = Process::spawn(name, &self.dir, command);
        process.wait_until_ready(|| port.is_listening());
        self.processes.insert(name, process);
        self.keep(port)
    }

    /// A port for a listener that cannot be turned off.
    fn spare_port(&mut self) -> u16 {
        self.keep(Port::reserve())
    }

    fn keep(&mut self, port: Port) -> u16 {
        let number = port.number();
        self.ports.push(port);
        number
    }
}

fn is_idle(app: &Value) -> bool {
    app["operation"].is_null() && app["status"]["operationState"]["phase"] != "Running"
}
