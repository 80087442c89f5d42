//! The two annotations of an unlock: the request that a person sends, and the note that the webhook makes of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::argocd::{Application, names};
use crate::config::Period;
use crate::cures::request::{END, MAX_PERIOD, MAX_REASON_CHARS, MIN_PERIOD, check_period, check_reason};

const VERSION: u32 = 1;

/// What [`names::UNLOCK`] asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Start(Terms),
    End,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Terms {
    #[serde(rename = "for")]
    pub period: Period,
    pub reason: String,
    #[serde(default)]
    pub pause_sync: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    #[error(r#"write it as "end", or like {{"for":"30m","reason":"why","pauseSync":true}}"#)]
    Unreadable,
    #[error("an unlock lasts from {MIN_PERIOD} to {MAX_PERIOD}")]
    Period,
    #[error("an unlock needs a reason of 1 to {MAX_REASON_CHARS} characters, in your own words")]
    Reason,
}

impl Request {
    pub fn read(text: &str) -> Result<Self, BadRequest> {
        if text.trim() == END {
            return Ok(Self::End);
        }
        Self::start(serde_json::from_str(text).map_err(|_| BadRequest::Unreadable)?)
    }

    pub fn start(terms: Terms) -> Result<Self, BadRequest> {
        check_period(terms.period).map_err(|_| BadRequest::Period)?;
        check_reason(&terms.reason).map_err(|_| BadRequest::Reason)?;
        Ok(Self::Start(terms))
    }

    pub fn to_annotation(&self) -> String {
        match self {
            Self::Start(terms) => serde_json::to_string(terms).unwrap_or_default(),
            Self::End => END.into(),
        }
    }
}

/// The note in [`names::UNLOCKED`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Unlock {
    pub by: String,
    pub reason: String,
    pub at: Timestamp,
    pub until: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// Auto-sync is held off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pause {
    /// The `spec.syncPolicy.automated` to put back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub automated: Option<Value>,
    /// The app's owner has been seen to set it, so an owner's write that lacks it withdraws it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_owner: bool,
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    note: T,
}

impl Unlock {
    /// None for a note that is damaged or of another format: the app is then locked.
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text)
            .ok()
            .filter(|stored: &Versioned<Self>| stored.v == VERSION)
            .map(|stored| stored.note)
    }

    /// The app's note, which may have expired.
    pub fn noted(app: &Application) -> Option<Self> {
        Self::read(app.annotation(names::UNLOCKED)?)
    }

    /// The unlock that holds for the app at this time.
    pub fn active(app: &Application, now: Timestamp) -> Option<Self> {
        Self::noted(app).filter(|unlock| now < unlock.until)
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(&Versioned { v: VERSION, note: self }).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored in users' clusters. It must read for ever.
    const FORMAT_1: &str = r#"{"v":1,"by":"u","reason":"r","at":"2027-01-05T09:30:00Z","until":"2027-01-05T10:00:00Z","pause":{"automated":{"selfHeal":true},"fromOwner":true}}"#;

    #[test]
    fn format_1_reads_and_writes_back_the_same() {
        assert_eq!(Unlock::read(FORMAT_1).unwrap().to_annotation(), FORMAT_1);
        assert_eq!(Unlock::read(&FORMAT_1.replace(r#""v":1"#, r#""v":2"#)), None);
    }

    #[test]
    fn a_request_needs_a_reason_and_a_bounded_time() {
        for (text, problem) in [
            ("30m", BadRequest::Unreadable),
            (r#"{"for":"30m","reason":"r","pause":true}"#, BadRequest::Unreadable),
            (r#"{"for":"8d","reason":"r"}"#, BadRequest::Period),
            (r#"{"for":"0","reason":"r"}"#, BadRequest::Period),
            (r#"{"for":"30m","reason":" "}"#, BadRequest::Reason),
        ] {
            assert_eq!(Request::read(text), Err(problem), "{text}");
        }
    }
}
