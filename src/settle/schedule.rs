//! How long settling waits, and when it sends a GET.

use jiff::{SignedDuration, Timestamp};

use super::attempt::Attempt;

/// A write is stored some milliseconds after its review, and a burst of writes should cost one GET.
const QUIET_TIME: SignedDuration = SignedDuration::from_millis(60);
/// An object that is written without a pause gets its GET after this long.
const MAX_WAIT_FOR_QUIET: SignedDuration = SignedDuration::from_secs(1);
/// No attempt is called lost, and no change unexplained, before a slow write or a late entry has had this long.
pub(super) const GRACE: SignedDuration = SignedDuration::from_secs(3);
/// The API server gives up on a write after 34 s. Until then, one that is presumed lost may still be stored.
pub(super) const WRITE_TIMEOUT: SignedDuration = SignedDuration::from_secs(35);
/// If every GET fails for this long, the outcome is unknown.
pub(super) const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_mins(15);

/// When the next GET is due for `attempts`, which are those on an object's oldest unsettled version.
///
/// `last_write` is the time of the newest attempt on any version, and `last_get` when the last GET was sent.
pub(super) fn next_get(attempts: &[Attempt], last_write: Timestamp, last_get: Option<Timestamp>) -> Option<Timestamp> {
    let oldest = attempts.iter().map(|attempt| attempt.time).min()?;
    let newest = attempts.iter().map(|attempt| attempt.time).max()?;
    let Some(last_get) = last_get.filter(|sent| *sent > newest) else {
        let waiting_since = last_get.unwrap_or_default().max(oldest);
        return Some((last_write + QUIET_TIME).min(waiting_since + MAX_WAIT_FOR_QUIET));
    };

    let waited = last_get.duration_since(newest);
    let due = if waited < GRACE {
        // The write may be slow: try again at growing intervals, and once more as the grace ends.
        (last_get + waited.max(QUIET_TIME) * 2).min(newest + GRACE)
    } else if attempts.iter().all(|attempt| attempt.is_presumed_lost) {
        // One last GET confirms it, once the API server must have given up.
        (newest + WRITE_TIMEOUT).max(last_get + GRACE)
    } else {
        // The GETs are failing, so each wait is as long as all before it.
        last_get + waited.min(WRITE_TIMEOUT)
    };
    Some(due)
}
