//! Java's `client.properties`. Each file that works goes to Kafka's own console consumer too.

use std::{ffi::OsString, sync::LazyLock};

use super::{
    cloud::{form, granted, issuer},
    cluster::*,
    mount::Mount,
    *,
};
use crate::support::kafka::{QUICK_JVM, classpath, installed};

const KAFKAS: &str = "org.apache.kafka.common.security";
const AWS_KEYS: [(&str, &str); 3] =
    [("AWS_ACCESS_KEY_ID", "JAVA"), ("AWS_SECRET_ACCESS_KEY", "hush-JAVA"), ("AWS_REGION", "eu-west-1")];

/// The path of a store that `keytool` has made.
fn store(name: &str) -> String {
    static MADE: LazyLock<()> = LazyLock::new(|| {
        let files = &cluster().files;
        files.openssl("pkcs12 -export -in client.pem -inkey client.key -certfile ca.pem -name it -passout pass:seed-hush -out seed.p12");
        let import =
            "-importkeystore -srckeystore seed.p12 -srcstorepass seed-hush -srcalias it -deststorepass store-hush";
        for args in [
            "-importcert -file ca.pem -storepass store-hush -storetype JKS -keystore trust.jks",
            "-importcert -file ca.pem -storepass store-hush -storetype PKCS12 -keystore trust.p12",
            &format!("{import} -deststoretype JKS -destkeypass key-hush -destkeystore key.jks"),
            &format!("{import} -deststoretype PKCS12 -destkeypass store-hush -destkeystore key.p12"),
        ] {
            let mut keytool = Tethered::command("keytool");
            Process::run(
                keytool
                    .args(args.split(' '))
                    .args(["-noprompt", "-J-XX:TieredStopAtLevel=1"])
                    .current_dir(files.path("")),
                0,
            );
        }
    });
    LazyLock::force(&MADE);
    cluster().files.path(name)
}

fn trusting(name: &str) -> String {
    format!("ssl.truststore.location={}\nssl.truststore.password=store-hush\n", store(name))
}

