//! Who may call the sidecar: tokens, TLS, and Unix sockets.

use std::{
    io::{self, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
};

use tonic::{Request, client::Grpc};
use tonic_prost::ProstCodec;

use super::{mount::Mount, *};
use crate::support::certificates::Certificates;

const STATUS: &str = "/outrigger.v1.AdminService/Status";

/// Calls any method with an empty message, and returns how the call began.
fn knock(client: &Client, path: &str, authorization: Option<&str>) -> Code {
    let mut request = Request::new(tokio_stream::once(()));
    authorization.map(|value| request.metadata_mut().insert("authorization", value.parse().unwrap()));
    let mut grpc = Grpc::new(client.channel.clone());
    client.wait(async {
        grpc.ready().await.unwrap();
        let answer = grpc.streaming(request, path.parse().unwrap(), ProstCodec::<(), ()>::default()).await;
        answer.map_or_else(|status| status.code(), |_| Code::Ok)
    })
}

/// From the proto files, so that a new method is tried too.
fn guarded_methods() -> Vec<String> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/proto");
    let files = fs::read_dir(format!("{root}/outrigger/v1")).unwrap().map(|entry| entry.unwrap().path());
    let mut paths =
        Vec::from(["v1", "v1alpha"].map(|it| format!("/grpc.reflection.{it}.ServerReflection/ServerReflectionInfo")));
    for service in protox::compile(files, [root]).unwrap().file.iter().flat_map(|file| &file.service) {
        paths.extend(service.method.iter().map(|it| format!("/outrigger.v1.{}/{}", service.name(), it.name())));
    }
    paths
}

#[test]
fn every_call_but_the_health_check_needs_the_token() {
    let sidecar = Sidecar::with(&["--auth-token", "door-hush", "--log-level", "trace"]);
    let (client, methods) = (sidecar.client(), guarded_methods());
    assert!(methods.len() >= 14, "{methods:?}");

    for path in &methods {
        for wrong in
            [None, Some("Bearer "), Some("Bearer door-hus"), Some("Bearer door-hush2"), Some("Basic door-hush")]
        {
            assert_eq!(knock(&client, path, wrong), Code::Unauthenticated, "{path} with {wrong:?}");
        }
        let code = knock(&client, path, Some("bearer door-hush"));
        assert!(!matches!(code, Code::Unauthenticated | Code::Unimplemented), "{path}: {code:?}");
    }
    for path in ["/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"] {
        assert_eq!(knock(&client, path, None), Code::Ok);
    }
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| sidecar.get(path).0), [200; 3]);
    assert_hides(&sidecar.process.stderr(), &["door-hus"]);
}

#[test]
fn tokens_overlap_while_they_are_replaced_and_an_empty_file_lets_nobody_in() {
    let mount = Mount::of(&[("token", "old\n")]);
    let sidecar = Sidecar::with(&["--auth-token-file", &mount.path("token")]);
    let client = sidecar.client();
    let admitted =
        || ["Bearer old", "Bearer new", "Bearer "].map(|token| knock(&client, STATUS, Some(token)) == Code::Ok);
    assert_eq!(admitted(), [true, false, false]);

    for (text, expected) in
        [("new\r\n\r\nold\r\n", [true, true, false]), ("\n", [false, false, false]), ("new", [false, true, false])]
    {
        mount.swap(&[("token", text)]);
        assert_eq!(admitted(), expected, "with {text:?}");
    }
}

#[test]
fn commands_send_the_token_and_say_when_it_is_missing() {
    let (topic, mount) = (Topic::new(1), Mount::of(&[("token", "door-hush\n")]));
    let token = ["--auth-token-file", &mount.path("token")];
    let sidecar = Sidecar::with(&[token, PUBLISH_ANYWHERE].concat());

    for args in [
        &["publish", "--topic", &topic.name, "--value", "hello"][..],
        &["tail", "--topic", &topic.name],
        &["consume", "--topic", &topic.name, "--group", &topic.group, "--max-records", "1"],
        &["lag", "--group", &topic.group],
    ] {
        assert_says(&Process::run(&mut calling(&sidecar, args), 1).stderr(), &["token"]);
        assert_says(&Process::run(calling(&sidecar, args).args(token), 0).stdout(), &[&topic.name]);
    }
    assert_eq!(stored_values(&topic, 0), ["hello"]);
}

