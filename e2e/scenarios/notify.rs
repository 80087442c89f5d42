//! Notifications, against sinks on loopback.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use driftgate_e2e::{
    Apply, Checks, Cluster, Driftgate, Http, PlayedArgoCd, Port, Postgres, Scratch, Server, User, check, objects,
    until, until_some,
};
use http::{Request, Response};
use parking_lot::Mutex;
use ring::hmac;
use serde_json::{Value, json};

use crate::{driftgate_on, set_data};

const SECRET_PATH: &str = "/services/T0/hunter2";
const RETRY_AFTER: Duration = Duration::from_secs(4);

struct Call {
    time: Instant,
    status: u16,
    request: Request<String>,
}

/// It answers with the `refusals` first, and then with 200.
struct Sink {
    calls: Arc<Mutex<Vec<Call>>>,
    refusals: Arc<Mutex<Vec<u16>>>,
    server: Option<Server>,
    port: Port,
}

impl Sink {
    fn dead() -> Self {
        Self {
            calls: Arc::default(),
            refusals: Arc::default(),
            server: None,
            port: Port::reserve(),
        }
    }

    fn alive() -> Self {
        let mut sink = Self::dead();
        sink.listen();
        sink
    }

    fn listen(&mut self) {
        let calls = self.calls.clone();
        let refusals = self.refusals.clone();
        self.server = Some(Server::on(&self.port, move |request| {
            let status = refusals.lock().pop().unwrap_or(200);
            let echo = request.uri().to_string();
            let time = Instant::now();
            calls.lock().push(Call { time, status, request });
            let mut response = Response::builder().status(status);
            if status == 429 {
                response = response.header("Retry-After", RETRY_AFTER.as_secs());
            }
            response.body(echo).unwrap()
        }));
    }

    fn url(&self) -> String {
        format!("http://{}{SECRET_PATH}?sig=a%2Fb", self.port)
    }

    /// The bodies that it has taken.
    fn messages(&self) -> Vec<Value> {
        let calls = self.calls.lock();
        let taken = calls.iter().filter(|call| call.status == 200);
        taken
            .map(|call| serde_json::from_str(call.request.body()).unwrap())
            .collect()
    }

    fn events(&self) -> Vec<Value> {
        let of_message = |message: Value| message["data"]["events"].as_array().unwrap().clone();
        self.messages().into_iter().flat_map(of_message).collect()
    }

    fn wait_for_text(&self, text: &str) {
        until(text, || json!(self.messages()).to_string().contains(text));
    }
}

struct Stage {
    json: Sink,
    slack: Sink,
    teams: Sink,
    dead: Sink,
    first: Driftgate,
    second: Driftgate,
    cluster: Cluster,
}

fn settings(namespace: &str) -> Value {
    objects::config_map(namespace, "settings", &[("colour", "blue")])
}

#[test]
fn every_event_reaches_every_sink() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    for app in ["shop", "guarded"] {
        argocd.create_app(app, &[&settings(app)]);
        argocd.sync(app, &settings(app), Apply::ClientSide);
    }
    let automated = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}});
    cluster
        .admin()
        .merge(&objects::application_path("shop"), &automated)
        .ok();
    let [json, slack, teams] = [Sink::alive(), Sink::alive(), Sink::alive()];
    let dead = Sink::dead();
    let secret = Scratch::new("sinks");
    let config = json!({
        "logLevel": "debug",
        "ledger": {"seal": "15s"},
        "scopes": [{"apps": "guarded", "guard": "deny"}],
        "notify": [
            {"name": "dead", "url": dead.url()},
            {"urlFile": secret.write("url", json.url() + "\r\n"), "signingKeyFile": secret.write("key", "sesame\n")},
            {"url": slack.url(), "format": "slack", "apps": "shop", "link": "https://page.test/entries/{id}"},
            {"url": teams.url(), "format": "teams", "events": "drift"},
        ],
    });
    let postgres = Postgres::start();
    let replica = || {
        driftgate_on(&cluster)
            .ledger(postgres.url())
            .config(&config.to_string())
    };
    let first = replica().split().start();
    let mut second = replica().url(&format!("https://{}", first.webhook_address())).spawn();
    second.wait_for_probes();
    let mut stage = Stage {
        json,
        slack,
        teams,
        dead,
        first,
        second,
        cluster,
    };
    let mut checks = Checks::default();
    check!(
        checks,
        stage.drift_arrives_after_a_429_and_beside_a_dead_sink(),
        stage.the_test_names_the_dead_sink(),
        stage.every_kind_arrives_after_an_outage_and_a_change_of_leader(),
        stage.a_thousand_edits_make_few_messages(),
        stage.a_sink_that_comes_back_gets_all_in_messages_that_it_can_take(),
        stage.no_url_is_shown()
    );
}

impl Stage {
    fn edit(&self, app: &str, value: &str) -> u16 {
        let alice = self.cluster.client(User::Alice);
        alice.merge(&settings(app), &set_data("colour", value)).status
    }

