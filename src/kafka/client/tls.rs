//! TLS from librdkafka's `ssl.*` properties. Both clients use OpenSSL, so each property means the same to both.

use std::{fs, net::IpAddr, path::Path, pin::Pin};

use openssl::{
    error::ErrorStack,
    pkey::PKey,
    provider::Provider,
    ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslVerifyMode},
    x509::{X509, X509VerifyResult, verify::X509VerifyFlags},
};
use rdkafka::ClientConfig;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::settings::is_true;
use crate::kafka::{Error, ErrorCode};

type Failure = Box<dyn std::error::Error>;

fn refused(text: String) -> Error {
    Error { code: ErrorCode::SSL, text }
}

/// It reads files, so it blocks.
pub fn context(config: &ClientConfig) -> Result<SslContext, Error> {
    let mut providers = config.get("ssl.providers").into_iter().flat_map(|names| names.split(',')).map(str::trim);
    // They stay loaded, since connections use them for as long as the process runs.
    let loaded = providers.try_for_each(|name| Provider::try_load(None, name, true).map(std::mem::forget));
    let builder = loaded.and_then(|()| SslContext::builder(SslMethod::tls_client()));
    let mut tls = builder.map_err(|error| refused(format!("OpenSSL cannot start: {error}")))?;
    tls.set_options(SslOptions::NO_SSLV3);
    // A write that had to wait is repeated from wherever its bytes then lie.
    tls.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE | SslMode::RELEASE_BUFFERS);
    tls.set_read_ahead(true);
    let verifies = config.get("enable.ssl.certificate.verification").is_none_or(is_true);
    tls.set_verify(if verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE });

    let password = |key| config.get(key).unwrap_or_default();
    let private_key = |pem: &[u8]| PKey::private_key_from_pem_passphrase(pem, password("ssl.key.password").as_bytes());
    let mut apply =
        |key: &str, take: &dyn Fn(&mut SslContextBuilder, &str) -> Result<(), Failure>| match config.get(key) {
            Some(value) if !value.is_empty() => {
                take(&mut tls, value).map_err(|error| refused(format!("{key} failed: {error}")))
            }
            _ => Ok(()),
        };
    // In librdkafka's order, since a later certificate or key replaces an earlier one.
    apply("ssl.cipher.suites", &|tls, list| Ok(tls.set_cipher_list(list)?))?;
    apply("ssl.curves.list", &|tls, list| Ok(tls.set_groups_list(list)?))?;
    apply("ssl.sigalgs.list", &|tls, list| Ok(tls.set_sigalgs_list(list)?))?;
    apply("ssl.ca.location", &|tls, path| if path == "probe" { Ok(()) } else { Ok(trust(tls, path.as_ref())?) })?;
    apply("ssl.ca.pem", &|tls, pem| {
        Ok(X509::stack_from_pem(pem.as_bytes())?.into_iter().try_for_each(|ca| tls.cert_store_mut().add_cert(ca))?)
    })?;
    apply("ssl.crl.location", &|tls, path| {
        tls.set_ca_file(path)?;
        Ok(tls.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)?)
    })?;
    apply("ssl.certificate.location", &|tls, path| Ok(tls.set_certificate_chain_file(path)?))?;
    apply("ssl.certificate.pem", &|tls, pem| present(tls, X509::stack_from_pem(pem.as_bytes())?))?;
    apply("ssl.key.location", &|tls, path| Ok(tls.set_private_key(&*private_key(&fs::read(path)?)?)?))?;
    apply("ssl.key.pem", &|tls, pem| Ok(tls.set_private_key(&*private_key(pem.as_bytes())?)?))?;

    // The system's CAs count only if no other is given. Like librdkafka, we go on without those that cannot be read.
    if matches!(password("ssl.ca.location"), "" | "probe") && password("ssl.ca.pem").is_empty() {
        let _ = tls.set_default_verify_paths();
        if password("ssl.ca.location") == "probe" || cfg!(feature = "vendored-openssl") {
            let found = openssl_probe::probe();
            for path in found.cert_file.into_iter().chain(found.cert_dir) {
                let _ = trust(&mut tls, &path);
            }
        }
    }
    Ok(tls.build())
}

fn trust(tls: &mut SslContextBuilder, path: &Path) -> Result<(), ErrorStack> {
    if path.is_dir() { tls.load_verify_locations(None, Some(path)) } else { tls.set_ca_file(path) }
}

/// `chain` begins with the client's own certificate.
fn present(tls: &mut SslContextBuilder, chain: Vec<X509>) -> Result<(), Failure> {
    let mut chain = chain.into_iter();
    tls.set_certificate(&*chain.next().ok_or("it holds no certificate")?)?;
    Ok(chain.try_for_each(|issuer| tls.add_extra_chain_cert(issuer))?)
}

pub async fn connect(
    context: &SslContext,
    socket: TcpStream,
    host: &str,
    checks_host_name: bool,
) -> Result<SslStream<TcpStream>, Error> {
    let host = host.trim_end_matches('.');
    // An address is never sent as a server name (RFC 6066), and a certificate names it without its zone.
    let address = host.split('%').next().and_then(|address| address.parse::<IpAddr>().ok());
    let prepare = || {
        let mut ssl = Ssl::new(context)?;
        if address.is_none() {
            ssl.set_hostname(host)?;
        }
        match address {
            _ if !checks_host_name => {}
            Some(address) => ssl.param_mut().set_ip(address)?,
            None => ssl.param_mut().set_host(host)?,
        }
        SslStream::new(ssl, socket)
    };
    let mut stream = prepare().map_err(|error| refused(format!("TLS cannot start: {error}")))?;
    let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
    let text = match stream.ssl().verify_result() {
        X509VerifyResult::OK => format!("SSL handshake failed: {error}"),
        verdict => format!("SSL handshake failed: certificate verify failed: {verdict}"),
    };
    // A connection that only broke says nothing about certificates.
    Err(if error.ssl_error().is_some() {
        refused(text)
    } else {
        Error { code: ErrorCode::BrokerTransportFailure, text }
    })
}
