//! A real Apache Kafka on loopback, of one node or three, and what an independent client sees of it.
//!
//! The benchmark includes this file by path, so it uses nothing else of the test crate. Every function blocks, and
//! panics with the cause when it fails.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::{TcpListener, TcpStream, UdpSocket},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    pin::pin,
    process::{self, Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
};
use rustix::process::{Pid, Signal, kill_process};

/// Halves the CPU that a JVM's start takes, by turning off the optimising compiler. Not for measurements.
pub const QUICK_JVM: &[&str] = &["-Xms256m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

/// A broker starts in 4 s on an idle machine, and many times slower on a busy one.
const PATIENCE: Duration = Duration::from_secs(90);

const CLUSTER_ID: &str = "b3V0cmlnZ2VyLXRlc3QtMQ";

/// Properties for one node that answers at once, where Kafka's defaults suit a cluster that runs for years.
///
/// Cases write records with timestamps of long ago, which Kafka's retention would delete at its next check.
const PROPERTIES: &str = "\
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_PLAINTEXT
auto.create.topics.enable=false
log.retention.ms=-1
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.assignment.interval.ms=0
log.cleaner.dedupe.buffer.size=4194304
";

/// What three nodes need beyond `PROPERTIES`. A dead one is replaced in 4 s, where the default is 9 s.
const CLUSTER_PROPERTIES: &str = "\
offsets.topic.replication.factor=3
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
min.insync.replicas=2
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
";

/// A listener whose clients are told to connect to another address, where a proxy waits.
pub struct Detour {
    pub listens: String,
    pub advertises: String,
}

impl Detour {
    /// `index` tells a broker's detours apart.
    pub fn listener(self, index: usize) -> Listener {
        let Self { listens, advertises } = self;
        Listener { name: format!("DETOUR{index}"), protocol: "PLAINTEXT", listens, advertises }
    }
}

/// One more listener, whose security is set by `Options::properties`.
pub struct Listener {
    pub name: String,
    pub protocol: &'static str,
    pub listens: String,
    pub advertises: String,
}

/// How to run a broker.
#[derive(Default)]
pub struct Options<'a> {
    pub jvm_flags: &'a [&'a str],
    /// `key=value` lines, which override the launcher's own.
    pub properties: &'a [&'a str],
    /// Names and passwords. If there are any, a second listener takes them by SASL/PLAIN and is subject to ACLs.
    pub sasl_users: &'a [(&'a str, &'a str)],
}

/// A broker that ends, and whose data goes, when this is dropped or the process dies in any way.
pub struct Kafka {
    // Fields drop in order: the client, then the broker, then its folder.
    admin: Option<AdminClient<DefaultClientContext>>,
    jvm: Option<Tethered>,
    dir: Scratch,
    jars: PathBuf,
    jvm_flags: Vec<String>,
    plain: Port,
    sasl: Port,
    _controller: Port,
    replicas: i32,
}

impl Kafka {
    /// Returns once the broker serves topics and groups.
    pub fn start(options: &Options) -> Self {
        let mut kafka = Self::format(options);
        kafka.restart();
        kafka
    }

    /// `options` must have no SASL users.
    pub fn start_with_listeners(options: &Options, more: &[Listener]) -> Self {
        Self::start_node(options, Port::reserve(), 1, more)
    }

    fn start_node(options: &Options, controller: Port, replicas: i32, more: &[Listener]) -> Self {
        let plain = Port::reserve();
        let mut listeners = format!("listeners=PLAINTEXT://{},CONTROLLER://{}", plain.address(), controller.address());
        let mut advertised = format!("advertised.listeners=PLAINTEXT://{}", plain.address());
        let mut protocols = "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT".to_owned();
        for Listener { name, protocol, listens, advertises } in more {
            listeners += &format!(",{name}://{listens}");
            advertised += &format!(",{name}://{advertises}");
            protocols += &format!(",{name}:{protocol}");
        }
        let properties = [&[&*listeners, &advertised, &protocols], options.properties].concat();
        let mut node = Self::format_node(&Options { properties: &properties, ..*options }, plain, controller, replicas);
        node.restart();
        node
    }

    /// Prepares a broker that is still down: it has an address, and `restart` brings it up.
    pub fn format(options: &Options) -> Self {
        Self::format_node(options, Port::reserve(), Port::reserve(), 1)
    }

