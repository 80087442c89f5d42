//! The CEL that keeps the rest of the cluster away from the webhook.
//!
//! The API server evaluates every `matchCondition` of an entry, but cuts `&&` short. So each entry gets one
//! expression, with its cheapest test first. An error skips the entry, so no field is read without `?` or `has()`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::argocd::{Project, Settings, TrackingMethod, names};
use crate::config::Config;
use crate::cures::removals;

/// Tenants' projects name these accounts. With more of them, every ServiceAccount matches and the webhook sorts it out.
const MAX_IMPERSONATED: usize = 100;
/// A longer pattern has the same effect as too many.
const MAX_PATTERN_LENGTH: usize = 200;

/// What a client-side patch can get wrong, in a manifest's JSON: a field with an alias, and lists whose keys may repeat.
const HARD_PARTS: &str = r#"serviceAccount(Name)?"|"(env|ports)":\[("(\\.|[^"\\])*"|[^\]"])*\]"#;

const IS_SCALE: &str = "request.kind.kind == 'Scale'";
const IS_CRD: &str = "request.kind.kind == 'CustomResourceDefinition'";
const IS_NAMESPACE_DELETION: &str = "(request.kind.kind == 'Namespace' && request.operation == 'DELETE')";
const IS_SERVICE_ACCOUNT: &str = "request.userInfo.?username.orValue('').startsWith('system:serviceaccount:')";

/// What the conditions follow, of all that Argo CD's settings say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tracking {
    method: TrackingMethod,
    label: String,
    impersonated: BTreeSet<String>,
}

impl Tracking {
    pub fn new<'p>(settings: &Settings, projects: impl IntoIterator<Item = &'p Project>) -> Self {
        let mut impersonated = BTreeSet::new();
        if settings.impersonation {
            impersonated.extend(projects.into_iter().flat_map(Project::impersonated_patterns));
        }
        if impersonated.len() > MAX_IMPERSONATED
            || impersonated.iter().any(|pattern| pattern.len() > MAX_PATTERN_LENGTH)
        {
            impersonated = ["system:serviceaccount:*".to_owned()].into();
        }
        Self {
            method: settings.tracking,
            label: settings.instance_label.clone(),
            impersonated,
        }
    }

    /// Whether either side of the write is in view.
    fn is_marked(&self) -> String {
        format!("[object, oldObject].exists(o, o != null && ({}))", self.is_in_view())
    }

    /// Whether an update takes its object out of view.
    fn drops_mark(&self) -> String {
        let is_in_view = self.is_in_view();
        format!(
            "(request.operation == 'UPDATE' && [oldObject].exists(o, {is_in_view}) && ![object].exists(o, {is_in_view}))"
        )
    }

    /// Whether `o` carries a mark of its own and not a copy of its owner's, or the annotation that stands in for one.
    fn is_in_view(&self) -> String {
        // The id of a hook with a `generateName` has no name.
        let annotated = format!(
            "[o.?metadata.?annotations[?{}].orValue('')].exists(id, \
             id.contains('/' + request.kind.kind + ':') \
             && (id.endsWith('/' + o.metadata.?name.orValue('')) || id.endsWith('/')))",
            quoted(names::TRACKING_ID)
        );
        // A Pod inherits its owner's labels. An object that Argo CD has written may gain an owner later.
        let labelled = format!(
            "o.?metadata.?labels[?{}].hasValue() && request.kind.kind != 'Endpoints' \
             && (size(o.metadata.?ownerReferences.orValue([])) == 0 \
             || o.metadata.?managedFields.orValue([]).exists(f, f.?manager.orValue('') in [{}, {}]))",
            quoted(&self.label),
            quoted(names::SYNC_MANAGER),
            quoted(names::CONTROLLER_MANAGER),
        );
        let marked = match self.method {
            TrackingMethod::Annotation | TrackingMethod::AnnotationAndLabel => annotated,
            TrackingMethod::Label => labelled,
            TrackingMethod::Unnamed => format!("{annotated} || {labelled}"),
        };
        format!(
            "{marked} || o.?metadata.?annotations[?{}].hasValue()",
            quoted(names::APP)
        )
    }
}

