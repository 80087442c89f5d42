//! The schemas of custom resources, fetched from their CRDs when they are needed and kept for a short while.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::{Api, ApiError, ApiResult};
use crate::fields::SchemaNode;
use crate::k8s::{Resource, object_url};

/// A sync writes many objects of one kind in a row, and the next one may bring a new CRD.
const MAX_AGE: Duration = Duration::from_secs(10);
const MAX_KEPT: usize = 64;
/// Of the schemas' text.
const MAX_KEPT_BYTES: usize = 4 << 20;
const MAX_AT_ONCE: usize = 4;

struct Kept {
    /// `resource.group/version`.
    name: String,
    fetched: Instant,
    bytes: usize,
    schema: Option<Arc<SchemaNode>>,
}

pub(crate) struct Crds {
    /// Newest first.
    kept: Mutex<VecDeque<Kept>>,
    fetching: Semaphore,
}

impl Default for Crds {
    fn default() -> Self {
        Self {
            kept: Mutex::default(),
            fetching: Semaphore::new(MAX_AT_ONCE),
        }
    }
}

impl Crds {
    /// None if no CRD defines this resource.
    pub async fn schema(&self, resource: &Resource<'_>, api: &Api) -> ApiResult<Option<Arc<SchemaNode>>> {
        let crd = format!("{}.{}", resource.resource, resource.group);
        let name = format!("{crd}/{}", resource.version);
        let _turn = self.fetching.acquire().await;
        if let Some(kept) = self
            .kept
            .lock()
            .iter()
            .find(|kept| kept.name == name && kept.fetched.elapsed() < MAX_AGE)
        {
            return Ok(kept.schema.clone());
        }
        let crds = Resource {
            group: "apiextensions.k8s.io".into(),
            version: "v1".into(),
            resource: "customresourcedefinitions".into(),
        };
        let url = object_url(&crds, "", &crd);
        let text = api.get(&url).await?;
        let schema_text = text.as_deref().and_then(|text| schema_text(text, &resource.version));
        let schema = schema_text
            .map(serde_json::from_str)
            .transpose()
            .map_err(|_| ApiError::Unreadable(url))?;
        let schema = schema.map(Arc::new);
        self.keep(Kept {
            name,
            fetched: Instant::now(),
            bytes: schema_text.map_or(0, str::len),
            schema: schema.clone(),
        });
        Ok(schema)
    }

    fn keep(&self, newest: Kept) {
        let mut kept = self.kept.lock();
        kept.push_front(newest);
        kept.truncate(MAX_KEPT);
        let mut bytes = 0;
        kept.retain(|one| {
            bytes += one.bytes;
            bytes <= MAX_KEPT_BYTES && one.fetched.elapsed() < MAX_AGE
        });
    }
}

/// The schema that a CRD gives one of its versions.
pub(crate) fn schema_text<'t>(crd: &'t str, version: &str) -> Option<&'t str> {
    #[derive(Deserialize)]
    struct Crd<'t> {
        #[serde(borrow)]
        spec: Spec<'t>,
    }
    #[derive(Deserialize)]
    struct Spec<'t> {
        #[serde(borrow)]
        versions: Vec<Version<'t>>,
    }
    #[derive(Deserialize)]
    struct Version<'t> {
        name: String,
        #[serde(borrow)]
        schema: Option<Validation<'t>>,
    }
    #[derive(Deserialize)]
    struct Validation<'t> {
        #[serde(borrow, rename = "openAPIV3Schema")]
        schema: &'t RawValue,
    }
    let versions = serde_json::from_str::<Crd>(crd).ok()?.spec.versions;
    Some(versions.into_iter().find(|it| it.name == version)?.schema?.schema.get())
}
