//! Compares the seals with the entries, a few at a time. The CLI follows the chain.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::Problem;
use crate::cluster::seal_key;
use crate::ledger::in_time;
use crate::runtime::Context;
use crate::seal::Seal;
use crate::seal::chain::{Checked, MAX_FAULTS};
use crate::seal::key::PublicKey;
use crate::seal::members::EntryFault;

pub(crate) const VERIFY: &str = "/api/v1/verify";

const TIME_FOR_A_PAGE: Duration = Duration::from_secs(1);
const MAX_SEALS: usize = 1000;

static AT_ONCE: Semaphore = Semaphore::const_new(1);

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new().route(VERIFY, get(verify))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VerifyQuery {
    /// The number of the last seal on the page before.
    #[serde(default)]
    after: i64,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VerifyPage {
    /// On the first page: the key that is in the Secret.
    pub key: Option<PublicKey>,
    /// On the first page: entries that claim to be from before the oldest seal.
    pub inserted: Vec<EntryFault>,
    /// On the first page: the newest seal that has an entry.
    pub copy: Option<Seal>,
    pub seals: Vec<Checked>,
    pub last_number: i64,
    /// On the last page: how many entries are past the last seal.
    pub unsealed: Option<usize>,
}

async fn verify(
    State(context): State<Arc<Context>>,
    Query(query): Query<VerifyQuery>,
) -> Result<Json<VerifyPage>, Problem> {
    let ledger = &context.ledger;
    if context.config.is_spoke() {
        return Err(Problem::bad_request(
            "The seals and their key are the hub's: run this with the hub's kubeconfig",
        ));
    }
    let _turn = AT_ONCE.acquire().await;
    let started = Instant::now();
    let (last_number, through, _) = in_time(ledger.last_seal()).await?.unwrap_or_default();
    let mut page = VerifyPage {
        last_number,
        ..VerifyPage::default()
    };
    if query.after == 0 {
        page.copy = in_time(ledger.last_seal_in_an_entry()).await?;
    }
    let mut faults = 0;
    while page.seals.is_empty()
        || (started.elapsed() < TIME_FOR_A_PAGE && page.seals.len() < MAX_SEALS && faults < MAX_FAULTS)
    {
        let after = page.seals.last().map_or(query.after, |last| last.number);
        let Some(checked) = in_time(ledger.check_seal_after(after)).await? else {
            let newest = page
                .seals
                .last()
                .and_then(|last| last.seal.as_ref())
                .map(|seal| seal.through);
            page.unsealed = Some(in_time(ledger.count_unsealed(newest.unwrap_or(through))).await?);
            break;
        };
        faults += checked.faults.len();
        page.seals.push(checked);
    }
    if query.after == 0 {
        page.key = seal_key::public(&context.local, &context.config).await;
        if let Some(oldest) = page.seals.first().and_then(|first| first.seal.as_ref()) {
            page.inserted = in_time(ledger.entries_up_to(oldest.after)).await?;
        }
    }
    Ok(Json(page))
}
