//! Dapr's routing rules, which are expressions in CEL over the event.

use std::collections::HashMap;

use cel::{Context, Program};
use serde_json::Value;

use crate::decode::on_stack;

/// Real ones have a line or two.
const MAX_RULE_BYTES: usize = 4096;
/// The parser allows 96 levels, and takes over 100 KB for each in a build that is not optimised.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// The first that matches counts. One with no expression always does.
pub struct Rules(Vec<(Option<Program>, String)>);

impl Rules {
    /// From each rule's expression and path.
    pub fn compile(rules: impl Iterator<Item = (String, String)>) -> Result<Self, String> {
        let compile = |(text, path): (String, String)| match text.trim() {
            "" => Ok((None, path)),
            _ if text.len() > MAX_RULE_BYTES => {
                Err(format!("the rule for {path} is longer than {MAX_RULE_BYTES} bytes"))
            }
            text => match on_stack(PARSER_STACK_BYTES, || Program::compile(text)).map_err(|error| error.to_string())? {
                Ok(program) => Ok((Some(program), path)),
                Err(error) => Err(format!("the rule for {path} is not valid CEL: {error}")),
            },
        };
        rules.map(compile).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn path_for(&self, event: &[u8]) -> Result<Option<&str>, String> {
        if let Some((None, path)) = self.0.first() {
            return Ok(Some(path));
        }
        let mut context = Context::default();
        context.add_variable_from_value("event", of_json(serde_json::from_slice(event).map_err(|it| it.to_string())?));
        for (program, path) in &self.0 {
            match program.as_ref().map(|program| program.execute(&context)) {
                None | Some(Ok(cel::Value::Bool(true))) => return Ok(Some(path)),
                Some(Ok(cel::Value::Bool(false))) => {}
                Some(Ok(_)) => return Err(format!("the one for {path} gives neither true nor false")),
                Some(Err(error)) => return Err(format!("the one for {path}: {error}")),
            }
        }
        Ok(None)
    }
}

/// Every number is a double, as it is in Dapr.
fn of_json(value: Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) => number.as_f64().unwrap_or(f64::NAN).into(),
        Value::String(text) => text.into(),
        Value::Array(values) => values.into_iter().map(of_json).collect::<Vec<_>>().into(),
        Value::Object(members) => {
            members.into_iter().map(|(name, value)| (name, of_json(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(rule: &str) -> Result<bool, String> {
        let event = br#"{"type": "deposit", "data": {"amount": 20000, "important": true, "tags": ["a", "b"]}}"#;
        Ok(Rules::compile([(rule.into(), "/it".into())].into_iter())?.path_for(event)?.is_some())
    }

    #[test]
    fn the_kinds_of_rule_in_daprs_manual_work() {
        for rule in [
            r#"event.type == "deposit""#,
            r#"event.type == "deposit" && int(event.data.amount) > 10000"#,
            "event.data.amount > 10000 && event.data.amount * 2.0 == 40000.0",
            "has(event.data.important) && event.data.important == true",
            r#"event.type.startsWith('dep') && event.type.matches("^d.*t$") && 'a' in event.data.tags"#,
        ] {
            assert_eq!(holds(rule), Ok(true), "{rule}");
        }
        assert_eq!(holds("has(event.data.absent) && event.data.absent == 1"), Ok(false));
    }

    #[test]
    fn a_wrong_rule_is_an_error() {
        let deep = format!("{}true{}", "(".repeat(2000), ")".repeat(2000));
        for rule in ["event.type ==", "event.type", "event.absent == 1", "1 / 0 == 1", "\"", "a.b(", &deep] {
            assert!(holds(rule).is_err(), "{rule}");
        }
    }
}
