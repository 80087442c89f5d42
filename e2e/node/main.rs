//! The chart on a real node. The tests share one, and run in turn: each installs driftgate and takes it away again.
//!
//! Where the machine cannot run a node they count as ignored, with the reason. The standard harness cannot decide that
//! at run time, hence this `main`.

mod install;
mod lone_pod;
mod released;
mod replicas;
mod shop;
mod soak;

use std::sync::{LazyLock, Mutex, PoisonError};

use driftgate_e2e::node;
use libtest_mimic::{Arguments, Completion, Trial};

use crate::shop::Shop;

struct Test {
    name: &'static str,
    run: fn(&Shop),
    /// What else this machine lacks for it.
    obstacle: fn() -> Option<&'static str>,
}

const UPGRADE: &str = "an_upgrade_from_the_release_keeps_the_ledger";
const SOAK: &str = "the_soak";
const TESTS: [Test; 3] = [
    Test {
        name: "a_lone_pod_runs_as_the_readme_says",
        run: lone_pod::test,
        obstacle: || None,
    },
    Test {
        name: UPGRADE,
        run: released::test,
        obstacle: released::obstacle,
    },
    Test {
        name: "two_replicas_on_postgres_lose_no_review",
        run: replicas::test,
        obstacle: || None,
    },
];

/// Started by the first test that runs. It ends with the enclosure.
static SHOP: LazyLock<Mutex<Shop>> = LazyLock::new(|| Mutex::new(Shop::open()));

fn trial(test: &'static Test, obstacle: Option<&'static str>) -> Trial {
    Trial::ignorable_test(test.name, move || {
        if let Some(why) = obstacle {
            return Ok(Completion::ignored_with(why));
        }
        (test.run)(&SHOP.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(Completion::Completed)
    })
}

/// It starts a node of its own, so it runs only under `--ignored`, which leaves the other tests out.
fn soak_trial(is_alone: bool) -> Trial {
    let trial = Trial::ignorable_test(SOAK, move || {
        if !is_alone {
            return Ok(Completion::ignored_with("it runs only under --ignored"));
        }
        soak::test();
        Ok(Completion::Completed)
    });
    trial.with_ignored_flag(true)
}

fn main() {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let node_obstacle = node::obstacle();
    let mut trials = Vec::new();
    let mut to_run = Vec::new();
    for test in &TESTS {
        let obstacle = node_obstacle.or_else(test.obstacle);
        let trial = trial(test, obstacle);
        if obstacle.is_none() && !arguments.list && !arguments.is_filtered_out(&trial) {
            to_run.push(test.name);
        }
        trials.push(trial);
    }
    let soak = soak_trial(arguments.ignored);
    if arguments.ignored && !arguments.list && !arguments.is_filtered_out(&soak) {
        assert_eq!(node_obstacle, None);
        to_run.push(SOAK);
    }
    trials.push(soak);
    if !to_run.is_empty() {
        node::enclose(|| {
            if to_run.contains(&UPGRADE) {
                released::build();
            }
        });
    }
    libtest_mimic::run(&arguments, trials).exit();
}
