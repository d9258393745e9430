//! Writes outputs and a group's offsets in one transaction, and always finds out how that ended.
//!
//! Brokers check less than one might think, so three checks are ours:
//!
//! - They compare the member's generation, but not who owns a partition. So under each new generation, and for each
//!   partition that is new to us, we first read what the store has.
//! - librdkafka does not raise the producer's epoch with each transaction (KIP-890), so a request that arrives late
//!   could end the next one. After one that went unanswered, we take a new producer, which does raise it.
//! - If the commit fails, it may have been carried out. Its offsets then tell, once they are stable.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    future::ready,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rdkafka::{
    consumer::ConsumerGroupMetadata,
    error::KafkaResult,
    producer::{Producer as _, PurgeConfig},
};
use tokio::{
    task::yield_now,
    time::{self, sleep},
};
use tracing::{debug, warn};

use super::{
    Client, Cluster, Error, ErrorCode, Outgoing, Right, native,
    outputs::{ALONE, BatchSize},
    producer::{self, explain},
};
use crate::{
    jobs::blocking,
    model::{Committed, Output, Outputs, TopicPartition, Transaction, Unwritten, UnwrittenKind},
};

/// Acks are served between two runs of this many outputs.
const OUTPUTS_AT_ONCE: usize = 256;
/// Each takes a round trip of its own. The others have their turn in the next try.
const MAX_SUSPECTS: usize = 32;
/// For the thread that reads librdkafka's log to catch up.
const LOG_PATIENCE: Duration = Duration::from_millis(100);
/// For a transaction's offsets to be taken, once a connection has been lost.
const OFFSETS_PATIENCE: Duration = Duration::from_secs(1);
const PURGE_INTERVAL: Duration = Duration::from_millis(5);
const ASK_AGAIN: Duration = Duration::from_millis(250);

/// A member as it was when a commit was built. The coordinator refuses the commit once that is out of date.
pub struct Membership {
    pub(super) id: String,
    pub(super) generation: i32,
    pub(super) metadata: ConsumerGroupMetadata,
}

/// Why a transaction is not known to be committed.
pub enum Setback {
    /// None can begin, until a person steps in.
    Unusable(crate::error::Error),
    Aborted(Error),
    /// These two are as in `TransactionEnd`.
    Refused(Vec<(usize, Unwritten)>),
    Found(BTreeMap<TopicPartition, Committed>),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Aborted(error)
    }
}

pub struct Transactions {
    cluster: Cluster,
    client: Client,
    group: String,
    id: String,
    batch_size: BatchSize,
    /// With the size of its batches. It is in no transaction between two calls.
    producer: Option<(Arc<producer::Client>, usize)>,
    has_begun: bool,
    /// What we have stored under this member id and generation. Nobody else can have changed it.
    known: ((String, i32), BTreeMap<TopicPartition, Committed>),
}

/// Runs one of librdkafka's calls that wait for a broker.
async fn call(
    client: &Arc<producer::Client>,
    call: impl FnOnce(&producer::Client) -> KafkaResult<()> + Send + 'static,
) -> Result<(), Error> {
    let client = client.clone();
    blocking(move || call(&client).map_err(Error::from)).await
}

/// Waits for the log to be read. Returns whether all that could harm a later transaction has been answered.
async fn is_quiet(client: &producer::Client) -> bool {
    let deadline = Instant::now() + LOG_PATIENCE;
    while client.producer().in_flight_count() > 0 || client.logged.unanswered.load(Relaxed) > 0 {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(Duration::from_millis(1)).await;
    }
    true
}

