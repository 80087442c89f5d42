//! Waiting for something that happens in another process.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it is generous enough for a busy machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(300);

/// Polls until `check` holds. `what` completes the sentence "gave up waiting for".
#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    until_some(what, || check().then_some(()));
}

/// Polls until `probe` finds something, and returns that.
#[track_caller]
pub fn until_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    until_ok(what, || probe().ok_or_else(String::new))
}

/// Like [`until_some`], for a probe that can describe what it saw instead. The last description is reported.
#[track_caller]
pub(crate) fn until_ok<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    let mut pause = FIRST_PAUSE;
    loop {
        match probe() {
            Ok(found) => return found,
            Err(seen) => assert!(
                Instant::now() < deadline,
                "gave up waiting for {what} after {WAIT_TIMEOUT:?}\n{seen}"
            ),
        }
        sleep(pause);
        pause = MAX_PAUSE.min(pause * 2);
    }
}
