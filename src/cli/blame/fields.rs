//! Who set each field of a live object: the ledger's answer where it has one, else that of `managedFields`.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::argocd::{Declared, ResourceKey, Writer, has_stamp, last_applied, names};
use crate::drift::{Drift, Ending};
use crate::entry::{Action, Change, DriftKind, Entry, ObjectRef, Outcome, Redactor};
use crate::fields::{Object, Path, Shape, Step};

#[derive(Debug, Serialize)]
pub struct BlameReport {
    pub object: ObjectRef,
    /// In the order of the object.
    pub fields: Vec<BlamedField>,
}

/// A scalar, or a list that is only ever set as a whole.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BlamedField {
    pub path: Path,
    pub value: Value,
    /// Null if the object has no record of what git declares.
    pub declared: Option<bool>,
    /// Null if the ledger did not see this value being set.
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inferred_user: Option<String>,
    pub manager: Option<String>,
    pub time: Option<Timestamp>,
    pub entry: Option<i64>,
    pub drift: bool,
    /// The kind of the open drift that it is part of.
    pub drift_kind: Option<DriftKind>,
    /// The value is known to be git's. A field may be declared and still hold another, as after an edit in a gap.
    pub from_git: bool,
    /// `path` before redaction. Hidden members of a set all look alike, so the ledger cannot say who added which.
    #[serde(skip)]
    live_path: Path,
    /// No older entry can say more.
    #[serde(skip)]
    is_final: bool,
    /// The end of the newest gap in the object's history.
    #[serde(skip)]
    gap: Option<Timestamp>,
}

pub struct Blame {
    report: BlameReport,
    uid: String,
}

impl Blame {
    pub fn new(live: &Object, redactor: Redactor) -> Self {
        let shape = Shape::of([live]);
        let declared = Declared::of(live);
        let manifest = last_applied(live).filter(|_| declared.last_applied.is_some());
        let mut content = live.content();
        Path::annotation(names::LAST_APPLIED).remove(&mut content);
        let mut found = Vec::new();
        leaves(&Path::default(), &content, &shape, &mut found);
        // A stamp lacks most of what git declares, so a field that it does not cover may still be in git.
        let is_record_whole = declared.is_known() && !has_stamp(live);
        let field = |(path, value): (Path, &Value)| {
            let owners = live
                .meta
                .managed_fields
                .iter()
                .filter(|entry| entry.fields().covers(&path, &shape));
            let is_argocds = owners.clone().any(|entry| entry.manager == names::SYNC_MANAGER);
            let is_last_applied = manifest.as_ref().and_then(|manifest| path.get(manifest)) == Some(value);
            let owner = owners.max_by_key(|entry| entry.time);
            BlamedField {
                // Whoever changes a value takes it from its owner, so Argo CD owns only what it has set.
                from_git: declared.covers(&path, &shape) && (is_argocds || is_last_applied),
                value: redactor.value(&path, Some(value)),
                declared: Some(declared.covers(&path, &shape)).filter(|covers| *covers || is_record_whole),
                manager: owner.map(|entry| entry.manager.to_string()),
                time: owner.and_then(|entry| entry.time?.parse().ok()),
                path: redactor.path(&path),
                live_path: path,
                ..BlamedField::default()
            }
        };
        let report = BlameReport {
            object: ResourceKey::of(live).into(),
            fields: found.into_iter().map(field).collect(),
        };
        Self {
            report,
            uid: live.meta.uid.to_string(),
        }
    }

    pub fn wants_more(&self) -> bool {
        self.report.fields.iter().any(|field| !field.is_final)
    }

    /// Takes the object's entries, newest first.
    pub fn consider(&mut self, entries: &[Entry]) {
        for entry in entries {
            // From here back, the history is that of an earlier object with this name.
            let deleted = entry
                .last_state
                .as_ref()
                .and_then(|state| state.pointer("/metadata/uid"));
            let is_predecessor = deleted.is_some_and(|uid| *uid != self.uid);
            for field in self.report.fields.iter_mut().filter(|field| !field.is_final) {
                field.consider(entry);
                field.is_final |= is_predecessor;
            }
        }
    }

    /// Takes the object's drift, after its entries: first the ended, then the open.
    pub fn consider_drift(&mut self, drifts: &[Drift]) {
        for drift in drifts
            .iter()
            .filter(|drift| !drift.path.steps().is_empty() && !drift.order)
        {
            for field in self
                .report
                .fields
                .iter_mut()
                .filter(|field| field.path.overlaps(&drift.path))
            {
                field.consider_drift(drift);
            }
            // An edit of one key takes the whole of an atomic map, such as a selector, out of Argo CD's record.
            if drift.kind == DriftKind::Changed && drift.git.is_null() && drift.ended.is_none() {
                for field in self
                    .report
                    .fields
                    .iter_mut()
                    .filter(|field| field.path.parent() == drift.path.parent())
                {
                    field.declared = field.declared.filter(|declared| *declared);
                }
            }
        }
    }

