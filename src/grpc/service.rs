//! `ConsumerService`: joins each call to its subscription.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use prost::encoding::message;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::Stream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Code, Request, Status, Streaming};

use super::{body, encode::Response, generated::consumer_service_server::ConsumerService};
use crate::{
    api::{Access, events, outputs::Settlements, request, request::MIN_MESSAGE_BYTES},
    error::Error,
    proto,
    proto::consume_request::Request as Kind,
    subscription,
    subscription::{Attachment, Event, Inbox, Item, Subscriptions, Token},
    tail,
    tail::Tails,
};

pub type Answer<T> = Result<tonic::Response<T>, Status>;

pub struct Service {
    pub subscriptions: Arc<Subscriptions>,
    pub tails: Tails,
    pub access: Arc<Access>,
    pub settlements: Settlements,
}

#[tonic::async_trait]
impl ConsumerService for Service {
    type ConsumeStream = body::Placeholder;
    type TailStream = body::Placeholder;

    async fn consume(&self, call: Request<Streaming<proto::ConsumeRequest>>) -> Answer<body::Placeholder> {
        let mut requests = call.into_inner();
        let first = requests.message().await?;
        let Some(Kind::Subscribe(subscribe)) = first.and_then(|request| request.request) else {
            return Err(Error::Invalid("subscribe: the first request of a stream must be `subscribe`".into()).into());
        };
        let request = request::subscribe(subscribe, &self.access)?;
        let text = request.options.text;
        let (attachment, inbox) = self.subscriptions.attach(request).await?;
        let ended = CancellationToken::new();
        let responses =
            Responses::new(Origin::Inbox { inbox, _ended: ended.clone().drop_guard() }, Some(attachment.token()), text);
        tokio::spawn(ended.run_until_cancelled_owned(forward(requests, attachment, self.settlements.clone())));
        Ok(body::answer(responses))
    }

    async fn pull(&self, call: Request<proto::PullRequest>) -> Answer<Response> {
        let (request, max_wait) = request::pull(call.into_inner(), &self.access)?;
        let (text, max_bytes) = (request.options.text, request.options.window.message_bytes());
        let (attachment, mut inbox) = self.subscriptions.attach(request).await?;
        let mut response = Response { token: Some(attachment.token()), text, ..Response::default() };
        if let Ok(ended) = timeout(max_wait, collect(&mut inbox, &mut response)).await {
            ended?;
        } else {
            // Batches that are handed out before this arrives still go into the answer.
            attachment.send(subscription::Request::Finish).await;
            collect(&mut inbox, &mut response).await?;
        }
        let mut len = response.batches_len();
        response.events.retain(|event| {
            len += message::encoded_len(2, event);
            len <= max_bytes
        });
        Ok(response.into())
    }

    async fn settle(&self, call: Request<proto::SettleRequest>) -> Answer<proto::SettleResponse> {
        let proto::SettleRequest { settlements, wait_for_commit } = call.into_inner();
        let stale = self.subscriptions.settle(self.settlements.convert(settlements).await?, wait_for_commit).await?;
        Ok(proto::SettleResponse { stale: stale.into_iter().map(events::stale).collect() }.into())
    }

    async fn tail(&self, call: Request<proto::TailRequest>) -> Answer<body::Placeholder> {
        let spec = request::tail(call.into_inner())?;
        self.access.reading(&spec.topic)?;
        let text = spec.text;
        Ok(body::answer(Responses::new(Origin::Tail(self.tails.start(spec).await?), None, text)))
    }
}

async fn collect(inbox: &mut Inbox, response: &mut Response) -> Result<(), Error> {
    loop {
        match inbox.next().await {
            Item::Batches(batches) => response.batches = batches,
            Item::Event(event) => response.events.extend(events::convert(event, response.token)),
            Item::End(result) => return result,
        }
    }
}

