//! The alert rules and the dashboard in `deploy/`, held against what a sidecar and a monitor really serve.

use regex::Regex;
use serde_json::Value;

use super::{monitor::Monitor, operator::Operator, park, quickly, stock};
use crate::support::{endpoint::*, http::Series, *};

const ALERTS: &str = include_str!("../../deploy/alerts.yaml");
const DASHBOARD: &str = include_str!("../../deploy/grafana-dashboard.json");
const PROTO: &str = include_str!("../../proto/outrigger/v1/consumer.proto");

/// Prometheus adds them to every series.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

struct Query {
    expression: String,
    /// A legend or annotations, which name labels too.
    template: String,
}

fn captures<'a>(pattern: &str, text: &'a str) -> Vec<Vec<&'a str>> {
    let groups = |found: regex::Captures<'a>| found.iter().skip(1).map(|it| it.map_or("", |it| it.as_str())).collect();
    Regex::new(pattern).unwrap().captures_iter(text).map(groups).collect()
}

fn alert_queries() -> Vec<Query> {
    let query = |rule: &str| {
        let (expression, template) = rule.split_once("expr:").unwrap().1.split_once("labels:").unwrap();
        Query { expression: expression.to_owned(), template: template.to_owned() }
    };
    ALERTS.split("- alert:").skip(1).map(query).collect()
}

