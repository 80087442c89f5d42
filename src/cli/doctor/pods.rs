//! driftgate's pods: which are still starting, and what keeps one from running.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::ListParams;

use crate::cli::forward;
use crate::cluster::Api;
use crate::config::Config;
use crate::entry::redact::without_credentials;
use crate::text::clipped;

/// What Kubernetes does by itself takes about this long: making a pod, binding a claim that has a volume, mounting a
/// Secret. So does driftgate's registration, once its pod is ready.
const SETTLING_SECONDS: i64 = 15;
const MAX_LINE_CHARS: usize = 300;
const IMAGE_REASONS: [&str; 4] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
];

/// Why a pod does not run yet.
#[derive(Debug)]
pub(super) struct Obstacle {
    pub message: String,
    pub fix: String,
    /// Until when it may pass by itself is counted from here. None if it takes a person to remove it.
    pub starting_since: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Pods {
    pub obstacles: Vec<Obstacle>,
    pub count: usize,
    pub ready: usize,
    /// One became ready only a moment ago.
    pub has_just_started: bool,
}

/// Finds none where driftgate runs outside the cluster.
pub(super) async fn survey(api: &Api, config: &Config) -> Result<Pods> {
    let now = Timestamp::now();
    let mut pods = forward::pods(api.client(), config).await?;
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none() && !has_ended(pod));
    let mut found = Pods {
        count: pods.len(),
        ..Pods::default()
    };
    for deployment in deployments(api, config).await {
        if refusal(&deployment).is_some() || !pods.iter().any(|pod| is_of(pod, &deployment)) {
            found.obstacles.push(lacking_pods(&deployment, now));
        }
    }
    for pod in &pods {
        if forward::is_ready(pod) {
            found.ready += 1;
            found.has_just_started |= is_recent(ready_since(pod), now);
        } else {
            let claim = unbound_claim(api, pod).await;
            let warning = last_failure(api, pod).await;
            found.obstacles.push(obstacle(pod, claim.as_ref(), warning, now));
        }
    }
    Ok(found)
}

/// The caller may lack the right to read Deployments, claims or Events. The findings then say less.
async fn deployments(api: &Api, config: &Config) -> Vec<Deployment> {
    let deployments = kube::Api::namespaced(api.client().clone(), &config.namespace);
    let list = deployments.list(&forward::ours(config)).await;
    list.map(|list| list.items).unwrap_or_default()
}

/// The webhook's selector matches the sidecar's pods too, so this goes by their containers.
fn is_of(pod: &Pod, deployment: &Deployment) -> bool {
    let template = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let wanted = template
        .and_then(|spec| spec.containers.first())
        .map(|container| &container.name);
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.any(|container| Some(&container.name) == wanted)
}

/// An evicted pod stays listed after its successor has come.
fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
}

fn is_recent(time: Option<&Time>, now: Timestamp) -> bool {
    time.is_some_and(|time| now.duration_since(time.0).as_secs() < SETTLING_SECONDS)
}

fn ready_since(pod: &Pod) -> Option<&Time> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let ready = conditions.iter().find(|condition| condition.type_ == "Ready")?;
    ready.last_transition_time.as_ref()
}

async fn unbound_claim(api: &Api, pod: &Pod) -> Option<PersistentVolumeClaim> {
    let volumes = pod.spec.as_ref()?.volumes.as_ref()?;
    let source = volumes
        .iter()
        .find_map(|volume| volume.persistent_volume_claim.as_ref())?;
    let claims = kube::Api::<PersistentVolumeClaim>::namespaced(api.client().clone(), &pod.namespace()?);
    let claim = claims.get(&source.claim_name).await.ok()?;
    let is_bound = claim.status.as_ref()?.phase.as_deref() == Some("Bound");
    if is_bound { None } else { Some(claim) }
}

async fn last_failure(api: &Api, pod: &Pod) -> Option<String> {
    let events = kube::Api::<Event>::namespaced(api.client().clone(), &pod.namespace()?);
    let warnings = ListParams::default().fields(&format!("involvedObject.uid={},type=Warning", pod.uid()?));
    let warnings = events.list(&warnings.limit(100)).await.ok()?.items;
    // Such as `FailedScheduling` and `FailedMount`. Other warnings keep no pod from starting.
    let is_failure = |event: &Event| event.reason.as_ref().is_some_and(|reason| reason.starts_with("Failed"));
    warnings
        .into_iter()
        .filter(is_failure)
        .max_by_key(|event| event.last_timestamp.clone())?
        .message
}

/// Why the API server will not have its next pod, as for a quota.
fn refusal(deployment: &Deployment) -> Option<&str> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let failure = conditions
        .iter()
        .find(|condition| condition.type_ == "ReplicaFailure")?;
    failure.message.as_deref()
}

fn lacking_pods(deployment: &Deployment, now: Timestamp) -> Obstacle {
    let refusal = refusal(deployment);
    let created = deployment.metadata.creation_timestamp.as_ref();
    let name = deployment.name_any();
    Obstacle {
        message: format!(
            "the Deployment {name} lacks a pod: {}",
            refusal.unwrap_or("none has been made")
        ),
        fix: format!(
            "kubectl -n {} describe deployment/{name}",
            deployment.namespace().unwrap_or_default()
        ),
        starting_since: created
            .filter(|_| refusal.is_none() && is_recent(created, now))
            .map(|time| time.0),
    }
}

