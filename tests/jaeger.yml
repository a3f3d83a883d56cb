service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: { receivers: [otlp], exporters: [jaeger_storage_exporter] }
  telemetry:
    metrics: { level: none }
extensions:
  jaeger_storage:
    backends:
      memory: { memory: { max_traces: 100000 } }
  jaeger_query:
    storage: { traces: memory }
    http: { endpoint: "{query}" }
    grpc: { endpoint: "{query_grpc}" }
receivers:
  otlp:
    protocols:
      http: { endpoint: "{http}" }
      grpc: { endpoint: "{grpc}" }
exporters:
  jaeger_storage_exporter: { trace_storage: memory }
