//! Seals a credential to one host, since every holder of a join token can read the answer.
//!
//! X25519, HKDF-SHA256 and ChaCha20-Poly1305, with single-use keys on both sides.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::agreement::{self, EphemeralPrivateKey, UnparsedPublicKey, X25519};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{aead, digest, hkdf};

const PUBLIC_KEY_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("the host's credential could not be sealed or opened")]
pub struct SealError;

impl From<ring::error::Unspecified> for SealError {
    fn from(_: ring::error::Unspecified) -> Self {
        Self
    }
}

pub struct KeyPair {
    private: EphemeralPrivateKey,
    public: Vec<u8>,
}

impl KeyPair {
    pub fn generate() -> Result<Self, SealError> {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new())?;
        Ok(Self { public: private.compute_public_key()?.as_ref().to_vec(), private })
    }

    pub fn public_key(&self) -> String {
        STANDARD.encode(&self.public)
    }

    pub fn open(self, sealed: &str) -> Result<String, SealError> {
        let mut bytes = STANDARD.decode(sealed).map_err(|_| SealError)?;
        let (sender, text) = bytes.split_at_mut_checked(PUBLIC_KEY_BYTES).ok_or(SealError)?;
        let key = shared_key(self.private, sender, &[sender, &self.public])?;
        let text = key.open_in_place(single_use_nonce(), aead::Aad::empty(), text)?;
        String::from_utf8(text.to_vec()).map_err(|_| SealError)
    }
}

pub fn seal(public_key: &str, text: &str) -> Result<String, SealError> {
    let recipient = STANDARD.decode(public_key).map_err(|_| SealError)?;
    let sender = KeyPair::generate()?;
    let key = shared_key(sender.private, &recipient, &[&sender.public, &recipient])?;
    let mut bytes = text.as_bytes().to_vec();
    key.seal_in_place_append_tag(single_use_nonce(), aead::Aad::empty(), &mut bytes)?;
    Ok(STANDARD.encode([sender.public, bytes].concat()))
}

fn shared_key(
    private: EphemeralPrivateKey,
    peer: &[u8],
    context: &[&[u8]],
) -> Result<aead::LessSafeKey, SealError> {
    let secret = agreement::agree_ephemeral(private, &UnparsedPublicKey::new(&X25519, peer), |secret| {
        hkdf::Salt::new(hkdf::HKDF_SHA256, b"slurm-node-agent join 1").extract(secret)
    })?;
    Ok(aead::LessSafeKey::new(secret.expand(context, &aead::CHACHA20_POLY1305)?.into()))
}

/// Each key encrypts one message, so a fixed nonce is never repeated under it.
fn single_use_nonce() -> aead::Nonce {
    aead::Nonce::assume_unique_for_key([0; aead::NONCE_LEN])
}

/// 128 bits of SHA-256 over the length-prefixed parts, in hex.
pub fn fingerprint(parts: &[&[u8]]) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finish().as_ref().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

/// What members and join requests have in place of a DMI UUID or a machine id.
pub fn machine_fingerprint(id: &str) -> String {
    fingerprint(&[b"slurm-node-agent machine", id.as_bytes()])
}

/// As long as the one that Slinky's chart makes.
pub fn random_slurm_key() -> Result<Vec<u8>, SealError> {
    let mut bytes = vec![0; 1024];
    SystemRandom::new().fill(&mut bytes)?;
    Ok(bytes)
}

/// Ten random hex digits.
pub fn random_id() -> Result<String, SealError> {
    let mut bytes = [0; 5];
    SystemRandom::new().fill(&mut bytes)?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_asking_host_opens_the_credential() {
        let host = KeyPair::generate().unwrap();
        let sealed = seal(&host.public_key(), "credential").unwrap();
        assert!(KeyPair::generate().unwrap().open(&sealed).is_err());
        assert_eq!(host.open(&sealed).unwrap(), "credential");
        assert!(seal("AAAA", "credential").is_err());
        assert!(KeyPair::generate().unwrap().open("AAAA").is_err());
    }
}
