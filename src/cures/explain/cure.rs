//! What to tell the user of each cause, and its cures, best first.

use std::collections::BTreeSet;

use super::app::Strategy;
use super::diff_path::{DiffPath, Side};
use super::history::Edit;
use super::report::{Cause, Cure, Difference, Finding, Remedy, Setting};
use super::resource_diff::{Group, ResourceDiff};
use super::rule::Reach;
use super::spelling;
use crate::argocd::{AppId, names};
use crate::fields::Object;

const SERVER_SIDE_DIFF: &str = "ServerSideDiff=true";

fn finding(cause: Cause, reason: impl Into<String>, cures: impl IntoIterator<Item = Option<Cure>>) -> Finding {
    let cures = cures.into_iter().flatten().collect();
    Finding {
        cause,
        reason: reason.into(),
        author: None,
        differences: Vec::new(),
        omitted: 0,
        cures,
    }
}

#[expect(
    clippy::unnecessary_wraps,
    reason = "it stands in lists beside cures that apply only sometimes"
)]
fn cure(kind: Remedy, text: impl Into<String>) -> Option<Cure> {
    Some(Cure {
        kind,
        text: text.into(),
        setting: None,
    })
}

fn setting(kind: Remedy, text: &str, key: impl Into<String>, value: impl Into<String>) -> Cure {
    Cure {
        kind,
        text: text.into(),
        setting: Some(Setting {
            key: key.into(),
            value: value.into(),
        }),
    }
}

/// A finding's reason and cures, without its differences.
pub fn of_group(diff: &ResourceDiff, group: &Group) -> Finding {
    let git = |text: &str| cure(Remedy::Git, text);

    let ignore = || ignore(group);
    let (reason, cures): (&str, Vec<_>) = match group.cause {
        Cause::HandEdit => return hand_edit("Somebody changed the live object by hand."),
        Cause::UnknownField => (
            "The kind has no such field, so the API server drops it.",
            vec![
                git(&correction(diff, group)),
                cure(Remedy::Other, "If the field is new, upgrade its CRD."),
            ],
        ),
        Cause::NotSynced => return not_synced(),
        Cause::SyncFailed => return sync_failed(),
        Cause::Default => (
            default_reason(diff),
            vec![server_side_diff(diff), git("Write the live values in git."), ignore()],
        ),
        Cause::FilledIn => (
            "Git sets these to null or empty, and the cluster fills them in.",
            vec![
                git("Leave the fields out of the manifest."),
                aggregated_roles(diff),
                ignore(),
            ],
        ),
        Cause::Added => (
            "A controller adds these where a sync takes them out again, as in a list that it replaces whole.",
            vec![ignore(), git("If the values never change, write them in git.")],
        ),
        Cause::Overwritten => (
            "A controller overwrites what git declares.",
            vec![
                git("Leave the fields to the controller by removing them from git, or write its values there."),
                ignore(),
            ],
        ),
        Cause::DroppedZero => (
            "Git spells out false, zero or empty, which Go programs leave out when they write the object back.",
            vec![
                git("Leave the fields out of the manifest: it means the same."),
                ignore(),
            ],
        ),
        Cause::Webhook => (
            "The sync itself stored other values than git's, which points to a mutating webhook or admission policy.",
            vec![server_side_diff(diff), git("Write the live values in git."), ignore()],
        ),
        Cause::Spelling => (
            "Both mean the same amount, but Argo CD compares the text.",
            vec![
                git("Spell the values in git as the cluster does."),
                known_types(diff, group),
            ],
        ),
        Cause::NullVersusEmpty => (
            "The cluster stores null, empty and absent otherwise than git writes them.",
            vec![git("Leave the fields out of the manifest, or write the live values.")],
        ),
        Cause::SecretDiff => return secret_diff(diff, group),
        Cause::Reordered => (
            "The cluster keeps the list in another order.",
            vec![git("Put the list in the live order.")],
        ),
        Cause::Random => (
            "Git seems to render another value each time, as randAlphaNum, genCA and now do in a Helm chart.",
            vec![git(
                "Give the chart a fixed value, or have it refer to a Secret that is made elsewhere.",
            )],
        ),
        Cause::Leftover => (
            "Git no longer declares these, and the sync did not remove them.",
            vec![cure(Remedy::Other, "Run `driftgate repair`, then sync.")],
        ),
        _ => (
            "These are gone from the live object, and the ledger did not see who removed them.",
            vec![cure(
                Remedy::Sync,
                "Sync the app. If they go again, the ledger will show who removes them.",
            )],
        ),
    };
    finding(group.cause, reason, cures)
}

fn default_reason(diff: &ResourceDiff) -> &'static str {
    if diff.guesses_defaults() {
        "These hold their defaults. If git leaves one out, Argo CD's diff does not expect it inside a list."
    } else {
        "The API server fills in these defaults, and Argo CD's diff does not expect them inside a list."
    }
}

