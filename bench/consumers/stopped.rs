//! A client of the sidecar that hangs: after its first records it reads and acks nothing, but its connection lives.

use std::future;

use super::{Job, stream::Stream};
use crate::Result;

pub async fn consume(job: &Job) -> Result {
    let mut stream = Stream::open(job).await?;
    while stream.receive().await?.is_empty() {}
    println!("first");
    future::pending().await
}
