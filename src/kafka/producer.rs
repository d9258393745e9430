//! Writes records, idempotently and with acks=all.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    error::KafkaError,
    message::{Message as _, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer as _},
};
use tracing::debug;

use super::{Cluster, Error, ErrorCode, handle, login, native};
use crate::{
    jobs::blocking,
    model::{Header, NewRecord},
};

pub struct Outgoing<'a> {
    pub topic: &'a str,
    /// None leaves it to the key.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// 0 is now.
    pub timestamp_ms: i64,
    pub headers: Vec<Header<'a>>,
}

impl<'a> Outgoing<'a> {
    pub fn new(topic: &'a str, record: &'a NewRecord) -> Self {
        let headers = record.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() });
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let NewRecord { partition, timestamp_ms, .. } = *record;
        Self { topic, partition, key, value, timestamp_ms, headers: headers.collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NotFound,
    Forbidden,
    TooLarge,
    Invalid,
    /// It was not written, perhaps only for the fault of another.
    InRefusedBatch,
    /// It may have been written.
    Unconfirmed,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    /// It goes on from "the topic orders".
    pub text: String,
    /// If it was given one.
    pub partition: Option<i32>,
}

/// The last error of a connection, since a record that could not be sent only times out.
type LastError = Arc<Mutex<Option<Error>>>;

/// The requests that can do harm if they reach a broker late, in the middle of a later transaction.
const DECISIVE_REQUESTS: [&str; 2] = ["EndTxn", "TxnOffsetCommit"];

/// What librdkafka tells of transactions only in its log.
#[derive(Default)]
pub(super) struct Logged {
    /// The decisive requests that were sent and not answered. librdkafka sends such a one again in silence.
    pub unanswered: AtomicI64,
    /// The current transaction can only be aborted.
    pub has_failed: AtomicBool,
    /// A connection that worked has ended, so its broker may have left the cluster.
    pub has_lost_broker: AtomicBool,
}

pub(super) struct Context(Arc<login::Login>, LastError, Arc<Logged>);

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let is_decisive = |verb| {
            message.split_once(verb).is_some_and(|(_, rest)| DECISIVE_REQUESTS.iter().any(|it| rest.starts_with(it)))
        };
        let change = match facility {
            "SEND" if is_decisive("Sent ") => 1,
            "RECV" if is_decisive("Received ") => -1,
            _ => 0,
        };
        self.2.unanswered.fetch_add(change, Relaxed);
        self.2.has_failed.fetch_or(facility == "TXNERR", Relaxed);
        self.2.has_lost_broker.fetch_or(facility == "FAIL" && message.contains("in state UP"), Relaxed);
        handle::log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // Each record that it affects reports it.
        debug!(%error, reason, "the producer met an error");
        let error = Error { text: reason.into(), ..error.into() };
        if error.is_change_of_principal() {
            return;
        }
        if error.code == ErrorCode::Authentication {
            self.0.note_refusal();
        }
        error.keep_if_telling(&mut self.1.lock().expect("a panic ends the process"));
    }
}

pub(super) struct Client {
    /// None once it is dropped.
    producer: Option<FutureProducer<Context>>,
    last_error: LastError,
    /// It lags behind by what `in_flight_count` counts.
    pub logged: Arc<Logged>,
    generation: u64,
}

impl Client {
    pub async fn open(cluster: &Cluster, config: ClientConfig) -> Result<Arc<Self>, Error> {
        let (login, generation) = (cluster.login.clone(), cluster.login.generation());
        let open = move || {
            let (last_error, logged) = (LastError::default(), Arc::<Logged>::default());
            let producer = config.create_with_context(Context(login, last_error.clone(), logged.clone()))?;
            Ok::<_, Error>(Arc::new(Self { producer: Some(producer), last_error, logged, generation }))
        };
        let client = blocking(open).await?;
        cluster.login.enrol(client.clone());
        Ok(client)
    }

    pub fn producer(&self) -> &FutureProducer<Context> {
        self.producer.as_ref().expect("it is taken only on drop")
    }

    /// The last error of a connection.
    pub fn last_error(&self) -> Option<Error> {
        self.last_error.lock().expect("a panic ends the process").clone()
    }
}

impl login::Client for Client {
    fn native(&self) -> &rdkafka::client::NativeClient {
        self.producer().client().native_client()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Dropping a producer waits for its threads.
        let producer = self.producer.take();
        std::thread::spawn(move || drop(producer));
    }
}

/// It connects only when the first record comes.
#[derive(Default)]
pub struct Producer {
    client: Option<Arc<Client>>,
    /// In place of the configured `batch.size`.
    batch_bytes: Option<usize>,
}

impl Producer {
    pub fn with_batch_bytes(bytes: usize) -> Self {
        Self { client: None, batch_bytes: Some(bytes) }
    }

