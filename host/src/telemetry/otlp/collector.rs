//! Where each signal goes. A variable overrides the config, and one for the signal overrides one for all.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hyper::Uri;
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use reqwest::blocking::Client;

use super::MonitoredExporter;
use crate::config::{HttpOrigin, Protocol, Tracing};
use crate::telemetry::variables::OtelVariables;

const BOOLEANS: [(&str, bool); 2] = [("true", true), ("false", false)];
const DEFAULT_TIMEOUT_MILLIS: u64 = 10_000;

#[derive(Debug, Clone, Copy)]
pub enum OtlpSignal {
    Traces,
    Metrics,
}

impl OtlpSignal {
    pub(super) fn upper_name(self) -> &'static str {
        ["TRACES", "METRICS"][self as usize]
    }
}

pub struct Collector {
    signal: OtlpSignal,
    protocol: Protocol,
    url: String,
    origin: HttpOrigin,
    timeout: Duration,
    /// The PEM certificates that are trusted in place of the system's.
    authority: Option<Vec<u8>>,
    /// The client's certificate and its key, in PEM.
    identity: Option<[Vec<u8>; 2]>,
}

/// The two exporters' builders have the same methods, and no trait in common for `build`.
macro_rules! exporter {
    ($collector:ident, $exporter:ty) => {{
        let builder = <$exporter>::builder();
        let url = &$collector.url;
        let built = match $collector.protocol {
            Protocol::Http => {
                let builder = builder.with_http().with_protocol(opentelemetry_otlp::Protocol::HttpBinary);
                builder.with_endpoint(url).with_http_client($collector.http_client()?).build()
            }
            Protocol::Grpc if $collector.origin.is_tls() => {
                builder.with_tonic().with_endpoint(url).with_tls_config($collector.grpc_tls()).build()
            }
            Protocol::Grpc => builder.with_tonic().with_endpoint(url).build(),
        };
        let exporter = built.map_err(|error| anyhow!("{error}; correct the OTEL_EXPORTER_OTLP_* variables"))?;
        let protocol = if $collector.protocol == Protocol::Http { "HTTP" } else { "gRPC" };
        Ok(MonitoredExporter::new(
            exporter,
            $collector.signal,
            format!("{} over {protocol}", $collector.origin.as_str()),
        ))
    }};
}

