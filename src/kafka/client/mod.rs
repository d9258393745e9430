//! Our own connections to the brokers. `fetch` keeps some for its long requests, and a `Client` has others for
//! questions, which therefore never wait behind a fetch or a join.

mod connection;
mod groups;
mod lookup;
mod rights;
mod sasl;
mod settings;
mod stored_offsets;
pub(super) mod tls;

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicI16, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use kafka_protocol::{
    messages::{MetadataRequest, MetadataResponse, TopicName, metadata_request::MetadataRequestTopic},
    protocol::{Request, StrBytes},
};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

pub use self::{
    connection::{Connection, Server, Step},
    lookup::{Edge, Layout, Topic, Topics},
    rights::Right,
    settings::{Settings, is_true},
};
use super::{Cluster, Error, ErrorCode};

/// For one question. It is long enough for a first TLS connection across regions, and callers ask again.
const TIMEOUT: Duration = Duration::from_secs(5);
/// If a broker has not answered by then, the next one is asked too.
const HEAD_START: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 16;
const RETRY: Duration = Duration::from_millis(250);

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn topic_name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

#[derive(Default)]
struct State {
    /// From the last metadata.
    brokers: BTreeMap<i32, Server>,
    cluster_id: Option<String>,
    /// The broker that gave it.
    answering: Option<Server>,
    /// By group.
    coordinators: BTreeMap<String, Server>,
    /// As many for each broker as there were questions at once, up to `MAX_IDLE`.
    idle: BTreeMap<Server, Vec<Connection>>,
}

/// Asks the brokers about topics, offsets and groups. It connects when it is first used, and its clones share the connections.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    cluster: Cluster,
    settings: Settings,
    state: Mutex<State>,
}

impl Client {
    pub fn new(cluster: &Cluster) -> Self {
        Self(Arc::new(Inner { cluster: cluster.clone(), settings: Settings::of(cluster), state: Mutex::default() }))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("a panic ends the process")
    }

    /// Opens a connection that is the caller's own.
    pub async fn connect(&self, server: Server) -> Result<Connection, Error> {
        Connection::open(&self.0.cluster, &self.0.settings, server).await
    }

    /// Closes the connections, until they are needed again.
    pub fn disconnect(&self) {
        self.state().idle.clear();
    }

    /// False if no broker answered the last time that any would have done.
    pub fn has_answered(&self) -> bool {
        self.state().answering.is_some()
    }

    /// As `Connection::call`, within the time for one question.
    pub async fn ask<R: Request>(
        &self,
        server: &Server,
        versions: RangeInclusive<i16>,
        build: impl Fn(i16) -> R,
    ) -> Result<R::Response, Error> {
        self.ask_and_read(server, versions, build, connection::decode::<R>).await
    }

    /// `read` gets the answer's bytes and its version.
    async fn ask_and_read<R: Request, T>(
        &self,
        server: &Server,
        versions: RangeInclusive<i16>,
        build: impl Fn(i16) -> R,
        read: impl FnOnce(Bytes, i16) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let kept = self.state().idle.get_mut(server).and_then(Vec::pop).filter(|connection| !connection.is_retired());
        let asking = async {
            if let Some(mut connection) = kept {
                match connection.send(versions.clone(), &build, Duration::ZERO, None).await {
                    Ok(answer) => return Ok((connection, answer)),
                    // The broker may have closed it while it was idle.
                    Err(error) if error.code == ErrorCode::BrokerTransportFailure => {}
                    Err(error) => return Err(error.at(server)),
                }
            }
            let mut connection = self.connect(server.clone()).await?;
            let answer =
                connection.send(versions, &build, Duration::ZERO, None).await.map_err(|error| error.at(server))?;
            Ok((connection, answer))
        };
        let answer = timeout_at(Instant::now() + TIMEOUT, asking).await;
        let Ok(answer) = answer else {
            // If something on the way has dropped this connection, it has dropped the other idle ones too.
            self.state().idle.remove(server);
            return Err(Error::from(ErrorCode::OperationTimedOut).at(server));
        };
        let (connection, answer) = answer?;
        let mut state = self.state();
        let idle = state.idle.entry(server.clone()).or_default();
        idle.extend((idle.len() < MAX_IDLE).then_some(connection));
        read(answer.0, answer.1).map_err(|error| error.at(server))
    }

