//! The live object as YAML, with its blame in a margin.

use anstyle::Style;
use serde_json::Value;

use super::fields::{BlameReport, BlamedField};
use crate::cli::output::{DIM, YELLOW, aligned};
use crate::entry::DriftKind;
use crate::entry::summary::short_user;
use crate::fields::{Object, Step};
use crate::text::{clipped, printable};

const MAX_CELL_CHARS: usize = 32;

/// One line of the YAML, and what stands beside it.
#[derive(Default)]
struct Row {
    margin: [String; 4],
    margin_style: Style,
    yaml: String,
}

impl Row {
    fn without_margin(yaml: String) -> Self {
        Self {
            yaml,
            ..Self::default()
        }
    }
}

pub(super) fn annotated(live: &Object, report: &BlameReport) -> String {
    let rows = rows(live, report);
    let margins: Vec<_> = rows.iter().map(|row| row.margin.clone()).collect();
    let line = |(row, margin): (&Row, String)| {
        let style = row.margin_style;
        let line = format!("{style}{margin}{style:#} {DIM}│{DIM:#} {}", printable(&row.yaml));
        line.trim_end().to_owned() + "\n"
    };
    rows.iter().zip(aligned(&margins, 2)).map(line).collect()
}

fn rows(live: &Object, report: &BlameReport) -> Vec<Row> {
    let mut rows = vec![
        Row {
            margin: ["USER", "MANAGER", "TIME (UTC)", "GIT"].map(String::from),
            margin_style: DIM,
            yaml: String::new(),
        },
        Row::without_margin(format!("apiVersion: {}", live.api_version)),
        Row::without_margin(format!("kind: {}", live.kind)),
        Row::without_margin("metadata:".into()),
    ];
    for (name, value) in [("name", &live.meta.name), ("namespace", &live.meta.namespace)] {
        if !value.is_empty() {
            rows.extend(yaml(Some(name), &value.as_ref().into()).map(|line| Row::without_margin(format!("  {line}"))));
        }
    }
    let mut above: &[Step] = &[Step::field("metadata")];
    for field in &report.fields {
        let (headings, lines) = lines_of(field, above);
        rows.extend(headings.into_iter().map(Row::without_margin));
        let margin_style = if field.drift || field.drift_kind.is_some() {
            YELLOW
        } else {
            DIM
        };
        let margins = std::iter::once(margin(field)).chain(std::iter::repeat_with(Default::default));
        rows.extend(margins.zip(lines).map(|(margin, yaml)| Row {
            margin,
            margin_style,
            yaml,
        }));
        above = field.path.steps();
    }
    rows
}

fn margin(field: &BlamedField) -> [String; 4] {
    let inferred = field
        .inferred_user
        .as_ref()
        .map(|person| format!("{} (inferred)", clipped(person, MAX_CELL_CHARS)));
    let user = inferred.or(field
        .user
        .as_deref()
        .map(|user| clipped(&short_user(user), MAX_CELL_CHARS + 8)));
    let git = match field.drift_kind {
        Some(DriftKind::Added) if !field.drift => "added",
        _ if field.drift || field.drift_kind.is_some() => "drift",
        _ if field.from_git => "yes",
        _ if field.declared == Some(false) => "no",
        _ => "?",
    };
    let manager = field.manager.as_deref().map(|manager| clipped(manager, MAX_CELL_CHARS));
    let time = field.time.map(|time| time.strftime("%F %R").to_string());
    [user, manager, time, Some(git.into())].map(|cell| cell.unwrap_or_else(|| "-".into()))
}

/// `name: value`, or the value alone.
fn yaml(name: Option<&str>, value: &Value) -> impl Iterator<Item = String> + use<> {
    let document = name.map_or_else(|| value.clone(), |name| serde_json::json!({name: value}));
    let text = serde_saphyr::to_string(&document).unwrap_or_else(|_| document.to_string());
    text.lines().map(str::to_owned).collect::<Vec<_>>().into_iter()
}

/// The lines that open whatever lies between the field `above` and this one, and then the field's own.
fn lines_of(field: &BlamedField, above: &[Step]) -> (Vec<String>, Vec<String>) {
    let steps = field.path.steps();
    let shared = steps.iter().zip(above).take_while(|(a, b)| a == b).count();
    let mut headings = Vec::new();
    let mut own = Vec::new();
    let mut dash = false;
    for (depth, step) in steps.iter().enumerate().skip(shared) {
        let indent = "  ".repeat(depth);
        // An item has no line of its own: its first field carries the dash.
        let lead = if dash {
            format!("{}- ", "  ".repeat(depth - 1))
        } else {
            indent.clone()
        };
        dash = step.as_field().is_none();
        if depth + 1 == steps.len() {
            let value = if dash {
                Value::from([field.value.clone()])
            } else {
                field.value.clone()
            };
            let leads = std::iter::once(lead).chain(std::iter::repeat(indent));
            own.extend(
                leads
                    .zip(yaml(step.as_field(), &value))
                    .map(|(lead, line)| lead + &line),
            );
        } else if let Some(name) = step.as_field() {
            headings.push(format!("{lead}{}:", yaml(None, &name.into()).collect::<String>()));
        }
    }
    (headings, own)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::argocd::ResourceKey;
    use crate::cli::blame::fields::Blame;
    use crate::config::Redact;
    use crate::entry::Redactor;

    #[test]
    fn without_its_margin_the_text_is_the_object() {
        let container =
            json!({"name": "web", "args": ["-v", "1"], "env": [{"name": "A", "value": "x: y\nz\n"}], "resources": {}});
        let object = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "1", "finalizers": ["a", "b"], "labels": {"true": "yes", "a.b/c": ""}},
            "spec": {"containers": [container, {"name": "proxy", "ports": [{"containerPort": 80}]}]},
        });
        let text = object.to_string();
        let config = Redact::default();
        let live = Object::parse(&text).unwrap();
        let shown = annotated(
            &live,
            &Blame::new(&live, Redactor::new(&config, ResourceKey::of(&live))).report(),
        );
        let shown = anstream::adapter::strip_str(&shown).to_string();
        let yaml: Vec<_> = shown
            .lines()
            .filter_map(|line| Some(line.split_once("│ ")?.1))
            .collect();
        assert_eq!(
            serde_saphyr::from_str::<Value>(&(yaml.join("\n") + "\n")).unwrap(),
            object,
            "{shown}"
        );
    }
}
