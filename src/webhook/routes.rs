//! `POST /mutate` and `POST /validate`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response as HttpResponse};
use axum::routing::post;
use http::{HeaderValue, StatusCode, header};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::exponential_buckets;

use super::body::BodyBudget;
use super::brake::Brake;
use super::canary;
use super::known_drift::SharedDrift;
use super::parents::Parents;
use crate::admission::{Decision, Request, Response, Verb};
use crate::argocd::{ResourceKey, names};
use crate::cluster::Crds;
use crate::decide::{self, Background, FullDecision};
use crate::drift::object_key;
use crate::entry::Entry;
use crate::fields::{Object, Path, SchemaNode};
use crate::k8s;
use crate::ledger::WriteRecords;
use crate::metrics::{Counter, Histogram, Labelled};
use crate::runtime::{Context, aside};

const CRD_TIMEOUT: Duration = Duration::from_secs(1);
/// One gap stands for every write that passes unseen within this time.
const GAP_LENGTH: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Mutate,
    Validate,
}

impl Phase {
    fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Mutate => ("phase", "mutate"),
            Self::Validate => ("phase", "validate"),
        }
    }
}

struct Reviewer {
    context: Arc<Context>,
    budget: BodyBudget,
    parents: Parents,
    brake: Brake,
    crds: Crds,
    known_drift: SharedDrift,
    /// The end of the last gap that was recorded.
    covered_until: Mutex<Timestamp>,
    reviews: Labelled<Counter, 2>,
    failures: Labelled<Counter, 1>,
    duration: Histogram,
}

pub(super) fn router(context: Arc<Context>, known_drift: SharedDrift) -> Router {
    let metrics = &context.metrics;
    let buckets = exponential_buckets(0.000_1, 3.0, 10);
    let reviewer = Reviewer {
        reviews: metrics.metric("reviews", "Reviews answered, by phase and verdict"),
        failures: metrics.metric(
            "review_failures",
            "Calls without a decision, by reason: body, malformed, parent or panic",
        ),
        duration: metrics.register(
            "review_duration_seconds",
            "From a call to its answer",
            Histogram::new(buckets),
        ),
        budget: BodyBudget::new(),
        parents: Parents::new(),
        brake: Brake::new(context.clone()),
        crds: Crds::default(),
        known_drift,
        covered_until: Mutex::default(),
        context,
    };
    let route = |phase| {
        post(move |State(reviewer): State<Arc<Reviewer>>, body: Body| async move { reviewer.answer(phase, body).await })
    };
    Router::new()
        .route("/mutate", route(Phase::Mutate))
        .route("/validate", route(Phase::Validate))
        .with_state(Arc::new(reviewer))
}

impl Reviewer {
    async fn answer(&self, phase: Phase, body: Body) -> HttpResponse {
        let start = Instant::now();
        let body = match self.budget.read(body).await {
            Ok(body) => body,
            Err(bad) => {
                self.record_gap(bad.gap_message()).await;
                return self.refuse(bad.status(), "body", &bad);
            }
        };
        let request = match aside(body.is_large(), || Request::parse(&body.bytes)) {
            Ok(request) => request,
            Err(bad) => return self.refuse(StatusCode::BAD_REQUEST, "malformed", &bad),
        };
        let FullDecision {
            base: decision,
            drift,
            record,
            cascade,
        } = self.decide(phase, &request, body.is_large()).await;
        self.reviews
            .get_or_create(&[phase.label(), ("verdict", verdict_label(&decision))])
            .inc();

        let Decision {
            denial,
            warnings,
            patch,
            mut entries,
        } = decision;
        let mut response = match (denial, patch) {
            (Some(why), _) => Response::deny(&request.uid, why),
            (None, Some(patch)) => Response::allow(&request.uid).with_patch(&patch),
            (None, None) => Response::allow(&request.uid),
        };
        if !entries.is_empty() {
            response = response.recorded();
            match (phase, entries.pop()) {
                (Phase::Validate, Some(entry)) => {
                    let records = WriteRecords {
                        drift,
                        drift_record: record,
                        cascade,
                    };
                    self.context.recorder.record_write(entry, records).await;
                }
                (_, last) => self.context.recorder.record(entries.into_iter().chain(last)).await,
            }
        }
        let answer = response.with_warnings(warnings).to_body();
        self.duration.observe(start.elapsed().as_secs_f64());
        let headers = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        (headers, answer).into_response()
    }

