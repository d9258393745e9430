//! librdkafka's properties as users give them: which may stand, and what a misspelt one was meant to be.

use rdkafka::ClientConfig;

use super::{Error, client::is_true, native};

/// We serve these ourselves, and librdkafka never sees them.
pub const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
pub const UNSECURED_TOKENS: &str = "enable.sasl.oauthbearer.unsecure.jwt";
pub const METHOD: &str = "sasl.oauthbearer.method";
pub const OURS: [&str; 20] = [
    UNSECURED_TOKENS,
    "sasl.oauthbearer.config",
    METHOD,
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.audience",
    "sasl.oauthbearer.extensions",
    TOKEN_URL,
    "sasl.oauthbearer.assertion.file",
    "sasl.oauthbearer.grant.type",
    "sasl.oauthbearer.header.urlencode",
    "https.ca.location",
    "aws.region",
    "aws.profile",
    "aws.role.arn",
    "aws.role.session.name",
    "aws.role.external.id",
    "aws.sts.region",
    "google.principal",
];

/// Those that have no default, which librdkafka's own list leaves out.
const UNLISTED: [&str; 11] = [
    "bootstrap.servers",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "client.rack",
];

/// Why a user may not set a property, by each of librdkafka's names for it.
fn reserved(key: &str) -> Option<&'static str> {
    Some(match key.strip_prefix("topic.").unwrap_or(key) {
        "bootstrap.servers" | "metadata.broker.list" => "use --brokers",
        "group.protocol" => "use --group-protocol",
        "group.instance.id" => "use --instance-id",
        "group.id" => "clients name the group in their subscription",
        "auto.offset.reset" => "clients choose with `start` in their subscription",
        "enable.auto.commit" | "auto.commit.enable" | "enable.auto.offset.store" | "enable.partition.eof" => {
            "commits follow acks, and this would break that"
        }
        "enable.idempotence" | "acks" | "request.required.acks" | "transactional.id" | "delivery.report.only.error" => {
            "a record is written only when all replicas confirm it, and this would break that"
        }
        _ => return None,
    })
}

/// Why a property cannot mean the same to librdkafka and to the connections by which we fetch.
fn one_sided(key: &str, value: &str) -> Option<&'static str> {
    Some(match key {
        "ssl.engine.location" | "ssl.engine.id" => "they load no OpenSSL engine; use ssl.providers",
        "plugin.library.paths" => "they load no plugin",
        "topic.blacklist" => "they hide no topic; narrow the subscription instead",
        "api.version.request" if !is_true(value) => "they always ask a broker for its versions; leave it out",
        "client.dns.lookup" if !value.trim().eq_ignore_ascii_case("use_all_dns_ips") => {
            "they look up no canonical names; list those in --brokers"
        }
        _ => return None,
    })
}

/// Whether the property may stand, on its own. The error shows nothing of a value that may be secret.
pub fn check(key: &str, value: &str) -> Result<(), String> {
    check_among(key, value, std::iter::empty())
}

/// As `check`. If the key is unknown, it may be a slip for one of the `others` too.
pub fn check_among(key: &str, value: &str, others: impl Iterator<Item = &'static str>) -> Result<(), String> {
    let agrees = [("acks", "all"), ("acks", "-1"), ("enable.idempotence", "true"), ("enable.auto.commit", "false")];
    if OURS.contains(&key) || agrees.contains(&(key, &value.to_lowercase())) {
        return Ok(());
    }
    if let Some(reason) = reserved(key) {
        return Err(format!("cannot be set; {reason}"));
    }
    if let Some(reason) = one_sided(key, value) {
        return Err(format!("it would not apply to the connections that fetch, since {reason}"));
    }
    match refusal(key, value) {
        Some(text) if text.starts_with(UNKNOWN) => {
            Err(format!("no such property; the nearest is {}", nearest(key, others).1))
        }
        Some(text) => Err(text),
        None => Ok(()),
    }
}

const UNKNOWN: &str = "No such configuration property";

fn refusal(key: &str, value: &str) -> Option<String> {
    ClientConfig::new().set(key, value).create_native_config().err().map(|error| Error::from(error).text)
}

/// With how far it is from the key.
fn nearest(key: &str, others: impl Iterator<Item = &'static str>) -> (usize, String) {
    let known =
        native::property_names().into_iter().chain(OURS.into_iter().chain(UNLISTED).chain(others).map(String::from));
    known.map(|known| (strsim::damerau_levenshtein(&known, &key.to_lowercase()), known)).min().unwrap_or_default()
}

pub fn is_known(key: &str) -> bool {
    OURS.contains(&key) || !refusal(key, "").is_some_and(|text| text.starts_with(UNKNOWN))
}

/// Whether the key is some other program's: it is unknown, no slip for a known one, and not about security.
pub fn is_foreign(key: &str, others: impl Iterator<Item = &'static str>) -> bool {
    !["ssl.", "sasl.", "security."].iter().any(|start| key.starts_with(start))
        && !is_known(key)
        && nearest(key, others).0 > 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_turns_auto_commit_on() {
        for key in ["enable.auto.commit", "auto.commit.enable", "topic.auto.commit.enable", "topic.auto.offset.reset"] {
            assert!(check(key, "true").unwrap_err().starts_with("cannot be set"), "{key}");
        }
    }

    #[test]
    fn a_property_that_only_librdkafka_would_obey_is_refused() {
        for (key, value) in [("ssl.engine.location", "x.so"), ("topic.blacklist", "a"), ("api.version.request", "0")] {
            assert!(check(key, value).unwrap_err().contains("the connections that fetch"), "{key}");
        }
        assert_eq!([check("api.version.request", "True"), check("queued.min.messages", "4000")], [Ok(()), Ok(())]);
    }

    #[test]
    fn a_value_that_agrees_with_ours_may_be_in_any_case() {
        assert_eq!([check("acks", "ALL"), check("enable.auto.commit", "False")], [Ok(()), Ok(())]);
    }

    #[test]
    fn an_unknown_property_names_the_nearest() {
        for (typed, meant) in [("sasl.pasword", "sasl.password"), ("Security.Protocol", "security.protocol")] {
            assert!(check(typed, "x").unwrap_err().ends_with(meant));
        }
    }
}
