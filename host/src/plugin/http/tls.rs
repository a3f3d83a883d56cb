//! Whom a plugin's connections trust, and the certificate that they present.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::config::PluginConfig;

pub fn client_config(config: &PluginConfig) -> Result<ClientConfig> {
    let provider = CryptoProvider::get_default().expect("`main` installs it");
    let mut roots = RootCertStore::empty();
    let mut own = Vec::new();
    if let Some(path) = &config.http_ca {
        own = certificates("http_ca", path)?;
        ensure!(roots.add_parsable_certificates(own.iter().cloned()).0 > 0, no_certificate("http_ca", path));
    }
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = if config.origins().any(|origin| origin.is_tls()) {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this system trusts no certificate; install ca-certificates, or set `http_ca`");
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
        builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier { chains, own }))
    } else {
        builder.with_root_certificates(roots)
    };

    let Some(path) = &config.http_cert else { return Ok(builder.with_no_client_auth()) };
    let chain = certificates("http_cert", path)?;
    let key_path = config.http_key.as_ref().unwrap_or(path);
    let key = PrivateKeyDer::from_pem_slice(&read_pem("http_key", key_path)?).map_err(|_| {
        anyhow!("{} has no private key; set `http_key` to a PEM file with no password", key_path.display())
    })?;
    builder.with_client_auth_cert(chain, key).map_err(|error| {
        anyhow!("`http_cert` and its key cannot be used ({error}); name the key that the certificate was made for")
    })
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read_pem(key, path)?).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).with_context(|| no_certificate(key, path))
}

fn read_pem(key: &str, path: &Path) -> Result<Vec<u8>> {
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| anyhow!("cannot read `{key}` {}: {error}; name a PEM file", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn no_certificate(key: &str, path: &Path) -> String {
    format!("`{key}` {} gives no certificate; name a PEM file", path.display())
}

/// Like curl, this also takes a server whose own certificate is in `http_ca`, as a self-signed one is.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verified = self.chains.verify_server_cert(certificate, intermediates, name, ocsp_response, now);
        // webpki checks the dates first, so after these errors they are in order.
        let is_current = match &verified {
            Err(Error::InvalidCertificate(CertificateError::Other(other))) => {
                matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
            }
            Err(Error::InvalidCertificate(error)) => {
                matches!(error, CertificateError::UnknownIssuer | CertificateError::NotValidForNameContext { .. })
            }
            _ => false,
        };
        if !is_current || !self.own.contains(certificate) {
            return verified;
        }
        match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
            // It has only a common name, as `openssl req` makes it.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
                if presented.is_empty() && has_common_name(certificate, &name.to_str()) => {}
            other => other?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

fn has_common_name(certificate: &CertificateDer, name: &str) -> bool {
    /// In DER, this object identifier is followed by a string's tag, its length and its text.
    const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
    let is_it = |attribute: &[u8]| {
        matches!(attribute.strip_prefix(&COMMON_NAME), Some([_, length, text @ ..])
            if usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes()))
    };
    let parsed = webpki::EndEntityCert::try_from(certificate);
    parsed.is_ok_and(|parsed| parsed.subject().windows(COMMON_NAME.len() + 2 + name.len()).any(is_it))
}
