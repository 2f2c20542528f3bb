apiVersion: v2
name: sysman-exporter
description: Intel GPU metrics for Prometheus and OpenTelemetry, labelled with device and pod
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [intel, gpu, level-zero, prometheus, opentelemetry]
annotations:
  artifacthub.io/license: Apache-2.0
