//! Settings, ways to connect, and what an operator sees.

use std::fs;

use super::*;
use crate::support::{browser::Browser, certificates::Certificates, kafka::Scratch};

/// What `serve --check` prints. It must end with the exit status `code`.
#[track_caller]
pub fn check(file: &PushFile, code: i32) -> String {
    let args = ["serve", "--check", "--brokers", &broker().address(), "--config", &file.path()];
    let process = Process::run(&mut outrigger(&args), code);
    process.stdout() + &process.stderr()
}

#[test]
fn it_waits_for_the_application_and_says_so_everywhere() {
    let (topic, app, mut browser) = (many_keys(5), App::planned(ok), Browser::start());
    let sidecar = push(&topic, &app, "");
    let status = || Process::run(&mut outrigger(&["status", "--address", sidecar.address()]), 0).stdout();

    sidecar.await_metric("outrigger_push_endpoint_up", &[("subscription", "it")], 0.0);
    assert!(status().contains("WAITING") && status().contains("Connection refused"), "{}", status());
    browser.open(&format!("http://{}/", sidecar.http_address));
    browser.await_text("Waiting for an endpoint");
    assert_eq!((sidecar.get("/readyz").0, topic.committed()), (200, vec![-1]));
    app.listen();

    topic.await_committed(&[5]);
    assert!(status().contains("Answers: 204: 5") && status().contains("Latency: median"), "{}", status());
    browser.await_text("Half of the recent ones took up to");
    assert_eq!(sidecar.metric("outrigger_push_requests_total", &[("status", "204")]), Some(5.0));
    assert_eq!(sidecar.metric("outrigger_push_request_seconds_count", &[]), Some(5.0));
    assert_eq!(app.seen().len(), 5, "it sent a request that had no record");
}

#[test]
fn unix_socket_works_and_a_replaced_secret_is_taken_up() {
    let (topic, folder) = (many_keys(1), Scratch::new());
    let (socket, secret) = (folder.path().join("app.sock"), folder.path().join("headers"));
    let app =
        App::planned(
            |seen| if seen.header("authorization") == Some("Bearer new") { ok(seen) } else { Reply::status(401) },
        );
    app.listen_on_socket(&socket);
    fs::write(&secret, "\u{feff}# for the app\r\nAuthorization: Bearer old\r\n").unwrap();
    let url = format!("unix:{}:/in?token=hidden", socket.display());
    let sidecar = PushFile::new(&topic, &url, &format!("push-headers-file = {secret:?}")).serve(&[]);

    let first = &app.await_posts(1)[0];
    assert_eq!((&*first.path, first.header("authorization")), ("/in?token=hidden", Some("Bearer old")));
    fs::write(&secret, "Authorization: Bearer new").unwrap();

    topic.await_committed(&[1]);
    let shown = sidecar.process.stderr() + &sidecar.get("/").1;
    assert!(!shown.contains("token=") && !shown.contains("Bearer"), "{shown}");
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let (topic, files, app) = (many_keys(1), Certificates::issue(), App::planned(ok));
    app.listen_with(Some(files.server_config(false).into()));
    let trusting = |ca| {
        PushFile::new(&topic, &app.url().replace("http", "https"), &format!("push-ca-file = {:?}", files.path(ca)))
    };

    let output = check(&trusting("other-ca.pem"), 1);
    assert!(output.contains("certificate"), "{output}");

    let _sidecar = trusting("ca.pem").serve(&[]);
    topic.await_committed(&[1]);
}

#[test]
fn check_tries_the_endpoint_without_a_record() {
    let topic = many_keys(1);
    let app = App::start(|seen| Reply::status(if seen.path == "/in" { 405 } else { 404 }));

    assert!(check(&PushFile::new(&topic, &app.url(), ""), 0).contains("endpoint of it: ok"));
    assert!(check(&PushFile::new(&topic, &(app.url() + "n"), ""), 1).contains("check the path"));
    assert!(check(&PushFile::new(&topic, &app.url(), "push-reply-topic = 'absent'"), 1).contains("reply topic absent"));
    app.kill();
    assert!(check(&PushFile::new(&topic, &app.url(), ""), 1).contains("cannot connect to"));
    assert_eq!(app.posts().len(), 0);
}

#[test]
fn wrong_settings_are_named() {
    let (topic, folder) = (Topic::planned(broker(), 1), Scratch::new());
    let (url, headers) = ("http://127.0.0.1:1/", folder.path().join("headers"));
    fs::write(&headers, "Content-Length: 0").unwrap();
    for (url, more, problem) in [
        ("localhost:8080", "", "give a URL such as"),
        ("http://me:secret@127.0.0.1:1/", "", "leave the login out"),
        ("", "push-timeout = '1s'", "no effect without push-url"),
        (url, "push-concurrency = 0", "give 1 to 10000"),
        (url, "push-batch-wait = '1s'", "no effect without push-batch-size"),
        (url, "max-per-key = 2", "need push-batch-size"),
        (url, "push-dialect = 'dapr'\npush-reply-topic = 'a'", "push-dialect"),
        (url, &format!("push-reply-topic = {:?}", topic.name), "go round for ever"),
        (url, "push-headers-file = 'absent'", "cannot read"),
        (url, &format!("push-headers-file = {headers:?}"), "sets the header content-length itself"),
    ] {
        let output = check(&PushFile::new(&topic, url, more), 2);
        assert!(output.contains(problem) && !output.contains("secret@"), "{output}");
    }
}

#[test]
fn no_client_gets_a_pushed_subscription_by_its_name() {
    let (topic, app) = (many_keys(1), App::planned(ok));
    let sidecar = push(&topic, &app, "");
    let subscription = Some(Subscription { name: "it".into(), ..Default::default() });

    let pulled = sidecar.client().pull(PullRequest { subscription, ..Default::default() });

    assert_refused(pulled, Code::FailedPrecondition, "push-url");
}

#[test]
fn demo_pushes_its_orders() {
    let app = App::start(ok);
    let flags = ["demo", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--push", &app.url()];

    let demo = Sidecar::launch(&mut outrigger(&flags));

    assert!(app.await_posts(3)[0].json()["customer"].is_string());
    demo.process.await_stdout("posts each order to");
}
