//! Which topics a subscription reads.

use std::{collections::BTreeSet, fmt, sync::Arc};

use regex::bytes::{Regex, RegexBuilder};

/// No pattern matches these, as in Kafka's Java client.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];
/// A compiled pattern of the longest allowed length fits many times over, and a hostile one is refused at once.
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Selection {
    Named(BTreeSet<Arc<str>>),
    Pattern { text: Arc<str>, whole: Regex },
}

impl Selection {
    pub fn pattern(text: &str) -> Result<Self, regex::Error> {
        // Topics' names are ASCII, and Unicode's classes would make `\w{1,249}` too large.
        let compile =
            |text: &str| RegexBuilder::new(text).unicode(false).size_limit(MAX_COMPILED_PATTERN_BYTES).build();
        // On its own first, or `a)|(b` would break out of the anchors.
        compile(text)?;
        Ok(Self::Pattern { text: text.into(), whole: compile(&format!("^(?:{text})$"))? })
    }

    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(topic),
            Self::Pattern { whole, .. } => whole.is_match(topic.as_bytes()) && !is_internal(topic),
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => f.write_str(&Vec::from_iter(names.iter().cloned()).join(", ")),
            Self::Pattern { text, .. } => write!(f, "/{text}/"),
        }
    }
}

pub fn is_internal(topic: &str) -> bool {
    INTERNAL_TOPICS.contains(&topic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_and_no_internal_topic() {
        let matches = |pattern, topic| Selection::pattern(pattern).unwrap().includes(topic);
        assert!(
            matches("a|orders", "orders") && matches(r"^orders\.\d+$", "orders.12") && matches("(?i)ORDERS", "orders")
        );
        assert!(!matches("a|orders", "orders.x") && !matches("a|orders", "ab") && !matches(".*", "__consumer_offsets"));
        assert!(matches(r"[\w.-]{1,249}", "orders"));
        assert!(Selection::pattern("a)|(b").is_err() && Selection::pattern("((a{1000}){1000}){1000}").is_err());
    }
}
