//! Reading the ledger: `history`, `blame`, the export, the feed and Events.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate::decide::Action;
use driftgate::ledger::Ledger;
use driftgate_e2e::{
    Apply, ArgoCd, Checks, Cluster, Driftgate, Entry, Http, Peer, PlayedArgoCd, Process, Repo, Scratch, User, check,
    objects, until, until_some, with_peers,
};
use serde_json::{Value, json};

use crate::{driftgate_on, set_data, sets};

const IMAGE: &str = "spec.template.spec.containers[name=web].image";
const EVENTS: &str = "/api/v1/namespaces/argocd/events";

struct Stage {
    driftgate: Driftgate,
    argocd: PlayedArgoCd,
    cluster: Cluster,
}

#[test]
fn the_ledger_can_be_read_in_every_way() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let mut widgets = objects::crd("example.com", "v1", "Widget");
    widgets["spec"]["names"]["shortNames"] = json!(["wd"]);
    cluster.install_crd(&widgets);
    for app in ["shop", "blog"] {
        argocd.create_app(app, &[]);
    }
    let mut stage = Stage {
        driftgate: driftgate_on(&cluster).config("ledger: {export: true}").start(),
        argocd,
        cluster,
    };

    let mut checks = Checks::default();
    check!(
        checks,
        stage.blame_names_the_user_beside_each_field(),
        stage.kinds_and_times_are_taken_as_kubectl_takes_them(),
        stage.a_deleted_object_shows_its_last_state(),
        stage.the_person_behind_the_ui_is_inferred(),
        stage.following_misses_and_repeats_nothing(),
        stage.a_storm_of_drift_makes_few_events(),
        stage.pages_csv_and_the_feed_agree(),
        stage.the_export_has_each_settled_entry_across_a_restart(),
        stage.a_long_history_comes_whole()
    );
}

fn ids(entries: &[Entry]) -> Vec<i64> {
    entries.iter().map(|entry| entry.id).collect()
}

