//! Lets one entry stand for a controller's like writes, so that a loop cannot fill the ledger.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::entry::Outcome;
use crate::time::between;

/// No entry stands for writes over a longer time. A search looks this far past its end for such entries.
pub(crate) const MAX_RUN_TIME: Duration = Duration::from_hours(1);

/// A settled entry that is not sealed yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LikeWrite {
    pub id: i64,
    pub outcome: Outcome,
    /// How many writes it stands for, and when the first was.
    pub count: i64,
    pub since: Timestamp,
    pub time: Timestamp,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Folding {
    /// Those that now stand for more.
    pub grown: Vec<LikeWrite>,
    pub folded: Vec<i64>,
}

/// `writes` are oldest first. The first `kept` of them stay as they are.
pub(crate) fn fold(writes: &[LikeWrite], kept: usize) -> Folding {
    let mut runs = HashMap::<Outcome, LikeWrite>::new();
    let mut grown = HashMap::new();
    let mut folded = Vec::new();
    for write in writes.iter().skip(kept) {
        let mut run = *write;
        if let Some(earlier) = runs
            .get(&write.outcome)
            .filter(|earlier| between(earlier.since, write.time) < MAX_RUN_TIME)
        {
            run.count += earlier.count;
            run.since = run.since.min(earlier.since);
            folded.push(earlier.id);
            grown.remove(&earlier.id);
            grown.insert(run.id, run);
        }
        runs.insert(run.outcome, run);
    }
    Folding {
        grown: grown.into_values().collect(),
        folded,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(minute: i64, outcome: Outcome) -> LikeWrite {
        let time = Timestamp::from_second(minute * 60).unwrap();
        LikeWrite {
            id: minute,
            outcome,
            count: 1,
            since: time,
            time,
        }
    }

    #[test]
    fn the_newest_stands_for_the_others_of_its_outcome_within_an_hour() {
        let stored = |minute| write(minute, Outcome::Stored);
        let writes = [
            stored(0),
            stored(1),
            write(2, Outcome::Denied),
            stored(3),
            stored(60),
            stored(61),
        ];
        let run = LikeWrite {
            count: 3,
            since: stored(1).time,
            ..stored(60)
        };
        assert_eq!(
            fold(&writes, 1),
            Folding {
                grown: vec![run],
                folded: vec![1, 3]
            }
        );
    }
}
