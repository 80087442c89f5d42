//! The node, with a played Argo CD and one app on it.

use std::path::PathBuf;

use driftgate_e2e::node::Node;
use driftgate_e2e::{Apply, Cluster, Driftgate, PlayedArgoCd, Reply, User, objects};
use serde_json::{Value, json};

pub const REPOSITORY: &str = "images.test/driftgate";

pub fn binary() -> PathBuf {
    Driftgate::binary_or(env!("CARGO_BIN_EXE_driftgate"))
}

pub fn import_driftgate(node: &Node) {
    node.import_program(&format!("{REPOSITORY}:{}", env!("CARGO_PKG_VERSION")), &binary());
}

pub struct Shop {
    pub node: Node,
    pub cluster: Cluster,
    pub argocd: PlayedArgoCd,
    pub settings: Value,
    pub web: Value,
}

impl Shop {
    pub fn open() -> Self {
        let node = Node::start();
        import_driftgate(&node);
        let cluster = node.cluster.clone();
        let argocd = PlayedArgoCd::install(&cluster);
        cluster
            .admin()
            .create(&objects::config_map("argocd", "argocd-cm", &[]))
            .ok();
        let settings = objects::config_map("shop", "settings", &[("colour", "blue")]);
        let mut web = objects::deployment("shop", "web", Node::BUSYBOX);
        // It sleeps as process 1, which ignores SIGTERM.
        web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0.into();
        argocd.create_app("shop", &[&settings, &web]);
        argocd.sync("shop", &settings, Apply::ClientSide);
        Self {
            node,
            cluster,
            argocd,
            settings,
            web,
        }
    }

    /// Alice's edit of a field that git declares.
    pub fn paint(&self, colour: &str) -> Reply {
        self.cluster
            .client(User::Alice)
            .merge(&self.settings, &json!({"data": {"colour": colour}}))
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.cluster
            .kubectl(User::Admin, &words.split(' ').collect::<Vec<_>>())
            .ok()
    }
}
