//! What a review comes to.

use serde::Serialize;

use super::Request;
use crate::entry::Entry;

/// The default admits the write unchanged and records nothing.
#[derive(Debug, Default, Serialize)]
pub struct Decision {
    /// Why the write is refused, if it is.
    pub denial: Option<String>,
    pub warnings: Vec<String>,
    /// It applies to the request's object: a draft has tried it, or it only removes annotations that the request has.
    pub patch: Option<json_patch::Patch>,
    pub entries: Vec<Entry>,
}

impl Decision {
    /// A dry run leaves no entry.
    pub(crate) fn for_request(mut self, request: &Request) -> Self {
        if request.is_dry_run() {
            self.entries.clear();
        }
        self
    }
}