/// A JSON string is a CEL string.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn user_matches(globs: impl IntoIterator<Item = String>) -> String {
    let translate = |character| match character {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        special if r"\.+()|[]{}^$".contains(special) => format!(r"\{special}"),
        plain => plain.to_string(),
    };
    let patterns: Vec<String> = globs
        .into_iter()
        .map(|glob| glob.chars().map(translate).collect())
        .collect();
    format!(
        "request.userInfo.?username.orValue('').matches({})",
        quoted(&format!("^({})$", patterns.join("|")))
    )
}

fn is_argocd_kind(kinds: &str) -> String {
    format!(
        "(request.kind.kind in [{kinds}] && request.kind.group == '{}')",
        names::GROUP
    )
}

/// Any write to an object that Argo CD may manage, or that holds such objects. Its own kinds have another entry.
pub fn managed_object(tracking: &Tracking) -> String {
    let own_kind = is_argocd_kind("'Application', 'ApplicationSet', 'AppProject'");
    format!(
        "{IS_SCALE} ? !{IS_SERVICE_ACCOUNT} : {IS_CRD} || {IS_NAMESPACE_DELETION} || (!{own_kind} && {})",
        tracking.is_marked()
    )
}

/// A ServiceAccount's write to a Scale. Only in the mutating phase does a Scale name the tool that tells a pipeline
/// from an autoscaler.
pub(super) fn scale_by_service_account() -> &'static str {
    IS_SERVICE_ACCOUNT
}

/// Argo CD's write to an object that it manages, unless it is a plain sync, or another's write that drops the mark.
/// Applications have other entries.
pub fn sync(config: &Config, tracking: &Tracking) -> String {
    let by_argocd = user_matches(
        config
            .writers
            .argocd
            .patterns()
            .chain(tracking.impersonated.iter().cloned()),
    );
    format!(
        "!{} && ({by_argocd} ? ({IS_CRD} || {}) && !{} : {})",
        is_argocd_kind("'Application'"),
        tracking.is_marked(),
        is_plain_sync(),
        tracking.drops_mark(),
    )
}

/// A client-side sync that the mutating webhook would leave alone, such as of a new image, so that it costs one call.
///
/// This is the part of `removals::fast_path` that shows without parsing the manifest. In doubt the webhook is called.
fn is_plain_sync() -> String {
    let annotation = |object, name| format!("{object}.metadata.?annotations[?{}]", quoted(name));
    let has_no_stamp_or_apply_entry = format!(
        "was.contains({}) && ![oldObject, object].exists(o, o.metadata.?managedFields.orValue([]).exists(f, \
         f.?manager.orValue('') in [{}, {}] || f.?operation.orValue('') == 'Apply'))",
        quoted(names::TRACKING_ID),
        quoted(names::STAMP_MANAGER),
        quoted(names::DRIFTGATE_MANAGER),
    );
    let has_no_annotation_to_remove = format!(
        "!{}.hasValue() && !{}.hasValue()",
        annotation("object", names::APP),
        annotation("oldObject", removals::IDLE_SYNCS),
    );
    let forbids_no_default = "!now.contains('Recreate') && !now.contains('OnDelete')";
    let keeps_hard_parts = format!("was.findAll({0}) == now.findAll({0})", quoted(HARD_PARTS));
    format!(
        "(request.operation == 'UPDATE' && request.kind.kind != 'Secret' \
         && [{}.orValue('')].exists(was, [{}.orValue('')].exists(now, now != '' && {has_no_stamp_or_apply_entry} \
         && {has_no_annotation_to_remove} && (was == now || ({forbids_no_default} && {keeps_hard_parts})))))",
        annotation("oldObject", names::LAST_APPLIED),
        annotation("object", names::LAST_APPLIED),
    )
}

