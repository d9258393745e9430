//! TCP, with or without TLS, and Unix sockets behind one type.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{StreamExt, future::ready, stream::BoxStream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream, UnixListener, UnixSocket},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tonic::transport::server::Connected;
use tracing::{debug, warn};

use super::Door;
use crate::config::Address;

const ACCEPT_RETRY: Duration = Duration::from_millis(250);
/// A peer that connects and says nothing holds one of these places for that long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

impl Listener {
    pub async fn bind(address: &Address, socket_mode: u32) -> io::Result<Self> {
        match address {
            Address::Tcp(address) => TcpListener::bind(address).await.map(Self::Tcp),
            Address::Unix(path) => {
                if is_stale_socket(path) {
                    fs::remove_file(path)?;
                }
                // Nobody can connect before it listens, so it is never open under another mode.
                let socket = UnixSocket::new_stream()?;
                socket.bind(path)?;
                fs::set_permissions(path, fs::Permissions::from_mode(socket_mode))?;
                Ok(Self::Unix(socket.listen(1024)?, path.clone()))
            }
        }
    }

    /// With the port that the system chose, if it was 0.
    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(Address::Tcp),
            Self::Unix(_, path) => Ok(Address::Unix(path.clone())),
        }
    }

    pub(super) fn incoming(self, door: Arc<Door>) -> BoxStream<'static, Connection> {
        match self {
            Self::Tcp(listener) => {
                let opening = TcpListenerStream::new(listener)
                    .filter_map(pause_on_error)
                    .map(move |stream| open(stream, door.clone()));
                opening.buffer_unordered(MAX_HANDSHAKES).filter_map(ready).boxed()
            }
            Self::Unix(listener, _) => UnixListenerStream::new(listener)
                .filter_map(pause_on_error)
                .map(|stream| Connection(Box::pin(stream)))
                .boxed(),
        }
    }
}

/// With no file descriptor left, every accept fails at once, and would be tried again in a tight loop.
async fn pause_on_error<T>(accepted: io::Result<T>) -> Option<T> {
    if let Err(error) = &accepted {
        warn!(%error, "cannot accept a connection");
        sleep(ACCEPT_RETRY).await;
    }
    accepted.ok()
}

async fn open(stream: TcpStream, door: Arc<Door>) -> Option<Connection> {
    stream.set_nodelay(true).ok()?;
    let Some(tls) = &door.tls else { return Some(Connection(Box::pin(stream))) };
    match timeout(HANDSHAKE_TIMEOUT, tls.acceptor().ok()?.accept(stream)).await.ok()? {
        Ok(stream) => return Some(Connection(Box::pin(stream))),
        // A probe that only connects ends so.
        Err(error) if error.kind() != io::ErrorKind::InvalidData => debug!(%error, "a TLS handshake was cut short"),
        Err(error) => warn!(%error, "a client's TLS handshake failed"),
    }
    None
}

/// One that a killed process left behind.
fn is_stale_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

trait Socket: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Socket for T {}

pub struct Connection(Pin<Box<dyn Socket>>);

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(cx)
    }
}
