//! Members come and go, and every record is acked once.

use super::{Protocol, assert_says, rebalances};
use crate::support::*;

under_both_protocols!(
    joining_and_leaving_under_load_loses_and_repeats_nothing,
    every_partition_resumes_after_rebalances_in_back_pressure_drains_and_commits,
    member_with_no_partitions_says_so_and_takes_over,
    member_with_no_partitions_leaves_the_group_at_sigterm,
    member_that_is_still_joining_leaves_the_group_at_sigterm,
    frequent_rebalances_are_announced,
);

/// For each partition, the offset that the group must deliver next, to whichever member.
struct Progress(Vec<i64>);

impl Progress {
    fn ack(&mut self, stream: &Stream, batch: &Batch) {
        let next = &mut self.0[batch.partition() as usize];
        let end = *next + batch.records.len() as i64;
        assert_eq!(offsets([batch]), range(*next..end), "a gap or a repeat in partition {}", batch.partition());
        *next = end;
        stream.ack(batch);
    }

    /// Acks one batch, if one comes.
    fn work(&mut self, stream: &mut Stream) -> Option<()> {
        stream.batch_within(Duration::from_millis(20)).map(|batch| self.ack(stream, &batch))
    }

    /// Acks the batches that were read, without reading those that take their place.
    fn ack_held(&mut self, stream: &mut Stream) {
        while let Some(batch) = stream.batches.pop_front() {
            self.ack(stream, &batch);
        }
    }

    fn work_to_the_end(&mut self, stream: &mut Stream, topic: &Topic) {
        let ends = broker().end_offsets(&topic.name, topic.partitions);
        eventually_eq("the committed offsets", ends.clone(), || {
            while self.work(stream).is_some() {}
            topic.committed()
        });
        assert_eq!(self.0, ends);
    }
}

fn joining_and_leaving_under_load_loses_and_repeats_nothing(protocol: Protocol) {
    let topic = Topic::filled(4, 50);
    let writer = topic.writer(&[]);
    let write_more = || writer.write((0..40).map(|index| Entry::of("more").partition(index % 4)));
    let subscribe = topic.subscribe().batches_of(5).endless_drain();
    let mut progress = Progress(vec![0; 4]);

    let (mut first, second) = (protocol.sidecar(&[]), protocol.sidecar(&[]));
    let mut old = first.attach(subscribe.clone());
    eventually("the first member to get records", || progress.work(&mut old));
    let mut new = second.attach(subscribe);
    eventually("the second member to get records", || {
        write_more();
        while progress.work(&mut old).is_some() {}
        progress.work(&mut new)
    });
    eventually("the partitions to be shared", || {
        while progress.work(&mut old).or(progress.work(&mut new)).is_some() {}
        (old.owned().len() == 2 && new.owned().len() == 2).then_some(())
    });

    write_more();
    old.finish().unwrap();
    first.stop();
    progress.work_to_the_end(&mut new, &topic);
}

fn every_partition_resumes_after_rebalances_in_back_pressure_drains_and_commits(protocol: Protocol) {
    // Each partition holds more than its share of the budget and librdkafka's queue together.
    let topic = Topic::new(4);
    topic.write((0..2400).map(|index| Entry::of([b'x'; 4096]).partition(index % 4)));
    let subscribe = topic.subscribe().batches_of(20).endless_drain();
    let mut progress = Progress(vec![0; 4]);
    let first = protocol.sidecar(&["--memory-budget", "4MiB", "--commit-interval", "1ms"]);
    let second = protocol.sidecar(&["--linger", "0s"]);
    let mut resident = first.attach(subscribe.clone());

    for round in 0..6 {
        resident.await_that("a batch of each partition", |stream| stream.batches.len() == 4);
        let mut visitor = second.attach(subscribe.clone());
        resident.await_that("a drain", |stream| !stream.draining().is_empty());
        match round % 3 {
            // It leaves in the middle of the drain that it caused.
            0 => {
                visitor.finish().unwrap();
                await_departures(&second, round + 1);
                progress.ack_held(&mut resident);
            }
            // It leaves while the drain's last commit is on its way.
            1 => {
                progress.ack_held(&mut resident);
                visitor.finish().unwrap();
            }
            // It takes its partitions, and gives them back with work out.
            _ => {
                progress.ack_held(&mut resident);
                let batch = visitor.batch();
                progress.ack(&visitor, &batch);
                visitor.finish().unwrap();
            }
        }
        await_departures(&second, round + 1);
    }

    progress.work_to_the_end(&mut resident, &topic);
    assert_eq!(resident.owned(), [0, 1, 2, 3]);
    first.await_metric("outrigger_buffered_bytes", &[], 0.0);
}

