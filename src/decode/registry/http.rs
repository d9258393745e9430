//! Requests to the registry, and which of its answers are about a schema and which about the registry.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use reqwest::{
    StatusCode, Url,
    header::{ACCEPT, HeaderMap, RETRY_AFTER},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use crate::{
    decode::framing::Framing,
    http_client,
    http_client::{TlsFiles, Web},
    identity::{Aws, Kept, TokenSource},
    secret::Secret,
};

/// Of one schema with all that it refers to. Registries take about 1 MB in each.
pub const MAX_BYTES: usize = 16 << 20;
/// A topic of garbage can name hundreds of ids at once.
const MAX_REQUESTS: usize = 8;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum Credentials {
    /// `user:password`.
    Basic(Secret),
    Bearer(Secret),
    Tokens(Arc<TokenSource>),
    /// For Glue, whose API is its own.
    Aws(Arc<Aws>),
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(credentials)")
    }
}

#[derive(Clone, Debug)]
pub struct RegistrySettings {
    /// Replicas of one registry, with no login in them. Each is asked until one has the answer.
    pub urls: Vec<Url>,
    pub credentials: Option<Credentials>,
    /// Confluent Cloud needs these beside a token, to know the registry and the identity pool.
    pub headers: HeaderMap,
    pub tls: TlsFiles,
    pub timeout: Duration,
    /// As it stands before a subject: `:.name:`.
    pub context: Option<String>,
    pub framing: Framing,
    /// Fields that a rule encrypts or changes are delivered as they are stored.
    pub as_stored: bool,
}

pub enum Miss {
    /// The registry has no such schema.
    Unknown(String),
    /// It lacks one that the schema refers to.
    Incomplete(String),
    Unusable(String),
    Outage {
        cause: String,
        retry_after: Duration,
        no_such_path: bool,
        /// It is up, and has no such route or will not let us use it.
        is_refusal: bool,
    },
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

pub struct Http {
    pub settings: RegistrySettings,
    pub(super) web: Web,
    token: Kept<String>,
    current: AtomicUsize,
    pub(super) requests: Semaphore,
}

type Query<'a> = &'a [(&'a str, &'a str)];
type Parse<T> = fn(Vec<u8>) -> Option<T>;

impl Http {
    pub fn new(settings: RegistrySettings) -> Self {
        let web = Web::new(&settings.urls, settings.tls.clone(), settings.timeout);
        Self {
            settings,
            web,
            token: Kept::default(),
            current: AtomicUsize::new(0),
            requests: Semaphore::new(MAX_REQUESTS),
        }
    }

    /// None only if each replica answers 404, with one of the `error_code`s in `not_found`. Any other 404 is that of a
    /// wrong URL. A `path` may begin with `..`, to leave that of the URL.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Query<'_>,
        not_found: &[u32],
    ) -> Result<Option<T>, Miss> {
        self.ask_replicas(path, query, not_found, |body| serde_json::from_slice(&body).ok()).await
    }

    pub async fn text(&self, path: &[&str], not_found: &[u32]) -> Result<Option<String>, Miss> {
        self.ask_replicas(path, &[], not_found, |body| String::from_utf8(body).ok()).await
    }

    /// For a route that many registries lack, or keep from some principals.
    pub async fn get_if_offered<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Query<'_>,
    ) -> Result<Option<T>, Miss> {
        match self.get(path, query, &[]).await {
            Err(Miss::Outage { is_refusal: true, .. }) => Ok(None),
            answer => answer,
        }
    }

    async fn ask_replicas<T>(
        &self,
        path: &[&str],
        query: Query<'_>,
        not_found: &[u32],
        parse: Parse<T>,
    ) -> Result<Option<T>, Miss> {
        let _request = self.requests.acquire().await;
        let (first, mut outages, replicas) = (self.current.load(Relaxed), Vec::new(), self.settings.urls.len());
        for replica in (first..first + replicas).map(|replica| replica % replicas) {
            let mut url = self.settings.urls[replica].clone();
            let mut segments = url.path_segments_mut().expect("it is an http URL");
            let up = path.iter().take_while(|segment| **segment == "..").count();
            (0..up).fold(segments.pop_if_empty(), |segments, _| segments.pop()).extend(&path[up..]);
            drop(segments);
            if !query.is_empty() {
                url.query_pairs_mut().extend_pairs(query);
            }
            match self.ask(url, not_found, parse).await {
                Ok(None) => {}
                Ok(found) => {
                    self.current.store(replica, Relaxed);
                    return Ok(found);
                }
                // The other replicas would say the same, and one of them may be down.
                Err(refusal @ Miss::Outage { is_refusal: true, .. }) if not_found.is_empty() => return Err(refusal),
                Err(outage) => outages.push(outage),
            }
        }
        // One that is down may be the only one that has it.
        outages.into_iter().next().map_or(Ok(None), Err)
    }

    async fn ask<T>(&self, url: Url, not_found: &[u32], parse: Parse<T>) -> Result<Option<T>, Miss> {
        let outage = |cause, retry_after, status: Option<StatusCode>| Miss::Outage {
            cause: format!("GET {url} {cause}"),
            retry_after,
            no_such_path: status == Some(StatusCode::NOT_FOUND),
            is_refusal: matches!(status.map(|status| status.as_u16()), Some(200 | 400 | 403..=406 | 415 | 422 | 501)),
        };
        let failed = |cause| outage(format!("failed: {cause}"), Duration::ZERO, None);
        let (status, retry_after, body) = self.send(&url).await.map_err(failed)?;
        let fix = match status {
            StatusCode::OK => match parse(body) {
                Some(answer) => return Ok(Some(answer)),
                None => ", but with no schema; check --schema-registry",
            },
            StatusCode::NOT_FOUND => match serde_json::from_slice(&body) {
                Ok(Refusal { error_code }) if not_found.contains(&error_code) => return Ok(None),
                _ => ", and not as a registry does for an unknown schema; check --schema-registry and its path",
            },
            StatusCode::UNAUTHORIZED => {
                "; check --schema-registry-login or --schema-registry-token, or the bearer.auth properties"
            }
            StatusCode::FORBIDDEN => "; let this sidecar's principal read the subject",
            _ => "",
        };
        Err(outage(format!("was answered {status}{fix}"), retry_after, Some(status)))
    }

    async fn send(&self, url: &Url) -> Result<(StatusCode, Duration, Vec<u8>), String> {
        let request = self.web.client().await?.get(url.clone()).headers(self.settings.headers.clone());
        let request =
            request.header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json;q=0.9, */*;q=0.1");
        let request = match &self.settings.credentials {
            None | Some(Credentials::Aws(_)) => request,
            Some(Credentials::Tokens(source)) => {
                let fetch = async { source.for_http().await.map(|token| (token.value, token.expires)) };
                request.bearer_auth(self.token.get(fetch).await?)
            }
            Some(Credentials::Bearer(token)) => {
                request.bearer_auth(token.load().await?.trim().trim_start_matches("Bearer "))
            }
            Some(Credentials::Basic(login)) => {
                let login = login.load().await?;
                let (user, password) = login.split_once(':').ok_or("the login is not user:password")?;
                request.basic_auth(user, Some(password))
            }
        };
        let response = request.send().await.map_err(http_client::explain)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.token.forget().await;
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = Duration::from_secs(seconds.unwrap_or(0)).min(MAX_RETRY_AFTER);
        Ok((response.status(), retry_after, http_client::body(response, MAX_BYTES).await?))
    }
}
