//! The harness's own promises, which no scenario would notice being broken.

use std::process::Command;
use std::{env, fs};

use driftgate_e2e::{
    Apply, Authority, Cluster, PlayedArgoCd, Postgres, Process, Scratch, User, isolation, objects, run, until,
    until_some,
};
use serde_json::json;

#[test]
fn a_cluster_serves_played_writes_and_survives_a_restart() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let settings = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&settings]);
    let mut watch = cluster.admin().watch(&settings);

    let synced = argocd.sync("shop", &settings, Apply::ClientSide);
    let annotations = &synced["metadata"]["annotations"];
    assert_eq!(
        annotations["argocd.argoproj.io/tracking-id"],
        "shop:/ConfigMap:shop/settings"
    );
    assert!(annotations["kubectl.kubernetes.io/last-applied-configuration"].is_string());
    assert_eq!(synced["metadata"]["managedFields"][0]["manager"], "argocd-controller");

    let alice = cluster.client(User::Alice);
    alice.dry_run().delete(&settings).ok();
    let edited = alice.merge(&settings, &json!({"data": {"colour": "red"}, "typo": true}));
    assert_eq!(edited.warnings(), [r#"unknown field "typo""#]);
    assert_eq!(alice.put(&synced).status, 409);
    let kinds: Vec<_> = watch
        .events_through(&edited.ok())
        .iter()
        .map(|event| &event.kind)
        .collect();
    assert_eq!(kinds, ["ADDED", "MODIFIED"]);

    let generated = PlayedArgoCd::application("generated");
    argocd.generate(&generated);
    PlayedArgoCd::update_image(&cluster, "generated", |spec| {
        spec["source"]["kustomize"]["images"] = json!(["web:2"]);
    });
    assert_eq!(
        argocd.generate(&generated)["spec"],
        generated["spec"],
        "left alone, the template wins"
    );

    cluster.restart_api_server();
    assert_eq!(alice.get(&settings)["data"]["colour"], "red");
    assert!(
        cluster
            .kubectl(User::OnCall, &["auth", "whoami"])
            .ok()
            .contains(User::BREAK_GLASS_GROUP)
    );
    assert_eq!(cluster.helm(User::Admin, &["list", "--output=json"]).ok().trim(), "[]");

    cluster
        .kubectl(User::Admin, &["create", "serviceaccount", "powerless"])
        .ok();
    let kubeconfig = cluster.service_account_kubeconfig("default", "powerless");
    let refused = cluster.kubectl(
        User::Admin,
        &["--kubeconfig", kubeconfig.to_str().unwrap(), "get", "secrets"],
    );
    assert!(
        refused
            .stderr
            .contains(r#""system:serviceaccount:default:powerless" cannot list"#),
        "{refused:?}"
    );
}

#[test]
fn postgres_speaks_tls_and_keeps_its_data() {
    let mut postgres = Postgres::start_with_tls(&Authority::new("database"));
    assert_eq!(
        postgres.query("select ssl from pg_stat_ssl where pid = pg_backend_pid()"),
        "t"
    );
    postgres.query("create table kept as select 42");
    postgres.restart();
    assert_eq!(postgres.query("select * from kept"), "42");
}

/// Runs itself as the owner that gets killed, which it recognises by `OWNER`.
#[test]
fn a_killed_owner_leaves_no_process_and_no_directory() {
    const OWNER: &str = "E2E_TEST_OWNER";
    const TICK: &str = "for i in $(seq 3000); do sleep 0.1; done";
    if env::var_os(OWNER).is_some() {
        let dir = Scratch::new("doomed");
        let mut command = Command::new("sh");
        command.args(["-c", TICK]);
        let mut child = Process::spawn("child", &dir, command);
        println!("\nowns {} in {}", child.pid(), dir.display());
        return until("this process to be killed", || !child.is_running());
    }

    let dir = Scratch::new("owner");
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env(OWNER, "1").env_remove("E2E_KEEP");
    let mut owner = Process::spawn("owner", &dir, command);
    let report = until_some("the owner's report", || {
        Some(owner.log().split_once("owns ")?.1.split_once('\n')?.0.to_owned())
    });
    let (pid, path) = report.split_once(" in ").unwrap();
    let is_alive = || {
        let state = run(Command::new("ps").args(["-o", "state=", "-p", pid]), "").stdout;
        !matches!(state.trim(), "" | "Z")
    };
    assert!(is_alive() && fs::exists(path).unwrap());

    owner.kill();
    until("the child to die", || !is_alive());
    until("the directory to go", || !fs::exists(path).unwrap());
}

#[test]
#[ignore = "needs the right to make a network namespace, which only tests of real Argo CD depend on"]
fn an_isolated_test_has_only_loopback() {
    isolation::test(|| {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert_eq!(routes.lines().skip(1).count(), 0, "{routes}");
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    });
}
