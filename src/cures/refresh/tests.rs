use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::app_tracker::{AppTracker, Reason, Step};
use crate::argocd::{ResourceKey, Writer, captured, names};
use crate::config::{Period, Refresh};
use crate::entry::{Action, Change, Entry};
use crate::fields::{Path, arbitrary};
use crate::time::{after, between};

/// The captured app `shop`, a clock in milliseconds, and an Argo CD that answers signals and sees nothing by itself.
struct Scene {
    app: Value,
    tracker: AppTracker,
    settings: Refresh,
    start: Timestamp,
    clock: u64,
    seq: i64,
    /// What Argo CD finds for `c0` when it is signalled.
    live_status: &'static str,
    signals: Vec<(u64, Reason)>,
}

impl Scene {
    fn new() -> Self {
        let app = captured::state("3.5.1", "synced");
        let start = captured::view(&app).reconciled_at.unwrap();
        let tracker = AppTracker::new(captured::view(&app), start);
        Self {
            app,
            tracker,
            settings: Refresh::default(),
            start,
            clock: 0,
            seq: 0,
            live_status: "Synced",
            signals: Vec::new(),
        }
    }

    fn now(&self) -> Timestamp {
        after(self.start, Duration::from_millis(self.clock))
    }

    fn patch(&mut self, patch: &Value) {
        json_patch::merge(&mut self.app, patch);
        self.seq += 1;
        self.app["metadata"]["resourceVersion"] = format!("v{}", self.seq).into();
        self.tracker
            .see_application(captured::view(&self.app), &self.settings, self.now());
    }

    /// Ends a comparison, with this status for `c0`.
    fn report(&mut self, status: &str) {
        self.app["status"]["resources"][0]["status"] = status.into();
        self.patch(&json!({"metadata": {"annotations": null}, "status": {"sync": {"status": status}}}));
    }

    fn start_sync(&mut self) {
        let state = json!({"phase": "Running", "startedAt": self.now(), "finishedAt": null});
        self.patch(&json!({"operation": {"sync": {}}, "status": {"operationState": state}}));
    }

    fn finish_sync(&mut self) {
        let state = json!({"phase": "Succeeded", "finishedAt": self.now()});
        self.patch(&json!({"operation": null, "status": {"operationState": state}}));
    }

    fn entry(&mut self, name: &str, before: impl Into<Value>, after: impl Into<Value>) -> Entry {
        self.seq += 1;
        let change = Change {
            path: Path::of(["data", "a"]),
            before: before.into(),
            after: after.into(),
            declared: true,
        };
        Entry {
            seq: Some(self.seq),
            time: self.now(),
            writer: Some(Writer::Other),
            action: Action::Update,
            drift: true,
            object: ResourceKey {
                group: "",
                kind: "ConfigMap",
                namespace: "shop",
                name,
            }
            .into(),
            changes: vec![change],
            ..Entry::default()
        }
    }

    fn read(&mut self, entry: &Entry) {
        self.tracker.see_entry(entry, self.now());
    }

    fn edit(&mut self, before: u64, after: u64) {
        let entry = self.entry("c0", before, after);
        self.read(&entry);
    }

    fn step(&mut self) -> Step {
        self.tracker.step(&self.settings, self.now())
    }

    fn pass(&mut self, millis: u64) {
        let end = self.clock + millis;
        loop {
            match self.step() {
                Step::Signal(reason) => {
                    self.tracker.signalled(&reason, &self.settings, self.now());
                    self.signals.push((self.clock, reason));
                    self.report(self.live_status);
                }
                _ if self.clock == end => return,
                Step::WaitUntil(due) => self.clock = end.min(between(self.start, due).as_millis().try_into().unwrap()),
                Step::Rest => self.clock = end,
            }
        }
    }

    /// The times of all signals, after an hour more.
    fn signal_times(&mut self) -> Vec<u64> {
        self.pass(3_600_000);
        self.signals.iter().map(|(time, _)| *time).collect()
    }
}

const NONE: [u64; 0] = [];

