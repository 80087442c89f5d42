//! Finds the person behind a write by `argocd-server`, in the Event that it writes just afterwards.
//!
//! 1. Of a batch of entries, those by `argocd-server` are picked, and their Events get a moment to appear.
//! 2. The Events of each app concerned are listed once.
//! 3. Each entry is matched with an Event by its time and its wording (`matching`), and the name goes to the ledger.
//!
//! The mistake to avoid is to name the wrong person. So if two people's Events match, the entry names nobody.

mod matching;

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use self::matching::{MIN_EVENT_DELAY, apps_with_event, needs_person, person};
use crate::clock;
use crate::cluster::events;
use crate::entry::RawEntry;
use crate::ledger::in_time;
use crate::runtime::Context;

/// How long after its write an Event gets to appear.
const EVENT_GRACE: SignedDuration = SignedDuration::from_secs(2);

/// Names the person where it can, in the entries and in the ledger.
pub(super) async fn complete(context: &Context, entries: &mut [RawEntry]) {
    let mut unattributed: Vec<_> = entries
        .iter_mut()
        .filter(|entry| needs_person(entry, &context.current_config(), clock::now()))
        .collect();
    let times = unattributed.iter().map(|entry| entry.time);
    let (Some(oldest), Some(newest)) = (times.clone().min(), times.max()) else {
        return;
    };
    let wait = (EVENT_GRACE - clock::now().duration_since(newest)).clamp(SignedDuration::ZERO, EVENT_GRACE);
    tokio::time::sleep(wait.unsigned_abs()).await;

    let mut by_app = BTreeMap::new();
    for app in unattributed
        .iter()
        .flat_map(|entry| apps_with_event(entry))
        .collect::<BTreeSet<_>>()
    {
        match events::of_argocd_server(
            &context.hub,
            &app,
            oldest.checked_add(MIN_EVENT_DELAY).unwrap_or(oldest),
        )
        .await
        {
            Ok(events) => drop(by_app.insert(app, events)),
            Err(error) => tracing::warn!(%error, %app, "cannot read Argo CD's Events, to name a person"),
        }
    }
    for entry in &mut unattributed {
        entry.inferred_user = person(entry, &by_app);
        if let Some(user) = &entry.inferred_user
            && let Err(error) = in_time(context.ledger.infer_user(entry.id, user)).await
        {
            tracing::warn!(%error, "cannot keep an inferred user");
        }
    }
}
