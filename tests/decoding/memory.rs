//! JSON counts toward the budget and the windows, and so do records that wait for their schema.

use super::*;

const MIB: u64 = 1 << 20;
const BUDGET: u64 = 16 * MIB;
/// The record that passes the budget is decoded before its size is known.
const OVERSHOOT: u64 = MIB / 4;
/// librdkafka's prefetch, its threads, and the code that a first subscription pages in.
const ALLOWANCE: u64 = 80 * MIB;

/// An array whose items take one byte each, and `item_bytes` in JSON, with their quotes and comma.
pub fn swelling_schema(item_bytes: usize) -> Value {
    json!({"type": "array", "items": {"type": "enum", "name": "Long", "symbols": ["A".repeat(item_bytes - 3)]}})
}

pub fn swelling(id: u32, items: usize) -> Entry {
    Entry::of(framed(id, &[long(items as i64), vec![0; items + 1]].concat()))
}

struct Budgeted {
    sidecar: Sidecar,
    idle_bytes: u64,
}

impl Budgeted {
    fn asking(stub: &StubRegistry) -> Self {
        let sidecar = Sidecar::with(&["--schema-registry", &stub.url(), "--memory-budget", "16MiB"]);
        Self { idle_bytes: sidecar.process.resident_bytes(), sidecar }
    }

    fn buffered(&self) -> u64 {
        self.sidecar.metric("outrigger_buffered_bytes", &[]).unwrap() as u64
    }

    #[track_caller]
    fn assert_bounded(&self) {
        let (buffered, grown) =
            (self.buffered(), self.sidecar.process.resident_bytes().saturating_sub(self.idle_bytes));
        assert!(buffered <= BUDGET + OVERSHOOT, "{buffered} bytes are buffered");
        assert!(grown <= BUDGET + ALLOWANCE, "the process grew by {} MiB", grown / MIB);
    }

    /// Acks all that `topic` holds, which is `each` records in each partition.
    #[track_caller]
    fn drain(&self, stream: &mut Stream, topic: &Topic, each: i64) {
        let mut next = vec![0; topic.partitions as usize];
        while next.iter().any(|&offset| offset < each) {
            let batch = stream.batch();
            let next = &mut next[batch.partition() as usize];
            assert_eq!(offsets([&batch]), range(*next..*next + batch.records.len() as i64));
            *next += batch.records.len() as i64;
            stream.ack(&batch);
        }
        self.assert_bounded();
        topic.await_committed(&next);
        self.sidecar.await_metric("outrigger_buffered_bytes", &[], 0.0);
    }
}

#[test]
fn small_records_that_swell_stay_within_the_budget() {
    let (stub, topic) = (StubRegistry::start(), Topic::new(4));
    stub.add_avro(1, swelling_schema(4096));
    // 90 KB in the log, and 256 MiB as JSON.
    topic.write((0..4096).map(|index| swelling(1, 16).partition(index % 4)));
    let budgeted = Budgeted::asking(&stub);

    // With a window that lets all of it through, only the budget holds the sidecar back.
    let subscribe = topic.subscribe_decoded().batches_of(100_000).batches_per_partition(100_000);
    let mut stream = budgeted.sidecar.attach(subscribe.with_window(|window| window.max_bytes = Some(1 << 40)));

    eventually("the JSON to be counted", || (budgeted.buffered() >= BUDGET / 8).then_some(()));
    throughout(Duration::from_secs(2), || budgeted.assert_bounded());
    budgeted.drain(&mut stream, &topic, 1024);
}

#[test]
fn backlog_behind_an_outage_stays_within_the_budget() {
    let (mut stub, topic) = (StubRegistry::start(), Topic::new(4));
    stub.add(1, json!({"schemaType": "JSON", "schema": "{}"}));
    stub.inflict(Fault::Answers(503, ""));
    // 192 MiB in all.
    let value = framed(1, json!("x".repeat(64 << 10)).to_string().as_bytes());
    topic.write((0..3072).map(|index| Entry::of(value.clone()).partition(index % 4)));
    let budgeted = Budgeted::asking(&stub);

    let mut stream = budgeted.sidecar.attach(topic.subscribe_decoded());

    stream.await_notice(UNAVAILABLE);
    eventually("what waits to be counted", || (budgeted.buffered() >= 64 << 10).then_some(()));
    throughout(Duration::from_secs(2), || budgeted.assert_bounded());
    stub.heal();
    budgeted.drain(&mut stream, &topic, 768);
}

#[test]
fn window_and_message_size_count_the_json() {
    let stub = StubRegistry::start();
    stub.add_avro(1, swelling_schema(10_000));
    let topic = Topic::holding([1, 1, 1, 1, 5].map(|items| swelling(1, items)));
    let sidecar = Sidecar::asking(&stub.url());
    let limit = |window: &mut Window| (window.max_bytes, window.max_message_bytes) = (Some(35_000), Some(16 << 10));
    let subscribe = topic.subscribe_decoded().unordered().with_window(limit);
    let mut stream = sidecar.client().receiving_up_to(16 << 10).attach(subscribe).unwrap();

    let held = stream.hold(3);
    stream.assert_no_batch();

    held.iter().for_each(|batch| stream.ack(batch));
    stream.consume(1);
    assert_eq!(stream.await_notice("RECORD_TOO_LARGE").offset, Some(4));
}
