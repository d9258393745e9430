//! One sidecar's link to the brokers: a proxy on loopback that can fail as a whole, or tamper with commits and
//! transactions.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Buf;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    runtime::Runtime,
    sync::{Mutex, watch},
    time::sleep,
};

use super::wire::{self, Api};
use crate::support::{Port, kafka::Detour};

const COMMIT_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Open,
    /// New connections are closed at once.
    Closed,
    /// Connections stay open, and what is sent waits.
    Silent,
    RefuseCommits,
    DelayCommits,
    /// These requests wait until the mode changes. They then reach the broker, even if their sender has gone.
    Stall(Api),
    /// The broker gets these requests, and its replies wait until the mode changes.
    StallReplies(Api),
    /// The connection breaks in place of these requests.
    Lose(Api),
    /// The broker gets these requests, and the connection breaks in place of its reply.
    LoseReplies(Api),
    /// One EndTxn is kept, and its connection breaks. The broker gets it when a later transaction is about to add its
    /// offsets, which then wait until the mode changes. If the broker obeys it, the later transaction is torn in two.
    DeliverEndLate,
}

struct State {
    mode: watch::Sender<Mode>,
    struck: AtomicUsize,
    /// The EndTxn that is to come late, and the address of its broker.
    kept: Mutex<Option<(Vec<u8>, String)>>,
    obeyed_late: AtomicUsize,
}

pub struct Link {
    state: Arc<State>,
    /// For each broker, our port and the broker's.
    ports: Vec<(Port, Port)>,
}

impl Link {
    pub fn open(runtime: &Runtime, brokers: usize) -> Self {
        let state = Arc::new(State {
            mode: watch::Sender::new(Mode::Open),
            struck: AtomicUsize::new(0),
            kept: Mutex::new(None),
            obeyed_late: AtomicUsize::new(0),
        });
        let ports: Vec<_> = (0..brokers).map(|_| (Port::reserve(), Port::reserve())).collect();
        for (front, back) in &ports {
            let listener = runtime.block_on(TcpListener::bind(front.address())).unwrap();
            let (state, broker) = (state.clone(), back.address());
            runtime.spawn(async move {
                loop {
                    let (socket, _) = listener.accept().await.unwrap();
                    tokio::spawn(state.clone().relay(socket, broker.clone()));
                }
            });
        }
        Self { state, ports }
    }

    pub fn detour(&self, broker: usize) -> Detour {
        let (front, back) = &self.ports[broker];
        Detour { listens: back.address(), advertises: front.address() }
    }

    pub fn brokers(&self) -> String {
        self.ports.iter().map(|(front, _)| front.address()).collect::<Vec<_>>().join(",")
    }

    pub fn set(&self, mode: Mode) {
        self.state.struck.store(0, Relaxed);
        self.state.mode.send_replace(mode);
    }

    /// How many connections or requests the present mode has spoiled.
    pub fn struck(&self) -> usize {
        self.state.struck.load(Relaxed)
    }

    /// How many late EndTxn requests the broker has obeyed since the last call.
    pub fn take_obeyed_late(&self) -> usize {
        self.state.obeyed_late.swap(0, Relaxed)
    }
}

impl State {
    async fn relay(self: Arc<Self>, sidecar: TcpStream, address: String) -> io::Result<()> {
        if self.passable().await == Mode::Closed {
            self.struck.fetch_add(1, Relaxed);
            return Ok(());
        }
        let broker = TcpStream::connect(&address).await?;
        sidecar.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let ((mut from_sidecar, to_sidecar), (mut from_broker, mut to_broker)) =
            (sidecar.into_split(), broker.into_split());
        let to_sidecar = Mutex::new(to_sidecar);
        // By correlation id, the mode that is to spoil a reply.
        let doomed = Mutex::new(BTreeMap::new());

        let requests = async {
            loop {
                let request = read_frame(&mut from_sidecar).await?;
                let mode = self.passable().await;
                match (mode, wire::identify(&request)) {
                    (Mode::RefuseCommits, Some((Api::OffsetCommit, _))) => {
                        write_frame(&mut *to_sidecar.lock().await, &wire::refusal(&request)).await?;
                        self.struck.fetch_add(1, Relaxed);
                        continue;
                    }
                    (Mode::DelayCommits, Some((Api::OffsetCommit, _))) => {
                        self.struck.fetch_add(1, Relaxed);
                        sleep(COMMIT_DELAY).await;
                    }
                    (Mode::Stall(target), Some((api, _))) if api == target => self.stall(mode).await,
                    (Mode::Lose(target), Some((api, _))) if api == target => {
                        self.struck.fetch_add(1, Relaxed);
                        return Ok(());
                    }
                    (Mode::StallReplies(target) | Mode::LoseReplies(target), Some((api, id))) if api == target => {
                        doomed.lock().await.insert(id, mode);
                    }
                    (Mode::DeliverEndLate, Some((Api::EndTxn, _))) if self.struck.load(Relaxed) == 0 => {
                        if let kept @ None = &mut *self.kept.lock().await {
                            *kept = Some((request, address.clone()));
                            return Ok(());
                        }
                    }
                    (Mode::DeliverEndLate, Some((Api::TxnOffsetCommit, _))) => self.deliver_kept_end().await?,
                    _ => {}
                }
                write_frame(&mut to_broker, &request).await?;
            }
        };
        let responses = async {
            loop {
                let response = read_frame(&mut from_broker).await?;
                self.passable().await;
                let doom = doomed.lock().await.remove(&response.as_slice().get_i32());
                match doom {
                    Some(mode @ Mode::StallReplies(_)) => self.stall(mode).await,
                    Some(_) => {
                        self.struck.fetch_add(1, Relaxed);
                        return Ok(());
                    }
                    None => {}
                }
                write_frame(&mut *to_sidecar.lock().await, &response).await?;
            }
        };
        let ended = tokio::select! {
            ended = requests => ended,
            ended = responses => ended,
        };
        // A silent link does not carry the end of a connection either.
        self.passable().await;
        ended
    }

    async fn stall(&self, mode: Mode) {
        self.struck.fetch_add(1, Relaxed);
        self.mode.subscribe().wait_for(|&now| now != mode).await.expect("we hold the sender");
    }

    async fn deliver_kept_end(&self) -> io::Result<()> {
        let Some((request, address)) = self.kept.lock().await.clone() else { return Ok(()) };
        let (mut from_broker, mut to_broker) = TcpStream::connect(address).await?.into_split();
        write_frame(&mut to_broker, &request).await?;
        let response = read_frame(&mut from_broker).await?;
        self.obeyed_late.fetch_add(wire::end_succeeded(&request, &response).into(), Relaxed);
        self.kept.lock().await.take();
        self.stall(Mode::DeliverEndLate).await;
        Ok(())
    }

    async fn passable(&self) -> Mode {
        *self.mode.subscribe().wait_for(|&mode| mode != Mode::Silent).await.expect("we hold the sender")
    }
}

async fn read_frame(socket: &mut OwnedReadHalf) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write_frame(socket: &mut OwnedWriteHalf, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
}