/// Passes a stream's requests on. The attachment lives until the stream breaks or its last response is written.
async fn forward(mut requests: Streaming<proto::ConsumeRequest>, attachment: Attachment, settlements: Settlements) {
    let last = loop {
        let request = match requests.message().await {
            Ok(Some(request)) => convert(request, &settlements).await,
            Ok(None) => break subscription::Request::Finish,
            Err(status) if status.code() == Code::OutOfRange => Err(super::too_large()),
            Err(status) if status.code() == Code::ResourceExhausted => Err(Error::Limit(status.message().into())),
            Err(status) if status.code() == Code::InvalidArgument => Err(Error::Invalid(status.message().into())),
            Err(_) => return,
        };
        match request {
            Ok(request) => attachment.send(request).await,
            Err(error) => break subscription::Request::Fail(error),
        }
    };
    attachment.send(last).await;
    drop(requests);
    std::future::pending().await
}

async fn convert(request: proto::ConsumeRequest, settlements: &Settlements) -> Result<subscription::Request, Error> {
    let invalid = |message: &str| Err(Error::Invalid(message.into()));
    match request.request {
        Some(Kind::Settle(settle)) if settle.wait_for_commit => invalid(
            "settle.wait_for_commit: a stream cannot wait; call Settle, or close the stream and read its status",
        ),
        Some(Kind::Settle(settle)) => settlements.convert(settle.settlements).await.map(subscription::Request::Settle),
        Some(Kind::Window(window)) => request::window(window).map(subscription::Request::Window),
        Some(Kind::HandOver(names)) => request::hand_over(names).map(subscription::Request::HandOver),
        Some(Kind::Subscribe(_)) => {
            invalid("subscribe: a stream subscribes once; open another for another subscription")
        }
        None => invalid("request: it is empty; set `settle`, `window` or `hand_over`"),
    }
}

enum Origin {
    Inbox { inbox: Inbox, _ended: DropGuard },
    Tail(mpsc::Receiver<tail::Item>),
}

/// Batches and events go in responses of their own, so that events never push a response past a client's limit.
struct Responses {
    origin: Origin,
    token: Option<Token>,
    text: bool,
    events: VecDeque<proto::Event>,
    /// What came after `events`.
    next: Option<Item>,
}

impl Responses {
    fn new(origin: Origin, token: Option<Token>, text: bool) -> Self {
        Self { origin, token, text, events: VecDeque::new(), next: None }
    }

    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Item> {
        match (self.next.take(), &mut self.origin) {
            (Some(item), _) => Poll::Ready(item),
            (None, Origin::Inbox { inbox, .. }) => inbox.poll(cx),
            (None, Origin::Tail(items)) => items.poll_recv(cx).map(|item| match item {
                Some(tail::Item::Batch(batch)) => Item::Batches(vec![batch]),
                Some(tail::Item::Notice(notice)) => Item::Event(Event::Notice(notice)),
                Some(tail::Item::End(result)) => Item::End(result),
                None => Item::End(Err(Error::ShuttingDown)),
            }),
        }
    }

    /// As many events as are there and fit one response, and at least one.
    fn gather_events(&mut self, cx: &mut Context<'_>) -> Vec<proto::Event> {
        let (mut gathered, mut len) = (Vec::new(), 0);
        loop {
            while let Some(event) = self.events.pop_front() {
                len += message::encoded_len(2, &event);
                if len > MIN_MESSAGE_BYTES as usize && !gathered.is_empty() {
                    self.events.push_front(event);
                    return gathered;
                }
                gathered.push(event);
            }
            match self.poll_item(cx) {
                Poll::Ready(Item::Event(event)) => self.events.extend(events::convert(event, self.token)),
                Poll::Ready(item) => break self.next = Some(item),
                Poll::Pending => break,
            }
        }
        gathered
    }
}

impl Stream for Responses {
    type Item = Result<Response, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let events = self.gather_events(cx);
        if !events.is_empty() {
            return Poll::Ready(Some(Ok(Response { events, ..Response::default() })));
        }
        Poll::Ready(match ready!(self.next.take().map_or(Poll::Pending, Poll::Ready)) {
            Item::Batches(batches) => Some(Ok(Response { batches, events, token: self.token, text: self.text })),
            Item::End(result) => result.err().map(|error| Err(error.into())),
            Item::Event(_) => unreachable!("events were gathered"),
        })
    }
}
