//! Real `argocd-server`, with TLS and accounts. It is skipped unless the environment names Argo CD.

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::{
    ArgoCd, Cluster, DriftgateBuilder, Http, Peer, Repo, Scratch, objects, until, until_some, with_peers,
};
use serde_json::{Value, json};

use crate::driftgate_on;

#[test]
#[ignore = "needs real Argo CD"]
fn argocds_api_is_used_or_the_reason_is_given() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let any_namespace = "--application-namespaces=team";
        let accounts = ArgoCd::on(&cluster)
            .setting("accounts.reader", "apiKey")
            .setting("accounts.stranger", "apiKey");
        let argocd = accounts
            .controller_flag(any_namespace)
            .with_secure_api_server(&[any_namespace])
            .start();
        let policy = json!({"data": {"policy.csv": "p, reader, applications, get, */*, allow"}});
        cluster
            .admin()
            .merge("/api/v1/namespaces/argocd/configmaps/argocd-rbac-cm", &policy)
            .ok();
        let _repo = create_app_in_team_namespace(&cluster);

        let (url, certificate) = (argocd.api_url(), secret_value(&cluster, "argocd-secret", "tls.crt"));
        let login =
            json!({"username": "admin", "password": secret_value(&cluster, "argocd-initial-admin-secret", "password")});
        let server = Http::trusting(url, &certificate);
        let session = until_some("the admin's login", || {
            server.post_json("/api/v1/session", &login.to_string()).json()["token"]
                .as_str()
                .map(str::to_owned)
        });
        let admin = server.header("Authorization", &format!("Bearer {session}"));
        let token = |account: &str, seconds: u32| {
            let path = format!("/api/v1/account/{account}/token");
            admin.post_json(&path, &json!({"expiresIn": seconds}).to_string()).ok()["token"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let (expired, reader, stranger) = (token("reader", 1), token("reader", 3600), token("stranger", 3600));

        let dir = Scratch::new("argocd-ca");
        let trusting = [
            format!("--argocd-url={url}"),
            format!("--argocd-ca={}", dir.write("ca.crt", &certificate).display()),
        ];
        let explain = |flags: &[String], token: &str| {
            let server = flags.iter().fold(driftgate_on(&cluster), DriftgateBuilder::flag);
            let mut server = server.env("ARGOCD_AUTH_TOKEN", token).start();
            let explanation = server.json(&["explain", "team/shop"]);
            server.stop();
            assert!(token.is_empty() || !(explanation.to_string() + &server.log()).contains(token));
            explanation
        };

        let explanation = explain(&trusting, &reader);
        assert_eq!(
            (&explanation["evidence"], &explanation["notes"]),
            (&json!("argocd"), &json!([])),
            "{explanation:#}"
        );
        assert_eq!(super::causes(&explanation), ["missing"]);
        for (flags, token, says) in [
            (&trusting[..], &*stranger, "may not read team/shop"),
            (&trusting, "", "wants a token"),
            (&trusting, "not.a.token", "refuses the token"),
            (&trusting, &expired, "has expired"),
            (&trusting[..1], &reader, "--argocd-ca"),
            (&[trusting[0].replace("https:", "http:")], &reader, "redirects"),
        ] {
            let explanation = explain(flags, token);
            assert!(
                explanation["notes"][0].as_str().is_some_and(|note| note.contains(says)),
                "{says}: {explanation:#}"
            );
            assert_eq!(
                (&explanation["evidence"], super::causes(&explanation)),
                (&json!("inferred"), vec!["missing"])
            );
        }
    });
}

fn create_app_in_team_namespace(cluster: &Cluster) -> Repo {
    let (repo, admin) = (Repo::init(), cluster.admin());
    repo.write_manifest("shop/settings.json", &objects::config_map("shop", "settings", &[]))
        .commit("Add the shop");
    admin
        .merge(
            &objects::project("default"),
            &json!({"spec": {"sourceNamespaces": ["team"]}}),
        )
        .ok();
    cluster.ensure_namespace("team");
    let mut app = objects::application("shop", &repo.url());
    (app["metadata"]["namespace"], app["spec"]["syncPolicy"]) = ("team".into(), json!({}));
    admin.create(&app).ok();
    until("the app to be compared", || {
        admin.get(&app)["status"]["sync"]["status"] == "OutOfSync"
    });
    repo
}

fn secret_value(cluster: &Cluster, name: &str, key: &str) -> String {
    let secret: Value = cluster.admin().get(&objects::secret("argocd", name, &[]));
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
}
