//! What a rolling restart costs: records that are processed twice, and time in which a partition stands still.

use std::{thread, time::Instant};

use rdkafka::admin::{AdminOptions, ResourceSpecifier};

use crate::{
    Result,
    contestant::Contestant,
    kafka::block_on,
    report::{Bound, Report, cell, number},
    restart::{self, Entrant, Gaps, MEMBERS, Outcome, RECORDS_PER_SECOND, SHAPE},
    stage::Stage,
    stats::Spread,
};

/// Kafka's defaults for the timings that the tests' broker shortens.
pub const DEFAULT_GROUP_TIMINGS: &[&str] = &[
    "group.initial.rebalance.delay.ms=3000",
    "group.min.session.timeout.ms=6000",
    "group.consumer.assignment.interval.ms=1000",
];

/// The default `heartbeat.interval.ms` of both Java and librdkafka.
const CLASSIC_HEARTBEAT_MS: f64 = 3_000.0;

const OURS: Contestant = Contestant::OUTRIGGER.with(&["ordering=key"]);

pub struct Workload {
    pub name: &'static str,
    /// The peer, then Outrigger.
    entrants: [Entrant; 2],
    heartbeat_ms: fn(&Stage, &Entrant) -> Result<f64>,
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "cooperative-sticky",
        entrants: [
            java(&[
                "group.protocol=classic",
                "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
            ]),
            Entrant { contestant: OURS, sidecar_args: &["--group-protocol", "classic"] },
        ],
        heartbeat_ms: clients_heartbeat_ms,
    },
    Workload {
        name: "kip-848",
        entrants: [
            java(&["group.protocol=consumer"]),
            Entrant { contestant: OURS, sidecar_args: &["--group-protocol", "consumer"] },
        ],
        heartbeat_ms: brokers_heartbeat_ms,
    },
];

const fn java(settings: &'static [&'static str]) -> Entrant {
    Entrant { contestant: Contestant::JAVA.with(settings), sidecar_args: &[] }
}

/// One contestant under one protocol.
struct Row {
    workload: &'static str,
    entrant: Entrant,
    heartbeat_ms: f64,
    outcomes: Vec<Outcome>,
}

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let mut rows = Vec::new();
    for workload in WORKLOADS.iter().filter(|workload| stage.options.wants_workload(workload.name)) {
        for entrant in workload.entrants.into_iter().filter(|it| stage.options.wants_program(it.contestant.program)) {
            entrant.command(stage)?;
            let heartbeat_ms = (workload.heartbeat_ms)(stage, &entrant)?;
            rows.push(Row { workload: workload.name, entrant, heartbeat_ms, outcomes: Vec::new() });
        }
    }
    for round in 1..=stage.options.runs() {
        // A run mostly waits for heartbeats, so a contestant's two protocols run at once, each with a topic and a
        // group of its own. `--workload` runs one alone.
        for program in [Contestant::JAVA.program, OURS.program] {
            thread::scope(|scope| {
                let due = rows.iter_mut().filter(|row| row.entrant.contestant.program == program);
                let runs: Vec<_> = due.map(|row| scope.spawn(move || row.play(stage, round))).collect();
                runs.into_iter().try_for_each(|run| run.join().map_err(|_| "a run panicked")?)
            })?;
        }
    }
    add_table(report, &rows);
    add_targets(report, &rows);
    Ok(())
}

impl Row {
    fn play(&mut self, stage: &Stage, round: u32) -> Result {
        let name = format!("{}, run {round}, {}", self.workload, self.entrant.contestant.label);
        let started = Instant::now();
        let outcome = restart::measure(stage, self.entrant).map_err(|error| format!("{name}: {error}"))?;
        let each = |gap: fn(&Gaps) -> Option<f64>| {
            outcome.handovers.iter().map(|gaps| number(gap(gaps), 0)).collect::<Vec<_>>().join(" / ")
        };
        eprintln!(
            "{name}: {:.0} s, {} records; gaps in ms, leave and join in turn: staying {}, moving {}",
            started.elapsed().as_secs_f64(),
            outcome.records,
            each(|gaps| gaps.staying_ms),
            each(|gaps| gaps.moving_ms),
        );
        self.outcomes.push(outcome);
        Ok(())
    }

