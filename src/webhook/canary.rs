//! A dry run that only the webhook answers.
//!
//! The API server ignores a webhook that it cannot reach, so nothing else shows that calls do not arrive.

use std::time::Duration;

use http::header::{CONTENT_TYPE, WARNING};
use serde_json::json;

use crate::admission::Request;

/// On a Lease that is never stored. Its value is the registration's name.
pub const LABEL: &str = "driftgate.io/canary";

const ANSWER: &str = "driftgate saw the canary: version ";
/// Longer than the longest timeout of a webhook.
const SEND_TIMEOUT: Duration = Duration::from_secs(35);

/// The warning to send back, if this request is a canary.
pub fn answer(request: &Request) -> Option<String> {
    let object = request.object.as_ref()?;
    if request.is_dry_run() && object.kind == "Lease" && object.label(LABEL).is_some() {
        Some(format!("{ANSWER}{}", env!("CARGO_PKG_VERSION")))
    } else {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error("the API server did not answer: {0}")]
    NoApiServer(String),
    #[error("the API server refused a dry run that creates a Lease ({0})")]
    Refused(http::StatusCode),
    #[error("the API server got no answer from the webhook")]
    Unanswered,
}

fn no_api_server(error: impl Into<anyhow::Error>) -> Lost {
    Lost::NoApiServer(error.into().root_cause().to_string())
}

/// Sends a canary through the API server, and returns the version of the driftgate that answered.
pub async fn send(client: &kube::Client, namespace: &str, name: &str) -> Result<String, Lost> {
    let lease = json!({"metadata": {"generateName": format!("{name}-canary-"), "labels": {LABEL: name}}});
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases?dryRun=All");
    let request = http::Request::post(path)
        .header(CONTENT_TYPE, "application/json")
        .body(lease.to_string().into_bytes().into())
        .map_err(no_api_server)?;
    let response = tokio::time::timeout(SEND_TIMEOUT, client.send(request)).await;
    let response = response.map_err(no_api_server)?.map_err(no_api_server)?;
    if !response.status().is_success() {
        return Err(Lost::Refused(response.status()));
    }
    let mut warnings = response
        .headers()
        .get_all(WARNING)
        .iter()
        .filter_map(|warning| warning.to_str().ok());
    let version = warnings
        .find_map(|warning| warning.split_once(ANSWER))
        .map(|(_, rest)| rest.trim_end_matches('"'));
    version.map(str::to_owned).ok_or(Lost::Unanswered)
}
