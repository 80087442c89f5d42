//! How drift ends without a write that driftgate saw: git adopts it or drops the object, or a gap hides the write.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::state::OpenDrift;
use super::values::{is_redacted, is_whole};
use super::{EndedDrift, Ending, ObjectDrift, ValueDigest, application};
use crate::argocd::{AppId, Application, Apps, Phase, ResourceKey, SyncStatus, names};
use crate::entry::{DriftKind, Redactor};
use crate::fields::{DigestKey, Object, Path, Shape};
use crate::k8s;

/// Argo CD's status may be from before a write until this long after it.
const STATUS_DELAY: SignedDuration = SignedDuration::from_secs(3);

/// Argo CD's last comparison of the object, from its API. A Secret's values are masked alike on both sides.
pub(crate) struct GitAndLive {
    pub git: Value,
    pub live: Value,
}

/// All that is known of the object from outside the ledger.
pub(crate) struct Observation<'a> {
    pub object: ResourceKey<'a>,
    pub apps: &'a Apps,
    pub compared: Option<&'a GitAndLive>,
    pub now: Timestamp,
}

impl Observation<'_> {
    /// The object itself, if it is an Application.
    fn own_app(&self) -> Option<AppId> {
        if (self.object.group, self.object.kind) == (names::GROUP, "Application") {
            Some(AppId::new(self.object.namespace, self.object.name))
        } else {
            None
        }
    }
}

impl ObjectDrift {
    /// Whether Argo CD's status may not show the last write yet, so that it is worth another look soon.
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.time) < STATUS_DELAY
    }

    /// Where to GET the object. Drift in two versions of the API is looked at in the first only.
    pub fn url(&self) -> Option<&str> {
        let mut urls = self.open.iter().map(|drift| drift.story.url.as_str());
        urls.find(|url| !url.is_empty())
    }

    /// Whether git has moved since one of the drifts was last written.
    pub fn is_behind(&self, app: &Application) -> bool {
        self.open
            .iter()
            .any(|drift| drift.story.compared.revisions != app.revisions)
    }

    /// Takes in what Argo CD says of the object now.
    pub fn take_in_status(&mut self, seen: &Observation) -> Vec<EndedDrift> {
        let manager = self.app.as_ref().and_then(|id| seen.apps.get(id)).map(|app| &**app);
        let listed = manager.and_then(|app| app.resources.get(seen.object));
        self.was_listed |= listed.is_some();
        for drift in &mut self.open {
            drift.story.compared.was_out_of_sync |= listed.is_some_and(|listed| listed.status == SyncStatus::OutOfSync);
        }
        if self.is_fresh(seen.now) {
            return Vec::new();
        }

        let has_left_git = match (manager, listed) {
            (None, _) => true,
            // A comparison that fails lists nothing as declared.
            (Some(app), _) if app.sync == SyncStatus::Unknown || app.comparison_error => app.deleting,
            (Some(app), Some(listed)) => app.deleting || listed.requires_pruning,
            (Some(app), None) => app.deleting || self.was_listed,
        };
        let dropped: Vec<_> = self.open.iter().filter_map(|drift| dropped_path(drift, seen)).collect();
        let mut ended = self.take_dropped(&dropped, seen.now);
        let own_app = seen.own_app().and_then(|id| seen.apps.get(&id)).map(|app| &**app);
        let is_synced = listed.is_some_and(|listed| listed.status == SyncStatus::Synced);
        ended.extend(self.end(seen.now, |drift| match drift.kind {
            DriftKind::Parameters | DriftKind::LocalSync if own_app.is_none() => Some(Ending::Gone),
            DriftKind::LocalSync => ending_of_local_sync(drift, own_app?),
            DriftKind::Parameters => Some(Ending::Adopted).filter(|_| is_in_git(drift, seen)),
            _ if has_left_git => Some(Ending::Gone),
            _ if is_in_git(drift, seen) => Some(Ending::Adopted),
            _ if is_synced => ending_once_synced(drift, manager?),
            _ => None,
        }));
        if has_left_git {
            self.forget_corrections();
        }
        ended
    }

    /// Takes in the live object, or that there is none, when writes may have been missed.
    pub fn take_in_live(
        &mut self,
        live: Option<&Object>,
        redactor: Redactor,
        key: &DigestKey,
        now: Timestamp,
    ) -> Vec<EndedDrift> {
        let Some(live) = live else {
            return self.end(now, |drift| {
                Some(Ending::Unknown).filter(|_| drift.kind != DriftKind::Deleted)
            });
        };
        let spec = application::spec(live).map(|spec| serde_json::json!({"spec": spec}));
        let shape = if spec.is_some() {
            Shape::default()
        } else {
            Shape::of([live])
        };
        let mut removed = Vec::new();
        for drift in &mut self.open {
            // The gap that hides its return may also hide that the app was OutOfSync. It ends once the object is Synced.
            if drift.kind == DriftKind::Deleted && !live.meta.terminating {
                drift.story.compared.was_out_of_sync = true;
            }
            let is_comparable =
                drift.is_about_a_path() && !drift.is_order && drift.story.api_version == live.api_version;
            // A redacted path leads nowhere.
            if !is_comparable || live.is_opaque_at(&drift.path) || is_redacted(&drift.path) {
                continue;
            }
            let value = match &spec {
                Some(spec) if drift.path.is_under(&["spec"]) => drift.path.get(spec),
                _ => live.get(&drift.path),
            };
            let digest = ValueDigest::of(&drift.path, value, &shape, key);
            if value.is_none() && drift.kind == DriftKind::Added && !is_zero_count(drift) {
                removed.push(drift.path.clone());
            } else if digest != drift.live && !(value.is_none() && is_zero_count(drift)) {
                drift.live = digest;
                if digest != drift.original {
                    drift.story.live = redactor.value(&drift.path, value);
                }
            }
        }
        self.end(now, |drift| {
            let is_over = drift.is_about_a_path() && (drift.live == drift.original || removed.contains(&drift.path));
            Some(Ending::Unknown).filter(|_| is_over)
        })
    }
}

