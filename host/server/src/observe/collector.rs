//! The way to an OpenTelemetry collector. Spans wait in a bounded queue, for a thread of their own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::WithExportConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use reqwest::Url;

use crate::data_folder::variable;

const TRACES_PATH: &str = "/v1/traces";

/// How long a stop waits for the collector.
const FLUSH_TIME: Duration = Duration::from_secs(3);

/// The flags for OpenTelemetry.
#[derive(clap::Args)]
#[command(next_help_heading = "Observing")]
pub struct TelemetryArgs {
    /// Send spans to this OTLP/HTTP collector, such as http://localhost:4318
    /// [default: as the OTEL_* variables say, or else to none]
    #[arg(long, value_name = "URL", value_parser = traces_url)]
    otlp_endpoint: Option<String>,
}

pub(super) struct Collector {
    provider: SdkTracerProvider,
    pub(super) tracer: SdkTracer,
}

impl Collector {
    /// `None` unless the flag or the environment names one.
    pub(super) fn from_settings(args: &TelemetryArgs) -> Option<Self> {
        let endpoint = args.otlp_endpoint.as_deref();
        if endpoint.is_none() && !environment_asks() {
            return None;
        }
        // A platform may set these variables for all its programs, so they cannot stop a start.
        let exporter = exporter(endpoint)
            .inspect_err(|cause| tracing::warn!(%cause, "no spans will be sent"))
            .ok()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_batch_exporter(Reporting(exporter, AtomicBool::new(false)))
            .build();
        let tracer = provider.tracer("sconce");
        Some(Self { provider, tracer })
    }

    /// Sends what is waiting, and takes no more.
    pub(super) fn flush(&self) {
        if self.provider.shutdown_with_timeout(FLUSH_TIME).is_err() {
            tracing::warn!("the last spans were not sent, since the collector did not answer");
        }
    }
}

/// The collector's address as people give it, with or without the path.
fn traces_url(text: &str) -> Result<String> {
    let url = Url::parse(text.trim()).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.context("expected a URL, such as http://localhost:4318")?;
    let base = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches(TRACES_PATH);
    let path = format!("{base}{TRACES_PATH}");
    url.set_path(&path);
    Ok(url.into())
}

fn lower_case(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_ascii_lowercase())
}

/// One of the exporter's variables. The one for traces wins over the one for all signals.
fn exporter_setting(name: &str) -> Option<String> {
    let for_traces = lower_case(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
    for_traces.or_else(|| lower_case(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn environment_asks() -> bool {
    let is_wanted = match lower_case("OTEL_TRACES_EXPORTER") {
        Some(names) => names.split(',').any(|name| name.trim() == "otlp"),
        None => exporter_setting("ENDPOINT").is_some(),
    };
    is_wanted && lower_case("OTEL_SDK_DISABLED").is_none_or(|value| value != "true")
}

fn exporter(endpoint: Option<&str>) -> Result<opentelemetry_otlp::SpanExporter> {
    ensure!(
        endpoint.is_some() || exporter_setting("PROTOCOL").is_none_or(|name| name != "grpc"),
        "OTEL_EXPORTER_OTLP_PROTOCOL is grpc, and Sconce speaks only http/protobuf; name the \
         collector's HTTP port, which is usually 4318, with --otlp-endpoint"
    );
    let mut builder = opentelemetry_otlp::SpanExporter::builder().with_http();
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint);
    }
    Ok(builder.build()?)
}

/// What the environment says of the service, and otherwise its name and version.
fn resource() -> Resource {
    let given = Resource::builder().build();
    let has = |key| {
        let value = given.get(&Key::from_static_str(key));
        value.is_some_and(|value| !value.as_str().starts_with("unknown_service"))
    };
    let defaults = [
        ("service.name", "sconce"),
        ("service.version", env!("CARGO_PKG_VERSION")),
    ];
    let defaults = defaults.into_iter().filter(|&(key, _)| !has(key));
    let defaults = defaults.map(|(key, value)| KeyValue::new(key, value));
    Resource::builder().with_attributes(defaults).build()
}

/// Logs when exports begin to fail, and when they work again. The flag is whether the last failed.
#[derive(Debug)]
struct Reporting(opentelemetry_otlp::SpanExporter, AtomicBool);

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.0.export(batch).await;
        match (&outcome, self.1.swap(outcome.is_err(), Relaxed)) {
            (Err(cause), false) => tracing::warn!(%cause, "the collector takes no spans"),
            (Ok(()), true) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_taken_with_or_without_its_path() {
        for given in ["", "/", "/v1/traces", "/v1/traces/"] {
            let url = traces_url(&format!("http://localhost:4318/otlp{given}"));
            assert_eq!(url.unwrap(), "http://localhost:4318/otlp/v1/traces");
        }
        assert!(traces_url("localhost:4318").is_err());
    }
}
