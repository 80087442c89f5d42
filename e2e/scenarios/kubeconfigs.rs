//! The CLI with kubeconfigs as laptops have them.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use driftgate_e2e::{Authority, Checks, Cluster, Output, PlayedArgoCd, Port, Scratch, User, check, run};
use serde_json::{Value, json};

struct Laptop {
    cluster: Cluster,
    dir: Scratch,
    /// A kubeconfig that works.
    plain: Value,
}

impl Laptop {
    fn token(&self) -> &str {
        self.plain["users"][0]["user"]["token"].as_str().unwrap()
    }

    fn with_user(&self, user: Value) -> PathBuf {
        let mut file = self.plain.clone();
        file["users"][0]["user"] = user;
        self.dir.write("config", file.to_string())
    }

    /// The cluster's certificate stays valid under any name.
    fn with_cluster(&self, changes: &Value) -> PathBuf {
        let mut file = self.plain.clone();
        let cluster = &mut file["clusters"][0]["cluster"];
        cluster["tls-server-name"] = "localhost".into();
        json_patch::merge(cluster, changes);
        self.dir.write("config", file.to_string())
    }

    /// It seems to run in a pod, whose cluster no command may fall back to.
    fn command(&self, kubeconfig: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_driftgate"));
        command
            .env_clear()
            .env("HOME", &*self.dir)
            .env("KUBECONFIG", kubeconfig);
        command.envs([
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            ("KUBERNETES_SERVICE_PORT", "1"),
        ]);
        command
    }

    fn list(&self, kubeconfig: impl AsRef<std::ffi::OsStr>, variables: &[(&str, &str)]) -> Output {
        run(
            self.command(kubeconfig)
                .envs(variables.iter().copied())
                .arg("overrides"),
            "",
        )
    }
}

#[track_caller]
fn assert_refused(output: &Output, words: &str) {
    assert!(
        !output.status.success() && output.stderr.contains(words),
        "{}",
        output.text()
    );
    assert!(
        !output.text().contains("hunter2") && !output.stderr.contains("in a pod"),
        "{}",
        output.text()
    );
}

#[test]
fn what_kubectl_takes_works_or_is_explained() {
    let dir = Scratch::new("laptop");
    let authority = Authority::new("people");
    let ca = dir.write("people.crt", authority.certificate());
    let cluster = Cluster::start_with_flags(&[&format!("--client-ca-file={}", ca.display())]);
    PlayedArgoCd::install(&cluster);
    let plain = serde_json::from_slice(&fs::read(cluster.kubeconfig(User::Alice)).unwrap()).unwrap();
    let laptop = Laptop { cluster, dir, plain };

    let mut checks = Checks::default();
    check!(
        checks,
        files_are_merged_and_a_broken_one_is_named(&laptop),
        a_proxy_is_used_where_it_applies(&laptop),
        a_plugin_runs_once(&laptop, &authority),
        a_failing_plugin_is_named(&laptop),
        other_tokens_work(&laptop)
    );
}

fn files_are_merged_and_a_broken_one_is_named(laptop: &Laptop) {
    let good = laptop.cluster.kubeconfig(User::Alice);
    let blank = laptop.dir.write(
        "blank",
        "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n",
    );
    laptop
        .list(format!("missing:{}::{}", blank.display(), good.display()), &[])
        .ok();

    assert_refused(&laptop.list("missing", &[]), "no file in KUBECONFIG exists: missing");
    assert_refused(&laptop.list(&blank, &[]), "no current context");
    assert_refused(
        &laptop.list(&good, &[("DRIFTGATE_CONTEXT", "prod")]),
        r#"no context "prod""#,
    );
    let broken = laptop.dir.write(
        ".kube/config",
        "users:\n- name: a\n  user: {token: hunter2\nclusters: [",
    );
    assert_refused(&laptop.list(&broken, &[]), "a mistake in line");
    assert_refused(&laptop.list("", &[]), "a mistake in line");
}

