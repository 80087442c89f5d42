//! Random edits, syncs and commits against a model of git, the API server and Argo CD, for one ConfigMap.
//!
//! The model knows nothing of drift: it only merges, and keeps the two records as the real ones do.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Background, FullDecision, validate_with};
use crate::admission::Request;
use crate::argocd::{AppId, names};
use crate::config::FullConfig;
use crate::drift::{GitAndLive, KnownDrift, ObjectDrift, Observation, Place};
use crate::entry::ObjectRef;
use crate::fields::arbitrary;
use crate::testing::{ALICE, ARGOCD, Case, config_map, synced};

const KEYS: [&str; 3] = ["a", "b", "c"];
const PATCH_MANAGER: &str = "kubectl-patch";
const APPLY_MANAGER: &str = "kubectl-client-side-apply";

type Data = BTreeMap<&'static str, &'static str>;

#[derive(Clone, Debug)]
enum Step {
    /// `kubectl patch`. A key without a value is removed.
    Edit(Vec<(&'static str, Option<&'static str>)>),
    /// `kubectl apply` of git's file with one key changed.
    Apply(&'static str, Option<&'static str>),
    Sync,
    /// A commit, and its sync.
    Commit(&'static str, Option<&'static str>),
    /// A commit of the live values. The app is then Synced, so no sync follows.
    Adopt,
}

fn step() -> impl Strategy<Value = Step> {
    let setting = || {
        let value = prop::option::weighted(0.75, prop::sample::select(&["1", "2", "3"][..]));
        (prop::sample::select(&KEYS[..]), value)
    };
    prop_oneof![
        6 => prop::collection::vec(setting(), 1..3).prop_map(Step::Edit),
        1 => setting().prop_map(|(key, value)| Step::Apply(key, value)),
        1 => Just(Step::Sync),
        2 => setting().prop_map(|(key, value)| Step::Commit(key, value)),
        1 => Just(Step::Adopt),
    ]
}

#[derive(Clone, Default)]
struct Live {
    data: Data,
    /// Of each key.
    owners: BTreeMap<&'static str, BTreeSet<&'static str>>,
    /// With the manager that wrote it.
    last_applied: Option<(Data, &'static str)>,
    is_server_side: bool,
}

fn with(mut data: Data, key: &'static str, value: Option<&'static str>) -> Data {
    match value {
        Some(value) => data.insert(key, value),
        None => data.remove(key),
    };
    data
}

impl Live {
    /// Whoever changes a value becomes its only owner.
    fn set(&mut self, key: &'static str, value: Option<&'static str>, manager: &'static str) {
        if self.data.get(key).copied() != value {
            self.data = with(std::mem::take(&mut self.data), key, value);
            self.owners.insert(key, value.map(|_| manager).into_iter().collect());
        }
    }

    fn apply_client_side(&mut self, file: &Data, manager: &'static str) {
        let last = self.last_applied.clone().map(|(data, _)| data);
        for key in KEYS {
            if file.contains_key(key) || last.as_ref().is_some_and(|last| last.contains_key(key)) {
                self.set(key, file.get(key).copied(), manager);
            }
        }
        if last.as_ref() != Some(file) {
            self.last_applied = Some((file.clone(), manager));
        }
    }

    fn apply_server_side(&mut self, git: &Data) {
        for key in KEYS {
            if let Some(value) = git.get(key) {
                self.set(key, Some(value), names::SYNC_MANAGER);
                self.owners.entry(key).or_default().insert(names::SYNC_MANAGER);
            } else if let Some(owners) = self.owners.get_mut(key)
                && owners.remove(names::SYNC_MANAGER)
                && owners.is_empty()
            {
                self.data.remove(key);
            }
        }
    }

