//! A real ZooKeeper on loopback, and a session with it whose calls block.
//!
//! The benchmark includes this file by path, so it uses nothing of the test crate but `kafka`. Every function panics
//! with the cause when it fails.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::TcpStream,
    sync::LazyLock,
    time::Duration,
};

use tokio::runtime::{Builder, Runtime};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error, Permission, Stat};

use super::kafka::{Port, Scratch, Tethered, installed, retry};

/// A short tick, since a session ends up to one tick late. Every client comes from one address.
const PROPERTIES: &str = "\
tickTime=250
maxSessionTimeout=120000
maxClientCnxns=0
preAllocSize=1024
admin.enableServer=false
clientPortAddress=127.0.0.1
authProvider.sasl=org.apache.zookeeper.server.auth.SASLAuthenticationProvider
";

/// Outlasts any stall of a busy machine. A client waits 2/5 of it on a connection that stays silent, and that must
/// fit into a case's patience.
const SESSION_TIMEOUT: Duration = Duration::from_secs(60);

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

#[derive(Default)]
pub struct Options<'a> {
    /// `key=value` lines, which override the launcher's own.
    pub properties: &'a [&'a str],
    /// A name and a password, for DIGEST-MD5.
    pub sasl_user: Option<(&'a str, &'a str)>,
    /// Answer a write only once it is on the disk, as in production.
    pub durable: bool,
}

/// A server that ends, and whose data goes, when this is dropped or the process dies in any way.
pub struct ZooKeeper {
    // Fields drop in order: the server, then its folder.
    jvm: Option<Tethered>,
    dir: Scratch,
    port: Port,
}

impl ZooKeeper {
    /// Returns once it serves.
    pub fn start(options: &Options) -> Self {
        let (dir, port) = (Scratch::new(), Port::reserve());
        let own = [
            format!("dataDir={}", dir.path().join("data").display()),
            format!("clientPort={}", port.address().rsplit_once(':').unwrap().1),
            format!("forceSync={}", if options.durable { "yes" } else { "no" }),
        ]
        .join("\n");
        let lines = [&[PROPERTIES, &own], options.properties].concat();
        fs::write(dir.path().join("zoo.cfg"), lines.join("\n")).unwrap();
        let user = options.sasl_user.map(|(name, word)| format!("user_{name}={word:?}")).unwrap_or_default();
        let login = format!("Server {{ org.apache.zookeeper.server.auth.DigestLoginModule required {user}; }};");
        fs::write(dir.path().join("jaas.conf"), login).unwrap();
        let mut server = Self { jvm: None, dir, port };
        server.restart();
        server
    }

    /// Starts the server on its old port and data, after killing it if it runs. Sessions outlive this.
    pub fn restart(&mut self) {
        self.kill();
        let file = |name| self.dir.path().join(name);
        let log = File::create(file("zookeeper.log")).unwrap();
        let mut java = Tethered::command("java");
        java.args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
        java.arg(format!("-Djava.security.auth.login.config={}", file("jaas.conf").display()));
        java.arg("-cp").arg(installed("zookeeper/libs").join("*"));
        java.arg("org.apache.zookeeper.server.ZooKeeperServerMain").arg(file("zoo.cfg"));
        let mut jvm = Tethered::spawn(java.stdout(log.try_clone().unwrap()).stderr(log));
        retry("start ZooKeeper", || {
            let log = || fs::read_to_string(file("zookeeper.log")).unwrap();
            assert!(jvm.child.try_wait().unwrap().is_none(), "ZooKeeper did not start:\n{}", log());
            self.ask_whether_it_serves()
        });
        self.jvm = Some(jvm);
    }

    /// Its port opens earlier.
    fn ask_whether_it_serves(&self) -> io::Result<()> {
        let (mut socket, mut answer) = (TcpStream::connect(self.address())?, String::new());
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        socket.write_all(b"srvr")?;
        socket.read_to_string(&mut answer)?;
        if answer.contains("Mode: standalone") { Ok(()) } else { Err(io::Error::other(answer)) }
    }

    pub fn kill(&mut self) {
        self.jvm = None;
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn session(&self) -> Session {
        let connect =
            || RUNTIME.block_on(Client::connector().with_session_timeout(SESSION_TIMEOUT).connect(&self.address()));
        Session(retry("connect to ZooKeeper", connect))
    }
}

/// Its ephemeral nodes go when the last clone is dropped.
#[derive(Clone)]
pub struct Session(Client);

impl Session {
    /// The same session, with every path taken from `path`.
    pub fn below(&self, path: &str) -> Self {
        Self(self.0.clone().chroot(path).unwrap())
    }

