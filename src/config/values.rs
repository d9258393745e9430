//! Kinds of value that several settings share. An error says what to give.

use std::{os::unix::fs::FileTypeExt, path::PathBuf, time::Duration};

use reqwest::Url;

use crate::secret::read_bytes;

const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

/// One of some words, in any letter case.
pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let (last, others) = names.split_last().expect("there are choices");
            format!("give {} or {last}", others.join(", "))
        })
    }
}

/// Of a file that can be read.
pub fn path(text: &str) -> Result<PathBuf, String> {
    if std::fs::metadata(text).is_ok_and(|found| found.file_type().is_fifo()) {
        return Err("it is read more than once, which a pipe does not allow; give a file".into());
    }
    read_bytes(text.as_ref()).map(|_| text.into())
}

pub fn duration(text: &str, min: Duration) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if (min..=MAX_DURATION).contains(&duration) => Ok(duration),
        Ok(_) => Err(format!("give {} to 24h", humantime::format_duration(min))),
        Err(_) => Err("give a duration with its unit, such as 500ms or 10s".into()),
    }
}

pub fn url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| "give a URL that starts with http:// or https://".into())
}

/// Checks a secret.
pub fn login(text: &str) -> Result<(), String> {
    if text.contains(':') { Ok(()) } else { Err("give user:password".into()) }
}

/// Checks a secret that goes into a header.
pub fn token(text: &str) -> Result<(), String> {
    let fits = !text.trim().is_empty() && text.chars().all(|c| c == ' ' || c.is_ascii_graphic());
    if fits { Ok(()) } else { Err("give a token of printable ASCII, on one line".into()) }
}