#[test]
fn a_missed_change_gets_one_signal_after_the_grace() {
    let mut scene = Scene::new();
    scene.live_status = "OutOfSync";
    scene.edit(1, 2);
    assert_eq!(scene.tracker.oldest_unnoticed_seq(), Some(1));
    assert_eq!(scene.signal_times(), [300]);
    assert!(matches!(&scene.signals[0].1, Reason::Change(object) if object.name == "c0"));
    assert_eq!(scene.tracker.oldest_unnoticed_seq(), None);
}

#[test]
fn rest_and_writes_that_are_no_drift_get_none() {
    let mut scene = Scene::new();
    let undeclared = Entry {
        drift: false,
        ..scene.entry("c0", 1, 2)
    };
    let unlisted = scene.entry("other", 1, 2);
    scene.read(&undeclared);
    scene.read(&unlisted);
    assert_eq!(scene.signal_times(), NONE);
}

#[test]
fn a_change_that_argo_cd_showed_and_healed_before_its_entry_settled_gets_none() {
    let mut scene = Scene::new();
    let entry = scene.entry("c0", 1, 2);
    for status in ["OutOfSync", "Synced"] {
        scene.pass(50);
        scene.report(status);
    }
    scene.read(&entry);
    assert_eq!(scene.signal_times(), NONE);
}

#[test]
fn argo_cds_own_lag_is_learnt_only_from_what_no_request_caused() {
    let requested = json!({"metadata": {"annotations": {names::REFRESH: "normal"}}});
    for (is_answer, lag) in [(false, Some(Duration::from_millis(900))), (true, None)] {
        let mut scene = Scene::new();
        scene.edit(1, 2);
        scene.patch(&requested);
        scene.pass(900);
        scene.app["status"]["resources"][0]["status"] = "OutOfSync".into();
        scene.patch(&if is_answer {
            json!({"metadata": {"annotations": null}})
        } else {
            json!({})
        });
        assert_eq!(
            (scene.tracker.take_lag(), scene.tracker.oldest_unnoticed_seq()),
            (lag, None)
        );
    }
}

#[test]
fn a_later_sync_of_the_object_answers_a_replayed_entry() {
    let mut scene = Scene::new();
    let heal = Entry {
        writer: Some(Writer::ArgoCd),
        drift: false,
        ..scene.entry("c0", 2, 1)
    };
    scene.edit(1, 2);
    scene.read(&heal);
    assert_eq!(scene.tracker.oldest_unnoticed_seq(), None);
    // An earlier sync answers nothing, in whichever order the two were settled.
    scene.pass(10);
    scene.edit(1, 2);
    scene.read(&heal);
    assert_eq!(scene.signal_times()[0], 310);
}

#[test]
fn a_late_synced_from_before_the_change_hides_nothing() {
    let mut scene = Scene::new();
    scene.report("OutOfSync");
    scene.pass(1000);
    scene.edit(1, 2);
    scene.pass(10);
    scene.report("Synced");
    assert_eq!(scene.signal_times()[0], 1300);
}

#[test]
fn a_change_put_back_by_hand_is_signalled_only_if_missed() {
    for (noticed, expected) in [(true, &[][..]), (false, &[5300])] {
        let mut scene = Scene::new();
        scene.edit(1, 2);
        scene.report("OutOfSync");
        scene.edit(2, 3);
        scene.pass(5000);
        // Under server-side apply, the first edit took the field out of Argo CD's record.
        let restore = Entry {
            drift: false,
            ..scene.entry("c0", 3, 1)
        };
        if noticed {
            scene.report("Synced");
        }
        scene.read(&restore);
        assert_eq!(scene.signal_times(), expected);
    }
}

#[test]
fn redacted_values_are_never_taken_for_a_restore() {
    let mut scene = Scene::new();
    for _ in 0..2 {
        let entry = scene.entry("c0", "[redacted]", "[redacted]");
        scene.read(&entry);
        scene.report("OutOfSync");
        scene.pass(1000);
    }
    let entry = scene.entry("c0", "[redacted]", "[redacted]");
    scene.read(&entry);
    assert_eq!(scene.signal_times(), NONE);
}

