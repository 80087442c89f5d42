//! Keeps long work off the threads that answer reviews.

/// Work on a large review or entry takes milliseconds, so the thread hands its other tasks on first.
pub(crate) fn aside<T>(is_large: bool, work: impl FnOnce() -> T) -> T {
    if is_large {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