fn secret_diff(diff: &ResourceDiff, group: &Group) -> Finding {
    let is_gone_from_git = group
        .deltas
        .iter()
        .all(|delta| diff.sides.get(Side::Git, &delta.path).is_none());
    if is_gone_from_git {
        let reason =
            "Git no longer has these keys. Argo CD's stored diff of a Secret is a client-side one, which misses that.";
        let repair = cure(Remedy::Other, "If the keys stay, run `driftgate repair`.");
        finding(Cause::SecretDiff, reason, [cure(Remedy::Sync, "Sync the app."), repair])
    } else {
        let reason =
            "Argo CD replaces a Secret's server-side diff with a client-side one, which does not know of webhooks.";
        let upgrade = cure(Remedy::Other, "Upgrade Argo CD to 3.3.14, 3.4.7, 3.5.1 or later.");
        finding(Cause::SecretDiff, reason, [upgrade, ignore(group)])
    }
}

fn ignore(group: &Group) -> Option<Cure> {
    let consequence = match (group.reach?, group.cause) {
        (Reach::TheseValues, _) => "It hides only these values, so any other still shows.",
        (Reach::AnyValue, Cause::Overwritten) => {
            "Changes to these fields will no longer show, and a sync still resets them unless the app has \
             RespectIgnoreDifferences=true."
        }
        (Reach::AnyValue, _) => "Changes to these fields will no longer show, whoever makes them.",
    };
    cure(Remedy::Ignore, format!("Add the ignore rule. {consequence}"))
}

fn server_side_diff(diff: &ResourceDiff) -> Option<Cure> {
    if diff.strategy == Strategy::ServerSide {
        return None;
    }
    let others = diff
        .app
        .view
        .annotation(names::COMPARE_OPTIONS)
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    let kept = others.filter(|option| !option.is_empty() && !option.starts_with("ServerSideDiff="));
    let value = kept.chain([SERVER_SIDE_DIFF]).collect::<Vec<_>>().join(",");
    let text = "Turn on server-side diff (Argo CD 2.10 and later) with this annotation on the Application.";
    Some(setting(Remedy::ServerSideDiff, text, names::COMPARE_OPTIONS, value))
}

fn aggregated_roles(diff: &ResourceDiff) -> Option<Cure> {
    let text = "Have Argo CD skip the rules of all aggregated roles, with this option in argocd-cm.";
    let is_aggregated = diff.key.kind == "ClusterRole" && diff.live.field("aggregationRule").is_some();
    if !is_aggregated {
        return None;
    }
    Some(setting(
        Remedy::ArgocdCm,
        text,
        "resource.compareoptions",
        "ignoreAggregatedRoles: true",
    ))
}

/// `knownTypeFields` splits a path at dots and passes through lists, but not through a list of plain values.
fn known_types(diff: &ResourceDiff, group: &Group) -> Option<Cure> {
    if diff.key.group.is_empty() {
        return None;
    }
    let entry = |path: &DiffPath| {
        let kind = spelling::shared_type(diff.sides.get(Side::Git, path)?, diff.sides.get(Side::Live, path)?)?;
        let fields: Vec<_> = path.pattern().into_iter().flatten().collect();
        let is_word = |field: &&str| field.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if path.field().is_none() || !fields.iter().all(is_word) {
            return None;
        }
        Some(format!("- field: {}\n  type: {kind}\n", fields.join(".")))
    };
    let entries = group
        .deltas
        .iter()
        .map(|delta| entry(&delta.path))
        .collect::<Option<BTreeSet<_>>>()?;
    let key = format!(
        "resource.customizations.knownTypeFields.{}_{}",
        diff.key.group, diff.key.kind
    );
    let text = "Tell Argo CD the fields' types, by adding these to argocd-cm.";
    Some(setting(Remedy::ArgocdCm, text, key, String::from_iter(entries)))
}

fn correction(diff: &ResourceDiff, group: &Group) -> String {
    let guess = |path: &DiffPath| {
        Some(format!(
            "{} for {}",
            diff.schema?.unknown_field(path)?.resembles?,
            path.field()?
        ))
    };
    let guesses: BTreeSet<_> = group.deltas.iter().filter_map(|delta| guess(&delta.path)).collect();
    if guesses.is_empty() {
        "Correct the name in git, or remove the field.".into()
    } else {
        format!(
            "Correct the name in git: perhaps {}.",
            Vec::from_iter(guesses).join(", ")
        )
    }
}

pub fn hand_edit(reason: &str) -> Finding {
    let undo = cure(Remedy::Sync, "Sync the app, which undoes the edit.");
    finding(
        Cause::HandEdit,
        reason,
        [undo, cure(Remedy::Git, "If the edit should stay, make it in git.")],
    )
}

pub fn suspected_edit(is_stamped: bool) -> Finding {
    let caveat = if is_stamped {
        "and a Replace leaves no full record of git"
    } else {
        "unseen by the ledger"
    };
    hand_edit(&format!(
        "Somebody set these by hand, {caveat}. Those that git declares are probably the difference."
    ))
}

fn not_synced() -> Finding {
    let cures = [cure(Remedy::Sync, "Sync the app. If it stays OutOfSync, ask again.")];
    finding(
        Cause::NotSynced,
        "Git has changed since this resource was last synced.",
        cures,
    )
}