/// Takes one CONNECT to `target`, whatever it names, and returns its head.
fn tunnel_once(listener: &TcpListener, target: &str) -> String {
    let (mut client, _) = listener.accept().unwrap();
    let lines = BufReader::new(&client).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let server = TcpStream::connect(target).unwrap();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    for (from, to) in [(&client, &server), (&server, &client)] {
        let mut from = from.try_clone().unwrap();
        let mut to = to.try_clone().unwrap();
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    head.join("\n").to_lowercase()
}

fn a_proxy_is_used_where_it_applies(laptop: &Laptop) {
    let port = Port::reserve();
    let proxy = format!("http://me:pass@{port}");
    // Nothing listens yet, and loopback needs no proxy.
    laptop
        .list(laptop.with_cluster(&json!({})), &[("HTTPS_PROXY", &proxy)])
        .ok();

    let listener = TcpListener::bind(port.to_string()).unwrap();
    let target = laptop.cluster.url().replace("https://", "");
    let (heads, received) = std::sync::mpsc::channel();
    thread::spawn(move || while heads.send(tunnel_once(&listener, &target)).is_ok() {});
    let assert_tunnelled = |output: Output| {
        output.ok();
        let head = received.try_iter().last().unwrap();
        assert!(
            head.starts_with("connect api.corp.test:443") && head.contains("proxy-authorization: basic"),
            "{head}"
        );
    };
    let far = laptop.with_cluster(&json!({"server": "api.corp.test"}));
    assert_tunnelled(laptop.list(far, &[("https_proxy", &proxy), ("NO_PROXY", "other.test, <local>,")]));
    let configured = laptop.with_cluster(&json!({"server": "https://api.corp.test", "proxy-url": proxy}));
    assert_tunnelled(laptop.list(configured, &[("NO_PROXY", "*")]));
}

fn plugin(script: &str) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}})
}

fn a_plugin_runs_once(laptop: &Laptop, authority: &Authority) {
    let identity = authority.issue("carol");
    let admin = [
        "create",
        "clusterrolebinding",
        "carol",
        "--clusterrole=cluster-admin",
        "--user=carol",
    ];
    laptop.cluster.kubectl(User::Admin, &admin).ok();
    let runs_for = |status: Value, arguments: &[&str]| {
        laptop.dir.write(
            "credential",
            json!({"kind": "ExecCredential", "status": status}).to_string(),
        );
        let runs = laptop.dir.write("runs", "");
        let kubeconfig = laptop.with_user(plugin("printf x >>~/runs; /bin/cat ~/credential"));
        let output = run(laptop.command(kubeconfig).args(arguments), "");
        // `doctor` connects for its port-forward too, and gets as far as the missing namespace.
        assert!(
            output.status.success() || output.stdout.contains("there is no namespace"),
            "{}",
            output.text()
        );
        fs::read(runs).unwrap().len()
    };
    let lasting = json!({"token": laptop.token(), "expirationTimestamp": "2999-01-01T00:00:00Z"});
    assert_eq!(runs_for(lasting, &["doctor"]), 1);
    let certificate = json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key});
    assert_eq!(runs_for(certificate, &["overrides"]), 1);
    let zeros = json!({"token": laptop.token(), "clientKeyData": null, "expirationTimestamp": "0001-01-01T00:00:00Z"});
    assert_eq!(runs_for(zeros, &["overrides"]), 1);
    let expired = json!({"token": laptop.token(), "expirationTimestamp": "2001-01-01T00:00:00Z"});
    assert!(runs_for(expired, &["overrides"]) > 1);
}

fn a_failing_plugin_is_named(laptop: &Laptop) {
    let list = |user| laptop.list(laptop.with_user(user), &[]);
    assert_refused(
        &list(plugin("echo hunter2; echo session expired >&2; exit 3")),
        "session expired",
    );
    assert_refused(&list(plugin("echo hunter2")), "printed no token");
    let missing = json!({"exec": {"command": "cloud-login", "installHint": "Get it from IT."}});
    assert_refused(&list(missing), "cloud-login is not installed. Get it from IT.");
}

fn other_tokens_work(laptop: &Laptop) {
    let list = |user| laptop.list(laptop.with_user(user), &[]);
    laptop.dir.write("token", format!("{}\n", laptop.token()));
    list(json!({"tokenFile": "token", "token": "stale"})).ok();
    for field in "token tokenFile username password client-certificate client-certificate-data client-key as".split(' ')
    {
        let mut user = plugin(&format!("echo '{}'", json!({"status": {"token": laptop.token()}})));
        user[field] = "".into();
        list(user).ok();
    }

    let oidc = |token: &str| json!({"auth-provider": {"name": "oidc", "config": {"id-token": token}}});
    list(oidc(laptop.token())).ok();
    let expired = format!("e30.{}.hunter2", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1000}"#));
    assert_refused(&list(oidc(&expired)), "OIDC token has expired");
}