    /// Queues the record behind those sent before, and waits only if a client must be opened for that. The future that
    /// it returns ends well once all in-sync replicas have the record, and then gives its partition and offset.
    pub async fn send(
        &mut self,
        cluster: &Cluster,
        record: Outgoing<'_>,
    ) -> impl Future<Output = Result<(i32, i64), Failure>> + use<> {
        send(self.client(cluster).await, record)
    }

    /// Records that are sent after this may overtake those on their way.
    pub fn take_up_certificates(&mut self, cluster: &Cluster) {
        self.client.take_if(|client| client.generation != cluster.login.generation());
    }

    /// As `send`, it returns a future of the answer.
    pub async fn cluster_id(&mut self, cluster: &Cluster) -> impl Future<Output = Option<String>> + use<> {
        let client = self.client(cluster).await.ok();
        blocking(move || client?.producer().client().fetch_cluster_id(Duration::from_secs(10)))
    }

    async fn client(&mut self, cluster: &Cluster) -> Result<Arc<Client>, Error> {
        let generation = cluster.login.generation();
        // While records are on their way, those of a new client could overtake them, unless it is being refused.
        let is_refused = |client: &Client| client.last_error().as_ref().is_some_and(Error::is_refusal);
        let is_outdated = |client: &Arc<Client>| {
            client.generation != generation && (client.producer().in_flight_count() == 0 || is_refused(client))
        };
        self.client.take_if(|client| is_outdated(client) || client.producer().client().fatal_error().is_some());
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let mut config = cluster.producer();
        config.extend(self.batch_bytes.map(|bytes| ("batch.size".into(), bytes.to_string())));
        Ok(self.client.insert(Client::open(cluster, config).await?).clone())
    }
}

/// As `Producer::send`.
pub(super) fn send(
    client: Result<Arc<Client>, Error>,
    record: Outgoing<'_>,
) -> impl Future<Output = Result<(i32, i64), Failure>> + use<> {
    let Outgoing { topic, partition, key, value: payload, timestamp_ms, .. } = record;
    let mut headers = None;
    for header in record.headers {
        native::add_header(headers.get_or_insert_with(OwnedHeaders::new), header);
    }
    confirm(client.and_then(|client| {
        let record = FutureRecord { topic, partition, key, payload, timestamp: Some(timestamp_ms), headers };
        Ok((client.producer().send_result(record).map_err(|(error, _)| error)?, client))
    }))
}

async fn confirm(sent: Result<(rdkafka::producer::DeliveryFuture, Arc<Client>), Error>) -> Result<(i32, i64), Failure> {
    let (delivery, client) = sent.map_err(explain)?;
    let (error, partition) = match delivery.await {
        Ok(Ok(written)) => {
            *client.last_error.lock().expect("a panic ends the process") = None;
            return Ok((written.partition, written.offset));
        }
        Ok(Err((error, message))) => (Error::from(error), Some(message.partition())),
        Err(_) => (ErrorCode::BrokerDestroy.into(), None),
    };
    let cause = if error.code == ErrorCode::MessageTimedOut { client.last_error().unwrap_or(error) } else { error };
    Err(Failure { partition, ..explain(cause) })
}

pub(super) fn explain(error: Error) -> Failure {
    let (cause, text) = match error.code {
        ErrorCode::UnknownTopic | ErrorCode::UnknownTopicOrPartition => (Cause::NotFound, "does not exist; create it"),
        ErrorCode::UnknownPartition => (Cause::NotFound, "does not exist, or has no such partition"),
        ErrorCode::TopicAuthorizationFailed | ErrorCode::ClusterAuthorizationFailed => {
            (Cause::Forbidden, "is forbidden; grant this sidecar's principal Write on it")
        }
        ErrorCode::MessageSizeTooLarge | ErrorCode::MessageBatchTooLarge => {
            (Cause::TooLarge, "refuses a record of this size; raise its max.message.bytes")
        }
        ErrorCode::InvalidRecord => {
            (Cause::Invalid, "refuses the record as invalid; a compacted topic takes none without a key")
        }
        ErrorCode::InvalidTopic => (Cause::Invalid, "is Kafka's own, and takes no records from clients"),
        ErrorCode::InvalidDifferentRecord => (Cause::InRefusedBatch, "refuses another record of the same batch"),
        ErrorCode::InvalidTimestamp => (
            Cause::Invalid,
            "refuses the record's timestamp; see its message.timestamp.before.max.ms and .after.max.ms",
        ),
        _ => {
            return Failure {
                cause: Cause::Unconfirmed,
                text: format!("did not confirm it: {}", error.with_advice()),
                partition: None,
            };
        }
    };
    Failure { cause, text: text.into(), partition: None }
}
