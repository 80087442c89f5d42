//! From a kubeconfig to a client, as kubectl does it.
//!
//! 1. `files` finds the files and merges them. Only where none is named or found, the pod's own cluster is used.
//! 2. The context names a cluster and a user. `proxy` says how that cluster is reached.
//! 3. `credentials` gets the user's token or certificate, and renews a token that expires.
//!
//! kube can do all this, but not as kubectl does: it fails on a missing file and on common forms of `NO_PROXY`, runs an
//! exec plugin three times, and takes the pod's cluster for a broken kubeconfig.
//!
//! The mistake to avoid is the last of those, since a command would then write to a cluster that nobody named.

mod credentials;
mod files;
mod plugin;
pub(crate) mod proxy;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, ExecAuthCluster};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Which credentials to use. By default: `KUBECONFIG` or `~/.kube/config`, else the pod's own.
#[derive(Clone, Debug, Default)]
pub struct Kubeconfig {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
}

impl Kubeconfig {
    pub(super) async fn client(&self) -> Result<kube::Client> {
        let context = self.context.as_deref().filter(|name| !name.is_empty());
        let mut config = match (files::read(self.path.as_deref())?, context) {
            (Some(file), _) => config_of(&file, context)?,
            (None, Some(name)) => anyhow::bail!("there is no kubeconfig to take the context {name:?} from"),
            (None, None) => kube::Config::incluster().context("found no cluster: set KUBECONFIG, or run in a pod")?,
        };
        // kube's retries would come on top of each loop's own, and outside their rate limits.
        config.default_retry = false;
        credentials::client(config).await
    }
}

fn config_of(file: &kube::config::Kubeconfig, context: Option<&str>) -> Result<kube::Config> {
    let name = context
        .or(file.current_context.as_deref())
        .context("the kubeconfig has no current context: give --context, or run `kubectl config use-context`")?;
    let context = file.contexts.iter().find(|named| named.name == name);
    let context = context
        .and_then(|named| named.context.as_ref())
        .with_context(|| format!("the kubeconfig has no context {name:?}: see `kubectl config get-contexts`"))?;
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster.as_ref())
        .with_context(|| format!("the kubeconfig has no cluster {:?}", context.cluster))?;
    let user = file
        .auth_infos
        .iter()
        .find(|named| Some(&named.name) == context.user.as_ref());
    // Without a user, kubectl calls anonymously.
    let user = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();

    let mut config = connection_to(cluster, user).with_context(|| format!("cannot use the context {name:?}"))?;
    if let Some(namespace) = non_empty(context.namespace.as_ref()) {
        namespace.clone_into(&mut config.default_namespace);
    }
    Ok(config)
}

fn connection_to(cluster: &Cluster, mut user: AuthInfo) -> Result<kube::Config> {
    let server = non_empty(cluster.server.as_ref()).context("its cluster has no server")?;
    let server = proxy::with_scheme(server, "https").context("its server is not a URL")?;
    if let Some(plugin) = &mut user.exec {
        plugin.cluster = Some(ExecAuthCluster::try_from(cluster)?);
    }
    let mut config = kube::Config::new(server);
    config.proxy_url = proxy::for_server(&config.cluster_url, non_empty(cluster.proxy_url.as_ref()))?;
    config.root_cert = authorities(cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = non_empty(cluster.tls_server_name.as_ref()).map(str::to_owned);
    config.auth_info = user;
    Ok(config)
}

/// None for the system's.
fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let pem = if let Some(data) = non_empty(cluster.certificate_authority_data.as_ref()) {
        let data: String = data.split_whitespace().collect();
        BASE64_STANDARD
            .decode(data)
            .context("its certificate-authority-data is not base64")?
    } else if let Some(path) = non_empty(cluster.certificate_authority.as_ref()) {
        std::fs::read(path).with_context(|| format!("cannot read its certificate-authority {path}"))?
    } else {
        return Ok(None);
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).flatten();
    let certificates: Vec<_> = certificates.map(|certificate| certificate.to_vec()).collect();
    anyhow::ensure!(
        !certificates.is_empty(),
        "its certificate authority holds no certificate in PEM"
    );
    Ok(Some(certificates))
}

/// To kubectl, an empty string is the same as none.
fn non_empty(text: Option<&String>) -> Option<&str> {
    text.map(String::as_str).filter(|text| !text.is_empty())
}
