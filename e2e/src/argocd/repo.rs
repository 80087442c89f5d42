//! A git repository that Argo CD reads from disk.

use std::process::Command;

use serde_json::Value;

use crate::{Scratch, run};

/// A repository with the branch `main`.
pub struct Repo {
    dir: Scratch,
}

impl Repo {
    pub fn init() -> Self {
        let repo = Self {
            dir: Scratch::new("git"),
        };
        repo.git(&["init", "--initial-branch=main"]);
        repo
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.dir.display())
    }

    pub fn write(&self, path: &str, text: &str) -> &Self {
        self.dir.write(path, text);
        self
    }

    /// Writes a manifest as JSON, which is also YAML.
    pub fn write_manifest(&self, path: &str, manifest: &Value) -> &Self {
        self.write(path, &format!("{manifest:#}\n"))
    }

    #[track_caller]
    pub fn remove(&self, path: &str) -> &Self {
        self.git(&["rm", "-r", "--", path]);
        self
    }

    /// Commits every change, and returns the new revision.
    #[track_caller]
    pub fn commit(&self, message: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message", message]);
        self.git(&["rev-parse", "HEAD"]).trim().to_owned()
    }

    #[track_caller]
    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        // The caller's settings could sign commits, run hooks, or point at another repository.
        git.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        git.current_dir(&*self.dir)
            .args(["-c", "user.name=Alice", "-c", "user.email=alice@example.com"]);
        run(git.args(args), "").ok()
    }
}
