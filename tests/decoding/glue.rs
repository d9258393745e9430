//! AWS Glue's registry, with records that AWS's own serializer has written.

use std::{path::Path, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};

use super::*;
use crate::support::{
    endpoint::{App, Reply},
    kafka::{QUICK_JVM, Tethered, installed},
};

static CASES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/decoding/GlueWriter.java");
    let mut java = Tethered::command("java");
    java.args(QUICK_JVM).arg("-Dfile.encoding=UTF-8").arg("-cp").arg(installed("aws/libs").join("*")).arg(source);
    Process::run(&mut java, 0).stdout().lines().map(|line| parse(line.as_bytes())).collect()
});

fn written() -> Topic {
    Topic::holding(CASES.iter().map(|case| Entry::of(STANDARD.decode(case["bytes"].as_str().unwrap()).unwrap())))
}

fn asking(glue: &App) -> Sidecar {
    let url = glue.url().replace("/in", "");
    let flags = ["--schema-registry", &url, "--schema-registry-framing", "glue", "-X", "aws.region=eu-west-1"];
    let keys = [("AWS_ACCESS_KEY_ID", "KEY"), ("AWS_SECRET_ACCESS_KEY", "hush"), ("AWS_SESSION_TOKEN", "hush-session")];
    Sidecar::launch(serve_command(&broker().address()).args(flags).envs(keys))
}

#[test]
fn avro_json_and_protobuf_are_decoded_packed_or_not() {
    let topic = written();
    let glue = App::start(|seen| {
        let is_asked = |case: &&Value| case["answer"]["SchemaVersionId"] == seen.json()["SchemaVersionId"];
        Reply::json(CASES.iter().find(is_asked).unwrap()["answer"].clone())
    });

    let values = tailed(&asking(&glue), &topic);

    assert_eq!(values.len(), 12);
    for (value, case) in values.iter().zip(&*CASES) {
        let (name, expected) = case["expected"].as_object().unwrap().iter().next().unwrap();
        assert_eq!(&value[name], expected, "{value} of {case}");
    }
    let request = &glue.posts()[0];
    assert_eq!(request.header("x-amz-target"), Some("AWSGlue.GetSchemaVersion"));
    assert_says(request.header("authorization").unwrap(), "/eu-west-1/glue/aws4_request");
}

#[test]
fn missing_right_holds_the_records_and_is_named() {
    let refusal = json!({"__type": "AccessDeniedException", "Message": "the token was hush-session"}).to_string();
    let (topic, glue) = (written(), App::start(move |_| Reply::new(400, &[], &refusal)));
    let sidecar = asking(&glue);

    let mut stream = sidecar.attach(topic.subscribe_decoded());

    let notice = stream.await_notice(UNAVAILABLE).message;
    assert_says(&notice, "glue:GetSchemaVersion");
    stream.assert_no_batch();
    assert!(!(notice + &sidecar.process.stderr()).contains("hush"));
}
