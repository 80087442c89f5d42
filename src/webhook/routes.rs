//! `POST /mutate` and `POST /validate`.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response as HttpResponse};
use axum::routing::post;
use http::{HeaderValue, StatusCode, header};
use prometheus_client::metrics::histogram::exponential_buckets;

use super::body::BodyBudget;
use super::reviewer::{Review, Reviewer};
use crate::admission::{Decision, Request, Response};
use crate::decide::FullDecision;
use crate::metrics::{Counter, Histogram, Labelled};
use crate::runtime::{Context, aside};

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

struct Routes {
    context: Arc<Context>,
    budget: BodyBudget,
    reviewer: Reviewer,
    reviews: Labelled<Counter, 2>,
    duration: Histogram,
}

pub(super) fn router(context: Arc<Context>, reviewer: Reviewer) -> Router {
    let metrics = &context.metrics;
    let buckets = exponential_buckets(0.000_1, 3.0, 10);
    let routes = Routes {
        reviews: metrics.metric("reviews", "Reviews answered, by phase and verdict"),
        duration: metrics.register(
            "review_duration_seconds",
            "From a call to its answer",
            Histogram::new(buckets),
        ),
        budget: BodyBudget::new(),
        reviewer,
        context,
    };
    let route = |phase| {
        post(move |State(routes): State<Arc<Routes>>, body: Body| async move { routes.answer(phase, body).await })
    };
    Router::new()
        .route("/mutate", route(Phase::Mutate))
        .route("/validate", route(Phase::Validate))
        .with_state(Arc::new(routes))
}

impl Routes {
    async fn answer(&self, phase: Phase, body: Body) -> HttpResponse {
        let arrived = Instant::now();
        let body = match self.budget.read(body).await {
            Ok(body) => body,
            Err(bad) => {
                self.reviewer.record_gap(bad.gap_message()).await;
                return self.refuse(bad.status(), "body", &bad);
            }
        };
        let request = match aside(body.is_large(), || Request::parse(&body.bytes)) {
            Ok(request) => request,
            Err(bad) => return self.refuse(StatusCode::BAD_REQUEST, "malformed", &bad),
        };
        let review = Review {
            request: &request,
            is_large: body.is_large(),
            arrived,
        };
        let FullDecision {
            base: decision,
            records,
        } = match phase {
            Phase::Mutate => self.reviewer.mutate(&review).await,
            Phase::Validate => self.reviewer.validate(&review).await,
        };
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
                (Phase::Validate, Some(entry)) => self.context.recorder.record_write(entry, records).await,
                (_, last) => self.context.recorder.record(entries.into_iter().chain(last)).await,
            }
        }
        let answer = response.with_warnings(warnings).to_body();
        self.duration.observe(arrived.elapsed().as_secs_f64());
        let headers = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        (headers, answer).into_response()
    }

    fn refuse(&self, status: StatusCode, reason: &'static str, why: &dyn std::error::Error) -> HttpResponse {
        self.reviewer.failures.get_or_create(&[("reason", reason)]).inc();
        tracing::warn!(%why, "refused a call");
        (status, format!("{why}\n")).into_response()
    }
}

fn verdict_label(decision: &Decision) -> &'static str {
    match decision {
        Decision { denial: Some(_), .. } => "denied",
        Decision { patch: Some(_), .. } => "patched",
        Decision { warnings, .. } if !warnings.is_empty() => "warned",
        Decision { .. } => "allowed",
    }
}
