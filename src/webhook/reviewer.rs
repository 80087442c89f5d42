//! Fetches what a decision needs beside the review, and makes it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::brake::Brake;
use super::canary;
use super::hangs::Hangs;
use super::known_drift::SharedDrift;
use super::parents::Parents;
use super::unknown_apps::UnknownApps;
use crate::admission::{Decision, Request, Verb};
use crate::argocd::{ResourceKey, names};
use crate::clock;
use crate::cluster::Crds;
use crate::decide::{self, Background, FullDecision};
use crate::drift::object_key;
use crate::entry::Entry;
use crate::fields::{Object, Path, SchemaNode};
use crate::k8s;
use crate::metrics::{Counter, Labelled};
use crate::runtime::{Context, aside};

const CRD_TIMEOUT: Duration = Duration::from_secs(1);
/// One gap stands for every write that passes unseen within this time.
const GAP_LENGTH: SignedDuration = SignedDuration::from_secs(5);

/// One call of the API server.
pub(super) struct Review<'r> {
    pub request: &'r Request<'r>,
    pub is_large: bool,
    pub arrived: Instant,
}

pub(super) struct Reviewer {
    context: Arc<Context>,
    parents: Parents,
    brake: Brake,
    crds: Crds,
    known_drift: SharedDrift,
    unknown_apps: UnknownApps,
    hangs: Hangs,
    /// The end of the last gap that was recorded.
    covered_until: Mutex<Timestamp>,
    pub failures: Labelled<Counter, 1>,
}

impl Reviewer {
    pub fn new(context: Arc<Context>, known_drift: SharedDrift, hangs: Hangs) -> Self {
        Self {
            failures: context.metrics.metric(
                "review_failures",
                "Calls without a decision, by reason: body, malformed, parent or panic",
            ),
            parents: Parents::new(),
            brake: Brake::new(context.clone()),
            crds: Crds::default(),
            known_drift,
            unknown_apps: UnknownApps::default(),
            hangs,
            covered_until: Mutex::default(),
            context,
        }
    }

    pub async fn mutate(&self, review: &Review<'_>) -> FullDecision {
        let request = review.request;
        let schema = self.schema(request).await;
        let config = self.context.current_config();
        let mut decision = self.without_panic(review, || {
            decide::mutate_with(
                request,
                schema.as_deref(),
                &config,
                &self.context.snapshot.read(),
                clock::now(),
            )
            .into()
        });
        if request
            .object
            .as_ref()
            .is_some_and(|new| new.annotation(names::APPROVE).is_some())
        {
            self.brake.approve(request, &mut decision.base).await;
        }
        decision
    }

    pub async fn validate(&self, review: &Review<'_>) -> FullDecision {
        let request = review.request;
        if let Some(answer) = canary::answer(request) {
            return Decision {
                warnings: vec![answer],
                ..Decision::default()
            }
            .into();
        }
        let parent = if request.is_scale() {
            self.parent(request).await
        } else {
            None
        };
        let replicas_path = if parent.is_some() {
            self.replicas_path(request).await
        } else {
            None
        };
        let parent = parent.as_deref().and_then(|text| Object::parse(text).ok());
        let subject = parent.as_ref().or(request.subject());
        let snapshot = self.unknown_apps.snapshot_for(subject, &self.context).await;
        let key = subject
            .map(|object| object_key(ResourceKey::of(object)))
            .unwrap_or_default();
        let decide = |may_be_late| {
            let drift = self.known_drift.read().of(&key);
            let background = Background {
                config: &self.context.current_config(),
                drift: &drift,
                parent: parent.as_ref(),
                replicas_path: replicas_path.as_ref(),
                may_be_late,
            };
            self.without_panic(review, || {
                decide::validate_with(request, &background, &snapshot, clock::now())
            })
        };

        let decision = decide(false);
        if decision.base.denial.is_some() {
            return if self.may_be_late(review) {
                decide(true)
            } else {
                decision
            };
        }
        if request.operation == Verb::Delete
            && let Some(why) = self.brake.refusal(request).await
        {
            return decision.refused(why);
        }
        // The next review of the object may come before this one's entry is in the ledger.
        if let (Some(record), Some(entry)) = (&decision.records.drift_record, decision.base.entries.last()) {
            self.known_drift.write().admit(&key, entry.time, record);
        }
        decision
    }

