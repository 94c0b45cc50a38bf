//! The CA of one sandbox. Its key exists only in the host's memory, and only that sandbox trusts it.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::EgressError;
use crate::policy::Host;

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self, EgressError> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "skillpen sandbox CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        issuer.map(Self).map_err(EgressError::crypto)
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn impersonate(&self, host: &Host) -> Result<Arc<ServerConfig>, EgressError> {
        let names = if host.is_localhost() {
            ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec()
        } else {
            vec![host.bare()]
        };
        let mut params = CertificateParams::new(names).map_err(EgressError::crypto)?;
        params.distinguished_name.push(DnType::CommonName, "skillpen egress");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 verifies strictly, and wants the key identifiers.
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        let key = KeyPair::generate().map_err(EgressError::crypto)?;
        let certificate = params.signed_by(&key, &self.0).map_err(EgressError::crypto)?;

        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key)
            })
            .map_err(EgressError::crypto)?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Arc::new(config))
    }
}
