//! One OutOfSync resource that is both in git and live, from its evidence to its findings.
//!
//! 1. `evidence` builds the two sides, and keeps the differences that Argo CD counts.
//! 2. `cause` says why each of them differs.
//! 3. `findings` groups them by cause and author, and asks for a rule where one is safe.
//!
//! The mistake to avoid is to trust a guess at git's side like Argo CD's own: [`GitSide`] says which of them it is.

mod cause;
mod evidence;
mod findings;

use serde_json::Value;

use super::app::{App, Strategy};
use super::compare::{Delta, Sides};
use super::diff_path::DiffPath;
use super::history::History;
use super::report::{Author, Cause};
use super::rule::Reach;
use super::schema::Schema;
use crate::argocd::{ResourceKey, Settings};
use crate::fields::{Object, Shape};

pub struct ResourceDiff<'a> {
    pub app: &'a App,
    pub key: ResourceKey<'a>,
    pub strategy: Strategy,
    pub schema: Option<Schema<'a>>,
    pub sides: Sides<'a>,
    pub live: &'a Object<'a>,
    settings: &'a Settings,
    shape: Shape<'a>,
    history: &'a History<'a>,
    git_side: GitSide,
    /// The manifest of the last sync, if that was client-side.
    sent: Option<Value>,
}

/// Where git's side comes from.
enum GitSide {
    /// Argo CD's prediction.
    Predicted {
        /// The manifest that it was made from.
        target: Value,
        /// Argo CD stored a legacy diff in place of the one that decided the status.
        recomputed: bool,
    },
    /// The last-applied annotation.
    LastSent,
    /// The live object, less what others changed and less the fields that `defaults` lists.
    Undone { defaults: Vec<DiffPath> },
}

/// Differences with one cause and one author.
pub struct Group {
    pub cause: Cause,
    pub author: Option<Author>,
    pub deltas: Vec<Delta>,
    /// How much the rule hides of them. None if it leaves them alone.
    pub reach: Option<Reach>,
}

impl ResourceDiff<'_> {
    /// Whether the two sides are Argo CD's own.
    pub fn is_exact(&self) -> bool {
        matches!(self.git_side, GitSide::Predicted { .. })
    }

    pub fn is_secret(&self) -> bool {
        self.live.is("", "Secret")
    }

    /// Whether the defaults are only those that git might have left out.
    pub fn guesses_defaults(&self) -> bool {
        matches!(self.git_side, GitSide::Undone { .. })
    }
}