#[test]
fn page_shows_keys_to_a_remote_caller_only_with_the_token() {
    let (topic, sidecar) = (Topic::keyed(["private-key"]), Sidecar::with(&["--auth-token", "door-hush"]));
    let client = sidecar.client();
    let mut pull = Request::new(topic.pull());
    pull.metadata_mut().insert("authorization", "Bearer door-hush".parse().unwrap());
    client.wait(consumer_service_client::ConsumerServiceClient::new(client.channel.clone()).pull(pull)).unwrap();
    // A request for any name but this host's own counts as remote.
    let page = |token: &str| {
        let mut socket = TcpStream::connect(&sidecar.http_address).unwrap();
        let request = format!("GET / HTTP/1.0\r\nHost: pod.example\r\nAuthorization: Bearer {token}\r\n\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        io::read_to_string(socket).unwrap()
    };

    eventually("the key on the page", || page("door-hush").contains("private-key").then_some(()));
    assert_says(&page("guess"), &[&topic.name]);
    assert_hides(&page("guess"), &["private-key", "door-hush"]);
}

/// By `--check`, which binds nothing.
#[test]
fn listening_beyond_loopback_needs_a_guard_or_a_waiver() {
    let files = Certificates::issue();
    let tls = ["--tls-cert", &files.path("server.pem"), "--tls-key", &files.path("server.key")];
    let check = |address: &str, flags: &[&str], code| {
        let mut command = outrigger(&["serve", "--check", "--brokers", &broker().address(), "--listen", address]);
        Process::run(command.args(flags), code).stderr()
    };

    for (address, flags) in [("0.0.0.0:0", &[][..]), ("[::]:0", &[]), ("0.0.0.0:0", &tls)] {
        assert_says(&check(address, flags, 2), &[address, "--auth-token-file", "--insecure-listen"]);
    }
    check("0.0.0.0:0", &["--insecure-listen"], 0);
    check("0.0.0.0:0", &["--auth-token", "t"], 0);
    check("0.0.0.0:0", &[&tls[..], &["--tls-client-ca", &files.path("ca.pem")]].concat(), 0);
}

#[test]
fn guard_that_could_not_work_stops_the_start() {
    let (files, mount) = (Certificates::issue(), Mount::of(&[("empty", "\n")]));

    for (flags, naming) in [
        (&["--auth-token-file", &mount.path("empty")][..], "empty"),
        (&["--auth-token-file", &mount.path("missing")], "missing"),
        (&["--tls-client-ca", &files.path("ca.pem")], "--tls-cert"),
        (&["--tls-cert", &files.path("server.pem")], "--tls-key"),
        (&["--tls-cert", &files.path("server.pem"), "--tls-key", &files.path("client.key")], "key"),
        (&["--socket-mode", "rw"], "octal"),
    ] {
        assert_says(&refused_start(flags), &[naming]);
    }
}

/// Whether `status` gets in, trusting `ca` and perhaps showing the certificate `identity`.
fn gets_in(sidecar: &Sidecar, files: &Certificates, ca: Option<&str>, identity: Option<&str>) -> bool {
    let mut status = calling(sidecar, &["status"]);
    status.args(ca.map(|name| format!("--tls-ca={}.pem", files.path(name))));
    for name in identity.iter().map(|name| files.path(name)) {
        status.args([format!("--tls-cert={name}.pem"), format!("--tls-key={name}.key")]);
    }
    Process::spawn(&mut status).wait().success()
}

#[test]
fn mutual_tls_admits_only_clients_of_the_ca_and_takes_up_new_files() {
    let (files, mount) = (Certificates::issue(), Mount::of(&[("crt", ""), ("key", ""), ("ca", "")]));
    let swap_in = |name: &str, ca: &str| {
        let [crt, key] = ["pem", "key"].map(|ending| files.text(&format!("{name}.{ending}")));
        mount.swap(&[("crt", &crt), ("key", &key), ("ca", &files.text(ca))]);
    };
    swap_in("server", "ca.pem");
    let [crt, key, ca] = ["crt", "key", "ca"].map(|name| mount.path(name));
    let sidecar = Sidecar::with(&["--tls-cert", &crt, "--tls-key", &key, "--tls-client-ca", &ca]);
    let gets_in = |ca, identity| gets_in(&sidecar, &files, ca, identity);

    assert!(gets_in(Some("ca"), Some("client")));
    // The connection can fail at several points, and each must give the hint.
    for _ in 0..20 {
        assert_says(&Process::run(&mut calling(&sidecar, &["status"]), 1).stderr(), &["--tls-ca"]);
    }
    assert!(!gets_in(Some("ca"), None));
    assert!(!gets_in(Some("ca"), Some("stranger")) && !gets_in(Some("other-ca"), Some("client")));

    swap_in("stranger", "other-ca.pem");
    assert!(gets_in(Some("other-ca"), Some("stranger")));
    assert!(!gets_in(Some("other-ca"), Some("client")));

    mount.swap(&[("crt", "half written"), ("key", ""), ("ca", "")]);
    assert!(gets_in(Some("other-ca"), Some("stranger")));
    assert!(!gets_in(Some("other-ca"), None));
}

#[test]
fn tls_covers_the_port_and_leaves_the_socket_plain() {
    let (files, mount) = (Certificates::issue(), Mount::of(&[]));
    let socket = format!("unix:{}", mount.path("socket"));
    let tls = ["--tls-cert", &files.path("server.pem"), "--tls-key", &files.path("server.key")];

    let sidecar = Sidecar::with(&[&tls[..], &["--listen", "127.0.0.1:0", "--listen", &socket]].concat());

    assert!(gets_in(&sidecar, &files, Some("ca"), None) && !gets_in(&sidecar, &files, None, None));
    assert_eq!(knock(&Client::connect(&socket), STATUS, None), Code::Ok);
}

#[test]
fn socket_has_its_mode_and_only_a_stale_one_is_replaced() {
    let mount = Mount::of(&[("file", "precious")]);
    let [socket, file] = ["socket", "file"].map(|name| format!("unix:{}", mount.path(name)));
    let mode = || fs::metadata(mount.path("socket")).unwrap().permissions().mode() & 0o777;
    let mut first = Sidecar::with(&["--listen", &socket]);
    assert_eq!(mode(), 0o660);

    for taken in [&socket, &file] {
        let mut serve = outrigger(&["serve", "--brokers", &broker().address(), "--http-listen", "127.0.0.1:0"]);
        assert_says(&Process::run(serve.args(["--listen", taken]), 1).stderr(), &[taken]);
    }
    assert_eq!(fs::read_to_string(mount.path("file")).unwrap(), "precious");
    assert_eq!(knock(&first.client(), STATUS, None), Code::Ok);

    first.sigkill();
    let second = Sidecar::with(&["--listen", &socket, "--socket-mode", "600"]);
    assert_eq!((mode(), knock(&second.client(), STATUS, None)), (0o600, Code::Ok));
}