    pub fn report(self) -> BlameReport {
        self.report
    }
}

fn leaves<'v>(path: &Path, value: &'v Value, shape: &Shape, found: &mut Vec<(Path, &'v Value)>) {
    let mut children: Vec<(Step, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(name, child)| (Step::field(name), child)).collect(),
        Value::Array(items) => shape.steps(items).into_iter().flatten().zip(items).collect(),
        _ => Vec::new(),
    };
    if children.is_empty() && path.steps().len() > usize::from(path.is_under(&["metadata"])) {
        found.push((path.clone(), value));
    }
    let is_item = matches!(path.steps().last(), Some(Step::Item(_)));
    // As people write it: `metadata` before `data`, and an item's name first.
    children.sort_by_key(|(step, _)| step.as_field() != Some(if is_item { "name" } else { "metadata" }));
    for (step, child) in children {
        let shape = shape.child(&step);
        leaves(&path.join(step), child, &shape, found);
    }
}

fn is_hidden(value: &Value) -> bool {
    value.to_string().contains("(redacted)")
}

impl BlamedField {
    fn consider(&mut self, entry: &Entry) {
        match (entry.action, entry.outcome) {
            (Action::Gap, _) => self.gap = self.gap.or(Some(entry.time)),
            _ if self.entry.is_some() => self.look_for_earlier_drift(entry),
            // A hidden value cannot be checked against the live one, so it cannot be traced across a gap.
            _ if self.gap.is_some_and(|gap| entry.time < gap) && is_hidden(&self.value) => self.is_final = true,
            (Action::Create | Action::Update, Outcome::Stored | Outcome::Pending | Outcome::Unknown) => {
                let is_stored = entry.outcome == Outcome::Stored;
                if let Some((change, value)) = entry
                    .changes
                    .iter()
                    .find_map(|change| Some((change, self.set_by(change)?)))
                {
                    let fits = *value == self.value || (is_stored && is_hidden(value));
                    let is_proven = fits && (is_stored || !is_hidden(value));
                    if is_proven {
                        self.credit(entry, change);
                    }
                    // If a stored write set another value, the one that is live came later and was not seen.
                    let may_be_declared = self.declared == Some(false) && !entry.writer.is_some_and(Writer::sends_git);
                    self.is_final = if is_proven { !may_be_declared } else { is_stored };
                }
                self.is_final |= is_stored && entry.action == Action::Create;
            }
            _ => {}
        }
    }

    fn consider_drift(&mut self, drift: &Drift) {
        let Some(ending) = drift.ending else {
            self.drift_kind = Some(drift.kind);
            self.drift |= drift.kind == DriftKind::Changed;
            self.declared = self
                .declared
                .map(|declared| declared || self.drift)
                .or(self.drift.then_some(true));
            self.from_git = false;
            return;
        };
        // Drift from before the write that set this value says nothing of it.
        if self.entry.is_some_and(|entry| drift.entries.contains(&entry)) {
            self.drift = false;
            if ending == Ending::Adopted || (ending == Ending::Reverted && !drift.git.is_null()) {
                self.declared = Some(true);
                self.from_git = true;
            }
        }
    }

    /// Under server-side apply, only the first of several edits since a sync still finds the field declared.
    fn look_for_earlier_drift(&mut self, entry: &Entry) {
        if entry.outcome != Outcome::Stored {
            return;
        }
        if entry.drift
            && entry
                .changes
                .iter()
                .any(|change| change.declared && change.path == self.live_path)
        {
            self.declared = Some(true);
            self.drift = true;
        }
        self.is_final = self.drift || entry.writer.is_some_and(Writer::sends_git);
    }