fn dashboard_queries() -> Vec<Query> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|it| it["targets"].as_array()).flatten();
    let mut queries: Vec<_> =
        targets.map(|it| Query { expression: text(&it["expr"]), template: text(&it["legendFormat"]) }).collect();
    for found in captures(r#""query": "label_values\((\w+), (\w+)\)""#, DASHBOARD) {
        queries.push(Query { expression: found[0].to_owned(), template: format!("{{{{{}}}}}", found[1]) });
    }
    assert_eq!(queries.len(), DASHBOARD.matches(r#""expr""#).count() + DASHBOARD.matches("label_values").count());
    queries
}

impl Query {
    /// What it names and `scraped` does not have.
    fn unknowns(&self, scraped: &[Series]) -> Vec<String> {
        let groupings = captures(r"\b(?:by|on) \(([^)]*)\)", &self.expression);
        let shown = captures(r"\{\{ ?(?:\$labels\.)?(\w+)", &self.template);
        let labels: Vec<_> = groupings.iter().chain(&shown).flat_map(|found| found[0].split(", ")).collect();
        let metrics = captures(r"\b((?:outrigger|burrow)_\w+)(?:\{([^}]*)\})?", &self.expression);
        assert!(!metrics.is_empty(), "{} names no metric", self.expression);
        let mut unknowns = Vec::new();
        for metric in metrics {
            let (name, matchers) = (metric[0], captures(r#"(\w+)(=~?)"([^"]*)""#, metric[1]));
            let series: Vec<_> = scraped.iter().filter(|series| series.name == name).collect();
            let values_of = |label| series.iter().filter_map(move |series| series.labels.get::<str>(label));
            unknowns.extend(series.is_empty().then(|| name.to_owned()));
            for label in labels.iter().copied().chain(matchers.iter().map(|matcher| matcher[0])) {
                if !TARGET_LABELS.contains(&label) && values_of(label).next().is_none() {
                    unknowns.push(format!("{name}{{{label}}}"));
                }
            }
            for matcher in matchers.iter().filter(|matcher| matcher[1] == "=") {
                let (label, value) = (matcher[0], matcher[2]);
                let is_a_code = label == "code" && PROTO.contains(&format!("//   {value} "));
                if !is_a_code && !values_of(label).any(|seen| seen == value) {
                    unknowns.push(format!("{name}{{{label}={value}}}"));
                }
            }
        }
        unknowns
    }
}

#[test]
fn every_metric_and_label_of_the_alerts_and_the_dashboard_is_served() {
    let (topic, recreated) = (Topic::filled(1, 3), Topic::filled(1, 1));
    let mut sidecar = Sidecar::with(&quickly(&[]));
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let mut stream = sidecar.attach(topic.subscribe().unordered());
    park(&mut stream, 3, 1, "malformed");
    operator.run("skip --partition 0 --offset 1");
    operator.run("pause");
    operator.run("seek --to 1");
    let mut other = sidecar.attach(recreated.subscribe());
    other.consume_to(&recreated, 1);
    sidecar.freeze();
    recreated.delete();
    broker().create_topic(&recreated.name, 1, &[]);
    sidecar.thaw();
    let monitor = Monitor::of(&topic, &["--group-denylist", "denied"]);
    for suffix in ["denied", "full", "full", "full", "full"] {
        stock::commit_as(&format!("{}-{suffix}", topic.group), &topic, &[1]);
    }

    let (pushed, app) = (Topic::new(1), App::start(|_| Reply::status(200)));
    let pusher = PushFile::new(&pushed, &app.url(), "").serve(&["--allow-publish", &pushed.name]);
    Process::run(outrigger(&["publish", "--address", pusher.address(), "--topic", &pushed.name]).arg("--value=one"), 0);
    app.await_posts(1);

    let queries: Vec<_> = alert_queries().into_iter().chain(dashboard_queries()).collect();
    eventually_eq("what is used and not served", Vec::new(), || {
        let scraped: Vec<_> = [&sidecar.http_address, &pusher.http_address, &monitor.address]
            .into_iter()
            .flat_map(|at| http::scrape(at))
            .collect();
        queries.iter().flat_map(|query| query.unknowns(&scraped)).collect()
    });
}

#[test]
fn misspelt_metric_label_or_code_is_noticed() {
    let labels = [("group", "g"), ("code", "PAUSED")].map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let scraped = [Series { name: "outrigger_condition".into(), labels, value: 1.0 }];

    for (expression, template, unknown) in [
        ("outrigger_conditions", "", "outrigger_conditions"),
        ("sum by (group, topic) (outrigger_condition)", "", "outrigger_condition{topic}"),
        (r#"outrigger_condition{grup=~"$group"}"#, "", "outrigger_condition{grup}"),
        (r#"outrigger_condition{code="COMMIT_FAIL"}"#, "", "outrigger_condition{code=COMMIT_FAIL}"),
        ("outrigger_condition", "{{ $labels.cause }} is {{ $value }}", "outrigger_condition{cause}"),
    ] {
        assert_eq!(Query { expression: expression.into(), template: template.into() }.unknowns(&scraped), [unknown]);
    }
}

#[test]
fn every_lasting_condition_has_an_alert_and_every_alert_a_test_and_a_runbook_entry() {
    const EVENTS: &str = "OFFSET_RESET RECORD_UNDECODABLE RECORD_SKIPPED WORK_ABANDONED";
    const HARMLESS: &str = "NO_PARTITIONS";
    const WITH_OWN_METRICS: [(&str, &str); 7] = [
        ("BROKERS_UNREACHABLE", "brokers_reachable"),
        ("FREQUENT_REBALANCES", "rebalances_total"),
        ("RECORD_PARKED", "parked_records"),
        ("RECORD_STALLED", "stalled_records"),
        ("PAUSED", "paused"),
        ("BREAKER_OPEN", "breaker_open"),
        ("PUT_OFF", "put_off"),
    ];
    let (tests, runbook) = (include_str!("../../deploy/alerts.test.yaml"), include_str!("../../docs/guides/alerts.md"));
    let expressions: String = alert_queries().into_iter().map(|query| query.expression).collect();
    let codes = captures(r#"=> "([A-Z_]+)","#, include_str!("../../src/model/notice.rs"));

    assert!(codes.len() > 40);
    for code in codes.iter().map(|found| found[0]).filter(|code| !EVENTS.contains(code) && *code != HARMLESS) {
        let metric =
            WITH_OWN_METRICS.iter().find(|(it, _)| *it == code).map(|(_, metric)| format!("outrigger_{metric}"));
        assert!(expressions.contains(metric.as_deref().unwrap_or(code)), "no alert covers {code}");
    }
    for found in captures(r"- alert: (\w+)", ALERTS) {
        assert!(tests.contains(&format!("name: {} fires", found[0])), "{found:?} has no test");
        assert!(runbook.contains(&format!("### {}\n", found[0])), "{found:?} has no runbook entry");
    }
    for code in captures(r#"code=~"([^"]+)""#, ALERTS).iter().flat_map(|found| found[0].split('|')) {
        assert!(codes.contains(&vec![code]), "there is no notice {code}");
    }
}

#[test]
fn examples_settings_are_valid() {
    let (folder, nobody) = (kafka::Scratch::new(), Port::reserve());
    let text = include_str!("../../deploy/kustomize/example/outrigger.toml");
    let indented: String = text.lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n").collect();
    assert!(include_str!("../../deploy/helm/example/values.yaml").ends_with(&indented));
    let text = text.replace("/run/secrets/kafka", folder.path().to_str().unwrap());
    let text = text.replace("kafka.example.com:9093", &nobody.address());
    for (name, content) in
        [("toml", text), ("password", "secret".into()), ("ca.pem", certificates::Certificates::issue().text("ca.pem"))]
    {
        std::fs::write(folder.path().join(name), content).unwrap();
    }

    let mut check = outrigger(&["serve", "--check"]);
    check.env("OUTRIGGER_CONFIG", folder.path().join("toml")).env("OUTRIGGER_POD_ID", "billing-7d4b9c-x2x9z");

    assert!(Process::run(&mut check, 1).stdout().starts_with("settings: ok"));
}
