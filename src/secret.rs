//! Passwords and tokens. One that is in a file is read at each use, so that it can be replaced while we run.

use std::{
    fmt, fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::Semaphore;

use crate::jobs::blocking;

/// A burst of calls, or a file system that hangs, must not take the threads that decoding and lookups need too.
static READERS: Semaphore = Semaphore::const_new(8);

#[derive(Clone)]
pub enum Secret {
    Given(String),
    File(PathBuf),
    /// From other secrets, or from a part of a file.
    Computed(Arc<dyn Fn() -> Result<String, String> + Send + Sync>),
}

impl Secret {
    pub fn computed(read: impl Fn() -> Result<String, String> + Send + Sync + 'static) -> Self {
        Self::Computed(Arc::new(read))
    }

    pub fn map(&self, change: impl Fn(String) -> Result<String, String> + Send + Sync + 'static) -> Self {
        let source = self.clone();
        Self::computed(move || source.read().and_then(&change))
    }

    /// Like `read`, for code that runs on a runtime's thread.
    pub async fn load(&self) -> Result<String, String> {
        if let Self::Given(secret) = self {
            return Ok(secret.clone());
        }
        let secret = self.clone();
        off_thread(move || secret.read()).await
    }

    /// It blocks. The error names the file, and nothing that is in it.
    pub fn read(&self) -> Result<String, String> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::Computed(read) => read(),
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

/// Runs work that reads files on another thread, so that a slow file system holds up only those who need the files.
pub async fn off_thread<T: Send + 'static>(read: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = READERS.acquire().await.expect("it is never closed");
    let work = move || {
        // The thread keeps the permit, since it goes on when the caller has given up.
        let _permit = permit;
        read()
    };
    blocking(work).await
}

/// The text of a file, without a byte-order mark.
pub fn read_file(path: &Path) -> Result<String, String> {
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// As `read_file`, for one that a person wrote. What is not UTF-8 is in a comment, or the parser refuses it.
pub fn read_text(path: &Path) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&read_bytes(path)?).into())
}

/// Without a byte-order mark. If an editor on Windows has saved the file as UTF-16, they are UTF-8.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let decoded = fs::File::open(path).map(|file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let bytes = decoded.and_then(|mut decoded| {
        let mut bytes = Vec::new();
        decoded.read_to_end(&mut bytes).map(|_| bytes)
    });
    bytes.map_err(|error| format!("cannot read {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_comment_is_no_token() {
        assert_eq!(super::tokens("# tokens\r\n old \r\n\nnew").collect::<Vec<_>>(), ["old", "new"]);
    }
}
