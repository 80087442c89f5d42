//! What the server tells `repair` about an app. The server has Argo CD's token; the caller has the right to write.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::argocd::AppId;
use crate::config::{Redact, Removals, Scope};
use crate::entry::redact::HIDDEN;
use crate::entry::{ObjectRef, Redactor};
use crate::fields::{Object, Path, Shape, Step};

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RepairInputs {
    pub removals: Removals,
    pub scopes: Vec<Scope>,
    pub manifests: Vec<Manifest>,
    /// Why there are no manifests, if Argo CD's API could not be asked.
    pub no_manifests: Option<String>,
}

/// The answer of `/api/v1/repair`.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct ServerAnswer {
    #[serde(flatten)]
    pub repair_inputs: RepairInputs,
    #[serde(default)]
    pub shared: Vec<SharedObject>,
}

/// One of the app's objects that another app has too.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct SharedObject {
    pub object: ObjectRef,
    pub app: AppId,
}

/// What git declares for one object, redacted like a ledger entry.
#[derive(Debug, Deserialize, Serialize)]
pub struct Manifest {
    pub object: ObjectRef,
    content: Value,
}

impl Manifest {
    /// None unless `text` is a JSON object.
    pub fn new(object: ObjectRef, text: &str, redact: &Redact) -> Option<Self> {
        let manifest = serde_json::from_str(text).ok().filter(Value::is_object)?;
        let content = Redactor::new(redact, object.key()).value(&Path::default(), Some(&manifest));
        Some(Self { object, content })
    }

    /// The manifest with the live object's values in place of the hidden ones. None if they cannot be matched up.
    pub fn for_object(&self, live: &Object) -> Option<Value> {
        restored(&self.content, Some(&live.to_value()?), &Shape::of([live]))
    }
}

fn restored(redacted: &Value, live: Option<&Value>, shape: &Shape) -> Option<Value> {
    match redacted {
        Value::String(text) if text.contains(HIDDEN) => live.cloned(),
        Value::Object(map) => {
            let field = |(name, value): (&String, _)| {
                let part = restored(
                    value,
                    live.and_then(|live| live.get(name)),
                    &shape.child(&Step::field(name)),
                );
                let part = match part {
                    Some(part) => part,
                    // The API server drops an empty string.
                    None if live.is_some() && value.is_string() => "".into(),
                    None => return None,
                };
                Some((name.clone(), part))
            };
            map.iter().map(field).collect::<Option<_>>().map(Value::Object)
        }
        Value::Array(items) => {
            let live_items = live.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            let is_keyed = shape.steps(live_items).is_some();
            let steps = shape.steps(items);
            let item = |(index, item): (usize, _)| match steps.as_ref().and_then(|steps| steps.get(index)) {
                Some(step) => restored(item, live.and_then(|live| step.get(live)), &shape.child(step)),
                None if is_keyed => restored(item, None, &Shape::default()),
                None => restored(item, live_items.get(index), &Shape::default()),
            };
            items.iter().enumerate().map(item).collect()
        }
        other => Some(other.clone()),
    }
}
