{{- if .Values.webhook.certManager.enabled }}
{{- $name := include "delayq.name" . }}
{{- if not .Values.webhook.certManager.issuerRef }}
{{- /* A CA that outlives the serving certificate, so that a renewal leaves the caBundle true. */}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "delayq.metadata" (list $ "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "delayq.metadata" (list $ "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: delayq webhook CA
  secretName: {{ $name }}-webhook.ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "delayq.metadata" (list $ "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-webhook.ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "delayq.metadata" (list $ "webhook") | nindent 2 }}
spec:
  secretName: {{ $name }}-webhook.tls
  dnsNames: [{{ $name }}-webhook.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ .Values.webhook.certManager.issuerRef | default (dict "name" (print $name "-ca")) | toJson }}
{{- end }}
