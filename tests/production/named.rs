//! Subscriptions that the configuration names, and `--only-named`.

use super::{mount::Mount, *};

fn by_name(name: &str) -> Subscribe {
    Subscribe { subscription: Some(Subscription { name: name.into(), ..Default::default() }), ..Default::default() }
}

/// The subscription `orders` reads `topic`, and has `more` lines.
fn sidecar_naming(topic: &Topic, more: &str, flags: &[&str]) -> Sidecar {
    let text = format!("[subscriptions.orders]\ngroup = {:?}\ntopics = [{:?}]\n{more}", topic.group, topic.name);
    let mount = Mount::of(&[("toml", &text)]);
    Sidecar::with(&[&["--config", &mount.path("toml")], flags].concat())
}

#[test]
fn name_stands_for_all_that_the_file_says() {
    let (topic, dead) = (Topic::keyed(["a"]), Topic::new(1));
    let more = format!(
        "start = 'Earliest'\nordering = 'KEY'\nmax-per-key = 3\nkey-format = 'FORMAT_TEXT'\nvalue-format = 'json'\n\
         max-attempts = 2\ninitial-backoff = '10ms'\nmax-backoff = '1s'\ndrain-timeout = '7s'\n\
         max-rate = 200\nmax-rate-per-key = 50.5\nrate-scope = 'Group'\ndead-letter-topic = {:?}",
        dead.name
    );
    let sidecar = sidecar_naming(&topic, &more, &[]);

    let mut stream = sidecar.attach(by_name("orders"));

    let spelt_out = topic.subscribe().max_per_key(3).max_attempts(2).backoff_ms(10, 1000).drain_ms(7000);
    let spelt_out = spelt_out.dead_letters_to(&dead.name).with(|it| {
        it.name = "orders".into();
        (it.max_rate, it.max_rate_per_key, it.rate_scope) = (200.0, 50.5, RateScope::Group.into());
        it.set_start(Start::Earliest);
        it.set_key_format(Format::Text);
        it.set_value_format(Format::Json);
    });
    let Event::Subscribed(subscribed) = &stream.events[0] else { unreachable!() };
    assert_eq!(subscribed.subscription, spelt_out.subscription);
    for _ in 0..2 {
        let batch = stream.batch();
        stream.settle([retry(&batch)]);
    }
    topic.await_committed(&[1]);
    assert_eq!(dead.dead_offsets(), [0]);
}

#[test]
fn list_of_delays_in_the_file_may_reach_days() {
    let topic = Topic::new(1);
    let sidecar = sidecar_naming(&topic, "retry-delays = ['0s', '1h', '3d']", &[]);

    let stream = sidecar.attach(by_name("orders"));

    let Event::Subscribed(subscribed) = &stream.events[0] else { unreachable!() };
    let delays = subscribed.subscription.clone().unwrap().retry.unwrap().delays;
    assert_eq!(delays.iter().map(|delay| delay.seconds).collect::<Vec<_>>(), [0, 3600, 3 * 86_400]);
}

#[test]
fn filters_in_the_file_are_taken_as_written() {
    let topic = Topic::keyed([" a,b", "a", "eu-1", "eu-2"]);
    let filters = "filters = [{ equals = [' a,b'], prefixes = ['eu-'] }, { equals = ['eu-1'], exclude = true },\n\
                   { header = 'test', present = true, exclude = true }]";
    let sidecar = sidecar_naming(&topic, filters, &[]);

    assert_eq!(offsets(&sidecar.attach(by_name("orders")).consume_to(&topic, 4)), [0, 3]);
}

#[test]
fn mistake_in_a_filter_of_the_file_is_named() {
    for (filters, complaint) in [
        ("[{ haeder = 'type', present = true }]", "haeder"),
        ("[{ equals = 'paid' }]", "write it as"),
        ("'type=paid'", "write it as"),
        ("[{ header = 'type' }]", "tests nothing"),
    ] {
        let text = format!("[subscriptions.orders]\ngroup = 'g'\ntopics = ['t']\nfilters = {filters}");
        let mount = Mount::of(&[("toml", &text)]);

        assert_says(
            &refused_start(&["--config", &mount.path("toml")]),
            &["subscriptions.orders", "filters", complaint],
        );
    }
}

#[test]
fn name_must_be_known_and_alone_and_other_subscriptions_stay_possible() {
    let (topic, other) = (Topic::filled(1, 2), Topic::filled(1, 1));
    let sidecar = sidecar_naming(&topic, "", &[]);
    let client = sidecar.client();

    assert_refused(client.attach(by_name("odrers")), Code::NotFound, "orders");
    assert_refused(
        client.attach(other.subscribe().with(|it| it.name = "orders".into())),
        Code::InvalidArgument,
        "name",
    );

    assert_eq!(offsets(&sidecar.attach(other.subscribe()).consume(1)), [0]);
    let consume =
        Process::run(&mut calling(&sidecar, &["consume", "--subscription", "orders", "--max-records", "2"]), 0);
    assert_eq!(json_lines(&consume.stdout()).len(), 2);
    topic.await_committed(&[2]);
}

