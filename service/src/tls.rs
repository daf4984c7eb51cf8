//! Mutual TLS with pinned certificates.
//!
//! Each process makes its key in memory, and publishes the certificate's fingerprint in an object
//! that only it can write. There is no authority, so nothing expires and nothing is stored.

use std::fmt;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use sha2::{Digest, Sha256};

const HTTP2: &[u8] = b"h2";

/// This process's key and certificate.
pub struct Identity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let made = rcgen::generate_simple_self_signed(["gputrace".to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()).into();
        Ok(Self { certificate: made.cert.into(), key })
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.certificate)
    }

    /// For a server that takes only clients whose fingerprint `trusted` accepts at that moment.
    pub fn server(
        &self,
        trusted: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<ServerConfig, Error> {
        let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(Pinned::new(trusted))
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        config.alpn_protocols = vec![HTTP2.to_vec()];
        // A resumed session would skip the check.
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// For a server that anyone may call, over HTTP/1.1.
    pub fn open_server(&self) -> Result<ServerConfig, Error> {
        ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())
    }

    /// For a client of the one server with this fingerprint.
    pub fn client(&self, server: String) -> Result<ClientConfig, Error> {
        let mut config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Pinned::new(move |seen| seen == server))
            .with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        config.alpn_protocols = vec![HTTP2.to_vec()];
        // No session is ever resumed, and the cache for that would take 14 kB for each agent.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

fn fingerprint(certificate: &CertificateDer<'_>) -> String {
    hex::encode(Sha256::digest(certificate))
}

/// Checks the fingerprint, and that the peer holds the certificate's key.
struct Pinned {
    trusted: Box<dyn Fn(&str) -> bool + Send + Sync>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pinned {
    fn new(trusted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Arc<Self> {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Arc::new(Self { trusted: Box::new(trusted), algorithms })
    }

    fn check(&self, certificate: &CertificateDer<'_>) -> Result<(), Error> {
        if (self.trusted)(&fingerprint(certificate)) {
            Ok(())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pinned")
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    async fn accepts(server: ServerConfig, client: ClientConfig) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = TlsConnector::from(Arc::new(client)).connect("gputrace".try_into().unwrap(), near);
        let (connected, accepted) = tokio::join!(connect, TlsAcceptor::from(Arc::new(server)).accept(far));
        connected.is_ok() && accepted.is_ok()
    }

    #[tokio::test]
    async fn only_the_two_pinned_peers_meet() {
        let [agent, operator, stranger] = [(); 3].map(|()| Identity::generate().unwrap());
        let server = |identity: &Identity| {
            let trusted = operator.fingerprint();
            identity.server(move |seen| seen == trusted).unwrap()
        };
        let client = |identity: &Identity| identity.client(agent.fingerprint()).unwrap();
        assert!(accepts(server(&agent), client(&operator)).await);
        assert!(!accepts(server(&agent), client(&stranger)).await);
        assert!(!accepts(server(&stranger), client(&operator)).await);

        let anonymous = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Pinned::new(|_| true))
            .with_no_client_auth();
        assert!(!accepts(server(&agent), anonymous).await);
    }
}
