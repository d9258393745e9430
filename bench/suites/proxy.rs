//! Stands in the stage's detour, where it counts requests and bytes, and can make the broker seem far away.
//!
//! It holds back each message for a fixed time, and goes on reading meanwhile. So it adds delay and limits no bandwidth.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Buf;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{Builder, Runtime},
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{Result, stage::Stage};

/// The messages on their way in one direction of a connection. No consumer has nearly as many requests out.
const MAX_UNDER_WAY: usize = 1024;

/// By client id.
type Counts = Arc<Mutex<HashMap<String, u64>>>;

/// Closes its port and its connections when dropped.
pub struct Proxy {
    requests: Counts,
    answered_bytes: Arc<AtomicU64>,
    _runtime: Runtime,
}

impl Proxy {
    pub fn open(stage: &Stage, round_trip: Duration) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind(stage.detour.front.address()))?;
        let (broker, requests) = (stage.detour.back.address(), Counts::default());
        let answered_bytes = Arc::new(AtomicU64::new(0));
        let (counts, answered) = (requests.clone(), answered_bytes.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, broker.clone(), round_trip / 2, counts.clone(), answered.clone()));
            }
        });
        Ok(Self { requests, answered_bytes, _runtime: runtime })
    }

    /// How many requests of any kind each client id has sent since the last call.
    pub fn take_requests(&self) -> HashMap<String, u64> {
        std::mem::take(&mut self.requests.lock().expect("no holder panics"))
    }

    /// How many bytes the broker has sent since the last call, in answers of any kind.
    pub fn take_answered_bytes(&self) -> u64 {
        self.answered_bytes.swap(0, Ordering::Relaxed)
    }
}

async fn relay(
    mut client: TcpStream,
    broker: String,
    delay: Duration,
    counts: Counts,
    answered_bytes: Arc<AtomicU64>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
    let count = |request: &[u8]| {
        *counts.lock().expect("no holder panics").entry(client_id(request).unwrap_or_default()).or_default() += 1;
    };
    let weigh = |answer: &[u8]| {
        answered_bytes.fetch_add(answer.len() as u64, Ordering::Relaxed);
    };
    tokio::select! {
        ended = carry(from_client, to_broker, delay, count) => ended,
        ended = carry(from_broker, to_client, delay, weigh) => ended,
    }
}

/// Returns once `from` has ended and all that it sent has been passed on. `inspect` gets each message without its length.
async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: Duration,
    inspect: impl Fn(&[u8]),
) -> io::Result<()> {
    let (sender, mut under_way) = mpsc::channel(MAX_UNDER_WAY);
    let read = async move {
        while let Ok(message) = read_message(&mut from).await {
            inspect(&message[4..]);
            sender.send((Instant::now() + delay, message)).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, message)) = under_way.recv().await {
            // Tokio would round even a sleep that is over up to the next millisecond.
            if !delay.is_zero() {
                sleep_until(due).await;
            }
            to.write_all(&message).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}

/// With the length that comes before it.
async fn read_message(from: &mut ReadHalf<'_>) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await?;
    let mut message = vec![0; 4 + length as usize];
    message[..4].copy_from_slice(&length.to_be_bytes());
    from.read_exact(&mut message[4..]).await?;
    Ok(message)
}

/// It follows the API key, the version and the correlation id.
fn client_id(request: &[u8]) -> Option<String> {
    let mut rest = request.get(8..)?;
    let length = usize::try_from(rest.try_get_i16().ok()?).ok()?;
    Some(String::from_utf8_lossy(rest.get(..length)?).into_owned())
}
