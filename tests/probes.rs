//! What Kubernetes, Prometheus and generic gRPC tools ask of a sidecar.

use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::support::*;

const SERVICE: &str = "outrigger.v1.ConsumerService";

#[test]
fn grpc_health_knows_the_server_and_the_service() {
    let sidecar = Sidecar::start();
    let client = sidecar.client();
    let check = |service: &str| {
        let mut health = HealthClient::new(client.channel.clone());
        client.wait(health.check(HealthCheckRequest { service: service.into() })).map(|r| r.get_ref().status())
    };

    assert_eq!(check("").unwrap(), ServingStatus::Serving);
    assert_eq!(check(SERVICE).unwrap(), ServingStatus::Serving);
    assert_refused(check("no.such.Service"), Code::NotFound, "");
}

/// The two versions have the same messages, as distinct types.
macro_rules! reflection_test {
    ($name:ident, $version:ident) => {
        #[test]
        fn $name() {
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
            };
            let sidecar = Sidecar::start();
            let client = sidecar.client();
            let ask = |question| {
                let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
                let mut stub = ServerReflectionClient::new(client.channel.clone());
                let mut answers = client.wait(stub.server_reflection_info(tokio_stream::once(request))).unwrap();
                client.wait(answers.get_mut().message()).unwrap().unwrap().message_response.unwrap()
            };

            let listed = ask(MessageRequest::ListServices(String::new()));
            let MessageResponse::ListServicesResponse(list) = listed else { panic!("{listed:?}") };
            for name in [SERVICE, "grpc.health.v1.Health"] {
                assert!(list.service.iter().any(|service| service.name == name), "{list:?}");
            }
            for question in [
                MessageRequest::FileContainingSymbol(SERVICE.into()),
                MessageRequest::FileByFilename("google/protobuf/duration.proto".into()),
            ] {
                let answer = ask(question);
                assert!(matches!(answer, MessageResponse::FileDescriptorResponse(_)), "{answer:?}");
            }
        }
    };
}

reflection_test!(reflection_v1_describes_the_service, v1);
reflection_test!(reflection_v1alpha_describes_the_service, v1alpha);

#[test]
fn http_probes_pass_without_a_client() {
    let sidecar = Sidecar::start();

    let statuses = ["/healthz", "/readyz", "/metrics", "/nothing"].map(|path| sidecar.get(path).0);

    assert_eq!(statuses, [200, 200, 200, 404]);
}

#[test]
fn metrics_follow_the_work_and_go_with_the_partition() {
    let topic = Topic::filled(1, 10);
    let sidecar = Sidecar::with(&["--linger", "100ms"]);
    let (group, partition) = (("group", &*topic.group), ("partition", "0"));
    let of_topic = [group, ("topic", &*topic.name)];
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10));

    let batch = stream.batch();
    sidecar.await_metric("outrigger_streams", &[], 1.0);
    sidecar.await_metric("outrigger_held_records", &[group, partition], 10.0);
    eventually("buffered bytes", || sidecar.metric("outrigger_buffered_bytes", &[]).filter(|&bytes| bytes > 0.0));

    stream.settle([ack(&batch).only(0..9), retry(&batch).only([9]).delay_ms(0)]);
    stream.consume(1);
    sidecar.await_metric("outrigger_records_delivered_total", &of_topic, 11.0);
    sidecar.await_metric("outrigger_records_settled_total", &[group, ("outcome", "ack")], 10.0);
    sidecar.await_metric("outrigger_records_settled_total", &[group, ("outcome", "retry")], 1.0);
    sidecar.await_metric("outrigger_committed_offset", &[group, partition], 10.0);
    sidecar.await_metric("outrigger_held_records", &of_topic, 0.0);
    sidecar.await_metric("outrigger_buffered_bytes", &[], 0.0);
    assert!(sidecar.metric("outrigger_commits_total", &[group]) >= Some(1.0));

    stream.finish().unwrap();
    sidecar.await_metric("outrigger_streams", &[], 0.0);
    eventually_eq("the partition's series", None, || sidecar.metric("outrigger_committed_offset", &of_topic));
}

#[test]
fn metrics_escape_a_group_name() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().with(|s| s.group += "\"\\\n"));

    stream.consume(1);

    let escaped = format!(r#"{}\"\\\n"#, topic.group);
    sidecar.await_metric("outrigger_records_delivered_total", &[("group", &escaped)], 1.0);
}

#[test]
fn histograms_have_each_acked_record_by_its_processing_time_and_its_age() {
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    let half_an_hour_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 1_800_000;
    topic.write([Entry::of("old").at(half_an_hour_ago), Entry::of("new"), Entry::of("failed")]);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(3));
    let held = stream.hold(3);

    std::thread::sleep(Duration::from_millis(300));
    stream.settle(each_where(&held, ack, |offset| offset < 2));

    let up_to =
        |name: &str, bound| sidecar.metric(&format!("outrigger_record_{name}_seconds_bucket"), &[("le", bound)]);
    sidecar.await_metric("outrigger_record_processing_seconds_count", &[("topic", &topic.name)], 2.0);
    assert_eq!([up_to("processing", "0.25"), up_to("processing", "300.0")], [Some(0.0), Some(2.0)]);
    assert_eq!(
        [up_to("age", "900.0"), up_to("age", "3600.0"), up_to("age", "+Inf")],
        [Some(1.0), Some(2.0), Some(2.0)]
    );
    assert!(sidecar.metric("outrigger_record_age_seconds_sum", &[]).unwrap() > 1800.0);
}
