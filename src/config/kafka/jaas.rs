//! The value of `sasl.jaas.config`. Kafka reads it with Java's `StreamTokenizer`, whose rules these are.

use std::{collections::BTreeMap, iter::Peekable, str::Chars};

const FORM: &str = "give one login module, as in: NAME required username=\"a\" password=\"b\";";

pub struct Jaas {
    /// Without its package.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq, Eq)]
enum Token {
    Text(String),
    Sign(char),
}

/// The error repeats nothing of the text.
pub fn parse(text: &str) -> Result<Jaas, String> {
    let tokens = tokens(text);
    let [Token::Text(module), Token::Text(flag), options @ .., Token::Sign(';')] = &tokens[..] else {
        return Err(FORM.into());
    };
    let is_flag = ["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase());
    let option = |tokens: &[Token]| match tokens {
        [Token::Text(key), Token::Sign('='), Token::Text(value)] => Some((key.clone(), value.clone())),
        _ => None,
    };
    let options = options.chunks(3).map(option).collect::<Option<_>>().filter(|_| is_flag).ok_or(FORM)?;
    Ok(Jaas { module: module.rsplit('.').next().unwrap_or_default().into(), options })
}

fn tokens(text: &str) -> Vec<Token> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-_$.".contains(c) || c >= '\u{a0}';
    let (mut tokens, mut chars) = (Vec::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\0'..=' ' => {}
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, c))),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().is_some_and(|c| c != '*' || chars.next_if_eq(&'/').is_none()) {}
            }
            '/' => while chars.next_if(|c| !matches!(c, '\r' | '\n')).is_some() {},
            _ if is_word(c) => {
                let rest = std::iter::from_fn(|| chars.next_if(|&c| is_word(c)));
                tokens.push(Token::Text([c].into_iter().chain(rest).collect()));
            }
            _ => tokens.push(Token::Sign(c)),
        }
    }
    tokens
}

fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> String {
    let mut text = String::new();
    while let Some(c) = chars.next().filter(|&c| c != quote && c != '\n' && c != '\r') {
        let Some(escaped) = chars.next_if(|_| c == '\\') else {
            text.push(c);
            continue;
        };
        text.push(match escaped {
            '0'..='7' => {
                let more =
                    std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8))).take(if escaped <= '3' { 2 } else { 1 });
                char::from([escaped].into_iter().chain(more).fold(0, |code, digit| code * 8 + (digit as u8 - b'0')))
            }
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            other => other,
        });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_quoted_in_either_way_or_not_at_all() {
        let jaas = parse(r#"a.b.M Required /* ; */ u=$x.y-z p = 'a"b\'\\\101;//' q="" ; // end"#).unwrap();
        let options: Vec<_> = jaas.options.iter().map(|(key, value)| (&**key, &**value)).collect();
        assert_eq!((&*jaas.module, options), ("M", vec![("p", "a\"b'\\A;//"), ("q", ""), ("u", "$x.y-z")]));
    }

    #[test]
    fn what_kafka_refuses_is_refused() {
        for text in [
            "",
            "M required a=b",
            "M a=b;",
            "M needed;",
            "M required a;",
            "M required a=\"b;",
            "M required; N required;",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
