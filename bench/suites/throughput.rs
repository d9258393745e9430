//! How fast a backlog drains when the application does nothing, and at what cost in CPU and memory.

use super::{
    backlog::Backlog,
    rounds::{CONSUMER_CPU, CONSUMER_RSS, Figure, MILLIONS, RATE, Rounds, SIDECAR_CPU, SIDECAR_RSS},
};
use crate::{
    Result,
    chart::{Bar, Panel},
    contestant::{Contestant, Program},
    report::{Bound, Report, cell, number},
    run,
    stage::Stage,
    topic::{Batching, Shape},
};

const RDKAFKA: Contestant = Contestant::RDKAFKA;
const RUST: Contestant = Contestant::OUTRIGGER;
const FRANZ_GO: Contestant = Contestant::new("franz-go", Program::FranzGo);
const GO: Contestant = Contestant::new("Outrigger, Go library", Program::Go);
const JAVA: Contestant = Contestant::JAVA;
const JAVA_LIBRARY: Contestant = Contestant::new("Outrigger, Java library", Program::JavaLibrary);
const KAFKAJS: Contestant = Contestant::new("KafkaJS", Program::Kafkajs);
const NODE: Contestant = Contestant::new("Outrigger, Node library", Program::Node);
const CONFLUENT_NODE: Contestant = Contestant::new("Confluent's client for Node", Program::ConfluentNode);
const SHARE: Contestant = Contestant::new("Java share consumer", Program::JavaShare);
const CONFLUENT: Contestant = Contestant::new("confluent-kafka", Program::ConfluentKafka);
const THREADS: Contestant = Contestant::new("Outrigger, Python threads", Program::PythonThreads);
const AIOKAFKA: Contestant = Contestant::new("aiokafka", Program::Aiokafka);
const ASYNCIO: Contestant = Contestant::new("Outrigger, Python asyncio", Program::PythonAsyncio);

/// Each of Outrigger's clients, with the library that an application of its kind would otherwise use.
const PAIRS: [(Contestant, Contestant); 6] =
    [(RUST, RDKAFKA), (GO, FRANZ_GO), (JAVA_LIBRARY, JAVA), (NODE, KAFKAJS), (THREADS, CONFLUENT), (ASYNCIO, AIOKAFKA)];

/// With large values, a fetch that fits the processor's cache is faster.
const SMALL_FETCHES: &[&str] = &["max.partition.fetch.bytes=262144"];
/// These sizes speed rust-rdkafka up with small values, and not with large ones or in Python.
const SMALL_RESPONSES: &[&str] = &["max.partition.fetch.bytes=262144", "fetch.max.bytes=2097152"];
const HEADERS: &[&str] = &["headers=3"];

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    /// Enough records to keep most contestants busy for 2 to 4 s.
    pub shape: Shape,
    /// The records of a shorter topic, for the contestants in Python and Node, and the share consumer.
    short_records: Option<u64>,
    contestants: &'static [Contestant],
    targets: fn(&Workload, &Rounds, &mut Report),
}

/// Full, uncompressed batches of records without headers.
pub const PLAIN: &[Workload; 2] = &[
    Workload {
        name: "100b",
        title: "100-byte values",
        shape: Shape::new(12, 6_000_000, 100),
        short_records: Some(1_500_000),
        contestants: &[
            RDKAFKA.with(SMALL_RESPONSES),
            RUST,
            FRANZ_GO,
            GO,
            JAVA,
            JAVA_LIBRARY,
            SHARE,
            KAFKAJS,
            NODE,
            CONFLUENT_NODE,
            CONFLUENT,
            THREADS,
            AIOKAFKA,
            ASYNCIO,
        ],
        targets: small_value_targets,
    },
    Workload {
        name: "1kib",
        title: "1 KiB values",
        shape: Shape::new(12, 1_800_000, 1024),
        short_records: Some(720_000),
        contestants: &[
            RDKAFKA,
            RUST,
            FRANZ_GO.with(SMALL_FETCHES),
            GO,
            JAVA.with(SMALL_FETCHES),
            JAVA_LIBRARY,
            SHARE,
            KAFKAJS,
            NODE,
            CONFLUENT_NODE,
            CONFLUENT,
            THREADS,
            AIOKAFKA.with(SMALL_FETCHES),
            ASYNCIO,
        ],
        targets: large_value_targets,
    },
];

