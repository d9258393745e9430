//! Which schemas compile, and how their messages are found.

use super::*;
use crate::decode::protobuf::imports;

#[test]
fn comments_strings_options_and_ranges_do_not_matter() {
    let braces = "{".repeat(500);
    let text = format!(
        r#"// {braces}
        syntax = "proto2"; /* {braces} */ option (o) = {{ a: "{braces} \" ; //" b {{ c: [1, -inf] }} d <e: 1.5f> }};
        message A {{
            extensions 100 [declaration = {{ number: 100, type: ".B" }}], 200 to max [verification = UNVERIFIED];
            reserved 7, 8 to 9; reserved "old";
            repeated int32 packed = 1 [(x).y = {{ packed: false }}, packed = true, json_name = "]"];
            repeated int32 loose = 2 [(packed) = true];
            optional service e = 3 [default = extensions];
            enum service {{ option allow_alias = true; extensions = 0; other = 0 [deprecated = true]; reserved -2; }}
        }}
        service S {{ rpc Call(A) returns (stream A) {{ option (http) = {{ get: "/{{id}}" }}; }} }}"#
    );
    assert_both_ways(&plan(&text), &[10, 1, 5, 16, 6, 24, 0], r#"{"packed":[5],"loose":[6],"e":"extensions"}"#);
}

#[test]
fn error_names_the_place_or_the_type() {
    let refusal = |text| plan_with(text, &[("b.proto", "/* é */\nmessage {")]).err().unwrap();
    assert!(refusal(r#"import "b.proto";"#).starts_with("b.proto:2:9: expected an identifier"));
    assert_eq!(refusal("message A { optional B b = 1; }"), "the type B of A.b is not defined, in the schema");
    assert_eq!(
        refusal("message A { optional bool a = 1; optional bool b = 1; }"),
        "A has two fields with the number 1"
    );
    let entry = "message E { option map_entry = true; optional E key = 1; optional int32 value = 2; }";
    assert_eq!(refusal(entry), "the map entry E is malformed");
}

#[test]
fn deep_or_long_text_is_refused() {
    assert!(plan_with(&"message A {".repeat(20_000), &[]).is_err_and(|cause| cause.contains("recursion limit")));
    let package = format!("package {}a;", "a.".repeat(20_000));
    assert!(plan_with(&package, &[]).is_err_and(|cause| cause.contains("limit of 1024 bytes")));
}

#[test]
fn descriptors_share_one_limit_on_memory() {
    // In Base64, each repetition is three empty messages.
    let (crowded, padding) = ("IgAiACIA".repeat(10_000), " ".repeat(8 << 20));
    let refusal = plan_with(r#"import "a.proto";"#, &[("a.proto", &crowded), ("b.proto", &padding)]).err().unwrap();
    assert_eq!(refusal, "a.proto passes its share of the 256 MiB that a schema may take");
}

#[test]
fn damaged_text_gives_a_plan_or_an_error() {
    let text =
        format!(r#"{EVERYTHING} /* é */ option (a) = {{ b: "\"é" }}; message B {{ bool b = 1 [packed = true]; }}"#);
    let rng = &mut fastrand::Rng::with_seed(1);
    let texts = (0..300).map(|_| String::from_utf8_lossy(&damage(text.as_bytes(), rng)).into_owned());
    assert!((1..300).contains(&texts.filter(|text| plan_with(text, &[]).is_ok()).count()));
}

#[test]
fn every_file_sees_the_one_version_of_an_import() {
    let text =
        r#"syntax = "proto3"; import "line.proto"; import "money.proto"; message A { Money total = 1; Line l = 2; }"#;
    let line = r#"syntax = "proto3"; import "money.proto"; message Line { Money price = 1; }"#;
    let money = r#"syntax = "proto3"; message Money { int32 cents = 1; string currency = 2; }"#;
    let plan = plan_with(text, &[("line.proto", line), ("money.proto", money)]).unwrap();
    assert_both_ways(&plan, &delimited(1, b"\x08\x07\x12\x03EUR"), r#"{"total":{"cents":7,"currency":"EUR"}}"#);
}

#[test]
fn type_of_a_file_that_is_not_imported_does_not_hide_one_that_is() {
    let text = r#"package a.b; import "outer.proto"; message A { optional T t = 1; }"#;
    let outer = r#"package a; import "inner.proto"; message T { optional int32 outer = 1; }"#;
    let inner = "package a.b; message T { optional int32 inner = 1; }";
    let plan = plan_with(text, &[("inner.proto", inner), ("outer.proto", outer)]).unwrap();
    assert_both_ways(&plan, &[10, 2, 8, 1], r#"{"t":{"outer":1}}"#);
}

#[test]
fn schema_that_is_only_a_public_import_has_the_messages_of_that_file() {
    let order = "message First {} message Order { optional int32 id = 1; }";
    let plan = plan_with(r#"import public "order.proto";"#, &[("order.proto", order)]).unwrap();
    let mut indexes = Vec::new();
    plan.write_indexes(plan.message(Some("Order")).unwrap(), &mut indexes).unwrap();
    assert_eq!((indexes, plan.message(None)), (vec![2, 2], plan.message(Some("First"))));

    let cycle = r#"import public "self.proto";"#;
    assert!(plan_with(cycle, &[("self.proto", cycle)]).unwrap().message(None).is_err());
}

#[test]
fn built_in_imports_need_no_reference() {
    let text = r#"syntax = "proto3"; import "confluent/types/decimal.proto"; import "google/type/date.proto";
        import "google/protobuf/go_features.proto"; import "google/protobuf/any.proto"; import public "own.proto";
        message A { confluent.type.Decimal d = 1; }"#;
    assert_eq!(imports(text).unwrap(), ["own.proto"]);
    assert_both_ways(&plan(text), &[10, 2, 24, 2], r#"{"d":{"value":"","precision":0,"scale":2}}"#);
}

#[test]
fn well_known_type_with_other_fields_is_an_ordinary_message() {
    for name in ["Value", "Any", "Timestamp", "Duration", "FieldMask", "Struct", "Int32Value"] {
        let text =
            r#"syntax = "proto3"; package google.protobuf; message NAME { int32 a = 1; repeated string b = 2; }"#;
        assert_both_ways(&plan(&text.replace("NAME", name)), &[8, 1, 18, 0], r#"{"a":1,"b":[""]}"#);
    }
}

#[test]
fn message_is_found_by_its_full_or_short_name_in_any_file_and_gives_its_indexes() {
    let text = r#"package p; import "google/type/date.proto"; message A {}
        message B { map<string, int32> m = 1; message A {} message Date {} }"#;
    let plan = plan_with(text, &[("other.proto", "package q; message Other {}")]).unwrap();
    let indexes = |name| {
        let mut out = Vec::new();
        plan.write_indexes(plan.message(name)?, &mut out).map(|()| out)
    };
    assert_eq!(indexes(None).unwrap(), [0]);
    assert_eq!(indexes(Some(".p.B")).unwrap(), [2, 2]);
    assert_eq!(indexes(Some("B.A")).unwrap(), [4, 2, 0]);
    assert_eq!(indexes(Some("Date")).unwrap(), [4, 2, 2]);
    assert!(indexes(Some("Other")).unwrap_err().starts_with("q.Other is not declared in the schema's own file"));
    assert_eq!(indexes(Some("A")).unwrap_err(), r#"several messages are named "A"; choose one of p.A, p.B.A"#);
    assert!(indexes(Some("C")).unwrap_err().ends_with("choose one of p.A, p.B, p.B.A, p.B.Date, q.Other"));
}

#[test]
fn nested_message_after_a_map_is_found_whichever_way_its_serializer_counts() {
    let text = r#"syntax = "proto3"; message Outer { map<string, int32> m = 1;
        message Paid { int32 cents = 1; } message Sent { string carrier = 1; } }"#;
    let (schema, paid, sent) = (super::compile("PROTOBUF", text), [8, 7], delimited(1, b"post"));

    for (index, payload, json) in [
        (0, &paid[..], r#"{"cents":7}"#),
        (1, &paid, r#"{"cents":7}"#),
        (1, &sent, r#"{"carrier":"post"}"#),
        (2, &sent, r#"{"carrier":"post"}"#),
    ] {
        assert_eq!(super::decode(&schema, &[&[4, 0, index * 2], payload].concat()).unwrap(), json);
    }
}
