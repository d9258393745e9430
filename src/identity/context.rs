//! Lends our HTTP client, files and OpenSSL to `reqsign`, which finds cloud credentials and signs with them. It brings
//! none of those itself, and so adds few crates.

use std::{fmt, sync::LazyLock, time::Duration};

use axum::http::{Request, Response};
use bytes::Bytes;
use openssl::{error::ErrorStack, hash::MessageDigest, pkey::PKey, sign::Signer};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result, Sleep, crypto::CryptoProvider,
};
use reqwest::Url;

use crate::{
    http_client::{self, TlsFiles, Web},
    model::printable,
    secret::off_thread,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A metadata service is on the host itself. Where there is none, its address often does not answer at all.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
    let web =
        |url: &str| Web::new(&[url.parse().expect("it is a URL")], TlsFiles::default(), TIMEOUT).without_redirects();
    let plain = web("http://any").with(|builder| builder.no_proxy().connect_timeout(METADATA_CONNECT_TIMEOUT));
    let context = Context::new().with_env(OsEnv).with_http_send(Http { plain, secure: web("https://any") });
    context.with_file_read(Host).with_command_execute(Host).with_sleep(Host).with_crypto(Host)
});

/// With its causes.
pub fn explain(error: Error) -> String {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    printable(&text[..text.floor_char_boundary(500)])
}

struct Http {
    /// Only metadata services are asked without TLS, and no proxy can reach those.
    plain: Web,
    secure: Web,
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Http")
    }
}

/// `reqsign` obeys these variables everywhere but for a role that a profile assumes.
fn sts_in_place_of(url: &Url) -> Option<Url> {
    let is_sts = url.host_str().is_some_and(|host| host.starts_with("sts.") && host.contains(".amazonaws.com"));
    let variable = |name| CONTEXT.env_var(name).filter(|value| !value.is_empty());
    if !is_sts || variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        return None;
    }
    let mut own: Url = variable("AWS_ENDPOINT_URL_STS").or(variable("AWS_ENDPOINT_URL"))?.parse().ok()?;
    own.set_query(url.query());
    Some(own)
}

impl HttpSend for Http {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let failed = |error| Error::unexpected(http_client::explain(error));
        let mut request = reqwest::Request::try_from(request).map_err(failed)?;
        if let Some(url) = sts_in_place_of(request.url()) {
            *request.url_mut() = url;
        }
        let is_secure = request.url().scheme() == "https";
        let client = if is_secure { &self.secure } else { &self.plain }.client().await.map_err(Error::unexpected)?;
        let answer = client.execute(request).await.map_err(failed)?;
        let mut response = Response::new(Bytes::new());
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
        // `reqsign` puts an error's body into its message, and an agent on the host may repeat our token there.
        if is_secure || answer.status().is_success() {
            *response.body_mut() = http_client::body(answer, MAX_ANSWER_BYTES).await.map_err(Error::unexpected)?.into();
        }
        Ok(response)
    }
}

#[derive(Debug)]
struct Host;

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let path = path.to_owned();
        off_thread(move || {
            std::fs::read(&path).map_err(|it| Error::unexpected(format!("cannot read {path}")).with_source(it))
        })
        .await
    }
}

/// For a profile's `credential_process`.
impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let running = tokio::process::Command::new(program).args(args).kill_on_drop(true).output();
        let ended = tokio::time::timeout(TIMEOUT * 3, running).await.map_err(std::io::Error::from).flatten();
        let output = ended.map_err(|error| Error::unexpected(format!("cannot run {program}")).with_source(error))?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl Sleep for Host {
    async fn sleep(&self, duration: Duration) -> Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}

fn of_openssl(error: ErrorStack) -> Error {
    Error::unexpected("OpenSSL cannot sign").with_source(error)
}

fn hmac<const N: usize>(digest: MessageDigest, key: &[u8], input: &[u8]) -> Result<[u8; N]> {
    let mut mac = [0; N];
    let signed = PKey::hmac(key).and_then(|key| Signer::new(digest, &key)?.sign_oneshot(&mut mac, input));
    signed.map(|_| mac).map_err(of_openssl)
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        hmac(MessageDigest::sha1(), key, input)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        hmac(MessageDigest::sha256(), key, input)
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let key = PKey::private_key_from_pem_passphrase(private_key_pem, b"");
        key.and_then(|key| Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(message)).map_err(of_openssl)
    }
}
