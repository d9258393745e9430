//! A running `outrigger serve` or `outrigger demo`.

use std::{
    env,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use rustix::process::Signal;

use super::{Client, PATIENCE, Process, Stream, Subscribe, broker, eventually, eventually_eq, kafka::Tethered};

/// The binary under test, free of any settings in our own environment.
pub fn outrigger(args: &[&str]) -> Command {
    let mut command = Tethered::command(env!("CARGO_BIN_EXE_outrigger"));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("OUTRIGGER_")) {
        command.env_remove(name);
    }
    command.args(args);
    command
}

/// Its defaults are in the environment, so that flags can override them.
pub fn serve_command(brokers: &str) -> Command {
    let mut command = outrigger(&["serve", "--brokers", brokers]);
    command.envs([
        ("OUTRIGGER_LISTEN", "127.0.0.1:0"),
        ("OUTRIGGER_HTTP_LISTEN", "127.0.0.1:0"),
        ("OUTRIGGER_COMMIT_INTERVAL", "100ms"),
    ]);
    command
}

pub struct Sidecar {
    pub process: Process,
    /// One for each `--listen`.
    pub addresses: Vec<String>,
    pub http_address: String,
}

impl Sidecar {
    /// Serves the shared broker.
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(flags: &[&str]) -> Self {
        Self::on(&broker().address(), flags)
    }

    pub fn on(brokers: &str, flags: &[&str]) -> Self {
        Self::launch(serve_command(brokers).args(flags))
    }

    pub fn demo() -> Self {
        Self::launch(&mut outrigger(&["demo", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]))
    }

    /// Returns once the ports are bound.
    pub fn launch(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let line = eventually("the sidecar to listen", || {
            assert!(process.is_running(), "the sidecar exited at its start");
            process.stderr().lines().find(|line| line.contains("listening grpc=")).map(str::to_owned)
        });
        let field = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap();
        let addresses = field("grpc=").split(',').map(str::to_owned).collect();
        Self { addresses, http_address: field("http=").to_owned(), process }
    }

    pub fn address(&self) -> &str {
        &self.addresses[0]
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }

    /// Attaches a stream on a connection of its own.
    #[track_caller]
    pub fn attach(&self, subscribe: Subscribe) -> Stream {
        self.client().attach(subscribe).unwrap()
    }

    /// Attaches, and has an operator end the waits and the parking that the group has stored.
    pub fn attach_and_retry_all(&self, subscribe: Subscribe) -> Stream {
        let group = subscribe.subscription.as_ref().unwrap().group.clone();
        let mut stream = self.attach(subscribe);
        stream.await_assigned();
        Process::run(&mut outrigger(&["retry", "--all", "--group", &group, "--address", self.address()]), 0);
        stream
    }

    pub fn sigterm(&mut self) {
        self.process.signal(Signal::TERM);
    }

    pub fn sigkill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
    }

    pub fn freeze(&mut self) {
        self.process.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.process.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn await_clean_exit(&mut self) {
        assert_eq!(self.process.wait().code(), Some(0));
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.sigterm();
        self.await_clean_exit();
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(&self.http_address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// The sum of the series of `name` that have all of `labels`, if there are any.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value_of = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let matches = series.split('{').next() == Some(name)
                && labels.iter().all(|(label, value)| series.contains(&format!("{label}=\"{value}\"")));
            matches.then(|| value.parse::<f64>().unwrap())
        };
        self.get("/metrics").1.lines().filter_map(value_of).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, labels: &[(&str, &str)], expected: f64) {
        eventually_eq(name, Some(expected), || self.metric(name, labels));
    }
}
