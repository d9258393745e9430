//! Logins, the ACLs of the nodes that a sidecar creates, and TLS.

use std::fs;

use tempfile::NamedTempFile;

use super::{SHORT_SESSION, await_notice_naming, group::Group, link::Link};
use crate::support::{certificates::Certificates, zookeeper::Options, *};

const LOGIN: &str = "app:digest-secret";

/// With a chroot of its own, since a sidecar may be the one to create `/consumers`, and would close it to other cases.
fn private_group() -> (Group, String) {
    let mut group = Group::filled(1, 5);
    let chroot = format!("/{}", group.group);
    group.nodes.put(&chroot, "");
    group.nodes = group.nodes.below(&chroot);
    group.hosts += &chroot;
    (group, chroot)
}

#[test]
fn digest_login_opens_a_closed_chroot_in_every_session() {
    let ((group, chroot), link) = (private_group(), Link::open());
    group.nodes.log_in(LOGIN);
    group.nodes.reserve("/");
    let sidecar = group.sidecar_via(&(link.address() + &chroot), "a", &["--zookeeper-login", LOGIN]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(5);
    group.await_stored(&[5]);
    assert_eq!(group.nodes.acl(&group.offset_node(0)), ["world:anyone"]);

    group.nodes.reserve(&group.offset_node(0));
    link.cut_and_expire();
    link.mend();

    stream.await_revoked();
    group.fill(5);
    assert_eq!(offsets(&stream.consume(5)), range(5..10));
    group.await_stored(&[10]);
    assert!(!sidecar.process.stderr().contains("digest-secret"));
}

#[test]
fn creator_acl_closes_every_node_to_other_logins() {
    let (group, _) = private_group();
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, format!("{LOGIN}\n")).unwrap();
    let flags = ["--zookeeper-login-file", file.path().to_str().unwrap(), "--zookeeper-acl", "creator"];
    let sidecar = group.sidecar("a", &flags);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(5);

    group.nodes.log_in(LOGIN);
    group.await_stored(&[5]);
    for node in [group.node("ids"), group.id_node("a"), group.owner_node(0), group.offset_node(0)] {
        let acl = group.nodes.acl(&node);
        assert!(acl.len() == 1 && acl[0].starts_with("digest:app:"), "{node}: {acl:?}");
    }
    let stranger = group.sidecar("b", &["--zookeeper-login", "app:wrong-secret"]);
    let notice = await_notice_naming(&mut stranger.attach(group.subscribe()), "ZOOKEEPER_REFUSED", "/consumers");
    assert!(!notice.message.contains("wrong-secret"), "{notice:?}");
}

#[test]
fn sasl_login_owns_what_it_creates() {
    let (group, _) = private_group();
    let login = format!("{}:{}", SASL_USER.0, SASL_USER.1);
    let flags = ["--zookeeper-login", &login, "--zookeeper-auth", "sasl", "--zookeeper-acl", "creator"];
    let sidecar = group.sidecar("a", &flags);
    let mut stream = sidecar.attach(group.subscribe());
    assert_eq!(offsets(&stream.consume(5)), range(0..5));
    stream.finish().unwrap();

    // The same name and password are another identity under `digest`.
    let stranger = group.sidecar("b", &flags[..2]);
    stranger.attach(group.subscribe()).await_notice("ZOOKEEPER_REFUSED");
}

#[test]
fn wrong_sasl_password_is_reported_as_a_refusal() {
    let group = Group::filled(1, 5);
    let sidecar = group.sidecar("a", &["--zookeeper-login", "app:wrong-secret", "--zookeeper-auth", "sasl"]);

    let mut stream = sidecar.attach(group.subscribe());

    let notice = await_notice_naming(&mut stream, "ZOOKEEPER_REFUSED", "--zookeeper-login");
    assert!(!notice.message.contains("wrong-secret") && !sidecar.process.stderr().contains("wrong-secret"));
    assert!(group.members().is_empty());
}

/// A ZooKeeper with a TLS port beside its plain one.
struct Secured {
    group: Group,
    port: Port,
    files: Certificates,
    _server: ZooKeeper,
}

impl Secured {
    /// `client_auth` is `none` or `need`.
    fn start(client_auth: &str) -> Self {
        let (files, port) = (Certificates::issue(), Port::reserve());
        let properties = [
            "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
            "secureClientPortAddress=127.0.0.1",
            &format!("secureClientPort={}", port.address().rsplit_once(':').unwrap().1),
            &format!("ssl.keyStore.location={}", files.path("store.pem")),
            &format!("ssl.trustStore.location={}", files.path("ca.pem")),
            &format!("ssl.clientAuth={client_auth}"),
        ];
        let server = ZooKeeper::start(&Options { properties: &properties, ..Options::default() });
        Self { group: Group::on(&server, Topic::filled(1, 5)), port, files, _server: server }
    }

    /// Each of `files` is what follows `--zookeeper-tls-` in a flag, and its file.
    fn attach(&self, id: &str, files: &[(&str, &str)], flags: &[&str]) -> (Sidecar, Stream) {
        let flag = |(kind, name): &(&str, &str)| format!("--zookeeper-tls-{kind}={}", self.files.path(name));
        let files: Vec<_> = files.iter().map(flag).collect();
        let flags: Vec<_> = files.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        let sidecar = self.group.sidecar_via(&self.port.address(), id, &flags);
        let stream = sidecar.attach(self.group.subscribe());
        (sidecar, stream)
    }

    #[track_caller]
    fn admits_only(&self, right: &[(&str, &str)], wrong: &[(&str, &str)]) {
        let (_shut_out, mut refused) = self.attach("a", wrong, SHORT_SESSION);
        let (_admitted, mut stream) = self.attach("b", right, &[]);

        assert_eq!(offsets(&stream.consume(5)), range(0..5));
        self.group.await_stored(&[5]);
        await_notice_naming(&mut refused, "ZOOKEEPER_UNREACHABLE", "certificate");
        assert_eq!(self.group.members(), ["b"]);
    }
}

#[test]
fn tls_trusts_only_the_given_authority() {
    Secured::start("none").admits_only(&[("ca", "ca.pem")], &[("ca", "other-ca.pem")]);
}

#[test]
fn mutual_tls_needs_the_client_certificate() {
    let identity = [("ca", "ca.pem"), ("cert", "client.pem"), ("key", "client.key")];
    Secured::start("need").admits_only(&identity, &identity[..1]);
}