/// A Scale says zero where its parent may say nothing.
fn is_zero_count(drift: &OpenDrift) -> bool {
    drift.story.live == 0
}

/// A Synced object has git's values, unless Argo CD has missed the write or cannot see this difference. So it must
/// also have been OutOfSync, or git must have moved.
fn ending_once_synced(drift: &OpenDrift, app: &Application) -> Option<Ending> {
    let story = &drift.story;
    // Argo CD takes a zero value in git for an absent one, and is then Synced with any live value.
    let is_visible = !k8s::is_zero(&story.original);
    let has_git_moved = story.compared.revisions != app.revisions;
    match drift.kind {
        DriftKind::Changed if story.compared.was_out_of_sync || (has_git_moved && is_visible) => Some(Ending::Adopted),
        DriftKind::Deleted if story.is_recreated => Some(Ending::Reverted),
        DriftKind::Deleted if story.compared.was_out_of_sync => Some(Ending::Unknown),
        _ => None,
    }
}

/// The app is Synced again: after a sync from git, or because git has come to hold those manifests.
fn ending_of_local_sync(drift: &OpenDrift, app: &Application) -> Option<Ending> {
    let last = app.state.as_ref()?;
    let finished = last.finished_at?;
    // Argo CD's times are whole seconds.
    let is_since_request = finished.as_second() >= drift.story.last_write.as_second();
    let is_compared_since = app.reconciled_at.is_some_and(|reconciled| reconciled >= finished);
    if app.running().is_some() || app.sync != SyncStatus::Synced || !is_since_request || !is_compared_since {
        return None;
    }
    if last.phase == Phase::Succeeded && last.operation.sync.is_local() {
        Some(Ending::Adopted)
    } else {
        Some(Ending::Healed)
    }
}