/// librdkafka remembers the group's coordinator even after that broker has left the cluster, as it does in a restart. It
/// then waits for it until some other connection changes, whatever the timeout. So we keep the time ourselves, and take a
/// new producer after any lost connection.
async fn send_offsets(
    client: &Arc<producer::Client>,
    offsets: &[(TopicPartition, Committed)],
    member: ConsumerGroupMetadata,
    timeout: Duration,
) -> Result<(), Error> {
    let (list, began) = (native::offset_list(offsets), Instant::now());
    let mut sent = pin!(call(client, move |it| it.producer().send_offsets_to_transaction(&list, &member, timeout)));
    loop {
        if let Ok(result) = time::timeout(OFFSETS_PATIENCE, &mut sent).await {
            return result;
        }
        if began.elapsed() > timeout || client.logged.has_lost_broker.load(Relaxed) {
            return Err(Error {
                code: ErrorCode::RequestTimedOut,
                text: "the group's coordinator does not answer".into(),
            });
        }
    }
}

/// When a transaction fails, librdkafka drops the records in its queue. But those that were on their way can come back to
/// the queue, where they would wait for their timeout.
async fn purge_after_failure(client: &producer::Client) -> Infallible {
    loop {
        sleep(PURGE_INTERVAL).await;
        if client.logged.has_failed.load(Relaxed) {
            client.producer().purge(PurgeConfig::default().queue().non_blocking());
        }
    }
}

impl Transactions {
    /// It connects only when it is used. Its id begins with the group's name, so that one prefixed ACL covers all members.
    /// With an instance id it lasts, and so a sidecar that comes back from a crash ends its old transaction at once.
    pub fn new(cluster: &Cluster, group: &str) -> Self {
        let member = cluster.instance_id.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        Self {
            cluster: cluster.clone(),
            client: Client::new(cluster),
            group: group.into(),
            id: format!("{group}-outrigger-{member}"),
            batch_size: BatchSize::new(cluster),
            producer: None,
            has_begun: false,
            known: Default::default(),
        }
    }

    /// Gets ready for a transaction. That ends any earlier one of this id.
    pub async fn prepare(&mut self) -> Result<(), Setback> {
        let batch_bytes = self.batch_size.get();
        let is_sound = |client: &producer::Client| !client.logged.has_lost_broker.load(Relaxed);
        if self.producer.as_ref().is_some_and(|(client, bytes)| *bytes == batch_bytes && is_sound(client)) {
            return Ok(());
        }
        self.producer = None;
        let no_transactions = |cause: &str| {
            Setback::Unusable(crate::error::Error::Clash(format!(
                "subscription.exactly_once: it needs the transactions of Kafka 2.5 or later, and {cause}; leave it out"
            )))
        };
        if !self.has_begun && !self.client.fences_transactions(&self.group).await? {
            return Err(no_transactions("these brokers lack them"));
        }
        let config = self.cluster.transactional_producer(&self.id, batch_bytes);
        let (client, timeout) =
            (producer::Client::open(&self.cluster, config).await?, self.cluster.transaction_timeout());
        let Err(error) = call(&client, move |it| it.producer().init_transactions(timeout)).await else {
            (self.producer, self.has_begun) = (Some((client, batch_bytes)), true);
            return Ok(());
        };
        Err(match error.code {
            ErrorCode::TransactionalIdAuthorizationFailed | ErrorCode::ClusterAuthorizationFailed => {
                Setback::Unusable(crate::error::Error::Forbidden(format!(
                    "subscription.exactly_once: an ACL denies the transactional id {:?}; grant this sidecar's principal \
                     Write on the transactional ids with the prefix {:?}",
                    self.id, self.group
                )))
            }
            ErrorCode::InvalidTransactionTimeout => Setback::Unusable(crate::error::Error::Clash(
                "subscription.exactly_once: the sidecar's transaction.timeout.ms is above the brokers' \
                 transaction.max.timeout.ms; lower it"
                    .into(),
            )),
            ErrorCode::UnsupportedFeature | ErrorCode::UnsupportedVersion => {
                no_transactions(&format!("the brokers refuse ours ({error})"))
            }
            code => {
                let cause = client.last_error().unwrap_or(error).with_advice();
                let text = format!(
                    "no transaction coordinator answers ({cause}); a cluster needs as many brokers as its \
                     transaction.state.log.replication.factor"
                );
                Setback::Aborted(Error { code, text })
            }
        })
    }

