//! Settling against a model of one object: real reviews in, the truth known.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::tracker::Tracker;
use super::{GetResult, GetTimes, LastKnownState, Settled, Sight, Unsettled};
use crate::entry::{Entry, Outcome, Role};
use crate::fields::{DigestKey, Object, arbitrary};
use crate::testing::{ALICE, Case, config_map, synced};

const BOB: &str = "bob@example.com";

struct World {
    case: Case,
    /// Null once it is deleted.
    object: Value,
    tracker: Tracker,
    heads: BTreeMap<String, LastKnownState>,
    ledger: BTreeMap<i64, Settled>,
    gaps: usize,
    downtimes: Vec<std::ops::RangeInclusive<Timestamp>>,
    gets: usize,
    may_get: bool,
    ids: i64,
}

impl World {
    fn new() -> Self {
        let (tracker, heads, ledger) = Default::default();
        let object = synced(config_map(&json!({"declared": "0"})));
        Self {
            case: Case::new(),
            object,
            tracker,
            heads,
            ledger,
            gaps: 0,
            downtimes: Vec::new(),
            gets: 0,
            may_get: true,
            ids: 0,
        }
    }

    fn edited(&self, key: &str, value: &str) -> Value {
        let mut new = self.object.clone();
        new["data"][key] = value.into();
        new
    }

    /// The review of a write, which is not stored by this.
    fn attempt(&mut self, user: &str, new: &Value) -> i64 {
        self.load(self.review(user, new))
    }

    fn review(&self, user: &str, new: &Value) -> Entry {
        self.case.validate(user, &self.object, new).entries.remove(0)
    }

    fn load(&mut self, entry: Entry) -> i64 {
        self.ids += 1;
        self.ledger.insert(
            self.ids,
            Settled {
                id: self.ids,
                ..Settled::default()
            },
        );
        let outcome = entry.outcome;
        let evidence = entry.evidence;
        let entries = vec![Unsettled {
            id: self.ids,
            time: entry.time,
            outcome,
            drift: entry.drift,
            evidence,
        }];
        let known = |uid: String| Some((uid.clone(), self.heads.get(&uid)?.clone()));
        let heads = self
            .tracker
            .unknown_uids(&entries)
            .into_iter()
            .filter_map(known)
            .collect();
        self.tracker.add(entries, heads);
        self.ids
    }

    fn store(&mut self, mut new: Value) {
        let version: u64 = self.object["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        if !new.is_null() {
            new["metadata"]["resourceVersion"] = (version + 1).to_string().into();
        }
        self.object = new;
    }

    fn write(&mut self, user: &str, key: &str, value: &str) -> i64 {
        let new = self.edited(key, value);
        let id = self.attempt(user, &new);
        self.store(new);
        id
    }

    fn pass(&mut self, millis: i64) {
        let end: Timestamp = self.case.now + SignedDuration::from_millis(millis);
        while self.case.now < end {
            self.case.now += SignedDuration::from_millis(50);
            let now = self.case.now;
            let times = GetTimes {
                sent: now,
                answered: now,
            };
            for (uid, _) in self.tracker.take_due_gets(now, 10, |_| false) {
                let attempts = self.tracker.object(&uid).unwrap();
                let text = self.object.to_string();
                self.gets += 1;
                match Object::parse(&text) {
                    _ if !self.may_get => attempts.note_result(times, GetResult::Unavailable),
                    Ok(object) => attempts.note_object(times, &object, &DigestKey::default()),
                    Err(_) => attempts.note_result(times, GetResult::Gone),
                }
            }
            let settlement = self
                .tracker
                .step(
                    now,
                    &Sight {
                        reported_until: now,
                        gaps: self.downtimes.clone(),
                    },
                )
                .base;
            self.ledger
                .extend(settlement.settled.iter().map(|settled| (settled.id, *settled)));
            self.ledger.retain(|id, _| !settlement.folded.contains(id));
            self.heads.extend(settlement.heads);
            self.gaps += settlement.gaps.len();
        }
    }

    fn outcome(&self, id: i64) -> Outcome {
        self.ledger[&id].outcome
    }
}

#[test]
fn a_burst_is_settled_with_one_get() {
    let mut world = World::new();
    let ids: Vec<_> = (1..=50)
        .map(|n| world.write(ALICE, "declared", &n.to_string()))
        .collect();
    world.pass(150);
    assert!(ids.iter().all(|id| world.outcome(*id) == Outcome::Stored));
    assert_eq!((world.gets, world.tracker.held()), (1, 0));
}

#[test]
fn the_api_servers_retry_folds_into_the_entry_that_was_stored() {
    let mut world = World::new();
    let lost = world.attempt(ALICE, &world.edited("a", "1"));
    let won = world.write(BOB, "b", "1");
    let retried = world.write(ALICE, "a", "1");
    world.pass(4000);
    assert_eq!(
        (world.outcome(won), world.outcome(retried)),
        (Outcome::Stored, Outcome::Stored)
    );
    assert_eq!((world.ledger[&retried].retries, world.ledger.get(&lost)), (1, None));
}

#[test]
fn a_write_that_never_comes_is_written_off_and_a_slow_one_is_corrected() {
    let mut world = World::new();
    let slow = world.edited("a", "1");
    let id = world.attempt(ALICE, &slow);
    world.pass(2000);
    assert_eq!(world.outcome(id), Outcome::Pending);
    world.pass(8000);
    assert_eq!(world.outcome(id), Outcome::NotStored);
    world.store(slow);
    world.pass(30_000);
    assert_eq!((world.outcome(id), world.tracker.held()), (Outcome::Stored, 0));
}

