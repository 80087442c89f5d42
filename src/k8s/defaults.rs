//! What the API server fills in for Kubernetes' own kinds. Whoever writes an object owns these without declaring them.

use serde_json::Value;

/// A port's protocol is the one merge key that has a default.
pub const PROTOCOL: &str = "TCP";

/// Each row is how [`Field::within`] ends, the field's name, and its default as JSON. So `Probe` stands for all three
/// kinds of probe, and an empty text for any struct.
const DEFAULTS: &[(&str, &str, &str)] = &[
    ("", "defaultMode", "420"),
    ("", "terminationMessagePath", r#""/dev/termination-log""#),
    ("", "terminationMessagePolicy", r#""File""#),
    ("clientIP", "timeoutSeconds", "10800"),
    ("fieldRef", "apiVersion", r#""v1""#),
    ("grpc", "service", r#""""#),
    ("hostPath", "type", r#""""#),
    ("httpGet", "path", r#""/""#),
    ("httpGet", "scheme", r#""HTTP""#),
    ("persistentVolumeClaimRetentionPolicy", "whenDeleted", r#""Retain""#),
    ("persistentVolumeClaimRetentionPolicy", "whenScaled", r#""Retain""#),
    ("Probe", "failureThreshold", "3"),
    ("Probe", "periodSeconds", "10"),
    ("Probe", "successThreshold", "1"),
    ("Probe", "timeoutSeconds", "1"),
    ("resourceFieldRef", "divisor", r#""0""#),
    ("rollingUpdate", "partition", "0"),
    (
        "scaleDown",
        "policies",
        r#"[{"periodSeconds": 15, "type": "Percent", "value": 100}]"#,
    ),
    ("scaleDown", "selectPolicy", r#""Max""#),
    (
        "scaleUp",
        "policies",
        r#"[{"periodSeconds": 15, "type": "Pods", "value": 4}, {"periodSeconds": 15, "type": "Percent", "value": 100}]"#,
    ),
    ("scaleUp", "selectPolicy", r#""Max""#),
    ("scaleUp", "stabilizationWindowSeconds", "0"),
    ("service", "port", "443"),
    ("spec", "allocateLoadBalancerNodePorts", "true"),
    ("spec", "backoffLimit", "6"),
    ("spec", "completionMode", r#""NonIndexed""#),
    ("spec", "concurrencyPolicy", r#""Allow""#),
    ("spec", "dnsPolicy", r#""ClusterFirst""#),
    ("spec", "externalTrafficPolicy", r#""Cluster""#),
    ("spec", "failedJobsHistoryLimit", "1"),
    ("spec", "internalTrafficPolicy", r#""Cluster""#),
    (
        "spec",
        "metrics",
        r#"[{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}}]"#,
    ),
    ("spec", "minReplicas", "1"),
    ("spec", "podManagementPolicy", r#""OrderedReady""#),
    ("spec", "policyTypes", r#"["Ingress"]"#),
    ("spec", "progressDeadlineSeconds", "600"),
    ("spec", "replicas", "1"),
    ("spec", "restartPolicy", r#""Always""#),
    ("spec", "revisionHistoryLimit", "10"),
    ("spec", "schedulerName", r#""default-scheduler""#),
    ("spec", "sessionAffinity", r#""None""#),
    ("spec", "successfulJobsHistoryLimit", "3"),
    ("spec", "suspend", "false"),
    ("spec", "terminationGracePeriodSeconds", "30"),
    ("spec", "type", r#""ClusterIP""#),
    ("strategy", "type", r#""RollingUpdate""#),
    ("serviceAccountToken", "expirationSeconds", "3600"),
    ("updateStrategy", "type", r#""RollingUpdate""#),
    ("webhooks", "failurePolicy", r#""Fail""#),
    ("webhooks", "matchPolicy", r#""Equivalent""#),
    ("webhooks", "reinvocationPolicy", r#""Never""#),
    ("webhooks", "timeoutSeconds", "10"),
];

/// Where a field stands.
pub struct Field<'a> {
    pub name: &'a str,
    /// The name of the struct that it is in. For a field of a list item, that is the list's name.
    pub within: &'a str,
    /// The value of that struct. Some defaults depend on the field's siblings.
    pub parent: &'a Value,
    /// It lies under `spec.strategy`. Other kinds have `spec.updateStrategy`, with other defaults.
    pub is_in_deployment_strategy: bool,
}

/// The value that the API server gives the field when a manifest lacks it.
pub fn of(field: &Field) -> Option<Value> {
    let parent = field.parent;
    match (field.within, field.name) {
        ("rollingUpdate", "maxSurge" | "maxUnavailable") if field.is_in_deployment_strategy => Some("25%".into()),
        ("rollingUpdate", "maxSurge") => Some(0.into()),
        ("rollingUpdate", "maxUnavailable") => Some(1.into()),
        ("ports", "targetPort") => parent.get("port").cloned(),
        ("spec", "serviceAccount") => parent.get("serviceAccountName").cloned(),
        ("spec", "policyTypes") if parent.get("egress").is_some() => Some(["Ingress", "Egress"].as_slice().into()),
        (_, "protocol") => Some(PROTOCOL.into()),
        (_, "imagePullPolicy") => Some(pull_policy(parent.get("image")?.as_str()?).into()),
        _ => {
            let (.., json) = DEFAULTS
                .iter()
                .find(|(suffix, name, _)| *name == field.name && field.within.ends_with(suffix))?;
            serde_json::from_str(json).ok()
        }
    }
}

fn pull_policy(image: &str) -> &'static str {
    let has_digest = image.contains('@');
    let reference = image.split('@').next().unwrap_or_default();
    let last_part = reference.rsplit('/').next().unwrap_or_default();
    match last_part.split_once(':') {
        Some((_, "latest")) => "Always",
        None if !has_digest => "Always",
        _ => "IfNotPresent",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_value_is_json() {
        for (_, name, json) in DEFAULTS {
            assert!(serde_json::from_str::<Value>(json).is_ok(), "{name}");
        }
    }
}
