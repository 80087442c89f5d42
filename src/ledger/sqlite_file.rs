//! The file of a SQLite ledger. Once it is deleted, its open connections go on committing to a file that nobody can
//! open again, so each use of a connection asks whether the file is still the same.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(super) struct SqliteFile {
    path: PathBuf,
    seen: Mutex<Option<Seen>>,
}

/// The file that was last found at the path.
struct Seen {
    inode: u64,
    since: Instant,
}

impl SqliteFile {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: std::path::absolute(path)?,
            seen: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A file beside it, such as `ledger.db-wal`.
    pub fn sibling(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.path.try_exists(), Ok(false))
    }

    /// Whether a connection of this age leads to the file that is at the path now.
    pub fn has_been_there_for(&self, age: Duration) -> bool {
        self.look().is_some_and(|since| since.elapsed() >= age)
    }

    /// When the present file was first seen. None if there is none.
    fn look(&self) -> Option<Instant> {
        let inode = fs::metadata(&self.path).map(|metadata| metadata.ino()).ok();
        let mut seen = self.seen.lock();
        if seen.as_ref().map(|seen| seen.inode) != inode {
            let since = Instant::now();
            *seen = inode.map(|inode| Seen { inode, since });
        }
        seen.as_ref().map(|seen| seen.since)
    }

    /// Keeps other processes from replacing the file, until the result is dropped. None if one of them has the lock.
    pub fn try_lock(&self) -> io::Result<Option<fs::File>> {
        self.create_folder()?;
        let lock = fs::File::create(self.sibling(".lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    fn create_folder(&self) -> io::Result<()> {
        fs::create_dir_all(self.path.parent().unwrap_or(&self.path))
    }

    /// Makes an empty file and its folder, unless there is a file.
    pub fn create(&self) -> io::Result<()> {
        self.create_folder()?;
        // Closing a file ends every lock that this process has on it, so one that exists must not be opened.
        if self.is_missing() {
            unless(ErrorKind::AlreadyExists, fs::File::create_new(&self.path).map(drop))?;
        }
        self.look();
        Ok(())
    }

    /// Removes the write-ahead log and its index, which would be taken for those of the next file at the path.
    pub fn remove_log(&self) -> io::Result<()> {
        unless(ErrorKind::NotFound, fs::remove_file(self.sibling("-wal")))?;
        unless(ErrorKind::NotFound, fs::remove_file(self.sibling("-shm")))
    }

    pub fn remove(&self) -> io::Result<()> {
        unless(ErrorKind::NotFound, fs::remove_file(&self.path))?;
        self.remove_log()
    }
}

fn unless(harmless: ErrorKind, outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == harmless => Ok(()),
        other => other,
    }
}
