//! An account of what was stored that owes nothing to driftgate.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use driftgate_e2e::{Cluster, Entry, ObjectRef, Watch};
use jiff::Timestamp;
use serde_json::{Value, json};

const IMAGE: &str = "spec.template.spec.containers[name=web].image";
const UNREAD_SCALE: &str = "A scaled object could not be read";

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

fn is_watched(entry: &Entry) -> bool {
    matches!(entry.object.kind.as_str(), "ConfigMap" | "Deployment")
}

fn name(object: &ObjectRef) -> String {
    format!("{} {} {}", object.namespace, object.kind, object.name)
}

/// The followed changes of the entries with this outcome, in the words of [`Witness::changes`].
fn changes_in(history: &[Entry], outcome: &str) -> Vec<String> {
    let mut found = Vec::new();
    for entry in history
        .iter()
        .filter(|entry| is_watched(entry) && entry.outcome == outcome)
    {
        let object = name(&entry.object);
        let changes = entry.changes.iter().filter(|change| is_followed(&change.path));
        match entry.operation.as_str() {
            "update" => found.extend(changes.map(|it| format!("{object} {}: {} -> {}", it.path, it.before, it.after))),
            operation @ ("create" | "delete") => found.push(format!("{object} {operation}")),
            _ => {}
        }
    }
    found
}

/// Whether `changes` had it.
fn take(changes: &mut Vec<String>, change: &str) -> bool {
    let place = changes.iter().position(|it| it == change);
    place.map(|place| changes.swap_remove(place)).is_some()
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

    /// Each stored entry happened, and a gap tells of each change that has no entry.
    pub fn assert_agrees_with(&mut self, history: &[Entry]) {
        let mut recorded = changes_in(history, "stored");
        // A failover can take the later entry that would have shown that a write was stored.
        let mut uncertain = changes_in(history, "unknown");
        // Those outside a downtime get the first pick of the entries.
        let (mut seen, mut missing) = (self.changes(), Vec::new());
        seen.sort_by_key(|(in_downtime, _)| *in_downtime);
        for (in_downtime, change) in &seen {
            if !take(&mut recorded, change) && !take(&mut uncertain, change) {
                missing.push((*in_downtime, change));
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
        let unseen = missing.iter().filter(|(in_downtime, _)| !in_downtime);
        self.assert_gaps_are_right(history, &unseen.map(|(_, change)| change.as_str()).collect::<Vec<_>>());
    }

    /// `unseen` are the changes that have no entry, though driftgate was up.
    fn assert_gaps_are_right(&mut self, history: &[Entry], unseen: &[&str]) {
        let gaps = history.iter().filter(|entry| entry.is_gap());
        let outages = gaps.clone().filter(|gap| gap.object.name.is_empty());
        // A busy API server can take over a second for the GET that the review of a Scale needs.
        let (unread_scales, outages): (Vec<_>, Vec<_>) = outages.partition(|gap| gap.rest["message"] == UNREAD_SCALE);
        println!("Scales that passed unseen, with a gap: {}", unread_scales.len());
        assert!(
            unseen.len() <= unread_scales.len() && unseen.iter().all(|change| change.contains("spec.replicas")),
            "the ledger lacks {unseen:#?}"
        );
        for span in &self.downtime_spans {
            assert!(
                outages.iter().any(|gap| span.contains(&gap.time)),
                "no gap tells of {span:?}"
            );
        }
        for gap in outages {
            // A seal that a failover took is missed only when the next is due.
            let since: Timestamp = gap.rest["since"].as_str().unwrap().parse().unwrap();
            let overlaps = |span: &RangeInclusive<Timestamp>| since <= *span.end() && *span.start() <= gap.time;
            assert!(
                self.downtime_spans.iter().any(overlaps),
                "driftgate was not down: {gap}"
            );
        }
        for gap in gaps.filter(|gap| is_watched(gap)) {
            let object = name(&gap.object);
            let was_scaled_unseen = unseen.iter().any(|change| change.starts_with(&object));
            assert!(
                was_scaled_unseen || self.changed_in_downtime(&gap.object),
                "nothing was missed: {gap}"
            );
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
