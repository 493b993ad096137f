//! TLS on rustls.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::error::RedisError;
use super::target::{Address, TlsOptions, Verification, invalid_url_error};
use crate::error::{Result, quoted};

pub(super) struct Tls {
    connector: TlsConnector,
    has_own_authorities: bool,
}

#[derive(Debug)]
struct Verifier {
    verification: Verification,
    roots: RootCertStore,
    /// The certificates that the URL's options give. A server may present one of them as its own.
    trusted: Vec<CertificateDer<'static>>,
    url_hosts: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    pub fn load(options: &TlsOptions, url_addresses: &[Address]) -> Result<Self> {
        let trusted = load_authorities(options)?;
        let has_own_authorities = !trusted.is_empty();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match has_own_authorities {
            true => trusted.clone(),
            false => rustls_native_certs::load_native_certs().certs,
        });
        // Named here, so that the process's default provider is neither needed nor set.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds everywhere"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let parse_host = |address: &Address| match address {
            Address::Tcp(host, _) => ServerName::try_from(host.clone()).ok(),
            Address::Unix(_) => None,
        };
        let verifier = Verifier {
            verification: options.verification,
            roots,
            trusted,
            url_hosts: url_addresses.iter().filter_map(parse_host).collect(),
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = match options.requires_tls13 {
            true => &[&rustls::version::TLS13],
            false => rustls::DEFAULT_VERSIONS,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(invalid_url_error)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&options.certificate, &options.key) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(_)) => return Err(invalid_url_error("key_file needs cert_file")),
            (Some(certificate), key) => {
                let chain = load_certificates("cert_file", certificate)?;
                let path = key.as_ref().unwrap_or(certificate);
                let advice = match key {
                    Some(_) => "it must be an unencrypted PEM file",
                    None => "set key_file",
                };
                let key = PrivateKeyDer::from_pem_file(path).map_err(|_| {
                    invalid_url_error(format!(
                        "no private key can be read from {}; {advice}",
                        quoted(path)
                    ))
                })?;
                builder.with_client_auth_cert(chain, key).map_err(|error| {
                    invalid_url_error(format!(
                        "cert_file and key_file are not a valid pair: {error}"
                    ))
                })?
            }
        };
        // The session cache has a lock, and this configuration outlives a fork.
        config.resumption = Resumption::disabled();
        Ok(Self {
            connector: Arc::new(config).into(),
            has_own_authorities,
        })
    }

    pub async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, RedisError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| RedisError::Misconfigured(format!("TLS failed ({error})")))?;
        let result = self.connector.connect(name, stream).await;
        result.map_err(|error| self.classify_error(error))
    }

    fn classify_error(&self, error: io::Error) -> RedisError {
        use CertificateError::{NotValidForNameContext, Other, UnknownIssuer};
        use rustls::Error::{InvalidCertificate, InvalidMessage};

        let advice = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(InvalidCertificate(NotValidForNameContext { presented, .. }))
                if presented.is_empty() =>
            {
                "reissue it with a subjectAltName, or add ?ssl_check_hostname=false"
            }
            Some(InvalidCertificate(NotValidForNameContext { .. })) => {
                "write one of its names as the URL's host"
            }
            Some(InvalidCertificate(Other(cause)))
                if cause.to_string().contains("UnsupportedCertVersion") =>
            {
                "reissue it as X.509 version 3, with a subjectAltName"
            }
            Some(InvalidCertificate(UnknownIssuer | Other(_))) => match self.has_own_authorities {
                true => "none of the given authorities issued it",
                false => "for a private authority or a self-signed certificate, add ?ca_file=PATH",
            },
            Some(InvalidCertificate(_)) => "check the server's certificate",
            Some(InvalidMessage(_)) => "check that this port serves TLS",
            _ => return classify_alert(&error.to_string()).unwrap_or_else(|| error.into()),
        };
        RedisError::Misconfigured(format!("TLS failed ({error}); {advice}"))
    }
}

/// The error for an alert with which a server rejects the client, if `message` reports one.
pub(super) fn classify_alert(message: &str) -> Option<RedisError> {
    let (_, alert) = message.split_once("received fatal alert: ")?;
    let cause = match alert {
        "CertificateRequired" => "it requires a client certificate; add ?cert_file=PATH",
        "HandshakeFailure" => "it requires a client certificate, or other ciphers",
        "ProtocolVersion" => "it supports none of the allowed TLS versions",
        _ if alert == "UnknownCA" || alert.contains("Certificate") => {
            "it rejected the certificate in cert_file"
        }
        _ => return None,
    };
    Some(RedisError::Misconfigured(format!("TLS failed ({alert}): {cause}")).into_unsent())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use rustls::Error::InvalidCertificate;

        if self.verification == Verification::None {
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = ParsedCertificate::try_from(end_entity)?;
        let is_trusted = self.trusted.iter().any(|trusted| trusted == end_entity);
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &certificate,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            // `openssl req -x509` marks a certificate as an authority, which webpki rejects for a
            // server after it has checked the validity period.
            Err(InvalidCertificate(CertificateError::Other(_))) if is_trusted => {}
            result => result?,
        }
        // Cluster and Sentinel announce IP addresses by default, while certificates name hosts.
        let is_valid_for_url = || {
            matches!(server_name, ServerName::IpAddress(_))
                && (self.url_hosts.iter()).any(|it| verify_server_name(&certificate, it).is_ok())
        };
        match verify_server_name(&certificate, server_name) {
            Err(_) if self.verification == Verification::Issuer || is_valid_for_url() => {}
            // A trusted certificate that lists no name identifies the server by itself.
            Err(InvalidCertificate(CertificateError::NotValidForNameContext {
                presented, ..
            })) if is_trusted && presented.is_empty() => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_signature(|| {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_signature(|| {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// An unverified certificate's signature proves nothing, and checking it would reject X.509
    /// version 1.
    fn verify_signature(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.verification {
            Verification::None => Ok(HandshakeSignatureValid::assertion()),
            _ => verify(),
        }
    }
}

fn load_authorities(options: &TlsOptions) -> Result<Vec<CertificateDer<'static>>> {
    let mut authorities = Vec::new();
    if let Some(path) = &options.authority_file {
        authorities.extend(load_certificates("ca_file", path)?);
    }
    if let Some(path) = &options.authority_directory {
        let found = rustls_native_certs::load_certs_from_paths(None, Some(Path::new(path))).certs;
        let option = format!("ssl_ca_path {}", quoted(path));
        authorities.extend(require_certificates(&option, Ok(found))?);
    }
    if let Some(text) = &options.authority_pem {
        let parsed = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        authorities.extend(require_certificates("ssl_ca_data", parsed)?);
    }
    Ok(authorities)
}

fn load_certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    require_certificates(&format!("{option} {}", quoted(path)), parsed)
}

fn require_certificates(
    source: &str,
    parsed: Result<Vec<CertificateDer<'static>>, rustls::pki_types::pem::Error>,
) -> Result<Vec<CertificateDer<'static>>> {
    let cause = match parsed {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => "it holds no PEM certificate".into(),
        Err(error) => error.to_string(),
    };
    Err(invalid_url_error(format!(
        "{source} cannot be read: {cause}"
    )))
}
