//! Limits Events for each app and reason, so that a storm of drift cannot drown a rescue or fill etcd.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::argocd::AppId;
use crate::cluster::events::Notice;
use crate::runtime::RateLimit;

const BURST: u32 = 10;
/// After a burst, one in this time.
const REFILL_INTERVAL: Duration = Duration::from_mins(1);
const MAX_BUCKETS: usize = 20_000;

#[derive(Default)]
pub(super) struct Throttle(BTreeMap<(AppId, &'static str), Bucket>);

struct Bucket {
    limit: RateLimit,
    /// The newest notice that had to wait, and how many it stands for.
    held: Option<(Notice, u64)>,
}

impl Default for Bucket {
    fn default() -> Self {
        Self {
            limit: RateLimit::with_burst(REFILL_INTERVAL, BURST),
            held: None,
        }
    }
}

fn with_count(mut notice: Notice, times: u64, app: &AppId) -> Notice {
    if times > 1 {
        notice.message = format!(
            "{} (and {} more: driftgate history --app {app})",
            notice.message,
            times - 1
        );
    }
    notice
}

impl Throttle {
    /// The notice, if it may go now. It stands for something that happened this many `times`.
    pub fn admit(&mut self, app: &AppId, notice: Notice, times: u64, now: Timestamp) -> Option<Notice> {
        let key = (app.clone(), notice.reason);
        if self.0.len() >= MAX_BUCKETS && !self.0.contains_key(&key) {
            return None;
        }
        let bucket = self.0.entry(key).or_default();
        if bucket.held.is_none() && bucket.limit.try_take_turn(now) {
            return Some(with_count(notice, times, app));
        }
        let held_times = bucket.held.as_ref().map_or(0, |(_, times)| *times);
        bucket.held = Some((notice, held_times + times));
        None
    }

    /// The held notices whose turn has come. It also drops the buckets that have filled up again.
    pub fn release(&mut self, now: Timestamp) -> Vec<(AppId, Notice)> {
        let mut due = Vec::new();
        self.0.retain(|(app, _), bucket| {
            if bucket.held.is_some()
                && bucket.limit.try_take_turn(now)
                && let Some((notice, times)) = bucket.held.take()
            {
                due.push((app.clone(), with_count(notice, times, app)));
            }
            !bucket.limit.is_full(now)
        });
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(reason: &'static str, id: i64) -> Notice {
        Notice {
            id,
            time: Timestamp::UNIX_EPOCH,
            reason,
            warning: false,
            message: format!("#{id}"),
        }
    }

    #[test]
    fn a_storm_gives_a_burst_and_then_its_newest_with_a_count() {
        let mut throttle = Throttle::default();
        let now = Timestamp::UNIX_EPOCH;
        let [shop, blog] = ["shop", "blog"].map(|name| AppId::new("argocd", name));
        assert_eq!(
            (1..=100)
                .filter_map(|id| throttle.admit(&shop, notice("Drift", id), 1, now))
                .count(),
            10
        );
        assert!(throttle.admit(&shop, notice("Rescue", 101), 1, now).is_some());
        assert!(throttle.admit(&blog, notice("Drift", 102), 1, now).is_some());

        assert_eq!(throttle.release(now + REFILL_INTERVAL / 2), []);
        let due = throttle.release(now + REFILL_INTERVAL);
        let messages: Vec<_> = due.iter().map(|(_, notice)| &notice.message).collect();
        assert_eq!(messages, ["#100 (and 89 more: driftgate history --app argocd/shop)"]);

        assert_eq!(throttle.release(now + REFILL_INTERVAL * 11), []);
        assert!(throttle.0.is_empty());
    }

    #[test]
    fn a_notice_for_repeats_says_how_many() {
        let shop = AppId::new("argocd", "shop");
        let now = Timestamp::UNIX_EPOCH;
        let admitted = Throttle::default()
            .admit(&shop, notice("DriftDenied", 7), 3, now)
            .unwrap();
        assert_eq!(admitted.message, "#7 (and 2 more: driftgate history --app argocd/shop)");
    }
}
