//! Reads a capture, and decides on each of its reviews with the cluster as it stood at that moment.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use driftgate::argocd::{Application, Project, Settings, Snapshot};
use driftgate::config::Config;
use driftgate::decide::{self, Decision};
use driftgate::fields::DigestKey;
use driftgate::review::Request;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

/// Later than every time in the captures.
const NOW: &str = "2027-01-05T09:30:00Z";

/// One line of a capture.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    /// What was done to cause the reviews that follow.
    Step(String),
    /// An object that driftgate watches, as it stands from here on.
    Watch(Value),
    Mutate(Value),
    Validate(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Mutate,
    Validate,
}

/// A review, and what came of it.
pub struct Replayed {
    pub step: String,
    pub phase: Phase,
    pub request: Value,
    pub decision: Decision,
    /// The request's object, with the decision's patch applied.
    pub admitted: Value,
}

/// Fails if a patch does not apply.
pub fn replay(version: &str, case: &str) -> Vec<Replayed> {
    let mut snapshot = Snapshot::new(Arc::new(Config::load(None, []).unwrap()), DigestKey::default());
    snapshot.updaters_known = true;
    let mut step = String::new();
    let mut replayed = Vec::new();
    for line in read(version, "install").into_iter().chain(read(version, case)) {
        match line {
            Line::Step(next) => step = next,
            Line::Watch(object) => watch(&mut snapshot, &object),
            Line::Mutate(review) => replayed.push(decide_on(&review, Phase::Mutate, &step, &snapshot)),
            Line::Validate(review) => replayed.push(decide_on(&review, Phase::Validate, &step, &snapshot)),
        }
    }
    replayed
}

fn read(version: &str, name: &str) -> Vec<Line> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/captured/{version}/{name}.jsonl"));
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn watch(snapshot: &mut Snapshot, object: &Value) {
    let metadata = |field: &str| object["metadata"][field].as_str().unwrap().to_owned();
    match object["kind"].as_str().unwrap() {
        "Application" => snapshot
            .apps
            .insert(Arc::new(Application::deserialize(object).unwrap())),
        "AppProject" => {
            snapshot.projects.insert(metadata("name"), Project::of(object).unwrap());
        }
        "ConfigMap" => snapshot.settings = Settings::from_data(&Deserialize::deserialize(&object["data"]).unwrap()),
        "ImageUpdater" => {
            let updater = Deserialize::deserialize(&object["spec"]).unwrap();
            snapshot
                .updaters
                .insert((metadata("namespace"), metadata("name")), updater);
        }
        other => panic!("driftgate watches no {other}"),
    }
}

fn decide_on(review: &Value, phase: Phase, step: &str, snapshot: &Snapshot) -> Replayed {
    let body = review.to_string();
    let request = Request::parse(body.as_bytes()).unwrap();
    let now: Timestamp = NOW.parse().unwrap();
    let decision = match phase {
        Phase::Mutate => decide::mutate(&request, snapshot, now),
        Phase::Validate => decide::validate(&request, None, snapshot, now),
    };

    let mut admitted = review["request"]["object"].clone();
    if let Some(patch) = &decision.patch {
        json_patch::patch(&mut admitted, patch).unwrap_or_else(|error| panic!("{step}: {error}"));
    }
    // driftgate drops a patch that it finds not to apply, and warns instead.
    let is_dropped = decision
        .warnings
        .iter()
        .any(|warning| warning.contains("did not apply"));
    assert!(!is_dropped, "{step}: {:?}", decision.warnings);

    Replayed {
        step: step.to_owned(),
        phase,
        request: review["request"].clone(),
        decision,
        admitted,
    }
}
