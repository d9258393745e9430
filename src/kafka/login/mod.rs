//! Keeps every handle's credentials current.
//!
//! librdkafka takes a new password or token at any time, and uses it at its next login. It reads certificates only
//! when a handle is made, so a change of those starts a new *generation*, and the handles' owners open them anew.
//! Our own connections take what holds when they are opened.

mod token;

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use openssl::ssl::SslContext;
use rdkafka::ClientConfig;
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use super::{Cluster, Error, client::tls, native};
use crate::{
    identity::{Token, TokenSource},
    jobs::blocking,
    secret::{Secret, read_file},
};

const INTERVAL: Duration = Duration::from_secs(1);

/// The properties that name a file which a handle reads once.
const TLS_FILES: [&str; 4] = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.crl.location"];

/// These two must fit together, and may be replaced one after the other. So handles get the text of the last pair that
/// did, by the second name.
const PAIR: [(&str, &str); 2] =
    [("ssl.certificate.location", "ssl.certificate.pem"), ("ssl.key.location", "ssl.key.pem")];

/// A consumer or a producer.
pub(super) trait Client: Send + Sync {
    fn native(&self) -> &rdkafka::client::NativeClient;
}

#[derive(Default)]
struct State {
    /// Of the properties that are kept in files, as last read.
    values: BTreeMap<String, String>,
    pair: Option<[String; 2]>,
    /// For our own connections, and the generation that it was made in.
    tls: Option<(u64, SslContext)>,
    clients: Vec<Weak<dyn Client>>,
}

#[derive(Default)]
pub struct Login {
    kept: BTreeMap<String, Secret>,
    token_source: Option<Arc<TokenSource>>,
    /// Keys and values in turn.
    extensions: Vec<String>,
    /// The keys that were given, and mean nothing here.
    pub unused: Vec<String>,
    state: Mutex<State>,
    /// None until the source has been asked once.
    token: watch::Sender<Option<Result<Token, String>>>,
    generation: AtomicU64,
    /// A broker has refused a login.
    refused: AtomicBool,
}

impl Login {
    /// The properties must hold the values that `kept` has now.
    pub fn new(
        kept: BTreeMap<String, Secret>,
        token_source: Option<Arc<TokenSource>>,
        extensions: Vec<String>,
        unused: Vec<String>,
    ) -> Self {
        Self { kept, token_source, extensions, unused, ..Self::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    fn values(&self) -> BTreeMap<String, String> {
        self.state().values.clone()
    }

    pub(super) fn apply(&self, config: &mut ClientConfig) {
        let state = self.state();
        config.extend(state.values.clone());
        for ((location, pem), text) in PAIR.into_iter().zip(state.pair.iter().flatten()) {
            config.remove(location).set(pem, text);
        }
    }

    /// A handle that was opened in an earlier one has old certificates.
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    pub(super) fn note_refusal(&self) {
        self.refused.store(true, Relaxed);
    }

    /// Gives the client the token, now and whenever that or the password changes.
    pub(super) fn enrol(&self, client: Arc<dyn Client>) {
        let mut state = self.state();
        if let Some(token) = &*self.token.borrow() {
            native::set_token(client.native(), token, &self.extensions);
        }
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(&client));
    }

    fn set_token(&self, token: Result<Token, String>) {
        let state = self.state();
        for client in state.clients.iter().filter_map(Weak::upgrade) {
            native::set_token(client.native(), &token, &self.extensions);
        }
        self.token.send_replace(Some(token));
    }

    /// The token that holds now, or why there is none.
    pub(super) async fn token(&self) -> Result<Token, String> {
        let mut token = self.token.subscribe();
        token.wait_for(Option::is_some).await.expect("we hold the sender").clone().expect("it was waited for")
    }

    pub(super) fn extensions(&self) -> &[String] {
        &self.extensions
    }
}

impl Cluster {
    /// Starts the tasks that watch the files and fetch tokens. Call it once, on the runtime.
    pub fn keep_logged_in(&self) {
        if !self.login.unused.is_empty() {
            info!("these Kafka properties mean nothing here, and are not used: {}", self.login.unused.join(", "));
        }
        if let Some(source) = &self.login.token_source {
            tokio::spawn(token::keep_fresh(self.login.clone(), source.clone()));
        }
        if !self.login.kept.is_empty() || TLS_FILES.iter().any(|key| self.properties.contains_key(*key)) {
            self.login.state().pair = self.read_pair();
            let certificates = self.certificates(&self.properties);
            tokio::spawn(self.clone().watch_files(certificates));
        }
    }

