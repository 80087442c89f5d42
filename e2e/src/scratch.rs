//! Temporary directories that are removed even when their owner is killed.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::process::Watchdog;

/// When the owner was killed, its children are being killed too, and one that still writes can spoil the first try.
const REMOVE: &str = r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;

/// A temporary directory. With `E2E_KEEP` set, it is left in place.
pub struct Scratch {
    path: PathBuf,
    _remover: Option<Watchdog>,
}

impl Scratch {
    pub fn new(purpose: &str) -> Self {
        let dir = tempfile::Builder::new().prefix(&format!("e2e-{purpose}-")).tempdir();
        let path = dir.expect("cannot create a temporary directory").keep();
        let remover = if env::var_os("E2E_KEEP").is_some() {
            eprintln!("keeping {}", path.display());
            None
        } else {
            Some(Watchdog::arm(REMOVE, &[path.as_os_str()]))
        };
        Self {
            path,
            _remover: remover,
        }
    }

    /// Writes a file, with any directories above it, and returns its full path. No reader sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.path))?;
            let draft = tempfile::NamedTempFile::new_in(&self.path)?;
            fs::write(&draft, content)?;
            draft.into_temp_path().persist(&path).map_err(std::io::Error::from)
        };
        write().unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    /// Creates a directory and returns its full path.
    pub fn folder(&self, name: &str) -> PathBuf {
        let path = self.path.join(name);
        fs::create_dir_all(&path).unwrap_or_else(|error| panic!("cannot create {}: {error}", path.display()));
        path
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}
