{{- $this := list $ "operator" }}
{{- $name := include "delayq.name" . }}

{{- /* A role and its binding to the operator, or to the component `to`. With no namespace they are cluster-wide. */}}
{{- define "delayq.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range $object := list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ include "delayq.name" $.root }}-{{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "delayq.labels" (list $.root ($.to | default "operator")) | nindent 4 }}
{{- if eq $object $kind }}
rules:
  {{- include (print "delayq.rules." $.name) $.root | trim | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "delayq.name" $.root }}-{{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "delayq.name" $.root }}-{{ $.to | default "operator" }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}

{{- define "delayq.rules.queues" }}
- apiGroups: [delayq.dev]
  resources: [delayedqueues]
  verbs: [get, list, watch, patch]
{{- end }}

{{- define "delayq.rules.dashboard" }}
- apiGroups: [delayq.dev]
  resources: [delayedqueues]
  verbs: [list]
{{- end }}

{{- define "delayq.rules.children" }}
- apiGroups: [delayq.dev]
  resources: [delayedqueues/status]
  verbs: [patch]
{{- /* For its uid. A Role grants this for its own namespace. */}}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, create, patch, delete]
{{- /* An annotation makes the kubelet refresh a pod's Secret. Unlike a patch of the pod, this cannot change its spec. */}}
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "delayq.rules.home" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- /* A new operator waits until the pod that it replaces has stopped. */}}
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- if include "delayq.runs" (list $ "postgres") }}
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  resourceNames: [data-{{ include "delayq.name" . }}-postgres-0]
  verbs: [patch]
{{- end }}
{{- if not .Values.webhook.certManager.enabled }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "delayq.name" . }}-webhook.tls]
  verbs: [patch]
{{- end }}
{{- end }}

{{- define "delayq.rules.certificate" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "delayq.name" . }}-webhook{{ with include "delayq.earlyWebhook" . }}, {{ . }}{{ end }}]
  verbs: [get, patch]
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "delayq.metadata" $this | nindent 2 }}
{{- /* Always cluster-wide: a namespace that is deleted loses its Roles while a queue's finalizer still holds it. */}}
{{- include "delayq.grant" (dict "root" $ "name" "queues" "namespace" "") }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "delayq.grant" (dict "root" $ "name" "children" "namespace" .) }}
{{- end }}
{{- include "delayq.grant" (dict "root" $ "name" "home" "namespace" .Release.Namespace) }}
{{- if not .Values.webhook.certManager.enabled }}
{{- include "delayq.grant" (dict "root" $ "name" "certificate" "namespace" "") }}
{{- end }}
