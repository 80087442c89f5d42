//! Argo CD and Image Updater: played by the harness, or the real programs where the environment names them.

mod image_updater;
mod played;
mod real;
mod repo;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub use self::image_updater::ImageUpdater;
pub use self::played::{Apply, PlayedArgoCd};
pub use self::real::{ArgoCd, ArgoCdBuilder};
pub use self::repo::Repo;
use crate::{isolation, tools};

/// Another project's program, which the harness runs but does not install.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    ArgoCd,
    ImageUpdater,
    /// No program, but the CRDs of three projects.
    OperatorCrds,
}

impl Peer {
    /// The environment variables that must be set to run it.
    pub fn variables(self) -> &'static [&'static str] {
        match self {
            Self::ArgoCd => &["E2E_ARGOCD", "E2E_REDIS"],
            Self::ImageUpdater => &["E2E_IMAGE_UPDATER"],
            Self::OperatorCrds => &["E2E_OPERATOR_CRDS"],
        }
    }

    pub fn is_available(self) -> bool {
        self.variables()
            .iter()
            .all(|variable| tools::path_from_env(variable).is_some())
    }
}

/// Runs a test's whole `body` in a network namespace, and fails if one of `peers` is missing.
///
/// Mark the test `#[ignore = "needs …"]`, so that it runs only when it is asked for.
#[track_caller]
pub fn with_peers(peers: &[Peer], body: impl FnOnce()) {
    let variables = peers.iter().flat_map(|peer| peer.variables()).copied();
    let unusable: Vec<_> = variables
        .filter(|variable| !tools::path_from_env(variable).is_some_and(|path| path.exists()))
        .collect();
    assert!(
        unusable.is_empty(),
        "this test cannot run until each of these names a path that exists: {}. e2e/README.md says what to put there",
        unusable.join(", ")
    );
    isolation::test(body);
}

#[track_caller]
fn located_by(variable: &str) -> PathBuf {
    let path = tools::path_from_env(variable).unwrap_or_else(|| panic!("{variable} is not set; use `with_peers`"));
    assert!(
        path.exists(),
        "{variable} names {}, which does not exist",
        path.display()
    );
    path
}

fn read_manifest(path: &Path) -> Value {
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    serde_saphyr::from_str(&text).unwrap_or_else(|error| panic!("cannot parse {}: {error}", path.display()))
}
