//! Who can write to a test cluster.

/// The group that is bound to `cluster-admin`. Everyone is in it, so only admission ever refuses a write.
pub(super) const EVERYONE: &str = "e2e";

/// An identity with a static token. The service accounts have the names that upstream manifests give them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Admin,
    Alice,
    Bob,
    /// A person in the group [`User::BREAK_GLASS_GROUP`].
    OnCall,
    /// Argo CD's application controller.
    ArgoCd,
    /// Argo CD's application controller, as a spoke cluster sees it.
    ArgoCdManager,
    /// Argo CD's API server, which stands for a person using its UI or CLI.
    ArgoCdServer,
    ApplicationSetController,
    /// Image Updater 1.x.
    ImageUpdater,
    /// Image Updater 0.x.
    LegacyImageUpdater,
    /// Some third party's controller.
    Operator,
    Driftgate,
    ControllerManager,
}

impl User {
    pub const BREAK_GLASS_GROUP: &str = "break-glass";

    const ALL: [Self; 13] = [
        Self::Admin,
        Self::Alice,
        Self::Bob,
        Self::OnCall,
        Self::ArgoCd,
        Self::ArgoCdManager,
        Self::ArgoCdServer,
        Self::ApplicationSetController,
        Self::ImageUpdater,
        Self::LegacyImageUpdater,
        Self::Operator,
        Self::Driftgate,
        Self::ControllerManager,
    ];

    /// The username that admission sees.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Alice => "alice@example.com",
            Self::Bob => "bob@example.com",
            Self::OnCall => "on-call@example.com",
            Self::ArgoCd => "system:serviceaccount:argocd:argocd-application-controller",
            Self::ArgoCdManager => "system:serviceaccount:kube-system:argocd-manager",
            Self::ArgoCdServer => "system:serviceaccount:argocd:argocd-server",
            Self::ApplicationSetController => "system:serviceaccount:argocd:argocd-applicationset-controller",
            Self::ImageUpdater => "system:serviceaccount:argocd:argocd-image-updater-controller",
            Self::LegacyImageUpdater => "system:serviceaccount:argocd:argocd-image-updater",
            Self::Operator => "system:serviceaccount:operators:widget-operator",
            Self::Driftgate => "system:serviceaccount:driftgate:driftgate",
            Self::ControllerManager => "system:kube-controller-manager",
        }
    }

    /// The field manager that this user's own program goes by.
    pub(super) fn field_manager(self) -> &'static str {
        match self {
            Self::Admin | Self::Alice | Self::Bob | Self::OnCall => "kubectl-edit",
            Self::ArgoCd | Self::ArgoCdManager => "argocd-controller",
            Self::ImageUpdater => "manager",
            _ => self.name().rsplit(':').next().unwrap_or_default(),
        }
    }

    /// A service account's namespace; `default` for a person.
    pub(super) fn namespace(self) -> &'static str {
        self.service_account_namespace().unwrap_or("default")
    }

    pub(super) fn token(self) -> String {
        format!("token-of-{self:?}")
    }

    /// The content of kube-apiserver's `--token-auth-file`.
    pub(super) fn token_file() -> String {
        let line = |user: Self| {
            format!(
                "{},{},{user:?},\"{}\"\n",
                user.token(),
                user.name(),
                user.groups().join(",")
            )
        };
        Self::ALL.map(line).concat()
    }

    fn service_account_namespace(self) -> Option<&'static str> {
        self.name().strip_prefix("system:serviceaccount:")?.split(':').next()
    }

    fn groups(self) -> Vec<String> {
        let mut groups = vec![EVERYONE.to_owned()];
        match (self, self.service_account_namespace()) {
            (Self::Admin, _) => groups.push("system:masters".into()),
            (Self::OnCall, _) => groups.push(Self::BREAK_GLASS_GROUP.into()),
            (_, Some(namespace)) => {
                groups.extend([
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:{namespace}"),
                ]);
            }
            (_, None) => {}
        }
        groups
    }
}
