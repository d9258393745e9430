//! The application's HTTP endpoint: where it is, how to connect to it, and one request's way there and back.

use std::{
    convert::Infallible,
    fmt,
    path::PathBuf,
    str::FromStr,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use reqwest::{
    Client, Method, Request, StatusCode, Url,
    header::{CONTENT_LENGTH, HeaderMap},
};
use tokio::{
    sync::{Notify, Semaphore},
    time::sleep,
};
use tower::{BoxError, util::MapResultLayer};
use tracing::warn;

use super::Settings;
use crate::{
    http_client::{self, TlsFiles, Web, explain},
    secret::Secret,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon a new secret or CA is used.
const FILE_REFRESH: Duration = Duration::from_secs(1);
/// An answer is read no further than this. It is well above the largest record that Kafka takes by default.
pub const MAX_ANSWER_BYTES: usize = 8 << 20;
const CONNECTED: &str = "the connection was made";

#[derive(Clone, Debug)]
pub struct Target {
    pub url: Url,
    socket: Option<PathBuf>,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (socket, url) = match text.strip_prefix("unix:") {
            Some(rest) => {
                let (socket, path) = rest.split_once(":/").unwrap_or((rest, ""));
                (Some(socket.strip_prefix("//").unwrap_or(socket)), format!("http://localhost/{path}"))
            }
            None => (None, text.into()),
        };
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && socket != Some(""));
        let url = url.ok_or("give a URL such as http://localhost:8080/orders, or unix:/run/app.sock:/orders")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("leave the login out, and give an Authorization header in push-headers-file".into());
        }
        Ok(Self { url, socket: socket.map(Into::into) })
    }
}

/// Without its query, which may hold a secret.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(socket) => write!(f, "unix:{}:{}", socket.display(), self.url.path()),
            None => write!(f, "{}{}", self.url.origin().ascii_serialization(), self.url.path()),
        }
    }
}

/// The text of a headers file. It may not set what describes a record or frames a request.
pub fn secret_headers(text: &str) -> Result<HeaderMap, String> {
    let headers = http_client::headers(text)?;
    let is_ours = |name: &&str| name.starts_with("content-") || name.starts_with("ce-") || *name == "transfer-encoding";
    match headers.keys().map(|name| name.as_str()).find(is_ours) {
        Some(name) => Err(format!("the sidecar sets the header {name} itself; remove it")),
        None => Ok(headers),
    }
}

pub struct Call {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// As much of its start as was asked for.
    pub body: Vec<u8>,
    pub is_cut: bool,
}

pub enum NoAnswer {
    /// No connection could be made, so the application has not seen the request.
    Unreachable(String),
    Broken(String),
    TimedOut,
}

pub struct Endpoint {
    pub target: Target,
    pub timeout: Duration,
    pub ceiling: u32,
    /// Keeps the ceiling across all the topics of a Dapr application.
    pub slots: Semaphore,
    /// A request has failed as it would if the application had been replaced.
    pub may_have_changed: Notify,
    web: Web,
    /// It makes a connection as `web` does, and then sends nothing. Any request could run the application's handler.
    knocker: Web,
    headers_file: Option<Secret>,
    current: Mutex<(Client, HeaderMap)>,
}

impl Endpoint {
    pub async fn open(settings: &Settings) -> Result<Self, String> {
        let Settings { target, timeout, concurrency, .. } = settings.clone();
        let new_web = || {
            let (tls, socket) = (TlsFiles { ca: settings.ca.clone(), identity: None }, target.socket.clone());
            Web::new(std::slice::from_ref(&target.url), tls, timeout).without_redirects().with(move |builder| {
                // It must end before the request's own timeout, or a host that is down would look like a slow handler.
                let builder = builder.no_proxy().connect_timeout(CONNECT_TIMEOUT.min(timeout / 2));
                match &socket {
                    Some(path) => builder.unix_socket(path.clone()),
                    None => builder,
                }
            })
        };
        let hang_up = |made: Result<_, BoxError>| made.and_then(|_| Err::<_, BoxError>(CONNECTED.into()));
        let (web, knocker) = (new_web(), new_web().with(move |it| it.connector_layer(MapResultLayer::new(hang_up))));
        let current = Mutex::new(read_files(&web, settings.headers.as_ref()).await?);
        let (slots, headers_file) = (Semaphore::new(concurrency as usize), settings.headers.clone());
        Ok(Self {
            target,
            timeout,
            ceiling: concurrency,
            slots,
            may_have_changed: Notify::new(),
            web,
            knocker,
            headers_file,
            current,
        })
    }

