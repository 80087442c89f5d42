//! A Scale carries no mark and no records, so its parent has to be fetched.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::admission::Request;
use crate::cluster::{Api, ApiError, ApiResult};
use crate::fields::Object;
use crate::k8s::object_url;

const TIME: Duration = Duration::from_secs(1);
const MAX_AT_ONCE: usize = 32;
const MAX_KEPT: usize = 32;
const MAX_KEPT_BYTES: usize = 128 << 10;

pub(super) struct Parents {
    /// By uid and resourceVersion, which a Scale shares with its parent. So what is kept is never stale.
    kept: Mutex<VecDeque<(String, Arc<str>)>>,
    fetching: Semaphore,
}

impl Parents {
    pub fn new() -> Self {
        Self {
            kept: Mutex::default(),
            fetching: Semaphore::new(MAX_AT_ONCE),
        }
    }

    /// The scaled object's text. None if it is gone.
    pub async fn of(&self, request: &Request<'_>, api: &Api) -> ApiResult<Option<Arc<str>>> {
        let Some(scale) = request.old_object.as_ref() else {
            return Ok(None);
        };
        let wanted = version(scale);
        if let Some((_, text)) = self.kept.lock().iter().find(|(version, _)| *version == wanted) {
            return Ok(Some(text.clone()));
        }
        let fetch = async {
            let _turn = self.fetching.acquire().await;
            api.get(&object_url(&request.resource, &scale.meta.namespace, &scale.meta.name))
                .await
        };
        let late = |_| ApiError::Unreachable(format!("no answer in {} s", TIME.as_secs()));
        let text: Option<Arc<str>> = tokio::time::timeout(TIME, fetch).await.map_err(late)??.map(Arc::from);
        if let Some(text) = text.as_ref().filter(|text| text.len() <= MAX_KEPT_BYTES)
            && let Ok(parent) = Object::parse(text)
        {
            let mut kept = self.kept.lock();
            kept.truncate(MAX_KEPT - 1);
            kept.push_front((version(&parent), text.clone()));
        }
        Ok(text)
    }
}

fn version(object: &Object) -> String {
    format!("{} {}", object.meta.uid, object.meta.resource_version)
}
