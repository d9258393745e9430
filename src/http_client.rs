//! The HTTP client for services that the settings name.

use std::{sync::Mutex, time::Duration};

use reqwest::{
    Certificate, Client, ClientBuilder, Identity, Response, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};

use crate::{
    jobs::blocking,
    secret::{Secret, off_thread, tokens},
};

#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// Trusted in place of the system's.
    pub ca: Option<Secret>,
    /// A certificate and its key.
    pub identity: Option<(Secret, Secret)>,
}

/// The CA, and the certificate with its key.
#[derive(Clone, PartialEq, Eq)]
struct Pems(Option<String>, Option<String>);

impl TlsFiles {
    fn read(&self) -> Result<Pems, String> {
        let joined = |(certificate, key): &(Secret, Secret)| Ok::<_, String>(certificate.read()? + "\n" + &key.read()?);
        Ok(Pems(self.ca.as_ref().map(Secret::read).transpose()?, self.identity.as_ref().map(joined).transpose()?))
    }

    /// Whether they can be read, and hold what they should.
    pub fn check(&self) -> Result<(), String> {
        let Pems(ca, identity) = self.read()?;
        ca.as_deref().map(certificates).transpose()?;
        identity.as_deref().map(own_identity).transpose().map(drop)
    }
}

fn certificates(pem: &str) -> Result<Vec<Certificate>, String> {
    let found = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| "the CA file holds no certificate in PEM".into())
}

fn own_identity(pem: &str) -> Result<Identity, String> {
    Identity::from_pem(pem.as_bytes()).map_err(|_| "the files hold no certificate and unencrypted key in PEM".into())
}

pub struct Web {
    tls: TlsFiles,
    any_https: bool,
    configure: Box<dyn Fn(ClientBuilder) -> ClientBuilder + Send + Sync>,
    built: Mutex<Option<(Pems, Client)>>,
}

impl Web {
    pub fn new(urls: &[Url], tls: TlsFiles, timeout: Duration) -> Self {
        let any_https = urls.iter().any(|url| url.scheme() == "https");
        let all_local = urls.iter().all(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")));
        let configure = move |builder: ClientBuilder| {
            let builder = builder.timeout(timeout).user_agent(concat!("outrigger/", env!("CARGO_PKG_VERSION")));
            if all_local { builder.no_proxy() } else { builder }
        };
        Self { tls, any_https, configure: Box::new(configure), built: Mutex::default() }
    }

    /// Changes how its client is built.
    pub fn with(self, change: impl Fn(ClientBuilder) -> ClientBuilder + Send + Sync + 'static) -> Self {
        let before = self.configure;
        Self { configure: Box::new(move |builder| change(before(builder))), ..self }
    }

    /// A redirect would turn a POST into a GET that succeeds, and could carry a secret header to another host.
    pub fn without_redirects(self) -> Self {
        self.with(|builder| builder.redirect(Policy::none()))
    }

    /// It is built anew whenever a certificate has changed on disk.
    pub async fn client(&self) -> Result<Client, String> {
        let files = self.tls.clone();
        let pems = off_thread(move || files.read()).await?;
        let built = || self.built.lock().expect("a panic ends the process");
        if let Some((_, client)) = built().as_ref().filter(|(then, _)| *then == pems) {
            return Ok(client.clone());
        }
        let mut builder = (self.configure)(Client::builder());
        // Plain HTTP must work in an image that has no certificates.
        if pems.0.is_some() || !self.any_https {
            builder = builder.tls_certs_only(pems.0.as_deref().map(certificates).transpose()?.unwrap_or_default());
        }
        if let Some(identity) = &pems.1 {
            builder = builder.identity(own_identity(identity)?);
        }
        // Reading the system's certificates takes a while.
        let client = blocking(|| builder.build()).await.map_err(explain)?;
        *built() = Some((pems, client.clone()));
        Ok(client)
    }
}

/// One `Name: value` on each line. The error repeats none of them, since they hold secrets.
pub fn headers(text: &str) -> Result<HeaderMap, String> {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value = HeaderValue::try_from(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name.trim()).ok()?, value))
    };
    tokens(text).map(header).collect::<Option<_>>().ok_or_else(|| "give one `Name: value` on each line".into())
}

/// The innermost cause, which is the telling one and holds no URL.
pub fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

pub async fn body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(explain)? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return Err(format!("the answer is longer than {max_bytes} bytes"));
        }
    }
    Ok(body)
}
