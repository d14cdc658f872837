{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: allocd-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "allocd.label" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  allocd.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
