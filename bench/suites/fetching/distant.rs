//! One partition on a broker that is far away, so that the rate is what a consumer asks for in each round trip.

use std::time::Duration;

use super::{OURS, PEER};
use crate::{
    Result,
    report::{Bound, Report, cell, number},
    run::Run,
    stage::Stage,
    suites::{
        proxy::Proxy,
        rounds::{RATE, Rounds, SIDECAR_RSS},
    },
    topic::{Shape, Topic},
};

const ROUND_TRIP: Duration = Duration::from_millis(70);
/// About 5 s of the peer's time.
const SHAPE: Shape = Shape::new(1, 60_000, 1024);

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let topic = Topic::load(stage, Shape { records: stage.options.scale(SHAPE.records), ..SHAPE })?;
    let _proxy = Proxy::open(stage, ROUND_TRIP)?;
    let rounds =
        Rounds::play(stage, "distant", &[PEER, OURS], |contestant| Run::detoured(stage, contestant, &topic)?.finish());

    let ratio = |contestant| rounds.ratio((contestant, RATE), (&PEER, RATE));
    let rows = rounds.contestants().map(|contestant| {
        let whole = |figure| cell(rounds.spread(contestant, figure), 0);
        [contestant.label.to_owned(), whole(RATE), number(ratio(contestant), 2), whole(SIDECAR_RSS)]
    });
    let title = format!("`distant`: a round trip of {} ms, 1 KiB values, {}", ROUND_TRIP.as_millis(), topic.shape);
    report.table(&title, ["Consumer", "Records/s", "Of confluent-kafka", "Sidecar peak RSS, MB"], rows);
    let name = format!("One partition, {} ms away: rate ÷ confluent-kafka's", ROUND_TRIP.as_millis());
    report.target(name, ratio(&OURS), Bound::AtLeast(1.0));
    topic.delete(stage)
}