    /// Kafka 3.9, the last that can keep its metadata in ZooKeeper, where the old Scala consumer looks for it.
    pub fn start_on_zookeeper(zookeeper: &str) -> Self {
        let ([plain, sasl, _controller], dir) = ([(); 3].map(|()| Port::reserve()), Scratch::new());
        let for_kraft = |line: &&str| line.contains("controller") || line.contains("CONTROLLER");
        let mut lines: Vec<_> = PROPERTIES.lines().filter(|line| !for_kraft(line)).map(str::to_owned).collect();
        lines.extend([
            format!("zookeeper.connect={zookeeper}"),
            format!("listeners=PLAINTEXT://{}", plain.address()),
            format!("log.dirs={}", dir.path().join("data").display()),
        ]);
        fs::write(dir.path().join("server.properties"), lines.join("\n")).unwrap();
        let jars = installed("zookeeper/libs").join("*");
        let jvm_flags = QUICK_JVM.iter().map(|flag| flag.to_string()).collect();
        let mut kafka = Self { admin: None, jvm: None, dir, jars, jvm_flags, plain, sasl, _controller, replicas: 1 };
        kafka.restart();
        kafka
    }

    /// Three nodes, with the ids 1 to 3, that each hold every partition. `options` must have no SASL users.
    pub fn start_cluster(options: &Options, detours: [Vec<Detour>; 3]) -> Vec<Self> {
        let controllers = [(); 3].map(|()| Port::reserve());
        let voters: Vec<_> = controllers.iter().zip(1..).map(|(port, id)| format!("{id}@{}", port.address())).collect();
        let format = |id: i32, controller: Port, detours: Vec<Detour>| {
            let listeners: Vec<_> =
                detours.into_iter().zip(0..).map(|(detour, index)| detour.listener(index)).collect();
            let identity = format!("node.id={id}\ncontroller.quorum.voters={}", voters.join(","));
            let properties = [&[CLUSTER_PROPERTIES, &identity], options.properties].concat();
            Self::start_node(&Options { properties: &properties, ..*options }, controller, 3, &listeners)
        };
        // None is ready before the others run.
        thread::scope(|scope| {
            let nodes = (1..).zip(controllers).zip(detours);
            let starting: Vec<_> =
                nodes.map(|((id, port), detours)| scope.spawn(move || format(id, port, detours))).collect();
            starting.into_iter().map(|node| node.join().unwrap()).collect()
        })
    }

    fn format_node(options: &Options, plain: Port, controller: Port, replicas: i32) -> Self {
        let (sasl, dir) = (Port::reserve(), Scratch::new());
        let mut listeners = format!("listeners=PLAINTEXT://{},CONTROLLER://{}", plain.address(), controller.address());
        let mut lines = vec![
            PROPERTIES.to_owned(),
            format!("log.dirs={}", dir.path().join("data").display()),
            format!("controller.quorum.voters=1@{}", controller.address()),
        ];
        if !options.sasl_users.is_empty() {
            listeners += &format!(",SASL://{}", sasl.address());
            let users: Vec<_> = options.sasl_users.iter().map(|(name, word)| format!("user_{name}={word:?}")).collect();
            let login =
                format!("org.apache.kafka.common.security.plain.PlainLoginModule required {};", users.join(" "));
            lines.extend([
                "listener.name.sasl.sasl.enabled.mechanisms=PLAIN".to_owned(),
                format!("listener.name.sasl.plain.sasl.jaas.config={login}"),
                "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".to_owned(),
                "super.users=User:ANONYMOUS".to_owned(),
            ]);
        }
        lines.push(listeners);
        lines.extend(options.properties.iter().map(|line| line.to_string()));
        let file = dir.path().join("server.properties");
        fs::write(&file, lines.join("\n")).unwrap();
        run_java("kafka.tools.StorageTool", &["format", "-t", CLUSTER_ID, "-c", file.to_str().unwrap()]);

        let jvm_flags = options.jvm_flags.iter().map(|flag| flag.to_string()).collect();
        Self {
            admin: None,
            jvm: None,
            dir,
            jars: classpath(),
            jvm_flags,
            plain,
            sasl,
            _controller: controller,
            replicas,
        }
    }

    /// Starts the broker on its old ports and data, after stopping it if it runs.
    pub fn restart(&mut self) {
        self.stop();
        let log_path = self.dir.path().join("broker.log");
        let log = File::create(&log_path).unwrap();
        let mut java = Tethered::command("java");
        java.arg("-cp").arg(&self.jars).args(&self.jvm_flags).arg("kafka.Kafka");
        java.arg(self.dir.path().join("server.properties")).stdout(log.try_clone().unwrap()).stderr(log);
        let mut jvm = Tethered::spawn(&mut java);

        let deadline = Instant::now() + PATIENCE;
        while TcpStream::connect(self.address()).is_err() {
            if jvm.child.try_wait().unwrap().is_some() || Instant::now() > deadline {
                panic!("Kafka did not start:\n{}", fs::read_to_string(log_path).unwrap());
            }
            thread::sleep(Duration::from_millis(50));
        }
        self.jvm = Some(jvm);
        self.admin = Some(self.client_config().create().unwrap());
        // The first question about any group is what brings up the group coordinator.
        self.committed("readiness", "readiness", 1);
    }

