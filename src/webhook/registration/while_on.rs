//! Stops a loop while driftgate is switched off.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::timeout;

use super::live::Kind;
use super::switch::Switch;
use crate::runtime::Context;

/// An admin who registers by hand need not let driftgate read the switch. After this long it counts as on.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs `work` except while driftgate is switched off, and starts it afresh each time.
pub async fn while_on<F: Future<Output = ()>>(context: Arc<Context>, work: impl Fn(Arc<Context>) -> F) {
    let watch = Kind::Validating.watch(context.local.client(), &context.config.registration.name);
    let mut states = watch
        .map(|live| live.is_none_or(|live| live.switch() == Switch::On))
        .boxed();
    let mut is_on = timeout(FIRST_READ_TIMEOUT, states.next())
        .await
        .ok()
        .flatten()
        .unwrap_or(true);
    loop {
        let mut changes = states.by_ref().filter(move |state| std::future::ready(*state != is_on));
        tokio::select! {
            () = async { work(context.clone()).await }, if is_on => return,
            Some(state) = changes.next() => is_on = state,
            else => return,
        }
    }
}
