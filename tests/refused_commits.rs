//! A coordinator that answers commits with an error: no client is told that its acks are safe, and all are told why.

use std::thread;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::{mock::Mock, *};

fn failing_commits_abort_and_then_recover(error: RDKafkaRespErr, cause: &str) {
    let mock = Mock::filled(3);
    let (topic, sidecar) = (&mock.topic, mock.sidecar());
    let subscribe = topic.subscribe().batches_of(3);
    let mut stream = sidecar.attach(subscribe.clone());
    let (batch, client) = (stream.batch(), sidecar.client());
    let mut bystander = sidecar.attach(subscribe.holding(0));
    mock.cluster.request_errors(RDKafkaApiKey::OffsetCommit, &[error; 10_000]);

    stream.settle([ack(&batch).only([0])]);

    let notice = bystander.await_notice("COMMIT_FAILED");
    assert!(notice.message.contains(&topic.group) && notice.message.contains(cause), "{notice:?}");
    thread::scope(|scope| {
        scope.spawn(|| assert_refused(client.settle_and_commit([ack(&batch).only([1])]), Code::Aborted, cause));
        // Finishing gives back what the stream holds, which would make that ack stale.
        sidecar.await_metric("outrigger_records_settled_total", &[("outcome", "ack")], 2.0);
        assert_refused(stream.finish(), Code::Aborted, cause);
    });
    assert_eq!(topic.committed(), [0]);

    mock.cluster.clear_request_errors(RDKafkaApiKey::OffsetCommit);
    topic.await_committed(&[2]);
    bystander.set_window(Window { max_records: Some(3), ..Window::default() });
    assert_eq!(offsets(&bystander.consume(1)), [2]);
    bystander.finish().unwrap();
    assert_eq!(topic.committed(), [3]);
}

#[test]
fn commit_that_is_denied_aborts_those_who_wait_and_lands_once_allowed() {
    failing_commits_abort_and_then_recover(
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        "uthorization",
    );
}

#[test]
fn commit_that_keeps_meeting_a_retriable_error_aborts_those_who_wait_and_lands_later() {
    failing_commits_abort_and_then_recover(RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS, "load");
}
