//! Making, reading and judging certificates. Nothing here does I/O.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use time::OffsetDateTime;
use x509_parser::error::X509Error;
use x509_parser::prelude::{FromDer, X509Certificate};

pub const YEAR: Duration = Duration::from_hours(365 * 24);
/// A new certificate is valid from this long ago, since the API server's clock may be behind.
const BACKDATE: Duration = Duration::from_hours(1);

/// A serving certificate, its key and its authority, each in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Pems {
    pub certificate: String,
    pub key: String,
    pub ca: String,
}

impl Pems {
    /// A new authority signs one certificate, and its key is then forgotten: nothing stored can sign another.
    pub fn issue(hosts: &[String], now: Timestamp, lifetime: Duration) -> Result<Self> {
        let now = OffsetDateTime::from_unix_timestamp(now.as_second())?;
        let params = |hosts: &[String], name: String| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = now - BACKDATE;
            params.not_after = now + lifetime;
            anyhow::Ok(params)
        };
        let mut ca = params(&[], format!("driftgate CA {}", now.unix_timestamp()))?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let mut leaf = params(hosts, "driftgate".into())?;
        let key = KeyPair::generate()?;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        Ok(Self {
            certificate: leaf.signed_by(&key, &ca)?.pem(),
            key: key.serialize_pem(),
            ca: ca.pem(),
        })
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the provider that kube and sqlx use"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .context("it holds no certificate in PEM")
}

fn parse<'d>(der: &'d CertificateDer) -> Option<X509Certificate<'d>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// A serving certificate, followed by its intermediates.
#[derive(Clone, Debug)]
pub struct Chain {
    certificates: Vec<CertificateDer<'static>>,
    starts: Timestamp,
    pub expires: Timestamp,
}

impl Chain {
    pub fn parse(pem: &str) -> Result<Self> {
        let certificates = certificates(pem.as_bytes())?;
        let validity = certificates
            .first()
            .and_then(parse)
            .context("it is not an X.509 certificate")?
            .validity()
            .clone();
        // A certificate that never expires says 9999, which is past the last timestamp.
        let [starts, expires] = [validity.not_before, validity.not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        Ok(Self {
            certificates,
            starts,
            expires,
        })
    }

    pub fn is_for(&self, host: &str) -> bool {
        let leaf = self
            .certificates
            .first()
            .and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
        leaf.zip(ServerName::try_from(host).ok())
            .is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
    }

    /// Whether the API server would accept it, given this `caBundle`. As in Go, the certificate itself may be in it.
    pub fn is_trusted_by(&self, bundle: &[u8]) -> bool {
        let signs = |ca: &X509Certificate, certificate: &X509Certificate| {
            certificate.issuer() == ca.subject()
                && matches!(
                    certificate.verify_signature(Some(ca.public_key())),
                    Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm)
                )
        };
        let is_or_signs = |ca, certificate| {
            ca == certificate
                || parse(ca)
                    .zip(parse(certificate))
                    .is_some_and(|(ca, certificate)| signs(&ca, &certificate))
        };
        let authorities = certificates(bundle).unwrap_or_default();
        authorities
            .iter()
            .any(|ca| self.certificates.iter().any(|certificate| is_or_signs(ca, certificate)))
    }

    pub fn check(&self, host: Option<&str>, now: Timestamp) -> Result<()> {
        ensure!(now < self.expires, "it expired at {}", self.expires);
        ensure!(now >= self.starts, "it is not valid before {}", self.starts);
        if let Some(host) = host {
            ensure!(
                self.is_for(host),
                "it is not for {host}: add that as a subject alternative name"
            );
        }
        Ok(())
    }

    /// Two thirds of its life are over.
    pub fn is_due(&self, now: Timestamp) -> bool {
        now.duration_until(self.expires) < self.starts.duration_until(self.expires) / 3
    }
}

/// [`Pems`] that have been found fit to serve.
#[derive(Clone)]
pub struct Pair {
    pub chain: Chain,
    pub pems: Pems,
    key: Arc<CertifiedKey>,
}

impl Pair {
    /// `host` is the name that the API server will call, if that is known. No error quotes the key.
    pub fn check(pems: Pems, host: Option<&str>, now: Timestamp) -> Result<Self> {
        let chain = Chain::parse(&pems.certificate)?;
        chain.check(host, now)?;
        ensure!(
            chain.is_trusted_by(pems.ca.as_bytes()),
            "its CA file holds no authority that signed it"
        );
        let key = PrivateKeyDer::from_pem_slice(pems.key.as_bytes())
            .ok()
            .context("its key is not an unencrypted PEM key")?;
        let key =
            CertifiedKey::from_der(chain.certificates.clone(), key, &provider()).map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => anyhow!("its key belongs to another certificate"),
                other => anyhow!("it needs an RSA, ECDSA P-256 or P-384, or Ed25519 key and X.509 version 3 ({other})"),
            })?;
        Ok(Self {
            chain,
            pems,
            key: Arc::new(key),
        })
    }

    /// With `client_ca`, only callers whose certificate it signed may connect.
    pub fn server_config(&self, client_ca: Option<&str>) -> Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match client_ca {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem.as_bytes()).context("--client-ca is unusable")?);
                let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider()).build();
                builder.with_client_cert_verifier(verifier.context("--client-ca is unusable")?)
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&self.key))));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "driftgate.driftgate.svc";
    const DAY: Duration = Duration::from_hours(24);
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn issue() -> Pems {
        Pems::issue(&[HOST.into(), "127.0.0.1".into()], NOW, YEAR).unwrap()
    }

    #[test]
    fn each_way_to_be_broken_is_named() {
        let good = issue();
        let other = issue();
        let error = |pems: Pems, host, now| Pair::check(pems, Some(host), now).err().unwrap().to_string();
        let with = |change: &dyn Fn(&mut Pems)| {
            let mut pems = good.clone();
            change(&mut pems);
            error(pems, HOST, NOW)
        };
        assert!(Pair::check(good.clone(), Some("127.0.0.1"), NOW).is_ok());
        assert_eq!(
            with(&|pems| pems.certificate.truncate(100)),
            "it holds no certificate in PEM"
        );
        assert_eq!(with(&|pems| pems.key.clear()), "its key is not an unencrypted PEM key");
        assert_eq!(
            with(&|pems| pems.key.clone_from(&other.key)),
            "its key belongs to another certificate"
        );
        assert_eq!(
            with(&|pems| pems.ca.clone_from(&other.ca)),
            "its CA file holds no authority that signed it"
        );
        assert!(error(good.clone(), "other.svc", NOW).starts_with("it is not for other.svc"));
        assert!(error(good.clone(), HOST, NOW + DAY * 366).starts_with("it expired"));
        assert!(error(good, HOST, NOW - DAY).starts_with("it is not valid before"));
    }

    #[test]
    fn a_bundle_may_hold_several_authorities_or_the_certificate_itself() {
        let pems = issue();
        let other = issue();
        let chain = Chain::parse(&pems.certificate).unwrap();
        assert!(chain.is_trusted_by((other.ca + &pems.ca).as_bytes()));
        assert!(chain.is_trusted_by(pems.certificate.as_bytes()));
        assert!(!chain.is_trusted_by(b""));
    }

    #[test]
    fn renewal_leaves_four_months_to_spare() {
        let chain = Chain::parse(&issue().certificate).unwrap();
        assert!(!chain.is_due(NOW + DAY * 240) && chain.is_due(NOW + DAY * 245));
    }
}