fn await_departures(sidecar: &Sidecar, count: usize) {
    eventually_eq("the departures", count, || sidecar.process.stderr().matches("left the group").count());
}

fn member_with_no_partitions_says_so_and_takes_over(protocol: Protocol) {
    let topic = Topic::filled(1, 5);
    let (mut first, second) = (protocol.sidecar(&[]), protocol.sidecar(&[]));
    let mut owner = first.attach(topic.subscribe());
    owner.consume(5);

    let mut spare = second.attach(topic.subscribe());

    assert_says(&spare.await_notice("NO_PARTITIONS"), &topic.group);
    owner.finish().unwrap();
    first.stop();
    topic.fill(5);
    assert_eq!(offsets(&spare.consume(5)), range(5..10));
}

/// Unless it leaves, the group keeps this one for longer than a case waits.
fn long_lived_sidecar(protocol: Protocol, topic: &Topic) -> Sidecar {
    match protocol {
        Protocol::Classic => protocol.sidecar(&["-X", "session.timeout.ms=60000"]),
        Protocol::Kip848 => {
            raw::configure_group(topic, "consumer.session.timeout.ms", "60000");
            protocol.sidecar(&[])
        }
    }
}

fn member_with_no_partitions_leaves_the_group_at_sigterm(protocol: Protocol) {
    let topic = Topic::new(1);
    let (mut first, mut second) = (protocol.sidecar(&[]), long_lived_sidecar(protocol, &topic));
    let mut owner = first.attach(topic.subscribe());
    owner.await_assigned();
    let mut spare = second.attach(topic.subscribe());
    spare.await_notice("NO_PARTITIONS");

    second.stop();
    first.stop();

    eventually_eq("the deletion of the group, which needs it empty,", Ok(()), || topic.delete_group());
}

fn member_that_is_still_joining_leaves_the_group_at_sigterm(protocol: Protocol) {
    let topic = Topic::filled(2, 1);
    let subscribe = topic.subscribe().endless_drain();
    let (first, second) = (protocol.sidecar(&[]), protocol.sidecar(&[]));
    let mut third = long_lived_sidecar(protocol, &topic);
    let mut resident = first.attach(subscribe.clone());
    let held = resident.hold(2);
    let mut staying = second.attach(subscribe.clone());
    resident.await_revoking();
    // A classic join gets no answer while a member drains.
    let mut leaving = third.attach(subscribe);
    leaving.await_that("a notice", |stream| stream.has_notice("JOINING") || stream.has_notice("NO_PARTITIONS"));

    third.sigterm();
    assert_refused(leaving.await_end(), Code::Unavailable, "shutting down");
    held.iter().for_each(|batch| resident.ack(batch));
    third.await_clean_exit();

    staying.await_owning(1);
}

fn frequent_rebalances_are_announced(protocol: Protocol) {
    let mut topic = Topic::new(1);
    let sidecar = protocol.sidecar(&["-X", "topic.metadata.refresh.interval.ms=200"]);
    let mut stream = sidecar.attach(topic.subscribe());
    stream.await_owning(1);

    // Each new partition brings an assignment, and sooner than a member that comes and goes.
    loop {
        let announced = stream.has_notice("FREQUENT_REBALANCES");
        if rebalances(&sidecar) >= 10.0 {
            break;
        }
        assert!(!announced, "the notice came before the tenth assignment");
        topic.grow_to(topic.partitions + 1);
        stream.await_owning(topic.partitions as usize);
    }

    assert_says(&stream.await_notice("FREQUENT_REBALANCES"), &topic.group);
    sidecar.process.await_stderr("FREQUENT_REBALANCES");
}
