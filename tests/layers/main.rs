//! A module imports only those above it, no files import each other, and the pure modules do no I/O and read no clock.

mod imports;

use std::collections::{BTreeMap, BTreeSet};

use imports::{ItemPath, Sources};

const PURE: &[&str] = &[
    "text",
    "time",
    "config",
    "k8s",
    "fields",
    "argocd",
    "seal",
    "entry",
    "admission",
    "drift",
    "cures",
    "decide",
    "settle",
    "past",
];
const IMPURE: &[&str] = &[
    "clock",
    "metrics",
    "ledger",
    "cluster",
    "runtime",
    "webhook",
    "sidecar",
    "web",
    "cli",
    "old_paths",
];
const SIGNS_OF_IO: &[&str] = &[
    "tokio",
    "kube::Api",
    "kube::Client",
    "axum",
    "hyper::",
    "sqlx",
    "tracing",
    "std::fs",
    "std::env",
    "Timestamp::now",
    "Instant::now",
];

/// For each file that imports itself in the end, the shortest way there. Each cycle is given once.
fn cycles(imports: &BTreeMap<ItemPath, BTreeSet<ItemPath>>) -> BTreeSet<String> {
    let shortest_cycle = |start| {
        let mut ways = std::collections::VecDeque::from([vec![start]]);
        let mut seen = BTreeSet::new();
        while let Some(way) = ways.pop_front() {
            for next in &imports[way[way.len() - 1]] {
                if next == start {
                    return Some(way);
                }
                if seen.insert(next) {
                    ways.push_back([&way[..], &[next]].concat());
                }
            }
        }
        None
    };
    let describe = |mut way: Vec<&ItemPath>| {
        let first = (0..way.len()).min_by_key(|index| way[*index]).unwrap();
        way.rotate_left(first);
        way.iter().map(|file| file.join("::")).collect::<Vec<_>>().join(" -> ")
    };
    imports.keys().filter_map(shortest_cycle).map(describe).collect()
}

#[test]
fn a_cycle_is_found_through_a_re_export_but_not_through_tests() {
    let with_b = |b: &'static str| {
        let sources = Sources::new(&|module| match module.join("/").as_str() {
            "" => "mod a; mod b;".into(),
            "a" => "mod inner; pub use inner::A;".into(),
            "a/inner" => "pub struct A(crate::b::B);".into(),
            _ => b.into(),
        });
        Vec::from_iter(cycles(&sources.imports()))
    };
    assert_eq!(with_b("use super::{a::{A}}; pub struct B;"), ["a::inner -> b"]);
    assert_eq!(
        with_b("pub struct B; #[cfg(test)] mod tests { use crate::a::A; }"),
        [""; 0]
    );
}

#[test]
fn a_module_imports_only_those_above_it() {
    let sources = Sources::of_this_crate();
    let order = [PURE, IMPURE].concat();
    assert_eq!(sources.top_modules(), order);
    let place = |file: &ItemPath| {
        order
            .iter()
            .position(|module| file.first().is_some_and(|top| top == module))
    };
    for (file, imported) in sources.imports() {
        let below = imported.iter().find(|other| place(other) > place(&file));
        assert_eq!(below, None, "{} imports a module below its own", file.join("::"));
    }
}

#[test]
fn no_files_import_each_other() {
    let found = cycles(&Sources::of_this_crate().imports());
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_pure_modules_are_pure() {
    let sources = Sources::of_this_crate();
    for (file, text) in sources
        .texts()
        .filter(|(file, _)| file.first().is_some_and(|top| PURE.contains(&&**top)))
    {
        let mut code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let line = code.find(|line| SIGNS_OF_IO.iter().any(|sign| line.contains(sign)));
        assert_eq!(line, None, "in {}", file.join("::"));
    }
}
