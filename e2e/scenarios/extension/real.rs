//! Behind the real argocd-server, with logins and RBAC, and set up by the documented values.

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::{
    ArgoCd, Checks, Cluster, Http, Peer, Port, Repo, User, check, objects, until, until_some, with_peers,
};
use serde_json::{Value, json};

use super::{Backend, ROUTES, TOKEN, about, settings};
use crate::set_data;

const VALUES: &str = include_str!("../../../extension/argo-cd-values.yaml");
const POLICY: &str = "
p, role:shop, applications, get, shop/*, allow
p, role:shop, extensions, invoke, driftgate, allow
g, carol, role:shop
p, dave, applications, get, shop/*, allow";
/// Only the other project's app has these.
const OTHERS_WORDS: [&str; 3] = ["vault", "ultraviolet", "bob@"];

#[test]
#[ignore = "needs real Argo CD"]
fn a_user_reads_their_own_app_and_nothing_of_another() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let port = Port::reserve();
        let argocd = start_argocd(&cluster, &port);
        let backend = Backend::start(&cluster, port);
        let repo = Repo::init();
        for (app, user, colour) in [("shop", User::Alice, "red"), ("vault", User::Bob, "ultraviolet")] {
            repo.write_manifest(&format!("{app}/settings.json"), &settings(app))
                .commit("Add an app");
            cluster.ensure_namespace(app);
            cluster.admin().create(&objects::project(app)).ok();
            let mut application = objects::application(app, &repo.url());
            application["spec"]["project"] = app.into();
            cluster.admin().create(&application).ok();
            argocd.wait_until_idle(app, "Synced");
            cluster
                .client(user)
                .merge(&settings(app), &set_data("colour", colour))
                .ok();
            argocd.wait_until_idle(app, "OutOfSync");
        }
        backend.driftgate.settled_history();

        let server = Http::new(argocd.api_url());
        let admin = log_in(&server, "admin", &initial_password(&cluster));
        let [carol, dave] = ["carol", "dave"].map(|name| {
            let change =
                json!({"name": name, "currentPassword": initial_password(&cluster), "newPassword": "password-1"});
            admin
                .send(
                    "PUT",
                    "/api/v1/account/password",
                    Some(("application/json", &change.to_string())),
                )
                .ok();
            log_in(&server, name, "password-1")
        });
        let mut checks = Checks::default();
        check!(
            checks,
            the_own_app_can_be_read(&carol, &admin),
            no_path_query_or_header_reaches_another(&carol, &backend),
            a_user_without_the_right_gets_nothing(&[dave, server]),
            doctor_follows_the_secret(&cluster, &backend)
        );
    });
}

fn start_argocd(cluster: &Cluster, backend: &Port) -> ArgoCd {
    let values: Value = serde_saphyr::from_str(VALUES).unwrap();
    let configs = &values["configs"];
    let proxy = configs["cm"]["extension.config.driftgate"].as_str().unwrap();
    let proxy = proxy.replace("driftgate.driftgate.svc:8081", &backend.to_string());
    cluster.ensure_namespace("argocd");
    let mut secret = objects::secret("argocd", "driftgate-extension", &[("token", TOKEN)]);
    secret["metadata"]["labels"]["app.kubernetes.io/part-of"] = "argocd".into();
    let mut parameters = objects::config_map("argocd", "argocd-cmd-params-cm", &[]);
    parameters["data"] = configs["params"].clone();
    for object in [secret, parameters] {
        cluster.admin().create(&object).ok();
    }
    let argocd = ArgoCd::on(cluster)
        .setting("extension.config.driftgate", &proxy)
        .setting("accounts.carol", "login")
        .setting("accounts.dave", "login")
        .with_secure_api_server(&["--insecure", "--enable-proxy-extension"])
        .start();
    let mut rbac = configs["rbac"].clone();
    rbac["policy.csv"] = POLICY.into();
    let path = "/api/v1/namespaces/argocd/configmaps/argocd-rbac-cm";
    cluster.admin().merge(path, &json!({"data": rbac})).ok();
    argocd
}

fn initial_password(cluster: &Cluster) -> String {
    let secret = cluster
        .admin()
        .get("/api/v1/namespaces/argocd/secrets/argocd-initial-admin-secret");
    String::from_utf8(
        BASE64_STANDARD
            .decode(secret["data"]["password"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

fn log_in(server: &Http, name: &str, password: &str) -> Http {
    let login = json!({"username": name, "password": password}).to_string();
    let token = until_some("a login", || {
        let reply = server.try_send("POST", "/api/v1/session", Some(("application/json", &login)));
        Some(reply.ok()?.json()["token"].as_str()?.to_owned())
    });
    server.header("Cookie", &format!("argocd.token={token}"))
}

fn proxied(path: &str) -> String {
    format!("/extensions/driftgate{path}")
}

fn the_own_app_can_be_read(carol: &Http, admin: &Http) {
    let shop = about(carol, "shop", "shop");
    until("the proxy", || shop.answers(&proxied(ROUTES[0])));
    for path in ROUTES {
        let answer = shop.get(&proxied(path)).ok().to_string();
        assert!(
            answer.contains(User::Alice.name()) && answer.contains("red"),
            "{answer}"
        );
    }
    let others = about(admin, "vault", "vault").get(&proxied("/v1/history")).text;
    assert!(OTHERS_WORDS.iter().all(|word| others.contains(word)), "{others}");
}

fn no_path_query_or_header_reaches_another(carol: &Http, backend: &Backend) {
    let shop = about(carol, "shop", "shop");
    let id = backend.driftgate.history(&["--app=vault", "--drift"])[0].id;
    let mut paths = ROUTES.map(String::from).to_vec();
    for query in [
        "app=vault",
        "project=vault",
        &format!("id={id}"),
        &format!("before={}", id + 1),
    ] {
        paths.extend(ROUTES.map(|path| format!("{path}?{query}")));
    }
    let of_the_page = [
        "/",
        "/api/v1/history",
        "/api/v1/drift",
        "/apps/argocd/vault",
        "/v1/%2e%2e/api/v1/history",
    ];
    paths.extend(of_the_page.map(String::from));
    paths.push(format!("/entries/{id}"));
    let clients = [
        shop.clone(),
        about(carol, "vault", "vault"),
        about(carol, "vault", "shop"),
        about(carol, "*", "shop"),
        about(&shop, "vault", "vault"),
        shop.header("Argocd-Application-Name", "argocd:vault"),
        shop.header("Connection", "Argocd-Application-Name"),
        shop.header("Argocd-Username", "admin")
            .header("Argocd-User-Groups", "admins"),
        shop.header("Argocd-Namespace", "vault")
            .header("Driftgate-Token", "guess"),
    ];
    for (index, client) in clients.iter().enumerate() {
        for path in &paths {
            let text = client.get(&proxied(path)).text;
            assert!(
                !OTHERS_WORDS.iter().any(|word| text.contains(word)),
                "{index} {path}: {text}"
            );
        }
    }
}

fn a_user_without_the_right_gets_nothing(clients: &[Http]) {
    for client in clients {
        let reply = about(client, "shop", "shop").get(&proxied(ROUTES[0]));
        assert!([400, 401].contains(&reply.status), "{reply:?}");
    }
}

fn doctor_follows_the_secret(cluster: &Cluster, backend: &Backend) {
    assert!(
        !backend.findings_of_doctor().contains("warning"),
        "{}",
        backend.findings_of_doctor()
    );
    for (patch, words) in [
        (json!({"stringData": {"token": "other"}}), "has another token"),
        (json!({"metadata": {"labels": null}}), "Argo CD ignores the Secret"),
        (json!({"data": null}), "there is no Secret"),
    ] {
        cluster
            .admin()
            .merge("/api/v1/namespaces/argocd/secrets/driftgate-extension", &patch)
            .ok();
        assert!(backend.findings_of_doctor().contains(words), "{words}");
    }
}
