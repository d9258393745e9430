//! What the commands that call a sidecar share: the connection, and its errors and notices.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri},
};

use super::{Failure, table::warn};
use crate::{
    config::DEFAULT_LISTEN,
    proto,
    proto::{consumer_service_client::ConsumerServiceClient, event::Event},
    secret,
    secret::{Secret, read_file},
};

/// A shell has no reason to refuse a large record.
pub const MAX_MESSAGE_BYTES: u32 = 1 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Sidecar {
    /// The sidecar: host:port or unix:PATH. Of a list, the first is called
    #[arg(long, env = "OUTRIGGER_ADDRESS", default_value = DEFAULT_LISTEN)]
    address: String,
    #[command(flatten)]
    credentials: Credentials,
}

/// In the sidecar's own container, its token is found by the same variables.
#[derive(Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Credentials {
    /// A file with the sidecar's token
    #[arg(long, value_name = "FILE", env = "OUTRIGGER_AUTH_TOKEN_FILE")]
    auth_token_file: Option<PathBuf>,
    /// The token itself
    #[arg(long, value_name = "TOKEN", env = "OUTRIGGER_AUTH_TOKEN", hide_env_values = true)]
    auth_token: Option<String>,
    /// Use TLS, and trust this CA (PEM)
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate (PEM)
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// Its key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.clone().map(|value| request.metadata_mut().insert("authorization", value));
        Ok(request)
    }
}

pub type Connection = InterceptedService<Channel, Bearer>;

impl Sidecar {
    pub async fn connection(&self) -> Result<Connection, Failure> {
        self.credentials.connect(self.address.split(',').next().unwrap_or_default().trim(), None).await
    }

    pub async fn connect(&self) -> Result<ConsumerServiceClient<Connection>, Failure> {
        Ok(ConsumerServiceClient::new(self.connection().await?).max_decoding_message_size(MAX_MESSAGE_BYTES as usize))
    }
}

fn innermost(error: &tonic::transport::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

impl Credentials {
    /// With `at`, it connects to that one of the name's addresses. A certificate must still bear the name.
    pub async fn connect(&self, address: &str, at: Option<SocketAddr>) -> Result<Connection, Failure> {
        let wrong = |problem| Failure::Settings(vec![problem]);
        let (endpoint, bearer) = (self.endpoint(address, at).map_err(wrong)?, self.bearer().map_err(wrong)?);
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
            let fix = match at {
                _ if self.tls_ca.is_some() => "check it, and the certificates",
                Some(_) => "check that it runs, and that its --listen is open to this host",
                None => "start `outrigger serve` or `outrigger demo`",
            };
            let address = at.map_or(address.into(), |at| at.to_string());
            Failure::Other(format!("no sidecar answers at {address}: {}; {fix}", innermost(&error)))
        })?;
        Ok(InterceptedService::new(channel, bearer))
    }

    fn url(&self, address: &str) -> String {
        let scheme = if self.tls_ca.is_some() { "https" } else { "http" };
        if address.starts_with("unix:") || address.contains("://") {
            address.into()
        } else {
            format!("{scheme}://{address}")
        }
    }

    /// Empty for a Unix socket, and for a name that is not found. Connecting to that gives the cause.
    pub async fn resolve(&self, address: &str) -> Vec<SocketAddr> {
        let uri = self.url(address).parse::<Uri>().ok().filter(|_| !address.starts_with("unix:"));
        let Some((host, port)) = uri.as_ref().and_then(|uri| uri.host().zip(uri.port_u16())) else { return Vec::new() };
        let mut found: Vec<_> = tokio::net::lookup_host(format!("{host}:{port}")).await.into_iter().flatten().collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    fn endpoint(&self, address: &str, at: Option<SocketAddr>) -> Result<Endpoint, String> {
        let wrong = |_| format!("--address: {address:?} will not do; give host:port or unix:PATH");
        let mut endpoint = Endpoint::from_shared(self.url(address)).map_err(wrong)?;
        let mut tls = ClientTlsConfig::new();
        if let Some(at) = at {
            let named = endpoint.uri().clone();
            tls = tls.domain_name(named.host().unwrap_or_default());
            let url = format!("{}://{at}", named.scheme_str().unwrap_or_default());
            endpoint = Endpoint::from_shared(url).map_err(wrong)?.origin(named);
        }
        let Some(ca) = self.tls_ca.as_ref().filter(|_| !address.starts_with("unix:")) else { return Ok(endpoint) };
        tls = tls.ca_certificate(Certificate::from_pem(read_file(ca)?));
        if let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            tls = tls.identity(Identity::from_pem(read_file(certificate)?, read_file(key)?));
        }
        endpoint.tls_config(tls).map_err(|error| format!("the TLS files will not do: {}", innermost(&error)))
    }

    fn bearer(&self) -> Result<Bearer, String> {
        let file = self.auth_token_file.clone().filter(|path| !path.as_os_str().is_empty()).map(Secret::File);
        let tokens = file.or(self.auth_token.clone().map(Secret::Given)).map(|secret| secret.read()).transpose()?;
        let first = tokens.as_deref().and_then(|text| secret::tokens(text).next());
        let value = first.map(|token| format!("Bearer {token}").parse()).transpose();
        value.map(Bearer).map_err(|_| "the token is not printable ASCII".into())
    }
}

pub fn refused(status: Status) -> Failure {
    let fix = match status.code() {
        tonic::Code::Unauthenticated => "; here that is --auth-token-file",
        // Which of these a failed handshake gives depends on how far HTTP/2 had got.
        tonic::Code::Unknown | tonic::Code::Cancelled | tonic::Code::Internal => {
            "; if the sidecar uses TLS, check --tls-ca, --tls-cert and --tls-key"
        }
        _ => "",
    };
    Failure::Other(format!("{}{fix} ({:?})", status.message(), status.code()))
}

pub fn print_notices(events: &[proto::Event]) {
    for event in events {
        if let Some(Event::Notice(notice)) = &event.event {
            warn(format!("{}: {}", notice.code, notice.message));
        }
    }
}