fn json_lines(text: &str) -> Vec<Entry> {
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

impl Stage {
    fn synced(&self, app: &str, name: &str) -> Value {
        let object = objects::config_map(app, name, &[("colour", "blue")]);
        self.argocd.sync(app, &object, Apply::ServerSide);
        object
    }

    fn text(&self, args: &[&str]) -> String {
        self.driftgate.cli(User::Admin, args).ok()
    }

    fn events(&self, app: &str) -> Vec<String> {
        let uid = self.argocd.app(app)["metadata"]["uid"].as_str().unwrap().to_owned();
        // Argo CD's UI selects by the same three fields.
        let of_app = format!("involvedObject.name={app},involvedObject.namespace=argocd,involvedObject.uid={uid}");
        let list = self.cluster.admin().get(&format!(
            "{EVENTS}?fieldSelector={of_app},source=driftgate,reason=Drift"
        ));
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["message"].as_str().unwrap().into())
            .collect()
    }

    fn blame_names_the_user_beside_each_field(&self) {
        self.argocd
            .sync("shop", &objects::deployment("shop", "web", "web:1"), Apply::ServerSide);
        self.cluster
            .kubectl(User::Alice, &["set", "image", "deploy/web", "web=web:2", "-nshop"])
            .ok();
        self.cluster
            .kubectl(User::Alice, &["scale", "deploy/web", "--replicas=3", "-nshop"])
            .ok();
        self.cluster
            .kubectl(User::Bob, &["scale", "deploy/web", "--replicas=5", "-nshop"])
            .ok();
        self.cluster
            .kubectl(
                User::Bob,
                &["set", "env", "deploy/web", "DB_PASSWORD=hunter2", "-nshop"],
            )
            .ok();
        self.driftgate.stored_entry("the variable", |it| {
            it.changes.iter().any(|it| it.path.contains("DB_PASSWORD"))
        });
        self.driftgate.settled_history();

        let report = self.driftgate.json(&["blame", "Deployments.apps/web", "-n", "shop"]);
        let variable = "spec.template.spec.containers[name=web].env[name=DB_PASSWORD].value";
        for (path, expected) in [
            (IMAGE, json!([User::Alice.name(), "kubectl-set", true, true])),
            (variable, json!([User::Bob.name(), "kubectl-set", false, false])),
            (
                "spec.template.metadata.labels.app",
                json!([User::ArgoCd.name(), "argocd-controller", true, false]),
            ),
        ] {
            let field = report["fields"]
                .as_array()
                .unwrap()
                .iter()
                .find(|field| field["path"] == path)
                .unwrap();
            assert_eq!(
                json!([field["user"], field["manager"], field["declared"], field["drift"]]),
                expected,
                "{path}"
            );
        }
        let text = self.text(&["blame", "deploy", "web", "-nshop"]);
        let line = text.lines().find(|line| line.ends_with("  replicas: 5")).unwrap();
        assert!(
            line.starts_with(User::Bob.name()) && line.contains("drift") && !text.contains("hunter2"),
            "{text}"
        );
        let typo = self.driftgate.cli(User::Admin, &["blame", "deploymnt/web"]);
        assert!(typo.stderr.contains("did you mean Deployment?"), "{typo:?}");
    }

    fn kinds_and_times_are_taken_as_kubectl_takes_them(&self) {
        let widget =
            json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "shop", "name": "web"}});
        self.argocd.sync("shop", &widget, Apply::ServerSide);
        self.cluster
            .client(User::Bob)
            .merge(&objects::application_path("blog"), &json!({"spec": {"info": []}}))
            .ok();
        self.driftgate
            .stored_entry("the app's edit", |entry| entry.is_in_app("blog"));
        for (args, expected) in [
            ("deploy/web -n shop", 5),
            ("DEPLOYMENTS web", 5),
            ("deployment.v1.apps --since 90m", 5),
            ("deploy/web -n blog", 0),
            ("wd/web", 1),
            ("Widgets", 1),
            ("--app shop --drift", 3),
            ("--app shop --drift=added", 1),
            ("--app argocd/shop --user bob@example.com", 2),
            ("--app blog", 1),
            ("app/blog --since 2020-01-01 --until 2999-01-01", 1),
            ("--operation create", 2),
            ("--until 1h", 0),
        ] {
            assert_eq!(
                self.driftgate.history(&args.split(' ').collect::<Vec<_>>()).len(),
                expected,
                "{args}"
            );
        }
        let mistake = self.driftgate.cli(User::Admin, &["history", "--since=30"]);
        assert!(
            !mistake.status.success() && mistake.stderr.contains("like 90m"),
            "{mistake:?}"
        );
    }

    fn a_deleted_object_shows_its_last_state(&self) {
        self.cluster.client(User::Bob).delete(&self.synced("shop", "gone")).ok();
        self.driftgate
            .stored_entry("the deletion", |entry| entry.operation == "delete");
        let text = self.text(&["history", "cm/gone", "--limit=1"]);
        assert!(
            text.contains("delete ConfigMap shop/gone by bob@example.com [drift]"),
            "{text}"
        );
        assert!(text.contains("-   colour: blue") && !text.contains('\u{1b}'), "{text}");
    }

    /// The Event is the one that `argocd-server` writes after a patch.
    fn the_person_behind_the_ui_is_inferred(&self) {
        let (object, server) = (self.synced("shop", "by-ui"), self.cluster.client(User::ArgoCdServer));
        server.merge(&object, &set_data("colour", "red")).ok();
        let written = self
            .driftgate
            .entry("the edit", |entry| entry.is_by(User::ArgoCdServer))
            .time;
        server
            .create(&json!({
                "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "argocd", "name": "shop.1"},
                "involvedObject": {"kind": "Application", "namespace": "argocd", "name": "shop"},
                "source": {"component": "argocd-server"}, "reason": "ResourceUpdated",
                "message": "carol patched resource /ConfigMap 'by-ui'", "lastTimestamp": format!("{written:.0}"),
            }))
            .ok();
        let entry = until_some("an entry by Carol", || self.driftgate.history(&["--user=carol"]).pop());
        assert!(
            entry.is_by(User::ArgoCdServer) && entry.rest["inferredUser"] == "carol",
            "{entry:#?}"
        );
        assert!(self.text(&["history", "cm/by-ui"]).contains("by carol (inferred)"));
        until("an Event that names her", || {
            self.events("shop").iter().any(|it| it.starts_with("carol (inferred)"))
        });
    }

    fn following_misses_and_repeats_nothing(&self) {
        let (object, alice, dir) = (
            self.synced("shop", "followed"),
            self.cluster.client(User::Alice),
            Scratch::new("follow"),
        );
        let mut command = Command::new(self.driftgate.binary());
        command.env_clear().args([
            "history",
            "cm/followed",
            "--follow",
            "-ojson",
            "--server",
            &self.driftgate.server_url(),
        ]);
        alice.merge(&object, &set_data("colour", "first")).ok();
        let follower = Process::spawn("follow", &dir, command);
        until("the first lines", || json_lines(&follower.log()).len() >= 2);
        alice.merge(&object, &set_data("colour", "last")).ok();
        until("the last line", || {
            json_lines(&follower.log())
                .iter()
                .any(|it| sets(it, "data.colour", "last"))
        });
        let colours: Vec<_> = json_lines(&follower.log())
            .iter()
            .map(|it| it.change("data.colour").unwrap().after.clone())
            .collect();
        assert_eq!(colours, ["blue", "first", "last"]);
    }

    fn a_storm_of_drift_makes_few_events(&self) {
        let (object, alice) = (
            objects::config_map("blog", "storm", &[("colour", "blue")]),
            self.cluster.client(User::Alice),
        );
        self.argocd.sync("blog", &object, Apply::ClientSide);
        for round in 0..40 {
            alice
                .merge(&object, &set_data("colour", &format!("=shade({round})")))
                .ok();
        }
        self.driftgate
            .stored_entry("the storm's end", |entry| sets(entry, "data.colour", "=shade(39)"));
        alice
            .merge(&self.synced("shop", "after"), &set_data("colour", "red"))
            .ok();
        until("a later Event", || {
            self.events("shop")
                .iter()
                .any(|message| message.ends_with("shop/after"))
        });
        let events = self.events("blog");
        assert!((10..13).contains(&events.len()), "{events:#?}");
        assert_eq!(
            events[0],
            "alice@example.com changed data.colour of ConfigMap blog/storm"
        );
    }

    fn pages_csv_and_the_feed_agree(&self) {
        self.driftgate.settled_history();
        let all = ids(&self.driftgate.history(&["cm/storm", "--limit=0"]));
        let first = ids(&self.driftgate.history(&["cm/storm", "--limit=25"]));
        let rest = ids(&self
            .driftgate
            .history(&["cm/storm", &format!("--before={}", first[24])]));
        assert_eq!((all.len(), [first, rest].concat()), (41, all.clone()));

        let csv = self.text(&["history", "cm/storm", "--drift", "-o", "csv"]);
        assert!(
            csv.lines().count() == 41 && csv.contains(",'=shade(38),'=shade(39),true"),
            "{csv}"
        );

        let (server, mut fed) = (Http::new(&self.driftgate.server_url()), Vec::new());
        let mut stretch = json!({"cursor": 0, "more": true});
        while stretch["more"] == true {
            stretch = server
                .get(&format!("/api/v1/feed?name=storm&limit=7&cursor={}", stretch["cursor"]))
                .ok();
            fed.extend(
                stretch["entries"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|entry| entry["id"].as_i64().unwrap()),
            );
        }
        fed.sort_unstable_by(|a, b| b.cmp(a));
        assert_eq!(fed, all);
    }

    /// More than the server gives in one answer, and all of one instant.
    fn a_long_history_comes_whole(&self) {
        let entry = driftgate::decide::Entry::own(Action::Other, "elsewhere", jiff::Timestamp::now(), "");
        let url = format!("sqlite://{}", self.driftgate.dir().join("ledger.db").display());
        let fill = async { Ledger::open(&url).await?.append(vec![entry; 2100]).await };
        tokio::runtime::Runtime::new().unwrap().block_on(fill).unwrap();
        for (limit, expected) in [("--limit=1000", 1000), ("--limit=0", 2100)] {
            let found = ids(&self.driftgate.history(&["--cluster=elsewhere", limit]));
            assert!(
                found.len() == expected && found.is_sorted_by(|a, b| a > b),
                "{limit} gave {}",
                found.len()
            );
        }
    }

    fn the_export_has_each_settled_entry_across_a_restart(&mut self) {
        self.driftgate.restart();
        self.text(&["off"]);
        self.driftgate
            .stored_entry("the switch", |entry| entry.operation == "off");
        let mut history = self.driftgate.settled_history();
        history.retain(|entry| entry.outcome != "not-stored");
        let exported = || json_lines(&self.driftgate.log());
        until("every entry to be exported", || {
            ids(&history).iter().all(|id| ids(&exported()).contains(id))
        });
        for operation in ["start", "stop", "off"] {
            assert!(
                exported().iter().any(|entry| entry.operation == operation),
                "no {operation} was exported"
            );
        }
        assert!(
            exported()
                .iter()
                .any(|entry| entry.rest.get("inferredUser") == Some(&json!("carol")))
        );
    }
}