#[test]
fn a_signal_that_meets_a_stale_cache_is_repeated_and_then_backs_off() {
    let mut scene = Scene::new();
    scene.edit(0, 1);
    scene.pass(5000);
    for value in 1..=600 {
        scene.edit(value, value + 1);
        scene.pass(1000);
    }
    let seconds: Vec<_> = scene.signal_times().iter().map(|time| time / 1000).collect();
    assert_eq!(seconds, [0, 1, 3, 7, 15, 31, 63, 127, 255, 435, 615]);
}

#[test]
fn a_noisy_object_does_not_delay_its_neighbour() {
    let mut scene = Scene::new();
    for value in 0..70 {
        scene.edit(value, value + 1);
        scene.pass(1000);
    }
    let entry = scene.entry("c1", 1, 2);
    let earlier = scene.signals.len();
    scene.read(&entry);
    assert_eq!(scene.signal_times()[earlier], 70_300);
}

#[test]
fn the_last_finalizer_of_a_deleted_object_is_a_change_too() {
    let mut scene = Scene::new();
    let deletion = Entry {
        action: Action::Delete,
        changes: Vec::new(),
        ..scene.entry("c0", 1, 1)
    };
    scene.read(&deletion);
    scene.pass(60_000);
    scene.live_status = "OutOfSync";
    let finalizer = Entry {
        drift: false,
        ..scene.entry("c0", 1, 2)
    };
    scene.read(&finalizer);
    assert_eq!(scene.signal_times(), [300, 1300, 3300, 60_300]);
}

#[test]
fn a_signal_waits_for_whatever_is_in_its_way() {
    let error = json!([{"type": "ComparisonError"}]);
    for (obstacle, removal) in [
        (
            json!({"metadata": {"annotations": {names::REFRESH: "hard"}}}),
            json!({"metadata": {"annotations": null}}),
        ),
        (
            json!({"metadata": {"annotations": {names::SKIP_RECONCILE: "true"}}}),
            json!({"metadata": {"annotations": null}}),
        ),
        (json!({"operation": {"sync": {}}}), json!({"operation": null})),
        (
            json!({"status": {"conditions": error}}),
            json!({"status": {"conditions": null}}),
        ),
    ] {
        let mut scene = Scene::new();
        scene.patch(&obstacle);
        scene.edit(1, 2);
        scene.pass(60_000);
        scene.patch(&removal);
        assert!((60_000..=60_300).contains(&scene.signal_times()[0]), "{obstacle}");
    }
}

#[test]
fn one_signal_is_in_flight_and_a_write_during_it_gets_another() {
    let mut scene = Scene::new();
    scene.edit(1, 2);
    scene.clock = 300;
    let Step::Signal(reason) = scene.step() else {
        panic!("no signal")
    };
    scene.tracker.signalled(&reason, &scene.settings, scene.now());
    let entry = scene.entry("c1", 1, 2);
    scene.read(&entry);
    // The watch has yet to show the signal, and then Argo CD is slow.
    scene.pass(5000);
    scene.patch(&json!({"metadata": {"annotations": {names::REFRESH: "normal"}}}));
    scene.pass(5000);
    scene.report("OutOfSync");
    assert_eq!(scene.signal_times()[0], 10_300);
}

#[test]
fn a_change_that_cannot_be_signalled_lets_go_of_the_cursor() {
    let mut scene = Scene::new();
    scene.start_sync();
    scene.edit(1, 2);
    scene.pass(3_600_001);
    assert_eq!(scene.tracker.oldest_unnoticed_seq(), None);
}

#[test]
fn changes_to_more_objects_than_are_tracked_are_still_signalled() {
    let mut scene = Scene::new();
    for name in (0..1000).map(|index| format!("unlisted-{index}")).chain(["c0".into()]) {
        let entry = scene.entry(&name, 1, 2);
        scene.read(&entry);
    }
    scene.live_status = "OutOfSync";
    assert_eq!(scene.signal_times(), [300]);
}

#[test]
fn a_sync_that_leaves_the_app_out_of_sync_gets_two_signals_at_most() {
    for (live_status, expected) in [("Synced", &[1000][..]), ("OutOfSync", &[1000, 3000])] {
        let mut scene = Scene::new();
        scene.live_status = live_status;
        scene.report("OutOfSync");
        scene.start_sync();
        scene.finish_sync();
        assert_eq!(scene.signal_times(), expected);
    }
}