    /// The value that the change gave to this field, if it changed it.
    fn set_by<'c>(&self, change: &'c Change) -> Option<&'c Value> {
        let below = self.live_path.steps().strip_prefix(change.path.steps())?;
        let inside = |value| below.iter().try_fold(value, |value, step| step.get(value));
        inside(&change.after).filter(|after| below.is_empty() || inside(&change.before) != Some(after))
    }

    fn credit(&mut self, entry: &Entry, change: &Change) {
        self.user.clone_from(&entry.user);
        self.inferred_user.clone_from(&entry.inferred_user);
        self.manager = entry.manager.clone().or(self.manager.take());
        self.time = Some(entry.time);
        self.entry = Some(entry.id);
        self.drift = entry.drift && change.declared;
        // An edit takes its field out of Argo CD's Apply entry, though git still declares it.
        if self.drift {
            self.declared = Some(true);
            self.from_git = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Redact;
    use crate::testing::{ALICE, ARGOCD, Case, config_map, synced};

    fn with(data: &Value) -> Value {
        let mut object = synced(config_map(&json!({"a": "1", "password": "1"})));
        json_patch::merge(&mut object["data"], data);
        object
    }

    fn write(user: &str, old: &Value, new: &Value) -> Entry {
        Entry {
            outcome: Outcome::Stored,
            ..Case::new().validate(user, old, new).entries.remove(0)
        }
    }

    fn creation() -> Entry {
        write(ARGOCD, &Value::Null, &with(&json!({})))
    }

    fn blamed(live: &Value, newest_first: &[Entry], key: &str) -> BlamedField {
        let text = live.to_string();
        let config = Redact::default();
        let live = Object::parse(&text).unwrap();
        let mut blame = Blame::new(&live, Redactor::new(&config, ResourceKey::of(&live)));
        blame.consider(newest_first);
        blame
            .report()
            .fields
            .into_iter()
            .find(|field| field.path == Path::of(["data", key]))
            .unwrap()
    }

    #[test]
    fn each_field_goes_to_whoever_last_set_it() {
        let live = with(&json!({"a": "2", "b": "3"}));
        let history = [write(ALICE, &with(&json!({})), &live), creation()];
        let [a, b, password] = ["a", "b", "password"].map(|key| blamed(&live, &history, key));
        assert_eq!(
            (a.user.as_deref(), a.declared, a.drift),
            (Some(ALICE), Some(true), true)
        );
        assert_eq!(
            (b.user.as_deref(), b.declared, b.drift),
            (Some(ALICE), Some(false), false)
        );
        assert_eq!(
            (password.user.as_deref(), password.value),
            (Some(ARGOCD), json!("(redacted)"))
        );
    }

    #[test]
    fn a_credential_in_a_set_is_in_no_path() {
        let mut live = with(&json!({}));
        live["spec"] = json!({"tokens": ["hunter2"]});
        let fields = json!({"f:spec": {"f:tokens": {r#"v:"hunter2""#: {}}}});
        live["metadata"]["managedFields"] = json!([{"manager": "helm", "fieldsV1": fields}]);
        let text = live.to_string();
        let live = Object::parse(&text).unwrap();
        let report = Blame::new(&live, Redactor::new(&Redact::default(), ResourceKey::of(&live))).report();
        let member = report
            .fields
            .iter()
            .find(|field| field.path.is_under(&["spec", "tokens"]))
            .unwrap();
        assert_eq!(member.manager.as_deref(), Some("helm"));
        assert!(!json!(report).to_string().contains("hunter2"));
    }

    #[test]
    fn a_field_that_a_stamp_lacks_may_still_be_in_git() {
        let mut live = with(&json!({"b": "3"}));
        live["metadata"]["managedFields"] = json!([{"manager": "argocd-controller", "fieldsV1": {"f:data": {}}}]);
        assert_eq!(
            ["a", "b"].map(|key| blamed(&live, &[], key).declared),
            [Some(true), None]
        );
    }

    #[test]
    fn a_declared_field_is_from_git_only_while_it_has_gits_value() {
        let mut live = with(&json!({"a": "2"}));
        let fields = json!({"f:data": {"f:a": {}}});
        live["metadata"]["managedFields"] = json!([{"manager": "kubectl-edit", "fieldsV1": fields}]);
        let [a, password] = ["a", "password"].map(|key| blamed(&live, &[], key));
        assert_eq!((a.declared, a.from_git, password.from_git), (Some(true), false, true));
    }

    #[test]
    fn a_denied_attempt_gets_no_blame() {
        let live = with(&json!({}));
        let denied = Entry {
            outcome: Outcome::Denied,
            ..write(ALICE, &live, &with(&json!({"password": "2"})))
        };
        assert_eq!(
            blamed(&live, &[denied, creation()], "password").user.as_deref(),
            Some(ARGOCD)
        );
    }

    #[test]
    fn an_earlier_object_of_the_same_name_gets_no_blame() {
        let mut live = with(&json!({}));
        let history = [write(ALICE, &live, &Value::Null), creation()];
        assert_eq!(
            blamed(&live, &history, "a").user.as_deref(),
            Some(ARGOCD),
            "it is still terminating"
        );
        live["metadata"]["uid"] = "cm-2".into();
        assert_eq!(blamed(&live, &history, "a").user, None);
    }

    #[test]
    fn a_value_that_the_ledger_never_saw_gets_no_user() {
        let live = with(&json!({"a": "2", "password": "2"}));
        let gap = Entry::gap("", Timestamp::UNIX_EPOCH, Timestamp::MAX, "");
        assert_eq!(blamed(&live, &[creation()], "a").user, None);
        assert_eq!(blamed(&live, &[gap, creation()], "password").user, None);
    }
}
