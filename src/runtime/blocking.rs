//! Keeps long work off the threads that answer reviews.

/// Runs `work`. On a large review or entry it takes milliseconds, so the thread first hands its other tasks on.
pub(crate) fn aside<T>(is_large: bool, work: impl FnOnce() -> T) -> T {
    if is_large {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
