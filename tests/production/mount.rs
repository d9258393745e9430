//! Files as a kubelet mounts them: links through `..data`, which one rename points at a new folder.

use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;

pub struct Mount(TempDir);

impl Mount {
    /// Names and contents.
    pub fn of(files: &[(&str, &str)]) -> Self {
        let mount = Self(TempDir::new().unwrap());
        mount.swap(files);
        for (name, _) in files {
            symlink(format!("..data/{name}"), mount.path(name)).unwrap();
        }
        mount
    }

    /// Replaces all the files at once.
    pub fn swap(&self, files: &[(&str, &str)]) {
        let folder = TempDir::new_in(&self.0).unwrap().keep();
        for (name, text) in files {
            fs::write(folder.join(name), text).unwrap();
        }
        symlink(folder, self.path("..next")).unwrap();
        fs::rename(self.path("..next"), self.path("..data")).unwrap();
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }
}
