{{- if .Values.crds.install }}
{{- /* A template, since Helm never upgrades what is in crds/. It is kept, since its removal deletes every queue. */}}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $kept := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false")) }}
{{ merge $crd $kept (dict "metadata" (dict "labels" (include "delayq.labels" (list $ "crd") | fromYaml))) | toYaml }}
{{- end }}
