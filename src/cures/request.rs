//! What unlocks, pauses, pins and rollbacks share: a person asks in an annotation, which the webhook consumes.

use std::time::Duration;

use jiff::Timestamp;

use crate::admission::{Draft, Write};
use crate::argocd::Application;
use crate::config::Period;

pub(super) const END: &str = "end";
pub(super) const MIN_PERIOD: Period = Period::seconds(1);
pub(super) const MAX_PERIOD: Period = Period(Duration::from_hours(7 * 24));
pub(super) const MAX_REASON_CHARS: usize = 256;
/// What usage lines and runbooks have where the reason goes.
const PLACEHOLDERS: [&str; 6] = ["text", "reason", "todo", "tbd", "xxx", "n/a"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("write it as {0}")]
    Unreadable(&'static str),
    #[error("it can last from {MIN_PERIOD} to {MAX_PERIOD}")]
    Period,
    #[error("it needs a reason of 1 to {MAX_REASON_CHARS} characters, in your own words")]
    Reason,
}

pub(crate) fn check_period(period: Period) -> Result<(), Refusal> {
    if (MIN_PERIOD..=MAX_PERIOD).contains(&period) {
        Ok(())
    } else {
        Err(Refusal::Period)
    }
}

pub(crate) fn check_reason(reason: &str) -> Result<(), Refusal> {
    let reason = reason.trim();
    let is_placeholder = reason == "R"
        || PLACEHOLDERS.contains(&reason.to_lowercase().as_str())
        || (reason.starts_with('<') && reason.ends_with('>'))
        || !reason.chars().any(char::is_alphanumeric);
    if is_placeholder || reason.chars().count() > MAX_REASON_CHARS {
        Err(Refusal::Reason)
    } else {
        Ok(())
    }
}

/// Notes have whole seconds, as Kubernetes' own times do.
pub(super) fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Takes the annotation out of the write, and reads it.
///
/// Only a fresh request counts. One in a template would renew itself for ever, and one that was stored while the
/// webhook was down is not this user's.
pub(super) fn take<T, E: std::fmt::Display>(
    write: &Write,
    draft: &mut Draft,
    annotation: &str,
    read: impl FnOnce(&str) -> Result<T, E>,
) -> Option<T> {
    let text = draft.annotation(annotation)?.to_owned();
    draft.set_annotation(annotation, None);
    if !write.writer.may_unlock() || write.old()?.annotation(annotation) == Some(&text) {
        return None;
    }
    // Nothing would end what it starts on another Argo CD's app.
    if !write.old()?.read_as::<Application>()?.is_ours(write.config()) {
        return None;
    }
    read(&text)
        .map_err(|why| draft.warnings.push(dropped(annotation, &why)))
        .ok()
}

/// The warning for a request that has no effect. The commands show what follows the colon.
pub(super) fn dropped(annotation: &str, why: &dyn std::fmt::Display) -> String {
    format!("{annotation} was dropped: {why}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_no_reason() {
        for placeholder in ["TEXT", " text ", "R", "REASON", "<why>", "...", "-", ""] {
            assert_eq!(check_reason(placeholder), Err(Refusal::Reason), "{placeholder}");
        }
        assert!(
            ["INC-7", "text is garbled", "障害"]
                .into_iter()
                .all(|reason| check_reason(reason).is_ok())
        );
    }
}