pub(super) fn has_approval() -> String {
    format!("object.metadata.?annotations[?{}].hasValue()", quoted(names::APPROVE))
}

/// A write that changes more than the status. Applications have no status subresource, and their controller writes the
/// status all the time.
pub fn beyond_status() -> String {
    let parts = [
        "?spec",
        "?operation",
        "metadata.?annotations",
        "metadata.?labels",
        "metadata.?finalizers",
        "metadata.?ownerReferences",
    ];
    let differences = parts.map(|part| format!("object.{part} != oldObject.{part}"));
    format!("(request.operation != 'UPDATE' || {})", differences.join(" || "))
}

/// Like [`beyond_status`], and any sync or server-side diff. When git only drops a field that another manager owns too,
/// those change nothing but `managedFields`.
pub(super) fn beyond_status_or_sync() -> String {
    format!(
        "({} || request.?options.?fieldManager.orValue('') == {})",
        beyond_status(),
        quoted(names::SYNC_MANAGER)
    )
}

/// The writes that may fail closed: the ApplicationSet controller's to an Application that has overrides or a pause, and
/// an updater's to one that has a pin or a rollback.
pub fn would_roll_back(config: &Config) -> String {
    let note = |name| format!("oldObject.metadata.?annotations[?{}].orValue('')", quoted(name));
    let by_set = format!(
        "{} && ({} != '' || {} != '' || {}.contains('\"pause\":'))",
        user_matches(config.writers.application_set.patterns()),
        note(names::OVERRIDES),
        note(names::PAUSED),
        note(names::UNLOCKED),
    );
    let by_updater = format!(
        "{} && {}.contains('\"restrictions\":')",
        user_matches(config.writers.updaters.patterns()),
        note(names::OVERRIDES),
    );
    let mut tests = vec![
        "request.operation == 'UPDATE'".to_owned(),
        format!("({by_set} || {by_updater})"),
        // A blocked status patch would hold one of the application controller's workers for ever.
        format!("!{}", user_matches(config.writers.argocd.patterns())),
        "!has(oldObject.metadata.deletionTimestamp)".to_owned(),
    ];
    if config.registration.owner.is_some() {
        // The configuration belongs to `registration.owner`, so it outlives driftgate's Namespace: Kubernetes collects
        // an object only when all its owners are gone. This right comes from a Role in that Namespace, so once the Role
        // or the Namespace is deleted, the test is false and nothing fails closed.
        let namespace = quoted(&config.namespace);
        let name = quoted(&config.registration.name);
        tests.push(format!(
            "authorizer.serviceAccount({namespace}, {name}).group('coordination.k8s.io').resource('leases')\
             .namespace({namespace}).check('create').allowed()"
        ));
    }
    format!("({})", tests.join(" && "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_username_stays_text() {
        let expression = user_matches([r#"a.b*"|(x"#.to_owned(), "c?".to_owned()]);
        assert!(
            expression.ends_with(r#".matches("^(a\\.b.*\"\\|\\(x|c.)$")"#),
            "{expression}"
        );
    }

    #[test]
    fn impersonated_accounts_count_only_while_impersonation_is_on_and_are_bounded() {
        let project = |count: usize| -> Project {
            let accounts: Vec<_> = (0..count)
                .map(|n| json!({"defaultServiceAccount": format!("sa{n}")}))
                .collect();
            serde_json::from_value(json!({"destinationServiceAccounts": accounts})).unwrap()
        };
        let patterns = |impersonation, count| {
            Vec::from_iter(
                Tracking::new(
                    &Settings {
                        impersonation,
                        ..Settings::default()
                    },
                    [&project(count)],
                )
                .impersonated,
            )
        };
        assert!(patterns(false, 1).is_empty());
        assert_eq!(patterns(true, 1), ["system:serviceaccount:*:sa0"]);
        assert_eq!(patterns(true, MAX_IMPERSONATED + 1), ["system:serviceaccount:*"]);
    }
}
