//! A client of the demo's own, which ships every order but one.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::shop::{NOWHERE, ORDERS};
use crate::{
    cli::{
        Failure,
        client::{Credentials, refused},
    },
    proto,
    proto::{consume_request::Request, consumer_service_client::ConsumerServiceClient},
};

pub const GROUP: &str = "shipping";

pub async fn run(address: String) -> Result<(), Failure> {
    let subscription = proto::Subscription {
        group: GROUP.into(),
        topics: vec![ORDERS.into()],
        ordering: proto::Ordering::Key.into(),
        retry: Some(proto::RetryPolicy {
            max_attempts: 3,
            initial_backoff: Duration::from_millis(200).try_into().ok(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let subscribe = proto::Subscribe {
        subscription: Some(subscription),
        client_name: "shipping-service".into(),
        ..Default::default()
    };
    let (requests, outgoing) = mpsc::channel(16);
    let wrap = |request| proto::ConsumeRequest { request: Some(request) };
    requests.send(wrap(Request::Subscribe(subscribe))).await?;
    let mut client = ConsumerServiceClient::new(Credentials::default().connect(&address, None).await?);
    let mut responses = client.consume(ReceiverStream::new(outgoing)).await.map_err(refused)?.into_inner();
    while let Some(response) = responses.message().await.map_err(refused)? {
        let records =
            response.batches.iter().flat_map(|batch| batch.records.iter().map(move |record| ship(batch, record)));
        requests
            .send(wrap(Request::Settle(proto::SettleRequest {
                settlements: records.collect(),
                wait_for_commit: false,
            })))
            .await?;
    }
    Ok(())
}

fn ship(batch: &proto::Batch, record: &proto::Record) -> proto::Settlement {
    let order: serde_json::Value = serde_json::from_slice(record.value()).unwrap_or_default();
    let (outcome, reason) = match order["city"] == NOWHERE {
        true => (proto::Outcome::Retry, format!("order {}: no carrier delivers to {NOWHERE}", order["id"])),
        false => (proto::Outcome::Ack, String::new()),
    };
    proto::Settlement {
        batch: batch.id.clone(),
        offsets: vec![record.offset()],
        outcome: outcome.into(),
        reason,
        ..Default::default()
    }
}