    /// While it does not know how the transaction ended, it tells `in_doubt` why, and goes on asking.
    pub async fn run(
        &mut self,
        membership: Membership,
        offsets: Vec<(TopicPartition, Committed)>,
        transaction: Transaction,
        in_doubt: impl Fn(Error),
    ) -> Result<(), Setback> {
        self.prepare().await?;
        self.check_store(&membership, &transaction.builds_on).await?;
        let (client, batch_bytes) = self.producer.take().expect("it was just prepared");
        let (timeout, names) =
            (self.cluster.transaction_timeout(), Vec::from_iter(offsets.iter().map(|it| it.0.clone())));

        let began = Instant::now();
        let filled = async {
            call(&client, |it| it.producer().begin_transaction()).await?;
            self.write(&client, &transaction, batch_bytes).await?;
            Ok(send_offsets(&client, &offsets, membership.metadata, timeout).await?)
        };
        if let Err(mut setback) = filled.await {
            if let Setback::Aborted(Error { text, .. }) = &mut setback
                && began.elapsed() >= timeout
            {
                *text = format!(
                    "the brokers are down, slow or under a quota, and transaction.timeout.ms has passed: {text}"
                );
            }
            if call(&client, move |it| it.producer().abort_transaction(timeout)).await.is_ok()
                && is_quiet(&client).await
            {
                self.producer = Some((client, batch_bytes));
            } else {
                // Readers wait for as long as the transaction is open, and a new producer ends it.
                drop(client);
                let _ = self.prepare().await;
            }
            return Err(setback);
        }
        // rdkafka would wait 100 ms for anything that is still in the producer's queue, even a line of its log.
        is_quiet(&client).await;
        if let Err(error) = call(&client, move |it| it.producer().commit_transaction(timeout)).await {
            warn!(%error, "the outcome of a transaction is not known, so the stored offsets are read");
            drop(client);
            return Err(Setback::Found(self.find_out(&names, in_doubt).await));
        }
        if is_quiet(&client).await {
            self.producer = Some((client, batch_bytes));
        } else {
            debug!("a request of the transaction went unanswered, so the next one gets a new producer");
        }
        self.known.1.extend(offsets);
        Ok(())
    }

    /// The membership was taken before this read. So whoever commits after it has a later generation, and fences us.
    async fn check_store(
        &mut self,
        Membership { id, generation, .. }: &Membership,
        builds_on: &BTreeMap<TopicPartition, Committed>,
    ) -> Result<(), Setback> {
        if (&self.known.0.0, self.known.0.1) != (id, *generation) {
            self.known = ((id.clone(), *generation), BTreeMap::new());
        }
        let differs = |stored: &BTreeMap<_, Committed>, name| Some(!stored.get(name)?.agrees_with(&builds_on[name]));
        let unknown = builds_on.keys().filter(|name| differs(&self.known.1, *name).unwrap_or(true));
        let unknown: Vec<_> = unknown.cloned().collect();
        if unknown.is_empty() {
            return Ok(());
        }
        let found = self.client.group_offsets(&self.group, Some(&unknown)).await?;
        if builds_on.keys().any(|name| differs(&found, name).unwrap_or(false)) {
            return Err(Setback::Found(found));
        }
        Ok(())
    }

