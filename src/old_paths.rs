//! The public paths of release 0.1.0 whose items have since moved or been renamed, so that programs keep compiling.
//!
//! The module of the same name re-exports each of these, as hidden and deprecated. `cargo semver-checks` takes an item
//! that is only hidden for a removed one. Nothing in this crate uses these paths.

pub mod explain {
    pub use crate::cures::explain::{
        App, Author, Cause, Comparison, Cure, Difference, EvidenceSource as Source, Explainer, Explanation, Facts,
        Finding, LiveState as Live, OpenApi, Placement, Remedy, Resource, Setting, shortened, to_yaml,
    };
}

pub mod review {
    pub use crate::admission::{BadReview, Request, Response, UserInfo, Verb};
    pub use crate::k8s::Resource;
}

pub mod argocd {
    pub use crate::argocd::TrackingMark as Mark;
}

pub mod decide {
    pub use crate::admission::Decision;
    pub use crate::argocd::Snapshot;
    pub use crate::entry::{
        Action, Change, Entry, Evidence, MAX_MARKS as MOST_MARKS, Mark, ObjectRef, Outcome, OwnerChange, Redactor,
        Role, State, SyncOrigin, Verdict,
    };
    pub use crate::k8s::object_url;

    pub mod overrides {
        pub use crate::cures::overrides::{BadNote, Listed, PARENT_LINE, list, parent_to_annotate};
    }

    pub mod removals {
        pub use crate::cures::removals::{IDLE_SYNCS, SWITCH};

        pub mod repair {
            pub use crate::cures::removals::repair::{
                Blocked, Leftover, Manifest, Plan, Refusal, RepairInputs as Briefing, Subject, plan,
            };
        }
    }

    pub mod text {
        pub use crate::text::{clipped, first_few, listed, printable};
    }

    pub mod unlock {
        pub use crate::cures::unlock::{BadRequest, Pause, Request, Terms, Unlock, expiry_patch};
    }
}

pub mod ledger {
    pub use crate::settle::{FoldedRun as Run, LastKnownState as Head, Settled, Settlement, Unsettled};
}

pub mod cluster {
    pub use crate::cluster::repair_inputs as briefing;
    pub use crate::runtime::{Context, Shared};

    pub mod lease {
        pub use crate::runtime::lease::{holder, name, while_leading};
    }
}

pub mod webhook_registration {
    pub use crate::webhook::registration::LiveConfiguration as Live;
}

pub mod sidecar_explain {
    pub use crate::runtime::explain::{Extent, GatherError, explain};
}

pub mod web {
    pub mod csv {
        pub use crate::entry::csv::HEADER;
        use crate::entry::{Entry, csv};

        pub fn rows(entry: &Entry) -> String {
            csv::rows(entry)
        }
    }

    /// These were not generic when they were released.
    pub mod summary {
        pub use crate::entry::summary::{Tone, short_user, time};
        use crate::entry::{Change, DriftKinds, Entry, summary};

        pub fn who(entry: &Entry) -> Option<String> {
            summary::who(entry)
        }

        pub fn object(entry: &Entry) -> Option<String> {
            summary::object(entry)
        }

        pub fn badges(entry: &Entry) -> Vec<(Tone, String)> {
            summary::badges(entry, DriftKinds::default())
        }

        pub fn circumstances(entry: &Entry) -> Vec<String> {
            summary::circumstances(entry)
        }

        pub fn changes(entry: &Entry) -> Vec<&Change> {
            summary::changes(entry)
        }

        pub fn is_undeclared(entry: &Entry, change: &Change) -> bool {
            summary::is_undeclared(entry, change)
        }
    }

    pub mod diff {
        use serde_json::Value;

        use crate::entry::Change;
        use crate::entry::line_diff::{Diff, yaml};
        pub use crate::entry::line_diff::{Line, Side};
        use crate::web::html::Html;

        pub fn yaml_lines(value: &Value) -> Vec<String> {
            yaml(value).lines().map(str::to_owned).collect()
        }

        pub fn of_change(change: &Change, most: usize) -> Vec<Line> {
            Diff::of_change(change).lines(most).collect()
        }

        pub fn of_removal(object: &Value, most: usize) -> Vec<Line> {
            Diff::of_removal(object).lines(most).collect()
        }

        pub fn to_html(lines: &[Line]) -> Html {
            crate::web::page::diff_block(lines.iter().cloned())
        }
    }
}

pub mod web_params {
    pub use crate::web::params::MAX_PAGE as LONGEST_PAGE;
}
