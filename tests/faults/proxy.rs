//! One sidecar's link to the brokers: a proxy on loopback that can fail as a whole, or tamper with commits.

use std::{
    io,
    sync::{
        Arc, OnceLock,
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

use super::wire;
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
    /// The broker gets the commit, and the connection breaks in place of its reply.
    LoseCommitReplies,
}

struct State {
    mode: watch::Sender<Mode>,
    struck: AtomicUsize,
}

pub struct Link {
    state: Arc<State>,
    /// For each broker, our port and the broker's.
    ports: [(Port, Port); 3],
}

impl Link {
    pub fn open(runtime: &Runtime) -> Self {
        let state = Arc::new(State { mode: watch::Sender::new(Mode::Open), struck: AtomicUsize::new(0) });
        let ports = [(); 3].map(|()| (Port::reserve(), Port::reserve()));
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
        self.ports.each_ref().map(|(front, _)| front.address()).join(",")
    }

    pub fn set(&self, mode: Mode) {
        self.state.struck.store(0, Relaxed);
        self.state.mode.send_replace(mode);
    }

    /// How many connections or commits the present mode has spoiled.
    pub fn struck(&self) -> usize {
        self.state.struck.load(Relaxed)
    }
}

impl State {
    async fn relay(self: Arc<Self>, sidecar: TcpStream, broker: String) -> io::Result<()> {
        if self.passable().await == Mode::Closed {
            self.struck.fetch_add(1, Relaxed);
            return Ok(());
        }
        let broker = TcpStream::connect(broker).await?;
        sidecar.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let ((mut from_sidecar, to_sidecar), (mut from_broker, mut to_broker)) =
            (sidecar.into_split(), broker.into_split());
        let (to_sidecar, doomed) = (Mutex::new(to_sidecar), OnceLock::new());

        let requests = async {
            loop {
                let request = read_frame(&mut from_sidecar).await?;
                match (self.passable().await, wire::commit_id(&request)) {
                    (Mode::RefuseCommits, Some(_)) => {
                        write_frame(&mut *to_sidecar.lock().await, &wire::refusal(&request)).await?;
                        self.struck.fetch_add(1, Relaxed);
                        continue;
                    }
                    (Mode::DelayCommits, Some(_)) => {
                        self.struck.fetch_add(1, Relaxed);
                        sleep(COMMIT_DELAY).await;
                    }
                    (Mode::LoseCommitReplies, Some(id)) => drop(doomed.set(id)),
                    _ => {}
                }
                write_frame(&mut to_broker, &request).await?;
            }
        };
        let responses = async {
            loop {
                let response = read_frame(&mut from_broker).await?;
                self.passable().await;
                if doomed.get() == Some(&response.as_slice().get_i32()) {
                    self.struck.fetch_add(1, Relaxed);
                    return Ok(());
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
