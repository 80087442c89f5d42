//! Writes each settled entry as one line of JSON on standard output, for a log shipper to carry to a SIEM.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::attribution;
use crate::entry::RawEntry;
use crate::ledger::Feed;
use crate::metrics::Counter;
use crate::runtime::Context;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub async fn run(context: Arc<Context>) {
    if !context.config.ledger.export {
        return;
    }
    let exported: Counter = context
        .metrics
        .metric("exported_entries", "Entries written to standard output");
    let mut feed = Feed::new(&context.ledger, "export");
    loop {
        let mut entries = feed.next_raw().await;
        attribution::complete(&context, &mut entries).await;
        for entry in &entries {
            // The cursor moves only past what was written, so a broken pipe delays entries and loses none.
            while let Err(error) = print(entry).await {
                tracing::warn!(%error, "cannot export to standard output");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            exported.inc();
        }
        feed.commit(feed.position()).await;
    }
}

/// At shutdown, writes what is left, which ends with the last seal.
pub async fn finish(context: &Context) -> anyhow::Result<()> {
    let mut feed = Feed::new(&context.ledger, "export");
    let last = context.ledger.last_entry_seq(i64::MAX).await?;
    while context.config.ledger.export && context.ledger.feed_position("export").await? < last {
        for entry in feed.next_raw().await {
            print(&entry).await?;
        }
        feed.commit(feed.position()).await;
    }
    Ok(())
}

async fn print(entry: &RawEntry) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    let mut output = tokio::io::stdout();
    output.write_all(&line).await?;
    output.flush().await
}
