use std::io::Write as _;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;
use crate::argocd::jq::Program;
use crate::config::{Config, parse_yaml};
use crate::cures::explain::to_yaml;
use crate::entry::Redactor;
use crate::fields::arbitrary;

const WIDGET: ResourceKey = ResourceKey {
    group: "example.com",
    kind: "Widget",
    namespace: "shop",
    name: "w",
};

/// The rule that hides every difference.
fn rule_between(git: &Value, live: &Value, reach: Reach) -> Option<IgnoreRule> {
    let config = Config::default();
    let shape = Shape::default();
    let sides = Sides::new(git.clone(), live.clone(), Redactor::new(&config.redact, WIDGET));
    let targets: Vec<_> = sides
        .deltas(&shape)
        .into_iter()
        .map(|delta| IgnoreTarget {
            path: delta.path,
            reach,
        })
        .collect();
    if !targets.iter().all(|target| target.can_be_named(&sides)) {
        return None;
    }
    let rule = write(WIDGET, &targets, &sides, &shape)?;
    let hidden: Vec<_> = targets.into_iter().map(|target| target.path).collect();
    if holds(&rule, &hidden, &[], &sides, &shape) {
        Some(rule)
    } else {
        None
    }
}

fn expressions(git: &Value, live: &Value, reach: Reach) -> Vec<String> {
    let rule = rule_between(git, live, reach).unwrap();
    [rule.json_pointers, rule.jq_path_expressions].concat()
}

fn stripped(rule: &IgnoreRule, object: &Value) -> Value {
    let mut object = object.clone();
    Ignored::new([rule], WIDGET).strip(&mut object);
    object
}

