//! What the caller has gathered about one resource.

use super::schema::OpenApi;
use crate::argocd::Listed;
use crate::entry::Entry;

/// What is known of one resource. Objects are JSON text.
pub struct Facts<'a> {
    pub listed: Listed<'a>,
    pub live: LiveState<'a>,
    pub comparison: Option<Comparison<'a>>,
    pub openapi: Option<&'a OpenApi>,
    /// The ledger's entries about it, and the ledger's own gaps, newest first.
    pub entries: &'a [Entry],
}

#[derive(Clone, Copy)]
pub enum LiveState<'a> {
    Is(&'a str),
    Absent,
    /// With the reason.
    Unreadable(&'a str),
}

/// Argo CD's last comparison of a resource that is both in git and live.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub target: &'a str,
    pub predicted: &'a str,
    pub normalized: &'a str,
}
