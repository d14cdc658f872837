{{- if .Values.alerts.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: allocd
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "allocd.label" . | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
