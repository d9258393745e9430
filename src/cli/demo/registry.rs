//! A schema registry that has one schema.

use std::{io, net::Ipv4Addr, time::Duration};

use axum::{Json, Router, http::StatusCode, routing::get};
use serde_json::json;
use tokio::net::TcpListener;

use super::shop::{PAYMENT_SCHEMA, PAYMENT_SCHEMA_ID};
use crate::{decode::RegistrySettings, http_client::TlsFiles};

pub async fn start() -> io::Result<RegistrySettings> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?).parse().expect("an address makes a URL");
    let routes = Router::new()
        .route(&format!("/schemas/ids/{PAYMENT_SCHEMA_ID}"), get(async || Json(json!({"schema": PAYMENT_SCHEMA}))))
        .fallback(async || (StatusCode::NOT_FOUND, Json(json!({"error_code": 40403, "message": "Schema not found"}))));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(RegistrySettings {
        urls: vec![url],
        credentials: None,
        headers: Default::default(),
        tls: TlsFiles::default(),
        timeout: Duration::from_secs(10),
        context: None,
        framing: Default::default(),
        as_stored: false,
    })
}