    fn current(&self) -> MutexGuard<'_, (Client, HeaderMap)> {
        self.current.lock().expect("a panic ends the process")
    }

    /// While a file cannot be read, as when it is being replaced, what it last held is used.
    pub async fn follow_files(&self) -> Infallible {
        let mut has_warned = false;
        loop {
            sleep(FILE_REFRESH).await;
            match read_files(&self.web, self.headers_file.as_ref()).await {
                Ok(current) => (*self.current(), has_warned) = (current, false),
                Err(_) if has_warned => {}
                Err(cause) => {
                    warn!(cause, "the endpoint's headers or CA cannot be read, so the last ones stay in use");
                    has_warned = true;
                }
            }
        }
    }

    /// Whether a connection can be made, with TLS if the URL asks for it.
    pub async fn reach(&self) -> Result<(), String> {
        match self.knocker.client().await?.get(self.target.url.clone()).send().await.map_err(explain) {
            Err(cause) if cause != CONNECTED => Err(self.explain(&NoAnswer::Unreachable(cause))),
            _ => Ok(()),
        }
    }

    pub fn explain(&self, why: &NoAnswer) -> String {
        match why {
            NoAnswer::Unreachable(cause) => format!("cannot connect to {}: {cause}", self.target),
            NoAnswer::Broken(cause) => format!("the connection broke before a whole answer came: {cause}"),
            NoAnswer::TimedOut => format!("no answer came within {}", humantime::format_duration(self.timeout)),
        }
    }

    /// Keeps `success_bytes` of a success's body, and the start of any other.
    pub async fn send(&self, method: Method, call: Call, success_bytes: usize) -> Result<Answer, NoAnswer> {
        let Call { url, mut headers, body } = call;
        let mut request = Request::new(method, url);
        if request.method() == Method::POST {
            // Some servers refuse a POST that has no length, and an empty body would be given none.
            headers.insert(CONTENT_LENGTH, body.len().into());
            *request.body_mut() = Some(body.into());
        }
        let sending = {
            let (client, secrets) = &*self.current();
            headers.extend(secrets.clone());
            *request.headers_mut() = headers;
            client.execute(request)
        };
        let mut response = sending.await.map_err(no_answer)?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let wanted = if status.is_success() { success_bytes } else { super::verdict::REASON_BYTES };
        // The handler is at work until its answer ends, and the connection can be used again only then.
        let (mut body, mut length) = (Vec::new(), 0);
        while length <= MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(no_answer)?
        {
            body.extend_from_slice(&chunk[..chunk.len().min(wanted - body.len())]);
            length += chunk.len();
        }
        Ok(Answer { status, headers, is_cut: length > body.len(), body })
    }

    /// A request that has no record, for `serve --check` and for Dapr's list of subscriptions.
    pub async fn ask(&self, method: Method, url: Url) -> Result<Answer, String> {
        let call = Call { url, headers: HeaderMap::new(), body: Bytes::new() };
        self.send(method, call, MAX_ANSWER_BYTES).await.map_err(|why| self.explain(&why))
    }

    /// Whether the path exists and the secret is taken, as far as an OPTIONS request can tell.
    pub async fn ask_options(&self) -> Result<String, String> {
        let status = self.ask(Method::OPTIONS, self.target.url.clone()).await?.status;
        let fix = match status.as_u16() {
            300..=399 => "redirects are not followed, so give the final URL",
            401 | 403 => "check push-headers-file",
            404 | 410 => "check the path, though some frameworks answer so for a path that takes only POST",
            502..=504 => "the application behind it seems to be down",
            // A handler that takes every method answers so too, since there is no record.
            400 => {
                return Ok(
                    "answers OPTIONS with 400; if records get that too, check the scheme and the host name".into()
                );
            }
            _ => return Ok("answers".into()),
        };
        Err(format!("{} answers OPTIONS with {status}; {fix}", self.target))
    }
}

async fn read_files(web: &Web, headers_file: Option<&Secret>) -> Result<(Client, HeaderMap), String> {
    let headers = match headers_file {
        Some(file) => secret_headers(&file.load().await?)?,
        None => HeaderMap::new(),
    };
    Ok((web.client().await?, headers))
}

fn no_answer(error: reqwest::Error) -> NoAnswer {
    if error.is_connect() {
        NoAnswer::Unreachable(explain(error))
    } else if error.is_timeout() {
        NoAnswer::TimedOut
    } else {
        NoAnswer::Broken(explain(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_shown_without_its_query() {
        let shown = |text: &str| text.parse::<Target>().map(|target| target.to_string());
        assert_eq!(shown("https://app:8443/in?token=x").unwrap(), "https://app:8443/in");
        assert_eq!(shown("unix:/run/app.sock:/in?token=x").unwrap(), "unix:/run/app.sock:/in");
        assert_eq!(shown("unix:///run/app.sock").unwrap(), "unix:/run/app.sock:/");
        for wrong in ["localhost:8080", "ftp://app", "unix:", "http://me:secret@app/"] {
            assert!(shown(wrong).is_err(), "{wrong}");
        }
    }
}