impl Collector {
    /// Returns `None` if the signal is not to be exported.
    pub fn find(signal: OtlpSignal, config: &Tracing, variables: &OtelVariables) -> Result<Option<Self>> {
        let is_wanted =
            variables.choice(&format!("OTEL_{}_EXPORTER", signal.upper_name()), &[("otlp", true), ("none", false)]);
        if variables.choice("OTEL_SDK_DISABLED", &BOOLEANS) == Some(true) || is_wanted == Some(false) {
            return Ok(None);
        }
        let own = |option: &str| format!("OTEL_EXPORTER_OTLP_{}_{option}", signal.upper_name());
        let name = |option: &str| {
            Some(own(option))
                .filter(|own| variables.get(own).is_some())
                .unwrap_or(format!("OTEL_EXPORTER_OTLP_{option}"))
        };
        let protocols = [("http/protobuf", Protocol::Http), ("grpc", Protocol::Grpc)];
        let protocol = variables.choice(&name("PROTOCOL"), &protocols).unwrap_or(config.protocol);

        let usual = if protocol == Protocol::Http { "http://localhost:4318" } else { "http://localhost:4317" };
        let configured = config.endpoint.as_ref().map(|endpoint| endpoint.0.as_str());
        let Some(base) = variables.get(&name("ENDPOINT")).or(configured).or(is_wanted.map(|_| usual)) else {
            return Ok(None);
        };
        let url = match protocol {
            Protocol::Http if name("ENDPOINT") != own("ENDPOINT") => {
                format!("{}/v1/{}", base.trim_end_matches('/'), signal.upper_name().to_lowercase())
            }
            Protocol::Grpc if !base.contains("://") => match variables.choice(&name("INSECURE"), &BOOLEANS) {
                Some(true) => format!("http://{base}"),
                _ => format!("https://{base}"),
            },
            _ => base.into(),
        };
        let Some(origin) = url.parse::<Uri>().ok().as_ref().and_then(HttpOrigin::of) else {
            bail!("{} is not a URL; write a scheme, a host and a port, like {usual}", name("ENDPOINT"));
        };

        let file = |option: &str| {
            let read =
                |path| std::fs::read(path).map_err(|error| anyhow!("{}: {error}; name a PEM file", name(option)));
            variables.get(&name(option)).map(read).transpose()
        };
        let identity = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some([certificate, key]),
            (None, None) => None,
            _ => bail!("{} and {} go together; set both", name("CLIENT_CERTIFICATE"), name("CLIENT_KEY")),
        };
        // The SDK reads it, and would pass over an unknown one in silence.
        variables.choice(&name("COMPRESSION"), &[("gzip", ()), ("none", ())]);
        let timeout = variables.number(&name("TIMEOUT"), 1..=3_600_000).unwrap_or(DEFAULT_TIMEOUT_MILLIS);
        let timeout = Duration::from_millis(timeout);
        Ok(Some(Self { signal, protocol, url, origin, timeout, authority: file("CERTIFICATE")?, identity }))
    }

    pub fn span_exporter(self) -> Result<MonitoredExporter<SpanExporter>> {
        exporter!(self, SpanExporter)
    }

    pub fn metric_exporter(self) -> Result<MonitoredExporter<MetricExporter>> {
        exporter!(self, MetricExporter)
    }

    fn http_client(&self) -> Result<Client> {
        let build = || {
            let mut client = Client::builder().timeout(self.timeout);
            client = match &self.authority {
                Some(pem) => client.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem)?),
                None if self.origin.is_tls() => client,
                // The system's certificates would be required, and a bare container has none.
                None => client.tls_certs_only([]),
            };
            if let Some(identity) = &self.identity {
                client = client.identity(reqwest::Identity::from_pem(&identity.join(&b'\n'))?);
            }
            client.build()
        };
        build().context("cannot set up TLS for the collector; check the OTEL_EXPORTER_OTLP_* certificates")
    }

    fn grpc_tls(&self) -> ClientTlsConfig {
        let tls = match &self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        self.identity.iter().fold(tls, |tls, [certificate, key]| tls.identity(Identity::from_pem(certificate, key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Endpoint;

    fn urls(configured: Option<&str>, variables: &[(&str, &str)]) -> [Option<String>; 2] {
        let config = Tracing { endpoint: configured.map(|url| Endpoint(url.into())), ..Tracing::default() };
        let variables = variables.iter().copied().collect();
        [OtlpSignal::Traces, OtlpSignal::Metrics]
            .map(|signal| Some(Collector::find(signal, &config, &variables).unwrap()?.url))
    }

    #[test]
    fn variables_override_the_config_and_the_specific_one_wins() {
        let some = |urls: [&str; 2]| urls.map(|url| Some(url.to_owned()));
        let file = Some("http://file:1");
        let all = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://all:1/otlp/");
        assert_eq!(urls(None, &[("OTEL_EXPORTER_OTLP_ENDPOINT", "")]), [None, None]);
        assert_eq!(urls(file, &[]), some(["http://file:1/v1/traces", "http://file:1/v1/metrics"]));
        assert_eq!(
            urls(file, &[all, ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://own:1/in")]),
            some(["http://own:1/in", "http://all:1/otlp/v1/metrics"])
        );
        let grpc = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "all:1"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "GRPC"),
            ("OTEL_EXPORTER_OTLP_METRICS_INSECURE", "true"),
        ];
        assert_eq!(urls(None, &grpc), some(["https://all:1", "http://all:1"]));
    }

    #[test]
    fn a_signal_can_be_switched_on_and_off() {
        let file = Some("http://file:1");
        assert_eq!(urls(file, &[("OTEL_SDK_DISABLED", "TRUE")]), [None, None]);
        assert_eq!(urls(file, &[("OTEL_METRICS_EXPORTER", "none")]), [Some("http://file:1/v1/traces".into()), None]);
        let usual = Some("http://localhost:4318/v1/traces".into());
        assert_eq!(urls(None, &[("OTEL_TRACES_EXPORTER", "otlp")]), [usual, None]);
    }
}
