//! An installation's one key, and what is derived from it for each purpose.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::{hkdf, hmac};

use crate::{Result, StoreError};

pub(crate) const FILE: &str = "key";

/// A signature made for one purpose is worthless for another.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    Attestation,
    Audit,
    Console,
    Replicas,
    RequestState,
    Sandbox,
}

pub struct Keys(hkdf::Prk, [u8; 32]);

impl Keys {
    /// Where there is data already, a new key would hide that the old one is lost.
    pub(crate) fn open(home: &Path, must_exist: bool, offered: Option<&Self>) -> Result<Self> {
        let path = home.join(FILE);
        if !must_exist && !path.exists() {
            let mut file = tempfile::NamedTempFile::new_in(home)?;
            writeln!(file, "{}", hex::encode(offered.map_or_else(random, |keys| keys.1)))?;
            file.as_file().sync_all()?;
            match file.persist_noclobber(&path) {
                Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error)?,
                _ => File::open(home)?.sync_all()?,
            }
        }
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        Self::parse(&text).ok_or(StoreError::Key(path))
    }

    pub(crate) fn given(text: &str) -> Result<Self> {
        Self::parse(text.as_bytes()).ok_or(StoreError::Setting {
            problem: "SKILLPEN_KEY is not 64 hexadecimal digits".into(),
            fix: "Use what the file `key` holds, or for a new installation: openssl rand -hex 32",
        })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.1 == other.1
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let key: [u8; 32] = hex::decode(text.trim_ascii()).ok()?.try_into().ok()?;
        Some(Self(hkdf::Salt::new(hkdf::HKDF_SHA256, b"skillpen").extract(&key), key))
    }

    pub fn sign(&self, purpose: Purpose, message: &[u8]) -> String {
        hex::encode(hmac::sign(&self.signer(purpose), message))
    }

    pub fn verify(&self, purpose: Purpose, message: &[u8], signature: &str) -> bool {
        hex::decode(signature)
            .is_ok_and(|tag| hmac::verify(&self.signer(purpose), message, &tag).is_ok())
    }

    /// The result opens only with the same `context`.
    pub(crate) fn seal(&self, plain: &[u8], context: &[u8]) -> Vec<u8> {
        let (nonce, mut sealed) = (random::<NONCE_LEN>(), plain.to_vec());
        self.sealer()
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(context),
                &mut sealed,
            )
            .expect("AES-GCM takes up to 64 GiB");
        [&nonce[..], &sealed].concat()
    }

    pub(crate) fn unseal(&self, sealed: &[u8], context: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let (nonce, mut plain) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        let length = self.sealer().open_in_place(nonce, Aad::from(context), &mut plain).ok()?.len();
        plain.truncate(length);
        Some(plain)
    }

    fn signer(&self, purpose: Purpose) -> hmac::Key {
        let label: &[u8] = match purpose {
            Purpose::Attestation => b"attestation",
            Purpose::Audit => b"audit",
            Purpose::Console => b"console",
            Purpose::Replicas => b"replicas",
            Purpose::RequestState => b"request state",
            Purpose::Sandbox => b"sandbox",
        };
        self.0.expand(&[label], hmac::HMAC_SHA256).expect("one block is within HKDF's limit").into()
    }

    fn sealer(&self) -> LessSafeKey {
        let key =
            self.0.expand(&[b"seal"], &AES_256_GCM).expect("one block is within HKDF's limit");
        LessSafeKey::new(UnboundKey::from(key))
    }
}

pub(crate) fn random<const LENGTH: usize>() -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