fn obstacle(pod: &Pod, unbound: Option<&PersistentVolumeClaim>, warning: Option<String>, now: Timestamp) -> Obstacle {
    let name = pod.name_any();
    let kubectl = format!("kubectl -n {}", pod.namespace().unwrap_or_default());
    let status = pod.status.clone().unwrap_or_default();
    let mut containers = status.container_statuses.iter().flatten();
    if let Some(obstacle) = containers.find_map(|container| in_container(&name, container, &kubectl)) {
        return obstacle;
    }
    let created = pod.metadata.creation_timestamp.as_ref();
    if let Some(claim) = unbound {
        let class = claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref());
        let class = class.filter(|class| !class.is_empty());
        let why = class.map_or_else(
            || "it names no StorageClass, and the cluster has no default".into(),
            |class| format!("the StorageClass {class} has given it no volume"),
        );
        return Obstacle {
            message: format!(
                "{name} waits for the claim {}, which is unbound: {why}",
                claim.name_any()
            ),
            fix: "set ledger.volume.storageClass and delete the claim, or make a PersistentVolume for it. \
                  For a trial, ledger.volume.persistent=false needs none"
                .into(),
            starting_since: created
                .filter(|_| class.is_some() || is_recent(created, now))
                .map(|time| time.0),
        };
    }
    let unmet = status
        .conditions
        .into_iter()
        .flatten()
        .filter(|condition| condition.status != "True");
    let why = warning
        .or(unmet.filter_map(|condition| condition.message).next_back())
        .or(status.phase);
    Obstacle {
        message: format!("{name} is not ready: {}", why.unwrap_or_default()),
        fix: format!("{kubectl} describe pod/{name}, and read its containers' logs"),
        starting_since: created.map(|time| time.0),
    }
}

fn in_container(pod: &str, container: &ContainerStatus, kubectl: &str) -> Option<Obstacle> {
    let name = &container.name;
    let stuck = |what: String, fix: String| {
        Some(Obstacle {
            message: format!("the container {name} of {pod} {what}"),
            fix,
            starting_since: None,
        })
    };
    let state = container.state.as_ref().filter(|state| state.running.is_none())?;
    let waiting = state.waiting.clone().unwrap_or_default();
    let reason = waiting.reason.unwrap_or_default();
    let message = waiting.message.unwrap_or_default();
    if IMAGE_REASONS.contains(&&*reason) {
        let fix = "push the image, and check image.repository, image.tag and image.pullSecrets";
        return stuck(
            format!("cannot pull the image {}: {message}", container.image),
            fix.into(),
        );
    }
    if reason.starts_with("CreateContainer") {
        return stuck(
            format!("cannot be created: {message}"),
            format!("{kubectl} describe pod/{pod}"),
        );
    }
    let last_run = container
        .last_state
        .as_ref()
        .and_then(|state| state.terminated.as_ref());
    let ended = state.terminated.as_ref().or(last_run)?;
    if ended.reason.as_deref() == Some("OOMKilled") {
        return stuck(
            "ran out of memory".into(),
            format!("raise resources.{name}.limits.memory"),
        );
    }
    // The chart has the kubelet put the end of the log here.
    let log = ended.message.as_deref().unwrap_or_default();
    let last_line = log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("nothing");
    let last_line = clipped(&without_credentials(last_line), MAX_LINE_CHARS);
    stuck(
        format!("exited with {}, and last said: {last_line}", ended.exit_code),
        format!("{kubectl} logs {pod} -c {name}"),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(state: &Value, last_state: &Value) -> Pod {
        let container = json!({"name": "sidecar", "image": "x:1", "state": state, "lastState": last_state});
        let metadata = json!({"name": "p", "creationTimestamp": Timestamp::UNIX_EPOCH});
        from_value(json!({"metadata": metadata, "status": {"phase": "Pending", "containerStatuses": [container]}}))
            .unwrap()
    }

    #[test]
    fn only_what_can_pass_by_itself_is_waited_for() {
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": "no such Secret"}});
        let ended = |reason| json!({"terminated": {"exitCode": 1, "reason": reason, "message": "a\nerror: b\n\n"}});
        for (state, last_state, words, is_starting) in [
            (waiting("ContainerCreating"), json!({}), "p is not ready: Pending", true),
            (json!({"running": {}}), ended("Error"), "p is not ready", true),
            (
                waiting("ImagePullBackOff"),
                json!({}),
                "cannot pull the image x:1",
                false,
            ),
            (
                waiting("CreateContainerConfigError"),
                json!({}),
                "no such Secret",
                false,
            ),
            (
                waiting("CrashLoopBackOff"),
                ended("Error"),
                "last said: error: b",
                false,
            ),
            (ended("OOMKilled"), json!({}), "out of memory", false),
        ] {
            let found = obstacle(&pod(&state, &last_state), None, None, Timestamp::MAX);
            assert!(found.message.contains(words), "{found:?}");
            assert_eq!(found.starting_since.is_some(), is_starting, "{found:?}");
        }
    }

    #[test]
    fn a_claim_is_waited_for_while_it_is_new_or_has_a_class() {
        let is_waited_for = |class: Option<&str>, second| {
            let claim = from_value(json!({"metadata": {}, "spec": {"storageClassName": class}})).unwrap();
            let now = Timestamp::from_second(second).unwrap();
            obstacle(&pod(&json!({}), &json!({})), Some(&claim), None, now)
                .starting_since
                .is_some()
        };
        assert!(is_waited_for(None, 1) && is_waited_for(Some("ssd"), 60));
        assert!(!is_waited_for(None, 60));
    }
}
