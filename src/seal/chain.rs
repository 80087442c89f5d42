//! Follows the seals from the oldest to the newest, and says what is wrong with them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Seal;
use super::key::PublicKey;
use super::members::{EntryFault, Tampering};

/// Of entries, and again of seals. The rest are only counted.
pub(crate) const MAX_FAULTS: usize = 1000;

/// One seal, and how the ledger's entries compare with it.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Checked {
    pub number: i64,
    /// None if it or its list cannot be read.
    pub seal: Option<Seal>,
    /// The `cut` that excused missing entries.
    pub cut: Timestamp,
    pub faults: Vec<EntryFault>,
    pub omitted_faults: usize,
    /// How many entries it lists without a digest.
    pub open: usize,
    /// The number and the head of each earlier seal whose own entry it covers.
    pub copies: Vec<(i64, String)>,
}

/// The result of `verify`. Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Verification {
    pub intact: bool,
    pub seals: usize,
    /// How many entries they cover, with those that retention has since deleted.
    pub entries: usize,
    pub found: usize,
    /// Entries that no seal vouches for yet.
    pub unsealed: usize,
    pub last_seal: Option<Seal>,
    pub faults: Vec<EntryFault>,
    pub omitted_faults: usize,
    /// What is wrong with the seals themselves.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

pub(crate) struct Chain {
    trusted: Vec<PublicKey>,
    /// Copies from outside the ledger, that have not been met yet.
    exported: BTreeMap<i64, Seal>,
    heads: BTreeMap<i64, String>,
    last_number: i64,
    /// The first and the last number of each run of seals that is not there.
    holes: Vec<(i64, i64)>,
    strange_keys: BTreeSet<PublicKey>,
    cut: Timestamp,
    faults: BTreeMap<i64, Tampering>,
    result: Verification,
}

impl Chain {
    pub fn new(trusted: Vec<PublicKey>, exported: Vec<Seal>) -> Self {
        let mut chain = Self {
            trusted,
            exported: BTreeMap::new(),
            heads: BTreeMap::new(),
            last_number: 0,
            holes: Vec::new(),
            strange_keys: BTreeSet::new(),
            cut: Timestamp::default(),
            faults: BTreeMap::new(),
            result: Verification::default(),
        };
        for seal in exported {
            if seal.is_intact() {
                chain.check_key(&seal);
                chain.exported.insert(seal.number, seal);
            } else {
                chain.problem(format!("The exported seal {} is not as it was signed", seal.number));
            }
        }
        chain
    }

    fn problem(&mut self, text: String) {
        if self.result.problems.len() < MAX_FAULTS {
            self.result.problems.push(text);
        }
    }

    fn check_key(&mut self, seal: &Seal) {
        if !self.trusted.contains(&seal.key)
            && self.strange_keys.len() < MAX_FAULTS
            && self.strange_keys.insert(seal.key.clone())
        {
            self.problem(format!(
                "Seal {} is signed by another key, {}. If that was this ledger's key, give it with --key",
                seal.number, seal.key.0
            ));
        }
    }

    pub fn add_faults(&mut self, faults: &[EntryFault]) {
        for &EntryFault { id, kind } in faults {
            if self.faults.len() >= MAX_FAULTS {
                self.result.omitted_faults += 1;
            } else if kind != Tampering::Inserted || !self.faults.contains_key(&id) {
                // An entry that was moved is also a stranger in its new place.
                self.faults.insert(id, kind);
            }
        }
    }

    pub fn add(&mut self, checked: Checked) {
        let number = checked.number;
        let follows_last = number == self.last_number + 1;
        if !follows_last {
            self.holes.push((self.last_number + 1, number - 1));
        }
        self.last_number = number;
        self.cut = self.cut.max(checked.cut);
        self.add_faults(&checked.faults);
        self.result.omitted_faults += checked.omitted_faults;
        self.result.unsealed += checked.open;
        let Some(seal) = checked.seal.filter(|seal| seal.number == number && seal.is_intact()) else {
            return self.problem(format!("Seal {number} was altered, so its entries cannot be checked"));
        };
        self.check_key(&seal);
        let previous = self.result.last_seal.as_ref().filter(|last| last.number + 1 == number);
        if previous.is_some_and(|last| (&last.head, last.through) != (&seal.previous, seal.after)) {
            self.problem(format!("Seal {number} does not follow from the seal before it"));
        }
        if let Some(exported) = self
            .exported
            .remove(&number)
            .filter(|exported| exported.head != seal.head)
        {
            self.problem(format!(
                "Seal {number} is not the one that was exported, so the ledger's end was cut off and sealed again. \
                The entries with a seq up to {} may be missing or altered",
                exported.through
            ));
        }
        let is_of_another_chain = |(copied, head): &&(i64, String)| {
            *copied >= number || self.heads.get(copied).is_some_and(|known| known != head)
        };
        if let Some((copied, _)) = checked.copies.iter().find(is_of_another_chain) {
            self.problem(format!(
                "An earlier seal {copied} was deleted, and its entries were sealed again. They may have been altered"
            ));
        }
        self.heads.insert(number, seal.head.clone());
        self.result.seals += 1;
        self.result.entries += seal.entries;
        self.result.found += seal.found;
        self.result.last_seal = Some(seal);
    }