/// Both consumers must read a record that only `user` may read. Returns the sidecar's log.
#[track_caller]
fn both_read(listener: &str, user: &str, text: impl AsRef<[u8]>, java_flags: &[&str]) -> String {
    let (topic, file, brokers) = (cluster().topic(0), NamedTempFile::new().unwrap(), cluster().address(listener));
    topic.write([Entry::of("for both")]);
    cluster().allow(user, &consuming(&topic));
    fs::write(&file, [format!("bootstrap.servers={brokers}\n").as_bytes(), text.as_ref()].concat()).unwrap();

    let mut jars = OsString::from(classpath());
    jars.extend([":".into(), installed("aws/libs").join("*").into_os_string()]);
    let mut java = Tethered::command("java");
    java.args(QUICK_JVM).args(java_flags).arg("-cp").arg(jars).arg("org.apache.kafka.tools.consumer.ConsoleConsumer");
    let group = format!("{}-java", topic.group);
    cluster().allow(user, &[(Operation::Read, Resource::Group(&group))]);
    java.args(["--bootstrap-server", brokers, "--topic", &topic.name, "--group", &group]);
    java.args(["--from-beginning", "--max-messages", "1"]);
    assert_says(&Process::run(java.arg("--command-config").arg(file.path()).envs(AWS_KEYS), 0).stdout(), &["for both"]);

    let mut serve =
        outrigger(&["serve", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--log-level", "trace"]);
    let sidecar = Sidecar::launch(serve.arg("--kafka-config").arg(file.path()).envs(AWS_KEYS));
    assert_eq!(values(&sidecar.attach(topic.subscribe()).consume(1)), ["for both"]);
    cluster().listener(listener).hiding("hush").assert_discreet(&sidecar);
    sidecar.process.stderr()
}

#[test]
fn plain_with_a_jks_trust_store_in_a_file_as_people_write_it() {
    let text = format!(
        "! Another comment\r\nsecurity.protocol : SASL_SSL\r\nsasl.mechanism PLAIN\r\n\
         sasl.jaas.config={KAFKAS}.plain.PlainLoginModule required \\\r\n    username='plain' \\\r\n\tpassword=\"plain\\u002dhush\";\r\n\
         key.deserializer=org.apache.kafka.common.serialization.ByteArrayDeserializer\r\nmax.poll.records=100\r\n\
         auto.offset.reset=earliest\r\nclient.dns.lookup=use_all_dns_ips\r\nsession.timeout.ms=45000\r\nacks=all\r\n\
         app.greeting=hello\r\n{}",
        trusting("trust.jks")
    );

    let log = both_read("PLAIN", PLAIN_USER.0, [b"# F\xfcr Java\r\n", text.as_bytes()].concat(), &[]);

    let named: Vec<_> = log.lines().filter(|line| line.contains("key.deserializer")).collect();
    assert_eq!(named.len(), 1, "{log}");
    assert_says(named[0], &["max.poll.records", "app.greeting"]);
}

#[test]
fn tuning_that_librdkafka_would_refuse_and_old_line_ends() {
    let text = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=plain\n\
         sasl.jaas.config={KAFKAS}.plain.PlainLoginModule required \\\n username=\"plain\" password=\"plain-hush\";\n\
         ssl.cipher.suites=TLS_AES_256_GCM_SHA384,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384\nretries=0\nacks=1\n\
         max.in.flight.requests.per.connection=10\nmax.poll.interval.ms=30000\nfetch.max.bytes=524288\n\
         request.timeout.ms=1200000\ndebug=true\ntopic: orders\nschema.registry.ur=x\nSG.hush.stray\n{}",
        trusting("trust.jks")
    );

    let log = both_read("PLAIN", PLAIN_USER.0, text.replace('\n', "\r"), &[]);

    assert_says(&log, &["acks", "schema.registry.ur"]);
}

#[test]
fn scram_with_a_pkcs12_trust_store_and_a_password_full_of_escapes() {
    cluster().set_password("SCRAM-SHA-512", "escaped", r#"hush"\;=#"#);
    let module = format!(r#"{KAFKAS}.scram.ScramLoginModule required username="escaped" password="hush\\"\\\\;\=#";"#);
    let text = format!("security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={module}\n");

    both_read("SCRAM", "escaped", text + &trusting("trust.p12") + "ssl.truststore.type=PKCS12", &[]);
}

#[test]
fn key_stores_in_jks_and_pkcs12() {
    for (name, more) in [("key.jks", "ssl.key.password=key-hush"), ("key.p12", "ssl.keystore.type=PKCS12")] {
        let own = format!("ssl.keystore.location={}\nssl.keystore.password=store-hush\n{more}\n", store(name));
        both_read("MTLS", "CN=client", format!("security.protocol=SSL\n{own}{}", trusting("trust.jks")), &[]);
    }
}

#[test]
fn pem_in_the_file_itself() {
    let [ca, chain, key] = ["ca.pem", "client.pem", "client.key"].map(|name| cluster().files.text(name));
    let [ca, chain, key] =
        [ca.replace('\n', "\\n"), chain.trim().replace('\n', " \\\n"), key.trim().replace('\n', " ")];
    let text = format!(
        "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.certificates={ca}\nssl.keystore.type=PEM\n\
         ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}\nssl.endpoint.identification.algorithm=\n"
    );

    both_read("MTLS", "CN=client", text, &[]);
}

/// Returns what Java and we have sent to the token URL.
fn both_ask_for_a_token(user: &str, options: &str, more: &str, files: &str) -> [endpoint::Seen; 2] {
    let issuer = issuer(&granted(user), 3600);
    let text = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={}\n\
         sasl.login.callback.handler.class={KAFKAS}.oauthbearer.OAuthBearerLoginCallbackHandler\n\
         sasl.jaas.config={KAFKAS}.oauthbearer.OAuthBearerLoginModule required {options};\n{more}",
        issuer.url()
    );
    let allowed = [("urls", &*issuer.url()), ("files", files)]
        .map(|(kind, it)| format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.{kind}={it}"));
    both_read("CLOUD", user, text, &[&allowed[0], &allowed[1]]);
    let seen = issuer.seen();
    [&seen[0], &seen[seen.len() - 1]].map(Clone::clone)
}

#[test]
fn oauth_sends_what_java_sends_with_and_without_form_encoding() {
    let options = r#"clientId="my app" clientSecret="hush+/~*:é" scope="kafka" extension_logicalCluster="lkc-1""#
        .replace('é', "\\u00e9");
    let sent = ["", "sasl.oauthbearer.header.urlencode=true"].map(|more| {
        let [javas, ours] = both_ask_for_a_token("encoded", &options, more, "");
        assert_eq!((ours.header("authorization"), form(&ours)), (javas.header("authorization"), form(&javas)));
        ours.header("authorization").unwrap().to_owned()
    });
    assert_ne!(sent[0], sent[1]);
}

#[test]
fn assertion_from_a_file_is_sent_as_java_sends_it() {
    let mount = Mount::of(&[("assertion", &granted("pod"))]);
    let more = format!("sasl.oauthbearer.assertion.file={}\nsasl.oauthbearer.scope=kafka\n", mount.path("assertion"));
    let grant = format!("sasl.oauthbearer.jwt.retriever.class={KAFKAS}.oauthbearer.JwtBearerJwtRetriever");

    for how in ["sasl.oauthbearer.client.credentials.client.id=app", &grant] {
        let [javas, ours] = both_ask_for_a_token("asserted", "", &(more.clone() + how), &mount.path("assertion"));
        assert_eq!(form(&ours), form(&javas));
    }
}

#[test]
fn iam_under_both_of_its_mechanisms() {
    const AWS: &str = "software.amazon.msk.auth.iam";
    for login in [
        format!(
            "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config={AWS}.IAMLoginModule required;\n\
             sasl.client.callback.handler.class={AWS}.IAMClientCallbackHandler\n"
        ),
        format!(
            "sasl.mechanism=OAUTHBEARER\nsasl.jaas.config={KAFKAS}.oauthbearer.OAuthBearerLoginModule required;\n\
             sasl.login.callback.handler.class={AWS}.IAMOAuthBearerLoginCallbackHandler\n"
        ),
    ] {
        both_read("CLOUDTLS", "JAVA", format!("security.protocol=SASL_SSL\n{login}{}", trusting("trust.jks")), &[]);
    }
}

#[test]
fn what_would_change_safety_is_refused_with_its_cause() {
    let wrong_password = format!("ssl.keystore.location={}\nssl.keystore.password=hush", store("key.jks"));
    for (line, cause) in [
        ("interceptor.classes=com.shop.Decrypter", "decrypt"),
        ("auto.offset.reset=none", "--on-out-of-range stop"),
        ("sasl.login.callback.handler.class=com.shop.Tokens", "Java code"),
        ("sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required password=\"hush\";", "login module"),
        ("ssl.truststore.location=absent.jks", "absent.jks"),
        ("ssl.enabled.protocols=TLSv1.3,", "1.2 cannot be turned off"),
        (&wrong_password, "password"),
    ] {
        let mount = Mount::of(&[("properties", &format!("security.protocol=SSL\n{line}\n"))]);
        let complaint = refused_start(&["--kafka-config", &mount.path("properties")]);
        assert_says(&complaint, &[cause]);
        assert_hides(&complaint, &["hush"]);
    }
}

#[test]
fn security_that_has_only_a_prefix_is_not_passed_over() {
    let mount = Mount::of(&[("properties", "consumer.security.protocol=SSL\nkey.deserializer=X\n")]);

    assert_says(&refused_start(&["--kafka-config", &mount.path("properties")]), &["drop the prefix"]);
}
