//! A relay before one of the broker's unencrypted listeners. It notes logins, and can hold up requests.

use std::{
    cell::Cell,
    collections::HashMap,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use bytes::Buf;

use crate::support::{Duration, Instant, PATIENCE};

const PRODUCE: i16 = 0;
const FIND_COORDINATOR: i16 = 10;
const SASL_AUTHENTICATE: i16 = 36;

#[derive(Default)]
struct State {
    logins: Vec<String>,
    /// By group.
    search_delays: Vec<(String, Duration)>,
    /// By client id: how long a connection may be idle, and how many were used after that.
    idle_limits: HashMap<String, (Duration, usize)>,
    /// By topic. Each springs once.
    traps: Vec<(String, Sender<Held>)>,
}

/// It runs until the process ends.
pub struct Tap {
    pub address: String,
    state: Arc<Mutex<State>>,
}

pub struct Trap(Receiver<Held>);

/// A Produce request that the broker has not seen, with all that follows it on its connection. Dropped, it is lost.
pub struct Held {
    pub acks: i16,
    loses_answer: Sender<bool>,
}

impl Tap {
    pub fn before(broker: String) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let tap = Self { address: listener.local_addr().unwrap().to_string(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (broker, state) = (TcpStream::connect(&broker).unwrap(), state.clone());
                thread::spawn(move || relay(&client, &broker, &state));
            }
        });
        tap
    }

    /// The SASL messages so far that have `text` in them.
    pub fn logins_with(&self, text: &str) -> Vec<String> {
        self.state.lock().unwrap().logins.iter().filter(|login| login.contains(text)).cloned().collect()
    }

    /// Makes every search for the coordinator of `group` take this long.
    pub fn delay_searches(&self, group: &str, delay: Duration) {
        self.state.lock().unwrap().search_delays.push((group.into(), delay));
    }

    /// As a load balancer does: once a connection of this client has been idle, nothing passes, and it stays open.
    pub fn forget_idle(&self, client_id: &str, limit: Duration) {
        self.state.lock().unwrap().idle_limits.insert(client_id.into(), (limit, 0));
    }

    /// How many connections of this client were used after they were forgotten.
    pub fn swallowed(&self, client_id: &str) -> usize {
        self.state.lock().unwrap().idle_limits[client_id].1
    }

    /// Holds the next write to `topic`.
    pub fn trap(&self, topic: &str) -> Trap {
        let (sender, receiver) = mpsc::channel();
        self.state.lock().unwrap().traps.push((topic.into(), sender));
        Trap(receiver)
    }
}

impl Trap {
    #[track_caller]
    pub fn sprung(self) -> Held {
        self.0.recv_timeout(PATIENCE).expect("no write came")
    }
}

impl Held {
    pub fn release(self) {
        self.loses_answer.send(false).unwrap();
    }

    /// The broker gets it, and the connection breaks in place of the answer.
    pub fn lose_answer(self) {
        self.loses_answer.send(true).unwrap();
    }
}

fn relay(client: &TcpStream, broker: &TcpStream, state: &Mutex<State>) {
    let loses_answer = AtomicBool::new(false);
    let cut = || [client, broker].map(|socket| socket.shutdown(Shutdown::Both));
    [client, broker].iter().for_each(|socket| drop(socket.set_nodelay(true)));
    thread::scope(|scope| {
        scope.spawn(|| {
            pass_frames(broker, client, |_| !loses_answer.load(Ordering::SeqCst));
            drop(cut());
        });
        let last_request = Cell::new(Instant::now());
        pass_frames(client, broker, |request| {
            if is_forgotten(request, last_request.replace(Instant::now()).elapsed(), state) {
                let _ = io::copy(&mut { client }, &mut io::sink());
                return false;
            }
            inspect(request, state).map(|loses| loses_answer.fetch_or(loses, Ordering::SeqCst)).is_some()
        });
        drop(cut());
    });
}

/// Until either side hangs up, or `passes` is false.
fn pass_frames(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&[u8]) -> bool) {
    let mut next = || {
        let mut frame = vec![0; 4];
        from.read_exact(&mut frame)?;
        frame.resize(4 + (&frame[..]).get_u32() as usize, 0);
        from.read_exact(&mut frame[4..])?;
        io::Result::Ok(frame)
    };
    while next().is_ok_and(|frame| passes(&frame[4..]) && to.write_all(&frame).is_ok()) {}
}

fn is_forgotten(request: &[u8], idle: Duration, state: &Mutex<State>) -> bool {
    let client_id = String::from_utf8_lossy(&request[10..][..(&request[8..]).get_i16().max(0) as usize]);
    let mut state = state.lock().unwrap();
    let passed = state.idle_limits.get_mut(&*client_id).filter(|(limit, _)| idle > *limit);
    passed.map(|(_, count)| *count += 1).is_some()
}

/// Whether its answer is to be lost, or None if the request itself is.
fn inspect(mut request: &[u8], state: &Mutex<State>) -> Option<bool> {
    let key = request.get_i16();
    request.advance(2 + 4); // the version and the correlation id
    let client_id_bytes = request.get_i16().max(0) as usize;
    let body = &request[client_id_bytes..];
    let start = String::from_utf8_lossy(&body[..body.len().min(1024)]);

    let mut state = state.lock().unwrap();
    if key == SASL_AUTHENTICATE {
        state.logins.push(start.to_string());
    }
    if key == FIND_COORDINATOR
        && let Some(&(_, delay)) = state.search_delays.iter().find(|(group, _)| start.contains(group))
    {
        drop(state);
        thread::sleep(delay);
        return Some(false);
    }
    let Some(index) = state.traps.iter().position(|(topic, _)| key == PRODUCE && start.contains(topic)) else {
        return Some(false);
    };
    let (_, trap) = state.traps.remove(index);
    drop(state);
    let (loses_answer, verdict) = mpsc::channel();
    // It follows the header's tags and a null transactional id.
    trap.send(Held { acks: (&body[2..]).get_i16(), loses_answer }).ok()?;
    verdict.recv().ok()
}
