//! One sidecar's link to the shared ZooKeeper: a proxy on loopback that can fail as a whole, or at one chosen write.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
};

use bytes::{Buf, BufMut};

use crate::support::{Port, eventually, zookeeper};

/// Create, delete, setData, multi and create2.
const WRITES: [i32; 5] = [1, 2, 5, 14, 15];
const CLOSE_SESSION: i32 = -11;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Open,
    /// New connections are closed at once.
    Cut,
    /// Connections stay open, and what is sent waits.
    Silent,
    Dropped,
}

#[derive(Clone, Copy, PartialEq)]
enum Trap {
    LoseReply,
    Stall,
}

#[derive(Default)]
struct State {
    mode: Mode,
    sockets: Vec<TcpStream>,
    /// For the next write whose request has this text.
    trap: Option<(Trap, String)>,
    /// The ids of the requests whose reply is to be lost.
    doomed: Vec<i32>,
    stalled: Option<i32>,
    /// The server's last answer to a request for a session.
    grant: Vec<u8>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Link {
    shared: Arc<Shared>,
    port: Port,
}

impl Link {
    pub fn open() -> Self {
        let (shared, port, server) = (Arc::<Shared>::default(), Port::reserve(), zookeeper().address());
        let (listener, accepting) = (TcpListener::bind(port.address()).unwrap(), shared.clone());
        thread::spawn(move || {
            for sidecar in listener.incoming().flatten() {
                let mut state = accepting.state();
                match state.mode {
                    Mode::Dropped => return,
                    Mode::Cut => continue,
                    Mode::Open | Mode::Silent => {}
                }
                let server = TcpStream::connect(&server).unwrap();
                for (from, to, inspect) in [(&sidecar, &server, REQUESTS), (&server, &sidecar, REPLIES)] {
                    state.sockets.push(from.try_clone().unwrap());
                    let (shared, from, to) = (accepting.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || shared.relay(from, to, inspect));
                }
            }
        });
        Self { shared, port }
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Breaks the connection, and refuses new ones until `mend`.
    pub fn cut(&self) {
        self.set(Mode::Cut);
    }

    /// Carries nothing until `mend`, not even the end of a connection.
    pub fn silence(&self) {
        self.set(Mode::Silent);
    }

    pub fn mend(&self) {
        self.set(Mode::Open);
    }

    /// The next write that names `node` and succeeds has the connection break in place of its reply.
    pub fn lose_reply_about(&self, node: &str) {
        self.shared.state().trap = Some((Trap::LoseReply, node.to_owned()));
    }

    /// The link falls silent with the next write that names `node`, which the server gets only after `mend`.
    pub fn stall_write_to(&self, node: &str) {
        self.shared.state().trap = Some((Trap::Stall, node.to_owned()));
    }

    /// Lets the stalled write reach the server, and breaks the connection in place of its reply.
    #[track_caller]
    pub fn lose_reply_to_stalled_write(&self) {
        let mut state = self.shared.state();
        let stalled = state.stalled.take().expect("no write is stalled");
        state.doomed.push(stalled);
        drop(state);
        self.mend();
        eventually("the reply", || self.shared.state().doomed.is_empty().then_some(()));
    }

    #[track_caller]
    pub fn await_struck(&self) {
        eventually("the sidecar to make that write", || self.shared.state().trap.is_none().then_some(()));
    }

    /// Cuts the link and ends the sidecar's session, without the wait for its timeout.
    pub fn cut_and_expire(&self) {
        self.cut();
        let grant = self.shared.state().grant.clone();
        // A grant is a version, a timeout, the session's id and its password. The request has a last zxid too.
        let resume = [&grant[..4], &[0; 8], &grant[4..]].concat();
        let mut server = TcpStream::connect(zookeeper().address()).unwrap();
        write_frame(&mut server, &resume).unwrap();
        assert_eq!(read_frame(&mut server).unwrap()[8..16], grant[8..16], "the session had ended already");
        write_frame(&mut server, &[1, CLOSE_SESSION].map(i32::to_be_bytes).concat()).unwrap();
        server.read_to_end(&mut Vec::new()).unwrap();
    }

    fn set(&self, mode: Mode) {
        let mut state = self.shared.state();
        state.mode = mode;
        if matches!(mode, Mode::Cut | Mode::Dropped) {
            state.disconnect();
        }
        self.shared.changed.notify_all();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.set(Mode::Dropped);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address());
    }
}

/// Sees each frame before it is passed on, and whether it is the first of its connection, which has no header.
type Inspect = fn(&mut State, &[u8], bool);

const REQUESTS: Inspect = |state, frame, first| {
    let Some((trap, node)) = state.trap.clone().filter(|_| !first) else { return };
    let mut header = frame;
    let (id, operation) = (header.get_i32(), header.get_i32());
    if WRITES.contains(&operation) && frame.windows(node.len()).any(|bytes| bytes == node.as_bytes()) {
        match trap {
            Trap::LoseReply => state.doomed.push(id),
            Trap::Stall => (state.mode, state.trap, state.stalled) = (Mode::Silent, None, Some(id)),
        }
    }
};

const REPLIES: Inspect = |state, mut frame, first| {
    if first {
        return state.grant = frame.to_vec();
    }
    let (id, _zxid, error) = (frame.get_i32(), frame.get_i64(), frame.get_i32());
    if state.doomed.contains(&id) && error == 0 {
        state.trap = None;
        state.disconnect();
    }
};

impl State {
    fn disconnect(&mut self) {
        self.doomed.clear();
        self.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn relay(&self, mut from: TcpStream, mut to: TcpStream, inspect: Inspect) {
        let _ = to.set_nodelay(true);
        for number in 0.. {
            let frame = read_frame(&mut from);
            let mut state = self.state();
            if let Ok(frame) = &frame {
                inspect(&mut state, frame, number == 0);
            }
            drop(self.changed.wait_while(state, |state| state.mode == Mode::Silent));
            if frame.and_then(|frame| write_frame(&mut to, &frame)).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

fn read_frame(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame)?;
    Ok(frame)
}

fn write_frame(socket: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    let mut bytes = Vec::new();
    bytes.put_u32(frame.len() as u32);
    bytes.put_slice(frame);
    socket.write_all(&bytes)
}
