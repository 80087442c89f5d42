//! Who a write comes from.

use serde::{Deserialize, Serialize};

use super::names;
use crate::config::Writers;

/// Whether a field manager is a tool that people and pipelines run, and no controller does.
pub(crate) fn is_persons_tool(manager: &str) -> bool {
    const PREFIXES: [&str; 5] = ["kubectl", "k9s", "headlamp", "dashboard", "Terraform"];
    PREFIXES.iter().any(|tool| manager.starts_with(tool)) || ["helm", "oc", names::SERVER_MANAGER].contains(&manager)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Writer {
    /// The application controller, or a ServiceAccount that it impersonates.
    ArgoCd,
    ApplicationSet,
    Updater,
    /// A controller of Kubernetes itself.
    System,
    Driftgate,
    /// A person, a pipeline or an operator. That includes a person using Argo CD's UI or CLI.
    Other,
}

impl Writer {
    /// `impersonated` says that Argo CD syncs the object's app under this username.
    pub fn classify(writers: &Writers, username: &str, manager: Option<&str>, impersonated: bool) -> Self {
        if impersonated || writers.argocd.matches(username) {
            // On a spoke, and under impersonation, the UI writes with the controller's credential.
            return if manager == Some(names::SERVER_MANAGER) {
                Self::Other
            } else {
                Self::ArgoCd
            };
        }
        let known = [
            (&writers.application_set, Self::ApplicationSet),
            (&writers.updaters, Self::Updater),
            (&writers.driftgate, Self::Driftgate),
            (&writers.argocd_server, Self::Other),
            (&writers.system, Self::System),
        ];
        known
            .into_iter()
            .find(|(users, _)| users.matches(username))
            .map_or(Self::Other, |(_, writer)| writer)
    }
}

/// What each kind of writer may do. No match here has a wildcard, so a new kind does not compile until each has an answer.
#[deny(clippy::wildcard_enum_match_arm)]
impl Writer {
    /// Whether the guard may warn of its drift, or deny it. The others keep the cluster running.
    pub(crate) fn is_guarded(self) -> bool {
        match self {
            Self::Other => true,
            Self::ArgoCd | Self::ApplicationSet | Self::Updater | Self::System | Self::Driftgate => false,
        }
    }

    /// Whether what it writes comes from git, and so is never drift.
    pub(crate) fn sends_git(self) -> bool {
        match self {
            Self::ArgoCd => true,
            Self::ApplicationSet | Self::Updater | Self::System | Self::Driftgate | Self::Other => false,
        }
    }

    /// Whether it renders Applications from a template, and so would undo an override or a pause.
    pub(crate) fn generates_applications(self) -> bool {
        match self {
            Self::ApplicationSet => true,
            Self::ArgoCd | Self::Updater | Self::System | Self::Driftgate | Self::Other => false,
        }
    }

    /// Whether its change to a declared image starts an override.
    pub(crate) fn updates_images(self) -> bool {
        match self {
            Self::Updater => true,
            Self::ArgoCd | Self::ApplicationSet | Self::System | Self::Driftgate | Self::Other => false,
        }
    }

    /// Whether it may ask for an unlock, a pause, a pin or a rollback. One in a template would renew itself for ever.
    pub(crate) fn may_unlock(self) -> bool {
        match self {
            Self::Other => true,
            Self::ArgoCd | Self::ApplicationSet | Self::Updater | Self::System | Self::Driftgate => false,
        }
    }

    /// Whether one entry may stand for its repeated writes to undeclared fields, unless it is a person.
    pub(crate) fn may_be_folded(self) -> bool {
        match self {
            Self::System | Self::Other => true,
            Self::ArgoCd | Self::ApplicationSet | Self::Updater | Self::Driftgate => false,
        }
    }

    /// Whether this write sets an object to what git or a template has. The application controller also writes
    /// Applications for its own reasons, under another field manager.
    pub(crate) fn renders(self, is_application: bool, manager: Option<&str>) -> bool {
        match self {
            Self::ArgoCd => !is_application || manager != Some(names::CONTROLLER_MANAGER),
            Self::ApplicationSet => is_application,
            Self::Updater | Self::System | Self::Driftgate | Self::Other => false,
        }
    }

    /// Whether a write is a person's or a pipeline's, and not a controller's. This one answer serves the guard, folding
    /// and `explain`.
    pub(crate) fn is_person(self, username: &str, manager: Option<&str>) -> bool {
        let is_pipeline = username.starts_with("system:serviceaccount:") && manager.is_some_and(is_persons_tool);
        match self {
            // Kubernetes gives `system:` to all its own identities, and k3s and OpenShift to their first admin too.
            Self::Other => {
                !username.starts_with("system:")
                    || username == "system:admin"
                    || username.ends_with(names::SERVER_MANAGER)
                    || is_pipeline
            }
            // An admin's token is often that of an account in `kube-system`.
            Self::System => is_pipeline,
            Self::ArgoCd | Self::ApplicationSet | Self::Updater | Self::Driftgate => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn classify(config: &str, account: &str, manager: &str) -> Writer {
        let writers = Config::load(Some(config), []).unwrap().writers;
        Writer::classify(
            &writers,
            &format!("system:serviceaccount:{account}"),
            Some(manager),
            false,
        )
    }

    #[test]
    fn the_user_decides_and_a_managers_name_proves_nothing() {
        assert_eq!(
            classify("", "argocd:argocd-application-controller", "x"),
            Writer::ArgoCd
        );
        assert_eq!(
            classify("", "argocd:argocd-applicationset-controller", "x"),
            Writer::ApplicationSet
        );
        assert_eq!(
            classify("", "argocd:argocd-image-updater-controller", "x"),
            Writer::Updater
        );
        assert_eq!(classify("", "kube-system:namespace-controller", "x"), Writer::System);
        assert_eq!(classify("", "argocd:argocd-server", names::SYNC_MANAGER), Writer::Other);
        assert_eq!(
            classify("", "tenant:argocd-application-controller", names::SYNC_MANAGER),
            Writer::Other
        );
    }

    #[test]
    fn a_person_is_known_by_name_and_a_pipeline_by_its_tool() {
        let writers = Config::load(None, []).unwrap().writers;
        for (username, manager, expected) in [
            ("alice@example.com", Some("curl"), true),
            ("system:admin", None, true),
            ("system:serviceaccount:argocd:argocd-server", None, true),
            ("system:serviceaccount:ci:deployer", Some("kubectl-set"), true),
            ("system:serviceaccount:ci:deployer", Some("helm"), true),
            ("system:serviceaccount:kube-system:admin-user", Some("k9s"), true),
            (
                "system:serviceaccount:flux-system:helm-controller",
                Some("helm-controller"),
                false,
            ),
            ("system:serviceaccount:keda:keda-operator", None, false),
            ("system:kube-controller-manager", Some("kubectl"), false),
            (
                "system:serviceaccount:argocd:argocd-application-controller",
                Some("kubectl"),
                false,
            ),
        ] {
            let writer = Writer::classify(&writers, username, manager, false);
            assert_eq!(
                writer.is_person(username, manager),
                expected,
                "{username} with {manager:?}"
            );
        }
    }

    #[test]
    fn on_a_spoke_the_manager_tells_the_ui_from_a_sync() {
        let spoke = "{cluster: edge, argocdKubeconfig: hub}";
        assert_eq!(
            classify(spoke, "kube-system:argocd-manager", names::SYNC_MANAGER),
            Writer::ArgoCd
        );
        assert_eq!(
            classify(spoke, "kube-system:argocd-manager", names::SERVER_MANAGER),
            Writer::Other
        );
    }
}
