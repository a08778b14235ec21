{{- $this := list $ "test" }}
{{- $name := printf "%s-test" (include "delayq.name" .) }}
{{- $hasStore := include "delayq.store" (list $ "postgres") | fromJson }}
{{- $namespace := .Release.Namespace }}
{{- if and $hasStore .Values.watchNamespaces (not (has $namespace .Values.watchNamespaces)) }}
{{- $namespace = first .Values.watchNamespaces }}
{{- end }}
{{- if $hasStore }}
apiVersion: delayq.dev/v1alpha1
kind: DelayedQueue
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "delayq.labels" $this | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  deletionPolicy: Delete
  scheduler: {replicas: 0}
---
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "delayq.labels" $this | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- if $hasStore }}
    delayq.dev/consume: {{ $name }}
    {{- end }}
{{- $pod := include "delayq.pod" (list $ "webhook") | fromYaml }}
spec:
  {{- toYaml $pod.spec | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "delayq.container" (list $ "webhook") | nindent 6 }}
      {{- if $hasStore }}
      command: [python, -c, {{ .Files.Get "files/test.py" | quote }}, {{ $name }}]
      {{- else }}
      # With no database of the chart's there is no queue to try. The webhook must at least answer.
      command:
        - python
        - -c
        - import socket; socket.create_connection(("{{ include "delayq.name" . }}-webhook", 443), 30)
      {{- end }}
