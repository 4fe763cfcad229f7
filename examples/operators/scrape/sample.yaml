# The cluster's administrator makes these two.
apiVersion: v1
kind: Namespace
metadata:
  name: monitoring
---
apiVersion: examples.trimtab.dev/v1
kind: Monitor
metadata:
  name: prometheus
spec:
  url: http://127.0.0.1:9090
  configNamespace: monitoring
  namespaces: [default]
  settings:
    global: {scrape_interval: 30s}
---
# A team keeps this beside its app.
apiVersion: examples.trimtab.dev/v1
kind: Scrape
metadata:
  name: web
  namespace: default
spec:
  selector: {app: web}
  port: 8080
  interval: 15s
  relabel:
    - {sourceLabels: [__meta_kubernetes_pod_label_tier], targetLabel: tier}
  metricRelabel:
    - {action: drop, sourceLabels: [__name__], regex: "debug_.*"}
  rules:
    - record: job:http_requests:rate5m
      expr: sum by (job) (rate(http_requests_total{job="default/web"}[5m]))
    - alert: WebDown
      expr: up{job="default/web"} == 0
      for: 5m
      annotations: {summary: "{{ $labels.pod }} does not answer"}
