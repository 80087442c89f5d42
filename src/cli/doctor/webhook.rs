//! The way from the API server to the webhook.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::NetworkPolicy;

use super::finding::Finding;
use super::installation::Installation;
use crate::cli::forward;
use crate::cluster::ApiError;
use crate::webhook::canary::Lost;
use crate::webhook::certs::{self, Chain};
use crate::webhook::registration::{Kind, Switch};

/// A certificate that is due for renewal gets a warning once it has less than this left.
const MIN_VALIDITY_LEFT: jiff::SignedDuration = jiff::SignedDuration::from_hours(14 * 24);

pub(super) fn canary(installation: &Installation) -> Finding {
    let namespace = &installation.config.namespace;
    let own = env!("CARGO_PKG_VERSION");
    match &installation.canary {
        Ok(version) if version == own => Finding::ok(format!("the API server reaches driftgate {version}")),
        Ok(version) => Finding::warning(
            format!("the API server reaches driftgate {version}, and this command is {own}"),
            "use the same release for both",
        ),
        Err(Lost::Refused(http::StatusCode::NOT_FOUND)) => Finding::fault(
            format!("there is no namespace {namespace}"),
            "install driftgate, or say where it runs with --namespace",
        ),
        Err(lost @ Lost::Refused(_)) => Finding::fault(
            lost.to_string(),
            format!("run this as a user who may create Leases in {namespace}"),
        ),
        Err(lost) => Finding::fault(format!("{lost}, so writes pass unseen"), ""),
    }
}

pub(super) async fn registration(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation { api, config, .. } = installation;
    let name = &config.registration.name;
    let mut findings = Vec::new();
    let register = if config.register {
        "driftgate registers once its webhook runs: read that container's log"
    } else {
        "apply what `driftgate manifests` prints"
    };
    for kind in Kind::ALL {
        let what = format!("the {} {name}", kind.name());
        findings.extend(match kind.get(api.client(), name).await? {
            None if config.register && installation.cannot_start() => return Ok(findings),
            None => Some(Finding::fault(format!("{what} does not exist"), register)),
            Some(live) if live.switch() != Switch::On => {
                Some(Finding::fault(format!("{what} is switched off"), "run `driftgate on`"))
            }
            Some(live) if live.entries().is_empty() => Some(Finding::fault(format!("{what} is empty"), register)),
            Some(_) => None,
        });
    }
    Ok(if findings.is_empty() {
        vec![Finding::ok("both webhook configurations are in place")]
    } else {
        findings
    })
}

/// The API server does not say why a call that failed open did so. Its proxy takes the same way, and does.
pub(super) async fn network(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation {
        api, config, canary, ..
    } = installation;
    let live = Kind::Validating.get(api.client(), &config.registration.name).await?;
    if !matches!(canary, Err(Lost::Unanswered)) {
        return Ok(Vec::new());
    }
    let Some(entry) = live.as_ref().and_then(|live| live.entries().first()) else {
        return Ok(Vec::new());
    };
    if let Some(url) = entry.pointer("/clientConfig/url").and_then(serde_json::Value::as_str) {
        let fix = "check that driftgate runs, that --url leads to --listen, and that no firewall is in between";
        return Ok(vec![Finding::fault(
            format!("the API server gets no answer from {url}"),
            fix,
        )]);
    }
    let namespace = &config.namespace;
    let name = &config.registration.name;
    let pods = forward::pods(api.client(), config).await?;
    if !pods
        .iter()
        .any(|pod| forward::is_ready(pod) && forward::port(pod, "webhook").is_some())
    {
        let fix = format!("kubectl -n {namespace} describe deployment/{name}");
        return Ok(vec![Finding::fault("no pod of driftgate is ready", fix)]);
    }
    let proxy = format!("/api/v1/namespaces/{namespace}/services/https:{name}:webhook/proxy/validate");
    let why = match api.get(&proxy).await {
        Err(ApiError::Refused { code: 500.., message } | ApiError::Unreachable(message)) => message,
        Err(forbidden @ ApiError::Refused { code: 403, .. }) => return Err(forbidden.into()),
        _ => return Ok(vec![Finding::ok("the API server can connect to the Service")]),
    };
    let fix = if why.contains("certificate required") {
        "give the API server a client certificate that --client-ca accepts: see certs/README.md"
    } else {
        "let the control plane reach the pod's webhook port. Check networkPolicy.apiServer and the firewall; \
         private GKE allows only port 10250, and EKS with another CNI needs hostNetwork"
    };
    Ok(vec![Finding::fault(
        format!("the API server cannot connect to the Service: {why}"),
        fix,
    )])
}

