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

use super::body::Budget;
use super::canary;
use super::parents::Parents;
use crate::admission::{Decision, Request, Response};
use crate::cluster::Crds;
use crate::decide;
use crate::entry::Entry;
use crate::fields::{Object, SchemaNode};
use crate::metrics::{Counter, Histogram, Labelled};
use crate::runtime::{Context, aside};

const CRD_TIMEOUT: Duration = Duration::from_secs(1);
const GAP: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Mutate,
    Validate,
}

impl Phase {
    fn label(self) -> (&'static str, &'static str) {
        ("phase", if self == Self::Mutate { "mutate" } else { "validate" })
    }
}

struct Reviewer {
    context: Arc<Context>,
    budget: Budget,
    parents: Parents,
    crds: Crds,
    covered_until: Mutex<Timestamp>,
    reviews: Labelled<Counter, 2>,
    failures: Labelled<Counter, 1>,
    duration: Histogram,
}

pub(super) fn router(context: Arc<Context>) -> Router {
    let (metrics, buckets) = (&context.metrics, exponential_buckets(0.000_1, 3.0, 10));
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
        budget: Budget::new(),
        parents: Parents::new(),
        crds: Crds::default(),
        covered_until: Mutex::default(),
        context,
    };
    let route =
        |phase| post(move |State(it): State<Arc<Reviewer>>, body: Body| async move { it.call(phase, body).await });
    Router::new()
        .route("/mutate", route(Phase::Mutate))
        .route("/validate", route(Phase::Validate))
        .with_state(Arc::new(reviewer))
}

impl Reviewer {
    async fn call(&self, phase: Phase, body: Body) -> HttpResponse {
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
        let decision = self.decide(phase, &request, body.is_large()).await;
        self.reviews
            .get_or_create(&[phase.label(), ("verdict", verdict(&decision))])
            .inc();

        let Decision {
            denial,
            warnings,
            patch,
            entries,
        } = decision;
        let mut response = match (denial, patch) {
            (Some(why), _) => Response::deny(&request.uid, why),
            (None, Some(patch)) => Response::allow(&request.uid).with_patch(&patch),
            (None, None) => Response::allow(&request.uid),
        };
        if !entries.is_empty() {
            response = response.recorded();
            self.context.recorder.record(entries).await;
        }
        let answer = response.with_warnings(warnings).to_body();
        self.duration.observe(start.elapsed().as_secs_f64());
        (
            [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))],
            answer,
        )
            .into_response()
    }

    async fn decide(&self, phase: Phase, request: &Request<'_>, is_large: bool) -> Decision {
        if let Some(answer) = (phase == Phase::Validate).then(|| canary::answer(request)).flatten() {
            return Decision {
                warnings: vec![answer],
                ..Decision::default()
            };
        }
        let parent = if phase == Phase::Validate && request.is_scale() {
            self.parent(request).await
        } else {
            None
        };
        let schema = if phase == Phase::Mutate {
            self.schema(request).await
        } else {
            None
        };
        let decide = || {
            let (snapshot, now) = (self.context.snapshot.read(), Timestamp::now());
            let parent = parent.as_deref().and_then(|text| Object::parse(text).ok());
            match phase {
                Phase::Mutate => decide::mutate_with(request, schema.as_deref(), &snapshot, now),
                Phase::Validate => decide::validate(request, parent.as_ref(), &snapshot, now),
            }
        };
        contained(|| aside(is_large, decide), request, &self.context.config.cluster).unwrap_or_else(|admission| {
            self.failures.get_or_create(&[("reason", "panic")]).inc();
            tracing::error!(
                review = &*request.uid,
                "a decision failed, so the write was admitted unchanged"
            );
            *admission
        })
    }

    /// Without it, removals keep all that git dropped from a custom resource.
    async fn schema(&self, request: &Request<'_>) -> Option<Arc<SchemaNode>> {
        if !decide::needs_schema(request, &self.context.snapshot.read(), Timestamp::now()) {
            return None;
        }
        let fetch = self.crds.schema(&request.resource, &self.context.local);
        let why = match tokio::time::timeout(CRD_TIMEOUT, fetch).await {
            Ok(Ok(schema)) => return schema,
            Ok(Err(error)) => error.to_string(),
            Err(late) => late.to_string(),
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
        // An admin who withholds the right has chosen not to see these.
        if error.code() != Some(403) {
            self.record_gap("A scaled object could not be read").await;
        }
        None
    }

    /// Records that a write passed unseen. The gap runs on for a while, to stand for any that follow.
    async fn record_gap(&self, why: &str) {
        let now = Timestamp::now();
        let until = now.saturating_add(GAP).unwrap_or(now);
        let is_new = {
            let mut covered = self.covered_until.lock();
            let is_new = now > *covered;
            *covered = if is_new { until } else { *covered };
            is_new
        };
        self.context
            .recorder
            .record(is_new.then(|| Entry::gap(&self.context.config.cluster, now, until, why)))
            .await;
    }

    fn refuse(&self, status: StatusCode, reason: &'static str, why: &dyn std::error::Error) -> HttpResponse {
        self.failures.get_or_create(&[("reason", reason)]).inc();
        tracing::warn!(%why, "refused a call");
        (status, format!("{why}\n")).into_response()
    }
}

/// If `decide` panics, the error admits the write unchanged, and records that it went unseen.
fn contained(decide: impl FnOnce() -> Decision, request: &Request, cluster: &str) -> Result<Decision, Box<Decision>> {
    catch_unwind(AssertUnwindSafe(decide)).map_err(|_| {
        let now = Timestamp::now();
        let gap = request.subject().filter(|_| !request.is_dry_run()).map(|object| Entry {
            object: crate::argocd::ResourceKey::of(object).into(),
            review: request.uid.to_string(),
            ..Entry::gap(
                cluster,
                now,
                now,
                "A write was admitted unseen, because its decision failed",
            )
        });
        Box::new(Decision {
            entries: gap.into_iter().collect(),
            ..Decision::default()
        })
    })
}

fn verdict(decision: &Decision) -> &'static str {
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
        let admission = contained(|| panic!("a bug"), &Request::parse(review.as_bytes()).unwrap(), "here").unwrap_err();
        assert_eq!(verdict(&admission), "allowed");
        let [gap] = &admission.entries[..] else {
            panic!("{admission:?}")
        };
        assert_eq!((gap.outcome, gap.object.name.as_str()), (Outcome::Gap, "settings"));
    }
}
