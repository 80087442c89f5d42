//! What a check says.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Ok,
    Warning,
    Fault,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    /// The name of the check, which is filled in once that has returned.
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

impl Finding {
    pub fn ok(message: impl Into<String>) -> Self {
        Self {
            check: "",
            level: Level::Ok,
            message: message.into(),
            fix: String::new(),
        }
    }

    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Warning,
            fix: fix.into(),
            ..Self::ok(message)
        }
    }

    /// Something that keeps calls from the webhook.
    pub fn fault(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Fault,
            ..Self::warning(message, fix)
        }
    }
}