/// The Secret that holds the serving certificate: driftgate's own, or the one that the chart mounts.
async fn serving_secret(Installation { api, config, .. }: &Installation) -> Result<Option<String>> {
    if config.tls_cert.is_none() {
        return Ok(Some(certs::secret_name(config)));
    }
    let specs = forward::pods(api.client(), config)
        .await?
        .into_iter()
        .filter_map(|pod| pod.spec);
    let mounted = specs
        .filter_map(|spec| spec.volumes)
        .flatten()
        .find(|volume| volume.name == "tls");
    Ok(mounted.and_then(|volume| volume.secret?.secret_name))
}

pub(super) async fn certificate(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation {
        api, config, canary, ..
    } = installation;
    let (source, pem) = match (serving_secret(installation).await?, &config.tls_cert) {
        (Some(name), _) => {
            let secret = api
                .get_as::<Secret>(&format!("/api/v1/namespaces/{}/secrets/{name}", config.namespace))
                .await?;
            (
                format!("the Secret {name}"),
                secret.map(|secret| certs::pems_of(&secret).certificate),
            )
        }
        // Where driftgate runs on this machine.
        (None, Some(path)) if path.exists() => (path.display().to_string(), std::fs::read_to_string(path).ok()),
        (None, _) => return Ok(Vec::new()),
    };
    // The server keeps its last good certificate, so a broken one may do no harm yet.
    let problem = |what: String, fix: &str| {
        let finding = if canary.is_ok() {
            Finding::warning
        } else {
            Finding::fault
        };
        Ok(vec![finding(format!("{source}: {what}"), fix)])
    };
    let renew = if config.tls_cert.is_some() {
        "supply a good one: see certs/README.md"
    } else {
        "a running driftgate issues a new one if the Secret is missing: delete it, and read the webhook's log"
    };
    let Some(pem) = pem else {
        if config.tls_cert.is_none() && installation.cannot_start() {
            return Ok(Vec::new());
        }
        return problem("it does not exist".into(), renew);
    };
    let now = Timestamp::now();
    let host = if config.register {
        Some(certs::host(config))
    } else {
        None
    };
    let chain = match Chain::parse(&pem).and_then(|chain| chain.check(host.as_deref(), now).map(|()| chain)) {
        Ok(chain) => chain,
        Err(error) => return problem(error.to_string(), renew),
    };
    for kind in Kind::ALL {
        let live = kind.get(api.client(), &config.registration.name).await?;
        if live.is_some_and(|live| live.bundles().any(|bundle| !chain.is_trusted_by(&bundle))) {
            let fix = if config.register {
                "read the webhook's log"
            } else {
                "apply `driftgate manifests` again"
            };
            return problem(format!("the caBundle of the {} does not trust it", kind.name()), fix);
        }
    }
    let message = format!("{source} is trusted, and expires on {}", chain.expires.strftime("%F"));
    let is_late = chain.is_due(now) && now.duration_until(chain.expires) < MIN_VALIDITY_LEFT;
    Ok(vec![if is_late {
        Finding::warning(message, renew)
    } else {
        Finding::ok(message)
    }])
}

/// Whether anything keeps other pods from calling the webhook, which would record their reviews as real writes.
pub(super) async fn callers(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation {
        api, config, canary, ..
    } = installation;
    if config.client_ca.is_some() {
        let message = "only callers with a certificate from the client CA are answered";
        let fix = "check that the API server presents one: see certs/README.md";
        return Ok(vec![if canary.is_ok() {
            Finding::ok(message)
        } else {
            Finding::warning(message, fix)
        }]);
    }
    let namespace = &config.namespace;
    let name = &config.registration.name;
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/{name}");
    let rules = api
        .get_as::<NetworkPolicy>(&path)
        .await?
        .and_then(|policy| policy.spec?.ingress);
    // The chart's first rule is the webhook's.
    let is_limited = rules
        .iter()
        .flatten()
        .next()
        .is_some_and(|rule| rule.from.iter().flatten().count() > 0);
    Ok(vec![if is_limited {
        Finding::ok("a NetworkPolicy limits who can call the webhook")
    } else {
        Finding::warning(
            "any pod can call the webhook, and so forge history",
            "set the chart's networkPolicy.apiServer, or give --client-ca",
        )
    }])
}
