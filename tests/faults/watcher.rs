//! An operator who scrapes a sidecar and asks for its status all the time, whatever happens to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};
use tonic::transport::Endpoint;

use crate::support::{StatusRequest, admin_service_client::AdminServiceClient};

/// Between two questions of one kind. Without it they would take the CPU that the members need for their heartbeats.
const PAUSE: Duration = Duration::from_millis(50);

/// How many were answered.
#[derive(Default)]
pub struct Answers {
    pub scrapes: AtomicUsize,
    /// Of the scrapes, those that showed shelved records.
    pub with_shelves: AtomicUsize,
    pub statuses: AtomicUsize,
}

/// Never ends. A question may fail, since the sidecar may not be up yet, or no longer; one that crashes shows by its exit.
pub async fn watch(grpc_address: String, http_address: String, answers: Arc<Answers>) {
    let mut admin =
        AdminServiceClient::new(Endpoint::from_shared(format!("http://{grpc_address}")).unwrap().connect_lazy());
    let statuses = async {
        loop {
            if admin.status(StatusRequest::default()).await.is_ok() {
                answers.statuses.fetch_add(1, Relaxed);
            }
            sleep(PAUSE).await;
        }
    };
    let scrapes = async {
        loop {
            if let Some(text) = scrape(&http_address).await.ok().filter(|text| text.ends_with("# EOF\n")) {
                answers.scrapes.fetch_add(1, Relaxed);
                let is_shelf = |line: &str| line.starts_with("outrigger_shelved_records") && !line.ends_with(" 0");
                answers.with_shelves.fetch_add(text.lines().any(is_shelf).into(), Relaxed);
            }
            sleep(PAUSE).await;
        }
    };
    tokio::join!(statuses, scrapes);
}

async fn scrape(address: &str) -> std::io::Result<String> {
    let (mut socket, mut text) = (TcpStream::connect(address).await?, String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    socket.read_to_string(&mut text).await?;
    Ok(text)
}
