//! A spoke that is set up by `driftgate spoke`, with a role of its own.

use std::fs;
use std::time::Duration;

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, Link, PlayedArgoCd, Postgres, User, check, objects, until};
use serde_json::{Value, json};

use crate::chart::render;
use crate::registration::finding;
use crate::{driftgate_on, set_data, sets};

const EDGE_URL: &str = "https://edge.example.com:6443";

struct Fleet {
    hub: Cluster,
    spoke: Cluster,
    postgres: Postgres,
    argocd: PlayedArgoCd,
    on_hub: Driftgate,
    on_spoke: Driftgate,
    link: Link,
    spokes_url: String,
    /// The app `shop` has it on the spoke, and `twin` on the hub.
    map: Value,
}

#[test]
fn a_spoke_minds_its_own_cluster() {
    let mut fleet = Fleet::start();
    let mut checks = Checks::default();
    check!(
        checks,
        fleet.answers_keep_the_clusters_apart(),
        fleet.an_unlock_on_the_hub_belongs_to_the_spoke_too(),
        fleet.a_frozen_spoke_holds_nobody_up(),
        fleet.its_loop_is_folded_and_all_is_sealed(),
        fleet.its_role_reaches_no_other_clusters_rows(),
        fleet.its_prune_is_held_until_the_hub_approves(),
        fleet.a_forgotten_alias_is_noticed(),
        fleet.its_deletions_name_who_deleted_the_app(),
        fleet.the_hub_misses_it()
    );
}

impl Fleet {
    fn start() -> Self {
        let hub = Cluster::start().with_controllers(&["serviceaccount-token"]);
        let (spoke, postgres) = (Cluster::start(), Postgres::start());
        let argocd = PlayedArgoCd::install(&hub);
        let map = objects::config_map("shop", "settings", &[("colour", "blue")]);
        argocd.create_app("twin", &[&map]);
        argocd.create_app("shop", &[&map]);
        let destination = json!({"spec": {"destination": {"server": EDGE_URL}}});
        hub.admin().merge(&objects::application_path("shop"), &destination).ok();
        let on_hub = driftgate_on(&hub)
            .ledger(postgres.url())
            .config("{deletions: on, ledger: {seal: 2s}}")
            .start();
        for object in render(&["--set=hub.spokes={edge}", "--show-only=templates/spokes.yaml"]) {
            hub.admin().apply(&object).ok();
        }
        let mut known = objects::secret("argocd", "edge", &[("name", "edge"), ("server", EDGE_URL)]);
        known["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": "cluster"});
        hub.admin().create(&known).ok();

        let link = Link::to(postgres.port(), Duration::from_millis(4));
        let database = format!("postgres://127.0.0.1:{}/postgres?sslmode=disable", link.port());
        let setup = on_hub.json(&["spoke", "edge", "--hub-url", &hub.url(), "--database", &database]);
        let part = |name: &str| setup[name].as_str().unwrap().to_owned();
        postgres.query(&part("sql"));
        let reader = on_hub.dir().join("hub.kubeconfig");
        fs::write(&reader, part("kubeconfig")).unwrap();
        let values: Value = serde_saphyr::from_str(&part("values")).unwrap();
        let config = json!({"cluster": values["spoke"]["cluster"], "clusterAliases": values["config"]["clusterAliases"],
            "argocdKubeconfig": reader, "deletions": "on"});
        let spokes_url = part("ledgerUrl");
        let on_spoke = driftgate_on(&spoke)
            .split()
            .ledger(&spokes_url)
            .config(&config.to_string())
            .start();

