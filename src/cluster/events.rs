//! Kubernetes Events on Applications, which Argo CD's UI shows: writing driftgate's, and reading Argo CD's own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{Api, ApiError, ApiResult};
use crate::argocd::{AppId, Application, names};
use crate::text::clipped;

/// `events.k8s.io` limits an Event's note to 1 KiB, so tools that show Events expect no longer message.
const MAX_MESSAGE_LENGTH: usize = 1000;

/// An Event that is yet to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The entry that it tells of.
    pub id: i64,
    pub time: Timestamp,
    pub reason: &'static str,
    pub warning: bool,
    pub message: String,
}

fn collection(app: &AppId) -> String {
    format!("/api/v1/namespaces/{}/events", app.namespace())
}

/// The name comes from the entry, so a notice that is repeated after a restart makes no second Event.
pub async fn publish(api: &Api, app: &Application, notice: &Notice) -> ApiResult<()> {
    publish_on(api, "Application", &app.id, &app.uid, notice).await
}

/// Like [`publish`], on an object of any of Argo CD's kinds.
pub(crate) async fn publish_on(api: &Api, kind: &str, id: &AppId, uid: &str, notice: &Notice) -> ApiResult<()> {
    let stem: String = id.name().chars().take(200).collect();
    let name = format!(
        "{}.{:x}-{}",
        stem.trim_end_matches(['.', '-']),
        notice.time.as_second(),
        notice.id
    );
    let time = notice.time.strftime("%FT%TZ").to_string();
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": id.namespace()},
        "involvedObject": {
            "apiVersion": format!("{}/v1alpha1", names::GROUP),
            "kind": kind,
            "namespace": id.namespace(),
            "name": id.name(),
            "uid": uid,
        },
        "source": {"component": names::DRIFTGATE_MANAGER},
        "type": if notice.warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": clipped(&notice.message, MAX_MESSAGE_LENGTH),
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    });
    match api.create(&collection(id), &event).await {
        Ok(_) | Err(ApiError::Refused { code: 409, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// What `argocd-server` writes after it has done something for a person.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerEvent {
    metadata: EventMetadata,
    /// The person's name, then what they did.
    pub message: String,
    /// In whole seconds.
    pub last_timestamp: Timestamp,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct EventMetadata {
    annotations: BTreeMap<String, String>,
}

impl ServerEvent {
    /// Older releases of Argo CD name the person only in the message.
    pub fn user(&self) -> Option<&str> {
        self.metadata.annotations.get("user").map(String::as_str)
    }
}

pub async fn of_argocd_server(api: &Api, app: &AppId, since: Timestamp) -> ApiResult<Vec<ServerEvent>> {
    let selector = format!(
        "involvedObject.kind=Application,involvedObject.name={},source={}",
        app.name(),
        names::SERVER_MANAGER
    );
    let query = serde_urlencoded::to_string([("fieldSelector", selector)]).unwrap_or_default();
    let mut events = Vec::new();
    api.list(&format!("{}?{query}", collection(app)), |text| {
        if let Ok(event) = serde_json::from_str::<ServerEvent>(text)
            && event.last_timestamp >= since
        {
            events.push(event);
        }
    })
    .await?;
    Ok(events)
}
