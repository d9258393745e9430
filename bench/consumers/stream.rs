//! A `Consume` call to the sidecar.

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming, transport::Endpoint};

use self::proto::{
    Batch, ConsumeRequest, ConsumeResponse, Format, Ordering, SettleRequest, Settlement, Subscribe, Subscription,
    Window, consume_request::Request, consumer_service_client::ConsumerServiceClient, event::Event,
};
use super::Job;
use crate::Result;

#[allow(dead_code, clippy::all, reason = "generated")]
pub mod proto {
    tonic::include_proto!("outrigger.v1");
}

/// Larger than what the sidecar has out at once, so that HTTP/2's flow control never makes it wait.
const HTTP2_WINDOW_BYTES: u32 = 64 << 20;
/// At the default of 16 KiB, a response is cut into hundreds of frames.
const HTTP2_FRAME_BYTES: u32 = 1 << 20;

pub struct Stream {
    /// Bounded in effect: it holds at most one settlement for each record that is out.
    requests: UnboundedSender<ConsumeRequest>,
    responses: Streaming<ConsumeResponse>,
}

impl Stream {
    pub async fn open(job: &Job) -> Result<Self> {
        Self::subscribe(&job.address, subscribe(job)?).await
    }

    pub async fn subscribe(address: &str, subscribe: Subscribe) -> Result<Self> {
        let channel = Endpoint::from_shared(format!("http://{address}"))?
            .initial_stream_window_size(HTTP2_WINDOW_BYTES)
            .initial_connection_window_size(HTTP2_WINDOW_BYTES)
            .max_frame_size(HTTP2_FRAME_BYTES)
            .connect()
            .await?;
        let (requests, outgoing) = mpsc::unbounded_channel();
        requests.send(ConsumeRequest { request: Some(Request::Subscribe(subscribe)) })?;
        let responses = ConsumerServiceClient::new(channel).consume(UnboundedReceiverStream::new(outgoing)).await?;
        Ok(Self { requests, responses: responses.into_inner() })
    }

    /// The batches of the next response. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Vec<Batch>> {
        batches(self.respond().await?)
    }

    /// The next response, with its events. Safe to cancel.
    pub async fn respond(&mut self) -> Result<ConsumeResponse> {
        Ok(self.responses.message().await?.ok_or("the sidecar ended the stream early")?)
    }

    /// As `receive`, but `None` once the sidecar has shut down. What it takes back is only logged, since the records
    /// then count as repeats.
    pub async fn receive_until_shutdown(&mut self) -> Result<Option<Vec<Batch>>> {
        let mut response = match self.responses.message().await {
            Err(status) if status.code() == Code::Unavailable => return Ok(None),
            other => other?.ok_or("the sidecar ended the stream early")?,
        };
        for taken_back in response.events.extract_if(.., |event| event.event.as_ref().is_some_and(takes_back)) {
            eprintln!("the sidecar sent {taken_back:?}");
        }
        batches(response).map(Some)
    }

    pub fn settle(&self, settlements: Vec<Settlement>) {
        if !settlements.is_empty() {
            let request = Request::Settle(SettleRequest { settlements, wait_for_commit: false });
            // If the call has ended, the next `receive` tells why.
            let _ = self.requests.send(ConsumeRequest { request: Some(request) });
        }
    }

    /// Returns once the last ack is committed.
    pub async fn close(mut self) -> Result {
        drop(self.requests);
        while let Some(response) = self.responses.message().await? {
            if !batches(response)?.is_empty() {
                return Err("records came after the last one".into());
            }
        }
        Ok(())
    }
}

/// The job's settings are named after the fields that they set, but for `decode`, which names an encoding, and
/// `also_topic`, which adds a topic.
fn subscribe(job: &Job) -> Result<Subscribe> {
    let mut subscription =
        Subscription { group: job.group.clone(), topics: vec![job.topic.clone()], ..Default::default() };
    let mut window = Window::default();
    for (key, value) in &job.settings {
        match key.as_str() {
            "ordering" if value == "key" => subscription.set_ordering(Ordering::Key),
            "decode" => subscription.set_value_format(Format::Registry),
            "also_topic" => subscription.topics.push(value.clone()),
            "headers" | "streams" | "output" => {}
            "exactly_once" => subscription.exactly_once = value.parse()?,
            "max_per_key" => subscription.max_per_key = value.parse()?,
            "max_records" => window.max_records = Some(value.parse()?),
            "max_bytes" => window.max_bytes = Some(value.parse()?),
            "max_batch_records" => window.max_batch_records = Some(value.parse()?),
            "max_batches_per_partition" => window.max_batches_per_partition = Some(value.parse()?),
            _ => return Err(format!("the Rust client has no setting {key}={value}").into()),
        }
    }
    Ok(Subscribe { subscription: Some(subscription), window: Some(window), ..Default::default() })
}

fn batches(response: ConsumeResponse) -> Result<Vec<Batch>> {
    for event in response.events.into_iter().filter_map(|event| event.event) {
        match event {
            Event::Notice(notice) if notice.code != "JOINING" => eprintln!("{}: {}", notice.code, notice.message),
            _ if takes_back(&event) => return Err(format!("the sidecar sent {event:?}").into()),
            _ => {}
        }
    }
    Ok(response.batches)
}

fn takes_back(event: &Event) -> bool {
    matches!(event, Event::Withdrawn(_) | Event::Stale(_))
}
