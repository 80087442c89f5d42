//! Generates the part of the chart's values schema that checks `config`, so that Helm refuses a misspelt key.
//!
//! It must take every spelling that [`Config::load`] does. `UPDATE_DOCS=1` writes it afresh.

use std::borrow::Cow;
use std::fs;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::cures::CureSettings;
use super::load::SHORTHANDS;
use super::values::{NO, YES};
use super::{ByteSize, Config, CureMode, FullGuardMode, Globs, LogFormat, LogLevel, Period, ReachSettings, SinkFormat};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/driftgate/values.schema.json");

macro_rules! schemas {
    ($($type:ty => $schema:expr),+ $(,)?) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                Schema::try_from($schema).unwrap()
            }
        }
    )+};
}

schemas! {
    CureMode => one_of(CureMode::SPELLINGS),
    FullGuardMode => one_of(FullGuardMode::SPELLINGS),
    LogLevel => one_of(LogLevel::SPELLINGS),
    SinkFormat => one_of(SinkFormat::SPELLINGS),
    LogFormat => one_of(LogFormat::SPELLINGS),
    Period => json!({"type": ["string", "integer"], "pattern": period_pattern(), "minimum": 0, "maximum": 0}),
    ByteSize => json!({"type": ["string", "integer"], "pattern": r"(?i)^\s*\+?[0-9]+\s*([KMGT]i?)?B*\s*$", "minimum": 0}),
    Globs => json!({"type": ["array", "string"], "items": {"type": ["string"]}}),
}

/// Zero, ISO 8601, or amounts with units and `HH:MM:SS`. Months and years have no fixed length, and are refused.
fn period_pattern() -> String {
    let units = "w(ee)?ks?|w|d(ays?)?|h(ours?|rs?)?|m(in(ute)?s?)?|s(ec(ond)?s?)?\
        |(milli|micro|nano)(s|secs?|seconds?)?|[mµun]s(ecs?)?";
    format!(r"^\s*\+?(0|(?i:P[0-9WDTHMS.,]+)|([0-9][0-9.,]*\s*({units}),?\s*|[0-9]+:[0-9:.,]+)+)\s*$")
}

/// Helm reads `on` and `off` as booleans.
fn one_of(words: &[&str]) -> Value {
    let types: &[_] = if words.contains(&"true") {
        &["string", "boolean"]
    } else {
        &["string"]
    };
    json!({"type": types, "pattern": format!(r"(?i)^\s*({})\s*$", words.join("|"))})
}

fn allow_type(schema: &mut Value, more: &Value) {
    let list = |types: &Value| types.as_array().cloned().unwrap_or_else(|| vec![types.clone()]);
    let mut types = list(&schema["type"]);
    types.extend(list(more));
    types.sort_by_key(ToString::to_string);
    types.dedup();
    schema["type"] = types.into();
}

/// Keeps only what refuses a value, and allows what the loader does beyond serde's derived code.
fn loosen(schema: &mut Value) {
    if schema["type"] == "boolean" {
        *schema = one_of(&[YES, NO].concat());
        allow_type(schema, &json!("integer"));
    }
    let keywords = schema.as_object_mut().unwrap();
    keywords.retain(|keyword, _| !["$schema", "title", "description", "default", "format"].contains(&&**keyword));
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("items" | "additionalProperties", inner @ Value::Object(_)) => loosen(inner),
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    loosen(property);
                    allow_type(property, &json!("null"));
                }
            }
            _ => {}
        }
    }
}

fn allow_shorthand(section: &mut Value, main: &str) {
    let main = section["properties"][main].clone();
    allow_type(section, &main["type"]);
    section["pattern"] = main["pattern"].clone();
}

fn config_schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings
        .clone()
        .into_generator()
        .into_root_schema_for::<Config>()
        .to_value();
    let reach = settings
        .clone()
        .into_generator()
        .into_root_schema_for::<ReachSettings>()
        .to_value();
    for section in ReachSettings::SECTIONS {
        schema["properties"][section] = reach["properties"][section].clone();
    }
    let cures = settings
        .into_generator()
        .into_root_schema_for::<CureSettings>()
        .to_value();
    for section in CureSettings::SECTIONS {
        schema["properties"][section] = cures["properties"][section].clone();
    }
    schema["properties"]["ledger"]["properties"]["seal"] =
        Period::json_schema(&mut SchemaGenerator::default()).to_value();
    loosen(&mut schema);
    allow_type(&mut schema["properties"]["notify"], &json!("object"));
    // The chart looks into these, so they can be neither null nor a shorthand.
    for section in ["ledger", "registration", "settle"] {
        schema["properties"][section]["type"] = "object".into();
    }
    for (section, main) in SHORTHANDS.into_iter().filter(|(section, _)| *section != "ledger") {
        allow_shorthand(&mut schema["properties"][section], main);
    }
    allow_shorthand(
        &mut schema["properties"]["scopes"]["items"]["properties"]["guard"],
        "mode",
    );
    schema
}

/// One line for each key that holds no further keys.
fn written(schema: &Value, indent: usize) -> String {
    let has_keys = schema.to_string().contains(r#""properties""#) || schema["type"].is_null();
    let Some(map) = schema.as_object().filter(|_| has_keys) else {
        return schema.to_string();
    };
    let space = " ".repeat(indent);
    let line = |(key, value)| format!("{space}  {key:?}: {}", written(value, indent + 2));
    format!(
        "{{\n{}\n{space}}}",
        map.iter().map(line).collect::<Vec<_>>().join(",\n")
    )
}

#[test]
fn the_charts_schema_has_every_setting() {
    // `config` comes last in the file, and the rest is written by hand.
    const START: &str = "\n    \"config\": ";
    let text = fs::read_to_string(FILE).unwrap();
    let (by_hand, _) = text.split_once(START).unwrap();
    let wanted = format!("{by_hand}{START}{}\n  }}\n}}\n", written(&config_schema(), 4));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(FILE, wanted).unwrap();
    } else {
        assert!(
            text == wanted,
            "{FILE} is out of date: run this test with UPDATE_DOCS=1"
        );
    }
}
