//! What comes before a call's message is read: its token, and for a Publish its room in the memory budget.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use bytes::Buf;
use futures_util::{StreamExt, stream};
use tonic::Status;

use super::{Door, MAX_REQUEST_BYTES};
use crate::publish::Publisher;

/// A flag, and the message's length.
const PREFIX_BYTES: usize = 5;

pub async fn admit(
    State((door, publisher)): State<(Arc<Door>, Arc<Publisher>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    // A kubelet sends no token, and learns nothing.
    if let Some(tokens) = door.tokens.as_ref().filter(|_| !path.starts_with("/grpc.health.v1.Health/"))
        && let Err(status) = tokens.check(request.headers())
    {
        return status.into_http();
    }
    if path == "/outrigger.v1.ProducerService/Publish" {
        request = match wait_for_room(request, &publisher).await {
            Ok(request) => request,
            Err(status) => return status.into_http(),
        };
    }
    next.run(request).await
}

/// While the call waits, flow control keeps the rest of its message with the client.
async fn wait_for_room(request: Request, publisher: &Publisher) -> Result<Request, Status> {
    let (mut parts, body) = request.into_parts();
    let (mut rest, mut start) = (body.into_data_stream(), Vec::new());
    while start.len() < PREFIX_BYTES
        && let Some(data) = rest.next().await
    {
        start.extend(data.map_err(|error| Status::unavailable(error.to_string()))?);
    }
    let len = start.get(1..PREFIX_BYTES).map_or(0, |mut len| len.get_u32() as usize);
    parts.extensions.insert(Arc::new(publisher.room_for(len.min(MAX_REQUEST_BYTES)).await?));
    Ok(Request::from_parts(parts, axum::body::Body::from_stream(stream::iter([Ok(start.into())]).chain(rest))))
}
