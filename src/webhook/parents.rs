//! Fetches the object that a Scale belongs to, since a Scale has neither its tracking mark nor its field owners.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::admission::Request;
use crate::cluster::{Api, ApiError, ApiResult};
use crate::fields::Object;
use crate::k8s::object_url;

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CONCURRENT_GETS: usize = 32;
const MAX_CACHED: usize = 32;
/// A larger parent is fetched each time.
const MAX_CACHED_OBJECT_BYTES: usize = 128 << 10;

pub(super) struct Parents {
    /// By uid and resourceVersion, which a Scale shares with its parent. So what is cached is never stale.
    cached: Mutex<VecDeque<(String, Arc<str>)>>,
    fetching: Semaphore,
}

impl Parents {
    pub fn new() -> Self {
        Self {
            cached: Mutex::default(),
            fetching: Semaphore::new(MAX_CONCURRENT_GETS),
        }
    }

    /// The scaled object's text. None if it is gone.
    pub async fn of(&self, request: &Request<'_>, api: &Api) -> ApiResult<Option<Arc<str>>> {
        let Some(scale) = request.old_object.as_ref() else {
            return Ok(None);
        };
        let wanted = version(scale);
        if let Some((_, text)) = self.cached.lock().iter().find(|(version, _)| *version == wanted) {
            return Ok(Some(text.clone()));
        }
        let fetch = async {
            let _permit = self.fetching.acquire().await;
            api.get(&object_url(&request.resource, &scale.meta.namespace, &scale.meta.name))
                .await
        };
        let timed_out = |_| ApiError::Unreachable(format!("no answer in {} s", TIMEOUT.as_secs()));
        let text: Option<Arc<str>> = tokio::time::timeout(TIMEOUT, fetch)
            .await
            .map_err(timed_out)??
            .map(Arc::from);
        if let Some(text) = text.as_ref().filter(|text| text.len() <= MAX_CACHED_OBJECT_BYTES)
            && let Ok(parent) = Object::parse(text)
        {
            let mut cached = self.cached.lock();
            cached.truncate(MAX_CACHED - 1);
            cached.push_front((version(&parent), text.clone()));
        }
        Ok(text)
    }
}

fn version(object: &Object) -> String {
    format!("{} {}", object.meta.uid, object.meta.resource_version)
}