    fn object(&self) -> Value {
        let mut object = synced(config_map(&json!(self.data)));
        let annotations = object["metadata"]["annotations"].as_object_mut().unwrap();
        annotations.remove(names::LAST_APPLIED);
        if let Some((data, _)) = &self.last_applied {
            let applied = synced(config_map(&json!(data)));
            annotations.insert(
                names::LAST_APPLIED.into(),
                applied["metadata"]["annotations"][names::LAST_APPLIED].clone(),
            );
        }
        let managers = [names::SYNC_MANAGER, PATCH_MANAGER, APPLY_MANAGER];
        object["metadata"]["managedFields"] = managers.map(|manager| self.entry_of(manager)).into();
        object
    }

    fn entry_of(&self, manager: &str) -> Value {
        let mut fields = json!({});
        for (key, _) in self.owners.iter().filter(|(_, owners)| owners.contains(manager)) {
            fields["f:data"][format!("f:{key}")] = json!({});
        }
        let is_argocd = manager == names::SYNC_MANAGER;
        if is_argocd {
            fields["f:metadata"]["f:annotations"][format!("f:{}", names::TRACKING_ID)] = json!({});
        }
        if self.last_applied.as_ref().is_some_and(|(_, by)| *by == manager) {
            fields["f:metadata"]["f:annotations"][format!("f:{}", names::LAST_APPLIED)] = json!({});
        }
        let operation = if is_argocd && self.is_server_side {
            "Apply"
        } else {
            "Update"
        };
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields})
    }
}

struct World {
    case: Case,
    git: Data,
    revision: usize,
    live: Live,
    /// As the sidecar keeps it.
    drift: ObjectDrift,
}

fn object_ref() -> ObjectRef {
    ObjectRef {
        group: String::new(),
        kind: "ConfigMap".into(),
        namespace: "shop".into(),
        name: "settings".into(),
    }
}

impl World {
    fn new(is_server_side: bool) -> Self {
        let mut world = Self {
            case: Case::new(),
            git: [("a", "1"), ("b", "1")].into(),
            revision: 0,
            live: Live {
                is_server_side,
                ..Live::default()
            },
            drift: ObjectDrift::default(),
        };
        world.drift.app = Some(AppId::new("argocd", "shop"));
        world.live = world.synced();
        world.compare();
        world
    }

    fn synced(&self) -> Live {
        let mut live = self.live.clone();
        if live.is_server_side {
            live.apply_server_side(&self.git);
        } else {
            live.apply_client_side(&self.git, names::SYNC_MANAGER);
        }
        live
    }

    fn take(&mut self, step: &Step) {
        let mut next = self.live.clone();
        match *step {
            Step::Edit(ref settings) => {
                let last_of_each: BTreeMap<_, _> = settings.iter().copied().collect();
                for (key, value) in last_of_each {
                    next.set(key, value, PATCH_MANAGER);
                }
                self.write(ALICE, PATCH_MANAGER, next);
            }
            Step::Apply(key, value) if !next.is_server_side => {
                next.apply_client_side(&with(self.git.clone(), key, value), APPLY_MANAGER);
                self.write(ALICE, APPLY_MANAGER, next);
            }
            Step::Apply(..) | Step::Sync => self.write(ARGOCD, names::SYNC_MANAGER, self.synced()),
            Step::Commit(key, value) => {
                let is_leftover = value.is_none() && self.git.get(key) == self.live.data.get(key);
                self.commit(with(self.git.clone(), key, value));
                let mut next = self.synced();
                // The cure for removals does this where Argo CD would not.
                if is_leftover {
                    next.set(key, None, names::SYNC_MANAGER);
                }
                self.write(ARGOCD, names::SYNC_MANAGER, next);
            }
            Step::Adopt => self.commit(self.live.data.clone()),
        }
        self.compare();
    }

    fn commit(&mut self, git: Data) {
        self.revision += usize::from(git != self.git);
        self.git = git;
    }

