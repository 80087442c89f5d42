//! Says whether the two sides of a history may differ as they do. It has the test of `docs/removals.md` in its own terms.

use std::collections::BTreeSet;

use serde_json::Value;

use super::history::{FLUX, History, OPERATOR, Step};
use super::kinds::Part;
use super::{Sides, paths};

#[derive(Default)]
pub struct Oracle {
    /// The parts that an app has had in git at a sync or a repair.
    declared: BTreeSet<&'static str>,
    /// The paths at which the sides already differ with good reason.
    settled: BTreeSet<String>,
    /// The parts that driftgate has rightly removed once. Their installer no longer owns them on its side.
    removed: BTreeSet<&'static str>,
    /// The listed managers that have written since Argo CD last did.
    returned: BTreeSet<&'static str>,
    /// Flux has applied since the install, and left a sign of it.
    is_flux_running: bool,
    /// The sides have rightly come to differ in a way that says nothing of later steps.
    pub is_over: bool,
}

impl Oracle {
    /// How many parts driftgate has removed that Argo CD alone has left.
    pub fn removals(&self) -> usize {
        self.removed.len()
    }

    /// Judges what a step made of the objects that it `found`.
    pub fn judge(
        &mut self,
        history: &History,
        step: &Step,
        found: &Sides<Value>,
        left: &Sides<Value>,
    ) -> Result<(), String> {
        let with = paths::scalars(&left.with);
        let alone = paths::scalars(&left.alone);
        let differing: Vec<_> = with
            .keys()
            .chain(alone.keys())
            .filter(|path| with.get(*path) != alone.get(*path))
            .collect();
        let mut removed = Vec::new();
        for path in differing
            .iter()
            .filter(|path| !self.settled.iter().any(|known| paths::is_within(path, known)))
        {
            let values = format!("with driftgate {:?}, alone {:?}", with.get(*path), alone.get(*path));
            // The manual states the cases in which driftgate keeps a field that Argo CD alone deletes.
            let is_kept = with.get(*path) == paths::scalars(&found.with).get(*path);
            if is_kept && (may_be_caused_by_stamp(history, step) || looks_stamped(history, &found.with)) {
                self.is_over = true;
                continue;
            }
            if is_kept && is_unowned_key(path, &found.alone) {
                removed.push((None, (*path).clone()));
                continue;
            }
            let part = self
                .dropped_part(history, step, path)
                .ok_or(format!("{path} differs, and git did not drop it: {values}"))?;
            if let Some(why) = self.reason_to_keep(history, step, part, found) {
                return Err(format!("{path} differs, but {why}: {values}"));
            }
            removed.extend(part.paths().map(|path| (Some(part.name), path)));
        }
        if !matches!(step, Step::Diff) {
            for (part, path) in removed {
                self.removed.extend(part);
                self.settled.insert(path);
            }
            self.settled
                .retain(|known| differing.iter().any(|path| paths::is_within(path, known)));
        }
        self.note(history, step, found, left);
        Ok(())
    }

    /// Judges a step that the API server has refused on one side only. The sides cannot be compared after it.
    ///
    /// `found` and `left` are the object on driftgate's side.
    pub fn judge_refusal(
        &mut self,
        history: &History,
        step: &Step,
        refusals: &Sides<Option<String>>,
        found: &Value,
        left: &Value,
    ) -> Result<(), String> {
        self.is_over = true;
        // A write may be valid only with a part that git has dropped and that driftgate has rightly removed.
        let is_other_object = !self.settled.is_empty();
        let was_put_back = refusals.alone.is_some() && may_be_caused_by_stamp(history, step);
        // Argo CD alone can leave half of what git dropped, such as a probe without its port, and is then refused.
        let is_dropped = |path: &String| self.dropped_part(history, step, path).is_some();
        let found = paths::scalars(found);
        let left = paths::scalars(left);
        let mut lost = found.keys().filter(|path| !left.contains_key(*path));
        let left_no_half = refusals.alone.is_some() && found.keys().any(is_dropped) && lost.all(is_dropped);
        if is_other_object || was_put_back || left_no_half {
            Ok(())
        } else {
            Err(format!("refused on one side only: {refusals:?}"))
        }
    }

    fn note(&mut self, history: &History, step: &Step, found: &Sides<Value>, left: &Sides<Value>) {
        match step {
            Step::Sync(_) | Step::Repair => {
                self.declared
                    .extend(history.parts_of(&history.git).iter().map(|part| part.name));
                self.returned.clear();
            }
            Step::SecondAppSync(manifest) => {
                self.declared
                    .extend(history.parts_of(manifest).iter().map(|part| part.name));
            }
            Step::Apply { manager: FLUX, .. } if flux_leaves_a_sign(found, left) => self.is_flux_running = true,
            Step::Edit { manager, .. } | Step::Apply { manager, .. }
                if paths::scalars(&found.alone) != paths::scalars(&left.alone) =>
            {
                self.returned.insert(manager);
            }
            _ => {}
        }
    }

