//! `driftgate review`: the webhook's decisions on a saved review, without a cluster.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::flags::read_text;
use super::output::{BOLD, GREEN, RED, YELLOW, plain, shown};
use super::{Global, ServerFlags};
use crate::admission::{Decision, Request};
use crate::argocd::{AppId, Application, Project, ResourceKey, Settings, Snapshot};
use crate::cluster;
use crate::config::{FullConfig, parse_yaml};
use crate::decide::{self, Background, FullDecision};
use crate::drift::ObjectDrift;
use crate::entry::{Entry, EntryDrift};
use crate::fields::{DigestKey, Object, SchemaNode};
use crate::k8s::Resource;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate review review.json --guard deny
  kubectl get -n argocd applications,appprojects,cm/argocd-cm -o yaml | driftgate review review.json --with -")]
pub struct Args {
    /// An AdmissionReview in JSON or YAML, or - for standard input
    file: PathBuf,
    /// Applications, AppProjects, ImageUpdaters, argocd-cm, the object's CRD, or a Scale's parent. Without any
    /// Application, the one that the object's mark names is taken to exist
    #[arg(long, value_name = "FILE")]
    with: Vec<PathBuf>,
    #[command(flatten)]
    flags: ServerFlags,
}

#[derive(Serialize)]
struct Replay {
    allowed: bool,
    #[serde(flatten)]
    decision: Decision,
    #[serde(flatten)]
    drift: EntryDrift,
}

pub fn run(global: &Global, args: &Args) -> anyhow::Result<ExitCode> {
    let config = args.flags.full_config(global)?;
    let mut snapshot = Snapshot::new(Arc::clone(&config.base), DigestKey::default());
    snapshot.updaters_known = true;
    let mut parent = None;
    let mut crds = Vec::new();
    for path in &args.with {
        let documents = documents(path)?;
        for object in documents.iter().flat_map(objects_in) {
            let is_crd = object
                .get("kind")
                .is_some_and(|kind| kind == "CustomResourceDefinition");
            match add(&mut snapshot, object) {
                Ok(true) => {}
                Ok(false) if is_crd => crds.push(object.clone()),
                Ok(false) => parent = Some(object.to_string()),
                Err(_) => bail!(
                    "{} holds a malformed object: save it as kubectl prints it",
                    path.display()
                ),
            }
        }
    }
    let review = match <[Value; 1]>::try_from(documents(&args.file)?) {
        Ok([review]) => review,
        Err(many) => bail!(
            "{} holds {} documents: give one AdmissionReview",
            args.file.display(),
            many.len()
        ),
    };
    let parent = parent.as_deref().and_then(|text| Object::parse(text).ok());
    let replay = replay(review, parent.as_ref(), &crds, &config, &mut snapshot);
    global
        .output
        .print(&replay.with_context(|| args.file.display().to_string())?, text)?;
    Ok(ExitCode::SUCCESS)
}

/// A parser's message may quote a Secret, so only its first words and the position are kept.
fn documents(path: &Path) -> anyhow::Result<Vec<Value>> {
    parse_yaml(&read_text(path)?).map_err(|error| {
        let position = error
            .to_string()
            .rsplit_once(" at line ")
            .map(|(_, position)| format!(", at line {position}"));
        anyhow::anyhow!(
            "{} is not valid JSON or YAML{}",
            path.display(),
            position.unwrap_or_default()
        )
    })
}

/// The items of a `List`, or else the document itself.
fn objects_in(document: &Value) -> &[Value] {
    match document.get("items") {
        Some(Value::Array(items)) => items,
        _ => std::slice::from_ref(document),
    }
}