    pub(super) async fn tls_context(&self) -> Result<SslContext, Error> {
        let generation = self.login.generation();
        if let Some((_, context)) = self.login.state().tls.clone().filter(|(made_in, _)| *made_in == generation) {
            return Ok(context);
        }
        let config = self.connection_config();
        let context = blocking(move || tls::context(&config)).await?;
        self.login.state().tls = Some((generation, context.clone()));
        Ok(context)
    }

    fn read_pair(&self) -> Option<[String; 2]> {
        let [certificate, key] = PAIR.map(|(location, _)| read_file(self.properties.get(location)?.as_ref()).ok());
        Some([certificate?, key?])
    }

    async fn watch_files(self, certificates: u64) {
        let mut watcher = Watcher { certificates, complaint: None, cluster: self };
        loop {
            sleep(INTERVAL).await;
            watcher = blocking(|| watcher.look()).await;
        }
    }

    /// A hash of all that a handle's TLS depends on.
    fn certificates(&self, properties: &BTreeMap<String, String>) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (key, value) in properties.iter().filter(|(key, _)| key.starts_with("ssl.")) {
            value.hash(&mut hasher);
            TLS_FILES.contains(&&**key).then(|| std::fs::read(value).ok()).hash(&mut hasher);
        }
        hasher.finish()
    }
}

struct Watcher {
    cluster: Cluster,
    certificates: u64,
    complaint: Option<String>,
}

impl Watcher {
    /// Blocks.
    fn look(mut self) -> Self {
        let complaint = self.take_up_changes().err();
        if complaint.is_some() && complaint != self.complaint {
            warn!(cause = complaint, "a changed credential cannot be used, so the old one stays");
        }
        Self { complaint, ..self }
    }

    fn take_up_changes(&mut self) -> Result<(), String> {
        let (cluster, login) = (&self.cluster, &self.cluster.login);
        let values = login.kept.iter().map(|(key, kept)| Ok((key.clone(), kept.read()?)));
        let values = values.collect::<Result<BTreeMap<_, _>, String>>()?;
        let [before, now] = [login.values(), values.clone()]
            .map(|values| cluster.properties.clone().into_iter().chain(values).collect::<BTreeMap<_, _>>());

        let pair =
            |all: &BTreeMap<String, String>| all.get("sasl.username").cloned().zip(all.get("sasl.password").cloned());
        if let Some((user, password)) = pair(&now).filter(|new| pair(&before).as_ref() != Some(new)) {
            info!("the Kafka password has changed");
            let mut state = login.state();
            state.values.extend(values.clone().into_iter().filter(|(key, _)| key.starts_with("sasl.")));
            state
                .clients
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|client| native::set_password(client.native(), &user, &password));
        }

        let certificates = cluster.certificates(&now);
        if certificates != self.certificates {
            let trial = Cluster { properties: now, login: Arc::default(), ..cluster.clone() };
            trial.login.state().pair = cluster.read_pair();
            trial.check().map_err(|error| error.text)?;
            login.state().pair = trial.login.state().pair.take();
            info!("the Kafka certificates have changed");
            login.state().values = values;
            login.generation.fetch_add(1, Relaxed);
            self.certificates = certificates;
        }
        Ok(())
    }
}
