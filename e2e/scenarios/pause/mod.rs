//! Pauses, rollbacks and pins, against the real controllers that would undo them.

mod hotfix;
mod played;
mod rollbacks;

use std::thread::sleep;
use std::time::Duration;

use driftgate_e2e::{Repo, objects};
use serde_json::Value;

/// Long enough for an owner and then self-heal to act. That nothing happens can only be watched for.
const QUIET_PERIOD: Duration = Duration::from_secs(10);

fn wait_quietly() {
    sleep(QUIET_PERIOD);
}

fn self_healing(name: &str, repo: &Repo) -> Value {
    let mut app = objects::application(name, &repo.url());
    app["spec"]["syncPolicy"]["automated"]["selfHeal"] = true.into();
    app
}

fn settings(app: &str, colour: &str) -> Value {
    objects::config_map(app, "settings", &[("colour", colour)])
}

fn commit_colour(repo: &Repo, apps: &[&str], colour: &str) -> String {
    for app in apps {
        repo.write_manifest(&format!("{app}/settings.json"), &settings(app, colour));
    }
    repo.commit("Change the colour")
}

fn has_auto_sync(app: &Value) -> bool {
    let automated = &app["spec"]["syncPolicy"]["automated"];
    automated.is_object() && automated["enabled"] != false
}
