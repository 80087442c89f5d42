//! The schemas of custom resources, fetched from their CRDs when they are needed and kept for a short while.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::{Api, ApiError, ApiResult};
use crate::fields::{Path, SchemaNode};
use crate::k8s::{Resource, object_url};

/// Long enough for a sync that writes many objects of one kind, and short since the next sync may change the CRD.
const MAX_AGE: Duration = Duration::from_secs(10);
const MAX_CACHED: usize = 64;
/// The text of all cached schemas together.
const MAX_CACHED_BYTES: usize = 4 << 20;
const MAX_CONCURRENT_GETS: usize = 4;

struct CachedSchema {
    /// `resource.group/version`.
    name: String,
    fetched: Instant,
    bytes: usize,
    version: CrdVersion,
}

/// What a CRD says of one of its versions. It is all None if there is no such CRD.
#[derive(Clone, Default)]
struct CrdVersion {
    schema: Option<Arc<SchemaNode>>,
    replicas_path: Option<Path>,
}

pub(crate) struct Crds {
    /// Newest first.
    cached: Mutex<VecDeque<CachedSchema>>,
    fetching: Semaphore,
}

impl Default for Crds {
    fn default() -> Self {
        Self {
            cached: Mutex::default(),
            fetching: Semaphore::new(MAX_CONCURRENT_GETS),
        }
    }
}

impl Crds {
    /// None if no CRD defines this resource.
    pub async fn schema(&self, resource: &Resource<'_>, api: &Api) -> ApiResult<Option<Arc<SchemaNode>>> {
        Ok(self.version(resource, api).await?.schema)
    }

    /// The field that its `scale` subresource sets.
    pub async fn replicas_path(&self, resource: &Resource<'_>, api: &Api) -> ApiResult<Option<Path>> {
        Ok(self.version(resource, api).await?.replicas_path)
    }

    async fn version(&self, resource: &Resource<'_>, api: &Api) -> ApiResult<CrdVersion> {
        let crd = format!("{}.{}", resource.resource, resource.group);
        let name = format!("{crd}/{}", resource.version);
        let _permit = self.fetching.acquire().await;
        if let Some(cached) = self
            .cached
            .lock()
            .iter()
            .find(|cached| cached.name == name && cached.fetched.elapsed() < MAX_AGE)
        {
            return Ok(cached.version.clone());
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
        let version = CrdVersion {
            schema: schema.map(Arc::new),
            replicas_path: text.as_deref().and_then(|text| replicas_path(text, &resource.version)),
        };
        self.cache(CachedSchema {
            name,
            fetched: Instant::now(),
            bytes: schema_text.map_or(0, str::len),
            version: version.clone(),
        });
        Ok(version)
    }

    fn cache(&self, newest: CachedSchema) {
        let mut cached = self.cached.lock();
        cached.push_front(newest);
        cached.truncate(MAX_CACHED);
        let mut bytes = 0;
        cached.retain(|schema| {
            bytes += schema.bytes;
            bytes <= MAX_CACHED_BYTES && schema.fetched.elapsed() < MAX_AGE
        });
    }
}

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
    #[serde(default)]
    subresources: serde_json::Value,
}

#[derive(Deserialize)]
struct Validation<'t> {
    #[serde(borrow, rename = "openAPIV3Schema")]
    schema: &'t RawValue,
}

fn find_version<'t>(crd: &'t str, version: &str) -> Option<Version<'t>> {
    let versions = serde_json::from_str::<Crd>(crd).ok()?.spec.versions;
    versions.into_iter().find(|served| served.name == version)
}

/// The schema that a CRD gives one of its versions.
pub(crate) fn schema_text<'t>(crd: &'t str, version: &str) -> Option<&'t str> {
    Some(find_version(crd, version)?.schema?.schema.get())
}

/// Where that version has the field which its `scale` subresource sets.
pub(crate) fn replicas_path(crd: &str, version: &str) -> Option<Path> {
    let subresources = find_version(crd, version)?.subresources;
    let dotted = subresources.pointer("/scale/specReplicasPath")?.as_str()?;
    Some(Path::of(dotted.trim_start_matches('.').split('.')))
}