pub const VARIANTS: &[Workload; 4] = &[
    // The tokens are sized for each codec to give between 3:1 and 4:1.
    compressed("lz4", "lz4, 1 KiB", 1_200_000, 2),
    compressed("zstd", "zstd, 1 KiB", 900_000, 56),
    Workload {
        name: "headers",
        title: "3 headers, 100 bytes",
        shape: Shape { headers: 3, ..Shape::new(12, 1_800_000, 100) },
        short_records: None,
        contestants: &[
            RDKAFKA.with(HEADERS),
            RUST.with(HEADERS),
            FRANZ_GO.with(HEADERS),
            GO.with(HEADERS),
            JAVA.with(HEADERS),
        ],
        targets: |_, _, _| (),
    },
    Workload {
        name: "singles",
        title: "One per batch, 100 bytes",
        // Few, because the broker takes many times longer to append a batch than a consumer takes to read it.
        shape: Shape { batching: Batching::Single, ..Shape::new(12, 720_000, 100) },
        short_records: None,
        contestants: &[RDKAFKA, RUST, FRANZ_GO, GO, JAVA],
        targets: |_, _, _| (),
    },
];

const fn compressed(codec: &'static str, title: &'static str, records: u64, token_bytes: usize) -> Workload {
    const CONTESTANTS: &[Contestant] = &[RDKAFKA, RUST, FRANZ_GO.with(SMALL_FETCHES), GO, JAVA.with(SMALL_FETCHES)];
    let shape = Shape { batching: Batching::Compressed { codec, token_bytes }, ..Shape::new(12, records, 1024) };
    Workload { name: codec, title, shape, short_records: None, contestants: CONTESTANTS, targets: compressed_targets }
}

/// The runs of one workload, and what they read.
struct Played {
    rounds: Rounds,
    records: u64,
    description: String,
    log_bytes_per_record: Option<f64>,
}

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let play = |workload: &Workload| {
        let has_contestants = !stage.options.wanted(workload.contestants).is_empty();
        (has_contestants && stage.options.wants_workload(workload.name))
            .then(|| stage.attempt(workload.name, || play(stage, workload)))?
    };
    for workload in PLAIN {
        if let Some(played) = play(workload) {
            add_plain_table(workload, &played, report);
            report.chart.push(panel(workload, &played.rounds));
            (workload.targets)(workload, &played.rounds, report);
        }
    }
    let variants = VARIANTS.each_ref().map(play);
    add_variants_table(&variants, report);
    for (workload, played) in VARIANTS.iter().zip(&variants) {
        if let Some(played) = played {
            (workload.targets)(workload, &played.rounds, report);
        }
    }
    Ok(())
}

fn play(stage: &Stage, workload: &Workload) -> Result<Played> {
    let is_slow = |Contestant { program, .. }: &Contestant| {
        matches!(program.language(), "Python" | "Node") || *program == Program::JavaShare
    };
    let has_slow = stage.options.wanted(workload.contestants).iter().any(is_slow);
    let backlog = Backlog::load(stage, workload.shape, if has_slow { workload.short_records } else { None })?;
    let (long, description) = (backlog.long(), backlog.to_string());
    let records = long.shape.records;
    let log_bytes = (workload.shape.batching != Batching::Full).then(|| long.log_bytes(stage)).transpose()?;
    let drain = |contestant: &Contestant| {
        run::drain(stage, contestant, if is_slow(contestant) { backlog.short() } else { long })
    };
    // Unmeasured, so that the first contestant does not pay for compiling the broker's fetch path.
    if let Some(first) = stage.options.wanted(workload.contestants).first() {
        stage.attempt(&format!("{}, warm-up", workload.name), || drain(first));
    }
    let rounds = Rounds::play(stage, workload.name, workload.contestants, drain);
    backlog.delete(stage)?;
    let log_bytes_per_record = log_bytes.map(|bytes| bytes as f64 / records as f64);
    Ok(Played { rounds, records, description, log_bytes_per_record })
}

fn small_value_targets(_: &Workload, rounds: &Rounds, report: &mut Report) {
    let clients = [
        ("Rust client", 1.2),
        ("Go library", 0.55),
        ("Java library", 0.6),
        ("Node library", 1.5),
        ("Python threads", 0.8),
        ("Python asyncio", 1.7),
    ];
    for ((ours, peer), (client, goal)) in PAIRS.iter().zip(clients) {
        let name = format!("{client}, 100 bytes: rate ÷ {}'s", peer.label);
        report.target(name, rounds.ratio((ours, RATE), (peer, RATE)), Bound::AtLeast(goal));
    }
    cost_targets("100 bytes", rounds, report);
}

