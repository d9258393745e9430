//! What is on the screen, on a desktop and on a phone, and what a refresh leaves in place.

use super::{monitor::Monitor, quickly, stock::commit_as};
use crate::support::{browser::Browser, *};

const FITS_THE_SCREEN: &str = "document.documentElement.scrollWidth <= screen.width";

#[test]
fn worst_of_300_partitions_is_on_the_first_screen_and_so_is_a_dead_sidecar() {
    let (topic, mut sidecar) = (Topic::new(50), Sidecar::with(&quickly(&["--offset-refresh", "1s"])));
    let groups = ["a", "b", "c", "d", "e", "z"].map(|suffix| format!("{}-{suffix}", &topic.group[..12]));
    let mut streams = groups.each_ref().map(|group| sidecar.attach(subscribe(group, &[&topic.name])));
    topic.write([Entry::of("order").partition(49)]);
    let [healthy @ .., worst] = &mut streams;
    healthy.iter_mut().for_each(|stream| drop(stream.consume(1)));
    super::park(worst, 1, 0, "malformed");
    let monitor = Monitor::with(&["--group-allowlist", &format!("^{}", &topic.group[..12])]);
    let mut browser = Browser::start();

    for address in [&monitor.address, &sidecar.http_address] {
        browser.open(&format!("http://{address}/"));
        browser.at_each_size(|browser| {
            browser.await_shown("Look at 1 of 6 groups");
            browser.await_shown("1 blocked");
            assert_eq!(browser.evaluate("document.querySelector('td').innerText.trim()"), groups[5]);
            let first = browser.evaluate("document.querySelector('[data-key=\"whole group\"] td')?.innerText.trim()");
            assert_eq!(first, format!("{}[49]", topic.name));
            assert_eq!(browser.evaluate(FITS_THE_SCREEN), true);
        });
    }
    browser.await_text("[49] is held back by offset 0");

    browser.evaluate("scrollTo(0, 2000), true");
    sidecar.sigkill();

    browser.at_each_size(|browser| {
        browser.await_shown("No answer since");
        assert!(browser.evaluate("scrollY").as_f64() > Some(1000.0) && !browser.text().contains('✓'));
    });
    assert_eq!(browser.evaluate("document.title"), "✕ No answer · Outrigger");
}

#[test]
fn long_name_wraps_and_a_refresh_keeps_the_scroll_the_focus_and_what_is_unfolded() {
    let topic = Topic::filled(20, 10);
    let long = format!("{:x<255}", topic.group);
    [8, 2].into_iter().for_each(|offset| commit_as(&long, &topic, &[offset; 20]));
    let (monitor, mut browser, mut others) = (Monitor::of(&topic, &[]), Browser::start(), 0);
    browser.open(&format!("http://{}/", monitor.address));

    browser.at_each_size(|browser| {
        browser.await_text("REWIND");
        let verdict = "document.querySelector('[data-key=groups] .verdict').getBoundingClientRect().right";
        assert_eq!(browser.evaluate(&format!("{verdict} <= screen.width && {FITS_THE_SCREEN}")), true);
        // A table that is squeezed to fit has rows of many lines.
        let row = browser.evaluate("document.querySelector('[data-key=\"whole group\"] [data-key]').offsetHeight");
        assert!(row.as_f64() < Some(160.0), "a row is {row} pixels high");

        browser.evaluate(
            "window.link = document.querySelector('a[href*=xxx]'), link.focus(),
             window.table = document.querySelector('[data-key=\"whole group\"] .scroll'), table.scrollLeft = 50,
             window.left = table.scrollLeft, window.fold = table.nextSibling, fold.open = true",
        );
        // A group that is worse off takes the first place.
        others += 1;
        let other = format!("{}-{others}", topic.group);
        [9, 0].into_iter().for_each(|offset| commit_as(&other, &topic, &[offset; 20]));
        browser.await_text(&other);
        browser.await_refresh();

        let kept = "[document.activeElement === link, table.isConnected && table.scrollLeft === left, fold.open]";
        assert_eq!(browser.evaluate(kept), serde_json::json!([true, true, true]));
    });
    assert_eq!(browser.evaluate("left"), 50);
}