    fn drift_arrives_after_a_429_and_beside_a_dead_sink(&self) {
        self.json.refusals.lock().push(429);
        self.edit("shop", "crimson");
        let id = self.first.stored_entry("the edit", |entry| entry.drift).id;
        let event = until_some("the drift", || self.json.events().into_iter().find(|it| it["id"] == id));
        assert_eq!(
            [&event["event"], &event["app"], &event["user"], &event["paths"]],
            [
                &json!("drift"),
                &json!("argocd/shop"),
                &json!(User::Alice.name()),
                &json!(["data.colour"])
            ]
        );
        self.slack
            .wait_for_text(&format!("<https://page.test/entries/{id}|Entry {id}"));
        self.teams
            .wait_for_text("alice@example.com changed data.colour of ConfigMap shop/settings");
        for sink in [&self.json, &self.slack, &self.teams] {
            assert!(!json!(sink.messages()).to_string().contains("crimson"));
        }

        let calls = self.json.calls.lock();
        assert!(calls[0].status == 429 && calls[1].time - calls[0].time >= RETRY_AFTER);
        let request = &calls[1].request;
        assert_eq!(request.body(), calls[0].request.body());
        assert_eq!(request.uri().to_string(), format!("{SECRET_PATH}?sig=a%2Fb"));
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"sesame"), request.body().as_bytes());
        assert_eq!(
            request.headers()["Driftgate-Signature"],
            format!("sha256={}", hex::encode(signature))
        );
        let metrics = self.first.metrics();
        let failing = |sink| metrics.sum("driftgate_notify_failing", &[("sink", sink)]) > 0.0;
        assert_eq!(["dead", "slack"].map(failing), [true, false]);
    }

    fn the_test_names_the_dead_sink(&self) {
        let output = self.second.cli(User::Alice, &["notify", "--test", "-o=json"]);
        let results: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
        let failed: Vec<_> = results.iter().filter(|it| it["error"].is_string()).collect();
        assert!(
            !output.status.success() && failed.len() == 1 && failed[0]["name"] == "dead",
            "{results:?}"
        );
        self.slack.wait_for_text("This is a test of the sink slack");
        assert!(self.second.json(&["notify"])[0]["waitingSince"].is_string());
        let form = Some(("text/plain", ""));
        assert_eq!(
            Http::new(&self.second.server_url())
                .send("POST", "/api/v1/sinks/test", form)
                .status,
            415
        );
    }

    fn every_kind_arrives_after_an_outage_and_a_change_of_leader(&mut self) {
        self.json.server = None;
        self.slack.refusals.lock().extend([503; 1000]);
        assert_ne!(self.edit("guarded", "red"), 200);
        let run = |args: &[&str]| self.second.cli(User::Bob, args).ok();
        run(&["unlock", "guarded", "--for=1h", "--reason=<!channel> INC-1"]);
        run(&["pause", "shop", "--for=9m", "--reason=<!channel> INC-2"]);
        self.cluster.client(User::Alice).delete(&settings("guarded")).ok();
        until("the pause's notice", || {
            run(&["history", "--operation=override"]).contains("The pause expires")
        });
        until("the leader to have tried", || self.slack.refusals.lock().len() < 1000);
        self.first.process("sidecar").kill();
        run(&["off", "--reason=INC-3"]);
        run(&["on"]);
        self.second.wait_until_ready();

        self.json.listen();
        self.slack.refusals.lock().clear();
        until("an event of each kind", || {
            let kinds: BTreeSet<_> = self.json.events().iter().map(|it| it["event"].to_string()).collect();
            kinds.len() == 7
        });
        self.slack.wait_for_text("The pause expires");
        self.slack.wait_for_text("&lt;!channel&gt; INC-2");
        assert!(!json!(self.slack.messages()).to_string().contains("guarded"));
    }

    fn drift_ids(&self) -> BTreeSet<i64> {
        self.second.settled_history();
        let entries = self
            .second
            .history(&["--drift", "--operation=update", "--app=shop", "--limit=0"]);
        entries.iter().map(|entry| entry.id).collect()
    }

    fn a_thousand_edits_make_few_messages(&self) {
        for sink in [&self.json, &self.teams] {
            sink.calls.lock().clear();
        }
        let earlier = self.drift_ids();
        for number in 0..1000 {
            self.edit("shop", &number.to_string());
        }
        let ids = &self.drift_ids() - &earlier;
        assert_eq!(ids.len(), 1000);
        until("every edit to arrive", || ids.is_subset(&ids_at(&self.json)));
        until("every edit to be counted", || {
            let title = |card: &Value| card["attachments"][0]["content"]["body"][0]["text"].to_string();
            let count = |card| title(card).split(' ').nth(1).unwrap().parse::<usize>().unwrap();
            self.teams.messages().iter().map(count).sum::<usize>() >= 1000
        });
        let of_drift = self
            .json
            .messages()
            .into_iter()
            .filter(|it| it["type"] == "io.driftgate.drift");
        let counts = [of_drift.count(), self.teams.messages().len()];
        println!("messages for 1,000 edits: {counts:?}");
        assert!(counts.iter().all(|count| *count <= 10), "{counts:?}");
    }

    fn a_sink_that_comes_back_gets_all_in_messages_that_it_can_take(&mut self) {
        self.dead
            .refusals
            .lock()
            .extend([413, 200, 200, 413, 200, 200, 200, 413]);
        self.dead.listen();
        let ids = self.drift_ids();
        until("the backlog", || ids.is_subset(&ids_at(&self.dead)));
    }

    fn no_url_is_shown(&self) {
        self.slack.refusals.lock().push(404);
        let tested = self.second.cli(User::Alice, &["notify", "--test"]).stdout;
        assert!(tested.contains("404 Not Found: check the URL"), "{tested}");
        let status = Http::new(&self.second.server_url()).get("/api/v1/status").text;
        let history = self.second.json(&["history", "--limit=0", "--all"]).to_string();
        for text in [tested, status, history, self.first.log(), self.second.log()] {
            assert!(!text.contains("hunter2"));
        }
    }
}

fn ids_at(sink: &Sink) -> BTreeSet<i64> {
    sink.events().iter().filter_map(|event| event["id"].as_i64()).collect()
}
