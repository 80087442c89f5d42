//! An account of what was stored that owes nothing to driftgate.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use driftgate_e2e::{Cluster, Entry, ObjectRef, Watch};
use jiff::Timestamp;
use serde_json::{Value, json};

const IMAGE: &str = "spec.template.spec.containers[name=web].image";

pub struct Witness {
    cluster: Cluster,
    watches: [Watch; 2],
    /// In resourceVersions.
    downtimes: Vec<RangeInclusive<u64>>,
    /// The same, by the clock.
    downtime_spans: Vec<RangeInclusive<Timestamp>>,
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// The values that are followed, by the ledger's paths.
fn values(object: &Value) -> BTreeMap<String, Value> {
    let data = object["data"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, it)| (format!("data.{key}"), it.clone()));
    let containers = object["spec"]["template"]["spec"]["containers"]
        .as_array()
        .into_iter()
        .flatten();
    let image = containers
        .filter(|it| it["name"] == "web")
        .map(|it| (IMAGE.to_owned(), it["image"].clone()));
    data.chain(image)
        .chain([("spec.replicas".to_owned(), object["spec"]["replicas"].clone())])
        .collect()
}

fn is_followed(path: &str) -> bool {
    path.starts_with("data.") || path == IMAGE || path == "spec.replicas"
}

impl Witness {
    pub fn new(cluster: &Cluster) -> Self {
        let everywhere = [
            json!({"apiVersion": "v1", "kind": "ConfigMap"}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment"}),
        ];
        Self {
            cluster: cluster.clone(),
            watches: everywhere.map(|kind| cluster.admin().watch(&kind)),
            downtimes: Vec::new(),
            downtime_spans: Vec::new(),
        }
    }

    pub fn during_downtime(&mut self, work: impl FnOnce()) {
        let now = || version(&self.cluster.admin().get("/api/v1/namespaces?limit=1"));
        let start = now();
        let since = Timestamp::now();
        work();
        self.downtime_spans.push(since..=Timestamp::now());
        self.downtimes.push(start..=now());
    }

    /// Each stored entry happened, and each change that has no entry happened in a downtime, which is a gap.
    pub fn assert_agrees_with(&mut self, history: &[Entry]) {
        let mut recorded = Vec::new();
        let is_watched = |entry: &&Entry| matches!(entry.object.kind.as_str(), "ConfigMap" | "Deployment");
        for entry in history.iter().filter(is_watched).filter(|entry| entry.is_stored()) {
            let object = format!("{} {} {}", entry.object.namespace, entry.object.kind, entry.object.name);
            let changes = entry.changes.iter().filter(|change| is_followed(&change.path));
            match entry.operation.as_str() {
                "update" => {
                    recorded.extend(changes.map(|it| format!("{object} {}: {} -> {}", it.path, it.before, it.after)));
                }
                operation @ ("create" | "delete") => recorded.push(format!("{object} {operation}")),
                _ => {}
            }
        }
        // Those outside a downtime get the first pick of the entries.
        let (mut seen, mut missing) = (self.changes(), Vec::new());
        seen.sort_by_key(|(in_downtime, _)| *in_downtime);
        for (in_downtime, change) in &seen {
            match recorded.iter().position(|it| it == change) {
                Some(place) => drop(recorded.swap_remove(place)),
                None => missing.push((*in_downtime, change)),
            }
        }
        let mut tally = BTreeMap::<_, usize>::new();
        for entry in history {
            *tally
                .entry(format!("{} {}", entry.operation, entry.outcome))
                .or_default() += 1;
        }
        println!(
            "The watch saw {} changes, and {} have no entry. The ledger: {tally:?}",
            seen.len(),
            missing.len()
        );
        assert_eq!(
            recorded, [""; 0],
            "the ledger calls these stored, and the watch never saw them"
        );
        assert!(
            missing.iter().all(|(in_downtime, _)| *in_downtime),
            "the ledger lacks {missing:#?}"
        );
        let outages = history
            .iter()
            .filter(|entry| entry.is_gap() && entry.object.name.is_empty());
        for span in &self.downtime_spans {
            assert!(
                outages.clone().any(|gap| span.contains(&gap.time)),
                "no gap tells of {span:?}"
            );
        }
        for gap in outages {
            let is_expected = self.downtime_spans.iter().any(|span| span.contains(&gap.time));
            assert!(is_expected, "driftgate was not down: {gap}");
        }
        for gap in history.iter().filter(is_watched).filter(|entry| entry.is_gap()) {
            assert!(self.changed_in_downtime(&gap.object), "nothing was missed: {gap}");
        }
    }

    fn changed_in_downtime(&mut self, wanted: &ObjectRef) -> bool {
        let mut objects = self
            .watches
            .iter_mut()
            .flat_map(Watch::events)
            .map(|event| &event.object);
        objects.any(|it| {
            (it["kind"] == wanted.kind && it["metadata"]["namespace"] == wanted.namespace)
                && self.downtimes.iter().any(|downtime| downtime.contains(&version(it)))
        })
    }

    /// Each with whether driftgate was down.
    fn changes(&mut self) -> Vec<(bool, String)> {
        let (mut changes, mut last) = (Vec::new(), HashMap::new());
        for event in self.watches.iter_mut().flat_map(Watch::events) {
            let (new, metadata) = (values(&event.object), &event.object["metadata"]);
            let object = format!(
                "{} {} {}",
                metadata["namespace"].as_str().unwrap(),
                event.object["kind"].as_str().unwrap(),
                metadata["name"].as_str().unwrap()
            );
            let old = last.insert(object.clone(), new.clone()).unwrap_or_default();
            let change = |path: &String| {
                let [before, after] = [&old, &new].map(|side| side.get(path).unwrap_or(&Value::Null));
                (before != after).then(|| format!("{object} {path}: {before} -> {after}"))
            };
            let found = match event.kind.as_str() {
                _ if metadata["annotations"]["argocd.argoproj.io/tracking-id"].is_null() => Vec::new(),
                "ADDED" => vec![format!("{object} create")],
                "DELETED" => vec![format!("{object} delete")],
                _ => old
                    .keys()
                    .chain(new.keys())
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .filter_map(change)
                    .collect(),
            };
            let in_downtime = self
                .downtimes
                .iter()
                .any(|downtime| downtime.contains(&version(&event.object)));
            changes.extend(found.into_iter().map(|change| (in_downtime, change)));
        }
        changes
    }
}
