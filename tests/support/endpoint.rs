//! An application with an HTTP endpoint. It has a thread for each connection, so its handlers cannot be cancelled, and
//! it can answer with any bytes.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::net::UnixListener,
    path::Path,
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use super::{Instant, Port, Sidecar, Topic, eventually, kafka::Scratch};

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub at: Instant,
    /// How many requests were being handled when it came, with itself.
    pub company: usize,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| &*header.1)
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Of its records, whether it is one event or a batch.
    pub fn offsets(&self) -> Vec<i64> {
        match self.header("ce-kafkaoffset").or(self.header("__offset")) {
            Some(offset) => vec![offset.parse().unwrap()],
            None => self.events().iter().map(|it| it["kafkaoffset"].as_str().unwrap().parse().unwrap()).collect(),
        }
    }

    pub fn offset(&self) -> i64 {
        self.offsets()[0]
    }

    pub fn events(&self) -> Vec<Value> {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// The bytes to answer with. If they are not HTTP, the connection is closed after them.
pub struct Reply(pub Vec<u8>);

impl Reply {
    pub fn status(status: u16) -> Self {
        Self::new(status, &[], "")
    }

    pub fn json(body: Value) -> Self {
        Self::new(200, &["content-type: application/json"], &body.to_string())
    }

    pub fn new(status: u16, headers: &[&str], body: &str) -> Self {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        Self(format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).into())
    }
}

#[derive(Default)]
struct State {
    seen: Vec<Seen>,
    running: usize,
    connections: Vec<TcpStream>,
    listener: Option<TcpListener>,
}

type Handler = dyn Fn(&Seen) -> Reply + Send + Sync;

pub struct App {
    port: Port,
    handler: Arc<Handler>,
    state: Arc<Mutex<State>>,
}

impl App {
    /// It does not listen yet.
    pub fn planned(handler: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self { port: Port::reserve(), handler: Arc::new(handler), state: Arc::default() }
    }

    pub fn start(handler: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        let app = Self::planned(handler);
        app.listen();
        app
    }

    pub fn url(&self) -> String {
        format!("http://{}/in", self.port.address())
    }

    pub fn listen(&self) {
        self.listen_with(None);
    }

    pub fn listen_with(&self, tls: Option<Arc<ServerConfig>>) {
        let listener = eventually("the port to be free", || TcpListener::bind(self.port.address()).ok());
        self.state.lock().unwrap().listener = Some(listener.try_clone().unwrap());
        let (handler, state) = (self.handler.clone(), self.state.clone());
        thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                socket.set_nodelay(true).unwrap();
                state.lock().unwrap().connections.push(socket.try_clone().unwrap());
                let (handler, state, tls) = (handler.clone(), state.clone(), tls.clone());
                thread::spawn(move || {
                    let _ = match tls {
                        Some(tls) => {
                            let session = ServerConnection::new(tls).unwrap();
                            serve(StreamOwned::new(session, &socket), &*handler, &state)
                        }
                        None => serve(&socket, &*handler, &state),
                    };
                    let _ = socket.shutdown(Shutdown::Both);
                    state.lock().unwrap().connections.retain(|open| open.peer_addr().is_ok());
                });
            }
        });
    }

    pub fn listen_on_socket(&self, path: &Path) {
        let (listener, handler, state) = (UnixListener::bind(path).unwrap(), self.handler.clone(), self.state.clone());
        thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let (handler, state) = (handler.clone(), state.clone());
                thread::spawn(move || serve(socket, &*handler, &state));
            }
        });
    }

    /// As at the start of a graceful stop: it takes no more requests, and answers those that it has.
    pub fn stop_listening(&self) {
        self.close(Shutdown::Read);
    }

    pub fn kill(&self) {
        self.close(Shutdown::Both);
    }

    fn close(&self, how: Shutdown) {
        let mut state = self.state.lock().unwrap();
        if let Some(listener) = state.listener.take() {
            // That wakes the thread which accepts.
            let _ = TcpStream::from(std::os::fd::OwnedFd::from(listener)).shutdown(Shutdown::Both);
        }
        for socket in &state.connections {
            let _ = socket.shutdown(how);
        }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }

    pub fn posts(&self) -> Vec<Seen> {
        self.seen().into_iter().filter(|seen| seen.method == "POST").collect()
    }

    #[track_caller]
    pub fn await_posts(&self, count: usize) -> Vec<Seen> {
        eventually(&format!("{count} requests"), || Some(self.posts()).filter(|posts| posts.len() >= count))
    }

    /// Those that carried the record at this offset.
    pub fn tries(&self, offset: i64) -> Vec<Seen> {
        self.posts().into_iter().filter(|seen| seen.offsets().contains(&offset)).collect()
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.kill();
    }
}

fn serve(mut socket: impl Read + Write, handler: &Handler, state: &Mutex<State>) -> io::Result<()> {
    loop {
        let mut seen = read_request(&mut socket)?;
        {
            let mut state = state.lock().unwrap();
            state.running += 1;
            seen.company = state.running;
            state.seen.push(seen.clone());
        }
        let Reply(bytes) = handler(&seen);
        state.lock().unwrap().running -= 1;
        socket.write_all(&bytes)?;
        if !bytes.starts_with(b"HTTP/1.1 ") {
            return Ok(());
        }
    }
}

fn read_request(socket: &mut impl Read) -> io::Result<Seen> {
    let mut bytes = Vec::new();
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 200];
        let mut request = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(head) = request.parse(&bytes).unwrap() {
            let text = |header: &httparse::Header<'_>| {
                (header.name.to_lowercase(), String::from_utf8(header.value.into()).unwrap())
            };
            let (method, path) = (request.method.unwrap().into(), request.path.unwrap().into());
            let (headers, body) = (request.headers.iter().map(text).collect(), bytes[head..].to_vec());
            let mut seen = Seen { method, path, headers, body, at: Instant::now(), company: 0 };
            let (has, length) = (seen.body.len(), seen.header("content-length").map_or(0, |it| it.parse().unwrap()));
            seen.body.resize(length, 0);
            return socket.read_exact(&mut seen.body[has..]).map(|()| seen);
        }
        let mut chunk = [0; 4096];
        match socket.read(&mut chunk)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => bytes.extend(&chunk[..length]),
        }
    }
}

/// A settings file with one subscription, named `it`, that is pushed.
pub struct PushFile(pub Scratch);

impl PushFile {
    pub fn new(topic: &Topic, url: &str, more: &str) -> Self {
        Self::of_group(&topic.group, url, &format!("topics = [{:?}]\n{more}", topic.name))
    }

    pub fn of_group(group: &str, url: &str, more: &str) -> Self {
        let file = Self(Scratch::new());
        fs::write(file.path(), format!("[subscriptions.it]\ngroup = {group:?}\npush-url = {url:?}\n{more}")).unwrap();
        file
    }

    pub fn path(&self) -> String {
        self.0.path().join("outrigger.toml").to_str().unwrap().into()
    }

    pub fn serve(&self, flags: &[&str]) -> Sidecar {
        Sidecar::with(&[&["--config", &self.path()], flags].concat())
    }
}