#[test]
fn only_named_closes_every_other_group_and_topic() {
    let (topic, other) = (Topic::filled(1, 1), Topic::filled(1, 1));
    let sidecar = sidecar_naming(&topic, "", &["--only-named"]);
    let client = sidecar.client();
    sidecar.attach(by_name("orders")).consume_to(&topic, 1);
    macro_rules! assert_denied {
        ($call:expr) => {
            assert_refused($call, Code::PermissionDenied, "--only-named")
        };
    }

    assert_denied!(client.attach(other.subscribe()));
    assert_denied!(client.attach(topic.subscribe().dead_letters_to(&other.name)));
    assert_denied!(client.attach(subscribe_to_pattern(&topic.group, &other.name)));
    assert_denied!(client.pull(other.pull()));
    assert_denied!(client.tail(other.tail()));
    assert_denied!(client.lag_of(&other.group));
    for (group, name) in [(&other.group, &topic.name), (&topic.group, &other.name)] {
        let (group, topic, mut admin) = (group.clone(), name.clone(), client.operator());
        let selector = || Some(Selector { group: group.clone(), topic: topic.clone(), partition: Some(0) });
        let (to, offset) = (Some(seek_request::To::Earliest(true)), Some(0));
        assert_denied!(client.wait(admin.pause(PauseRequest { selector: selector() })));
        assert_denied!(client.wait(admin.resume(ResumeRequest { selector: selector() })));
        assert_denied!(client.wait(admin.seek(SeekRequest { selector: selector(), to, ..Default::default() })));
        assert_denied!(client.wait(admin.retry(RetryRequest { selector: selector(), offset, ..Default::default() })));
        assert_denied!(client.wait(admin.skip(SkipRequest { selector: selector(), offset, ..Default::default() })));
        assert_denied!(client.wait(admin.reject(RejectRequest { selector: selector(), offset, ..Default::default() })));
        assert_denied!(client.wait(admin.limit(LimitRequest {
            selector: selector(),
            reset: true,
            ..Default::default()
        })));
        let switch = Some(breaker_request::Switch::On(true));
        assert_denied!(client.wait(admin.breaker(BreakerRequest { selector: selector(), switch })));
        assert_denied!(client.wait(admin.status(StatusRequest { group, topic, partition: None })));
    }
    assert_refused(client.publish(&topic.name, [new_record("no")]), Code::PermissionDenied, "--allow-publish");
    assert_eq!(offsets(&client.tail(topic.tail()).unwrap().batches), [0]);
}

#[test]
fn only_named_hides_other_topics_that_the_named_group_has_read() {
    let topic = Topic::filled(1, 1);
    let earlier = topic.companion().create(broker(), &[]);
    [&topic, &earlier].iter().for_each(|topic| raw::commit(topic, 0, b""));
    let sidecar = sidecar_naming(&topic, "", &["--only-named"]);

    let lag = sidecar.client().lag_of(&topic.group).unwrap();

    assert_eq!(lag.partitions.iter().map(|partition| &partition.topic).collect::<Vec<_>>(), [&topic.name]);
}

#[test]
fn only_named_goes_by_a_pattern_and_leaves_publishing_to_its_own_flag() {
    let (topic, output) = (Topic::filled(1, 1), Topic::new(1));
    let text = format!(
        "only-named = true\n[subscriptions.all]\ngroup = {:?}\ntopic-pattern = '{}.*'",
        topic.group, topic.name
    );
    let mount = Mount::of(&[("toml", &text)]);
    let sidecar = Sidecar::with(&["--config", &mount.path("toml"), "--allow-publish", &output.name]);
    let client = sidecar.client();

    let pulled = client.pull(PullRequest { subscription: by_name("all").subscription, ..topic.pull() }).unwrap();

    assert_eq!(offsets(&pulled.batches), [0]);
    assert_eq!(offsets(&client.tail(topic.tail()).unwrap().batches), [0]);
    assert_eq!(client.publish_one(&output, "made"), 0);
    assert_refused(client.tail(output.tail()), Code::PermissionDenied, "--only-named");
}

#[test]
fn mistakes_in_named_subscriptions_are_reported_together() {
    let text = "[subscriptions.a]\ngroup = 'g'\ntopics = ['t']\nmax-atempts = 3\nordering = 'random'\n\
                [subscriptions.topicless]\ngroup = 'g'\n";
    let mount = Mount::of(&[("toml", text)]);

    assert_says(&refused_start(&["--config", &mount.path("toml")]), &["max-attempts", "random", "topicless"]);
    assert_says(&refused_start(&["--only-named"]), &["[subscriptions.NAME]"]);
}

#[test]
fn missing_dead_letter_topic_has_a_notice_before_any_record_needs_it() {
    let (topic, dead) = (Topic::new(1), Topic::planned(broker(), 1));
    let sidecar = sidecar_naming(&topic, &format!("dead-letter-topic = {:?}", dead.name), &[]);
    let condition = [("code", "DEAD_LETTER_TOPIC_MISSING")];

    let mut stream = sidecar.attach(by_name("orders"));

    assert_eq!(stream.await_notice("DEAD_LETTER_TOPIC_MISSING").topic, dead.name);
    sidecar.await_metric("outrigger_condition", &condition, 1.0);
    let _dead = dead.create(broker(), &[]);
    eventually_eq("the condition", None, || sidecar.metric("outrigger_condition", &condition));
}

#[test]
fn only_named_lets_its_own_dead_letters_be_tailed_and_lists_nothing_else() {
    let (topic, dead, other) = (Topic::new(1), Topic::filled(1, 1), Topic::filled(1, 1));
    let sidecar = sidecar_naming(&topic, &format!("dead-letter-topic = {:?}", dead.name), &["--only-named"]);
    let stranger = Sidecar::start();
    stranger.attach(other.subscribe()).consume_to(&other, 1);
    sidecar.attach(by_name("orders")).await_assigned();
    let names = |command| {
        let table = Process::run(&mut outrigger(&[command, "--address", sidecar.address()]), 0).stdout();
        Vec::from_iter(table.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned()))
    };

    assert_eq!(offsets(&sidecar.client().tail(dead.tail()).unwrap().batches), [0]);

    assert_refused(sidecar.client().tail(other.tail()), Code::PermissionDenied, "--only-named");
    assert_eq!((names("topics").len(), names("groups")), (2, vec![topic.group.clone()]));
}
