//! The Ed25519 key that signs seals.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{KeyPair, PKCS_ED25519, SigningKey as _};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

/// What comes before the 32 bytes of an Ed25519 key in a PEM file.
const PUBLIC_KEY_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

pub(crate) struct SigningKey(KeyPair);

/// In base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct PublicKey(pub String);

impl SigningKey {
    pub fn generate() -> Result<Self, rcgen::Error> {
        KeyPair::generate_for(&PKCS_ED25519).map(Self)
    }

    pub fn from_pem(text: &str) -> Option<Self> {
        KeyPair::from_pem(text)
            .ok()
            .filter(|pair| pair.algorithm() == &PKCS_ED25519)
            .map(Self)
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(BASE64_STANDARD.encode(self.0.public_key_raw()))
    }

    /// In base64.
    pub(super) fn sign(&self, message: &str) -> String {
        // Only a key that is held elsewhere could fail.
        BASE64_STANDARD.encode(self.0.sign(message.as_bytes()).unwrap_or_default())
    }
}

impl PublicKey {
    /// From PEM, or from base64 as a seal has it. None for a private key, which an auditor must not hold.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_matches('"');
        let bytes = match pem::parse(text) {
            Ok(block) => block.contents().strip_prefix(&PUBLIC_KEY_PREFIX)?.to_vec(),
            Err(_) => BASE64_STANDARD.decode(text).ok()?,
        };
        Some(Self(BASE64_STANDARD.encode(&bytes))).filter(|_| bytes.len() == 32)
    }

    pub(super) fn has_signed(&self, message: &str, signature: &str) -> bool {
        let (Ok(key), Ok(signature)) = (BASE64_STANDARD.decode(&self.0), BASE64_STANDARD.decode(signature)) else {
            return false;
        };
        UnparsedPublicKey::new(&ED25519, key)
            .verify(message.as_bytes(), &signature)
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_key_reads_as_people_save_it() {
        let key = SigningKey::from_pem(&SigningKey::generate().unwrap().to_pem()).unwrap();
        let PublicKey(bare) = key.public();
        for text in [
            key.public_pem(),
            key.public_pem().replace('\n', "\r\n"),
            format!("{bare}\n"),
            format!("\"{bare}\""),
        ] {
            assert_eq!(PublicKey::parse(&text), Some(key.public()), "{text}");
        }
        assert_eq!(PublicKey::parse(&key.to_pem()), None);
    }
}