/// False if the snapshot has no place for this kind.
fn add(snapshot: &mut Snapshot, object: &Value) -> serde_json::Result<bool> {
    let part = |pointer| object.pointer(pointer).unwrap_or(&Value::Null);
    let word = |pointer| part(pointer).as_str().unwrap_or_default().to_owned();
    match (word("/kind").as_str(), word("/metadata/name")) {
        ("Application", _) => snapshot.apps.insert(Arc::new(Application::deserialize(object)?)),
        ("AppProject", name) => drop(snapshot.projects.insert(name, Project::of(object)?)),
        ("ImageUpdater", name) => {
            snapshot.updaters.insert(
                (word("/metadata/namespace"), name),
                Deserialize::deserialize(part("/spec"))?,
            );
        }
        ("ConfigMap", name) if name == "argocd-cm" => {
            snapshot.settings = Settings::from_data(&Option::deserialize(part("/data"))?.unwrap_or_default());
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Mutates, then validates the result, as the API server would.
fn replay(
    mut review: Value,
    parent: Option<&Object>,
    crds: &[Value],
    config: &FullConfig,
    snapshot: &mut Snapshot,
) -> anyhow::Result<Replay> {
    let sent = review.to_string();
    let now = Timestamp::now();
    let request = Request::parse(sent.as_bytes())?;
    if request.is_scale() && parent.is_none() {
        bail!("a Scale says nothing of its parent: give the scaled object with --with FILE");
    }
    if snapshot.apps.count() == 0 {
        assume_app(
            snapshot,
            parent.into_iter().chain(&request.old_object).chain(&request.object),
        );
    }
    let crd = crd_of(crds, &request.resource).map(Value::to_string);
    let version = &request.resource.version;
    let schema = crd.as_deref().and_then(|crd| cluster::schema_text(crd, version));
    let schema: Option<SchemaNode> = schema.and_then(|text| serde_json::from_str(text).ok());
    let mut mutation = decide::mutate_with(&request, schema.as_ref(), config, snapshot, now);
    if let (Some(patch), Some(object)) = (&mutation.patch, review.pointer_mut("/request/object")) {
        json_patch::patch(object, patch)?;
    }
    let mutated = review.to_string();
    let replicas_path = crd.and_then(|crd| cluster::replicas_path(&crd, version));
    let background = Background {
        config,
        drift: &ObjectDrift::default(),
        parent,
        replicas_path: replicas_path.as_ref(),
        may_be_late: false,
    };
    let FullDecision { base, records } =
        decide::validate_with(&Request::parse(mutated.as_bytes())?, &background, snapshot, now);
    mutation.warnings.extend(base.warnings);
    mutation.entries.extend(base.entries);
    Ok(Replay {
        allowed: base.denial.is_none(),
        decision: Decision {
            denial: base.denial,
            ..mutation
        },
        drift: records.drift,
    })
}

fn crd_of<'c>(crds: &'c [Value], resource: &Resource) -> Option<&'c Value> {
    let name = format!("{}.{}", resource.resource, resource.group);
    crds.iter()
        .find(|crd| crd.pointer("/metadata/name").is_some_and(|found| *found == name))
}

/// Adds the Application that the first marked object names, as if it listed that object.
fn assume_app<'o, 'a: 'o>(snapshot: &mut Snapshot, mut objects: impl Iterator<Item = &'o Object<'a>>) {
    let assumed = |app: AppId, key: ResourceKey| {
        let listed = json!({"group": key.group, "kind": key.kind, "namespace": key.namespace, "name": key.name});
        Application::deserialize(json!({
            "metadata": {"namespace": app.namespace(), "name": app.name()},
            "spec": {"destination": {"name": snapshot.config.cluster, "namespace": key.namespace}},
            "status": {"resources": [listed]},
        }))
    };
    let app = objects.find_map(|object| {
        let mark = snapshot.settings.mark(object, &snapshot.config.argocd_namespace)?;
        assumed(mark.app, ResourceKey::of(object)).ok()
    });
    if let Some(app) = app {
        snapshot.apps.insert(Arc::new(app));
    }
}

fn text(Replay { decision, .. }: &Replay) -> String {
    let mut lines = vec![match &decision.denial {
        Some(why) => format!("{RED}Denied:{RED:#} {}", plain(why)),
        None => format!("{GREEN}Allowed{GREEN:#}"),
    }];
    lines.extend(
        decision
            .warnings
            .iter()
            .map(|warning| format!("{YELLOW}Warning:{YELLOW:#} {}", plain(warning))),
    );
    let operations = decision.patch.iter().flat_map(|patch| patch.iter());
    lines.extend(operations.map(|operation| format!("Patch: {}", plain(&operation.to_string()))));
    lines.extend(decision.entries.iter().map(entry));
    if decision.entries.is_empty() {
        lines.push("Nothing is recorded: it is a dry run or a no-op, or the object is not managed.".into());
    }
    lines.join("\n") + "\n"
}

fn entry(entry: &Entry) -> String {
    let who = entry.user.as_deref().unwrap_or_default();
    let head = format!(
        "{} {} by {who}{}",
        entry.action,
        entry.object.key(),
        if entry.drift { ", drift" } else { "" }
    );
    let mut text = format!("Entry: {BOLD}{}{BOLD:#} {}", plain(&head), plain(&entry.message));
    text.truncate(text.trim_end().len());
    for change in &entry.changes {
        let path = change.path.to_string();
        let before = shown(&change.before);
        let after = shown(&change.after);
        let _ = write!(
            text,
            "\n  {}: {RED}{before}{RED:#} -> {GREEN}{after}{GREEN:#}",
            plain(&path)
        );
    }
    text
}
