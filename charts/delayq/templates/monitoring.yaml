{{- define "delayq.monitoringMetadata" -}}
{{- $metadata := include "delayq.metadata" (list .root .name) | fromYaml -}}
{{ merge $metadata (dict "labels" (.labels | default dict)) | toYaml }}
{{- end }}

{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
{{- $monitor := . }}
{{- /* An injected pod has the app's labels, so one selector cannot take both kinds. */}}
{{- range $name, $labels := dict "pods" (dict "app.kubernetes.io/name" "delayq") "sidecars" (dict "delayq.dev/sidecar" "true") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "delayq.monitoringMetadata" (dict "root" $ "name" $name "labels" $monitor.labels) | nindent 2 }}
spec:
  namespaceSelector:
    {{- with $.Values.watchNamespaces }}
    matchNames: {{ append . $.Release.Namespace | uniq | toJson }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels: {{ toJson $labels }}
  podMetricsEndpoints:
    - {port: delayq-health, path: /metrics, interval: {{ $monitor.interval }}}
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "delayq.monitoringMetadata" (dict "root" $ "name" "alerts" "labels" .labels) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | replace "(delayq_lag_seconds) > 300" (printf "(delayq_lag_seconds) > %d" (int .lagSeconds)) | trim | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "delayq.monitoringMetadata" (dict "root" $ "name" "dashboard" "labels" .labels) | nindent 2 }}
data:
  delayq.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