#[test]
#[ignore = "needs real Argo CD"]
fn a_person_is_inferred_from_real_argocds_events() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).with_secure_api_server(&["--insecure"]).start();
        let driftgate = driftgate_on(&cluster).start();
        let (repo, settings) = (
            Repo::init(),
            objects::config_map("shop", "settings", &[("colour", "blue")]),
        );
        repo.write_manifest("shop/settings.json", &settings)
            .commit("Add the shop");
        cluster.ensure_namespace("shop");
        cluster.admin().create(&objects::application("shop", &repo.url())).ok();
        argocd.wait_until_idle("shop", "Synced");

        let secret = cluster
            .admin()
            .get("/api/v1/namespaces/argocd/secrets/argocd-initial-admin-secret");
        let password = String::from_utf8(
            BASE64_STANDARD
                .decode(secret["data"]["password"].as_str().unwrap())
                .unwrap(),
        );
        let login = json!({"username": "admin", "password": password.unwrap()}).to_string();
        let session = Http::new(argocd.api_url()).post_json("/api/v1/session", &login).ok();
        let ui = Http::new(argocd.api_url()).header(
            "Authorization",
            &format!("Bearer {}", session["token"].as_str().unwrap()),
        );
        let resource =
            "/api/v1/applications/shop/resource?namespace=shop&resourceName=settings&version=v1&kind=ConfigMap";
        let patch = json!(set_data("colour", "red").to_string()).to_string();
        let url = format!("{resource}&patchType=application/merge-patch%2Bjson");
        until("Argo CD to know the resource", || {
            ui.post_json(&url, &patch).is_success()
        });
        ui.send("DELETE", resource, Some(("application/json", ""))).ok();

        for operation in ["update", "delete"] {
            let by_admin = || {
                driftgate
                    .history(&["cm/settings", "--user=admin", "--operation", operation])
                    .pop()
            };
            assert!(until_some(&format!("the admin's {operation}"), by_admin).is_by(User::ArgoCdServer));
        }
    });
}

#[test]
fn each_command_has_examples_and_completes() {
    let output = |args: &[&str]| driftgate_e2e::run(Command::new(env!("CARGO_BIN_EXE_driftgate")).args(args), "").ok();
    for command in ["history", "blame", "unlock", "ui", "completions"] {
        assert!(output(&[command, "--help"]).contains("Examples:"), "{command}");
    }
    let typed = "COMP_WORDS=(driftgate unlock --pa); COMP_CWORD=2; _driftgate driftgate --pa unlock; echo $COMPREPLY";
    let script = format!("{}\n{typed}", output(&["completions", "bash"]));
    assert_eq!(
        driftgate_e2e::run(&mut Command::new("bash"), &script).ok(),
        "--pause-sync\n"
    );
}