#[test]
fn an_edit_that_argo_cd_shows_before_its_entry_settles_is_not_blamed_on_the_sync() {
    let mut scene = Scene::new();
    scene.patch(&json!({"status": {"sync": {"status": "OutOfSync"}}}));
    scene.start_sync();
    scene.finish_sync();
    scene.pass(5000);
    scene.report("OutOfSync");
    scene.pass(100);
    scene.edit(1, 2);
    assert_eq!(scene.signal_times(), [0; 0]);
}

#[test]
fn an_endless_self_heal_is_soon_left_alone() {
    let mut scene = Scene::new();
    scene.live_status = "OutOfSync";
    scene.report("OutOfSync");
    for _ in 0..100 {
        scene.start_sync();
        scene.finish_sync();
        scene.pass(5000);
    }
    assert_eq!(scene.signals.len(), 3);
}

#[test]
fn what_a_sync_could_not_have_fixed_gets_no_signal() {
    let edited = |scene: &mut Scene| {
        scene.edit(1, 2);
        scene.pass(0);
    };
    let dry_run = |scene: &mut Scene| {
        scene.patch(&json!({"status": {"operationState": {"operation": {"sync": {"dryRun": true}}}}}));
    };
    let unpruned = |scene: &mut Scene| {
        scene.app["status"]["resources"][0]["requiresPruning"] = true.into();
        scene.patch(&json!({"status": {"operationState": {"operation": {"sync": {"prune": false}}}}}));
    };
    for cause in [edited as fn(&mut Scene), dry_run, unpruned] {
        let mut scene = Scene::new();
        scene.report("OutOfSync");
        scene.start_sync();
        cause(&mut scene);
        scene.finish_sync();
        assert_eq!(scene.signal_times(), NONE);
    }
}

#[test]
fn a_self_heal_that_an_old_release_put_off_is_signalled_once() {
    for (controller, expected) in [(Value::Null, &[300, 6000][..]), (json!("argocd"), &[300])] {
        let mut scene = Scene::new();
        let sources = json!([{"repoURL": "https://git.example.com/app"}]);
        scene.patch(&json!({"spec": {"sources": sources}, "status": {"controllerNamespace": controller}}));
        scene.start_sync();
        scene.finish_sync();
        scene.live_status = "OutOfSync";
        scene.edit(1, 2);
        assert_eq!(scene.signal_times(), expected);
    }
}

#[test]
fn a_new_leader_signals_only_for_a_recent_sync() {
    for (age, expected) in [(10_000, 2), (600_000, 0)] {
        let mut scene = Scene::new();
        scene.live_status = "OutOfSync";
        scene.report("OutOfSync");
        scene.clock = age;
        scene.tracker = AppTracker::new(captured::view(&scene.app), scene.now());
        assert_eq!(scene.signal_times().len(), expected);
    }
}

#[test]
fn the_timer_is_for_multi_source_apps() {
    let mut scene = Scene::new();
    scene.settings.every = Some(Period::seconds(1000));
    scene.pass(1_500_000);
    scene.patch(&json!({"spec": {"sources": [{"repoURL": "https://git.example.com/app"}]}}));
    assert_eq!(scene.signal_times(), [1_500_000, 2_500_000, 3_500_000, 4_500_000]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..arbitrary::seeded() })]

    #[test]
    fn a_thousand_writes_in_ten_seconds_get_ten_signals_at_most_and_the_last_is_shown(
        values in prop::collection::vec(0..3_u64, 1000),
    ) {
        let mut scene = Scene::new();
        let mut live = 0;
        for value in values.into_iter().chain([0, 3]) {
            if value != live {
                scene.edit(live, value);
                live = value;
                scene.live_status = if value == 0 { "Synced" } else { "OutOfSync" };
            }
            scene.pass(10);
        }
        prop_assert!(scene.signal_times().len() <= 10, "{:?}", scene.signals);
        prop_assert_eq!(&scene.app["status"]["sync"]["status"], "OutOfSync");
    }
}
