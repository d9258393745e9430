//! One connection to one broker, with one request at a time. After any error, or a call that was cancelled, drop it.

use std::{
    collections::BTreeMap,
    fmt, io,
    net::SocketAddr,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use bytes::{BufMut, Bytes};
use futures_util::{StreamExt, stream::FuturesUnordered};
use kafka_protocol::{
    messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream, lookup_host},
    time::timeout,
};

use super::{Settings, sasl, text, tls};
use crate::{
    budget::{Pool, Share},
    kafka::{Cluster, Error, ErrorCode},
};

/// A small answer then comes in one read, together with its length.
const READ_BUFFER_BYTES: usize = 4 << 10;
/// A broker that is still sending is waited for, however large its answer. This much must come in each timeout.
const PROGRESS_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl Server {
    pub fn new(host: &str, port: i32) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port: port as u16 }
    }

    /// `text` is a host with or without a port.
    pub fn parse(text: &str) -> Self {
        let with_port = text.rsplit_once(':').and_then(|(host, port)| Some(Self::new(host, port.parse().ok()?)));
        with_port.unwrap_or_else(|| Self::new(text, 9092))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// An answer's bytes, which keep their share of the budget for as long as any part of them is in use.
struct Frame(Vec<u8>, #[expect(dead_code, reason = "it is only dropped")] Option<Share>);

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// What it takes to open a connection, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Name,
    Connection,
    Tls,
    /// The first request, which shows whether it is a broker and expects what we speak.
    Protocol,
    Login,
}

pub struct Connection {
    pub server: Server,
    stream: BufReader<Box<dyn Socket>>,
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    client_id: StrBytes,
    correlation_id: i32,
    timeout: Duration,
    max_answer_bytes: usize,
    max_idle: Option<Duration>,
    used_at: Instant,
    /// Shortly before its login expires. Opening a new one stands in for logging in again (KIP-368).
    retire_at: Option<Instant>,
}

fn timed_out() -> Error {
    Error { code: ErrorCode::OperationTimedOut, text: "it did not answer in time".into() }
}

pub(super) fn decode<R: Request>(mut body: Bytes, version: i16) -> Result<R::Response, Error> {
    R::Response::decode(&mut body, version).map_err(malformed)
}

pub(super) fn malformed(cause: impl fmt::Display) -> Error {
    Error { code: ErrorCode::BadMessage, text: format!("its answer cannot be read: {cause}") }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // In TLS 1.3, a broker refuses our certificate only after the handshake.
        let of_tls = error.get_ref().and_then(|inner| inner.downcast_ref::<openssl::ssl::Error>()?.ssl_error());
        match error.to_string() {
            text if of_tls.is_some() && text.contains("alert") => Self { code: ErrorCode::SSL, text },
            _ if of_tls.is_some() || error.kind() == io::ErrorKind::UnexpectedEof => {
                Self { code: ErrorCode::BrokerTransportFailure, text: "it closed the connection".into() }
            }
            text => Self { code: ErrorCode::BrokerTransportFailure, text },
        }
    }
}

impl Connection {
    /// Connects, agrees on versions and logs in.
    pub async fn open(cluster: &Cluster, settings: &Settings, server: Server) -> Result<Self, Error> {
        Self::open_by_steps(cluster, settings, server).await.map_err(|(_, error)| error)
    }

