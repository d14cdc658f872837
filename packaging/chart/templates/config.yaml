apiVersion: v1
kind: ConfigMap
metadata:
  name: allocd
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "allocd.label" . | nindent 4 }}
data:
  allocd.yaml: |
    {{- include "allocd.config" . | nindent 4 }}