fn large_value_targets(_: &Workload, rounds: &Rounds, report: &mut Report) {
    let against = |peer| rounds.ratio((&RUST, RATE), (peer, RATE));
    let against_better = against(&FRANZ_GO).zip(against(&JAVA)).map(|(go, java)| go.min(java));
    let name = "Rust client, 1 KiB: rate ÷ the better of franz-go's and Java's";
    report.target(name.into(), against_better, Bound::AtLeast(1.2));
    report.target("Rust client, 1 KiB: rate ÷ rust-rdkafka's".into(), against(&RDKAFKA), Bound::AtLeast(0.75));
    cost_targets("1 KiB", rounds, report);
}

fn compressed_targets(workload: &Workload, rounds: &Rounds, report: &mut Report) {
    let name = format!("Rust client, {}: rate ÷ rust-rdkafka's", workload.title);
    report.target(name, rounds.ratio((&RUST, RATE), (&RDKAFKA, RATE)), Bound::AtLeast(1.0));
}

fn cost_targets(size: &str, rounds: &Rounds, report: &mut Report) {
    let cpu = rounds.ratio((&RUST, SIDECAR_CPU), (&RDKAFKA, CONSUMER_CPU));
    report.target(format!("Sidecar CPU per record, {size}: ÷ rust-rdkafka's"), cpu, Bound::AtMost(0.9));
    let rss = rounds.spread(&RUST, SIDECAR_RSS).map(|rss| rss.highest);
    report.target(format!("Peak RSS with a fast client, {size}: worst run, MB"), rss, Bound::AtMost(40.0));
}

fn add_plain_table(workload: &Workload, Played { rounds, description, .. }: &Played, report: &mut Report) {
    let header = [
        "Consumer",
        "Million records/s",
        "Of its peer above",
        "Client CPU, ns/record",
        "Sidecar CPU, ns/record",
        "Client peak RSS, MB",
        "Sidecar peak RSS, MB",
    ];
    let rows = rounds.contestants().map(|contestant| {
        let whole = |figure| cell(rounds.spread(contestant, figure), 0);
        let pair = PAIRS.iter().find(|(ours, _)| ours.program == contestant.program);
        [
            contestant.label.to_owned(),
            cell(rounds.spread(contestant, MILLIONS), 2),
            number(pair.and_then(|(ours, peer)| rounds.ratio((ours, RATE), (peer, RATE))), 2),
            whole(CONSUMER_CPU),
            whole(SIDECAR_CPU),
            whole(CONSUMER_RSS),
            whole(SIDECAR_RSS),
        ]
    });
    report.table(&format!("{}, {description}", workload.title), header, rows);
}

/// A column for each variant.
fn add_variants_table(variants: &[Option<Played>], report: &mut Report) {
    let any_has = |contestant: &&Contestant| {
        variants.iter().flatten().any(|played| played.rounds.median(contestant, RATE).is_some())
    };
    let row = |name: &str, cell: &dyn Fn(&Played) -> String| -> [String; 5] {
        std::array::from_fn(|column| match column {
            0 => name.to_owned(),
            _ => variants[column - 1].as_ref().map(cell).unwrap_or_default(),
        })
    };
    let measured = |name: &str, contestant: &Contestant, figure: Figure, decimals| {
        row(name, &|played| cell(played.rounds.spread(contestant, figure), decimals))
    };
    let contestants = VARIANTS[0].contestants.iter().filter(any_has);
    let rates: Vec<_> = contestants.map(|contestant| measured(contestant.label, contestant, MILLIONS, 2)).collect();
    if rates.is_empty() {
        return;
    }
    let rest = [
        measured("rust-rdkafka's CPU, ns/record", &RDKAFKA, CONSUMER_CPU, 0),
        measured("Sidecar CPU with the Rust client, ns/record", &RUST, SIDECAR_CPU, 0),
        measured("Sidecar peak RSS with the Rust client, MB", &RUST, SIDECAR_RSS, 0),
        row("Records", &|played| number(Some(played.records as f64), 0)),
        row("Bytes per record in the log", &|played| number(played.log_bytes_per_record, 0)),
    ];
    let header = std::array::from_fn(|column| if column == 0 { "Consumer" } else { VARIANTS[column - 1].title });
    report.table("Other producers, in million records/s", header, rates.into_iter().chain(rest));
}

fn panel(workload: &Workload, rounds: &Rounds) -> Panel {
    let bar = |contestant: &Contestant| {
        let Contestant { label, program, .. } = *contestant;
        let millions_per_second = rounds.spread(contestant, MILLIONS);
        Bar { language: program.language(), label, ours: program.uses_sidecar(), millions_per_second }
    };
    Panel { title: workload.title, bars: workload.contestants.iter().map(bar).collect() }
}
