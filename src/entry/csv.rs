//! Entries as CSV, one row for each change.

use jiff::Timestamp;

use super::{Action, Change, Entry, FullEntry, JsonValue};
use crate::text::printable;

pub const HEADER: &str = "id,time,cluster,user,inferred_user,manager,app,operation,outcome,verdict,drift,\
    group,kind,namespace,name,path,before,after,declared,message\n";

/// A spreadsheet runs a cell that begins like a formula, and one set to `;` starts a cell after each of those too.
pub(crate) fn inert(text: &str) -> String {
    let mut defused = String::with_capacity(text.len());
    for part in printable(text).split_inclusive(';') {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
            defused.push('\'');
        }
        defused.push_str(part);
    }
    defused
}

fn cell(value: &impl JsonValue) -> String {
    let json = value.json();
    match json.as_bytes() {
        b"null" => String::new(),
        [b'-' | b'0'..=b'9', ..] => json.into_owned(),
        [b'"', ..] => inert(&serde_json::from_str::<String>(&json).unwrap_or_default()),
        _ => inert(&json),
    }
}

pub(crate) fn full_rows<V: JsonValue>(entry: &FullEntry<V>) -> String {
    rows_of_operation(entry, &entry.operation())
}

pub fn rows<V: JsonValue>(entry: &Entry<V>) -> String {
    rows_of_operation(entry, &entry.action.to_string())
}

fn rows_of_operation<V: JsonValue>(entry: &Entry<V>, operation: &str) -> String {
    let Entry {
        id,
        time,
        cluster,
        user,
        inferred_user,
        manager,
        app,
        outcome,
        verdict,
        drift,
        ..
    } = entry;
    let object = &entry.object;
    #[rustfmt::skip]
    let shared = serde_json::json!([
        id, time, cluster, user, inferred_user, manager, app, operation, outcome, verdict, drift,
        object.group, object.kind, object.namespace, object.name,
    ]);
    // A gap has no values, so its start and its end stand in their place. A new column would break users' imports.
    let gap_start = Some(entry.since.unwrap_or(*time)).filter(|_| entry.action == Action::Gap);
    let side = |value: Option<&V>, edge: Option<Timestamp>| {
        let value = value.map(cell).filter(|text| !text.is_empty());
        value.or_else(|| Some(edge?.to_string()))
    };
    let row = |change: Option<&Change<V>>| {
        let own = [
            change.map(|it| inert(&it.path.to_string())),
            side(entry.last_state.as_ref().or(change.map(|it| &it.before)), gap_start),
            side(change.map(|it| &it.after), gap_start.and(Some(*time))),
            change.map(|it| it.declared.to_string()),
            Some(inert(&entry.message)),
        ];
        shared
            .as_array()
            .into_iter()
            .flatten()
            .map(cell)
            .chain(own.map(Option::unwrap_or_default))
    };
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    // Writing to memory cannot fail.
    for change in &entry.changes {
        let _ = writer.write_record(row(Some(change)));
    }
    if entry.changes.is_empty() {
        let _ = writer.write_record(row(None));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::entry::{Change, Entry};

    #[test]
    fn no_cell_is_a_formula_and_each_stays_in_its_column() {
        let change = |before: Value, after: Value| Change {
            before,
            after,
            ..Change::default()
        };
        let entry = Entry {
            user: Some("=1+1".into()),
            changes: vec![
                change(json!(-1), json!(" @SUM(A1)")),
                change(json!("a,\"b\"\n+c"), json!("x;-2+3")),
            ],
            ..Entry::default()
        };
        let text = format!("{HEADER}{}", rows(&entry));
        let mut reader = ::csv::Reader::from_reader(text.as_bytes());
        let read =
            |row: std::collections::HashMap<String, String>| ["user", "before", "after"].map(|it| row[it].clone());
        let rows: Vec<_> = reader.deserialize().map(|row| read(row.unwrap())).collect();
        assert_eq!(
            rows,
            [["'=1+1", "-1", "' @SUM(A1)"], ["'=1+1", r#"a,"b"\n+c"#, "x;'-2+3"]]
        );
    }

    #[test]
    fn a_gap_has_its_start_and_its_end() {
        let [since, until] = ["2027-01-05T09:00:00Z", "2027-01-05T09:30:00Z"].map(|time| time.parse().unwrap());
        let row = rows(&Entry::gap("in-cluster", since, until, "down"));
        assert!(
            row.ends_with(",2027-01-05T09:00:00Z,2027-01-05T09:30:00Z,,down\n"),
            "{row}"
        );
    }

    #[test]
    fn an_entry_without_changes_has_a_row() {
        assert_eq!(rows(&Entry::default()).lines().count(), 1);
    }
}
