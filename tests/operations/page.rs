//! The status page, in a real browser.

use serde_json::json;

use super::{assert_mentions, monitor::Monitor, named, operator::Operator, park, quickly, stock::commit_as};
use crate::support::{browser::Browser, kafka::Tethered, *};

const KEY: &str = r#"<img class="planted" src="/planted" onerror="document.title='planted'">"#;
const REASON: &str = "</td></table><script class='planted'>document.title='planted'</script>";
const NAME: &str = r#""><b class="planted">&amp;</b>"#;

/// From 0 for black to 255 for white.
const BRIGHTNESS_OF_TEXT: &str = r"document.body && getComputedStyle(document.body).color.match(/[\d.]+/g).slice(0, 3).reduce((a, b) => +a + +b) / 3";

#[track_caller]
fn assert_inert_and_self_contained(browser: &mut Browser, address: &str) {
    assert_eq!(browser.evaluate("document.querySelectorAll('.planted').length"), 0);
    assert_ne!(browser.evaluate("document.title"), "planted");
    browser.await_refresh();
    assert_eq!(browser.errors, Vec::<String>::new());
    let is_own = |url: &&String| match url.strip_prefix(&format!("http://{address}/")) {
        Some(rest) => rest.is_empty() || rest.starts_with('?') || rest == "favicon.ico",
        None => url.starts_with("data:"),
    };
    assert!(
        !browser.requested.is_empty() && browser.requested.iter().all(|url| is_own(&url)),
        "{:?}",
        browser.requested
    );
}

#[test]
fn sidecars_page_shows_markup_as_text_follows_the_scheme_and_refreshes_itself() {
    let topic = Topic::keyed(["ann", KEY, "joe"]);
    let sidecar = Sidecar::with(&quickly(&[]));
    let mut stream = sidecar.attach(named(NAME, topic.subscribe().by_key()));
    park(&mut stream, 3, 1, REASON);
    let mut browser = Browser::start();

    browser.open(&format!("http://{}/", sidecar.http_address));

    for text in [&topic.group, &topic.name, KEY, REASON, NAME, "STALL"] {
        browser.await_text(text);
    }
    browser.evaluate("document.querySelector('svg') && true");
    for (scheme, brightness) in [("light", 0.0..100.0), ("dark", 155.0..256.0)] {
        browser.prefer(scheme);
        eventually(scheme, || browser.evaluate(BRIGHTNESS_OF_TEXT).as_f64().filter(|it| brightness.contains(it)));
    }
    assert_inert_and_self_contained(&mut browser, &sidecar.http_address);

    Operator::of(&topic.group, &[&sidecar]).run("skip --partition 0 --offset 1");
    browser.await_text("RECORD_SKIPPED");
    eventually_eq("whether it stalls", false, || browser.text().contains("STALL"));
}

#[test]
fn monitors_page_lists_the_groups_and_links_to_each() {
    let topic = Topic::filled(1, 10);
    let group = format!("{}{NAME}#?", topic.group);
    [8, 2].into_iter().for_each(|offset| commit_as(&group, &topic, &[offset]));
    let (monitor, mut browser) = (Monitor::of(&topic, &[]), Browser::start());

    browser.open(&format!("http://{}/", monitor.address));

    browser.await_text(&group);
    browser.await_text("ERR");
    assert_inert_and_self_contained(&mut browser, &monitor.address);

    let link = browser.evaluate("document.querySelector('a[href*=\"group=\"]')?.href");
    browser.open(link.as_str().unwrap());

    for text in [&group, &topic.name, "REWIND"] {
        browser.await_text(text);
    }
    browser.evaluate("document.querySelector('svg') && true");
    assert_inert_and_self_contained(&mut browser, &monitor.address);
    let unknown = monitor.get(&format!("/?cluster=local&group={}", http::escaped(KEY))).1;
    assert!(!unknown.contains("<img"), "{unknown}");
}

#[test]
fn page_that_is_open_to_the_network_shows_no_key_and_no_reason() {
    let topic = Topic::keyed(["secret-key"]);
    let mut sidecar = Sidecar::with(&["--http-listen", "0.0.0.0:0"]);
    sidecar.http_address = sidecar.http_address.replace("0.0.0.0", "127.0.0.1");
    let mut stream = sidecar.attach(topic.subscribe());
    let assert_discreet = || {
        let page = sidecar.get("/").1;
        assert_mentions(&page, &[&topic.name]);
        assert!(!page.contains("secret-") && !sidecar.get("/metrics").1.contains("secret-"), "{page}");
    };

    park(&mut stream, 1, 0, "secret-reason");

    sidecar.await_metric("outrigger_parked_records", &[], 1.0);
    assert_discreet();
    Operator::of(&topic.group, &[&sidecar]).run("skip --partition 0 --offset 0");
    assert_discreet();
}

const SELECT_COMMAND: &str = "getSelection().selectAllChildren(document.querySelector('.command')), true";
const SELECTED: &str = "getSelection().toString()";

fn open(address: &str) -> Browser {
    let mut browser = Browser::start();
    browser.open(&format!("http://{address}/"));
    browser
}

