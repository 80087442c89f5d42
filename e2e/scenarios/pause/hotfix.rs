//! A hotfix that has been committed outlasts every way of ending its pause.

use driftgate_e2e::{ArgoCd, Cluster, Peer, Repo, User, objects, until, with_peers};

use super::{commit_colour, has_auto_sync, self_healing, settings, wait_quietly};
use crate::{driftgate_on, set_data};

const UNLOCK: &str = "unlock shop --for=1h --reason=INC-7 --pause-sync";
const PAUSE: &str = "pause shop --for=1h --reason=INC-7";
const STARTS_AND_ENDS: [(&str, &str); 4] = [
    (PAUSE, "resume shop"),
    (UNLOCK, "unlock shop --end"),
    (PAUSE, "pause shop --for=1s --reason=INC-7"),
    (UNLOCK, "unlock shop --for=1s --reason=INC-7"),
];

#[test]
#[ignore = "needs real Argo CD"]
fn a_watch_never_sees_the_old_value() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).with_application_sets().start();
        let driftgate = driftgate_on(&cluster).start();
        let repo = Repo::init();
        commit_colour(&repo, &["shop"], "blue");
        cluster.ensure_namespace("shop");
        cluster
            .admin()
            .apply(&objects::application_set(&self_healing("shop", &repo)))
            .ok();
        argocd.wait_until_idle("shop", "Synced");

        let alice = cluster.client(User::Alice);
        let run = |words: &str| driftgate.cli(User::Alice, &words.split(' ').collect::<Vec<_>>()).ok();
        let object = settings("shop", "");
        for (round, (start, end)) in STARTS_AND_ENDS.into_iter().enumerate() {
            let hotfix = format!("fix {round}");
            run(start);
            alice.merge(&object, &set_data("colour", &hotfix)).ok();
            argocd.wait_until_idle("shop", "OutOfSync");
            let mut watch = alice.watch(&object);
            let revision = commit_colour(&repo, &["shop"], &hotfix);
            run(end);
            until("auto-sync to resume", || has_auto_sync(&argocd.app("shop")));
            wait_quietly();
            assert_eq!(
                argocd.wait_until_idle("shop", "Synced")["status"]["sync"]["revision"],
                revision
            );
            let last = alice.merge(&object, &set_data("round", &hotfix)).ok();
            for event in watch.events_through(&last) {
                assert_eq!(event.object["data"]["colour"], hotfix, "{end}");
            }
        }

        run(PAUSE);
        alice.merge(&object, &set_data("colour", "never committed")).ok();
        until("the drift to open", || run("drift shop").contains("never committed"));
        let resumed = driftgate.cli(User::Alice, &["resume", "shop"]);
        assert!(resumed.stderr.contains("never committed"), "{resumed:?}");
        until("self-heal", || alice.get(&object)["data"]["colour"] == "fix 3");
    });
}
