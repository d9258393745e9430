//! Two certificate authorities, and what they have issued for 127.0.0.1.

use std::{fs, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::{
    Process,
    kafka::{Scratch, Tethered},
};

/// `NAME.pem` and `NAME.key`: `ca` has issued `server`, `client` and `renewed`, and `other-ca` has issued `stranger`.
pub struct Certificates(Scratch);

impl Certificates {
    pub fn issue() -> Self {
        let files = Self(Scratch::new());
        let by = |ca| {
            format!(
                "-CA {ca}.pem -CAkey {ca}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
            )
        };
        let roots = ["ca", "other-ca"].map(|name| (name, String::new()));
        let leaves = [("server", by("ca")), ("client", by("ca")), ("renewed", by("ca")), ("stranger", by("other-ca"))];
        for (name, how) in roots.into_iter().chain(leaves) {
            files.openssl(&format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {how}"
            ));
        }
        // Java's servers take the key and the certificate in one file.
        fs::write(files.path("store.pem"), files.text("server.key") + &files.text("server.pem")).unwrap();
        files
    }

    /// Runs it among the files, and returns what it printed.
    pub fn openssl(&self, args: &str) -> String {
        Process::run(Tethered::command("openssl").args(args.split_whitespace()).current_dir(self.0.path()), 0).stdout()
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).to_str().unwrap().to_owned()
    }

    pub fn text(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    /// For a stub that is `server`.
    pub fn server_config(&self, wants_client_certificate: bool) -> ServerConfig {
        let certificate = |file| CertificateDer::from_pem_file(self.path(file)).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.path("server.key")).unwrap();
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca.pem")).unwrap();
        let clients = if wants_client_certificate {
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        config.with_client_cert_verifier(clients).with_single_cert(vec![certificate("server.pem")], key).unwrap()
    }
}
