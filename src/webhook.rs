//! Posts JSON documents to a URL, with the headers and in the form that its receiver wants.

use std::{path::PathBuf, sync::Mutex, time::Duration};

use minijinja::{Environment, UndefinedBehavior, value::Serde};
use reqwest::{
    Url,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;

use crate::{
    http_client,
    http_client::{TlsFiles, Web},
    secret::Secret,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const TEMPLATE: &str = "the template";

pub struct Webhook {
    /// It often holds a token.
    url: Secret,
    headers: Option<Secret>,
    pub template: Option<Template>,
    /// For what the receiver has been told, which must outlast a restart.
    pub state_dir: Option<PathBuf>,
    receiver: Mutex<Option<(Url, reqwest::Client)>>,
}

/// A Jinja template of a JSON document.
pub struct Template(Environment<'static>);

impl Template {
    pub fn parse(source: String) -> Result<Self, String> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        // The template has the quotes around a text, and no name of a group can close them.
        environment.set_formatter(|output, _, value| {
            if value.is_undefined() {
                return Err(minijinja::ErrorKind::UndefinedError.into());
            }
            let json = serde_json::to_string(value).unwrap_or_default();
            Ok(output.write_str(if value.as_str().is_some() { &json[1..json.len() - 1] } else { &json })?)
        });
        environment.add_template_owned(TEMPLATE, source).map_err(|error| error.to_string())?;
        Ok(Self(environment))
    }

    /// The error quotes nothing of the template, which may hold a key.
    pub fn render(&self, document: &Value) -> Result<String, String> {
        let body = self
            .0
            .get_template(TEMPLATE)
            .and_then(|it| it.render(Serde(document)))
            .map_err(|error| error.to_string())?;
        serde_json::from_str::<serde::de::IgnoredAny>(&body)
            .map_err(|error| format!("what the template gives is not JSON: {error}"))?;
        Ok(body)
    }
}

impl Webhook {
    pub fn new(url: Secret, headers: Option<Secret>, template: Option<Template>, state_dir: Option<PathBuf>) -> Self {
        Self { url, headers, template, state_dir, receiver: Mutex::default() }
    }

    pub async fn post(&self, document: &Value) -> Result<(), String> {
        let url = Url::parse(&self.url.load().await?).map_err(|_| "its file holds no URL")?;
        let body = self.template.as_ref().map_or_else(|| Ok(document.to_string()), |it| it.render(document))?;
        let mut headers = match &self.headers {
            Some(headers) => http_client::headers(&headers.load().await?)?,
            None => Default::default(),
        };
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let request = self.client(&url).await?.post(url).headers(headers).body(body);
        let status = request.send().await.map_err(http_client::explain)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }

    async fn client(&self, url: &Url) -> Result<reqwest::Client, String> {
        let receiver = || self.receiver.lock().expect("a panic ends the process");
        if let Some((_, client)) = receiver().as_ref().filter(|(known, _)| known == url) {
            return Ok(client.clone());
        }
        let client =
            Web::new(std::slice::from_ref(url), TlsFiles::default(), TIMEOUT).without_redirects().client().await?;
        *receiver() = Some((url.clone(), client.clone()));
        Ok(client)
    }
}
