//! One gRPC connection, with calls that block and have a deadline.

use std::{fmt::Debug, sync::Arc};

use tokio::{runtime::Runtime, sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Code, Response, Status, Streaming,
    transport::{Channel, Endpoint},
};

use super::{
    Event, PATIENCE, Stream, consume_request::Request, consumer_service_client::ConsumerServiceClient, proto::*,
};

/// The connection has a runtime to itself, so dropping the last clone cuts it as the death of a process would.
#[derive(Clone)]
pub struct Client {
    runtime: Arc<Runtime>,
    pub channel: Channel,
    max_message_bytes: usize,
}

impl Client {
    /// `address` is `HOST:PORT` or `unix:PATH`.
    pub fn connect(address: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let uri = if address.starts_with("unix:") { address.to_owned() } else { format!("http://{address}") };
        let channel = runtime.block_on(Endpoint::from_shared(uri).unwrap().connect()).unwrap();
        Self { runtime: Arc::new(runtime), channel, max_message_bytes: 4 << 20 }
    }

    /// Fails a call whose response is larger than this, where gRPC's default is 4 MiB.
    pub fn receiving_up_to(self, max_message_bytes: u32) -> Self {
        Self { max_message_bytes: max_message_bytes as usize, ..self }
    }

    #[track_caller]
    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.wait_up_to(PATIENCE, call).expect("the sidecar did not answer")
    }

    pub fn wait_up_to<T>(&self, limit: std::time::Duration, call: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(async { timeout(limit, call).await.ok() })
    }

    fn stub(&self) -> ConsumerServiceClient<Channel> {
        ConsumerServiceClient::new(self.channel.clone()).max_decoding_message_size(self.max_message_bytes)
    }

    /// Calls `Consume`, with any first request.
    #[track_caller]
    pub fn open(&self, first: Option<Request>) -> Result<Stream, Status> {
        let (requests, outbox) = mpsc::unbounded_channel();
        requests.send(ConsumeRequest { request: first }).unwrap();
        let responses = self.wait(self.stub().consume(UnboundedReceiverStream::new(outbox)))?.into_inner();
        Ok(Stream::new(self.clone(), requests, responses))
    }

    /// Subscribes, and returns once the sidecar has accepted or refused.
    #[track_caller]
    pub fn attach(&self, subscribe: Subscribe) -> Result<Stream, Status> {
        let mut stream = self.open(Some(Request::Subscribe(subscribe)))?;
        stream.read()?;
        assert!(matches!(stream.events.first(), Some(Event::Subscribed(_))), "began with {:?}", stream.events);
        Ok(stream)
    }

    #[track_caller]
    pub fn pull(&self, request: PullRequest) -> Result<PullResponse, Status> {
        self.wait(self.stub().pull(request)).map(Response::into_inner)
    }

    /// Returns what was stale.
    #[track_caller]
    pub fn settle(&self, settlements: impl Into<Vec<Settlement>>) -> Result<Vec<Settlement>, Status> {
        let request = SettleRequest { settlements: settlements.into(), wait_for_commit: false };
        Ok(self.wait(self.stub().settle(request))?.into_inner().stale)
    }

    /// Settles with `wait_for_commit`, and expects nothing to be stale.
    #[track_caller]
    pub fn settle_and_commit(&self, settlements: impl Into<Vec<Settlement>>) -> Result<(), Status> {
        let request = SettleRequest { settlements: settlements.into(), wait_for_commit: true };
        assert_eq!(self.wait(self.stub().settle(request))?.into_inner().stale, []);
        Ok(())
    }

    #[track_caller]
    pub fn start_tail(&self, request: TailRequest) -> Result<Streaming<TailResponse>, Status> {
        self.wait(self.stub().tail(request)).map(Response::into_inner)
    }

    /// Reads a `Tail` to its end, and joins the responses.
    #[track_caller]
    pub fn tail(&self, request: TailRequest) -> Result<TailResponse, Status> {
        let mut responses = self.start_tail(request)?;
        let mut all = TailResponse::default();
        while let Some(response) = self.wait(responses.message())? {
            all.batches.extend(response.batches);
            all.events.extend(response.events);
        }
        Ok(all)
    }
}

/// The call must have failed with `code`, and a message that contains `naming`.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Status>, code: Code, naming: &str) {
    match result {
        Ok(value) => panic!("expected {code:?} naming {naming:?}, but got {value:?}"),
        Err(status) => assert!(
            status.code() == code && status.message().contains(naming),
            "expected {code:?} naming {naming:?}, but got {:?}: {}",
            status.code(),
            status.message()
        ),
    }
}