    /// As `open`, with the step that failed.
    pub async fn open_by_steps(cluster: &Cluster, settings: &Settings, server: Server) -> Result<Self, (Step, Error)> {
        let mut step = Step::Name;
        let opened = timeout(settings.setup_timeout, Self::set_up(cluster, settings, server.clone(), &mut step)).await;
        let error = match opened.unwrap_or_else(|_| Err(timed_out())) {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        if error.code == ErrorCode::Authentication {
            cluster.login.note_refusal();
        }
        Err((step, error.at(&server)))
    }

    async fn set_up(cluster: &Cluster, settings: &Settings, server: Server, step: &mut Step) -> Result<Self, Error> {
        let addresses = look_up(&server, settings).await?;
        *step = Step::Tls;
        let tls = if settings.uses_tls { Some(cluster.tls_context().await?) } else { None };
        *step = Step::Connection;
        let socket = dial(addresses, settings).await?;
        *step = Step::Tls;
        let stream: Box<dyn Socket> = match tls {
            Some(tls) => Box::new(tls::connect(&tls, socket, &server.host, settings.checks_host_name).await?),
            None => Box::new(socket),
        };
        let mut connection = Self {
            server,
            stream: BufReader::with_capacity(READ_BUFFER_BYTES, stream),
            versions: BTreeMap::new(),
            client_id: text(&settings.client_id),
            correlation_id: 0,
            timeout: settings.request_timeout,
            max_answer_bytes: settings.max_answer_bytes,
            max_idle: settings.max_idle,
            used_at: Instant::now(),
            retire_at: None,
        };
        *step = Step::Protocol;
        connection.learn_versions().await.map_err(|error| match error.code {
            ErrorCode::BrokerTransportFailure | ErrorCode::BadMessage => {
                Error { text: format!("{error}; check security.protocol, and that this is a Kafka listener"), ..error }
            }
            _ => error,
        })?;
        if let Some(mechanism) = &settings.mechanism {
            *step = Step::Login;
            let began = Instant::now();
            let lifetime = sasl::log_in(&mut connection, cluster, mechanism).await?;
            connection.retire_at = lifetime.and_then(|lifetime| began.checked_add(lifetime.mul_f64(0.85)));
        }
        Ok(connection)
    }

    /// Version 3 tells the broker our name. One that does not know it answers in a form of its own, but always begins
    /// with the error code, and every broker knows version 0.
    async fn learn_versions(&mut self) -> Result<(), Error> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(text(env!("CARGO_PKG_NAME")))
            .with_client_software_version(text(env!("CARGO_PKG_VERSION")));
        let (mut body, mut version) = (self.exchange(&request, 3, Duration::ZERO, None).await?, 3);
        if !body.starts_with(&[0, 0]) {
            (body, version) = (self.exchange(&ApiVersionsRequest::default(), 0, Duration::ZERO, None).await?, 0);
        }
        let answer = decode::<ApiVersionsRequest>(body, version)?;
        Error::check(answer.error_code)?;
        self.versions = answer.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(())
    }

    pub fn speaks(&self, api: ApiKey, version: i16) -> bool {
        self.versions.get(&(api as i16)).is_some_and(|known| *known.end() >= version)
    }

    /// It should take no further request.
    pub fn is_retired(&self) -> bool {
        self.retire_at.is_some_and(|at| Instant::now() >= at)
            || self.max_idle.is_some_and(|max| self.used_at.elapsed() > max)
    }