    /// With the `digest` scheme. `login` is `user:password`.
    pub fn log_in(&self, login: &str) {
        RUNTIME.block_on(self.0.auth("digest", login.as_bytes())).unwrap();
    }

    pub fn get(&self, path: &str) -> Option<String> {
        read(path, || self.0.get_data(path)).map(|(data, _)| String::from_utf8(data).unwrap())
    }

    pub fn stat(&self, path: &str) -> Option<Stat> {
        read(path, || self.0.check_stat(path)).flatten()
    }

    /// Sorted. A node that is missing has none.
    pub fn children(&self, path: &str) -> Vec<String> {
        let mut names = read(path, || self.0.list_children(path)).unwrap_or_default();
        names.sort();
        names
    }

    /// Each entry as `scheme:id`.
    pub fn acl(&self, path: &str) -> Vec<String> {
        let (entries, _) = read(path, || self.0.get_acl(path)).unwrap_or_else(|| panic!("{path} is missing"));
        entries.iter().map(|entry| format!("{}:{}", entry.scheme(), entry.id())).collect()
    }

    /// For each partition, the next offset that the group would read, if its node holds a number.
    pub fn offsets(&self, group: &str, topic: &str, partitions: i32) -> Vec<Option<i64>> {
        let offset = |partition| self.get(&format!("/consumers/{group}/offsets/{topic}/{partition}"))?.parse().ok();
        (0..partitions).map(offset).collect()
    }

    /// Sets a node's data. If it is missing, it is created as a persistent one, with its parents.
    pub fn put(&self, path: &str, data: impl AsRef<[u8]>) {
        match self.create(path, data.as_ref(), CreateMode::Persistent) {
            Err(Error::NodeExists) => drop(RUNTIME.block_on(self.0.set_data(path, data.as_ref(), None)).unwrap()),
            created => created.unwrap(),
        }
    }

    /// Creates an ephemeral node, with its parents.
    pub fn hold(&self, path: &str, data: impl AsRef<[u8]>) {
        self.create(path, data.as_ref(), CreateMode::Ephemeral).unwrap();
    }

    /// Replaces another session's node by an ephemeral one of ours, in one step.
    pub fn seize(&self, path: &str, data: impl AsRef<[u8]>) {
        let mut steps = self.0.new_multi_writer();
        steps.add_delete(path, None).unwrap();
        steps.add_create(path, data.as_ref(), &CreateMode::Ephemeral.with_acls(Acls::anyone_all())).unwrap();
        RUNTIME.block_on(steps.commit()).unwrap();
    }

    pub fn delete(&self, path: &str) {
        RUNTIME.block_on(self.0.delete(path, None)).unwrap();
    }

    /// Lets everyone do just this with the node, and change that again.
    pub fn permit(&self, path: &str, permission: Permission) {
        let acl = [Acl::new(permission | Permission::ADMIN, AuthId::anyone())];
        RUNTIME.block_on(self.0.set_acl(path, &acl, None)).unwrap();
    }

    /// Leaves the node to those who have this session's login.
    pub fn reserve(&self, path: &str) {
        RUNTIME.block_on(self.0.set_acl(path, &Acls::creator_all(), None)).unwrap();
    }

    /// Calls `note` with the node's data, now and after each change, until it returns false at one of them.
    pub fn follow(&self, path: String, mut note: impl FnMut(&str) -> bool + Send + 'static) {
        let client = self.0.clone();
        RUNTIME.spawn(async move {
            while !client.state().is_terminated() {
                let Ok((_, watcher)) = client.check_and_watch_stat(&path).await else { continue };
                match client.get_data(&path).await {
                    Ok((data, _)) if !note(&String::from_utf8_lossy(&data)) => return,
                    Ok(_) | Err(Error::NoNode) => drop(watcher.changed().await),
                    Err(_) => {}
                }
            }
        });
    }

    fn create(&self, path: &str, data: &[u8], mode: CreateMode) -> Result<(), Error> {
        RUNTIME.block_on(async {
            if let Some((parent, _)) = path.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
                self.0.mkdir(parent, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
            }
            self.0.create(path, data, &mode.with_acls(Acls::anyone_all())).await.map(drop)
        })
    }
}

/// None if the node is missing. Tries again across a restart of the server.
fn read<T, F: Future<Output = Result<T, Error>>>(path: &str, request: impl Fn() -> F) -> Option<T> {
    retry(&format!("read {path}"), || match RUNTIME.block_on(request()) {
        Err(Error::NoNode) => Ok(None),
        answer => answer.map(Some),
    })
}