    fn spread(&self, figure: impl Fn(&Outcome) -> Option<f64>) -> Option<Spread> {
        Spread::of(self.outcomes.iter().filter_map(figure).collect())
    }

    fn repeats(&self) -> Option<Spread> {
        self.spread(|outcome| Some(outcome.repeats as f64))
    }

    /// Of each run, the highest figure of any handover.
    fn longest(&self, gap: impl Fn(&Gaps) -> Option<f64>) -> Option<Spread> {
        self.spread(|outcome| outcome.handovers.iter().filter_map(&gap).reduce(f64::max))
    }

    fn total(&self, count: fn(&Gaps) -> usize) -> Option<Spread> {
        self.spread(|outcome| Some(outcome.handovers.iter().map(count).sum::<usize>() as f64))
    }

    fn beyond_drain_and_heartbeat(&self) -> Option<Spread> {
        self.longest(|gaps| Some((gaps.moving_less_drain_ms? - self.heartbeat_ms).max(0.0)))
    }
}

fn add_table(report: &mut Report, rows: &[Row]) {
    let header = [
        "Consumer",
        "Heartbeat, ms",
        "Repeated records",
        "Longest gap: no handover, ms",
        "Partition stays, ms",
        "Partition moves, ms",
        "Beyond drain and heartbeat, ms",
        // These three show how hard the run was.
        "Done out of order, %",
        "Moves",
        "Moves with holes",
    ];
    let rows = rows.iter().map(|row| {
        [
            format!("{}; {}", row.workload, row.entrant.contestant.label),
            number(Some(row.heartbeat_ms), 0),
            cell(row.repeats(), 0),
            cell(row.spread(|outcome| outcome.calm.staying_ms), 0),
            cell(row.longest(|gaps| gaps.staying_ms), 0),
            cell(row.longest(|gaps| gaps.moving_ms), 0),
            cell(row.beyond_drain_and_heartbeat(), 0),
            cell(row.spread(|outcome| Some(outcome.overtaken * 100.0)), 0),
            cell(row.total(|gaps| gaps.moves), 0),
            cell(row.total(|gaps| gaps.moves_with_holes), 0),
        ]
    });
    let title = format!(
        "{MEMBERS} members, {} partitions, {} keys, {} records/s, 0 to {} ms of work (none for Java)",
        SHAPE.partitions,
        SHAPE.lanes(),
        number(Some(RECORDS_PER_SECOND as f64), 0),
        SHAPE.work_us.1 / 1_000,
    );
    report.table(&title, header, rows);
}

fn add_targets(report: &mut Report, rows: &[Row]) {
    for row in rows.iter().filter(|row| row.entrant.contestant.program.uses_sidecar()) {
        let mut add = |what: &str, spread: Option<Spread>, bound| {
            report.target(format!("{}, worst run: {what}", row.workload), spread.map(|it| it.highest), bound);
        };
        add("repeated records", row.repeats(), Bound::AtMost(0.0));
        add("gap on a partition that stays, ms", row.longest(|gaps| gaps.staying_ms), Bound::Under(100.0));
        let beyond = row.beyond_drain_and_heartbeat();
        add("gap on one that moves, beyond drain and heartbeat, ms", beyond, Bound::Under(2_000.0));
    }
}

/// In a classic group, each member sets the interval.
fn clients_heartbeat_ms(stage: &Stage, entrant: &Entrant) -> Result<f64> {
    let options = &stage.options;
    let overrides = if entrant.contestant.program.uses_sidecar() { &options.sidecar_args } else { &options.settings };
    match overrides.iter().rev().find_map(|arg| arg.split_once("heartbeat.interval.ms=")) {
        Some((_, value)) => Ok(value.parse()?),
        None => Ok(CLASSIC_HEARTBEAT_MS),
    }
}

/// Under KIP-848, the broker does.
fn brokers_heartbeat_ms(stage: &Stage, _: &Entrant) -> Result<f64> {
    let request = stage.kafka.admin().describe_configs(&[ResourceSpecifier::Broker(1)], &AdminOptions::new());
    let broker = block_on(request)?.pop().ok_or("the broker did not describe itself")??;
    let value = broker.get("group.consumer.heartbeat.interval.ms").and_then(|entry| entry.value.as_deref());
    Ok(value.ok_or("the broker did not give its heartbeat interval")?.parse()?)
}