fn sync_failed() -> Finding {
    let cures = [cure(
        Remedy::Other,
        "Read the error with `argocd app get`, fix what it names, and sync.",
    )];
    finding(Cause::SyncFailed, "The last sync could not apply this resource.", cures)
}

/// The resource is OutOfSync, yet nothing is seen to differ.
pub fn no_difference(diff: &ResourceDiff) -> Finding {
    let refresh = "Have Argo CD compare again, with `argocd app get --hard-refresh`.";
    if diff.app.failed_to_sync(diff.key) {
        sync_failed()
    } else if !diff.app.has_synced(diff.key) {
        not_synced()
    } else if diff.is_exact() && diff.is_secret() && diff.strategy != Strategy::Legacy {
        let reason = "Argo CD stores a client-side diff for a Secret, in place of the one that decided its status.";
        finding(
            Cause::SecretDiff,
            reason,
            [server_side_diff(diff), cure(Remedy::Other, refresh)],
        )
    } else if diff.is_exact() {
        finding(
            Cause::Unknown,
            "Argo CD's stored comparison shows no difference.",
            [cure(Remedy::Other, refresh)],
        )
    } else {
        let reason = "The cluster does not show why. That leaves what only git can tell, such as a webhook's change, \
                      a null or a random value, or a write from before driftgate was installed.";
        let cures = [
            cure(
                Remedy::Other,
                "Give the server --argocd-url and a token, for an exact answer.",
            ),
            cure(
                Remedy::Sync,
                "Sync once, so that the ledger sees who writes afterwards, and ask again.",
            ),
        ];
        finding(Cause::Unknown, reason, cures)
    }
}

pub fn missing(deletion: Option<Edit>, failed: bool) -> Finding {
    if failed {
        return sync_failed();
    }
    let reason = if deletion.is_some() {
        "It was deleted from the cluster."
    } else {
        "It is in git but not live."
    };
    let author = deletion.map(|edit| edit.author);
    Finding {
        author,
        ..finding(Cause::Missing, reason, [cure(Remedy::Sync, "Sync the app.")])
    }
}

/// None if the object says that it is meant to stay.
pub fn not_pruned(live: Option<&Object>) -> Option<Finding> {
    let says = |key, option| {
        live.and_then(|live| live.annotation(key))
            .is_some_and(|all| all.contains(option))
    };
    if says(names::COMPARE_OPTIONS, "IgnoreExtraneous") {
        return None;
    }
    let prune = if says(names::SYNC_OPTIONS, "Prune=false") {
        cure(
            Remedy::Other,
            "Delete it yourself: Prune=false keeps a sync from doing so.",
        )
    } else {
        cure(Remedy::Sync, "Sync with pruning, which deletes it.")
    };
    let text = "To keep it and have the app Synced, put this annotation on the live object.";
    let keep = setting(Remedy::Other, text, names::COMPARE_OPTIONS, "IgnoreExtraneous");
    Some(finding(
        Cause::NotPruned,
        "It is live, and no longer in git.",
        [prune, Some(keep)],
    ))
}

pub fn shared(other: &AppId) -> Finding {
    let cures = [cure(
        Remedy::Git,
        "Keep it in one app's source only, and sync that app.",
    )];
    finding(
        Cause::SharedResource,
        format!("The app {other} syncs it too, and did so last."),
        cures,
    )
}

pub fn namespace_metadata() -> Finding {
    let reason = "The app's managedNamespaceMetadata has changed since the last sync. No diff shows that.";
    finding(Cause::NamespaceMetadata, reason, [cure(Remedy::Sync, "Sync the app.")])
}

pub fn refused_fields(paths: Vec<String>) -> Finding {
    let reason = "One of the app's manifests has a field that its kind lacks, so Argo CD cannot compare it.";
    let cures = [
        cure(Remedy::Git, "Correct the name in git, or remove the field."),
        cure(Remedy::Other, "If the field is new, upgrade its CRD."),
    ];
    let differences = paths
        .into_iter()
        .map(|path| Difference {
            path,
            git: None,
            live: None,
        })
        .collect();
    Finding {
        differences,
        ..finding(Cause::UnknownField, reason, cures)
    }
}

pub fn unreadable(why: &str) -> Finding {
    let cures = [cure(Remedy::Other, "Give the server --argocd-url and a token.")];
    finding(
        Cause::Unknown,
        format!("driftgate cannot read the object: {why}."),
        cures,
    )
}

pub fn hand_added(is_replaced: bool) -> Finding {
    let outlook = if is_replaced {
        ". The next Replace removes them"
    } else {
        " and no sync removes them"
    };
    let reason = format!("Somebody added these by hand. Git does not declare them, so no diff shows them{outlook}.");
    let cures = [
        cure(Remedy::Git, "If they should stay, write them in git."),
        cure(
            Remedy::Other,
            "Otherwise remove them, by hand or with `driftgate repair --remove`.",
        ),
    ];
    finding(Cause::HandAdded, reason, cures)
}