    fn may_be_late(&self, review: &Review) -> bool {
        review.arrived.elapsed() > self.context.config.registration.timeout.0 / 2
            || self.hangs.may_have_delayed_reviews(&self.context)
    }

    fn without_panic(&self, review: &Review, decide: impl FnOnce() -> FullDecision) -> FullDecision {
        let result = catch_panic(
            || aside(review.is_large, decide),
            review.request,
            &self.context.config.cluster,
        );
        result.unwrap_or_else(|admission| {
            self.failures.get_or_create(&[("reason", "panic")]).inc();
            tracing::error!(
                review = &*review.request.uid,
                "a decision failed, so the write was admitted unchanged"
            );
            (*admission).into()
        })
    }

    /// Where a custom resource has its replicas. Without its CRD, the decision has to guess.
    async fn replicas_path(&self, request: &Request<'_>) -> Option<Path> {
        if k8s::is_built_in(&request.resource.group) {
            return None;
        }
        let fetch = self.crds.replicas_path(&request.resource, &self.context.local);
        tokio::time::timeout(CRD_TIMEOUT, fetch).await.ok()?.ok()?
    }

    /// A custom resource's schema, if the decision needs it. Without one, no field that git dropped is removed.
    async fn schema(&self, request: &Request<'_>) -> Option<Arc<SchemaNode>> {
        if !decide::needs_schema(request, &self.context.snapshot.read(), clock::now()) {
            return None;
        }
        let fetch = self.crds.schema(&request.resource, &self.context.local);
        let why = match tokio::time::timeout(CRD_TIMEOUT, fetch).await {
            Ok(Ok(schema)) => return schema,
            Ok(Err(error)) => error.to_string(),
            Err(timed_out) => timed_out.to_string(),
        };
        tracing::warn!(
            why,
            resource = &*request.resource.resource,
            "cannot read a CRD, so no field of it is removed"
        );
        None
    }

    async fn parent(&self, request: &Request<'_>) -> Option<Arc<str>> {
        let error = match self.parents.of(request, &self.context.local).await {
            Ok(parent) => return parent,
            Err(error) => error,
        };
        self.failures.get_or_create(&[("reason", "parent")]).inc();
        tracing::warn!(%error, review = &*request.uid, "cannot fetch a Scale's parent, so it was admitted unseen");
        // A 403 means that the admin withholds the right to read this kind, so its Scales are unseen by choice.
        if error.code() != Some(403) {
            self.record_gap("A scaled object could not be read").await;
        }
        None
    }

    /// Records that a write passed unseen. The gap runs on for a while, to stand for any that follow.
    pub async fn record_gap(&self, why: &str) {
        let now = clock::now();
        let until = now.saturating_add(GAP_LENGTH).unwrap_or(now);
        {
            let mut covered_until = self.covered_until.lock();
            if now <= *covered_until {
                return;
            }
            *covered_until = until;
        }
        let gap = Entry::gap(&self.context.config.cluster, now, until, why);
        self.context.recorder.record([gap]).await;
    }
}

/// If `decide` panics, the error admits the write unchanged, and records that it went unseen.
fn catch_panic<T>(decide: impl FnOnce() -> T, request: &Request, cluster: &str) -> Result<T, Box<Decision>> {
    catch_unwind(AssertUnwindSafe(decide)).map_err(|_| {
        let mut admission = Decision::default();
        if let Some(object) = request.subject()
            && !request.is_dry_run()
        {
            let now = clock::now();
            let why = "A write was admitted unseen, because its decision failed";
            admission.entries.push(Entry {
                object: ResourceKey::of(object).into(),
                review: request.uid.to_string(),
                ..Entry::gap(cluster, now, now, why)
            });
        }
        Box::new(admission)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::entry::Outcome;
    use crate::testing::{ALICE, Case, config_map};

    #[test]
    fn a_panic_admits_the_write_unchanged_and_leaves_a_gap() {
        let review = Case::new().review(ALICE, &json!(null), &config_map(&json!({})));
        let admission =
            catch_panic(|| panic!("a bug"), &Request::parse(review.as_bytes()).unwrap(), "here").unwrap_err();
        assert!(admission.denial.is_none() && admission.patch.is_none());
        let [gap] = &admission.entries[..] else {
            panic!("{admission:?}")
        };
        assert_eq!((gap.outcome, gap.object.name.as_str()), (Outcome::Gap, "settings"));
    }
}
