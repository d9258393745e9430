//! The moves of `docs/guides/migrating.md`, under load, with the real libraries.

mod library;
mod partitioners;
mod pod;
mod service;

use self::{
    library::Library,
    service::{Member, Service},
};

const RANGE: &[&str] = &["-X", "partition.assignment.strategy=range"];
const ROUNDROBIN: &[&str] = &["-X", "partition.assignment.strategy=roundrobin"];
const KIP_848: &[&str] = &["--group-protocol", "consumer"];

/// A classic group's oldest member leads it. So the library assigns on the way there, and the sidecar on the way back.
fn moves_to_a_sidecar_and_back(library: Library, flags: &[&str]) {
    let service = Service::under_load();
    let old = service.start(library);
    service.await_shared_by(&[&old]);

    let handed_over = service.await_commits();
    let pod = service.start_sidecar(flags);
    service.await_shared_by(&[&old, &pod]);
    old.stop();
    service.await_shared_by(&[&pod]);
    pod.assert_began_at_or_after(&handed_over);

    // The library is to inherit a record that is not done, below a checkpoint of some that are.
    let failing = pod.fail_one_record();
    service.await_checkpoint_above(failing);
    let handed_back = service.await_commits();
    let old = service.start(library);
    service.await_shared_by(&[&old, &pod]);
    pod.stop();
    service.await_shared_by(&[&old]);
    old.assert_began_at_or_after(&handed_back);
    assert!(old.processed().contains(&(0, failing)), "the record that failed did not come again");

    service.assert_nothing_is_lost();
}

#[test]
fn confluent_kafka_on_its_default_assignors() {
    moves_to_a_sidecar_and_back(Library::Confluent(None), RANGE);
}

#[test]
fn confluent_kafka_on_cooperative_sticky() {
    moves_to_a_sidecar_and_back(Library::Confluent(Some("cooperative-sticky")), &[]);
}

#[test]
fn kafkajs_with_its_assigner_renamed() {
    moves_to_a_sidecar_and_back(Library::KafkaJs(Some("roundrobin")), ROUNDROBIN);
}

#[test]
fn sarama_on_its_default_assignor() {
    moves_to_a_sidecar_and_back(Library::Sarama(None), RANGE);
}

#[test]
fn sarama_on_cooperative_sticky() {
    moves_to_a_sidecar_and_back(Library::Sarama(Some("cooperative-sticky")), &[]);
}

#[test]
fn java_on_its_default_assignors_with_range() {
    moves_to_a_sidecar_and_back(Library::Java(None), RANGE);
}

#[test]
fn java_on_its_default_assignors_with_cooperative_sticky() {
    moves_to_a_sidecar_and_back(Library::Java(None), &[]);
}

#[test]
fn java_on_kip_848() {
    moves_to_a_sidecar_and_back(Library::Java(Some("consumer")), KIP_848);
}

#[test]
fn unchanged_kafkajs_keeps_a_sidecar_out_until_it_stops() {
    let service = Service::under_load();
    let old = service.start(Library::KafkaJs(None));
    service.await_shared_by(&[&old]);
    let handed_over = service.await_commits();

    let pod = service.start_sidecar(ROUNDROBIN);
    pod.await_mismatch();
    service.await_shared_by(&[&old]);
    assert_eq!(pod.processed(), []);
    old.stop();
    service.await_shared_by(&[&pod]);
    pod.assert_began_at_or_after(&handed_over);

    pod.stop();
    let handed_back = service.await_commits();
    let old = service.start(Library::KafkaJs(None));
    service.await_shared_by(&[&old]);
    old.assert_began_at_or_after(&handed_back);
    service.assert_nothing_is_lost();
}

#[test]
fn kafkajs_gains_the_second_name_in_a_rolling_deploy() {
    let service = Service::under_load();
    let unchanged = service.start(Library::KafkaJs(None));
    service.await_shared_by(&[&unchanged]);

    let renamed = service.start(Library::KafkaJs(Some("roundrobin")));

    service.await_shared_by(&[&unchanged, &renamed]);
    unchanged.stop();
    service.await_shared_by(&[&renamed]);
    service.assert_nothing_is_lost();
}

#[test]
fn sidecars_roll_from_range_to_kip_848_and_back() {
    let service = Service::under_load();
    let mut pod = service.start_sidecar(RANGE);
    service.await_shared_by(&[&pod]);

    for flags in [KIP_848, RANGE] {
        let next = service.start_sidecar(flags);
        service.await_shared_by(&[&pod, &next]);
        std::mem::replace(&mut pod, next).stop();
        service.await_shared_by(&[&pod]);
    }

    service.assert_nothing_is_lost();
}

#[test]
fn sidecar_on_cooperative_sticky_waits_for_the_last_on_range() {
    let service = Service::under_load();
    let eager = service.start_sidecar(RANGE);
    service.await_shared_by(&[&eager]);

    let cooperative = service.start_sidecar(&[]);

    cooperative.await_mismatch();
    eager.stop();
    service.await_shared_by(&[&cooperative]);
    service.assert_nothing_is_lost();
}