    /// As a webhook decides, from no more than the summary that it holds.
    fn review(&mut self, config: &str, user: &str, manager: &str, next: &Live) -> FullDecision {
        let mut known = KnownDrift::default();
        known.store("object", &self.drift.summary());
        let background = Background {
            config: &FullConfig::load(Some(config), []).unwrap(),
            drift: &known.of("object"),
            parent: None,
            replicas_path: None,
            may_be_late: false,
        };
        self.case.request["options"] = json!({"fieldManager": manager});
        let review = self.case.review(user, &self.live.object(), &next.object());
        let request = Request::parse(review.as_bytes()).unwrap();
        validate_with(&request, &background, &self.case.snapshot(), self.case.now)
    }

    fn write(&mut self, user: &str, manager: &str, next: Live) {
        self.case.now += SignedDuration::from_secs(10);
        let decision = self.review("", user, manager, &next);
        if let Some(record) = &decision.records.drift_record {
            self.drift.take_in(&decision.base.entries[0], record);
        }
        self.live = next;
    }

    /// Argo CD's comparison, as its status and its API give it.
    fn compare(&mut self) {
        let is_synced = self
            .git
            .iter()
            .all(|(key, value)| self.live.data.get(key) == Some(value));
        let status = if is_synced { "Synced" } else { "OutOfSync" };
        let listed =
            json!({"version": "v1", "kind": "ConfigMap", "namespace": "shop", "name": "settings", "status": status});
        self.case.app["status"] =
            json!({"sync": {"status": status, "revision": self.revision.to_string()}, "resources": [listed]});
        self.case.now += SignedDuration::from_secs(10);
        let compared = GitAndLive {
            git: config_map(&json!(self.git)),
            live: self.live.object(),
        };
        self.drift.take_in_status(&Observation {
            object: object_ref().key(),
            apps: &self.case.snapshot().apps,
            compared: Some(&compared),
            now: self.case.now,
        });
    }

    /// For each path: git's value and the live one.
    fn open_drift(&self) -> BTreeMap<String, Value> {
        let place = Place {
            cluster: "",
            object: &object_ref(),
            app: AppId::new("argocd", "shop"),
            project: "",
        };
        let open = self.drift.report_open(&place).into_iter();
        open.map(|drift| (drift.path.to_string(), json!([drift.git, drift.live])))
            .collect()
    }

    fn difference(&self) -> BTreeMap<String, Value> {
        let differing = KEYS
            .into_iter()
            .filter(|key| self.git.get(key) != self.live.data.get(key));
        differing
            .map(|key| {
                (
                    format!("data.{key}"),
                    json!([self.git.get(key), self.live.data.get(key)]),
                )
            })
            .collect()
    }

    fn refuses(&mut self, config: &str, key: &'static str, value: Option<&'static str>) -> bool {
        let mut next = self.live.clone();
        next.set(key, value, PATCH_MANAGER);
        self.review(config, ALICE, PATCH_MANAGER, &next).base.denial.is_some()
    }
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn open_drift_is_the_difference_between_git_and_the_live_object(
        is_server_side: bool,
        steps in prop::collection::vec(step(), 1..12),
    ) {
        let mut world = World::new(is_server_side);
        for step in &steps {
            world.take(step);
            prop_assert_eq!(world.open_drift(), world.difference(), "after {:?}", step);
        }
    }

    #[test]
    fn what_git_declares_stays_locked_and_can_be_put_back(
        is_server_side: bool,
        steps in prop::collection::vec(step(), 1..12),
    ) {
        let mut world = World::new(is_server_side);
        for step in &steps {
            world.take(step);
        }
        for key in KEYS {
            let in_git = world.git.get(key).copied();
            prop_assert!(world.refuses("guard: strict", key, Some("9")), "{} is free under strict", key);
            prop_assert!(in_git.is_none() || world.refuses("guard: deny", key, Some("9")), "{} is free", key);
            prop_assert!(!world.refuses("guard: strict", key, in_git), "{} cannot be put back", key);
        }
    }
}
