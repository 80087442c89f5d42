//! A Secret's values never leave the request.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::{Apply, Cluster, Driftgate, PlayedArgoCd, Scratch, User, objects};
use serde_json::{Value, json};

use crate::{driftgate_on, review_of_create, set_data};

/// Every value that the test gives a Secret starts with this.
const MARKER: &str = "correct-horse-battery-staple";

#[test]
fn secret_values_are_in_no_file_log_or_output() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    // Nothing about these names says "credential", so only the kind can protect the values.
    let version = |name: &str, note: &str| objects::secret("shop", name, &[("motto", &format!("{MARKER}-{note}"))]);
    argocd.create_app("shop", &[&version("client", ""), &version("server", "")]);
    let mut driftgate = driftgate_on(&cluster).start();
    let alice = cluster.client(User::Alice);

    for (name, how) in [("client", Apply::ClientSide), ("server", Apply::ServerSide)] {
        let secret = argocd.sync("shop", &version(name, "created"), how);
        assert!(
            leak_in(secret["data"].to_string().as_bytes()).is_some(),
            "the search would miss a real leak"
        );
        argocd.sync("shop", &version(name, "synced"), how);

        let edit = set_data("motto", &BASE64_STANDARD.encode(format!("{MARKER}-edited")));
        for client in [alice.dry_run(), alice.clone()] {
            let reply = client.merge(&secret, &edit);
            assert_clean("a warning", reply.warnings().concat());
            reply.ok();
        }
        let entry = driftgate.stored_entry("the edit", |entry| entry.is_about(&secret) && entry.is_by(User::Alice));
        assert!(
            entry.change("data.motto").is_some(),
            "the key is recorded, if not its value: {entry}"
        );

        // This puts the value into the last-applied annotation, and so into the deletion's last state.
        let applied = PlayedArgoCd::tracked("shop", &version(name, "applied"));
        let output = cluster.kubectl_with(User::Bob, &["apply", "--validate=false"], &applied);
        assert_clean("a warning", output.text());
        output.ok();
        alice.delete(&secret).ok();
        driftgate.stored_entry("the deletion", |entry| {
            entry.is_about(&secret) && entry.operation == "delete"
        });
    }
    errors_do_not_quote_their_input(&driftgate, &PlayedArgoCd::tracked("shop", &version("client", "direct")));

    driftgate.settled_history();
    for args in [
        &["history", "--all"][..],
        &["history", "--all", "-o", "json"],
        &["doctor"],
    ] {
        assert_clean(
            &format!("the output of {args:?}"),
            driftgate.cli(User::Alice, args).ok(),
        );
    }
    assert_clean("the metrics", driftgate.metrics().text);
    assert_clean("an Event", cluster.admin().get("/api/v1/events").to_string());
    // Shutting down folds the write-ahead log into the database, so look both before and after.
    assert_files_clean(driftgate.dir());
    driftgate.stop();
    assert_files_clean(driftgate.dir());
}

/// Parsers like to quote what they could not read, so put the value where each of them trips over it.
fn errors_do_not_quote_their_input(driftgate: &Driftgate, secret: &Value) {
    let whole = review_of_create(secret);
    let with = |pointer: &str, value: Value| {
        let mut review = whole.clone();
        *review.pointer_mut(pointer).unwrap() = value;
        review.to_string()
    };
    let mut annotated = whole.clone();
    annotated["request"]["object"]["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
        json!({"stringData": MARKER}).to_string().into();
    let reviews = [
        annotated.to_string(),
        with("/request/object", MARKER.into()),
        with("/request/object/metadata/annotations", MARKER.into()),
        with("/request/object/stringData", MARKER.into()),
        with("/request/dryRun", MARKER.into()),
        whole.to_string().trim_end_matches('}').to_owned(),
    ];

    let (webhook, files) = (driftgate.webhook(), Scratch::new("reviews"));
    for review in reviews {
        for route in ["/mutate", "/validate"] {
            assert_clean("the webhook's answer", webhook.post_json(route, &review).text);
        }
        let file = files.write("review.json", review);
        assert_clean(
            "a replay",
            driftgate.cli(User::Alice, &["review", file.to_str().unwrap()]).text(),
        );
    }
}

fn assert_files_clean(dir: &Path) {
    assert!(
        dir.join("ledger.db").exists(),
        "the ledger is not among the files searched"
    );
    for file in fs::read_dir(dir).unwrap() {
        let path = file.unwrap().path();
        assert_clean(&path.display().to_string(), fs::read(&path).unwrap());
    }
}

#[track_caller]
fn assert_clean(place: &str, content: impl AsRef<[u8]>) {
    if let Some(excerpt) = leak_in(content.as_ref()) {
        panic!("a Secret's value is in {place}: {excerpt}");
    }
}

/// Finds the marker in plain text, or in base64 at any of the three alignments. Returns the text around it.
fn leak_in(content: &[u8]) -> Option<String> {
    let encoded = [0, 1, 2].map(|skip| BASE64_STANDARD.encode(&MARKER[skip..][..24]));
    let text = String::from_utf8_lossy(content);
    let at = encoded
        .iter()
        .map(String::as_str)
        .chain([MARKER])
        .find_map(|needle| text.find(needle))?;
    Some(text[text.floor_char_boundary(at.saturating_sub(200))..text.floor_char_boundary(at + 100)].to_owned())
}