    /// Sends the request that `build` makes for the highest of `versions` that the broker knows.
    pub async fn call<R: Request>(
        &mut self,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, Error> {
        self.call_waiting(versions, build, Duration::ZERO, None).await
    }

    /// As `call`, for a request that the broker may hold for `wait`. The answer is read only once `pool` has room for it.
    pub async fn call_waiting<R: Request>(
        &mut self,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
        wait: Duration,
        pool: Option<&Pool>,
    ) -> Result<R::Response, Error> {
        let (body, version) = self.send(versions, build, wait, pool).await?;
        decode::<R>(body, version)
    }

    /// As `call_waiting`, but returns the answer's bytes and its version.
    pub(super) async fn send<R: Request>(
        &mut self,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
        wait: Duration,
        pool: Option<&Pool>,
    ) -> Result<(Bytes, i16), Error> {
        let known = self.versions.get(&R::KEY);
        let Some(version) = versions.rev().find(|version| known.is_some_and(|known| known.contains(version))) else {
            let api = ApiKey::try_from(R::KEY).expect("it is one of the crate's own requests");
            let text = format!("it has no version of {api:?} that we speak; Kafka 1.0 or later is needed");
            return Err(Error { code: ErrorCode::UnsupportedFeature, text });
        };
        Ok((self.exchange(&build(version), version, wait, pool).await?, version))
    }

    /// Returns the answer behind its header.
    async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        wait: Duration,
        pool: Option<&Pool>,
    ) -> Result<Bytes, Error> {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()));
        let mut out = Vec::with_capacity(256);
        out.put_u32(0);
        let encoded =
            header.encode(&mut out, R::header_version(version)).and_then(|()| request.encode(&mut out, version));
        encoded.map_err(|error| Error { code: ErrorCode::InvalidArgument, text: error.to_string() })?;
        let len = out.len() as u32 - 4;
        (&mut out[..4]).put_u32(len);

        let ask = async {
            self.stream.write_all(&out).await?;
            self.stream.flush().await?;
            self.stream.read_u32().await
        };
        let len = timeout(wait + self.timeout, ask).await.map_err(|_| timed_out())?? as usize;
        if len > self.max_answer_bytes {
            return Err(malformed(format!(
                "it has {len} bytes, and receive.message.max.bytes allows {}",
                self.max_answer_bytes
            )));
        }
        let share = match pool {
            // An idle partition's next record does not wait behind the backlog of others.
            Some(pool) if len <= READ_BUFFER_BYTES => pool.try_take(len),
            Some(pool) => Some(pool.take(len).await),
            None => None,
        };
        let mut frame = Bytes::from_owner(Frame(self.read(len).await?, share));
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).map_err(malformed)?;
        if header.correlation_id != self.correlation_id {
            return Err(malformed("it belongs to another request"));
        }
        self.used_at = Instant::now();
        Ok(frame)
    }

    async fn read(&mut self, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let goal = len.min(bytes.len() + PROGRESS_BYTES);
            let reading = async {
                while bytes.len() < goal {
                    let left = len - bytes.len();
                    if self.stream.read_buf(&mut (&mut bytes).limit(left)).await? == 0 {
                        return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                    }
                }
                Ok(())
            };
            timeout(self.timeout, reading).await.map_err(|_| timed_out())??;
        }
        Ok(bytes)
    }
}

/// The name is looked up each time, since a broker may have moved.
async fn look_up(server: &Server, settings: &Settings) -> Result<Vec<SocketAddr>, Error> {
    let found = lookup_host((&*server.host, server.port)).await;
    let found = found.map_err(|error| Error { code: ErrorCode::Resolve, text: error.to_string() })?;
    Ok(found.filter(|it| settings.only_ipv6.is_none_or(|ipv6| it.is_ipv6() == ipv6)).collect())
}

/// The addresses are tried in random order, each soon after the one before, so that a dead one costs little.
async fn dial(mut addresses: Vec<SocketAddr>, settings: &Settings) -> Result<TcpStream, Error> {
    const HEAD_START: Duration = Duration::from_millis(250);
    fastrand::shuffle(&mut addresses);
    let mut error = Error { code: ErrorCode::Resolve, text: "it has no address of broker.address.family".into() };
    let mut trying = FuturesUnordered::new();
    loop {
        trying.extend(addresses.pop().map(|address| connect(address, settings)));
        match timeout(HEAD_START, trying.next()).await {
            Ok(Some(Ok(socket))) => return Ok(socket),
            Ok(Some(Err(failure))) => error = failure.into(),
            Ok(None) => return Err(error),
            Err(_) => {}
        }
    }
}

async fn connect(address: SocketAddr, settings: &Settings) -> io::Result<TcpStream> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_keepalive(settings.keeps_alive)?;
    socket.set_nodelay(settings.no_delay)?;
    if settings.socket_buffer_bytes.send > 0 {
        socket.set_send_buffer_size(settings.socket_buffer_bytes.send as u32)?;
    }
    if settings.socket_buffer_bytes.receive > 0 {
        socket.set_recv_buffer_size(settings.socket_buffer_bytes.receive as u32)?;
    }
    socket.connect(address).await
}
