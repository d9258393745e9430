//! Passwords and tokens. One that is in a file is read at each use, so that it can be replaced while we run.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

#[derive(Clone)]
pub enum Secret {
    Given(String),
    File(PathBuf),
}

impl Secret {
    /// The error names the file, and nothing that is in it.
    pub fn read(&self) -> Result<String, String> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::File(path) => match read_file(path)?.trim_end_matches(['\r', '\n']) {
                "" => Err(format!("{} is empty", path.display())),
                secret => Ok(secret.into()),
            },
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// One on each line, but for blank lines and `#` comments.
pub fn tokens(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The text of a file, without a byte-order mark.
pub fn read_file(path: &Path) -> Result<String, String> {
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_comment_is_no_token() {
        assert_eq!(super::tokens("# tokens\r\n old \r\n\nnew").collect::<Vec<_>>(), ["old", "new"]);
    }
}
