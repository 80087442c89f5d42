//! A client for servers other than the Kubernetes API. kube's is an ordinary one too, and spares the binary a second.

use std::error::Error;
use std::path::Path;

use http::Uri;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Certificates, in DER.
pub type Authorities = Vec<Vec<u8>>;

/// Without `authorities`, the system's are trusted.
pub fn settings(server: Uri, authorities: Option<Authorities>) -> kube::Config {
    let is_plain = server.scheme_str() == Some("http");
    let mut settings = kube::Config::new(server);
    // It would retry a 503 for minutes, outside the caller's own limits.
    settings.default_retry = false;
    // Plain HTTP must work on a machine that has no system roots.
    settings.root_cert = authorities.or_else(|| is_plain.then(Vec::new));
    settings
}

pub fn read_authorities(path: &Path) -> Result<Authorities, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err("it holds none".into()),
        Ok(found) => Ok(found.iter().map(|certificate| certificate.to_vec()).collect()),
        Err(error) => Err(error.to_string()),
    }
}

/// kube and hyper wrap a failed connection or handshake in general errors.
pub fn innermost(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}
