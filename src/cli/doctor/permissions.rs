//! Whether driftgate may do what its settings ask of it.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Finding, Installation};
use crate::argocd::names;
use crate::config::Config;
use crate::runtime::lease;
use crate::web::status::User;
use crate::webhook::certs;

struct Need {
    verb: &'static str,
    /// `resource.group`, as kubectl writes it.
    resource: String,
    namespace: String,
    name: String,
    /// What fails without it.
    purpose: &'static str,
}

fn needs(config: &Config) -> Vec<Need> {
    let mut needs = Vec::new();
    let mut add = |wanted: bool, verbs: &[&'static str], resource: &str, [namespace, name]: [&str; 2], purpose| {
        let need = |verb| Need {
            verb,
            resource: resource.into(),
            namespace: namespace.into(),
            name: name.into(),
            purpose,
        };
        needs.extend(verbs.iter().copied().filter(|_| wanted).map(need));
    };
    let (own, name, argocd, hub) = (
        &*config.namespace,
        &*config.registration.name,
        &*config.argocd_namespace,
        !config.is_spoke(),
    );
    for kind in ["mutating", "validating"] {
        let resource = format!("{kind}webhookconfigurations.admissionregistration.k8s.io");
        add(
            config.register,
            &["watch", "patch"],
            &resource,
            ["", name],
            "registering",
        );
    }
    add(
        true,
        &["update"],
        "leases.coordination.k8s.io",
        [own, &lease::name(name, "sidecar")],
        "leading",
    );
    add(
        config.tls_cert.is_none(),
        &["update"],
        "secrets",
        [own, &certs::secret_name(config)],
        "renewing its certificate",
    );
    add(
        config.settle.get,
        &["get"],
        "deployments.apps",
        ["", ""],
        "settling outcomes (rbac.settle)",
    );
    add(
        true,
        &["get"],
        "customresourcedefinitions.apiextensions.k8s.io",
        ["", ""],
        "removals from custom resources",
    );

    let applications = format!("applications.{}", names::GROUP);
    add(hub, &["watch"], &applications, ["", ""], "knowing what is managed");
    add(
        hub,
        &["watch"],
        "configmaps",
        [argocd, "argocd-cm"],
        "following Argo CD's settings",
    );
    add(
        hub,
        &["watch"],
        &format!("appprojects.{}", names::GROUP),
        [argocd, ""],
        "following impersonation",
    );
    let named = config
        .application_namespaces
        .patterns()
        .filter(|it| !it.contains(['*', '?']) && it != argocd);
    for namespace in named.chain([argocd.to_owned()]) {
        add(
            hub,
            &["patch"],
            &applications,
            [&namespace, ""],
            "refresh and rescue (rbac.patchApplications)",
        );
        add(
            hub,
            &["create"],
            "events",
            [&namespace, ""],
            "telling developers (rbac.events)",
        );
    }
    needs
}

/// The user that the server says it is, or else the chart's ServiceAccount, if that exists.
async fn user(patient: &Installation) -> Result<Option<User>> {
    if let Some(user) = patient.status().and_then(|status| status.user.clone()) {
        return Ok(Some(user));
    }
    let (namespace, name) = (&patient.config.namespace, &patient.config.registration.name);
    let account = patient
        .api
        .get(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}"))
        .await?;
    Ok(account.map(|_| User {
        username: format!("system:serviceaccount:{namespace}:{name}"),
        groups: vec![
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ],
    }))
}

pub(super) async fn check(patient: &Installation) -> Result<Vec<Finding>> {
    let Some(user) = &user(patient).await? else {
        return Ok(Vec::new());
    };
    let lacks = |need: Need| async move {
        let Need {
            verb,
            resource: full,
            namespace,
            name,
            purpose,
        } = need;
        let (resource, group) = full.split_once('.').unwrap_or((&full, ""));
        let asked = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name});
        let review = json!({"spec": {"user": user.username, "groups": user.groups, "resourceAttributes": asked}});
        let answer = patient
            .api
            .create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)
            .await?;
        let allowed = serde_json::from_str::<Value>(&answer)?.pointer("/status/allowed") == Some(&Value::Bool(true));
        let place = if namespace.is_empty() {
            "across the cluster".into()
        } else {
            format!("in {namespace}")
        };
        let object = format!("{full} {name}");
        let message = format!(
            "driftgate may not {verb} {} {place}, which it needs for {purpose}",
            object.trim_end()
        );
        anyhow::Ok((!allowed).then(|| Finding::warning(message, format!("grant that to {}", user.username))))
    };
    let missing: Vec<_> = try_join_all(needs(&patient.config).into_iter().map(lacks))
        .await?
        .into_iter()
        .flatten()
        .collect();
    Ok(if missing.is_empty() {
        vec![Finding::ok(format!("{} has what it needs", user.username))]
    } else {
        missing
    })
}
