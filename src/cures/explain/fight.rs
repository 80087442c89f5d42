//! Finds a writer that changes a field back each time that a sync has set it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::argocd::ResourceKey;
use crate::entry::{Action, Entry, Outcome, summary};
use crate::fields::Path;
use crate::time::between;

const MIN_ROUNDS: u32 = 3;
/// Twice the longest time that self-heal waits. With no round for this long, the fight is over.
const MAX_PAUSE: Duration = Duration::from_mins(10);

/// The times that a sync undid one writer's change to one path.
#[derive(Clone, Copy)]
struct Rounds {
    count: u32,
    first: Timestamp,
    last: Timestamp,
}

/// A sentence on the resource's busiest fight that is still going on. `entries` are its own, newest first.
pub(crate) fn describe(key: ResourceKey, entries: &[Entry], now: Timestamp) -> Option<String> {
    let mut last_writers = BTreeMap::<&Path, String>::new();
    let mut fights = BTreeMap::<(String, &Path), Rounds>::new();
    let is_stored = |entry: &&Entry| {
        entry.action == Action::Update && !matches!(entry.outcome, Outcome::Denied | Outcome::NotStored)
    };
    for entry in entries.iter().rev().filter(is_stored) {
        for path in entry.changes.iter().map(|change| &change.path) {
            if !entry.comes_from_git() {
                last_writers.insert(path, summary::who(entry).unwrap_or_default());
            } else if let Some(writer) = last_writers.remove(path) {
                let fresh = Rounds {
                    count: 0,
                    first: entry.time,
                    last: entry.time,
                };
                let rounds = fights.entry((writer, path)).or_insert(fresh);
                if between(rounds.last, entry.time) > MAX_PAUSE {
                    *rounds = fresh;
                }
                rounds.count += 1;
                rounds.last = entry.time;
            }
        }
    }
    fights.retain(|_, rounds| rounds.count >= MIN_ROUNDS && between(rounds.last, now) <= MAX_PAUSE);
    let ((writer, path), Rounds { count, first, last }) = fights.into_iter().max_by_key(|(_, rounds)| rounds.count)?;
    let seconds = (last.duration_since(first).as_secs() / i64::from(count - 1)).max(1);
    Some(format!(
        "{writer} is fighting self-heal over {path} of {key}: syncs have undone its change {count} times since {}, \
         about once in {:#}. Stop that writer, or take the field out of git.",
        summary::time(first),
        SignedDuration::from_secs(seconds),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::argocd::Writer;
    use crate::entry::{Change, ObjectRef};

    /// Each letter is a write, 10 s after the one before: `o` an operator's, `d` a denied one, and `s` a sync's.
    fn described(writes: &str, seconds_later: i64) -> Option<String> {
        let time = |index: usize| Timestamp::from_second(i64::try_from(index).unwrap() * 10).unwrap();
        let entry = |(index, letter)| Entry {
            time: time(index),
            action: Action::Update,
            outcome: if letter == 'd' {
                Outcome::Denied
            } else {
                Outcome::Stored
            },
            user: Some("system:serviceaccount:keda:operator".into()),
            writer: Some(if letter == 's' { Writer::ArgoCd } else { Writer::Other }),
            changes: vec![Change::at(Path::of(["spec", "replicas"]))],
            ..Entry::default()
        };
        let entries: Vec<_> = writes.char_indices().rev().map(entry).collect();
        let now = time(writes.len()) + SignedDuration::from_secs(seconds_later);
        describe(ObjectRef::default().key(), &entries, now)
    }

    #[test]
    fn a_fight_is_named_by_its_writer_its_path_and_its_rate() {
        let said = described("osososos", 0).unwrap();
        for words in ["sa:keda:operator", "spec.replicas", "4 times", "once in 20s"] {
            assert!(said.contains(words), "{said}");
        }
    }

    #[test]
    fn a_few_heals_denied_writes_commits_and_an_old_fight_are_none() {
        for (writes, seconds_later) in [("osos", 0), ("dsdsds", 0), ("ossss", 0), ("ososos", 700)] {
            assert_eq!(described(writes, seconds_later), None, "{writes}");
        }
    }
}
