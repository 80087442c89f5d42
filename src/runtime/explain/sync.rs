//! Collects what rescue goes by, to say why an app's sync is stuck and what will become of it.

use crate::clock;
use crate::config::Cure;
use crate::cures::rescue::outlook::{Counts, Outlook};
use crate::cures::rescue::stuck_sync::StuckSync;
use crate::cures::rescue::{failed, plan, refused, stalled};
use crate::ledger::{self, Ledger};
use crate::runtime::Context;

/// `json` is the whole Application. None unless its sync waits or has failed.
pub(super) async fn outlook(context: &Context, json: &str) -> Option<String> {
    let stuck = StuckSync::read(json).filter(|stuck| plan::is_unfinished(&stuck.app))?;
    // The explanation has a note of its own for a ledger that cannot be read.
    let counts = counts(&context.ledger, &stuck).await.unwrap_or_default();
    let config = context.current_config();
    let snapshot = context.snapshot.read();
    let project = snapshot.project_of(&stuck.app);
    let outlook = Outlook {
        stuck: &stuck,
        mode: config.mode(Cure::Rescue, &stuck.app.subject("")),
        settings: config.cures.rescue,
        project: project.as_deref(),
        has_argocd_api: config.argocd_url.is_some(),
        counts,
        now: clock::now(),
    };
    outlook.describe()
}

async fn counts(ledger: &Ledger, stuck: &StuckSync) -> ledger::Result<Counts> {
    Ok(Counts {
        terminations: ledger.count(&stalled::counter(stuck).name).await?,
        rearms: ledger.count(&failed::counter(&stuck.app).name).await?,
        rearms_after_refusal: ledger.count(&refused::counter(stuck).name).await?,
    })
}
