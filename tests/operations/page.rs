//! The status page, in a real browser.

use super::{assert_mentions, monitor::Monitor, named, operator::Operator, park, quickly, stock::commit_as};
use crate::support::{browser::Browser, *};

const KEY: &str = r#"<img class="planted" src="/planted" onerror="document.title='planted'">"#;
const REASON: &str = "</td></table><script class='planted'>document.title='planted'</script>";
const NAME: &str = r#""><b class="planted">&amp;</b>"#;

/// From 0 for black to 255 for white.
const BRIGHTNESS_OF_TEXT: &str = r"document.body && getComputedStyle(document.body).color.match(/[\d.]+/g).slice(0, 3).reduce((a, b) => +a + +b) / 3";

#[track_caller]
fn assert_inert_and_self_contained(browser: &mut Browser, address: &str) {
    assert_eq!(browser.evaluate("document.querySelectorAll('.planted').length"), 0);
    assert_ne!(browser.evaluate("document.title"), "planted");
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