#[test]
fn command_works_as_copied_whatever_the_group_is_called_and_stays_selected() {
    let (sidecar, long_key) = (Sidecar::with(&quickly(&[])), "k".repeat(300));
    let (mut browser, mut names) =
        (open(&sidecar.http_address), ["two  spaces, 'a quote' $HOME", "tab\tand\u{a0}é"].into_iter());

    browser.at_each_size(|browser| {
        let topic = Topic::keyed([&*long_key]);
        let group = format!("{} {}", topic.group, names.next().unwrap());
        let mut stream = sidecar.attach(subscribe(&group, &[&topic.name]));
        park(&mut stream, 1, 0, "malformed");
        for text in ["To give it up", "kkk… (cut short)", "127.0.0.1"] {
            browser.await_text(text);
        }
        browser.evaluate(SELECT_COMMAND);
        let copied = browser.evaluate(SELECTED);

        topic.fill(1233);
        browser.await_text("The backlog is 1,234.");
        assert_eq!(browser.evaluate(SELECTED), copied);
        let states = browser.evaluate("document.querySelector('[data-key=own]').innerText");
        assert!(states.as_str().unwrap().contains("blocked") && !browser.text().contains("/127.0.0.1"), "{states}");

        let mut shell = Tethered::command("bash");
        let line =
            format!("outrigger() {{ {} \"$@\"; }}; {}", env!("CARGO_BIN_EXE_outrigger"), copied.as_str().unwrap());
        Process::run(shell.args(["-c", &line]), 0);
        stream.await_notice("RECORD_SKIPPED");
        stream.consume(1233);
        eventually_eq("whether there is a command", false, || browser.text().contains("To give it up"));
    });
}

#[test]
fn nothing_reads_ok_once_the_client_or_the_broker_has_gone() {
    let mut kafka = Kafka::start(&kafka::Options { jvm_flags: kafka::QUICK_JVM, ..Default::default() });
    let [served, left] = [(); 2].map(|()| Topic::planned(&kafka, 1).create(&kafka, &[]));
    let [healthy, deserted] = [(); 2].map(|()| Sidecar::on(&kafka.address(), &quickly(&["--linger", "1s"])));
    let monitor = Monitor::launch(&["--brokers", &kafka.address(), "--group-allowlist", &served.group]);
    let (_stream, mut leaving) = (healthy.attach(served.subscribe()), deserted.attach(left.subscribe()));
    let mut browser = open(&deserted.http_address);
    browser.await_shown("✓ OK");

    leaving.finish().unwrap();
    browser.await_text("No client since");
    left.fill(7);
    deserted.await_metric("outrigger_subscriptions", &[], 0.0);
    browser.at_each_size(|browser| {
        ["✕ NO CLIENT", "No client since", "The backlog is 7."].into_iter().for_each(|it| browser.await_shown(it));
    });
    assert_mentions(&Operator::of(&left.group, &[&deserted]).run("status"), &["No client since", "The backlog is 7."]);

    monitor.await_lag(&served.group, json!({"status": "OK", "undecided": false}));
    browser.open(&format!("http://{}/", healthy.http_address));
    browser.await_shown("✓ OK");
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('h2')), true");
    kafka.kill();

    let assert_marked_as_old = |browser: &mut Browser, headline: &str| {
        browser.await_text("These figures are old.");
        browser.at_each_size(|browser| browser.await_shown(headline));
        assert!(browser.evaluate("document.title").as_str().unwrap().starts_with(headline));
        assert!(!browser.text().contains('✓') && !browser.text().contains("0.0\t"), "{}", browser.text());
    };
    assert_marked_as_old(&mut browser, "✕ Brokers unreachable");
    assert_eq!(browser.evaluate(SELECTED).as_str().unwrap().trim(), served.group);
    for (address, headline) in [(&deserted.http_address, "✕ Brokers unreachable"), (&monitor.address, "✕ Not current")]
    {
        browser.open(&format!("http://{address}/"));
        assert_marked_as_old(&mut browser, headline);
    }
    let mut lag = outrigger(&["lag", "--group", &served.group, "--address", healthy.address()]);
    assert_mentions(&Process::run(&mut lag, 1).stdout(), &["no verdict, since these figures are", "OLD"]);
    assert_eq!(healthy.metric("outrigger_group_status", &[]), None);
    assert!(healthy.metric("outrigger_group_figures_old_seconds", &[]) > Some(0.0));
    assert!(monitor.metric("outrigger_monitor_figures_old_seconds", &[]) > Some(0.0));
    assert_eq!(monitor.lag(&served.group)["undecided"], true);

    kafka.restart();
    browser.open(&format!("http://{}/", healthy.http_address));
    browser.await_shown("✓ OK");
}

#[test]
fn monitor_gives_no_verdict_on_a_new_group_and_does_not_deny_one_that_it_cannot_see() {
    let (topic, nobody) = (Topic::filled(1, 15_000), Port::reserve());
    let monitor = Monitor::of(&topic, &[]);
    commit_as(&topic.group, &topic, &[0]);
    let mut browser = open(&monitor.address);

    for query in [String::new(), format!("?cluster=local&group={}", topic.group)] {
        browser.open(&format!("http://{}/{query}", monitor.address));
        browser.await_text("15,000");
        browser.at_each_size(|browser| browser.await_shown("No verdict yet"));
        assert!(!browser.text().contains("OK"), "{}", browser.text());
        browser.evaluate("document.querySelector('svg title')?.textContent.match(/backlog.*15,000/)");
    }

    let blind = Monitor::launch(&["--brokers", &nobody.address()]);
    browser.open(&format!("http://{}/?cluster=local&group=billing", blind.address));
    browser.await_text("cannot tell yet whether local has a group billing");
    assert_eq!(blind.call("GET", "/local/consumer/billing/status").0, 503);
}
