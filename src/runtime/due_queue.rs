//! When a loop looks at each Application next, and the wait until then.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use crate::argocd::AppId;
use crate::clock;
use crate::time::between;

/// Applications in the order of a key, each at most once.
#[derive(Debug)]
pub struct DueQueue<K> {
    order: BTreeSet<(K, AppId)>,
    keys: HashMap<AppId, K>,
}

impl<K> Default for DueQueue<K> {
    fn default() -> Self {
        Self {
            order: BTreeSet::new(),
            keys: HashMap::new(),
        }
    }
}

impl<K: Copy + Ord> DueQueue<K> {
    /// Moves the app to `key`, or with None takes it off.
    pub fn set(&mut self, app: &AppId, key: Option<K>) {
        if let Some(old) = self.keys.remove(app) {
            self.order.remove(&(old, app.clone()));
        }
        if let Some(key) = key {
            self.keys.insert(app.clone(), key);
            self.order.insert((key, app.clone()));
        }
    }

    pub fn get(&self, app: &AppId) -> Option<K> {
        self.keys.get(app).copied()
    }

    pub fn first(&self) -> Option<K> {
        self.order.first().map(|(key, _)| *key)
    }

    pub fn pop_if(&mut self, is_due: impl FnOnce(K) -> bool) -> Option<AppId> {
        if !is_due(self.first()?) {
            return None;
        }
        let (_, app) = self.order.pop_first()?;
        self.keys.remove(&app);
        Some(app)
    }
}

/// With None, as from an empty queue, it never returns.
pub async fn sleep_until(time: Option<Timestamp>) {
    match time.map(|time| between(clock::now(), time)) {
        Some(Duration::ZERO) => {}
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_app_is_in_the_queue_once_under_its_latest_key() {
        let mut queue = DueQueue::default();
        let [a, b, c] = ["a", "b", "c"].map(|name| AppId::new("argocd", name));
        for (app, key) in [(&a, Some(1)), (&b, Some(2)), (&c, Some(0)), (&a, Some(3)), (&c, None)] {
            queue.set(app, key);
        }
        assert_eq!(queue.pop_if(|key| key < 2), None);
        assert_eq!([(); 3].map(|()| queue.pop_if(|_| true)), [Some(b), Some(a), None]);
    }
}