/// Whether Argo CD's API shows that git has the live value.
fn is_in_git(drift: &OpenDrift, seen: &Observation) -> bool {
    let Some(GitAndLive { git, live }) = seen.compared else {
        return false;
    };
    match (drift.path.get(git), drift.path.get(live)) {
        _ if !drift.is_about_a_path() || drift.is_order => false,
        // The live value may be from before the drift, so it must be the drift's or be masked.
        (Some(git), Some(live)) => is_part_of(git, live) && (*live == drift.story.live || is_hidden(&drift.story.live)),
        (None, None) => drift.kind == DriftKind::Changed && drift.story.live.is_null() && !is_in_secret(seen),
        _ => false,
    }
}

fn dropped_path(drift: &OpenDrift, seen: &Observation) -> Option<Path> {
    let GitAndLive { git, live } = seen.compared?;
    // A key that somebody has added to a map which git declares whole was never in git.
    let was_in_git = drift.kind == DriftKind::Changed && !drift.is_order && !drift.story.original.is_null();
    // Argo CD may have compared in another version of the API.
    let is_same_version = git
        .get("apiVersion")
        .is_some_and(|version| *version == drift.story.api_version);
    let is_dropped = drift.path.get(git).is_none() && drift.path.get(live).is_some();
    if was_in_git && is_same_version && is_dropped && !is_in_secret(seen) {
        Some(drift.path.clone())
    } else {
        None
    }
}

/// Git may have a Secret's key under `stringData`, so its absence from `data` proves nothing.
fn is_in_secret(seen: &Observation) -> bool {
    (seen.object.group, seen.object.kind) == ("", "Secret")
}

fn is_hidden(value: &Value) -> bool {
    !is_whole(value)
}

/// Whether `live` is `git` with defaults filled in.
fn is_part_of(git: &Value, live: &Value) -> bool {
    match (git, live) {
        (Value::Object(git), Value::Object(live)) => git
            .iter()
            .all(|(name, git)| live.get(name).is_some_and(|live| is_part_of(git, live))),
        (Value::Array(git), Value::Array(live)) => {
            git.len() == live.len() && git.iter().zip(live).all(|(git, live)| is_part_of(git, live))
        }
        _ => git == live,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Config;
    use crate::drift::{DriftRecord, Effect};
    use crate::entry::Entry;
    use crate::testing::application;

    /// How the deletion of a ConfigMap ends, if a GET finds `live` and the app has never been seen OutOfSync.
    fn endings_after_a_gap(live: Option<&Value>) -> Vec<Ending> {
        let mut app = application("shop");
        let listed = json!({"kind": "ConfigMap", "namespace": "shop", "name": "settings", "status": "Synced"});
        app["status"] = json!({"sync": {"status": "Synced"}, "resources": [listed]});
        let mut apps = Apps::default();
        apps.insert(serde_json::from_value::<Application>(app).unwrap().into());
        let object = ResourceKey {
            group: "",
            kind: "ConfigMap",
            namespace: "shop",
            name: "settings",
        };
        let deletion = DriftRecord {
            effect: Effect::DeleteDeclared,
            ..DriftRecord::default()
        };
        let mut drift = ObjectDrift::default();
        drift.take_in(&Entry::default(), &deletion);
        drift.app = Some(AppId::new("argocd", "shop"));

        let now = "2027-01-05T10:00:00Z".parse().unwrap();
        let text = live.map(Value::to_string);
        let live = text.as_deref().map(|text| Object::parse(text).unwrap());
        let config = Config::load(None, []).unwrap();
        let redactor = Redactor::new(&config.redact, object);
        let mut ended = drift.take_in_live(live.as_ref(), redactor, &DigestKey::default(), now);
        ended.extend(drift.take_in_status(&Observation {
            object,
            apps: &apps,
            compared: None,
            now,
        }));
        ended.iter().map(|ended| ended.ending).collect()
    }

    #[test]
    fn a_deletion_ends_if_its_object_came_back_in_a_gap() {
        let back = json!({"metadata": {"name": "settings"}});
        let going = json!({"metadata": {"name": "settings", "deletionTimestamp": "2027-01-05T09:30:00Z"}});
        assert_eq!(endings_after_a_gap(Some(&back)), [Ending::Unknown]);
        assert_eq!(endings_after_a_gap(Some(&going)), []);
        assert_eq!(endings_after_a_gap(None), []);
    }
}