    /// The broker that answered last, then the others, and then the bootstrap addresses (KIP-899).
    fn candidates(&self) -> Vec<Server> {
        let state = self.state();
        let mut known: Vec<_> = state.brokers.values().cloned().collect();
        let mut bootstrap: Vec<_> = self.0.cluster.brokers.split(',').map(Server::parse).collect();
        bootstrap.retain(|server| !known.contains(server) && (known.is_empty() || self.0.settings.bootstraps_again));
        fastrand::shuffle(&mut known);
        fastrand::shuffle(&mut bootstrap);
        // Of many brokers that are all gone, a few are tried before a bootstrap address is.
        let rest = known.split_off(known.len().min(2));
        let mut all: Vec<_> = known.into_iter().chain(bootstrap).chain(rest).collect();
        all.sort_by_key(|server| state.answering.as_ref() != Some(server));
        all
    }

    /// Another broker is asked first from now on, in case the last one is out of date.
    pub fn turn_to_next_broker(&self) {
        let State { brokers, answering, .. } = &mut *self.state();
        let mut after = brokers.values().skip_while(|server| Some(*server) != answering.as_ref()).skip(1);
        *answering = after.next().or(brokers.values().next()).cloned();
    }

    /// Asks whichever broker answers first. It fails when the time for one question is over, or at once if every
    /// broker refuses our login.
    async fn ask_any<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl Fn(i16) -> R,
    ) -> Result<R::Response, Error> {
        let (deadline, mut cause) = (Instant::now() + TIMEOUT, None);
        let (mut untried, mut asking) = (self.candidates().into_iter(), FuturesUnordered::new());
        let ask = async |server: Server| (self.ask(&server, versions.clone(), &build).await, server);
        loop {
            asking.extend(untried.next().map(&ask));
            if asking.is_empty() {
                if cause.as_ref().is_some_and(Error::is_refusal) || Instant::now() + RETRY >= deadline {
                    break;
                }
                sleep(RETRY).await;
                untried = self.candidates().into_iter();
                continue;
            }
            tokio::select! {
                Some((answer, server)) = asking.next() => match answer {
                    Ok(answer) => {
                        self.state().answering = Some(server);
                        return Ok(answer);
                    }
                    Err(error) => error.keep_if_telling(&mut cause),
                },
                () = sleep(HEAD_START) => {}
                () = sleep_until(deadline) => break,
            }
        }
        self.state().answering = None;
        Err(cause.unwrap_or_else(|| ErrorCode::OperationTimedOut.into()))
    }

    /// Of these topics, or of all that we may see.
    pub async fn metadata(&self, topics: Option<&[Arc<str>]>) -> Result<MetadataResponse, Error> {
        let named = |topic: &Arc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(self.0.settings.creates_topics);
        let lowest_version = AtomicI16::new(i16::MAX);
        let build = |version| {
            lowest_version.fetch_min(version, Relaxed);
            request.clone()
        };
        let mut metadata = self.ask_any(4..=13, build).await?;
        // Before Kafka 2.4, a broker's leader epochs can be out of date for as long as a reassignment takes.
        if lowest_version.load(Relaxed) < 9 {
            metadata.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|it| it.leader_epoch = -1);
        }
        let State { brokers, cluster_id, answering, idle, .. } = &mut *self.state();
        if let Err(error) = Error::check(metadata.error_code) {
            // It tells us to begin again at the bootstrap addresses (KIP-1102).
            (*brokers, *answering) = (BTreeMap::new(), None);
            idle.clear();
            return Err(error);
        }
        *brokers = metadata.brokers.iter().map(|it| (it.node_id.0, Server::new(&it.host, it.port))).collect();
        *cluster_id = Some(metadata.cluster_id.as_deref().unwrap_or_default().into());
        idle.retain(|server, _| answering.as_ref() == Some(server) || brokers.values().any(|known| known == server));
        Ok(metadata)
    }
}
