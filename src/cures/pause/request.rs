//! What a person asks for in the annotation `driftgate.io/pause`.

use serde::{Deserialize, Serialize};

use crate::config::Period;
use crate::cures::request::{END, Refusal, check_period, check_reason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Start(Terms),
    End,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Terms {
    #[serde(rename = "for")]
    pub period: Period,
    pub reason: String,
}

impl Request {
    pub fn read(text: &str) -> Result<Self, Refusal> {
        if text.trim() == END {
            return Ok(Self::End);
        }
        let example = r#""end", or like {"for":"30m","reason":"why"}"#;
        Self::start(serde_json::from_str(text).map_err(|_| Refusal::Unreadable(example))?)
    }

    pub fn start(terms: Terms) -> Result<Self, Refusal> {
        check_period(terms.period)?;
        check_reason(&terms.reason)?;
        Ok(Self::Start(terms))
    }

    pub fn to_annotation(&self) -> String {
        match self {
            Self::Start(terms) => serde_json::to_string(terms).unwrap_or_default(),
            Self::End => END.into(),
        }
    }
}