    async fn decide(&self, phase: Phase, request: &Request<'_>, is_large: bool) -> FullDecision {
        if phase == Phase::Validate
            && let Some(answer) = canary::answer(request)
        {
            return Decision {
                warnings: vec![answer],
                ..Decision::default()
            }
            .into();
        }
        let parent = if phase == Phase::Validate && request.is_scale() {
            self.parent(request).await
        } else {
            None
        };
        let replicas_path = if parent.is_some() {
            self.replicas_path(request).await
        } else {
            None
        };
        let schema = if phase == Phase::Mutate {
            self.schema(request).await
        } else {
            None
        };
        let decide = || {
            let parent = parent.as_deref().and_then(|text| Object::parse(text).ok());
            match phase {
                Phase::Mutate => decide::mutate_with(
                    request,
                    schema.as_deref(),
                    &self.context.current_config(),
                    &self.context.snapshot.read(),
                    Timestamp::now(),
                )
                .into(),
                Phase::Validate => self.validate(request, parent.as_ref(), replicas_path.as_ref()),
            }
        };
        let mut decision = catch_panic(|| aside(is_large, decide), request, &self.context.config.cluster)
            .unwrap_or_else(|admission| {
                self.failures.get_or_create(&[("reason", "panic")]).inc();
                tracing::error!(
                    review = &*request.uid,
                    "a decision failed, so the write was admitted unchanged"
                );
                (*admission).into()
            });
        if phase == Phase::Mutate
            && request
                .object
                .as_ref()
                .is_some_and(|new| new.annotation(names::APPROVE).is_some())
        {
            self.brake.approve(request, &mut decision.base).await;
        }
        if request.operation == Verb::Delete
            && decision.base.denial.is_none()
            && let Some(why) = self.brake.refusal(request).await
        {
            return decision.refused(why);
        }
        // The next review of the object may come before this one's entry is in the ledger.
        if let (Some(record), Some(entry)) = (&decision.record, decision.base.entries.last()) {
            self.known_drift
                .write()
                .admit(&object_key(entry.object.key()), entry.time, record);
        }
        decision
    }

    fn validate(&self, request: &Request, parent: Option<&Object>, replicas_path: Option<&Path>) -> FullDecision {
        let object = parent
            .or(request.subject())
            .map(|object| object_key(ResourceKey::of(object)));
        let object = object.unwrap_or_default();
        let drift = self.known_drift.read().of(&object);
        let background = Background {
            config: &self.context.current_config(),
            drift: &drift,
            parent,
            replicas_path,
        };
        decide::validate_with(request, &background, &self.context.snapshot.read(), Timestamp::now())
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
        if !decide::needs_schema(request, &self.context.snapshot.read(), Timestamp::now()) {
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
    async fn record_gap(&self, why: &str) {
        let now = Timestamp::now();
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

    fn refuse(&self, status: StatusCode, reason: &'static str, why: &dyn std::error::Error) -> HttpResponse {
        self.failures.get_or_create(&[("reason", reason)]).inc();
        tracing::warn!(%why, "refused a call");
        (status, format!("{why}\n")).into_response()
    }
}

/// If `decide` panics, the error admits the write unchanged, and records that it went unseen.
fn catch_panic<T>(decide: impl FnOnce() -> T, request: &Request, cluster: &str) -> Result<T, Box<Decision>> {
    catch_unwind(AssertUnwindSafe(decide)).map_err(|_| {
        let mut admission = Decision::default();
        if let Some(object) = request.subject()
            && !request.is_dry_run()
        {
            let now = Timestamp::now();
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

fn verdict_label(decision: &Decision) -> &'static str {
    match decision {
        Decision { denial: Some(_), .. } => "denied",
        Decision { patch: Some(_), .. } => "patched",
        Decision { warnings, .. } if !warnings.is_empty() => "warned",
        Decision { .. } => "allowed",
    }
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
        assert_eq!(verdict_label(&admission), "allowed");
        let [gap] = &admission.entries[..] else {
            panic!("{admission:?}")
        };
        assert_eq!((gap.outcome, gap.object.name.as_str()), (Outcome::Gap, "settings"));
    }
}