    /// Shuts the broker down cleanly, if it runs.
    pub fn stop(&mut self) {
        self.admin = None;
        if let Some(mut jvm) = self.jvm.take() {
            jvm.signal(Signal::TERM);
            retry("stop Kafka", || jvm.child.try_wait().unwrap().ok_or("it still runs"));
        }
    }

    /// Ends the broker as a crash would.
    pub fn kill(&mut self) {
        self.admin = None;
        self.jvm = None;
    }

    /// Sets a `key=value` from the next start on.
    pub fn configure(&self, property: &str) {
        let file = self.dir.path().join("server.properties");
        fs::write(&file, fs::read_to_string(&file).unwrap() + "\n" + property).unwrap();
    }

    /// It has a folder `TOPIC-PARTITION` for each log, unless `Options::properties` has put them elsewhere.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn pid(&self) -> u32 {
        self.jvm.as_ref().expect("the broker is down").child.id()
    }

    /// The listener that needs no login and may do everything.
    pub fn address(&self) -> String {
        self.plain.address()
    }

    /// The listener for `Options::sasl_users`.
    pub fn sasl_address(&self) -> String {
        self.sasl.address()
    }

    /// The start of any librdkafka client of this broker.
    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address());
        config
    }

    pub fn admin(&self) -> &AdminClient<DefaultClientContext> {
        self.admin.as_ref().expect("the broker is down")
    }

    /// Returns once every partition has a leader that answers.
    pub fn create_topic(&self, name: &str, partitions: i32, config: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions as _, TopicReplication::Fixed(self.replicas as _));
        topic.config = config.to_vec();
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        for result in block_on(self.admin().create_topics([&topic], &options)).unwrap() {
            result.unwrap();
        }
        self.end_offsets(name, partitions);
    }

    /// For each partition, the offset that its next record will get.
    pub fn end_offsets(&self, topic: &str, partitions: i32) -> Vec<i64> {
        // A client of its own, since one that has seen the topic missing remembers that for a while.
        let mut client: Option<BaseConsumer> = None;
        let mut end_of = |partition| {
            let asking = client
                .take()
                .unwrap_or_else(|| self.client_config().set("isolation.level", "read_uncommitted").create().unwrap());
            let (_, end) = asking.fetch_watermarks(topic, partition, Duration::from_secs(5))?;
            client = Some(asking);
            Ok::<_, rdkafka::error::KafkaError>(end)
        };
        (0..partitions).map(|partition| retry("read an end offset", || end_of(partition))).collect()
    }

    /// For each partition, the next offset that the group would read, if it has stored one.
    pub fn committed(&self, group: &str, topic: &str, partitions: i32) -> Vec<Option<i64>> {
        self.offset_reader(group).committed(topic, partitions)
    }

    /// For asking `committed` again and again over one connection.
    pub fn offset_reader(&self, group: &str) -> OffsetReader {
        OffsetReader::new(self.client_config(), group)
    }

    /// Runs one of Kafka's own tools, named from `org.apache.kafka.tools`, and returns what it printed.
    pub fn tool(&self, class: &str, args: &[&str]) -> String {
        let address = self.address();
        run_java(&format!("org.apache.kafka.tools.{class}"), &[&["--bootstrap-server", &address], args].concat())
    }
}

/// Reads a group's offsets without joining it.
pub struct OffsetReader(BaseConsumer);

impl OffsetReader {
    pub fn new(mut config: ClientConfig, group: &str) -> Self {
        Self(config.set("group.id", group).set("enable.auto.commit", "false").create().unwrap())
    }

    /// The offset and the metadata of one and the same commit.
    pub fn commit_of(&self, topic: &str, partition: i32) -> Option<(i64, String)> {
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition(topic, partition);
        let stored = retry("read a commit", || self.0.committed_offsets(wanted.clone(), PATIENCE / 9));
        let entry = stored.find_partition(topic, partition)?;
        let Offset::Offset(offset) = entry.offset() else { return None };
        Some((offset, entry.metadata().to_owned()))
    }

