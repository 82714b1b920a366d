//! OpenTelemetry spans. With no OTLP endpoint set they cost nothing, and `traceparent` passes through as it came.

use std::collections::HashMap;

use http::{HeaderMap, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Link, Span as _, SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::arm::{header, message};

const METHODS: [&str; 7] = ["GET", "HEAD", "PUT", "PATCH", "POST", "DELETE", "OPTIONS"];

const GENERAL_PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
const TRACES_PROTOCOL: &str = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL";

pub struct Tracer(Option<(SdkTracerProvider, SdkTracer)>);

/// Ends when dropped.
pub struct Span(Option<Box<opentelemetry_sdk::trace::Span>>);

fn context(traceparent: Option<&str>) -> Context {
    let carrier: HashMap<_, _> =
        traceparent.map(|value| ("traceparent".to_owned(), value.to_owned())).into_iter().collect();
    TraceContextPropagator::new().extract(&carrier)
}

impl Tracer {
    /// Reads the standard `OTEL_*` variables.
    pub fn from_environment() -> anyhow::Result<Self> {
        let variable = |name| std::env::var(name).unwrap_or_default().to_lowercase();
        let has_endpoint =
            ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"].map(variable) != ["", ""];
        let exporter = variable("OTEL_TRACES_EXPORTER");
        let is_wanted = has_endpoint || exporter == "otlp";
        let is_disabled = exporter == "none" || variable("OTEL_SDK_DISABLED") == "true";
        if !is_wanted || is_disabled {
            return Ok(Self(None));
        }
        let deciding = if variable(TRACES_PROTOCOL).is_empty() { GENERAL_PROTOCOL } else { TRACES_PROTOCOL };
        let protocol = variable(deciding);
        anyhow::ensure!(
            matches!(protocol.as_str(), "" | "http/protobuf"),
            "{deciding} is '{protocol}'; set {TRACES_PROTOCOL} to http/protobuf, and use the collector's HTTP port"
        );
        let mut resource = Resource::builder();
        let is_named =
            !variable("OTEL_SERVICE_NAME").is_empty() || variable("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=");
        if !is_named {
            resource = resource.with_service_name("ucp");
        }
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).build()?;
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build();
        let tracer = provider.tracer("ucp");
        Ok(Self(Some((provider, tracer))))
    }

    /// The span of a request that we serve. `headers` then name it as the parent.
    pub fn serve(&self, method: &http::Method, path: &str, headers: &mut HeaderMap) -> Span {
        self.request(SpanKind::Server, method, path, headers)
    }

    /// The span of a request that we send.
    pub fn send(&self, method: &http::Method, path: &str, headers: &mut HeaderMap) -> Span {
        self.request(SpanKind::Client, method, path, headers)
    }

    fn request(&self, kind: SpanKind, method: &http::Method, path: &str, headers: &mut HeaderMap) -> Span {
        let Some((_, tracer)) = &self.0 else { return Span(None) };
        // A stranger could otherwise make any number of names at the collector.
        let (name, method) = match METHODS.into_iter().find(|known| *known == method.as_str()) {
            Some(known) => (known, known),
            None => ("HTTP", "_OTHER"),
        };
        let attributes = [KeyValue::new("http.request.method", method), KeyValue::new("url.path", path.to_owned())];
        let builder = tracer.span_builder(name).with_kind(kind).with_attributes(attributes);
        let parent = context(header::text(headers, &header::TRACEPARENT));
        Span::announced(builder.start_with_context(tracer, &parent), headers)
    }

    /// The span of later work: a trace of its own, linked to the request that caused it.
    pub fn follow_up(&self, name: &'static str, cause: Option<&str>, headers: &mut HeaderMap) -> Span {
        let Some((_, tracer)) = &self.0 else { return Span(None) };
        let link = Link::with_context(context(cause).span().span_context().clone());
        Span::announced(
            tracer.span_builder(name).with_links(vec![link]).start_with_context(tracer, &Context::new()),
            headers,
        )
    }

    /// Sends what is still queued.
    pub fn shut_down(&self) {
        let Some((provider, _)) = &self.0 else { return };
        if let Err(error) = provider.shutdown() {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}

impl Span {
    fn announced(span: opentelemetry_sdk::trace::Span, headers: &mut HeaderMap) -> Self {
        let own = span.span_context();
        message::set(
            headers,
            header::TRACEPARENT,
            format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags()),
        );
        Self(Some(Box::new(span)))
    }

    pub fn end(self, status: StatusCode) {
        let Some(mut span) = self.0 else { return };
        span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
        if status.is_server_error() {
            span.set_status(Status::error(""));
        }
    }
}
