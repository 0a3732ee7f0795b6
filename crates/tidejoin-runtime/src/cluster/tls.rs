//! TLS 1.3 with no certificates.
//!
//! The listener has a new key for each session, and the caller accepts any key. That alone would let a third
//! party sit between them, with a session to each. So both then prove that they hold the cluster's secret, over
//! a value that only the two ends of one session share.

use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::sign;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CipherSuite, ClientConfig, ClientConnection, Connection, DigitallySignedStruct, Error,
    PeerIncompatible, ServerConfig, ServerConnection, SignatureScheme,
};

/// The most that a record holds. With the usual 16 KiB, one record after another is copied to a few bytes past the
/// same offset in a page. On Zen 3, glibc 2.36 makes such a copy 30 times as slowly as any other.
pub(super) const RECORD_BYTES: usize = 16_000;
const HEADER_BYTES: usize = 5;

#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(
            message,
            &SubjectPublicKeyInfoDer::from(&key[..]),
            signature,
            &self.0,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

/// One end of a session whose handshake has not begun.
pub(super) fn session(has_dialled: bool) -> Result<Connection, Error> {
    #[expect(
        deprecated,
        reason = "the provider with post-quantum algorithms adds minutes to a build"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // The cipher that every TLS 1.3 has, and the quickest.
    provider.cipher_suites.retain(|own| own.suite() == CipherSuite::TLS13_AES_128_GCM_SHA256);
    let provider = Arc::new(provider);
    if has_dialled {
        let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
        let mut config =
            builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        config.max_fragment_size = Some(HEADER_BYTES + RECORD_BYTES);
        return Ok(
            ClientConnection::new(config.into(), std::net::Ipv4Addr::UNSPECIFIED.into())?.into()
        );
    }
    let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new())
        .map_err(|_| Error::FailedToGetRandomBytes)?;
    let key = sign::any_eddsa_type(&key.as_ref().into())?;
    let public =
        Vec::from_iter(key.public_key().map(|public| CertificateDer::from(public.to_vec())));
    let keys = AlwaysResolvesServerRawPublicKeys::new(CertifiedKey::new(public, key).into());
    let builder =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(keys));
    config.send_tls13_tickets = 0;
    config.max_fragment_size = Some(HEADER_BYTES + RECORD_BYTES);
    Ok(ServerConnection::new(config.into())?.into())
}

/// The value that only the two ends of an established session share, as RFC 9266 derives it.
pub(super) fn channel_binding(session: &Connection) -> Result<[u8; 32], Error> {
    session.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", Some(&[]))
}
