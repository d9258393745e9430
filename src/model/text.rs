//! Text for people. What comes from others is kept from acting on a terminal or a shell.

use std::time::Duration;

/// A control character, or one that reorders text.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces what is unprintable by its escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

/// As one word of a shell. What a terminal or a browser would not show or copy as it is becomes an escape.
pub fn quoted(word: &str) -> String {
    let needs_escape = |c: char| is_unprintable(c) || c.is_whitespace() && c != ' ';
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c)) {
        word.into()
    } else if word.contains(needs_escape) {
        let escape =
            |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("\\{byte:03o}") };
        format!("$'{}'", word.bytes().map(escape).collect::<String>())
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// In its two largest units, such as `40m 12s` or `2days 3h`.
pub fn rough(duration: Duration) -> String {
    let whole = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// For the time of a request, such as `0.4 ms` or `2.5 s`.
pub fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    if seconds < 1.0 { format!("{:.1} ms", seconds * 1000.0) } else { format!("{seconds:.1} s") }
}
