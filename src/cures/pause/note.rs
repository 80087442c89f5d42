//! The pause note: who holds auto-sync off, why, until when, and what to put back.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::argocd::{Application, names};
use crate::cures::unlock::{self, Unlock};
use crate::fields::{Object, Path};
use crate::text::{clipped, printable};

const VERSION: u32 = 1;
const SHORT_REVISION_CHARS: usize = 7;

pub(crate) fn automated_path() -> Path {
    Path::of(["spec", "syncPolicy", "automated"])
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Pause {
    pub by: String,
    pub reason: String,
    pub at: Timestamp,
    /// A rollback's own end takes its place.
    pub until: Timestamp,
    pub origin: Origin,
    #[serde(flatten)]
    pub held: unlock::Pause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
    /// It is over, and waits only for Argo CD to look at git.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    /// `driftgate pause`.
    Request,
    /// `driftgate unlock --pause-sync`.
    Unlock,
    /// A person turned auto-sync off, or rolled back.
    Edit,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rollback {
    pub by: String,
    /// What git was at. Each list has one revision for each source.
    pub from: Vec<String>,
    pub to: Vec<String>,
    pub until: Timestamp,
    /// Since when it waits for the refresh that tells what git is really at. Until then `from` may be stale.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshing: Option<Timestamp>,
    /// Somebody has since asked for the pause to last this long, whatever git does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    note: T,
}

impl Pause {
    /// The app's pause, which may be overdue.
    pub fn noted(app: &Application) -> Option<Self> {
        Self::read(app.annotation(names::PAUSED), app.annotation(names::UNLOCKED))
    }

    pub fn of_object(app: &Object) -> Option<Self> {
        Self::read(app.annotation(names::PAUSED), app.annotation(names::UNLOCKED))
    }

    /// For as long as an unlock's pause is no more than that, it is part of the unlock's note.
    fn read(own_note: Option<&str>, unlock_note: Option<&str>) -> Option<Self> {
        let own = own_note.and_then(|text| serde_json::from_str::<Versioned<Self>>(text).ok());
        let own = own.filter(|stored| stored.v == VERSION).map(|stored| stored.note);
        own.or_else(|| {
            let mut unlock = Unlock::read(unlock_note?)?;
            let held = unlock.pause.take()?;
            Some(Self::of_unlock(&unlock, held))
        })
    }

    pub(super) fn of_unlock(unlock: &Unlock, held: unlock::Pause) -> Self {
        Self {
            by: unlock.by.clone(),
            reason: unlock.reason.clone(),
            at: unlock.at,
            until: unlock.until,
            origin: Origin::Unlock,
            held,
            rollback: None,
            ending: None,
        }
    }

    pub(super) fn to_annotation(&self) -> String {
        serde_json::to_string(&Versioned { v: VERSION, note: self }).unwrap_or_default()
    }

    /// When it ends at the latest.
    pub fn end(&self) -> Timestamp {
        self.rollback.as_ref().map_or(self.until, |rollback| rollback.until)
    }

    /// As in "paused until …".
    pub fn duration(&self) -> String {
        match &self.rollback {
            _ if self.ending.is_some() => "until Argo CD has refreshed".into(),
            None => format!("until {}", self.until),
            Some(rollback) => {
                let earliest = rollback.not_before.map(|time| format!(", at least until {time}"));
                let from = if rollback.refreshing.is_some() {
                    "its present revision".into()
                } else {
                    short(&rollback.from)
                };
                format!(
                    "until git moves past {from}{}, and at most until {}",
                    earliest.unwrap_or_default(),
                    rollback.until
                )
            }
        }
    }

    /// One sentence, without its full stop.
    pub fn description(&self) -> String {
        let cause = match &self.rollback {
            Some(Rollback { by, to, .. }) => format!("{by} rolled the app back to {}", short(to)),
            None => format!("{} paused it: {}", self.by, self.reason),
        };
        printable(&format!("Auto-sync is paused {}. {cause}", self.duration())).into_owned()
    }
}

/// A commit's hash is cut short, and a chart's version stays whole.
pub(super) fn short(revisions: &[String]) -> String {
    let one = |revision: &String| match revision.get(..SHORT_REVISION_CHARS) {
        Some(start) if revision.bytes().all(|byte| byte.is_ascii_hexdigit()) => start.to_owned(),
        _ => clipped(revision, 40),
    };
    revisions.iter().map(one).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored in users' clusters. It must read for ever.
    const FORMAT_1: &str = r#"{"v":1,"by":"u","reason":"r","at":"2027-01-05T09:30:00Z","until":"2027-01-05T10:00:00Z","origin":"edit","automated":{"selfHeal":true},"fromOwner":true,"rollback":{"by":"u","from":["b"],"to":["a"],"until":"2027-01-12T09:30:00Z"},"ending":"2027-01-05T09:40:00Z"}"#;

    #[test]
    fn format_1_reads_and_writes_back_the_same() {
        assert_eq!(Pause::read(Some(FORMAT_1), None).unwrap().to_annotation(), FORMAT_1);
        assert_eq!(Pause::read(Some(&FORMAT_1.replace(r#""v":1"#, r#""v":2"#)), None), None);
    }
}
