//! What it costs in throughput to have ZooKeeper coordinate the group and keep its offsets.

use super::{
    rounds::{RATE, Rounds, SIDECAR_CPU, SIDECAR_RSS},
    throughput::PLAIN,
};
use crate::{
    Result,
    contestant::{Contestant, Program},
    report::{Bound, Report, cell, number},
    run::{self, Coordinator},
    stage::Stage,
    tools::install,
    topic::{Shape, Topic},
    zookeeper::{Options, ZooKeeper},
};

const CLASSIC: &Contestant = &Contestant::new("classic", Program::Outrigger);
const ZOOKEEPER: &Contestant = &Contestant::new("zookeeper", Program::Outrigger);

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    install("zookeeper")?;
    let server = ZooKeeper::start(&Options { durable: true, ..Options::default() });
    for workload in PLAIN.iter().filter(|workload| stage.options.wants_workload(workload.name)) {
        let shape = Shape { records: stage.options.scale(workload.shape.records), ..workload.shape };
        let topic = Topic::load(stage, shape)?;
        let drain = |contestant: &Contestant| {
            let coordinator = if contestant.label == ZOOKEEPER.label {
                Coordinator::ZooKeeper(&server)
            } else {
                Coordinator::Classic
            };
            run::drain_under(coordinator, stage, contestant, &topic)
        };
        // Unmeasured, so that no run pays for compiling the broker's fetch path or loading ZooKeeper's classes.
        drain(ZOOKEEPER)?;
        let rounds = Rounds::play(stage, workload.name, &[*CLASSIC, *ZOOKEEPER], drain);

        let title = workload.title;
        add_table(report, &format!("{title}, {shape}"), &rounds);
        let rate = rounds.ratio((ZOOKEEPER, RATE), (CLASSIC, RATE));
        report.target(format!("{title}: rate under zookeeper ÷ under classic"), rate, Bound::AtLeast(0.9));
        topic.delete(stage)?;
    }
    Ok(())
}

fn add_table(report: &mut Report, title: &str, rounds: &Rounds) {
    let header = ["Group protocol", "Records/s", "Of classic", "Sidecar CPU, ns/record", "Sidecar peak RSS, MB"];
    let rows = rounds.contestants().map(|contestant| {
        let whole = |figure| cell(rounds.spread(contestant, figure), 0);
        [
            contestant.label.to_owned(),
            whole(RATE),
            number(rounds.ratio((contestant, RATE), (CLASSIC, RATE)), 2),
            whole(SIDECAR_CPU),
            whole(SIDECAR_RSS),
        ]
    });
    report.table(title, header, rows);
}
