//! A trace's outline as OpenTelemetry spans, by the conventions for HTTP and for generative AI.
//!
//! They are made when the request has ended, with the times in its trace. No attribute holds a text
//! that a client, a model or a running plugin wrote.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::Version;
use axum::http::request::Parts;
use axum::http::uri::Scheme;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanBuilder, SpanKind, Status, TraceContextExt};
use opentelemetry::{Array, Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::Span;
use sconce_sandbox::{GenerationKind, Trace, TracedGeneration, TracedRun};

use super::Collector;

/// A longer `traceparent` or `tracestate` is ignored, since each span would hold a copy.
const MAX_CONTEXT_BYTES: usize = 512;

/// The status in a trace when the client left before it was sent one.
const CLIENT_GONE: u16 = 499;

const METHODS: [&str; 9] = [
    "CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE",
];

/// A plugin may give any text as its reason, so only these are passed on.
const REASONS: [&str; 6] = [
    "stop",
    "length",
    "content_filter",
    "tool_calls",
    "error",
    "cancelled",
];

/// The span of a request or a job that is sampled.
pub(super) struct RootSpan {
    span: Span,
    clock: Clock,
    /// A job has none.
    method: Option<&'static str>,
}

/// Makes spans from a trace's times.
struct Clock {
    collector: Arc<Collector>,
    began: SystemTime,
}

impl RootSpan {
    /// `None` if the sampler does not want it.
    pub(super) fn start(
        collector: &Arc<Collector>,
        request: Option<&Parts>,
        began: SystemTime,
    ) -> Option<Self> {
        let known = |request: &Parts| METHODS.into_iter().find(|name| request.method == *name);
        let method = request.map(|request| known(request).unwrap_or("_OTHER"));
        let mut builder = SpanBuilder::from_name("job").with_start_time(began);
        if let Some((request, method)) = request.zip(method) {
            let scheme = request.extensions.get::<Scheme>();
            let scheme = scheme.map_or("http", Scheme::as_str).to_owned();
            let is_old = request.version == Version::HTTP_10;
            builder = builder.with_kind(SpanKind::Server).with_attributes([
                KeyValue::new("http.request.method", method),
                KeyValue::new("url.scheme", scheme),
                KeyValue::new(
                    "network.protocol.version",
                    if is_old { "1.0" } else { "1.1" },
                ),
            ]);
        }
        let parent = request.map(callers_context).unwrap_or_default();
        let span = builder.start_with_context(&collector.tracer, &parent);
        let collector = collector.clone();
        span.is_recording().then_some(Self {
            span,
            clock: Clock { collector, began },
            method,
        })
    }

    /// Makes its children, and ends it.
    pub(super) fn end(mut self, trace: &Trace) {
        let root = context_of(&self.span);
        let generation = |each| self.clock.generation(&root, each);
        let generations = Vec::from_iter(trace.generations.iter().map(generation));
        for run in &trace.plugins {
            let parent = run.generation.and_then(|index| generations.get(index));
            self.clock.plugin(parent.unwrap_or(&root), run);
        }

        let summary = &trace.summary;
        self.span.set_attributes([
            KeyValue::new("sconce.request.id", summary.id.clone()),
            KeyValue::new("sconce.tenant", summary.tenant.clone()),
        ]);
        match self.method {
            Some(method) => self.describe_exchange(method, trace),
            None => {
                let plugin = summary.plugin.as_deref().unwrap_or_default();
                self.span.update_name(format!("job {plugin}"));
            }
        }
        // A stream that the host ends has been sent a 200 already.
        let statuses = [
            trace.error.as_ref().map(|error| error.status),
            summary.status,
        ];
        if let Some(status) = statuses.into_iter().flatten().find(|&status| status >= 500) {
            fail(&mut self.span, status.to_string());
        }
        let end = self.clock.at(summary.ms.unwrap_or_default());
        self.span.end_with_timestamp(end);
    }

    fn describe_exchange(&mut self, method: &str, trace: &Trace) {
        let (span, summary) = (&mut self.span, &trace.summary);
        let mut name = method.replace("_OTHER", "HTTP");
        if let Some((_, pattern)) = (summary.route.as_ref()).and_then(|route| route.split_once(' '))
        {
            let route = format!("{}{}", trace.mount, pattern.trim());
            name = format!("{name} {route}");
            // The variable parts of a path are a client's text.
            if !route.contains('{') {
                span.set_attribute(KeyValue::new("url.path", route.clone()));
            }
            span.set_attribute(KeyValue::new("http.route", route));
        }
        span.update_name(name);
        if let Some(status) = summary.status.filter(|&status| status != CLIENT_GONE) {
            span.set_attribute(KeyValue::new(
                "http.response.status_code",
                i64::from(status),
            ));
        }
        if (trace.error.as_ref()).is_some_and(|error| error.status == CLIENT_GONE) {
            span.set_attribute(KeyValue::new("sconce.client_gone", true));
        }
    }
}

impl Clock {
    fn at(&self, ms: f64) -> SystemTime {
        self.began + Duration::from_micros((ms * 1000.0).round() as u64)
    }

    fn start(&self, parent: &Context, name: String, start_ms: f64) -> Span {
        let builder = SpanBuilder::from_name(name).with_start_time(self.at(start_ms));
        builder.start_with_context(&self.collector.tracer, parent)
    }

    /// Returns the context for its plugins.
    fn generation(&self, parent: &Context, generation: &TracedGeneration) -> Context {
        let (operation, generates) = match generation.kind {
            GenerationKind::Chat => ("chat", true),
            GenerationKind::Completion => ("text_completion", true),
            GenerationKind::Embed => ("embeddings", false),
            GenerationKind::Rank => ("rerank", false),
            GenerationKind::Render => ("render", false),
        };
        let (model, start_ms) = (&generation.model, generation.start_ms);
        let mut span = self.start(parent, format!("{operation} {model}"), start_ms);
        span.set_attributes([
            KeyValue::new("gen_ai.operation.name", operation),
            KeyValue::new("gen_ai.provider.name", "sconce"),
            KeyValue::new("gen_ai.request.model", model.clone()),
            KeyValue::new("gen_ai.response.model", model.clone()),
            count("gen_ai.usage.input_tokens", generation.prompt_tokens),
        ]);
        if generates {
            span.set_attributes(of_a_reply(generation));
        }
        if let Some(error) = &generation.error {
            fail(&mut span, error.status.to_string());
        }

        let context = context_of(&span);
        let mut phase_start_ms = generation.submitted_ms.unwrap_or_default();
        for (name, ms) in [
            ("queue", generation.queue_ms),
            ("prefill", generation.prefill_ms),
            ("decode", generation.decode_ms),
        ] {
            let Some(ms) = ms else { break };
            let mut phase = self.start(&context, name.to_owned(), phase_start_ms);
            phase_start_ms += ms;
            phase.end_with_timestamp(self.at(phase_start_ms));
        }
        span.end_with_timestamp(self.at(start_ms + generation.ms.unwrap_or_default()));
        context
    }

    fn plugin(&self, parent: &Context, run: &TracedRun) {
        let mut span = self.start(parent, format!("plugin {}", run.name), run.start_ms);
        span.set_attributes([
            KeyValue::new("sconce.plugin.name", run.name.clone()),
            KeyValue::new("sconce.plugin.kind", run.kind.clone()),
            KeyValue::new("sconce.plugin.version", run.version.clone()),
            KeyValue::new("sconce.plugin.own", run.own),
            KeyValue::new("sconce.plugin.cpu_ms", run.cpu_ms),
        ]);
        if run.failed {
            let guard = run.guards.last().copied().unwrap_or("_OTHER");
            fail(&mut span, guard.to_owned());
        }
        span.end_with_timestamp(self.at(run.start_ms + run.ms));
    }
}

fn of_a_reply(generation: &TracedGeneration) -> Vec<KeyValue> {
    let reason = match generation.finish.as_deref().unwrap_or_default() {
        "end" => "stop",
        given => (REASONS.into_iter().find(|&known| known == given)).unwrap_or("other"),
    };
    let reasons = Value::Array(Array::String(vec![reason.into()]));
    let mut attributes = vec![
        count("gen_ai.usage.output_tokens", generation.output_tokens),
        count(
            "gen_ai.usage.cache_read.input_tokens",
            generation.cached_tokens,
        ),
        KeyValue::new("gen_ai.response.finish_reasons", reasons),
    ];
    for stage in ["temperature", "top_k", "top_p"] {
        let step = generation.plan.iter().find(|step| step.stage == stage);
        let value = step.and_then(|step| step.value.as_ref()?.number());
        attributes
            .extend(value.map(|value| KeyValue::new(format!("gen_ai.request.{stage}"), value)));
    }
    attributes
}

fn count(key: &'static str, count: u32) -> KeyValue {
    KeyValue::new(key, i64::from(count))
}

fn fail(span: &mut Span, kind: String) {
    span.set_attribute(KeyValue::new("error.type", kind));
    span.set_status(Status::error(""));
}

fn context_of(span: &Span) -> Context {
    Context::new().with_remote_span_context(span.span_context().clone())
}

fn callers_context(request: &Parts) -> Context {
    let header = |name: &str| {
        let value = request.headers.get(name)?.to_str().ok()?;
        (value.len() <= MAX_CONTEXT_BYTES).then(|| (name.to_owned(), value.to_owned()))
    };
    let headers = ["traceparent", "tracestate"].into_iter().filter_map(header);
    let headers: HashMap<_, _> = headers.collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}
