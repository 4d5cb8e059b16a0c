//! ECDSA keys on the curve P-256, in PEM files, as cosign makes them by default.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest::{Digest, SHA256};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair, ParsedPublicKey,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use sha2::{Digest as _, Sha256};

use super::{Signatures, hex, read_text};

const PEM_LINE_BYTES: usize = 48;

/// What checks signatures.
#[derive(Clone)]
pub struct PublicKey {
    key: ParsedPublicKey,
    /// The SHA-256 of its DER form, by which Sigstore knows a key too.
    pub id: [u8; 32],
}

impl PublicKey {
    fn from_der(der: &[u8]) -> Option<Self> {
        let key = ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der).ok()?;
        let id = Sha256::digest(der).into();
        Some(Self { key, id })
    }

    /// Its name for people.
    pub fn fingerprint(&self) -> String {
        hex(&self.id)
    }

    /// Whether it made `signature`, of the message that has this SHA-256.
    pub fn has_signed(&self, digest: &[u8], signature: &[u8]) -> bool {
        let digest = Digest::import_less_safe(digest, &SHA256);
        digest.is_ok_and(|digest| self.key.verify_digest_sig(&digest, signature).is_ok())
    }
}

/// What makes signatures.
pub struct SigningKey {
    pair: EcdsaKeyPair,
    pub public: PublicKey,
}

impl SigningKey {
    pub fn generate() -> Result<Self> {
        Self::new(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let (text, file) = (read_text(path)?, path.display());
        let Ok(der) = PrivateKeyDer::from_pem_slice(text.as_bytes()) else {
            let fault = if text.contains("ENCRYPTED") {
                "is encrypted; sign with the tool that made it, such as cosign"
            } else if text.contains("PUBLIC KEY") {
                "is a public key, and signing takes the private one"
            } else {
                "has no private key in PEM form; `sconce plugin keygen` makes one"
            };
            bail!("{file} {fault}");
        };
        let algorithm = &ECDSA_P256_SHA256_ASN1_SIGNING;
        let pair = EcdsaKeyPair::from_private_key_der(algorithm, der.secret_der());
        Self::new(pair.map_err(|_| wrong_kind(path))?)
    }

    fn new(pair: EcdsaKeyPair) -> Result<Self> {
        let public = PublicKey::from_der(pair.public_key().as_der()?.as_ref());
        let public = public.context("the key has no sound public half")?;
        Ok(Self { pair, public })
    }

    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let signature = self.pair.sign(&SystemRandom::new(), message)?;
        Ok(signature.as_ref().to_vec())
    }

    pub fn private_pem(&self) -> Result<String> {
        Ok(pem("PRIVATE KEY", self.pair.to_pkcs8v1()?.as_ref()))
    }

    pub fn public_pem(&self) -> String {
        pem("PUBLIC KEY", self.public.key.as_ref())
    }
}

/// The keys whose signatures count.
#[derive(Clone, Default)]
pub struct TrustedKeys(Vec<PublicKey>);

impl TrustedKeys {
    /// Each file has at least one key, so that a mistake cannot leave a server open.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut keys = Vec::new();
        for path in paths {
            let (text, file, before) = (read_text(path)?, path.display(), keys.len());
            ensure!(
                !text.contains("PRIVATE KEY"),
                "{file} has a private key, which should stay with its owner; give the public one"
            );
            for der in SubjectPublicKeyInfoDer::pem_slice_iter(text.as_bytes()) {
                let der =
                    der.map_err(|_| anyhow!("{file} has a key that is damaged or cut short"))?;
                keys.push(PublicKey::from_der(&der).ok_or_else(|| wrong_kind(path))?);
            }
            ensure!(
                keys.len() > before,
                "{file} has no public key in PEM form; `sconce plugin keygen` makes one"
            );
        }
        Ok(Self(keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The fingerprint of a key that has signed the file with this SHA-256. An error completes a
    /// sentence about that file.
    pub fn signer(&self, digest: &str, signatures: &Signatures) -> Result<String, &'static str> {
        let mut fault = match signatures.count() {
            0 => "is not signed",
            _ => "has changed since it was signed",
        };
        for signature in signatures.iter() {
            let Some(signed) = signature.signed_digest(digest) else {
                continue;
            };
            let made_it = |key: &&PublicKey| key.has_signed(&signed, &signature.value.0);
            if let Some(key) = self.0.iter().find(made_it) {
                return Ok(key.fingerprint());
            }
            fault = "is signed, but not by a trusted key";
        }
        Err(fault)
    }
}

fn wrong_kind(path: &Path) -> anyhow::Error {
    anyhow!(
        "{} has a key that is not ECDSA on the curve P-256; `sconce plugin keygen` and \
         `cosign generate-key-pair` make that kind",
        path.display()
    )
}

fn pem(label: &str, der: &[u8]) -> String {
    let line = |bytes: &[u8]| BASE64_STANDARD.encode(bytes) + "\n";
    let lines: String = der.chunks(PEM_LINE_BYTES).map(line).collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
