//! Whether driftgate may do what its settings ask of it.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::finding::Finding;
use super::installation::Installation;
use crate::argocd::names;
use crate::cluster::seal_key;
use crate::config::FullConfig;
use crate::runtime::lease;
use crate::web::status::User;
use crate::webhook::certs;

/// One thing that driftgate must be allowed to do.
struct Permission {
    verb: &'static str,
    /// `resource.group`, as kubectl writes it.
    resource: String,
    /// Empty for the whole cluster.
    namespace: String,
    /// Empty for every object.
    name: String,
    /// What fails without it.
    purpose: &'static str,
}

impl Permission {
    fn to(verb: &'static str, resource: &str, purpose: &'static str) -> Self {
        Self {
            verb,
            resource: resource.into(),
            namespace: String::new(),
            name: String::new(),
            purpose,
        }
    }

    fn within(self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self
        }
    }

    fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }
}

fn needed(config: &FullConfig) -> Vec<Permission> {
    let name = &config.registration.name;
    let mut needed = Vec::new();
    if config.register {
        for kind in ["mutating", "validating"] {
            let resource = format!("{kind}webhookconfigurations.admissionregistration.k8s.io");
            needed.extend(["watch", "patch"].map(|verb| Permission::to(verb, &resource, "registering").named(name)));
        }
    }
    let lead = Permission::to("update", "leases.coordination.k8s.io", "leading");
    needed.push(lead.within(&config.namespace).named(&lease::name(name, "sidecar")));
    if config.tls_cert.is_none() {
        let renew = Permission::to("update", "secrets", "renewing its certificate");
        needed.push(renew.within(&config.namespace).named(&certs::secret_name(config)));
    }
    if config.settle.get {
        needed.push(Permission::to(
            "get",
            "deployments.apps",
            "settling outcomes (rbac.settle)",
        ));
    }
    let crds = "customresourcedefinitions.apiextensions.k8s.io";
    needed.push(Permission::to("get", crds, "removals from custom resources"));
    if !config.is_spoke() {
        needed.extend(needed_on_a_hub(config));
    }
    needed
}

fn needed_on_a_hub(config: &FullConfig) -> Vec<Permission> {
    let argocd = &*config.argocd_namespace;
    let applications = format!("applications.{}", names::GROUP);
    let projects = format!("appprojects.{}", names::GROUP);
    let mut needed = vec![
        Permission::to("watch", &applications, "knowing what is managed"),
        Permission::to("watch", "configmaps", "following Argo CD's settings")
            .within(argocd)
            .named("argocd-cm"),
        Permission::to("get", "secrets", "sealing the ledger")
            .within(&config.namespace)
            .named(&seal_key::secret_name(config)),
        Permission::to("watch", &projects, "following impersonation").within(argocd),
    ];
    let named = config
        .application_namespaces
        .patterns()
        .filter(|pattern| !pattern.contains(['*', '?']) && pattern != argocd);
    for namespace in named.chain([argocd.to_owned()]) {
        let patch = Permission::to("patch", &applications, "refresh and rescue (rbac.patchApplications)");
        let tell = Permission::to("create", "events", "telling developers (rbac.events)");
        needed.extend([patch.within(&namespace), tell.within(&namespace)]);
        if config.has_brake() {
            let sets = format!("applicationsets.{}", names::GROUP);
            needed.extend(
                ["get", "patch"].map(|verb| Permission::to(verb, &sets, "the brake on deletions").within(&namespace)),
            );
        }
    }
    needed
}

/// The user that the server says it is, or else the chart's ServiceAccount, if that exists.
async fn user(installation: &Installation) -> Result<Option<User>> {
    if let Some(user) = installation.status().and_then(|status| status.user.clone()) {
        return Ok(Some(user));
    }
    let namespace = &installation.config.namespace;
    let name = &installation.config.registration.name;
    let account = installation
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

pub(super) async fn check(installation: &Installation) -> Result<Vec<Finding>> {
    let Some(user) = &user(installation).await? else {
        return Ok(Vec::new());
    };
    let lacks = |permission: Permission| async move {
        let Permission {
            verb,
            resource: full,
            namespace,
            name,
            purpose,
        } = permission;
        let (resource, group) = full.split_once('.').unwrap_or((&full, ""));
        let asked = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name});
        let review = json!({"spec": {"user": user.username, "groups": user.groups, "resourceAttributes": asked}});
        let answer = installation
            .api
            .create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)
            .await?;
        let allowed = serde_json::from_str::<Value>(&answer)?.pointer("/status/allowed") == Some(&Value::Bool(true));
        if allowed {
            return Ok(None);
        }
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
        anyhow::Ok(Some(Finding::warning(
            message,
            format!("grant that to {}", user.username),
        )))
    };
    let missing: Vec<_> = try_join_all(needed(&installation.config).into_iter().map(lacks))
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