    pub fn committed(&self, topic: &str, partitions: i32) -> Vec<Option<i64>> {
        let mut wanted = TopicPartitionList::new();
        for partition in 0..partitions {
            wanted.add_partition(topic, partition);
        }
        let stored = retry("read committed offsets", || self.0.committed_offsets(wanted.clone(), PATIENCE / 9));
        let offset_of = |partition| match stored.find_partition(topic, partition)?.offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        };
        (0..partitions).map(offset_of).collect()
    }
}

/// A path below `.tools/`, where `scripts/tools` installs.
pub fn installed(path: &str) -> PathBuf {
    let mut candidates = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|dir| dir.join(".tools").join(path));
    let set = path.split('/').next().unwrap();
    candidates.find(|path| path.exists()).unwrap_or_else(|| panic!(".tools/{path} is missing: run scripts/tools {set}"))
}

/// Kafka's broker, clients and tools, as an argument for `java -cp`.
pub fn classpath() -> PathBuf {
    installed("kafka/libs").join("*")
}

fn run_java(class: &str, args: &[&str]) -> String {
    let mut java = Command::new("java");
    java.args(QUICK_JVM).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn").arg("-cp").arg(classpath());
    let output = java.arg(class).args(args).output().expect("java is missing: install a JDK, 17 or later");
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{class} failed:\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

/// How the names of the variables begin that would give a program the credentials of whoever runs the tests.
const CLOUDS: [&str; 6] = ["AWS_", "AZURE_", "CLOUDSDK_", "GCE_", "GOOGLE_", "ECS_"];

/// Every address of a cloud that a program would use by default becomes a port on which nothing can listen. The shell does
/// it, so it also holds for a command whose environment was cleared.
const NO_CLOUD: &str = r#"
    unset AWS_CONTAINER_CREDENTIALS_RELATIVE_URI
    export AWS_EC2_METADATA_SERVICE_ENDPOINT="${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://127.0.0.1:0}"
    export AWS_ENDPOINT_URL="${AWS_ENDPOINT_URL:-http://127.0.0.1:0}"
    export AZURE_AUTHORITY_HOST="${AZURE_AUTHORITY_HOST:-http://127.0.0.1:0}"
    export GCE_METADATA_HOST="${GCE_METADATA_HOST:-127.0.0.1:0}"
    export AWS_SHARED_CREDENTIALS_FILE="${AWS_SHARED_CREDENTIALS_FILE:-/dev/null}" AWS_CONFIG_FILE=/dev/null
"#;

/// A child process that cannot outlive us, even if we are killed or never drop it.
///
/// A shell in the child's process group reads a pipe that only we hold open, and kills the group when it closes.
pub struct Tethered {
    pub child: Child,
    // Kept apart from `child`, whose `wait` would close it.
    _tether: process::ChildStdin,
}

impl Tethered {
    /// A command to add arguments to and pass to `spawn`. The program keeps the child's process id.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let script = r#"exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-"#;
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{NO_CLOUD}{script}"), "sh"]).arg(program).stdin(Stdio::piped()).process_group(0);
        let is_a_clouds = |name: &OsStr| CLOUDS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_a_clouds(name)) {
            command.env_remove(name);
        }
        command
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { _tether: child.stdin.take().unwrap(), child }
    }

    /// Does nothing once the process has ended, when its id may be another's.
    pub fn signal(&mut self, signal: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}

/// A temporary folder that also goes when we are killed or never drop it.
pub struct Scratch {
    dir: tempfile::TempDir,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("outrigger-kafka-").tempdir().unwrap();
        // The pause lets the broker die first, or it would write new files.
        let mut janitor = Command::new("sh");
        janitor.args(["-c", r#"read -r _; sleep 1; rm -rf "$0""#]).arg(dir.path()).process_group(0);
        let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { dir, janitor }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

/// A loopback TCP port that stays ours while nothing listens on it, as across a restart.
///
/// It lies below the range from which the kernel serves port 0 and outgoing connections. Holding the UDP port of the
/// same number is the lock against other threads and processes that pick ports in this way.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        const FIRST: u32 = 20_000;
        const COUNT: u32 = 10_000;
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let try_next = |_| {
            let number = FIRST + (process::id() % 100 * 100 + TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT;
            let address = ("127.0.0.1", number as u16);
            let lock = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).is_ok().then_some(Self(lock))
        };
        (0..COUNT).find_map(try_next).expect("no free port")
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

pub fn retry<T, E: std::fmt::Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "could not {what}: {error}"),
        }
        thread::sleep(Duration::from_millis(50));
    }
}

/// Waits for one of the admin client's futures, which need no runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}
