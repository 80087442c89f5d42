//! Ignore rules and settings as YAML, to be pasted into a manifest.

use crate::argocd::IgnoreRule;

/// The rules as they stand in an Application.
pub fn to_yaml(rules: &[IgnoreRule]) -> String {
    let mut yaml = String::from("ignoreDifferences:\n");
    for rule in rules {
        let names = [
            ("group", &rule.group),
            ("kind", &rule.kind),
            ("namespace", &rule.namespace),
            ("name", &rule.name),
        ];
        let lists = [
            ("jsonPointers", &rule.json_pointers),
            ("jqPathExpressions", &rule.jq_path_expressions),
            ("managedFieldsManagers", &rule.managed_fields_managers),
        ];
        let given = names
            .into_iter()
            .filter(|(field, value)| *field == "kind" || !value.is_empty());
        let mut lines: Vec<_> = given
            .map(|(field, value)| format!("{field}: {}", yaml_scalar(value)))
            .collect();
        for (field, values) in lists.into_iter().filter(|(_, values)| !values.is_empty()) {
            lines.push(format!("{field}:"));
            lines.extend(values.iter().map(|value| format!("  - {}", yaml_scalar(value))));
        }
        yaml.extend(["  - ", &lines.join("\n    "), "\n"]);
    }
    yaml
}

/// Quoted unless every YAML reader takes it for text.
pub fn yaml_scalar(text: &str) -> String {
    const NOT_TEXT: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./-_~".contains(c))
        && !NOT_TEXT.contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    if text.chars().all(|c| matches!(c, ' '..='~')) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        '\n' => "\\n".into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
