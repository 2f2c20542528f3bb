# An OpenTelemetry Collector configuration that passes sysman-exporter's metrics on to a Prometheus-like store.
# It uses only components of the Collector's core distribution.
#
#   METRICS_ENDPOINT=http://prometheus:9090/api/v1/otlp GRPC_ADDRESS=0.0.0.0:4317 otelcol --config otel-collector.yaml
#
# Prometheus needs --web.enable-otlp-receiver. VictoriaMetrics takes OTLP at /opentelemetry, and needs
# -opentelemetry.usePrometheusNaming.
#
# Name each cluster in its exporters, with the resource attribute k8s.cluster.name. They then give every point the
# attribute `cluster`, so one Collector can serve several clusters. Add no k8sattributes processor to these pipelines:
# it would name the exporter's own pod as the holder of each free GPU.
receivers:
  otlp:
    protocols: # Neither asks who sends, so both listen on loopback until you give an address.
      grpc:
        endpoint: ${env:GRPC_ADDRESS:-localhost:4317}
      http:
        endpoint: ${env:HTTP_ADDRESS:-localhost:4318}

processors:
  # An exporter that is refused sends its latest totals with its next export. It batches its points itself.
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

exporters:
  otlp_http: # Older Collectors call it otlphttp.
    endpoint: ${env:METRICS_ENDPOINT}
    sending_queue:
      num_consumers: 1 # With more, a series' points can overtake each other, and Prometheus refuses the late one.
  # Events and ended jobs go to the Collector's own log. Put your log store's exporter in this one's place.
  debug:
    verbosity: normal

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [debug]
