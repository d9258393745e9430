//! How many requests an idle subscription sends, and whether it saves any by being late for the next record.
//!
//! The contestants run at the same time, each on its own topic. The proxy tells their requests apart by the client id.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::OURS;
use crate::{
    Result,
    contestant::{Contestant, Program},
    payload::now_ns,
    report::{Bound, Report, cell},
    run::{Outcome, Run},
    source::Source,
    stage::Stage,
    suites::{
        proxy::Proxy,
        rounds::{Figure, Rounds},
    },
    topic::{Shape, Topic},
    wire::WireProducer,
};

const PEER_ID: &str = "peer";
const PEER: Contestant = Contestant::new("confluent-kafka", Program::ConfluentFollower).with(&["client.id=peer"]);

const REQUESTS: Figure = |outcome| outcome.figure("requests_per_second");
const MEDIAN: Figure = |outcome| outcome.figure("median_ms");
const P99: Figure = |outcome| outcome.figure("p99_ms");

const PARTITIONS: u32 = 12;
/// Each partition has one record before the idle time, and gets one after it.
const SHAPE: Shape = Shape::new(PARTITIONS, 2 * PARTITIONS as u64, 100);
/// For what follows a join and the sidecar's first commit to die down.
const SETTLING: Duration = Duration::from_secs(2);
/// One period of the sidecar's slowest timer, `--offset-refresh`.
const IDLING: Duration = Duration::from_secs(10);
/// Between the records of a topic. It outlasts a long poll of 500 ms, so each record finds its consumer idle again.
const GAP: Duration = Duration::from_millis(610);

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let proxy = Proxy::open(stage, Duration::ZERO)?;
    let rounds = Rounds::play_together(stage, "idle", &[PEER, OURS], |entered| measure(stage, &proxy, entered))?;

    let rows = rounds.contestants().map(|contestant| {
        let tenths = |figure| cell(rounds.spread(contestant, figure), 1);
        [contestant.label.to_owned(), tenths(REQUESTS), tenths(MEDIAN), tenths(P99)]
    });
    let header = ["Consumer", "Requests/s", "Delay of the next record: median, ms", "99th percentile, ms"];
    report.table(&format!("`idle`: a subscription of {PARTITIONS} partitions with nothing to read"), header, rows);
    let requests = rounds.ratio((&OURS, REQUESTS), (&PEER, REQUESTS));
    report.target("An idle subscription: requests ÷ confluent-kafka's".into(), requests, Bound::AtMost(2.0));
    // A consumer that rested between its requests would be late by tens of milliseconds.
    let added = rounds.excess(&OURS, &PEER, MEDIAN).map(|added| added.median);
    let name = "An idle subscription: median delay of the next record beyond confluent-kafka's, ms";
    report.target(name.into(), added, Bound::AtMost(1.0));
    Ok(())
}

fn measure(stage: &Stage, proxy: &Proxy, contestants: &[Contestant]) -> Result<Vec<Outcome>> {
    let topics: Vec<_> = contestants.iter().map(|_| Topic::create(stage, SHAPE)).collect();
    let mut feeds = Vec::new();
    for topic in &topics {
        let mut feed = (Source::new(SHAPE), topic.wire_producer(stage)?);
        (0..PARTITIONS).try_for_each(|partition| send(&mut feed, partition, 0))?;
        feeds.push(feed);
    }
    let runs = contestants.iter().zip(&topics).map(|(contestant, topic)| Run::detoured(stage, contestant, topic));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLING);

    proxy.take_requests();
    let began = Instant::now();
    thread::sleep(if stage.options.quick { IDLING / 5 } else { IDLING });
    let (mut requests, seconds) = (proxy.take_requests(), began.elapsed().as_secs_f64());
    let of_peer = requests.remove(PEER_ID).unwrap_or_default();

    for partition in 0..PARTITIONS {
        for feed in &mut feeds {
            thread::sleep(GAP / contestants.len() as u32);
            send(feed, partition, now_ns())?;
        }
    }
    let mut outcomes = Vec::new();
    for (contestant, run) in contestants.iter().zip(runs) {
        let sent = if contestant.program.uses_sidecar() { requests.values().sum() } else { of_peer };
        let mut outcome = run.finish()?;
        outcome.add_figure("requests_per_second", sent as f64 / seconds);
        outcomes.push(outcome);
    }
    topics.into_iter().try_for_each(|topic| topic.delete(stage))?;
    Ok(outcomes)
}

fn send((source, producer): &mut (Source, WireProducer), partition: u32, due_ns: u64) -> Result {
    let record = source.next_in(partition, due_ns);
    producer.add(record.partition, record.value);
    producer.send()?;
    producer.flush()
}
