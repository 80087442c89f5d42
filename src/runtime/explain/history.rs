//! Reads the ledger entries that an explanation needs, within a limit on memory.

use crate::argocd::{AppId, Listed};
use crate::entry::{Action, Entry, RawEntry};
use crate::ledger::{self, Filter, Ledger, Matches};

/// For each resource.
const MAX_ENTRIES: u32 = 200;
/// For the parsed values of one resource's entries.
const MAX_HISTORY_BYTES: usize = 12 << 20;

/// Whether the reader may learn of this entry.
pub(crate) type MayUse<'a> = &'a (dyn Fn(&RawEntry) -> bool + Sync);

/// One resource's entries, newest first.
#[derive(Default)]
pub(super) struct History {
    pub entries: Vec<Entry>,
    /// Older ones did not fit.
    pub is_cut: bool,
}

pub(super) async fn find_entries(
    ledger: &Ledger,
    app: &AppId,
    Listed { key, .. }: Listed<'_>,
) -> ledger::Result<Matches> {
    let [kind, namespace, name] = [key.kind, key.namespace, key.name].map(|part| Some(part.to_owned()));
    // Clusters that share a ledger have objects of the same name, but no app in common.
    let filter = Filter {
        kind,
        namespace,
        name,
        app: Some(app.clone()),
        limit: Some(MAX_ENTRIES),
        ..Filter::default()
    };
    ledger::in_time(ledger.find(&filter.into())).await
}

pub(super) async fn read_history(
    mut matches: Matches,
    listed: Listed<'_>,
    may_use: MayUse<'_>,
) -> ledger::Result<History> {
    let mut entries = Vec::new();
    let mut bytes = 0;
    while let Some(batch) = matches.next_batch().await? {
        for raw in batch
            .into_iter()
            .filter(|entry: &RawEntry| entry.object.key() == listed.key && may_use(entry))
        {
            bytes += raw.parsed_bytes();
            let parsed = if bytes <= MAX_HISTORY_BYTES { raw.parse() } else { None };
            let Some(entry) = parsed else {
                return Ok(History { entries, is_cut: true });
            };
            entries.push(entry);
        }
    }
    Ok(History { entries, is_cut: false })
}

/// The last time in which a write to any object of the cluster may have gone unrecorded.
pub(super) async fn last_outage(ledger: &Ledger, cluster: String) -> ledger::Result<Option<Entry>> {
    let filter = Filter {
        cluster: Some(cluster),
        action: Some(Action::Gap),
        name: Some(String::new()),
        limit: Some(1),
        ..Filter::default()
    };
    Ok(ledger::in_time(ledger.query(&filter)).await?.pop())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[tokio::test]
    async fn an_outage_is_found_behind_any_number_of_objects_gaps() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(&format!("sqlite://{}/ledger.db", folder.path().display()))
            .await
            .unwrap();
        let gap = |why| Entry::gap("in-cluster", Timestamp::UNIX_EPOCH, Timestamp::now(), why);
        let of_objects = (0..=MAX_ENTRIES).map(|_| gap("unexplained").about_app(&AppId::new("argocd", "shop")));
        ledger
            .append([gap("downtime")].into_iter().chain(of_objects).collect::<Vec<_>>())
            .await
            .unwrap();
        assert_eq!(
            last_outage(&ledger, "in-cluster".into())
                .await
                .unwrap()
                .unwrap()
                .message,
            "downtime"
        );
        assert!(last_outage(&ledger, "edge".into()).await.unwrap().is_none());
    }
}
