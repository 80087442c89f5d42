//! The main job beside the real programs. It is skipped unless the environment names them.

use driftgate_e2e::{ArgoCd, Cluster, Peer, Repo, User, objects, with_peers};

use crate::driftgate_on;

#[test]
#[ignore = "needs real Argo CD"]
fn a_deleted_crd_is_noticed() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).with_api_server().start();
        let driftgate = driftgate_on(&cluster)
            .flag(format!("--argocd-url={}", argocd.api_url()))
            .start();
        let (repo, widgets) = (Repo::init(), objects::crd("example.com", "v1", "Widget"));
        repo.write_manifest("shop/widgets.json", &widgets).commit("Add widgets");
        cluster.ensure_namespace("shop");
        cluster.admin().create(&objects::application("shop", &repo.url())).ok();
        // This takes a signal too: by itself, Argo CD can overlook the CRD that it has just created.
        argocd.wait_until_idle("shop", "Synced");

        cluster.client(User::Alice).delete(&widgets).ok();

        // By itself, Argo CD may not look again until its timer, which is longer than the harness waits.
        argocd.wait_until_idle("shop", "OutOfSync");
        let entry = driftgate.stored_entry("the deletion", |it| it.is_about(&widgets) && it.operation == "delete");
        assert!(entry.is_by(User::Alice) && entry.is_in_app("shop"), "{entry:#?}");
        assert_eq!(argocd.sync("shop", &[])["phase"], "Succeeded");
    });
}
