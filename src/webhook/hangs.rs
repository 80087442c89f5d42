//! Notices when the process has stood still for longer than the webhook's timeout, so that writes passed unseen.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::clock;
use crate::entry::Entry;
use crate::runtime::Context;
use crate::time::between;

#[derive(Clone)]
pub(super) struct Hangs(Arc<Mutex<Times>>);

struct Times {
    last_check: Timestamp,
    /// When the process last went on after standing still for half of the timeout.
    resumed: Timestamp,
}

impl Hangs {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Times {
            last_check: clock::now(),
            resumed: Timestamp::default(),
        })))
    }

    /// Records a gap if the last check was too long ago.
    pub async fn check(&self, context: &Context) {
        let timeout = context.config.registration.timeout.0;
        let now = clock::now();
        let last_check = {
            let mut times = self.0.lock();
            if between(times.last_check, now) > timeout / 2 {
                times.resumed = now;
            }
            std::mem::replace(&mut times.last_check, now)
        };
        if between(last_check, now) > timeout {
            tracing::warn!(since = %last_check, "the process was not running");
            let gap = Entry::gap(&context.config.cluster, last_check, now, "driftgate was hung");
            context.recorder.record([gap]).await;
        }
    }

    /// Whether a review that is read now may have waited in its socket for too long.
    pub fn may_have_delayed_reviews(&self, context: &Context) -> bool {
        let timeout = context.config.registration.timeout.0;
        let now = clock::now();
        let times = self.0.lock();
        between(times.last_check, now) > timeout / 2 || between(times.resumed, now) < timeout
    }
}
