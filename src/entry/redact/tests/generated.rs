//! Plants a credential in generated documents, which hold each other as manifests do, and looks for it in the decision.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::outputs::everything;
use super::{CREDENTIAL, ORDINARY, objects, shown_text, texts};
use crate::fields::arbitrary::seeded;
use crate::testing::{ALICE, Case, config_map, synced};

/// A document, and each form in which it might give the credential away.
#[derive(Clone, Debug)]
struct Planted {
    document: Value,
    traces: Vec<String>,
}

fn ordinary_name() -> impl Strategy<Value = String> {
    select(&["config", "values", "app.yaml", "extra", "template", "é", "a b", "items"][..]).prop_map(str::to_owned)
}

/// One of the samples of the other tests, with a credential of its own that has the marker somewhere in it.
fn sample() -> impl Strategy<Value = Planted> {
    let texts = [
        texts::SETTINGS_FILES,
        texts::DIRECTIVES,
        texts::XML,
        texts::COMMANDS,
        texts::ADDRESSES,
        texts::BROKEN_YAML,
        texts::YAML,
    ];
    let structures = [objects::SECRETS, objects::PATCHES, objects::NAMES, objects::ARGUMENTS];
    let sample = prop_oneof![
        (select(texts.concat()), Just(false)),
        (select(structures.concat()), Just(true))
    ];
    (sample, "[a-zA-Z0-9]{0,12}", "[a-zA-Z0-9_.-]{0,12}").prop_map(|((sample, is_structure), before, after)| {
        let credential = format!("{before}{CREDENTIAL}{after}");
        let encoded = BASE64_STANDARD.encode(&credential);
        let text = sample
            .replace('§', &credential)
            .replace('¶', &encoded)
            .replace('¤', ORDINARY);
        let document = if is_structure {
            serde_saphyr::from_str(&text).unwrap()
        } else {
            text.into()
        };
        Planted {
            document,
            traces: vec![CREDENTIAL.into(), encoded],
        }
    })
}

#[derive(Clone, Debug)]
enum Wrapping {
    Field(String),
    Item,
    Json,
    PrettyJson,
    Yaml,
    Base64,
}

fn wrapping() -> impl Strategy<Value = Wrapping> {
    let others = vec![
        Wrapping::Item,
        Wrapping::Json,
        Wrapping::PrettyJson,
        Wrapping::Yaml,
        Wrapping::Base64,
    ];
    prop_oneof![1 => ordinary_name().prop_map(Wrapping::Field), 2 => select(others)]
}

fn wrapped(Planted { document, mut traces }: Planted, wrapping: Wrapping) -> Planted {
    let in_map = json!({"a": 1, "inner": document, "z": ORDINARY});
    let document = match wrapping {
        Wrapping::Field(name) => json!({name: document, "other": ORDINARY}),
        Wrapping::Item => json!([ORDINARY, document]),
        Wrapping::Json => in_map.to_string().into(),
        Wrapping::PrettyJson => format!("{in_map:#}").into(),
        Wrapping::Yaml => serde_saphyr::to_string(&in_map).unwrap().into(),
        Wrapping::Base64 => {
            let encoded = BASE64_STANDARD.encode(in_map.to_string());
            traces.push(encoded.chars().take(20).collect());
            encoded.into()
        }
    };
    Planted { document, traces }
}

fn planted() -> impl Strategy<Value = Planted> {
    // A few samples have no credential in them, and base64 of that may stay.
    let sample = sample().prop_filter("has a credential", |it| {
        it.traces.iter().any(|trace| it.document.to_string().contains(trace))
    });
    (sample, prop::collection::vec(wrapping(), 0..5)).prop_map(|(sample, all)| all.into_iter().fold(sample, wrapped))
}

/// Pieces of every syntax that the readers know, in any order.
fn noise() -> impl Strategy<Value = String> {
    let pieces = [
        "password",
        "auth",
        "key",
        "name",
        "value",
        "data",
        "kind: Secret",
        "mysql",
        "-p",
        "-u",
        "--token",
        "sk-",
        "é",
        "=",
        ": ",
        ":",
        " ",
        "\n",
        "\n  ",
        "\r\n",
        "- ",
        "#",
        "\"",
        "'",
        "\\",
        "<",
        ">",
        "</",
        "<<",
        "{",
        "}",
        "[",
        "]",
        ",",
        ";",
        "&a ",
        "*a",
        "|",
        "://",
        "@",
        "$",
        "?",
    ];
    prop::collection::vec(select(pieces.to_vec()), 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: seeded().cases * 4, ..seeded() })]

    #[test]
    fn a_planted_credential_is_in_no_part_of_any_decision(Planted { document, traces } in planted()) {
        let holding = |content: &Value, replicas| {
            let mut object = config_map(&json!({}));
            object["spec"] = json!({"content": content, "replicas": replicas});
            synced(object)
        };
        let with = holding(&document, ORDINARY);
        let without = holding(&Value::Null, "other");
        for (old, new) in [(&Value::Null, &with), (&without, &with), (&with, &without), (&with, &Value::Null)] {
            let written = everything(&Case::new().validate(ALICE, old, new));
            prop_assert!(written.contains(ORDINARY), "{written}");
            prop_assert!(!traces.iter().any(|trace| written.contains(trace)), "{written}");
        }
    }

    #[test]
    fn no_text_before_a_credential_shields_it(before in noise(), after in noise()) {
        let shown = shown_text(&format!("{before}\npostgres://shop:{CREDENTIAL}@db\n{after}"));
        prop_assert!(!shown.contains(CREDENTIAL), "{shown}");
    }

    #[test]
    fn only_parts_of_a_text_are_replaced(text in noise()) {
        let shown = shown_text(&text);
        let mut rest = text.as_str();
        for kept in shown.split("(redacted)") {
            let found = rest.split_once(kept);
            prop_assert!(found.is_some(), "{shown}");
            rest = found.unwrap().1;
        }
    }
}