#[test]
fn a_version_that_did_not_move_can_be_written_to_much_later() {
    let mut world = World::new();
    let refused = world.attempt(ALICE, &world.edited("a", "1"));
    world.pass(60_000);
    let stored = world.write(BOB, "a", "1");
    world.pass(200);
    assert_eq!(
        (world.outcome(refused), world.outcome(stored), world.gaps),
        (Outcome::NotStored, Outcome::Stored, 0)
    );
}

#[test]
fn two_users_who_asked_for_the_same_cannot_be_told_apart() {
    let mut world = World::new();
    let ids = [
        world.attempt(ALICE, &world.edited("a", "1")),
        world.write(BOB, "a", "1"),
    ];
    world.pass(4000);
    assert_eq!(ids.map(|id| world.outcome(id)), [Outcome::Unknown; 2]);
}

#[test]
fn only_an_unseen_change_to_a_declared_field_is_a_gap() {
    let mut world = World::new();
    for (unseen, gaps) in [("undeclared", 0), ("declared", 1)] {
        let before = world.write(ALICE, "before", unseen);
        world.store(world.edited(unseen, "unseen"));
        let after = world.write(ALICE, "after", unseen);
        world.pass(4000);
        assert_eq!(
            (world.outcome(before), world.outcome(after), world.gaps),
            (Outcome::Stored, Outcome::Stored, gaps)
        );
    }
}

#[test]
fn what_a_new_default_changes_without_a_write_is_no_gap() {
    let mut world = World::new();
    world.object["metadata"]["generation"] = 1.into();
    world.write(ALICE, "a", "1");
    world.pass(200);
    world.object = world.edited("declared", "defaulted on reading");
    world.write(ALICE, "a", "2");
    world.pass(4000);
    assert_eq!(world.gaps, 0);
}

#[test]
fn a_mutations_entry_shares_the_fate_of_its_own_write_only() {
    let mut world = World::new();
    let refused = world.edited("a", "pruned");
    let mut mutation = world.review(ALICE, &refused);
    mutation.evidence.as_mut().unwrap().role = Role::Rider;
    let ids = [
        world.load(mutation),
        world.attempt(ALICE, &refused),
        world.write(ALICE, "a", "unpruned"),
    ];
    world.pass(4000);
    assert_eq!(
        ids.map(|id| world.outcome(id)),
        [Outcome::NotStored, Outcome::NotStored, Outcome::Stored]
    );
}

#[test]
fn an_entry_that_another_replica_overtook_is_not_called_lost() {
    let mut world = World::new();
    let new = world.edited("a", "1");
    let held_up = world.review(ALICE, &new);
    world.store(new);
    world.pass(100);
    world.write(BOB, "b", "1");
    world.pass(200);
    let id = world.load(held_up);
    world.pass(4000);
    assert_eq!(world.outcome(id), Outcome::Unknown);
}

#[test]
fn an_edit_that_may_have_been_reverted_during_downtime_is_not_called_lost() {
    let mut world = World::new();
    let before = world.object.clone();
    let id = world.write(ALICE, "declared", "1");
    world.store(before);
    world.downtimes.push(world.case.now..=world.case.now);
    world.pass(4000);
    assert_eq!(world.outcome(id), Outcome::Unknown);
}

#[test]
fn a_denial_that_may_have_come_too_late_is_settled_like_any_write() {
    for is_stored in [false, true] {
        let mut world = World::new();
        let new = world.edited("declared", "1");
        let id = world.load(Entry {
            outcome: Outcome::Denied,
            ..world.review(ALICE, &new)
        });
        if is_stored {
            world.store(new);
        }
        world.pass(4000);
        assert_eq!(
            world.outcome(id),
            if is_stored { Outcome::Stored } else { Outcome::Denied }
        );
    }
}

#[test]
fn without_gets_the_next_review_settles_and_the_last_write_is_unknown() {
    let mut world = World {
        may_get: false,
        ..World::new()
    };
    let ids = [world.write(ALICE, "a", "1"), world.write(ALICE, "a", "2")];
    world.pass(10_000);
    assert_eq!(ids.map(|id| world.outcome(id)), [Outcome::Stored, Outcome::Unknown]);
}

/// Each round, some writers race and at most one wins. A write to the status may win instead.
fn rounds() -> impl Strategy<Value = Vec<(Vec<usize>, usize, i64)>> {
    let keys = prop::collection::vec(0..3_usize, 1..4);
    prop::collection::vec(
        (keys, 0..4_usize, prop::sample::select(vec![0, 0, 100, 1000, 5000])),
        1..8,
    )
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn exactly_the_stored_writes_are_called_stored(rounds in rounds(), is_deleted: bool) {
        let mut world = World::new();
        let mut stored = Vec::new();
        for (keys, winner, pause) in rounds {
            let race = |(writer, key): (usize, &usize)| {
                let new = world.edited(["declared", "a", "b"][*key], &format!("{}", world.ids + 1));
                (world.attempt([ALICE, BOB][writer % 2], &new), new)
            };
            let attempts: Vec<_> = keys.iter().enumerate().map(race).collect();
            stored.extend(attempts.get(winner).map(|(id, _)| *id));
            world.store(attempts.get(winner).map_or_else(|| world.object.clone(), |(_, new)| new.clone()));
            world.pass(pause);
        }
        if is_deleted {
            stored.push(world.attempt(ALICE, &Value::Null));
            world.store(Value::Null);
        }
        world.pass(4000);
        for (id, settled) in &world.ledger {
            prop_assert_eq!(settled.outcome, if stored.contains(id) { Outcome::Stored } else { Outcome::NotStored });
        }
        prop_assert_eq!((world.ledger.len(), world.gaps), (usize::try_from(world.ids).unwrap(), 0));
    }
}
