//! Open drift in the ledger.
//!
//! 1. An entry's row has the write's record beside it. The sidecar reads those in the order of settling (`writes`).
//! 2. It keeps one row for each object that has drift, and one for each drift that has ended (`objects`).
//! 3. Webhooks follow the objects' summaries, and the records that the sidecar has yet to come to (`following`).
//! 4. People list both tables (`listing`).
//!
//! The one risk is a change that a webhook never hears of. So each change to a row gives it the cluster's next version,
//! and versions become visible in order.

mod following;
mod listing;
mod objects;
mod writes;

pub(crate) use following::DriftHead;
pub(crate) use listing::{DriftCount, DriftFilter, DriftPage};
pub(crate) use objects::{DriftUpdate, DriftedObject};

use super::BATCH_BYTES;

const MAX_PAGE_ROWS: usize = 500;
const CURSOR_PREFIX: &str = "drift cursor of ";

fn cursor_name(cluster: &str) -> String {
    format!("{CURSOR_PREFIX}{cluster}")
}

fn version_name(cluster: &str) -> String {
    format!("drift version of {cluster}")
}

/// SQL for the `seq` up to which a cluster's writes have been taken in. `$1` is its [`cursor_name`].
const CURSOR: &str =
    "COALESCE((SELECT seq FROM cursors WHERE name = $1), (SELECT seq FROM cursors WHERE name = 'drift began'))";

/// One page of a table, which ends with the row that takes `measured` to [`BATCH_BYTES`].
struct PageQuery<'a> {
    table: &'a str,
    columns: &'a str,
    measured: &'a str,
    condition: &'a str,
    /// A column, with `DESC` if need be.
    order: &'a str,
}

impl PageQuery<'_> {
    fn sql(&self) -> String {
        let Self {
            table,
            columns,
            measured,
            condition,
            order,
        } = self;
        let page = format!(
            "SELECT id, row_number() OVER (ORDER BY {order}) AS place, CAST(octet_length({measured}) AS BIGINT) AS bytes \
             FROM {table} WHERE id IN (SELECT id FROM {table} WHERE {condition} ORDER BY {order} LIMIT {MAX_PAGE_ROWS})"
        );
        let summed = format!("SELECT id, sum(bytes) OVER (ORDER BY place) - bytes AS earlier FROM ({page}) AS page");
        let ids = format!("SELECT id FROM ({summed}) AS summed WHERE earlier < {BATCH_BYTES}");
        format!("SELECT {columns} FROM {table} WHERE id IN ({ids}) ORDER BY {order}")
    }
}