    /// Stops at the first failure, since nothing more can be written after one. Returns a result for each list up to there.
    async fn send(
        &self,
        client: &Arc<producer::Client>,
        (lists, suspects): (&[Outputs], &[usize]),
        batch_bytes: usize,
    ) -> Vec<Result<(), Unwritten>> {
        let send = |Output { topic, record }: &Output| producer::send(Ok(client.clone()), Outgoing::new(topic, record));
        let mut results = Vec::with_capacity(lists.len());
        for suspect in suspects.iter().copied().take(MAX_SUSPECTS).chain([lists.len()]) {
            let (together, mut sent) = (&lists[results.len()..suspect], Vec::new());
            for output in together.iter().flat_map(|list| list.iter()) {
                sent.push(send(output));
                if sent.len().is_multiple_of(OUTPUTS_AT_ONCE) {
                    yield_now().await;
                }
            }
            results.extend(self.batch_size.collect(together, sent, batch_bytes).await);
            let Some(alone) = lists.get(suspect..=suspect).filter(|_| results.iter().all(Result::is_ok)) else { break };
            let mut sent = Vec::new();
            for output in alone[0].iter() {
                sent.push(ready(send(output).await));
            }
            results.extend(self.batch_size.collect(alone, sent, ALONE).await);
            if results[suspect].is_err() {
                break;
            }
        }
        results
    }

    async fn write(
        &self,
        client: &Arc<producer::Client>,
        transaction: &Transaction,
        batch_bytes: usize,
    ) -> Result<(), Setback> {
        let (began, lists) = (Instant::now(), &transaction.outputs);
        client.logged.has_failed.store(false, Relaxed);
        let results = tokio::select! {
            results = self.send(client, (lists, &transaction.suspects), batch_bytes) => results,
            never = purge_after_failure(client) => match never {},
        };
        let failures = results.iter().enumerate().filter_map(|(index, result)| Some((index, result.as_ref().err()?)));
        let Some((_, worst)) = failures.clone().min_by_key(|(_, unwritten)| unwritten.kind) else { return Ok(()) };
        let mut refused: Vec<_> =
            failures.filter(|(_, it)| it.kind != UnwrittenKind::Unconfirmed).map(|(at, it)| (at, it.clone())).collect();
        let is_slow = began.elapsed() > self.cluster.transaction_timeout() / 2;
        if refused.is_empty() && !is_slow {
            refused = self.forbidden(lists).await;
        }
        if !refused.is_empty() {
            return Err(Setback::Refused(refused));
        }
        Err(Error { code: ErrorCode::Fail, text: format!("the output {}", worst.cause) }.into())
    }

    /// A topic that an ACL denies fails the whole transaction when it is added, and no record tells which it was.
    async fn forbidden(&self, lists: &[Outputs]) -> Vec<(usize, Unwritten)> {
        let topics = BTreeSet::from_iter(lists.iter().flat_map(|list| list.iter()).map(|output| &*output.topic));
        let answers = join_all(topics.iter().map(|topic| self.client.may_use_topic(topic, Right::Write))).await;
        let denied =
            BTreeSet::from_iter(topics.into_iter().zip(answers).filter(|it| it.1 == Ok(Some(false))).map(|it| it.0));
        let text = explain(ErrorCode::TopicAuthorizationFailed.into()).text;
        let refusal = |(index, list): (usize, &Outputs)| {
            let Output { topic, .. } = list.iter().find(|output| denied.contains(&*output.topic))?;
            Some((index, Unwritten { kind: UnwrittenKind::Missing, cause: format!("topic {topic} {text}").into() }))
        };
        lists.iter().enumerate().filter_map(refusal).collect()
    }

    /// The transaction's offsets are with the coordinator, which gives none for these partitions until it has ended. A
    /// new producer ends it at once, and otherwise its timeout does.
    async fn find_out(
        &mut self,
        names: &[TopicPartition],
        in_doubt: impl Fn(Error),
    ) -> BTreeMap<TopicPartition, Committed> {
        self.known.1.clear();
        loop {
            let _ = self.prepare().await;
            match self.client.group_offsets(&self.group, Some(names)).await {
                Ok(found) => return found,
                Err(error) => in_doubt(error),
            }
            sleep(ASK_AGAIN).await;
        }
    }
}
