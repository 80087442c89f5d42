//! What reaches the webhook, and how it answers what the API server would never send.

use std::io::{Read, Write};
use std::net::TcpStream;

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, PlayedArgoCd, User, check, objects};
use serde_json::{Value, json};

use crate::{driftgate_on, review_of_create, set_data};

const MIB: usize = 1024 * 1024;
const BODY_LIMIT: usize = 16 * MIB;
const CONNECTION_LIMIT: usize = 768;
const ROUTES: [&str; 2] = ["/mutate", "/validate"];

#[test]
fn the_webhook_sees_only_what_it_should_and_survives_bad_input() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let settings = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&settings]);
    let driftgate = driftgate_on(&cluster).start();
    argocd.sync("shop", &settings, Apply::ServerSide);

    let mut checks = Checks::default();
    check!(
        checks,
        bad_reviews_are_refused(&driftgate),
        large_reviews_are_answered_up_to_the_limit(&driftgate),
        slow_clients_starve_nobody(&cluster, &driftgate, &settings),
        untracked_objects_cause_no_call(&cluster, &argocd, &driftgate, &settings),
        a_persons_edit_costs_one_call(&cluster, &driftgate, &settings)
    );
}

fn bad_reviews_are_refused(driftgate: &Driftgate) {
    let good = review_of_create(&objects::config_map("shop", "direct", &[]));
    let with = |key: &str, value: Value| {
        let mut review = good.clone();
        review[key] = value;
        review.to_string()
    };
    let cases = [
        ("an empty body", String::new()),
        ("text", "hello".to_owned()),
        ("an array", "[]".to_owned()),
        ("a truncated review", good.to_string()[..100].to_owned()),
        ("a review without a request", with("request", Value::Null)),
        ("a request without fields", with("request", json!({}))),
        ("an unknown version", with("apiVersion", "admission.k8s.io/v9".into())),
        ("endless nesting", "[".repeat(10_000)),
    ];
    let webhook = driftgate.webhook();
    for route in ROUTES {
        for (what, body) in &cases {
            let reply = webhook.post_json(route, body);
            assert_eq!(reply.status, 400, "{what}: {reply:?}");
            assert!(!reply.text.is_empty(), "{what} is refused without a reason");
        }
        assert_eq!(
            webhook.post_json(route, &good.to_string()).ok()["response"]["allowed"],
            true
        );
    }
}

fn large_reviews_are_answered_up_to_the_limit(driftgate: &Driftgate) {
    let review = |padding: &str| review_of_create(&objects::config_map("shop", "large", &[("padding", padding)]));
    let of_size = |size: usize| review(&"x".repeat(size - review("").to_string().len())).to_string();
    // Without the header, a refusal that comes before the body is sent would look like a broken connection.
    let post = |route, body: &str| {
        driftgate
            .webhook()
            .header("Expect", "100-continue")
            .post_json(route, body)
    };

    for size in [8 * MIB + 1, BODY_LIMIT] {
        let body = of_size(size);
        for route in ROUTES {
            let response = post(route, &body).ok()["response"].take();
            assert_eq!(
                (&response["allowed"], &response["uid"]),
                (&json!(true), &review("")["request"]["uid"])
            );
        }
    }
    let body = of_size(BODY_LIMIT + 1);
    for route in ROUTES {
        assert_eq!(post(route, &body).status, 413);
    }
    driftgate.entry("the gap", |entry| {
        entry.is_gap() && entry.rest["message"] == "A write was too large to review"
    });
}

fn slow_clients_starve_nobody(cluster: &Cluster, driftgate: &Driftgate, settings: &Value) {
    let begin_and_stall = |_| {
        let mut stream = TcpStream::connect(driftgate.webhook_address()).unwrap();
        stream.write_all(&[0x16, 0x03]).unwrap();
        stream
    };
    let mut stalled: Vec<_> = (0..CONNECTION_LIMIT + 32).map(begin_and_stall).collect();
    let newcomer = driftgate
        .webhook()
        .post_json("/validate", &review_of_create(settings).to_string());
    assert_eq!(newcomer.ok()["response"]["allowed"], true);
    let edit = cluster
        .client(User::Alice)
        .dry_run()
        .merge(settings, &set_data("colour", "slow"));
    assert!(!edit.warnings().is_empty(), "the API server failed open: {edit:?}");
    assert_eq!(stalled[0].read(&mut [0; 1]).unwrap_or(0), 0, "the oldest is closed");
}

fn untracked_objects_cause_no_call(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &Driftgate, settings: &Value) {
    let alice = cluster.client(User::Alice);
    assert_calls(driftgate, 0.0, |round| {
        for object in [
            objects::config_map("shop", "own", &[]),
            objects::deployment("shop", "own", "web:1"),
        ] {
            alice.create(&object).ok();
            alice
                .merge(
                    &object,
                    &json!({"metadata": {"annotations": {"round": round.to_string()}}}),
                )
                .ok();
            alice.delete(&object).ok();
        }
        // Argo CD writes an Application's status all the time.
        argocd.report("shop", &[], &[settings]);
    });
}

/// Also shows that the count moves at all. The app is OutOfSync by now, so no refresh adds calls of its own.
fn a_persons_edit_costs_one_call(cluster: &Cluster, driftgate: &Driftgate, settings: &Value) {
    assert_calls(driftgate, 1.0, |round| {
        cluster
            .client(User::Alice)
            .merge(settings, &set_data("colour", &format!("shade {round}")))
            .ok();
    });
}

/// driftgate's own canary may add a call to one round, but not to all.
#[track_caller]
fn assert_calls(driftgate: &Driftgate, expected: f64, act: impl Fn(usize)) {
    let total = || driftgate.metrics().sum("driftgate_reviews_total", &[]);
    let calls = [0, 1, 2].map(|round| {
        let before = total();
        act(round);
        total() - before
    });
    assert_eq!(
        calls.into_iter().reduce(f64::min),
        Some(expected),
        "calls in each round: {calls:?}"
    );
}