    /// The innermost part that holds `path`, if an app declared it and this sync does not.
    fn dropped_part(&self, history: &History, step: &Step, path: &str) -> Option<&'static Part> {
        let manifest = match step {
            Step::Sync(_) | Step::Diff => &history.git,
            Step::SecondAppSync(manifest) => manifest,
            _ => return None,
        };
        let part = history
            .kind
            .optional()
            .into_iter()
            .chain(history.kind.required)
            .find(|part| part.holds(path))?;
        let is_declared_now = history
            .parts_of(manifest)
            .iter()
            .any(|declared| declared.name == part.name);
        (self.declared.contains(part.name) && !is_declared_now).then_some(part)
    }

    fn reason_to_keep(&self, history: &History, step: &Step, part: &Part, found: &Sides<Value>) -> Option<String> {
        if part.name == "replicas" {
            return Some("it is never removed".into());
        }
        // A stamp that is left alone can promise only that git declared the field.
        if !history.has_driftgate() || self.removed.contains(part.name) {
            return None;
        }
        let is_active = |manager: &str| {
            manager == OPERATOR || self.returned.contains(manager) || (manager == FLUX && self.is_flux_running)
        };
        let entries = found.alone["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten();
        let mut owners = entries.filter(|entry| paths::owned(entry).iter().any(|path| part.holds(path)));
        let active = owners.find(|entry| is_active(entry["manager"].as_str().unwrap()));
        let reasons = [
            (history.ignored.contains(part.name), "a rule ignores it"),
            (
                found.with["metadata"]["annotations"]["driftgate.io/removals"] == "off",
                "removals are off",
            ),
            (
                history.second_app.is_some() || matches!(step, Step::SecondAppSync(_)),
                "two apps have the object",
            ),
            (is_partial(history, &found.alone), "the manifest is partial"),
            (
                part.name == "account"
                    && history
                        .parts_of(&history.git)
                        .iter()
                        .any(|it| it.name == "account policy"),
                "a policy sets it",
            ),
        ];
        let reason = reasons
            .into_iter()
            .find(|(holds, _)| *holds)
            .map(|(_, why)| why.to_owned());
        reason.or_else(|| Some(format!("{} owns it", active?["manager"])))
    }
}

/// Whether this apply shows for good that Flux is running. Before the first server-side sync, one that changes a value
/// looks like the install, and one that repeats itself changes nothing at all.
fn flux_leaves_a_sign(found: &Sides<Value>, left: &Sides<Value>) -> bool {
    let entries = || found.with["metadata"]["managedFields"].as_array().into_iter().flatten();
    let is_stamped =
        entries().any(|entry| entry["fieldsV1"]["f:driftgate.io/stamp-1"]["f:coversApplyEntry"].is_object());
    let is_new = !entries().any(|entry| entry["manager"] == FLUX);
    let has_no_time = paths::scalars(&found.with) == paths::scalars(&left.with);
    let is_server_side =
        entries().any(|entry| entry["manager"] == "argocd-controller" && entry["operation"] == "Apply");
    is_stamped || (is_new && (has_no_time || is_server_side))
}

/// A manifest that has replaced the object is all there is of it, however little that is.
fn is_partial(history: &History, object: &Value) -> bool {
    let declared = history.parts_of(&history.git);
    let live = paths::scalars(object);
    let mut lacking = history
        .kind
        .required
        .iter()
        .filter(|part| declared.iter().all(|it| it.name != part.name));
    history.is_partial(&history.git) && lacking.any(|part| live.keys().any(|path| part.holds(path)))
}

/// driftgate cannot tell whether a Replace would have come without its stamp, and then keeps what the Replace wipes.
fn may_be_caused_by_stamp(history: &History, step: &Step) -> bool {
    matches!(step, Step::Sync(options) if options.replace) && history.options.replace && history.has_driftgate()
}

/// A Secret that has no stamp note and turns from `data` to `stringData` looks like one that the first release stamped.
fn looks_stamped(history: &History, object: &Value) -> bool {
    let mut entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    history.git.uses_string_data
        && history.has_driftgate()
        && !entries.any(|entry| entry["manager"] == "driftgate-stamp")
}

/// An apply that stops naming a map deletes its unowned keys too, unless a stamp holds the map.
fn is_unowned_key(path: &str, object: &Value) -> bool {
    // Whoever applies a Secret's `stringData` owns no key of `data`.
    let mut entries = object["metadata"]["managedFields"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    for fields in entries.iter_mut().filter_map(|entry| entry["fieldsV1"].as_object_mut()) {
        fields.remove("f:stringData");
    }
    ["data ", "metadata labels "].iter().any(|map| path.starts_with(map))
        && !entries.iter().flat_map(paths::owned).any(|owned| owned == path)
}
