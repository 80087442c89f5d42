//! Whether each sink takes its notifications.

use jiff::{SignedDuration, Timestamp};

use super::finding::Finding;
use super::installation::Installation;
use crate::entry::summary;
use crate::sidecar::notify::SinkStatus;

/// Well past the time for which a group is gathered.
const MAX_WAIT: SignedDuration = SignedDuration::from_mins(2);

pub(super) fn check(installation: &Installation) -> Vec<Finding> {
    let Ok((_, status)) = &installation.server else {
        return Vec::new();
    };
    let now = Timestamp::now();
    let finding = |SinkStatus {
                       name, waiting_since, ..
                   }: &SinkStatus| match waiting_since {
        Some(time) if now.duration_since(*time) > MAX_WAIT => Finding::warning(
            format!("the sink {name} has entries waiting since {}", summary::time(*time)),
            "`driftgate notify --test` says why",
        ),
        _ => Finding::ok(format!("the sink {name} is not behind")),
    };
    status.sinks.iter().map(finding).collect()
}