        argocd.sync("twin", &map, Apply::ServerSide);
        spoke.ensure_namespace("shop");
        spoke
            .client(User::ArgoCdManager)
            .apply(&PlayedArgoCd::tracked("shop", &map))
            .ok();
        Self {
            hub,
            spoke,
            postgres,
            argocd,
            on_hub,
            on_spoke,
            link,
            spokes_url,
            map,
        }
    }

    fn paint(&self, cluster: &Cluster, user: User, colour: &str) -> driftgate_e2e::Entry {
        cluster.client(user).merge(&self.map, &set_data("colour", colour)).ok();
        self.on_hub
            .stored_entry(colour, |entry| entry.is_by(user) && sets(entry, "data.colour", colour))
    }

    fn answers_keep_the_clusters_apart(&self) {
        self.paint(&self.spoke, User::Alice, "red");
        self.paint(&self.hub, User::Bob, "red");
        until("the spoke's drift on the hub", || {
            self.on_hub.json(&["drift", "shop"])[0]["cluster"] == "edge"
        });
        self.argocd.report("shop", &[], &[&self.map]);
        let explained = self.on_hub.cli(User::Admin, &["explain", "shop"]).ok();
        assert!(
            explained.contains(User::Alice.name()) && !explained.contains(User::Bob.name()),
            "{explained}"
        );
        let users = |driftgate: &Driftgate, args: &[&str]| -> Vec<_> {
            driftgate
                .history(&[&["--drift"], args].concat())
                .into_iter()
                .filter_map(|entry| entry.user)
                .collect()
        };
        assert_eq!(users(&self.on_hub, &["--cluster", EDGE_URL]), [User::Alice.name()]);
        assert_eq!(users(&self.on_spoke, &[]), [User::Alice.name()]);
        let blame = self
            .on_spoke
            .cli(
                User::Admin,
                &[
                    "blame",
                    "cm/settings",
                    "-n",
                    "shop",
                    "--server",
                    &self.on_hub.server_url(),
                ],
            )
            .ok();
        assert!(
            blame.contains(User::Alice.name()) && !blame.contains(User::Bob.name()),
            "{blame}"
        );
        assert_eq!(
            self.on_spoke.json(&["status", "--no-survey"]).as_array().unwrap().len(),
            1
        );
        assert!(
            self.on_hub
                .cli(User::Admin, &["status", "--no-survey"])
                .ok()
                .contains("\nedge ")
        );
    }

    fn an_unlock_on_the_hub_belongs_to_the_spoke_too(&self) {
        let unlock = ["unlock", "shop", "--for=5m", "--reason=INC-7"];
        assert!(self.on_spoke.cli(User::Alice, &unlock).stderr.contains("the hub"));
        self.on_hub.cli(User::Alice, &unlock).ok();
        self.on_hub
            .cli(User::Alice, &["pause", "shop", "--for=5m", "--reason=INC-8"])
            .ok();
        until("the spoke to see both", || {
            let status = &self.on_spoke.json(&["status", "--no-survey"])[0];
            status["unlock"].is_object() && status["paused"] == true
        });
        let hotfix = self.paint(&self.spoke, User::Alice, "hotfix");
        assert_eq!(self.on_hub.history(&["--cluster=edge", "--operation=unlock"]).len(), 1);
        assert_eq!(
            self.on_hub.json(&["report"])["unlocks"][0]["entries"][0]["id"],
            hotfix.id
        );
    }

    fn a_frozen_spoke_holds_nobody_up(&self) {
        // In the middle of a commit of entries, and of one that settles them.
        for (statement, colour) in [
            ("driftgate entries", "one"),
            ("min(seq)", "two"),
            ("COMMIT AND CHAIN", "three"),
        ] {
            self.link.freeze_after(statement);
            self.spoke
                .client(User::Alice)
                .merge(&self.map, &set_data("colour", colour))
                .ok();
            until("the link to freeze", || self.link.is_frozen());
            let unfinished =
                "SELECT pid FROM pg_stat_activity WHERE usename = 'driftgate_edge' AND state = 'idle in transaction'";
            until("its open transaction", || !self.postgres.query(unfinished).is_empty());
            self.paint(&self.hub, User::Bob, colour);
            assert_ne!(
                self.postgres.query(unfinished),
                "",
                "the hub went on only when {statement} had timed out"
            );
            self.link.thaw();
            self.on_hub.stored_entry(colour, |entry| {
                entry.is_by(User::Alice) && sets(entry, "data.colour", colour)
            });
        }
    }

    fn its_loop_is_folded_and_all_is_sealed(&self) {
        let operator = self.spoke.client(User::Operator).manager("operator");
        for number in 0..100 {
            operator.merge(&self.map, &set_data("beat", &number.to_string())).ok();
        }
        self.on_hub
            .stored_entry("the last beat", |entry| sets(entry, "data.beat", "99"));
        until("all to be sealed", || self.on_hub.json(&["verify"])["unsealed"] == 0);
        let entries = self.on_hub.history(&["--user", User::Operator.name()]);
        let counts = entries
            .iter()
            .map(|entry| entry.rest.get("count").and_then(Value::as_i64).unwrap_or(1));
        assert_eq!(counts.sum::<i64>(), 100);
    }

    fn its_role_reaches_no_other_clusters_rows(&self) {
        let as_spoke = |sql: &str| self.postgres.query_at(&self.spokes_url, sql);
        let others = [
            "entries WHERE cluster <> 'edge'",
            "replicas WHERE cluster <> 'edge'",
            "drifted_objects WHERE cluster <> 'edge'",
            "heads WHERE uid NOT LIKE '%edge%'",
            "counters WHERE name NOT LIKE 'edge%'",
            "cursors WHERE name LIKE 'feed%' OR name LIKE '%in-cluster'",
        ];
        for rows in others {
            assert_ne!(
                self.postgres.query(&format!("SELECT count(*) FROM {rows}")),
                "0",
                "{rows}"
            );
            assert_eq!(as_spoke(&format!("SELECT count(*) FROM {rows}")).ok(), "0\n", "{rows}");
            assert_eq!(as_spoke(&format!("DELETE FROM {rows}")).ok(), "DELETE 0\n", "{rows}");
        }
        assert_ne!(as_spoke("SELECT count(*) FROM entries WHERE drift = 1").ok(), "0\n");
        for sealed_or_others in [
            "UPDATE entries SET username = 'x' WHERE drift = 1",
            "DELETE FROM entries WHERE drift = 1",
            "UPDATE cursors SET seq = 0 WHERE name IN ('seq', 'frozen')",
        ] {
            assert!(as_spoke(sealed_or_others).ok().ends_with(" 0\n"), "{sealed_or_others}");
        }
        for refused in [
            "INSERT INTO entries (time, cluster, username, app, api_group, kind, namespace, name, operation, outcome, drift, \
            body, evidence) VALUES (0, 'in-cluster', '', '', '', '', '', '', '', '', 0, '', '')",
            "UPDATE replicas SET cluster = 'in-cluster'",
            "SELECT * FROM seals",
            "DELETE FROM spoke_roles",
            "SELECT driftgate_confine('driftgate_edge', 'in-cluster')",
            "TRUNCATE entries",
            "ALTER TABLE entries DISABLE ROW LEVEL SECURITY",
        ] {
            let error = as_spoke(refused).stderr;
            assert!(
                ["permission denied", "row-level security", "must be owner"]
                    .iter()
                    .any(|why| error.contains(why)),
                "{refused}: {error}"
            );
        }
        assert_eq!(self.on_hub.json(&["verify"])["intact"], true);
    }

    fn its_prune_is_held_until_the_hub_approves(&self) {
        let argocd = self.spoke.client(User::ArgoCdManager);
        let maps: Vec<_> = (0..12)
            .map(|number| objects::config_map("shop", &format!("big-{number}"), &[("a", "b")]))
            .collect();
        let listed = |map: &Value| json!({"version": "v1", "kind": "ConfigMap", "namespace": "shop", "name": map["metadata"]["name"], "requiresPruning": true});
        let mut app = PlayedArgoCd::application("big");
        app["spec"]["destination"]["server"] = EDGE_URL.into();
        app["operation"] = json!({"initiatedBy": {"automated": true}, "sync": {"prune": true}});
        app["status"] = json!({"resources": maps.iter().map(listed).collect::<Vec<_>>()});
        self.hub.client(User::ArgoCd).create(&app).ok();
        until("the spoke to know the app", || {
            self.on_spoke.json(&["status", "--no-survey"])[1].is_object()
        });
        argocd.apply(&PlayedArgoCd::tracked("big", &maps[0])).ok();
        assert!(argocd.delete(&maps[0]).text.contains("driftgate holds this deletion"));
        until("the hold on the hub", || {
            self.on_hub.json(&["deletions"])[0]["objects"][11].is_object()
        });
        let forged = self
            .postgres
            .query_at(&self.spokes_url, "UPDATE deletions SET state = 'approved'");
        assert!(forged.stderr.contains("row-level security"));
        self.on_hub
            .cli(User::Admin, &["approve", "big", "--reason=meant", "--yes"])
            .ok();
        argocd.delete(&maps[0]).ok();
    }

    fn a_forgotten_alias_is_noticed(&self) {
        let map = objects::config_map("shop", "stray", &[("a", "b")]);
        self.argocd.create_app("stray", &[&map]);
        let destination = json!({"spec": {"destination": {"server": null, "name": "old-name"}}});
        self.hub
            .admin()
            .merge(&objects::application_path("stray"), &destination)
            .ok();
        self.spoke
            .client(User::ArgoCdManager)
            .apply(&PlayedArgoCd::tracked("stray", &map))
            .ok();
        self.on_hub
            .entry("its gap", |entry| entry.is_gap() && entry.is_in_app("stray"));
        finding(&self.on_spoke, "spokes", "deploys to old-name");
    }

    fn its_deletions_name_who_deleted_the_app(&self) {
        let path = objects::application_path("shop");
        let finalizers = json!({"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}});
        self.hub.admin().merge(&path, &finalizers).ok();
        self.hub.client(User::Bob).delete(&path).ok();
        self.on_hub.stored_entry("the app's deletion", |entry| {
            entry.operation == "delete" && entry.is_by(User::Bob)
        });
        self.spoke.client(User::ArgoCdManager).delete(&self.map).ok();
        let entry = self.on_hub.stored_entry("its object's", |entry| {
            entry.operation == "delete" && entry.is_about(&self.map)
        });
        assert_eq!(entry.rest["cause"]["user"], User::Bob.name());
    }

    fn the_hub_misses_it(&mut self) {
        let log = self.on_spoke.log();
        assert!(
            !["forbidden", "permission denied", "row-level"]
                .iter()
                .any(|why| log.contains(why)),
            "{log}"
        );
        self.on_spoke.kill();
        finding(&self.on_hub, "spokes", "has given no sign of life");
    }
}
