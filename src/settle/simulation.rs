//! Replicas, delays, crashes and the API server around the tracker, all in one thread and from one seed.
//!
//! The API server retries a request that loses a race, through any replica. A replica's entries reach the ledger in
//! order but late, and a crash loses them. While no replica answers, writes pass unseen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{GetTimes, LastKnownState, Sight, Tracker, Unsettled};
use crate::entry::{Entry, Outcome};
use crate::fields::{DigestKey, Object};
use crate::testing::{Case, config_map, synced};

const SEEDS: u64 = 300;
/// All times are in milliseconds.
const TICK: i64 = 20;
const BUSY_TIME: i64 = 20_000;
const END: i64 = 120_000;

fn time(millis: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_millis(1_000_000 + millis)
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

struct Dice {
    seed: u64,
    throws: u64,
}

impl Dice {
    fn below(&mut self, sides: usize) -> usize {
        self.throws += 1;
        usize::try_from(DigestKey::default().of((self.seed, self.throws)).0 % sides as u64).unwrap()
    }

    fn one_in(&mut self, sides: usize) -> bool {
        self.below(sides) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

#[derive(Clone)]
struct Request {
    number: usize,
    user: &'static str,
    key: &'static str,
    value: String,
}

/// An admitted try of a request, on its way to etcd.
struct Try {
    request: Request,
    object: Value,
    arrives: i64,
}

struct Replica {
    /// How long its commits take.
    delay: i64,
    skew: i64,
    /// With when each was queued, and its request.
    queue: VecDeque<(i64, usize, Entry)>,
    /// By its own clock.
    report: i64,
    /// It neither answers nor commits before then.
    dead_until: i64,
    /// It answers, but cannot reach the ledger before then.
    cut_off_until: i64,
}

struct Row {
    request: usize,
    version: u64,
    entry: Entry,
    is_settled: bool,
}

struct World {
    dice: Dice,
    now: i64,
    case: Case,
    object: Value,
    tries: Vec<Try>,
    requests: usize,
    /// With the version that each was stored on.
    stored_requests: BTreeMap<usize, u64>,
    replicas: Vec<Replica>,
    has_faults: bool,
    ledger: BTreeMap<i64, Row>,
    last_id: i64,
    heads: BTreeMap<String, LastKnownState>,
    sight: Sight,
    tracker: Tracker,
    /// When each was sent and when it is answered, with the object as it was in between.
    gets: VecDeque<(i64, i64, String)>,
    leaderless_until: i64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut dice = Dice { seed, throws: 0 };
        let replicas = (0..=dice.below(3)).map(|_| Replica {
            delay: dice.pick(&[0, 0, 60, 400, 2500]),
            skew: dice.pick(&[-20, 0, 20]),
            queue: VecDeque::new(),
            report: -100,
            dead_until: 0,
            cut_off_until: 0,
        });
        let mut replicas: Vec<_> = replicas.collect();
        // A lone replica shares its machine's clock with the leader.
        if let [only] = &mut replicas[..] {
            only.skew = 0;
        }
        Self {
            replicas,
            has_faults: !seed.is_multiple_of(3),
            dice,
            now: 0,
            case: Case::new(),
            object: synced(config_map(&json!({"declared": "0", "other": "0"}))),
            tries: Vec::new(),
            requests: 0,
            stored_requests: BTreeMap::new(),
            ledger: BTreeMap::new(),
            last_id: 0,
            heads: BTreeMap::new(),
            sight: Sight::default(),
            tracker: Tracker::default(),
            gets: VecDeque::new(),
            leaderless_until: 0,
        }
    }

    fn run(&mut self) {
        while self.now < END {
            if self.now < BUSY_TIME {
                self.make_requests();
                self.make_faults();
            }
            self.store();
            self.commit_and_report();
            if self.now >= self.leaderless_until {
                self.settle();
            }
            self.check(false);
            self.now += if self.now < BUSY_TIME { TICK } else { TICK * 10 };
        }
        self.check(true);
    }

    fn make_requests(&mut self) {
        for _ in 0..if self.dice.one_in(60) {
            1 + self.dice.below(3)
        } else {
            0
        } {
            self.requests += 1;
            // Some set a value back to what it was.
            let value = if self.dice.one_in(4) { 0 } else { self.requests };
            let request = Request {
                number: self.requests,
                user: self.dice.pick(&["ann", "bob", "cy"]),
                key: self.dice.pick(&["declared", "other"]),
                value: value.to_string(),
            };
            self.admit(request);
        }
    }

    fn admit(&mut self, request: Request) {
        let mut object = self.object.clone();
        object["data"][request.key] = request.value.as_str().into();
        if object == self.object {
            return;
        }
        let manager = format!("{}-{}", request.user, request.number);
        object["metadata"]["managedFields"] = json!([{"manager": manager, "operation": "Update", "fieldsV1": {}}]);
        let chosen = self.dice.below(self.replicas.len());
        let replica = &mut self.replicas[chosen];
        if self.now >= replica.dead_until {
            self.case.now = time(self.now + replica.skew);
            let entry = self
                .case
                .validate(request.user, &self.object, &object)
                .entries
                .remove(0);
            replica.queue.push_back((self.now, request.number, entry));
        }
        // Another webhook refuses some, and holds up others.
        if !self.dice.one_in(8) {
            let arrives = self.now + self.dice.pick(&[0, 0, 0, TICK, TICK, 200, 6000]);
            self.tries.push(Try {
                request,
                object,
                arrives,
            });
        }
    }

    fn store(&mut self) {
        let now = self.now;
        let arrived: Vec<_> = self.tries.extract_if(.., |it| it.arrives <= now).collect();
        for Try { request, object, .. } in arrived {
            if object["metadata"]["resourceVersion"] == self.object["metadata"]["resourceVersion"] {
                self.stored_requests.insert(request.number, version(&object));
                self.advance(object);
            } else if !self.dice.one_in(4) {
                self.admit(request);
            }
        }
        // A write to the status reaches no webhook.
        if self.now < BUSY_TIME && self.dice.one_in(200) {
            self.advance(self.object.clone());
        }
    }

    fn advance(&mut self, mut object: Value) {
        object["metadata"]["resourceVersion"] = (version(&object) + 1).to_string().into();
        self.object = object;
    }

    fn make_faults(&mut self) {
        if !self.has_faults || !self.dice.one_in(300) {
            return;
        }
        let until = self.now + self.dice.pick(&[500, 4000, 12_000, 25_000]);
        let chosen = self.dice.below(self.replicas.len());
        let replica = &mut self.replicas[chosen];
        match self.dice.below(3) {
            0 => {
                replica.queue.clear();
                replica.dead_until = replica.dead_until.max(until);
            }
            1 => replica.cut_off_until = replica.cut_off_until.max(until),
            _ => {
                self.leaderless_until = self.leaderless_until.max(until);
                self.tracker = Tracker::default();
                self.gets.clear();
                let presumed = self.unsettled(|row| row.is_settled && row.entry.evidence.is_some());
                let heads = self.heads.clone().into_iter().collect();
                self.tracker.add_presumed_lost(presumed, heads);
            }
        }
    }

    fn commit_and_report(&mut self) {
        let now = self.now;
        for replica in &mut self.replicas {
            if now < replica.dead_until.max(replica.cut_off_until) {
                continue;
            }
            // After a crash, its successor retires it with a gap.
            if std::mem::take(&mut replica.dead_until) > 0 {
                self.sight.gaps.push(time(replica.report)..=time(now));
            }
            while let Some((_, request, entry)) = replica
                .queue
                .pop_front_if(|(queued, ..)| *queued + replica.delay <= now)
            {
                self.last_id += 1;
                let version = entry.evidence.as_ref().unwrap().version;
                self.ledger.insert(
                    self.last_id,
                    Row {
                        request,
                        version,
                        entry,
                        is_settled: false,
                    },
                );
            }
            let committed_until = replica.queue.front().map_or(now, |(queued, ..)| *queued) - 1;
            replica.report = committed_until + replica.skew;
        }
    }

    fn unsettled(&self, is_wanted: impl Fn(&Row) -> bool) -> Vec<Unsettled> {
        let wanted = self.ledger.iter().filter(|(_, row)| is_wanted(row));
        let unsettled = |(id, Row { entry, .. }): (&i64, &Row)| Unsettled {
            id: *id,
            time: entry.time,
            outcome: entry.outcome,
            drift: entry.drift,
            evidence: entry.evidence.clone(),
        };
        wanted.map(unsettled).collect()
    }

    fn settle(&mut self) {
        let now = time(self.now);
        let reports: Vec<_> = self.replicas.iter().map(|replica| time(replica.report)).collect();
        self.sight.set_reports(&reports, now);
        if self.last_id > self.tracker.last_id() {
            let mut entries = self.unsettled(|row| !row.is_settled);
            entries.retain(|entry| entry.id > self.tracker.last_id());
            let known = |uid: String| Some((uid.clone(), self.heads.get(&uid)?.clone()));
            let heads = self
                .tracker
                .unknown_uids(&entries)
                .into_iter()
                .filter_map(known)
                .collect();
            self.tracker.add(entries, heads);
        }
        let millis = self.now;
        while let Some((sent, answered, text)) = self.gets.pop_front_if(|(_, answered, _)| *answered <= millis) {
            if let Some(attempts) = self.tracker.object("cm-1") {
                let times = GetTimes {
                    sent: time(sent),
                    answered: time(answered),
                };
                attempts.note_object(times, &Object::parse(&text).unwrap(), &DigestKey::default());
            }
        }

        let settlement = self.tracker.step(now, &self.sight);
        for settled in &settlement.base.settled {
            let row = self.ledger.get_mut(&settled.id).unwrap();
            row.is_settled = true;
            row.entry.outcome = settled.outcome;
            row.entry
                .evidence
                .take_if(|_| !settlement.presumed.contains(&settled.id));
        }
        for id in &settlement.confirmed {
            self.ledger.get_mut(id).unwrap().entry.evidence = None;
        }
        self.ledger.retain(|id, _| !settlement.base.folded.contains(id));
        self.heads.extend(settlement.base.heads);

        if self.gets.is_empty() && !self.tracker.take_due_gets(now, 1, |_| false).is_empty() {
            let answered = self.now + self.dice.pick(&[TICK, TICK, 300]);
            self.gets.push_back((self.now, answered, self.object.to_string()));
        }
    }

    /// An entry may be called not stored while its slow write is under way, but not in the end.
    fn check(&self, is_over: bool) {
        let mut called_stored = BTreeSet::new();
        for Row { request, entry, .. } in self.ledger.values() {
            if entry.outcome == Outcome::Stored {
                assert!(
                    self.stored_requests.contains_key(request),
                    "{}: request {request} was not stored",
                    self.place()
                );
                assert!(
                    called_stored.insert(request),
                    "{}: request {request} was stored only once",
                    self.place()
                );
            }
            assert!(
                !is_over || entry.outcome != Outcome::Pending,
                "{}: request {request} is pending",
                self.place()
            );
        }
        for row in self
            .ledger
            .values()
            .filter(|row| is_over && row.entry.outcome == Outcome::NotStored)
        {
            let request = row.request;
            assert_ne!(
                self.stored_requests.get(&request),
                Some(&row.version),
                "{}: request {request} was stored",
                self.place()
            );
        }
    }

    fn place(&self) -> String {
        format!("seed {}, at {} ms", self.dice.seed, self.now)
    }
}

#[test]
fn no_outcome_is_ever_wrong() {
    let mut outcomes = BTreeMap::<String, usize>::new();
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        world.run();
        let calm = if world.has_faults { "" } else { "calm " };
        for row in world.ledger.values() {
            *outcomes.entry(format!("{calm}{}", row.entry.outcome)).or_default() += 1;
        }
    }
    // Saying `unknown` of everything would be no mistake, and no use.
    let count = |outcome: &str| outcomes.get(outcome).copied().unwrap_or_default();
    assert!(
        count("calm unknown") * 50 < count("calm stored") && count("unknown") < count("stored"),
        "{outcomes:?}"
    );
    assert!(count("calm not-stored") > 0 && count("unknown") > 0, "{outcomes:?}");
}