#[test]
fn a_field_is_named_in_every_item_only_if_every_item_has_it() {
    let git = json!({"pools": [{"name": "a"}, {"name": "b"}]});
    let zoned = |b| json!({"pools": [{"name": "a", "zone": 1}, b]});
    assert_eq!(
        expressions(&git, &zoned(json!({"name": "b", "zone": 2})), Reach::AnyValue),
        [".pools[]?.zone"]
    );
    assert_eq!(
        expressions(&git, &zoned(json!({"name": "b"})), Reach::AnyValue),
        [r#".pools[]? | select(.name == "a") | .zone"#]
    );
}

#[test]
fn a_default_is_hidden_only_while_it_is_the_default() {
    let routes = |route| json!({"routes": [route]});
    let live = routes(json!({"weight": 1}));
    let rule = rule_between(&routes(json!({})), &live, Reach::TheseValues).unwrap();
    assert_eq!(
        rule.jq_path_expressions,
        [".routes[]? | select(.weight == 1) | .weight"]
    );
    assert_ne!(stripped(&rule, &routes(json!({"weight": 5}))), stripped(&rule, &live));
}

#[test]
fn a_map_that_the_rule_empties_goes_too() {
    assert_eq!(
        expressions(
            &json!({"metadata": {"labels": {"a/b~c": "1"}}}),
            &json!({"metadata": {}}),
            Reach::AnyValue
        ),
        [
            "/metadata/labels/a~1b~0c",
            ".metadata | select(.labels == {}) | .labels"
        ]
    );
}

#[test]
fn a_key_never_reads_as_a_template() {
    assert_eq!(
        expressions(&json!({"{{a}}": 1}), &json!({"{{a}}": 2}), Reach::AnyValue),
        [r#".["{\u007ba}}"]"#]
    );
}

#[test]
fn a_secret_value_is_never_quoted() {
    let args = |more: &[&str]| json!({"args": ([&["run"], more].concat())});
    assert_eq!(
        rule_between(&args(&[]), &args(&["--password=hunter2"]), Reach::AnyValue),
        None
    );
    assert_eq!(
        rule_between(&json!({"token": "a"}), &json!({"token": "hunter2"}), Reach::TheseValues),
        None
    );
}

#[test]
fn an_expression_that_would_fail_on_a_sibling_is_not_offered() {
    let items = |item| json!({"items": [item, "text"]});
    assert_eq!(
        rule_between(&items(json!({})), &items(json!({"weight": 1})), Reach::TheseValues),
        None
    );
}

#[test]
fn a_new_rule_runs_after_those_that_the_resource_has() {
    let with = |pointer: &str| IgnoreRule {
        json_pointers: vec![pointer.into()],
        ..rule_for(WIDGET)
    };
    let wide = IgnoreRule {
        name: String::new(),
        ..with("/wide")
    };
    let mut rules = vec![wide.clone(), with("/a")];
    merge(&mut rules, with("/b"));
    merge(&mut rules, with("/b"));
    assert_eq!(
        (rules.len(), &rules[0], rules[1].json_pointers.concat()),
        (2, &wide, "/a/b".into())
    );

    let mut rules = vec![with("/a"), wide];
    merge(&mut rules, with("/b"));
    assert_eq!(rules.last(), Some(&with("/b")));
}

fn awkward_text() -> impl Strategy<Value = String> {
    let texts = [
        "name",
        "a",
        "and",
        "end",
        "a.b/c",
        "it's",
        "say \"hi\"",
        "back\\slash",
        "\\(.x)",
        "{{x}}",
        "~0",
        "1",
        "",
        "é😀",
        "a\nb",
        "f(x)",
        "a, b | c",
        "yes",
        "#",
        "__loc__",
    ];
    proptest::sample::select(texts.to_vec()).prop_map(str::to_owned)
}

fn map_of(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    proptest::collection::btree_map(awkward_text(), value, 0..4).prop_map(|map| map.into_iter().collect())
}

/// A manifest with nested lists, and the same with fields added at every depth.
fn git_and_live() -> impl Strategy<Value = (Value, Value)> {
    let leaf = prop_oneof![
        awkward_text().prop_map(Value::from),
        (-2..3).prop_map(Value::from),
        Just(json!(false))
    ];
    let added = || map_of(leaf.clone().prop_recursive(1, 4, 2, map_of));
    let level = |inner: BoxedStrategy<(Value, Value)>| {
        let items = proptest::collection::btree_map(awkward_text(), inner, 1..3);
        let level = (awkward_text(), items, any::<bool>(), added()).prop_map(|(field, items, named, mut live)| {
            // As under a schema, a name is never a list in one item and something else in the next.
            let field = field + "s";
            let side = |pick: fn(&(Value, Value)) -> &Value| {
                let item = |(name, pair)| {
                    if named {
                        json!({"name": name, "x": pick(pair)})
                    } else {
                        json!({"x": pick(pair)})
                    }
                };
                items.iter().map(item).collect::<Value>()
            };
            live[&field] = side(|pair| &pair.1);
            (json!({field: side(|pair| &pair.0)}), live)
        });
        level.boxed()
    };
    level(level(added().prop_map(|live| (json!({}), live)).boxed()))
}

fn reach() -> impl Strategy<Value = Reach> {
    prop_oneof![Just(Reach::TheseValues), Just(Reach::AnyValue)]
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn a_rule_hides_the_additions_and_nothing_of_git((git, live) in git_and_live(), reach in reach()) {
        // Items without a name may be paired crosswise, and then no rule can name them.
        let deltas = compare(&git, &live, &Shape::default());
        let has_moved = |step: &DiffStep| matches!(step, DiffStep::Item(item) if item.git != item.live);
        prop_assume!(!deltas.iter().any(|delta| delta.path.0.iter().any(has_moved)));
        let rule = rule_between(&git, &live, reach).unwrap();
        prop_assert!(rule.jq_path_expressions.iter().all(|jq| Program::read(jq).is_exact()), "{rule:?}");
        prop_assert_eq!(stripped(&rule, &live), stripped(&rule, &git));
        if reach == Reach::AnyValue {
            prop_assert_eq!(stripped(&rule, &git), git);
        }
        let read_back = parse_yaml(&to_yaml(std::slice::from_ref(&rule))).unwrap();
        prop_assert_eq!(read_back, [json!({"ignoreDifferences": [rule]})]);
    }
}

#[test]
fn real_jq_reads_the_rules_as_the_webhook_does() {
    let mut runner = TestRunner::deterministic();
    let cases = std::iter::repeat_with(|| (git_and_live(), reach()).new_tree(&mut runner).unwrap().current());
    let rules = cases.filter_map(|((git, live), reach)| Some((rule_between(&git, &live, reach)?, live)));
    for (mut rule, live) in rules.filter(|(rule, _)| !rule.jq_path_expressions.is_empty()).take(40) {
        rule.json_pointers.clear();
        let steps: Vec<_> = rule.jq_path_expressions.iter().map(|jq| format!("del({jq})")).collect();
        let jq = Command::new("jq")
            .arg(steps.join(" | "))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let Ok(mut jq) = jq else {
            return writeln!(std::io::stderr(), "SKIPPED: jq is not installed").unwrap();
        };
        jq.stdin.take().unwrap().write_all(live.to_string().as_bytes()).unwrap();
        let answer = serde_json::from_slice::<Value>(&jq.wait_with_output().unwrap().stdout).ok();
        assert_eq!(answer, Some(stripped(&rule, &live)), "{steps:#?}");
    }
}
