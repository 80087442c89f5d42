//! The one object that a command is about.

use anyhow::{Context as _, bail};

use super::connect::Server;
use super::{Global, ObjectNamespace};
use crate::cluster::kinds::{self, ServedKind};
use crate::entry::ObjectRef;
use crate::fields::Object;
use crate::k8s::{Resource, object_url};
use crate::ledger::Spoke;
use crate::web::params::{FullParams, Params};
use crate::web::spokes::SPOKES;

#[derive(clap::Args)]
pub struct ObjectArgs {
    /// As kubectl takes it: deploy/web, or cm settings
    #[arg(value_name = "KIND/NAME")]
    object: String,
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    namespace: ObjectNamespace,
}

/// The cluster has no such kind.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct UnknownKind {
    problem: String,
    /// With the kind as it was typed.
    pub object: ObjectRef,
}

impl ObjectArgs {
    /// Which object it is, and its JSON if it exists. It is read with the caller's credentials.
    pub async fn read(&self, global: &Global) -> anyhow::Result<(ObjectRef, Option<String>)> {
        let (word, Some(name)) = kinds::split(&self.object, self.name.as_deref())? else {
            bail!("name the object as KIND/NAME, like deploy/web");
        };
        let api = global.api().await?;
        let namespace = self.namespace.object_namespace.as_deref();
        let object = |kind: &str, group: &str, namespace: &str| ObjectRef {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        };
        let served = kinds::served(&api).await?;
        let unknown = || {
            let (kind, group) = word.split_once('.').unwrap_or((word, ""));
            UnknownKind {
                problem: kinds::unknown(&served, word),
                object: object(kind, group, namespace.unwrap_or_default()),
            }
        };
        let ServedKind {
            group,
            version,
            kind,
            resource,
            namespaced,
            ..
        } = kinds::find(&served, word).ok_or_else(unknown)?;
        let namespace = if *namespaced {
            namespace.unwrap_or(api.client().default_namespace())
        } else {
            ""
        };
        let resource = Resource {
            group: group.into(),
            version: version.into(),
            resource: resource.into(),
        };
        let live = api.get(&object_url(&resource, namespace, name)).await?;
        Ok((object(kind, group, namespace), live))
    }
}

pub fn parse(json: &str) -> anyhow::Result<Object<'_>> {
    let parsed = Object::parse(json).ok();
    parsed.context("the API server sent something that is not an object")
}

/// The search for its entries. The server may be the hub's while the `live` object is a spoke's, which its uid tells.
pub async fn search(server: &Server, object: &ObjectRef, live: Option<&Object<'_>>) -> FullParams {
    let mut spokes: Vec<Spoke> = Vec::new();
    if let Some(Ok(query)) = live.map(|live| serde_urlencoded::to_string([("uid", &live.meta.uid)])) {
        // A server of an earlier release cannot say.
        spokes = server.get(&format!("{SPOKES}?{query}")).await.unwrap_or_default();
    }
    FullParams::from(Params {
        kind: format!("{}.{}", object.kind, object.group),
        namespace: object.namespace.clone(),
        name: object.name.clone(),
        cluster: spokes
            .pop()
            .map_or_else(|| Params::THIS_CLUSTER.into(), |spoke| spoke.cluster),
        ..Params::default()
    })
}