    /// `unsealed` is how many entries have come since the last seal.
    pub fn finish(mut self, unsealed: usize) -> Verification {
        let last = self.result.last_seal.clone().unwrap_or_default();
        for (from, to) in std::mem::take(&mut self.holes)
            .into_iter()
            .filter(|(_, to)| *to >= last.first)
        {
            self.problem(format!("The seals from {} to {to} were deleted", from.max(last.first)));
        }
        if self.cut > last.cut {
            self.problem("No seal vouches for where retention has cut".into());
        }
        match self.exported.pop_last() {
            Some((number, seal)) if number > self.last_number => self.problem(format!(
                "The ledger's end was cut off: it has {} seals, and there is a copy of seal {number}. \
                The entries with a seq from {} to {} may be missing or altered",
                self.last_number,
                last.through + 1,
                seal.through
            )),
            Some((number, _)) if number < last.first => {
                self.result.notes.push(format!(
                    "Retention has deleted seal {number}, so that copy proves nothing"
                ));
            }
            _ => {}
        }
        let faults: Vec<_> = self
            .faults
            .into_iter()
            .map(|(id, kind)| EntryFault { id, kind })
            .collect();
        Verification {
            intact: faults.is_empty() && self.result.problems.is_empty(),
            unsealed: self.result.unsealed + unsealed,
            faults,
            ..self.result
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seal::key::SigningKey;

    fn seals(key: &SigningKey, count: i64, first: i64) -> Vec<Seal> {
        let next = |last: &Seal| {
            let seal = Seal {
                number: last.number + 1,
                after: last.through,
                through: last.through + 10,
                previous: last.head.clone(),
                first,
                ..Seal::default()
            };
            Some(seal.signed(key))
        };
        std::iter::successors(Some(Seal::default()), next)
            .skip(1)
            .take(count.try_into().unwrap())
            .collect()
    }

    fn problems(key: &SigningKey, seals: &[&Seal], exported: &[&Seal]) -> String {
        let mut chain = Chain::new(vec![key.public()], exported.iter().copied().cloned().collect());
        for seal in seals {
            chain.add(Checked {
                number: seal.number,
                seal: Some((*seal).clone()),
                ..Checked::default()
            });
        }
        chain.finish(0).problems.join("; ")
    }

    #[test]
    fn each_way_to_change_the_chain_is_named() {
        let key = SigningKey::generate().unwrap();
        let [a, b, c] = &seals(&key, 3, 1)[..] else { panic!() };
        let trimmed = seals(&key, 3, 2);
        let forged = b.clone().signed(&SigningKey::generate().unwrap());
        let edited = Seal {
            through: 15,
            ..b.clone()
        };
        assert_eq!(problems(&key, &[a, b, c], &[b]), "");
        assert_eq!(problems(&key, &[&trimmed[1], &trimmed[2]], &[&trimmed[0]]), "");
        let cases: [(&[&Seal], &[&Seal], &str); 7] = [
            (&[b, c], &[], "from 1 to 1 were deleted"),
            (&[a, c], &[], "from 2 to 2 were deleted"),
            (&[a, &edited, c], &[], "Seal 2 was altered"),
            (&[a, &forged], &[], "another key"),
            (&[a, &trimmed[1]], &[], "does not follow"),
            (&[a], &[c], "from 11 to 30"),
            (&[a, b], &[&trimmed[1]], "not the one that was exported"),
        ];
        for (present, exported, words) in cases {
            assert!(problems(&key, present, exported).contains(words), "{words}");
        }
    }
}
