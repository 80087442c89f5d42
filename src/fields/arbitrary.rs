//! Generators for property tests.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{FieldSet, Key, Path, Scalar, Step};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = if config.rng_seed == RngSeed::Random {
        RngSeed::Fixed(1)
    } else {
        config.rng_seed
    };
    ProptestConfig {
        rng_seed,
        failure_persistence: None,
        ..config
    }
}

fn name() -> impl Strategy<Value = String> {
    prop_oneof![4 => "[abc]", 1 => "[a0.\"\\]\\[=,é \n]{0,4}", 1 => Just("true".to_owned())]
}

fn scalar() -> impl Strategy<Value = Scalar> {
    prop_oneof![
        name().prop_map(Value::from),
        (-2..3).prop_map(Value::from),
        any::<bool>().prop_map(Value::from)
    ]
    .prop_map(|value| Scalar::of(&value))
}

pub fn path() -> impl Strategy<Value = Path> {
    let key = prop::collection::btree_map(name(), scalar(), 1..3).prop_map(Key::new);
    let step = prop_oneof![
        4 => name().prop_map(Step::Field),
        1 => key.prop_map(Step::Item),
        1 => scalar().prop_map(Step::Member),
    ];
    prop::collection::vec(step, 1..4).prop_map(Path::from_iter)
}

pub fn field_set() -> impl Strategy<Value = FieldSet> {
    prop::collection::vec(path(), 0..8).prop_map(FieldSet::from_iter)
}

/// A pod's spec over few names, so that two of them overlap: maps, nested keyed lists and an atomic list.
pub fn pod_spec() -> impl Strategy<Value = Value> {
    let pairs = || prop::collection::btree_map("[abc]", "[xy]", 1..3);
    let container = (pairs(), prop::collection::vec("[xy]", 0..3));
    (
        prop::option::of(pairs()),
        prop::collection::btree_map("[abc]", container, 1..4),
    )
        .prop_map(|(selector, all)| {
            let containers = all.into_iter().map(|(name, (env, args))| {
                let env: Vec<_> = env
                    .into_iter()
                    .map(|(name, value)| json!({"name": name, "value": value}))
                    .collect();
                json!({"name": name, "env": env, "args": args})
            });
            let mut spec = json!({"containers": containers.collect::<Vec<_>>()});
            if let Some(selector) = selector {
                spec["nodeSelector"] = json!(selector);
            }
            spec
        })
}
